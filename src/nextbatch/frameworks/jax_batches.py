"""Batches as JAX arrays."""

import importlib
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from nextbatch.contract.value_rules import JAX_WIDE_TYPES, narrowed
from nextbatch.core.errors import DataError
from nextbatch.core.trees import Array

if hasattr(jax, "enable_x64"):
    enable_x64 = jax.enable_x64
else:  # before JAX 0.8
    enable_x64 = importlib.import_module("jax.experimental").enable_x64


def narrows() -> bool:
    return not jax.config.jax_enable_x64


def converter(device: Any) -> Callable[[Array], Any]:
    if isinstance(device, jax.Device):  # which cannot be pickled
        device = f"{device.platform}:{jax.local_devices(backend=device.platform).index(device)}"
    if isinstance(device, str):
        _named(device)
    if narrows():
        return partial(_put, device)
    return partial(_put_wide, device)


def unstacker(device: Any) -> Callable[[Array], Sequence[Any]] | None:
    """One call into JAX costs far more than a small batch does, so it makes many."""
    if isinstance(device, jax.sharding.Sharding):
        return None
    return partial(_put_and_unstack, converter(device), not narrows())


def _put_and_unstack(put: Callable[[Array], Any], is_wide: bool, batches: Array) -> Sequence[Any]:
    with enable_x64(True) if is_wide else nullcontext():
        unstacked: Sequence[Any] = _unstack(put(batches))
    return unstacked


_unstack = jax.jit(tuple)


def refuse_size(device: Any, size: int) -> None:
    """A sharding that cannot divide a full batch would have each device do all of the work."""
    parts = _parts_of_a_batch(device) if isinstance(device, NamedSharding) else 1
    if size % parts:
        raise DataError.of(
            f"device= divides each batch among {parts} devices, which a batch of {size} rows does not allow",
            fix=f"use a multiple of {parts} as the batch size, such as {size + -size % parts}",
        )


def to_bfloat16(array: Any) -> Any:
    return array.astype(jax.numpy.bfloat16) if array.dtype.kind == "f" else array


def unwrapped(array: Any) -> Any:
    """The array in a dtype that JAX keeps. Left to itself, JAX turns 2**33 + 5 into 5."""
    if not isinstance(array, np.ndarray) or array.dtype.itemsize < 8 or array.dtype.kind not in "iu":
        return array
    if not narrows():
        return array
    narrow = array.astype(narrowed(array.dtype))
    if (wrapped := narrow != array).any():
        raise DataError.of(
            f"a batch holds {array[wrapped][0]}, which JAX's {narrow.dtype} would wrap round",
            fix=f"turn on its 64-bit types, {JAX_WIDE_TYPES}",
        )
    return narrow


def _put(device: Any, array: Array) -> Any:
    if not isinstance(array, jax.Array):
        array = unwrapped(np.asarray(array))
    if isinstance(device, str):
        device = _named(device)
    elif isinstance(device, NamedSharding):
        device = _sharding_for(array, device)
    return jax.device_put(array, device)


def _put_wide(device: Any, array: Array) -> Any:
    """`with jax.enable_x64()` holds for one thread only, so ours follow the one that made the loader."""
    with enable_x64(True):
        return _put(device, array)


def _sharding_for(array: Array, sharding: NamedSharding) -> NamedSharding:
    """y may have fewer axes than x, and an epoch's last batch too few rows to divide. It then goes to all."""
    axes = list(sharding.spec[: array.ndim])
    if axes and len(array) % _parts_of_a_batch(sharding):
        axes[0] = None
    return NamedSharding(sharding.mesh, PartitionSpec(*axes), memory_kind=sharding.memory_kind)


def _parts_of_a_batch(sharding: NamedSharding) -> int:
    names = jax.tree.leaves(sharding.spec[:1])
    return math.prod(sharding.mesh.shape[name] for name in names)


@cache
def _named(name: str) -> Any:
    platform, _, index = name.partition(":")
    try:
        return jax.local_devices(backend=platform)[int(index or 0)]
    except (RuntimeError, IndexError, ValueError) as error:
        raise DataError.of(f"JAX has no device {name!r}", fix=f"choose from {jax.local_devices()}") from error
