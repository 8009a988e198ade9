"""What is done to each array to fit it: settled once, then applied to every chunk of rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nextbatch.contract.report import Report
from nextbatch.contract.signatures import Dtype
from nextbatch.core.errors import ShapeError
from nextbatch.core.trees import Array, Tree

Change = Callable[[Array], Array]

NO_CLASS = -1  # pads the labels that become one-hot, and becomes a row of zeros


@dataclass(frozen=True)
class Step:
    """One array's way to the model: the dtype to read it as, and the changes to make after that.

    Each method gives a new Step with one change more. Axes are counted within a row.
    """

    read: Dtype
    shape: tuple[int, ...]  # of a row after the changes
    changes: tuple[Change, ...] = ()
    bfloat16: bool = False  # the float32 that it gives is for the framework to cast to that
    # The labels that the model has classes for, and one more that its loss skips. The data has been held
    # against them already, but what a transform returns has to be in each batch.
    classes: range | None = None
    ignored: int | None = None

    @property
    def row_bytes(self) -> int:
        """Roughly: the changed row is counted in the dtype that it is read as."""
        return math.prod(self.shape) * self.read.itemsize

    def reshaped(self, shape: tuple[int, ...]) -> "Step":
        if shape == self.shape:
            return self
        if [size for size in shape if size != 1] == [size for size in self.shape if size != 1]:
            return self._then(partial(_change_ones, self.shape, shape), shape)
        return self._then(partial(_reshape, shape), shape)

    def moved(self, source: int, destination: int) -> "Step":
        shape = list(self.shape)
        shape.insert(destination, shape.pop(source))
        return self._then(partial(np.moveaxis, source=source + 1, destination=destination + 1), tuple(shape))

    def to_one_hot(self, width: int, dtype: Dtype) -> "Step":
        return self._then(partial(_one_hot, width, dtype), (*self.shape, width))

    def to_index(self, axis: int, blank: int | None = None) -> "Step":
        """`blank` is the label for a row that marks no class, as padding does."""
        return self._then(partial(_index, axis + 1, blank), self.shape[:axis] + self.shape[axis + 1 :])

    def cast(self, dtype: Dtype) -> "Step":
        return self._then(partial(np.asarray, dtype=dtype), self.shape)

    def read_as(self, dtype: Dtype) -> "Step":
        # The readers' kernels have no half floats.
        if dtype == np.float16 and self.read != np.float16:
            return self.cast(dtype)
        return replace(self, read=dtype)

    def checked(self, key: str) -> "Step":
        """For labels of which only a sample has been held against `classes`."""
        if self.classes is None:
            return self
        return replace(self, changes=(partial(_known_labels, key, self), *self.changes))

    def refuse_other_classes(self, labels: Array, subject: str) -> None:
        """`subject` begins the error, and has `{}` for the label."""
        assert self.classes is not None
        count = len(self.classes)
        is_wrong = ((labels < 0) | (labels >= count)) & (labels != self.ignored)
        if is_wrong.any():
            has = subject.replace("{}", str(labels[is_wrong][0]), 1)
            raise ShapeError.of(
                f"{has}, but the model's {count} outputs stand for the classes 0 to {count - 1}",
                fix="number the classes from 0, and give the model a unit for each",
            )

    def __call__(self, rows: Array) -> Array:
        for change in self.changes:
            rows = change(rows)
        return np.ascontiguousarray(rows)

    def _then(self, change: Change, shape: tuple[int, ...]) -> "Step":
        return replace(self, shape=shape, changes=(*self.changes, change))


def _known_labels(key: str, step: Step, labels: Array) -> Array:
    step.refuse_other_classes(labels, f"a batch has the label {{}} in {key}")
    return labels


def _reshape(shape: tuple[int, ...], rows: Array) -> Array:
    return rows.reshape(len(rows), *shape)


def _change_ones(old: tuple[int, ...], new: tuple[int, ...], rows: Array) -> Array:
    """Adds or drops axes of length 1. The others keep their lengths, which a transform may vary."""
    kept = iter([now for now, before in zip(rows.shape[1:], old, strict=True) if before != 1])
    return rows.reshape(len(rows), *[1 if size == 1 else next(kept) for size in new])


def _index(axis: int, blank: int | None, rows: Array) -> Array:
    labels = np.asarray(rows.argmax(axis=axis))
    if blank is not None:
        labels[rows.min(axis=axis) == rows.max(axis=axis)] = blank
    return labels


def _one_hot(width: int, dtype: Dtype, labels: Array) -> Array:
    rows = np.zeros((labels.size, width), dtype)
    rows[np.arange(labels.size), labels.ravel()] = labels.ravel() != NO_CLASS
    return rows.reshape(*labels.shape, width)


@dataclass(frozen=True)
class Adapt:
    """For each array to deliver, the position of the array that was read and its Step."""

    steps: tuple[tuple[int, Step], ...]

    def __call__(self, arrays: list[Array]) -> list[Array]:
        return [step(arrays[position]) for position, step in self.steps]


@dataclass(frozen=True)
class Fit:
    """All that a loader keeps of a model. It holds neither the model nor the data."""

    dtypes: list[Dtype]  # to read each leaf of the data's x and y as
    adapt: Adapt | None  # None if they are delivered as they are read
    x: Tree[str]  # the form in which the adapted arrays are delivered
    y: Tree[str]
    report: Report
    min_rows: int = 1  # a last batch with fewer rows joins the one before it
    row_bytes: int = 0  # of a delivered row, which one-hot labels make far larger than the row that is read
    steps: tuple[tuple[int, Step], ...] = ()  # as in Adapt, also where they change nothing

    @property
    def bfloat16(self) -> tuple[int, ...]:
        """The positions of the delivered arrays that the framework is to cast to bfloat16."""
        return tuple(position for position, (_, step) in enumerate(self.steps) if step.bfloat16)
