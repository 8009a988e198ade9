"""From what a model predicts to labels as the data spells them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError
from nextbatch.core.trees import Array
from nextbatch.sources.arrays import as_array


def decode(predictions: Any, classes: Sequence[Any] | None, logits: bool | None) -> Array:
    values = np.atleast_1d(as_array(predictions, "predictions"))
    if values.dtype.kind not in "biuf" or values.ndim > 2 or np.isnan(values).any():
        found = f"predictions must be rows of numbers with no NaN, not {values.dtype} {values.shape}"
        raise DataError.of(found, fix="pass the model's output for a batch")
    if values.ndim == 2 and values.shape[1] > 1:
        if classes is not None and values.shape[1] < len(classes):
            found = (
                f"the predictions have {values.shape[1]} scores a row, but there are {len(classes)} classes"
            )
            raise DataError.of(found, fix="decode with the recipe of the data that the model was trained on")
        values = values.argmax(axis=1)
    values = values.reshape(len(values))
    if classes is None:
        return values
    if len(classes) == 2 and values.dtype.kind == "f":
        if logits is None:
            logits = bool(((values < 0) | (values > 1)).any())
        values = values > (0 if logits else 0.5)
    unknown = (values < 0) | (values >= len(classes)) | (values % 1 != 0)
    if unknown.any():
        raise DataError.of(
            f"{values[unknown][0]} is not the index of one of the {len(classes)} classes",
            where=f"row {unknown.argmax()}",
            fix="pass indices, or scores with a row a sample (for one sample, scores[None])",
        )
    mixed = len(set(map(type, classes))) > 1
    return np.array(classes, object if mixed else None)[values.astype(np.int64)]
