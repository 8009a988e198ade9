"""The order of one epoch: which sample stands at each position."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nextbatch.core.counting import expand
from nextbatch.core.schema import WIDE_CELLS
from nextbatch.core.trees import Array
from nextbatch.order.permutation import Permutation, below, derive, shuffled

LANES = 768  # any world size that divides this gives each rank lanes of its own
CELL_BYTES = 8  # the most that a cell can take, so that the order does not depend on dtypes or spelling
_BLOCK_CELLS = (1024, 4096)
_ROUNDS_A_POOL = (4, 16)
_FEW_POSITIONS = 2048  # fewer do not pay for a table of all samples in their pool


@dataclass(frozen=True)
class Mixing:
    """Samples are cut into `LANES * rounds` blocks, and an epoch mixes them in `pools` lots."""

    rounds: int
    pools: int

    @classmethod
    def choose(cls, count: int, cells: int, memory: int) -> "Mixing | None":
        """For `count` samples of `cells` values that do not fit in memory. None means an exact shuffle."""
        if cells >= WIDE_CELLS or count < LANES * _ROUNDS_A_POOL[0]:
            return None
        # A pool is served while the next is read, and their row numbers take room too.
        lane_cells = memory // 4 // CELL_BYTES // LANES
        block_cells = _clamp(lane_cells // 8, *_BLOCK_CELLS)
        rounds_a_pool = _clamp(lane_cells // block_cells, *_ROUNDS_A_POOL)
        rounds = max(_ROUNDS_A_POOL[0], count // (LANES * (block_cells // cells)))
        return cls(rounds, max(1, rounds // rounds_a_pool))


class Order:
    """With `key` None it is the samples' own order; with `mixing` None, an exact shuffle."""

    def __init__(self, count: int, key: int | None, mixing: Mixing | None) -> None:
        self._exact = Permutation(count, key) if key is not None and mixing is None else None
        self.blocks = Blocks(count, key, mixing) if key is not None and mixing is not None else None

    def __call__(self, positions: Array) -> Array:
        """The samples at some rising positions."""
        if self.blocks is not None:
            return np.concatenate([pool.samples_at(part) for pool, part in self.blocks.by_pool(positions)])
        return positions if self._exact is None else self._exact(positions)


class Blocks:
    """Consecutive samples form blocks, which are drawn at random and dealt to the lanes in turn.

    Some blocks are one sample longer than the rest. Those lie evenly over the data and are drawn first,
    which keeps the lanes within one sample of each other; a random turn of the whole data each epoch
    changes which samples they hold.
    """

    def __init__(self, count: int, key: int, mixing: Mixing) -> None:
        self.count, self.key = count, key
        self._total = LANES * mixing.rounds
        self._short_size, self._long = divmod(count, self._total)
        self._draw_long = Permutation(self._long, derive(key, "long"))
        self._draw_short = Permutation(self._total - self._long, derive(key, "short"))
        self._turn = derive(key, "turn") % count
        self._draws = [LANES * (mixing.rounds * pool // mixing.pools) for pool in range(mixing.pools + 1)]
        self._starts = [draw * self._short_size + min(draw, self._long) for draw in self._draws]
        self._recent: dict[int, Pool] = {}

    def pool(self, position: int) -> "Pool":
        number = bisect_right(self._starts, position) - 1
        if number not in self._recent:
            draws = np.arange(*self._draws[number : number + 2])
            pool = Pool(self, self._starts[number], self._starts[number + 1], *self._extents(draws))
            self._recent = {other: kept for other, kept in self._recent.items() if other == number - 1}
            self._recent[number] = pool
        return self._recent[number]

    def by_pool(self, positions: Array) -> list[tuple["Pool", Array]]:
        """Rising positions, cut where one pool ends."""
        parts = []
        while len(positions):
            pool = self.pool(int(positions[0]))
            inside = int(positions.searchsorted(pool.stop))
            parts.append((pool, positions[:inside]))
            positions = positions[inside:]
        return parts

    def samples(self, firsts: Array, sizes: Array) -> Array:
        """What some blocks hold."""
        firsts = (firsts + self._turn) % self.count
        samples = expand(firsts, sizes)
        return samples % self.count if (firsts + sizes).max() > self.count else samples

    def _extents(self, draws: Array) -> tuple[Array, Array]:
        """The first sample and the size of the drawn blocks, as a row for each lane."""
        is_long = draws < self._long
        shorts = self._total - self._long
        # Block j has j * long // total long blocks before it; these two lines invert that.
        long_blocks = ((self._draw_long(draws[is_long]) + 1) * self._total - 1) // max(self._long, 1)
        short_blocks = self._draw_short(draws[~is_long] - self._long) * self._total // shorts
        blocks = np.concatenate([long_blocks, short_blocks])
        firsts = blocks * self._short_size + blocks * self._long // self._total
        return firsts.reshape(-1, LANES).T, (self._short_size + is_long).reshape(-1, LANES).T


@dataclass(eq=False)
class Pool:
    """The blocks behind positions start..stop-1. Positions visit the lanes in turn."""

    blocks: Blocks
    start: int
    stop: int
    firsts: Array
    sizes: Array

    @cached_property
    def lane_sizes(self) -> Array:
        return self.sizes.sum(axis=1)  # type: ignore[no-any-return]

    def lanes(self, position: int, stride: int) -> Array:
        """The lanes that `position` and every `stride`-th after it fall in."""
        step = math.gcd(stride, LANES)
        return np.arange((position - self.start) % step, LANES, step)

    def samples(self, lanes: Array) -> Array:
        """What the lanes hold, one lane after the other."""
        return self.blocks.samples(self.firsts[lanes].ravel(), self.sizes[lanes].ravel())

    def places(self, positions: Array, lane_offsets: Array) -> Array:
        """Where the positions' samples are, if lane `i` is laid out from `lane_offsets[i]`."""
        offsets = positions - self.start
        visits = offsets // LANES
        lanes = offsets - visits * LANES
        places = self._visit_order.take(visits)
        places += self._lane_turns.take(lanes)
        sizes = self.lane_sizes.take(lanes)
        sizes *= places >= sizes
        places -= sizes
        places += lane_offsets.take(lanes)
        return places  # type: ignore[no-any-return]

    def samples_at(self, positions: Array) -> Array:
        if len(positions) < _FEW_POSITIONS:
            return self._searched(positions)
        return self._all_samples.take(self.places(positions, self.lane_sizes.cumsum() - self.lane_sizes))

    def _searched(self, positions: Array) -> Array:
        """As `samples_at`, by finding each position's block among those of its lane."""
        lanes = (positions - self.start) % LANES
        places = self.places(positions, np.zeros(LANES, np.int64))
        ends = self.sizes[lanes].cumsum(axis=1)
        blocks = (ends <= places[:, None]).sum(axis=1)
        block_starts = ends[np.arange(len(lanes)), blocks] - self.sizes[lanes, blocks]
        return self.blocks.samples(self.firsts[lanes, blocks] + places - block_starts, np.ones_like(places))

    @cached_property
    def _all_samples(self) -> Array:
        return self.samples(np.arange(LANES))

    @cached_property
    def _visit_order(self) -> Array:
        shortest = int(self.lane_sizes[-1])
        return np.append(shuffled(shortest, derive(self.blocks.key, "visits", self.start)), shortest)

    @cached_property
    def _lane_turns(self) -> Array:
        return below(derive(self.blocks.key, "lanes", self.start), np.arange(LANES), self.lane_sizes)


def _clamp(value: int, lowest: int, highest: int) -> int:
    return max(lowest, min(value, highest))
