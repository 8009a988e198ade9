"""The options of `batches` and `next_batch`, checked."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from nextbatch import frameworks
from nextbatch.core.errors import DataError, shown
from nextbatch.order.steps import Steps

Shard: TypeAlias = tuple[int, int] | bool | None
Weights: TypeAlias = bool | Mapping[Any, float] | Sequence[float] | None


@dataclass(frozen=True)
class Cutting:
    size: int
    shard: tuple[int, int]
    drop_last: bool

    def steps(self, start: int, stop: int, min_rows: int = 1) -> Steps:
        steps = Steps(start, stop, self.size, self.shard, self.drop_last, min_rows)
        if not steps.count and not start:
            ranks = f" on each of {steps.world} ranks" if steps.world > 1 else ""
            raise DataError.of(
                f"drop_last=True leaves no batch: {stop:,} rows do not fill one of {self.size:,}{ranks}",
                fix="drop_last=False"
                + (f", or a batch size of at most {stop // steps.world}" if stop >= steps.world else ""),
            )
        return steps


def rank_and_world(shard: Shard) -> tuple[int, int]:
    if shard is None or isinstance(shard, bool):
        return frameworks.current_rank() if shard else (0, 1)
    pair = isinstance(shard, tuple | list) and len(shard) == 2
    if not (pair and all(isinstance(part, numbers.Integral) for part in shard) and 0 <= shard[0] < shard[1]):
        found = f"shard={shown(shard)} is not (rank, world_size) with a rank from 0 to world_size - 1"
        raise DataError.of(found, fix="shard=(0, 2) on the first of two ranks, or shard=True")
    return int(shard[0]), int(shard[1])
