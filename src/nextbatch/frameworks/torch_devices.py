"""A GPU as torch reaches it. On the CPU the same code runs without pinned memory, which lets it be tested."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch

from nextbatch.core.buffers import joined
from nextbatch.core.trees import Array

# torch can hold these dtypes, but cannot index them. Their bits are indexed as another's.
_INDEXED_AS = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def accelerator(device: Any) -> "TorchDevice | None":
    device = torch.device(device)
    # Worker threads have a current device of their own, so a bare "cuda" is settled here.
    return TorchDevice(torch.empty(0, device=device).device) if device.type == "cuda" else None


class TorchDevice:
    def __init__(self, device: Any) -> None:
        self.device = device
        self._is_cuda = device.type == "cuda"

    def free_bytes(self) -> int:
        return int(torch.cuda.mem_get_info(self.device)[0])

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        with self._made_current():
            pinned = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self._is_cuda)
        return np.ndarray(shape, dtype, pinned.numpy())

    def upload(self, arrays: list[Array]) -> list[Any]:
        with self._made_current(), self._on_side_stream():
            return [self._sent(array) for array in arrays]

    def receive(self, tensors: list[Any]) -> None:
        """Keep the side stream from reusing their memory while the caller's stream still has work for it."""
        if self._is_cuda:
            for tensor in tensors:
                tensor.record_stream(torch.cuda.current_stream(self.device))

    def hold(self, chunks: Iterable[list[Any]], rows: int) -> list[Any]:
        return joined(chunks, rows, torch.Tensor.new_empty)

    def gather(self, tables: list[Any], rows: Array) -> list[Any]:
        with self._made_current():
            index = self._sent(rows)
        gathered = []
        for table in tables:
            bits = table.view(_INDEXED_AS.get(table.dtype, table.dtype))
            gathered.append(bits.index_select(0, index).view(table.dtype))
        return gathered

    def join(self, parts: Sequence[Any]) -> Any:
        return torch.cat(list(parts))

    def split(self, rows: Any, start: int, sizes: Sequence[int]) -> Sequence[Any]:
        # Batches are made ahead, so one that is made during an evaluation may go to a training step.
        with torch.inference_mode(False):
            copies: Sequence[Any] = torch.split_with_sizes_copy(rows[start : start + sum(sizes)], sizes)
        return copies

    def _made_current(self) -> AbstractContextManager[Any]:
        """Else a thread would open a context on GPU 0, in every rank."""
        return torch.cuda.device(self.device) if self._is_cuda else nullcontext()

    @contextmanager
    def _on_side_stream(self) -> Iterator[None]:
        """Only this worker waits for the copies, and the pinned arrays live until they are over."""
        if not self._is_cuda:
            yield
            return
        stream = _side_stream(self.device)
        with torch.cuda.stream(stream):
            yield
        stream.synchronize()

    def _sent(self, array: Array) -> Any:
        tensor = torch.from_numpy(array)
        if self._is_cuda:
            tensor = tensor.pin_memory()  # which copies nothing that `allocate` gave
        return tensor.to(self.device, non_blocking=True, copy=True)


@cache
def _side_stream(device: Any) -> Any:
    return torch.cuda.Stream(device)
