"""The order of every epoch of a loader."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.order.balance import Balance
from nextbatch.order.permutation import derive
from nextbatch.order.shuffle import CELL_BYTES, Mixing, Order
from nextbatch.sources.samples import Groups, Samples
from nextbatch.storage.spill import take_rows

_LONGEST_POOLED_WINDOW = 1 << 14  # cells; past this, the overlap between blocks would outweigh them


@dataclass(frozen=True, eq=False)
class Epoch:
    order: Order
    balance: Balance | None
    members: Array | None

    def samples(self, positions: Array) -> Array:
        return self.balanced(self.order(positions))

    def balanced(self, drawn: Array) -> Array:
        if self.balance is None or self.members is None:
            return drawn
        return take_rows(self.members, self.balance(drawn)).astype(np.int64)


Span: TypeAlias = Sequence[tuple[Epoch, Array]]  # rising positions, of one epoch or of several in a row


def samples_of(span: Span) -> Array:
    parts = [epoch.samples(positions) for epoch, positions in span]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class Schedule:
    def __init__(
        self, samples: Samples, shuffled: bool, seed: int, balance: tuple[Groups, Array] | None
    ) -> None:
        self.count, self.shuffled, self.seed, self.balance = samples.count, shuffled, seed, balance
        self.mixing = _mixing(samples) if shuffled else None
        self._latest: tuple[tuple[int, int], Epoch] | None = None

    def epoch(self, number: int) -> Epoch:
        latest = self._latest
        if latest is None or latest[0] != (self.seed, number):
            key = derive(self.seed, number)
            order = Order(self.count, key if self.shuffled else None, self.mixing)
            if self.balance is None:
                epoch = Epoch(order, None, None)
            else:
                classes, weights = self.balance
                epoch = Epoch(order, Balance(classes.sizes, weights, derive(key, "balance")), classes.members)
            latest = self._latest = (self.seed, number), epoch
        return latest[1]


def _mixing(samples: Samples) -> Mixing | None:
    source, memory = samples.rows.source, samples.rows.resources.memory
    if source.in_memory or samples.rows.count * int(source.first_slots[-1]) * CELL_BYTES <= memory:
        return None
    if samples.windows is None:
        return Mixing.choose(samples.count, source.cells, memory)
    shape = samples.windows.shape
    if shape.span * source.cells > _LONGEST_POOLED_WINDOW:
        return None
    return Mixing.choose(samples.count, source.cells * min(shape.stride, shape.span), memory)
