"""Which rank of a distributed job this process is."""

import os
import sys
from typing import Any

from nextbatch.core.errors import DataError

_VARIABLES = [
    ("RANK", "WORLD_SIZE"),  # torchrun, Accelerate, DeepSpeed
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    # Only srun sets the step's count. A batch script has a SLURM_NTASKS too, but runs alone.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]
_LOCAL_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE")


def current_rank() -> tuple[int, int]:
    """`(rank, world_size)` from a framework that is already running, or else from the launcher."""
    rank_and_size = _from_torch() or _from_ray() or _from_jax() or _from_launcher()
    if rank_and_size is None:
        raise DataError.of(
            "shard=True found no rank: torch.distributed, Ray Train and jax.distributed are not initialised, "
            "and no launcher has set RANK and WORLD_SIZE or the like",
            fix="make the loader after the job has started, or give shard=(rank, world_size)",
        )
    return rank_and_size


def local_ranks() -> int:
    """How many ranks share this machine."""
    for name in _LOCAL_COUNTS:
        if os.environ.get(name, "").isdecimal():
            return int(os.environ[name])
    context = _ray_context()
    return 1 if context is None else int(context.get_local_world_size())


def _from_torch() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _from_ray() -> tuple[int, int] | None:
    context = _ray_context()
    if context is None:
        return None
    return context.get_world_rank(), context.get_world_size()


def _ray_context() -> Any:
    """Ray Train's context, or None outside a training worker."""
    train, ray = sys.modules.get("ray.train"), sys.modules.get("ray")
    if not (train and ray and ray.is_initialized()):
        return None
    try:
        context = train.get_context()
        rank = context.get_world_rank()
    except RuntimeError:
        return None
    return None if rank is None else context


def _from_jax() -> tuple[int, int] | None:
    jax = sys.modules.get("jax")
    # Asking for the process count starts JAX's backend, after which the job could no longer be initialised.
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return None


def _from_launcher() -> tuple[int, int] | None:
    if "RANK" not in os.environ and {"LOCAL_RANK", "WORLD_SIZE"} <= os.environ.keys():
        # Lightning's own launcher numbers the nodes, and the processes within each.
        size, node = _number("WORLD_SIZE"), _number("NODE_RANK")
        if node == 0 or "LOCAL_WORLD_SIZE" in os.environ:
            return node * _number("LOCAL_WORLD_SIZE") + _number("LOCAL_RANK"), size
        return None
    for rank, count in _VARIABLES:
        if rank in os.environ and count in os.environ:
            return _number(rank), _number(count)
    return None


def _number(variable: str) -> int:
    text = os.environ.get(variable, "0")
    if not text.strip().isdecimal():
        raise DataError.of(f"{variable}={text!r} is not a whole number", fix="give shard=(rank, world_size)")
    return int(text)
