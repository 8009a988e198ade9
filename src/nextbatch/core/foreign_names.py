"""Names that users bring from the MNIST tutorial and other loaders, and what to write here instead."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_ALL_ROWS = "`images, labels = data.arrays()` gives all rows, and takes one_hot= and model= too"
_SPLIT = "`train, validation, test = data.split(0.8, 0.1, 0.1)` makes the parts"
_ATTRIBUTES = {
    "images": _ALL_ROWS,
    "labels": _ALL_ROWS,
    "num_examples": "`len(data)` is the number of samples",
    "train": _SPLIT,
    "validation": _SPLIT,
    "test": _SPLIT,
}


def hint_for_attribute(name: str) -> str | None:
    return _ATTRIBUTES.get(name)


def explains_batch_size(call: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Makes a function answer `batch_size=` with `call`, in which {} stands for the size."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def checked(*arguments: P.args, **options: P.kwargs) -> T:
            if "batch_size" in options:
                fix = call.format(repr(options["batch_size"]))
                raise TypeError(f"{function.__name__}() takes no batch_size=\n  Fix: {fix}")
            return function(*arguments, **options)

        return checked

    return decorate
