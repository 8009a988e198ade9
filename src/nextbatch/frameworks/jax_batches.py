"""Batches as JAX arrays."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from nextbatch.contract.value_rules import JAX_WIDE_TYPES, narrowed
from nextbatch.core.errors import DataError
from nextbatch.core.trees import Array


def narrows() -> bool:
    return not jax.config.jax_enable_x64


def converter(device: Any) -> Callable[[Array], Any]:
    if isinstance(device, jax.Device):  # which cannot be pickled
        device = f"{device.platform}:{jax.local_devices(backend=device.platform).index(device)}"
    if isinstance(device, str):
        _named(device)
    return partial(_put, device)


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
    return jax.device_put(array, _named(device) if isinstance(device, str) else device)


@cache
def _named(name: str) -> Any:
    platform, _, index = name.partition(":")
    try:
        return jax.local_devices(backend=platform)[int(index or 0)]
    except (RuntimeError, IndexError, ValueError) as error:
        raise DataError.of(f"JAX has no device {name!r}", fix=f"choose from {jax.local_devices()}") from error
