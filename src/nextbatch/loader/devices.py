"""Chunks on an accelerator: copied ahead of the step, or gathered there from a copy of all the data."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import Any, TypeVar

from nextbatch.core.counting import pieces
from nextbatch.frameworks import Device
from nextbatch.loader.prefetch import SMALLEST_CHUNK, Prefetcher
from nextbatch.loader.schedule import Epoch, Span, samples_of
from nextbatch.order.shuffle import Order

T = TypeVar("T")

KEPT_SHARE = 0.25  # of the device's free memory
_CHUNK_BYTES = 128 << 20
_CHUNK_ROWS = 1 << 16


class DevicePrefetcher:
    def __init__(self, host: Prefetcher, device: Device, sharded: bool) -> None:
        self._host, self._device, self._count = host, device, len(host.samples)
        self._copy: list[Any] | None = None
        fits = self._count * host.sample_bytes <= KEPT_SHARE * device.free_bytes()
        # A rank must not read all of a file that it would otherwise read only its share of.
        self.keeps = fits and (host.in_memory or not sharded)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copy": None}

    def batches_a_chunk(self, size: int) -> int:
        if not self.keeps:
            return self._host.batches_a_chunk(size)
        rows = min(_CHUNK_BYTES // self._host.sample_bytes, _CHUNK_ROWS, max(self._count, SMALLEST_CHUNK))
        return max(1, rows // size)

    def chunks(
        self, spans: Iterable[tuple[T, Span]], world: int
    ) -> Generator[tuple[T, list[Any]], None, None]:
        if not self.keeps:
            yield from self._streamed(spans, world)
            return
        if self._copy is None:
            self._copy = self._copy_all()
        for tag, span in spans:
            yield tag, self._device.gather(self._copy, samples_of(span))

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
        in_order = Epoch(Order(self._count, None, None))
        parts = pieces(self._count, self._host.batches_a_chunk(1))
        with closing(self._streamed(((None, [(in_order, samples)]) for samples in parts), 1)) as chunks:
            return self._device.hold((tensors for _, tensors in chunks), self._count)
