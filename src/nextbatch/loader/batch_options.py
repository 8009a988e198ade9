"""The options of `batches` and `next_batch`."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from nextbatch import frameworks
from nextbatch.core.errors import DataError, shown
from nextbatch.features.classes import Weights

Batch: TypeAlias = tuple[Any, ...]  # x and y, and then the weights if the data has any
Transform: TypeAlias = Callable[..., Batch]  # from a batch's parts, and perhaps rng
Shard: TypeAlias = tuple[int, int] | bool | None


class OrderOptions(NamedTuple):
    """They decide which samples come when."""

    shuffle: bool | None = None
    seed: int | None = None
    epoch: int | None = None
    balance: Weights = None
    shard: Shard = None


class OutputOptions(NamedTuple):
    """They decide the form in which a batch is handed over."""

    one_hot: bool = False
    dtype: Any = None
    model: Any = None
    loss: Any = None
    to: str = "numpy"
    device: Any = None
    transform: Transform | None = None
    lengths: bool = False

    @property
    def has_model(self) -> bool:
        return self.model is not None or self.loss is not None


def rank_and_world(shard: Shard) -> tuple[int, int]:
    if shard is None or shard is False:
        return 0, 1
    if shard is True:
        return frameworks.current_rank()
    is_pair = isinstance(shard, tuple | list) and len(shard) == 2
    if is_pair and all(isinstance(part, numbers.Integral) for part in shard) and 0 <= shard[0] < shard[1]:
        return int(shard[0]), int(shard[1])
    cause = f"shard={shown(shard)} is not (rank, world_size) with a rank from 0 to world_size - 1"
    raise DataError.of(cause, fix="shard=(0, 2) on the first of two ranks, or shard=True")


def refuse_undecided_shard(shard: Shard, shuffled: bool) -> None:
    """Shuffled data is for training, where all rows on every rank is seldom meant and never shows."""
    if shard is not None or not shuffled:
        return
    _, world = frameworks.running_rank() or (0, 1)
    if world > 1:
        raise DataError.of(
            f"this process is one of {world} in a running job, and each would train on all of the rows",
            fix="add shard=True, seed=0 to give each its own share; or shard=False if each is to read all of "
            "its data",
        )
