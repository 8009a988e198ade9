"""Memory for batches."""

from typing import Any

import numpy as np

from nextbatch.schema import Array


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return np.empty(shape, dtype)
