"""Chunks on an accelerator: copied ahead of the step, or gathered there from a copy of all the data."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

from nextbatch.frameworks import Device
from nextbatch.loader.prefetch import SMALLEST_CHUNK, Prefetcher
from nextbatch.loader.schedule import Span, samples_of

T = TypeVar("T")

KEPT_SHARE = 0.25  # of the device's free memory
_CHUNK_BYTES = 128 << 20
_CHUNK_ROWS = 1 << 16
# Batches are copied out of a chunk several in one call, since the call costs more than a small copy.
_BATCHES_AT_ONCE = 64
_BYTES_AT_ONCE = 32 << 20


class DevicePrefetcher:
    def __init__(self, host: Prefetcher, device: Device, sharded: bool) -> None:
        self._host, self._device, self._count = host, device, len(host.samples)
        self._copy: list[Any] | None = None
        fits = self._count * host.sample_bytes <= KEPT_SHARE * device.free_bytes()
        # A rank must not read all of a file that it would otherwise read only its share of.
        self.keeps = fits and (host.in_memory or not sharded) and not host.samples.source.on_demand

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copy": None}

    def batches_a_chunk(self, size: int) -> int:
        if not self.keeps:
            return max(1, self._host.rows_a_chunk() // size)
        rows = min(_CHUNK_BYTES // self._host.sample_bytes, _CHUNK_ROWS, max(self._count, SMALLEST_CHUNK))
        return max(1, rows // size)

    def chunks(
        self, spans: Iterable[tuple[T, Span]], world: int
    ) -> Generator[tuple[T, list[Any]], None, None]:
        if not self.keeps:
            yield from self._host.chunks(spans, world, self._device)
            return
        if self._copy is None:
            self._copy = self.whole()
        for tag, span in spans:
            yield tag, self._device.gather(self._copy, samples_of(span))

    def cut(self, rows: Any, size: int, full: int, odd_sizes: Sequence[int]) -> Iterator[Any]:
        """`full` batches of `size` rows and then the odd ones, each in memory of its own."""
        sizes = [size] * full + list(odd_sizes)
        together = max(1, min(_BATCHES_AT_ONCE, _BYTES_AT_ONCE // (size * self._host.sample_bytes)))
        start = 0
        for first in range(0, len(sizes), together):
            group = sizes[first : first + together]
            yield from self._device.split(rows, start, group)
            start += sum(group)

    def whole(self) -> list[Any]:
        """All samples in order, in one tensor for each field."""
        with closing(self._host.in_order(self._device)) as chunks:
            return self._device.hold(chunks, self._count)

    def join(self, parts: Sequence[Any]) -> Any:
        return self._device.join(parts)
