"""Your own data in, right mini-batches out."""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from nextbatch.core.errors import DataError, NextbatchError, NextbatchWarning, ShapeError

if TYPE_CHECKING:
    from nextbatch.checking import check
    from nextbatch.contract import Report, Spec
    from nextbatch.dataset import Dataset
    from nextbatch.features.serving import Recipe
    from nextbatch.loader.loader import Loader
    from nextbatch.loading import load

__all__ = [
    "DataError",
    "Dataset",
    "Loader",
    "NextbatchError",
    "NextbatchWarning",
    "Recipe",
    "Report",
    "ShapeError",
    "Spec",
    "check",
    "load",
]

# Imported on first use, so that `nextbatch --help` does not wait for NumPy.
_HOMES = {
    "Dataset": "dataset",
    "Loader": "loader.loader",
    "Recipe": "features.serving",
    "Report": "contract",
    "Spec": "contract",
    "check": "checking",
    "load": "loading",
}

# fsspec and Arrow need this, and a thread can no longer import it once the main script has ended.
with suppress(RuntimeError):
    import_module("concurrent.futures.thread")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nextbatch' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"nextbatch.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
