"""The memory that the cursors on one source take by reading ahead. Together they stay within `memory`.

A cursor never ends, so each of a hundred folds would otherwise hold its chunks, pools and row store for ever.
"""

import time
import weakref
from collections.abc import Callable, Hashable, Iterable

from nextbatch.core.projection import row_bytes
from nextbatch.loader.collation import Collator
from nextbatch.sources.sample_readers import is_worth_keeping

_FOR_CHUNKS = 100 << 20  # bytes beside `memory`, which one row store may fill
_POOLS_SHARE, _SMALLEST_POOLS = 0.75, 50 << 20  # two pools and a spare buffer, each a quarter of `memory`
# Serving a row by itself is about this many times slower than reading it into a row store or a pool.
_SLOWER_ALONE = 16

_granted: "weakref.WeakValueDictionary[int, Claim]" = weakref.WeakValueDictionary()


class Claim:
    """What one stream of chunks would hold. Once granted, it counts until it is withdrawn or dropped."""

    def __init__(self, collator: Collator, size: int, reads_pools: bool, stop: Callable[[], None]) -> None:
        """`stop` is a method that makes the stream let go of all that it holds. Any thread may call it."""
        host, samples = collator.host, collator.host.samples
        self._source, self._stop = samples.source, weakref.WeakMethod(stop)
        memory = samples.resources.memory
        self._allowed = memory + _FOR_CHUNKS
        self._last_use = time.monotonic()
        chunk_rows = host.batches_a_chunk(size) * size
        chunks = samples.resources.threads + 3  # those that are read ahead, and the one being served
        self._own_bytes = chunks * chunk_rows * host.sample_bytes
        if reads_pools and not host.in_memory:
            self._own_bytes += max(int(_POOLS_SHARE * memory), _SMALLEST_POOLS)
        self._store, self._store_bytes = _row_store(collator)
        # After this many rows without a stream, starting one would have cost no more.
        self.rows_to_wait = (
            chunk_rows if samples.in_memory else max(chunk_rows, len(samples) // _SLOWER_ALONE)
        )

    def grant(self, insist: bool) -> bool:
        """Whether there is room. Insisting makes some, by stopping the streams that were used longest ago."""
        claims = (reference() for reference in _granted.valuerefs())
        others = [claim for claim in claims if claim is not None and claim._source is self._source]
        others.sort(key=lambda claim: claim._last_use, reverse=True)
        while others and _bytes_of([self, *others]) > self._allowed:
            if not insist:
                return False
            others.pop()._revoke()
        _granted[id(self)] = self
        return True

    def note_use(self) -> None:
        self._last_use = time.monotonic()

    def withdraw(self) -> None:
        _granted.pop(id(self), None)

    def _revoke(self) -> None:
        self.withdraw()
        stop = self._stop()
        if stop is not None:
            stop()


def _bytes_of(claims: Iterable[Claim]) -> int:
    own_bytes, stores = 0, {}
    for claim in claims:
        own_bytes += claim._own_bytes
        stores[claim._store] = claim._store_bytes
    return own_bytes + sum(stores.values())


def _row_store(collator: Collator) -> tuple[Hashable, int]:
    """The row store that the stream would hold on to, as a key and a size. Streams with one key share it."""
    samples = collator.host.samples
    projections = tuple(collator.host.projections)
    memory, are_windows = samples.resources.memory, bool(samples.steps)
    if not is_worth_keeping(samples, projections) and not are_windows:
        return None, 0
    of_all_parts = len(samples.source) * row_bytes(projections)
    if of_all_parts <= memory and not are_windows:
        return projections, of_all_parts
    of_this_part = len(samples.feature_rows) * row_bytes(projections)
    if of_this_part <= memory:
        return (id(samples), projections), of_this_part
    return None, 0
