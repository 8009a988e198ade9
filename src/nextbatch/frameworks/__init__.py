"""One file a framework: read what its models want, and hand it batches.

These files import their framework at the top, so each is imported only once the user has brought that
framework, or has asked for it by name.
"""

from nextbatch.frameworks.callers import refuse_default_shuffle
from nextbatch.frameworks.handover import (
    Batches,
    Device,
    accelerator,
    bfloat16_caster,
    converter,
    lacks_float64,
    narrows,
    packages_of,
    refuse_size,
    to_keras,
    to_tf,
    to_torch,
    unstacker,
)
from nextbatch.frameworks.models import describe, load_model
from nextbatch.frameworks.random_states import random_state_kept
from nextbatch.frameworks.ranks import current_rank, launched_rank, local_ranks, running_rank

__all__ = [
    "Batches",
    "Device",
    "accelerator",
    "bfloat16_caster",
    "converter",
    "current_rank",
    "describe",
    "lacks_float64",
    "launched_rank",
    "load_model",
    "local_ranks",
    "narrows",
    "packages_of",
    "random_state_kept",
    "refuse_default_shuffle",
    "refuse_size",
    "running_rank",
    "to_keras",
    "to_tf",
    "to_torch",
    "unstacker",
]
