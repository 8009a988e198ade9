"""What an entry of the table is, and the made-up data that the entries share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import nextbatch

ROWS = 40
BATCH_SIZE = 8


@dataclass
class Setup:
    """One training program.

    Attributes:
        data: A pair `(x, y)` for `load`, or a Dataset.
        model: The model. A Keras model is compiled, and so has its loss.
        loss: What the user passes as `loss=`.
        by_hand: The `(x, y)` that the user would cut batches from without nextbatch. A Dataset needs it.
            For a pair it is by default that pair, with float32 in place of float64.
        objective: `objective(model, x, y)` is the loss in the user's loop, if not `loss(model(x), y)`.
        transform: What the user passes as `transform=`.
    """

    data: Any
    model: Any
    loss: Any = None
    by_hand: Any = None
    objective: Callable | None = None
    transform: Callable | None = None

    def batch_by_hand(self):
        arrays = self.by_hand
        if arrays is None:
            arrays = map_arrays(_without_float64, self.data)
        return map_arrays(lambda array: array[:BATCH_SIZE], arrays)

    def batch_of_nextbatch(self, **options):
        data = self.data
        if isinstance(data, tuple):
            data = nextbatch.load(*data)
        loader = data.batches(BATCH_SIZE, shuffle=False, loss=self.loss, transform=self.transform, **options)
        with loader:
            return next(iter(loader))


@dataclass
class Step:
    """The loss of one training step, and all weights as one flat array before and after it."""

    loss: float
    before: np.ndarray
    after: np.ndarray


@dataclass
class Mistake:
    build: Callable[[], Setup]
    words: tuple[str, ...]
    raises: str | None


@dataclass
class Table:
    """The entries of one framework, by the names of the functions that build them."""

    valid_setups: dict[str, Callable[[], Setup]] = field(default_factory=dict)
    mistakes: dict[str, Mistake] = field(default_factory=dict)

    def valid(self, build):
        self.valid_setups[build.__name__] = build
        return build

    def mistake(self, *words, raises=None):
        """Enter a mistake, which counts as named if the refusal or warning matches every pattern in `words`.

        `raises` is a pattern of the framework's own error. Without one the framework trains on, and the
        entry's docstring says what goes wrong.
        """

        def enter(build):
            self.mistakes[build.__name__] = Mistake(build, words, raises)
            return build

        return enter


# Causes that several frameworks share, in the spellings that count as naming them.
COUNTED_FROM_ONE = r"from 0|from zero|start at 0|classes=.sorted|subtract 1"
APPLIED_TWICE = r"twice|again|already|itself|logits"
MULTI_HOT = r"multi-hot|multi-label|several (classes|labels|tags|ones|1s)|more than one"
MINUS_ONE = r"(?<![\w.])-1\b"
ROWS_MIX = r"\bmix|across (the )?(rows|batch|samples)|(other|another) (row|sample)"
OUT_OF_REACH = r"reach|range|between|only gives|never|outside|beyond"


def map_arrays(function, tree):
    if tree is None:
        return None
    if isinstance(tree, dict):
        return {name: map_arrays(function, part) for name, part in tree.items()}
    if isinstance(tree, tuple | list):
        return type(tree)(map_arrays(function, part) for part in tree)
    return function(tree)


def _without_float64(array):
    return f32(array) if array.dtype == np.float64 else array


def f32(array):
    return np.asarray(array, np.float32)


def numbers(*shape):
    """Normal float64 values, the same on each call. Here and below, `shape` is that of one row."""
    return np.random.default_rng(0).normal(size=(ROWS, *shape))


def targets(*shape):
    """Like `numbers`, but other values."""
    return np.random.default_rng(1).normal(size=(ROWS, *shape))


def fractions(*shape):
    return np.random.default_rng(2).uniform(0.02, 0.98, size=(ROWS, *shape))


def integers(count, *shape):
    """Values from 0 to `count - 1`. The first row holds the highest."""
    values = np.random.default_rng(3).integers(count, size=(ROWS, *shape))
    values.flat[0] = count - 1
    return values


def pixels(*shape):
    return integers(256, *shape).astype(np.uint8)


def labels(count):
    return np.arange(ROWS) % count


def signs():
    return labels(2) * 2 - 1


def one_hot(count):
    return np.eye(count)[labels(count)]


def soft_labels(count):
    shares = fractions(count)
    return shares / shares.sum(axis=1, keepdims=True)


def multi_hot(count):
    return integers(2, count)


def padded_ids(vocabulary, length):
    """Sentences of two words or more, filled up with the id 0."""
    words = integers(vocabulary - 1, length) + 1
    lengths = 2 + labels(length - 1)
    return np.where(np.arange(length) < lengths[:, None], words, 0)


def with_nan(array):
    array = array.copy()
    array[3] = np.nan
    return array


def windows_by_hand(series, target, length):
    """Each run of `length` rows, and the target of the row after it as a column."""
    x = np.stack([series[start : start + length] for start in range(len(series) - length)])
    return f32(x), f32(target[length:, None])
