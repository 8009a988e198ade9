"""A CUDA device as torch reaches it."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from nextbatch.core.trees import Array


def accelerator(device: Any) -> "Cuda | None":
    device = torch.device(device)
    # Worker threads have a current device of their own, so a bare "cuda" is settled here.
    return Cuda(torch.empty(0, device=device).device) if device.type == "cuda" else None


class Tensors:
    """What needs no more than plain tensor operations, on any device."""

    def __init__(self, device: Any) -> None:
        self.device = device

    def hold(self, chunks: Iterable[list[Any]], rows: int) -> list[Any]:
        tables: list[Any] = []
        filled = 0
        for tensors in chunks:
            if not tables:
                tables = [tensor.new_empty((rows, *tensor.shape[1:])) for tensor in tensors]
            for table, tensor in zip(tables, tensors, strict=True):
                table[filled : filled + len(tensor)] = tensor
            filled += len(tensors[0])
        return tables

    def gather(self, tables: list[Any], rows: Array) -> list[Any]:
        index = self._sent(rows)
        return [table.index_select(0, index) for table in tables]

    def join(self, parts: Sequence[Any]) -> Any:
        return torch.cat(list(parts))

    def _sent(self, array: Array) -> Any:
        return torch.from_numpy(array).to(self.device)


class Cuda(Tensors):
    def __reduce__(self) -> tuple[Any, ...]:
        return Cuda, (self.device,)

    def free_bytes(self) -> int:
        return int(torch.cuda.mem_get_info(self.device)[0])

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        with torch.cuda.device(self.device):
            pinned = torch.empty(int(np.prod(shape)) * dtype.itemsize, dtype=torch.uint8, pin_memory=True)
        return np.ndarray(shape, dtype, pinned.numpy())

    def upload(self, arrays: list[Array]) -> list[Any]:
        with torch.cuda.stream(self._side_stream):
            tensors = [self._sent(array) for array in arrays]
        # Only this worker waits, and the pinned arrays live until the copies are over.
        self._side_stream.synchronize()
        return tensors

    def receive(self, tensors: list[Any]) -> None:
        """Keep the side stream from reusing their memory while the caller's stream still has work for it."""
        for tensor in tensors:
            tensor.record_stream(torch.cuda.current_stream(self.device))

    @cached_property
    def _side_stream(self) -> Any:
        return torch.cuda.Stream(self.device)

    def _sent(self, array: Array) -> Any:
        return torch.from_numpy(array).pin_memory().to(self.device, non_blocking=True)
