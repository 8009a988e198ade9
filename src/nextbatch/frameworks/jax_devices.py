"""A GPU or TPU as JAX reaches it. JAX stages its own copies, so it needs no pinned buffers from us."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nextbatch.core.buffers import allocate
from nextbatch.core.trees import Array
from nextbatch.frameworks.jax_batches import converter


def accelerator(device: Any) -> "JaxDevice | None":
    """None unless `device` is one device, and not the CPU."""
    jax_device = JaxDevice(device)
    devices = jax_device.devices()
    if len(devices) > 1 or any(each.platform == "cpu" for each in devices):
        return None
    return jax_device


class JaxDevice:
    allocate = staticmethod(allocate)

    def __init__(self, device: Any) -> None:
        self._put = converter(device)

    def devices(self) -> list[Any]:
        return list(self._put(np.zeros(0, np.float32)).devices())

    def free_bytes(self) -> int:
        memory = self.devices()[0].memory_stats() or {}
        return int(memory.get("bytes_limit", 0) - memory.get("bytes_in_use", 0))

    def upload(self, arrays: list[Array]) -> list[Any]:
        return list(jax.block_until_ready([self._put(array) for array in arrays]))

    def receive(self, tensors: list[Any]) -> None:
        """JAX's arrays are immutable and it orders their use itself, so any thread may take them."""

    def hold(self, chunks: Iterable[list[Any]], rows: int) -> list[Any]:
        return [self.join(parts) for parts in zip(*chunks, strict=True)]

    def gather(self, tables: list[Any], rows: Array) -> list[Any]:
        index = self._put(rows)
        return [jnp.take(table, index, axis=0, mode="clip") for table in tables]

    def join(self, parts: Sequence[Any]) -> Any:
        return jnp.concatenate(list(parts))
