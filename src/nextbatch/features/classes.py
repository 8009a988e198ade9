"""The classes that samples fall in: for stratifying, balancing and weighting."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nextbatch.core.errors import DataError, Fix, listed, shown
from nextbatch.core.field import Field
from nextbatch.core.trees import Array, Tree
from nextbatch.features.recipe import ArrayRecipe
from nextbatch.sources.groups import Groups

Weights: TypeAlias = bool | Mapping[Any, float] | Sequence[float] | None

MOST_STRATA = 50  # whole numbers with more values than this are probably amounts
_CLASSES_IN_A_FIX = 8


class _NotClasses(Exception):
    pass


def label_classes(y: Tree[Field], limit: float = math.inf) -> Groups | None:
    """The samples grouped by delivered label, or None unless the labels are whole numbers or one-hot rows.

    Plain numbers with more than `limit` distinct values do not count as classes.
    """
    if not isinstance(y, Field) or y.dtype.kind == "c" or sum(size > 1 for size in y.shape) > 1:
        return None
    if y.padding is not None:
        return None
    if y.classes is not None or math.prod(y.shape) > 1:
        limit = math.inf
    try:
        classes = Groups.of(_class_numbers(y), np.dtype(np.int64), limit)
    except _NotClasses:
        return None
    return classes if len(classes.values) <= limit else None


def _class_numbers(y: Field) -> Iterator[Array]:
    for chunk in y.chunks():
        labels = chunk.reshape(len(chunk), -1)
        if labels.shape[1] > 1:
            is_one_hot = ((labels == 1).sum(axis=1) == 1) & (np.count_nonzero(labels, axis=1) == 1)
            if not is_one_hot.all():
                raise _NotClasses
            yield labels.argmax(axis=1)
        elif labels.dtype.kind == "f" and not (np.isfinite(labels) & (np.trunc(labels) == labels)).all():
            raise _NotClasses
        else:
            yield labels[:, 0].astype(np.int64)


def required(classes: Groups | None, labels: Tree[ArrayRecipe], purpose: str) -> Groups:
    if classes is not None:
        return classes
    cause = f"{purpose} needs one class a row, but the data has"
    if labels is not None and (not isinstance(labels, ArrayRecipe) or labels.size > 1):
        raise DataError.of(
            f"{cause} several labels a row", fix="give each row a weight of its own, with weight="
        )
    if labels is None:
        raise DataError.of(f"{cause} no labels", fix=Fix("load(..., ", {"label": ...}, ")"))
    fix = Fix("load(..., ", {"classes": "sorted"}, ") if each value is a class")
    raise DataError.of(f"{cause} labels that are not classes", fix=fix)


def draw_weights(balance: Any, classes: Groups, names: Sequence[Any] | None) -> Array:
    """A weight for each class present, from True, a list in label order, or a dict by label or name."""
    present = classes.values.tolist()
    if balance is True:
        return np.ones(len(present))
    name_of = {label: label for label in present} if names is None else dict(enumerate(names))
    fix = f"balance={dict.fromkeys(list(name_of.values())[:_CLASSES_IN_A_FIX], 1)}"
    if hasattr(balance, "to_dict"):  # a pandas Series
        balance = balance.to_dict()
    if isinstance(balance, Mapping):
        label_of = _labels_by_key(balance, name_of, are_named=names is not None)
        if unknown := [key for key in balance if key not in label_of]:
            cause = f"balance= names {listed(unknown)}, but the classes are {listed(list(name_of.values()))}"
            raise DataError.of(cause, fix=fix)
        given = {label_of[key]: weight for key, weight in balance.items()}
    elif np.ndim(balance) == 1 and len(balance) == len(name_of):
        given = dict(zip(name_of, balance, strict=True))
    else:
        raise DataError.of(
            f"balance= must be True or a weight for each of the {len(name_of)} classes", fix=fix
        )
    if lacking := [name_of[label] for label in present if label not in given]:
        raise DataError.of(f"balance= gives no weight for {listed(lacking)}; 0 leaves a class out", fix=fix)
    weights = [given[label] for label in present]
    are_amounts = all(
        isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf for weight in weights
    )
    if not are_amounts or not any(weights):
        raise DataError.of(f"the weights {shown(weights)} must be 0 or more, and not all 0", fix=fix)
    return np.array(weights, np.float64)


def _labels_by_key(balance: Mapping[Any, Any], name_of: Mapping[int, Any], are_named: bool) -> dict[Any, Any]:
    """The label that each key may stand for. A class's name wins over another's number."""
    if not are_named:  # any number will do, since this part of the data may lack a class
        return {key: key for key in balance if isinstance(key, numbers.Real) or key in name_of}
    return {label: label for label in name_of} | {name: label for label, name in name_of.items()}
