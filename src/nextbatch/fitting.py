"""Fits a loader's batches to its model, dtype and framework, before the first batch."""

from collections.abc import Callable
from typing import Any

from nextbatch import frameworks
from nextbatch.contract import DataSignature, Fit, examine, raise_problems, raise_warnings
from nextbatch.core.schema import Field
from nextbatch.core.trees import Array, Tree


def fit(
    x: Tree[Field],
    y: Tree[Field],
    *,
    rows: int,
    batch_size: int,
    short_batch: bool,
    model: Any = None,
    loss: Any = None,
    dtype: Any = None,
    to: str = "numpy",
    transform: Callable[[Any, Any], Any] | None = None,
    sample: Callable[[], list[Array]],
) -> Fit:
    """The plan for these batches, or one error that lists every reason why there is none."""
    data_signature = DataSignature(x, y, rows, sample, batch_size, short_batch)
    signature = None if model is None and loss is None else frameworks.describe(model, loss, data_signature)
    fitted = examine(
        data_signature, signature, dtype=dtype, narrow=frameworks.narrows(to), transform=transform
    )
    raise_problems(fitted.report, has_model=signature is not None)
    raise_warnings(fitted.report)
    return fitted
