"""The label over all rows: its classes, and how it changes along the file."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextbatch.core.field import Field
from nextbatch.core.trees import Array, leaves
from nextbatch.features.classes import label_classes
from nextbatch.features.encoder import Encoder
from nextbatch.sources.groups import Groups

# The page draws the label along the file in this many steps.
_FEWEST_STRETCHES = 30
_MOST_STRETCHES = 100
# Whole numbers are classes if there are few of them, or at least this many rows for each.
_FEW_CLASSES = 10
_ROWS_A_CLASS = 20
_MOST_CLASSES = 1000  # beyond this, their balance is not measured


@dataclass(frozen=True)
class LabelProfile:
    groups: Groups | None  # None for amounts
    classes: list[Any]
    rises: int  # how often a row's label is above that of the row before
    falls: int
    along: Array  # a row for each stretch of the file: the share of each class, or the mean amount


def measure_labels(encoder: Encoder) -> LabelProfile | None:
    """None unless each row has one class or one amount."""
    field, rows = encoder.y_fields(), len(encoder.samples)
    if not isinstance(field, Field) or len(field.classes or ()) > _MOST_CLASSES:
        return None
    if any(array.padding is not None for array in leaves(encoder.unfitted.y)):
        return None
    groups = label_classes(field, min(max(_FEW_CLASSES, rows // _ROWS_A_CLASS), _MOST_CLASSES))
    if groups is not None and len(groups.values) <= _MOST_CLASSES:
        names = field.classes or (field.names if math.prod(field.shape) > 1 else None)
        classes = [names[value] if names else value for value in groups.values.tolist()]
        return LabelProfile(groups, classes, *_follow(groups.codes(), rows, len(classes)))
    if math.prod(field.shape) > 1:
        return None
    return LabelProfile(None, [], *_follow((chunk.reshape(-1) for chunk in field.chunks()), rows, 0))


def _follow(pieces: Iterable[Array], rows: int, classes: int) -> tuple[int, int, Array]:
    """A LabelProfile's `rises`, `falls` and `along`, from the labels in order. `classes` is 0 for amounts."""
    width = max(classes, 1)
    stretches = min(max(rows // (_ROWS_A_CLASS * width), _FEWEST_STRETCHES), _MOST_STRETCHES, rows)
    sums, sizes = np.zeros(stretches * width), np.zeros(stretches)
    rises = falls = start = 0
    previous: Array | None = None
    for piece in pieces:
        joined = piece if previous is None else np.concatenate([previous, piece])
        rises += int((joined[1:] > joined[:-1]).sum())
        falls += int((joined[1:] < joined[:-1]).sum())
        stretch = np.arange(start, start + len(piece)) * stretches // rows
        known = np.isfinite(piece)
        if classes:
            sums += np.bincount(stretch * classes + piece, minlength=len(sums))
        else:
            sums += np.bincount(stretch[known], piece[known], stretches)
        sizes += np.bincount(stretch[known], minlength=stretches)
        start += len(piece)
        previous = piece[-1:]
    return rises, falls, sums.reshape(stretches, width) / np.maximum(sizes, 1)[:, None]
