"""The order of every epoch of a loader."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from nextbatch.core.errors import DataError
from nextbatch.core.options import whole_number
from nextbatch.core.trees import Array
from nextbatch.features.classes import draw_weights, required
from nextbatch.features.encoder import Encoder
from nextbatch.features.recipe import classes_of
from nextbatch.loader.batch_options import OrderOptions
from nextbatch.order.balance import Balance
from nextbatch.order.permutation import derive
from nextbatch.order.shuffle import Order
from nextbatch.sources.groups import Groups
from nextbatch.storage.spill import take_rows

_SEED_BITS = 48  # they survive any JSON reader


@dataclass(frozen=True, eq=False)
class Epoch:
    """Which sample stands at each position of one epoch."""

    order: Order
    balance: Balance | None = None
    members: Array | None = None  # the samples, class after class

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


def _drawn_seed() -> int:
    """From NumPy's global generator, so that `np.random.seed` and the frameworks' seeding fix the order."""
    return int(np.random.randint(1 << _SEED_BITS, dtype=np.int64))


class Schedule:
    """`trains` says whether the data is shuffled by default."""

    def __init__(self, encoder: Encoder, options: OrderOptions, *, trains: bool, sharded: bool) -> None:
        balanced = options.balance is not None and options.balance is not False
        self.shuffled = (trains or balanced) if options.shuffle is None else bool(options.shuffle)
        self.has_own_seed = options.seed is not None
        if balanced and not self.shuffled:
            cause = "balance= draws rows at random, so it cannot keep their order"
            raise DataError.of(cause, fix="shuffle=True")
        is_served = encoder.training is None
        if is_served and self.has_own_seed and options.shuffle is None and not self.shuffled:
            raise DataError.of(
                "seed= would have no effect: data that was loaded with like= keeps its order by default",
                fix="add shuffle=True to train on it; or leave out seed= to predict on its rows in order",
            )
        if sharded and self.shuffled and not self.has_own_seed:
            cause = "shard= needs a seed: every rank must shuffle alike, or rows are lost and repeated"
            raise DataError.of(cause, fix="seed=0, the same on every rank")
        if self.has_own_seed:
            self.seed = whole_number(options.seed, "seed")
        else:
            self.seed = _drawn_seed() if self.shuffled else 0
        self.count = len(encoder.samples)
        self.mixing = encoder.samples.mixing() if self.shuffled else None
        self.weights: Array | None = None
        self._classes: Groups | None = None
        if balanced:
            self._classes = required(encoder.classes, encoder.label_recipes, "balance=")
            self.weights = draw_weights(options.balance, self._classes, classes_of(encoder.unfitted))
        self._latest: tuple[tuple[int, int], Epoch] | None = None

    def epoch(self, number: int) -> Epoch:
        latest = self._latest
        if latest is None or latest[0] != (self.seed, number):
            latest = self._latest = (self.seed, number), self._draw(derive(self.seed, number))
        return latest[1]

    def forget_epoch(self) -> None:
        """Let go of the tables of the latest epoch's order."""
        self._latest = None

    def key(self, epoch: int) -> Hashable:
        """Equal for epochs of the same data that have the same order."""
        return self.seed, epoch, self.shuffled, None if self.weights is None else self.weights.tobytes()

    def _draw(self, key: int) -> Epoch:
        order = Order(self.count, key if self.shuffled else None, self.mixing)
        if self._classes is None or self.weights is None:
            return Epoch(order)
        balance = Balance(self._classes.sizes, self.weights, derive(key, "balance"))
        return Epoch(order, balance, self._classes.members)
