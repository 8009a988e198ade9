"""Chunks on an accelerator: copied ahead of the step, or gathered there from a copy of all the data."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import Any, TypeVar

from nextbatch.frameworks import Device
from nextbatch.loader.prefetch import Feed
from nextbatch.loader.schedule import Epoch, Span, samples_of
from nextbatch.order.shuffle import Order
from nextbatch.sources.selection import pieces

T = TypeVar("T")

KEPT_SHARE = 0.25  # of the device's free memory
_CHUNK_BYTES = 128 << 20
_CHUNK_ROWS = 1 << 16


class DeviceFeed:
    def __init__(self, host: Feed, device: Device, sharded: bool) -> None:
        self._host, self._device = host, device
        self._tables: list[Any] | None = None
        # A rank must not read all of a file that it would otherwise read only its share of.
        fits = host.samples.count * host.sample_bytes <= KEPT_SHARE * device.free_bytes()
        self.keeps = fits and (host.in_memory or not sharded)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": None}

    def batches_a_chunk(self, size: int) -> int:
        if not self.keeps:
            return self._host.batches_a_chunk(size)
        return max(
            1,
            min(_CHUNK_BYTES // self._host.sample_bytes, _CHUNK_ROWS, max(self._host.samples.count, 1024))
            // size,
        )

    def chunks(
        self, spans: Iterable[tuple[T, Span]], world: int
    ) -> Generator[tuple[T, list[Any]], None, None]:
        if not self.keeps:
            yield from self._streamed(spans, world)
            return
        tables = self._tables = self._tables or self._copy_all()
        for tag, span in spans:
            yield tag, self._device.gather(tables, samples_of(span))

    def join(self, parts: Sequence[Any]) -> Any:
        return self._device.join(parts)

    def _streamed(
        self, spans: Iterable[tuple[T, Span]], world: int
    ) -> Generator[tuple[T, list[Any]], None, None]:
        with closing(self._host.chunks(spans, world, self._device)) as chunks:
            for tag, tensors in chunks:
                self._device.receive(tensors)
                yield tag, tensors

    def _copy_all(self) -> list[Any]:
        count = self._host.samples.count
        in_order = Epoch(Order(count, None, None), None, None)
        spans = ((None, [(in_order, samples)]) for samples in pieces(count, self._host.batches_a_chunk(1)))
        with closing(self._streamed(spans, 1)) as chunks:
            return self._device.hold((tensors for _, tensors in chunks), count)
