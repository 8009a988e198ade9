"""Keyed randomness that is the same on every machine and NumPy version."""

import hashlib

import numpy as np

from nextbatch.core.trees import Array

_SORTED_UP_TO = 1 << 14


def derive(*parts: int | str) -> int:
    """A 64-bit key. Hashing keeps seed 1, epoch 0 unrelated to seed 0, epoch 1."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def noise(key: int, counters: Array) -> Array:
    """A different random uint64 for each counter (SplitMix64)."""
    bits = counters.astype(np.uint64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(key)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    bits ^= bits >> np.uint64(31)
    return bits


def below(key: int, counters: Array, limit: Array | int) -> Array:
    """A random int64 in 0..limit-1 for each counter."""
    return (noise(key, counters) >> np.uint64(1)).view(np.int64) % limit


def shuffled(count: int, key: int) -> Array:
    return noise(key, np.arange(count)).argsort()


class Permutation:
    """A shuffle of 0..count-1 that can be asked for any positions, in memory of order sqrt(count).

    It is a four-round Feistel network on a grid just larger than `count`, with random tables as its round
    functions. Short ones are plainly sorted by noise, since a tiny grid mixes badly.
    """

    def __init__(self, count: int, key: int) -> None:
        self._count = count
        self._table = shuffled(count, key) if count <= _SORTED_UP_TO else None
        if self._table is None:
            self._bits = count.bit_length() // 2
            width = 1 << self._bits
            height = -(-count // width)
            # The high half is never reduced; the tables that it indexes repeat instead.
            self._rounds = [
                (
                    below(derive(key, "high", turn), np.arange(width), height),
                    np.tile(below(derive(key, "low", turn), np.arange(height), width), 3),
                )
                for turn in range(2)
            ]
            self._row_starts = np.tile(np.arange(height) << self._bits, 3)

    def __call__(self, positions: Array) -> Array:
        if self._table is not None:
            return self._table.take(positions)
        values = self._scramble(positions)
        outside = np.flatnonzero(values >= self._count)
        while len(outside):
            values[outside] = self._scramble(values[outside])
            outside = outside[values[outside] >= self._count]
        return values

    def _scramble(self, values: Array) -> Array:
        high, low = values >> self._bits, values & ((1 << self._bits) - 1)
        for to_high, to_low in self._rounds:
            high += to_high.take(low, mode="clip")
            low ^= to_low.take(high, mode="clip")
        low += self._row_starts.take(high, mode="clip")
        return low
