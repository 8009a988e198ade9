"""Which rank of a distributed job this process is, and how many ranks share its machine."""

import os
import re
import sys
from typing import Any

from nextbatch.core.errors import DataError

_VARIABLES = [
    ("RANK", "WORLD_SIZE"),  # torchrun, Accelerate, DeepSpeed
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
]
_LOCAL_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_SLURM_SHELL_STEP = str(0xFFFFFFFA)  # the step id of the shell that salloc opens
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def running_rank() -> tuple[int, int] | None:
    """`(rank, world_size)` from a framework whose job has started."""
    return _from_torch() or _from_ray() or _from_jax()


def launched_rank() -> tuple[int, int] | None:
    """`(rank, world_size)` from the launcher's variables. A process may just have inherited them."""
    if "RANK" not in os.environ and {"LOCAL_RANK", "WORLD_SIZE"} <= os.environ.keys():
        # Lightning's own launcher numbers the nodes, and the processes within each.
        size, node = _number("WORLD_SIZE"), _number("NODE_RANK")
        if node == 0 or "LOCAL_WORLD_SIZE" in os.environ:
            return node * _number("LOCAL_WORLD_SIZE") + _number("LOCAL_RANK"), size
        return None
    for rank, count in _VARIABLES:
        if rank in os.environ and count in os.environ:
            return _number(rank), _number(count)
    if _is_slurm_task():
        return _number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS")
    return None


def current_rank() -> tuple[int, int]:
    """`(rank, world_size)` from a framework that is already running, or else from the launcher."""
    rank_and_size = running_rank() or launched_rank() or _from_accelerate()
    if rank_and_size is None:
        raise DataError.of(
            "shard=True found no rank: torch.distributed, Ray Train and jax.distributed are not initialised, "
            "and no launcher has set RANK and WORLD_SIZE or the like",
            fix="start the job before the first batch or len(loader); or give shard=(rank, world_size); or, "
            "in a single process, shard=False",
        )
    return rank_and_size


def local_ranks() -> int:
    """How many ranks share this machine."""
    for name in _LOCAL_COUNTS:
        if os.environ.get(name, "").isdecimal():
            return int(os.environ[name])
    if context := _ray_context():
        return int(context.get_local_world_size())
    return _local_slurm_tasks() or _local_lightning_ranks() or 1


def _from_torch() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _from_accelerate() -> tuple[int, int] | None:
    """It starts no process group for a single process, or on TPUs."""
    accelerate = sys.modules.get("accelerate.state")
    if accelerate and accelerate.is_initialized():
        state = accelerate.PartialState()
        return state.process_index, state.num_processes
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
    except (RuntimeError, DeprecationWarning):  # Ray raises the second in a trial of Ray Tune
        return None
    return None if rank is None else context


def _from_jax() -> tuple[int, int] | None:
    # Asking for the process count starts JAX's backend, after which the job could no longer be initialised.
    is_initialized = getattr(sys.modules.get("jax.distributed"), "is_initialized", None)  # from JAX 0.5 on
    if is_initialized and is_initialized():
        jax = sys.modules["jax"]
        return jax.process_index(), jax.process_count()
    return None


def _is_slurm_task() -> bool:
    """Whether srun started this program as one of its tasks.

    A batch script runs alone, whatever its SLURM_NTASKS, and only srun sets the step's count. What is typed
    into the shell of `srun --pty bash` or salloc runs alone too, but inherits that count.
    """
    is_shell = "SLURM_PTY_PORT" in os.environ or os.environ.get("SLURM_STEP_ID") == _SLURM_SHELL_STEP
    return "SLURM_PROCID" in os.environ and "SLURM_STEP_NUM_TASKS" in os.environ and not is_shell


def _local_slurm_tasks() -> int | None:
    """None where there is only one, which may start ranks of its own."""
    if not _is_slurm_task():
        return None
    counts = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_NTASKS_PER_NODE", "")
    first = re.match(r"\d+", counts)  # of a list such as 4(x2),3
    if first is None or int(first[0]) == 1:
        return None
    return int(first[0])


def _local_lightning_ranks() -> int | None:
    """Lightning's launchers set LOCAL_RANK, but do not say how many there are."""
    if "LOCAL_RANK" not in os.environ:
        return None
    if os.environ.get("MASTER_ADDR", "127.0.0.1") not in _LOOPBACK:
        # The job may span machines, and Lightning starts a rank for each GPU.
        torch = sys.modules.get("torch")
        return int(torch.cuda.device_count()) if torch else None
    if running := _from_torch():
        return running[1]
    size = os.environ.get("WORLD_SIZE", "")
    return int(size) if size.isdecimal() else None


def _number(variable: str) -> int:
    text = os.environ.get(variable, "0")
    if not text.strip().isdecimal():
        raise DataError.of(f"{variable}={text!r} is not a whole number", fix="give shard=(rank, world_size)")
    return int(text)
