"""A GPU or TPU as JAX reaches it. JAX stages its own copies, so it needs no pinned buffers from us."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nextbatch.core.buffers import allocate
from nextbatch.core.trees import Array
from nextbatch.frameworks.jax_batches import converter, enable_x64, narrows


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
        self._is_wide = not narrows()  # JAX would cut 64-bit rows down if that mode had ended since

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
        tables: list[Any] = []
        filled = 0
        for parts in chunks:
            with enable_x64(self._is_wide):
                if not tables:
                    tables = [_zeros(part, rows) for part in parts]
                tables = _written(tables, parts, filled)
            filled += len(parts[0])
        return tables

    def gather(self, tables: list[Any], rows: Array) -> list[Any]:
        with enable_x64(self._is_wide):
            return list(_gathered(tables, self._put(rows)))

    def join(self, parts: Sequence[Any]) -> Any:
        with enable_x64(self._is_wide):
            return jnp.concatenate(list(parts))

    def split(self, rows: Any, start: int, sizes: Sequence[int]) -> Sequence[Any]:
        with enable_x64(self._is_wide):
            return list(_split(rows, start, tuple(sizes)))


def _zeros(like: Any, rows: int) -> Any:
    return jnp.zeros((rows, *like.shape[1:]), like.dtype, device=like.sharding)


@partial(jax.jit, donate_argnums=0)  # in place, so that the device holds the data only once
def _written(tables: list[Any], parts: list[Any], start: int) -> list[Any]:
    update = partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
    return list(map(update, tables, parts))


@jax.jit  # type: ignore[untyped-decorator]
def _gathered(tables: list[Any], index: Any) -> list[Any]:
    return [jnp.take(table, index, axis=0, mode="clip") for table in tables]


@partial(jax.jit, static_argnums=2)
def _split(rows: Any, start: int, sizes: tuple[int, ...]) -> Any:
    return jnp.split(jax.lax.dynamic_slice_in_dim(rows, start, sum(sizes)), np.cumsum(sizes[:-1], dtype=int))
