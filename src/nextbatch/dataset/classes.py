"""The classes that a Dataset's samples fall in: for stratifying, balancing and weighting."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, listed, shown
from nextbatch.core.schema import Field
from nextbatch.core.trees import Array, Tree
from nextbatch.loader.batch_options import Weights
from nextbatch.sources.samples import Groups

MOST_STRATA = 50  # whole numbers with more values than this are probably amounts


class _NotClasses(Exception):
    pass


def label_classes(y: Tree[Field], limit: float = math.inf) -> Groups | None:
    """The samples grouped by delivered label, or None unless the labels are whole numbers or one-hot rows."""
    if not isinstance(y, Field) or y.dtype.kind == "c" or sum(size > 1 for size in y.shape) > 1:
        return None
    limit = math.inf if y.classes is not None or math.prod(y.shape) > 1 else limit

    def labels() -> Iterator[Array]:
        for chunk in y.chunks():
            chunk = chunk.reshape(len(chunk), -1)
            if chunk.shape[1] > 1:
                if not (((chunk == 1).sum(axis=1) == 1) & (np.count_nonzero(chunk, axis=1) == 1)).all():
                    raise _NotClasses
                yield chunk.argmax(axis=1)
            elif chunk.dtype.kind == "f" and not (np.isfinite(chunk) & (np.trunc(chunk) == chunk)).all():
                raise _NotClasses
            else:
                yield chunk[:, 0].astype(np.int64)

    try:
        classes = Groups.of(labels(), np.dtype(np.int64), limit)
    except _NotClasses:
        return None
    return classes if len(classes.values) <= limit else None


def required(classes: Groups | None, y: Tree[Any], purpose: str) -> Groups:
    if classes is None:
        has, fix = "labels that are not classes", 'load(..., classes="sorted") if each value is a class'
        if y is None:
            has, fix = "no labels", "load(..., label=...)"
        raise DataError.of(f"{purpose} needs one class a row, but the data has {has}", fix=fix)
    return classes


def draw_weights(balance: Weights, classes: Groups, names: Sequence[Any] | None) -> Array:
    """A weight for each class present, from True, a list in label order, or a dict by label or name."""
    present = classes.values.tolist()
    if balance is True:
        return np.ones(len(present))
    labels = present if names is None else list(range(len(names)))
    spelt = dict(zip(labels, labels if names is None else names, strict=True))
    fix = f"balance={dict.fromkeys(list(spelt.values())[:8], 1)}"
    balance = balance.to_dict() if hasattr(balance, "to_dict") else balance  # type: ignore[union-attr]  # a Series
    if isinstance(balance, Mapping):
        by_name = {name: label for label, name in spelt.items()}
        if not all(key in by_name for key in balance):
            by_name = {label: label for label in labels} | by_name
        if names is None:  # this part of the data may lack a class
            by_name |= {key: key for key in balance if isinstance(key, numbers.Real)}
        if unknown := [key for key in balance if key not in by_name]:
            found = f"balance= names {listed(unknown)}, but the classes are {listed(list(spelt.values()))}"
            raise DataError.of(found, fix=fix)
        given = {by_name[key]: weight for key, weight in balance.items()}
    elif np.ndim(balance) == 1 and len(balance) == len(labels):  # type: ignore[arg-type]
        given = dict(zip(labels, balance, strict=True))  # type: ignore[arg-type]
    else:
        raise DataError.of(
            f"balance= must be True or a weight for each of the {len(labels)} classes", fix=fix
        )
    if lacking := [spelt[label] for label in present if label not in given]:
        raise DataError.of(f"balance= gives no weight for {listed(lacking)}; 0 leaves a class out", fix=fix)
    weights = [given[label] for label in present]
    if not all(isinstance(weight, numbers.Real) and 0 <= weight < math.inf for weight in weights) or not any(
        weights
    ):
        raise DataError.of(f"the weights {shown(weights)} must be 0 or more, and not all 0", fix=fix)
    return np.array(weights, np.float64)
