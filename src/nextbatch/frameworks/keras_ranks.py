"""Checks a loader against a `keras.distribution` that spans several processes.

Each step joins one batch from each process into one array, so all must have as many batches, of the same
sizes. A step with unequal sizes runs, but gives each process another loss.

By default Keras shares the batches out itself: of n processes, each asks for every n-th index.
"""

import sys
from typing import Any

from nextbatch.core.errors import DataError
from nextbatch.frameworks.handover import Batches

_OWN_SHARE = "distribution.auto_shard_dataset = False"
_SHARD_OF_REPLICA = "shard=(distribution.data_shard_id, distribution.num_data_shards)"


def current_distribution() -> Any:
    """None in a single process. Keras keeps it for each thread, so its workers do not see it."""
    distribution = sys.modules["keras"].distribution.distribution()
    # Releases of Keras that lack `num_data_shards` do not share out a PyDataset.
    if hasattr(distribution, "num_data_shards") and distribution.num_processes > 1:
        return distribution
    return None


def automatic_shards(distribution: Any) -> int:
    """Between how many processes Keras itself shares out the batches."""
    if distribution is None or not distribution.auto_shard_dataset:
        return 1
    return int(distribution.num_data_shards)


def refuse_lost_or_repeated_rows(distribution: Any, loader: Batches) -> None:
    if loader.steps.world > 1:
        _check_own_shards(distribution, loader)
    elif distribution.auto_shard_dataset or distribution.num_data_shards < distribution.num_processes:
        _check_common_batches(distribution, loader)


def _check_own_shards(distribution: Any, loader: Batches) -> None:
    steps = loader.steps
    if automatic_shards(distribution) > 1:
        raise DataError.of(
            "Keras's distribution would share out batches that shard= has shared out already, so that rows "
            "would be left out",
            fix=_OWN_SHARE,
        )
    if steps.world != distribution.num_data_shards:
        raise DataError.of(
            f"shard= makes {steps.world} shares, but Keras's distribution takes "
            f"{distribution.num_data_shards}: one for each copy of the model, and at most one a process",
            fix=_SHARD_OF_REPLICA,
        )
    if steps.stop % steps.world:
        raise DataError.of(
            f"Keras's distribution needs batches of one size on all processes, but {steps.stop:,} rows do "
            f"not divide by {steps.world}",
            fix="drop_last=True",
        )


def _check_common_batches(distribution: Any, loader: Batches) -> None:
    """The processes choose from the same batches, or several hold one copy of the model."""
    steps, shards = loader.steps, automatic_shards(distribution)
    if loader.shuffled and not loader.has_own_seed:
        raise DataError.of(
            "Keras's distribution needs every process to shuffle alike, or rows are lost and repeated",
            fix="seed=0, the same in every process",
        )
    if shards > 1 and steps.stop % (steps.size * shards):
        options = "shard=True" if shards == distribution.num_processes else _SHARD_OF_REPLICA
        if steps.stop % shards:
            options += ", drop_last=True"
        raise DataError.of(
            f"Keras's distribution needs as many full batches on each of {shards} processes, but "
            f"{steps.stop:,} rows in batches of {steps.size:,} do not give that",
            fix=f"batches(..., {options}), with {_OWN_SHARE}",
        )
