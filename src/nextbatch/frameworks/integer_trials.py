"""Whether a model or a transform that runs on integers computes wrongly with them, as `x - 128` on bytes."""

from collections.abc import Callable

import numpy as np

from nextbatch.contract.signatures import Dtype
from nextbatch.core.trees import Array

Run = Callable[[Array], list[Array]]  # from rows to the results for them

_GROSS = 0.1  # of the largest result: an overflow does that much, and rounding does not
_ROUNDING = 1e-5  # of one gap, for another to be only float32's rounding beside it
_PIXEL_BYTES = 2  # pictures have 8 or 16 bits


def differs_on(run: Run, rows: Array, wider: Dtype) -> bool:
    """Whether `run` gives other results for the same numbers as `wider`. False if it fails on either."""
    try:
        widened = rows.astype(wider)
        wide = run(widened)  # first, since ids and bit operations fail on floats at once
        own = run(rows)
        gap = _gap(own, wide)
        if not np.array_equal(widened.astype(rows.dtype), rows):  # rounding changes the results a little
            return gap > _GROSS * max(_largest(each) for each in own)
        if gap == 0 or rows.itemsize > _PIXEL_BYTES:
            return gap > 0
        # Picture libraries ask for the dtype: they bring bytes into 0..1, and take floats to be there.
        scaled = rows.astype(np.float32) / np.float32(np.iinfo(rows.dtype).max)
        return _gap(own, run(scaled)) > _ROUNDING * gap
    except Exception:
        return False


def is_repeatable(run: Run, rows: Array) -> bool:
    try:
        return _gap(run(rows), run(rows)) == 0
    except Exception:
        return False


def _gap(results: list[Array], others: list[Array]) -> float:
    with np.errstate(invalid="ignore"):
        return max(_largest(one - other) for one, other in zip(results, others, strict=True))


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))
