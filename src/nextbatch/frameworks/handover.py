"""Hands batches to the framework that is asked for."""

import importlib
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from nextbatch.core.errors import DataError, NextbatchError
from nextbatch.core.trees import Array, map_tree
from nextbatch.order.steps import Steps

_FILES = {"torch": "torch_batches", "jax": "jax_batches", "tf": "tf_batches"}


class Batches(Protocol):
    """What the adapters need of the epochs behind a Loader."""

    @property
    def epoch(self) -> int: ...
    @epoch.setter
    def epoch(self, epoch: int) -> None: ...
    @property
    def shuffled(self) -> bool: ...
    @property
    def is_shuffled_by_default(self) -> bool: ...
    @property
    def may_be_shuffled_by_mistake(self) -> bool: ...
    @property
    def has_own_seed(self) -> bool: ...
    @property
    def has_labels(self) -> bool: ...
    @property
    def torch_device(self) -> Any: ...
    @property
    def bfloat16(self) -> tuple[int, ...]: ...
    @property
    def steps(self) -> Steps: ...
    def follow_job(self) -> None: ...
    @property
    def resumed(self) -> bool: ...
    @property
    def model_packages(self) -> set[str]: ...
    def __len__(self) -> int: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any]) -> None: ...
    def __iter__(self) -> Iterator[tuple[Any, ...]]: ...
    def stream(self, epoch: int, start: int = 0, step: int = 1) -> Generator[tuple[Any, ...], None, None]: ...
    def batch(self, epoch: int, index: int) -> tuple[Any, ...]: ...
    def examples(self) -> list[tuple[Any, ...]]: ...
    @property
    def varies_in_length(self) -> bool: ...


class Device(Protocol):
    """An accelerator, to which whole chunks go at once."""

    def free_bytes(self) -> int: ...
    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Host memory that copies quickly."""

    def upload(self, arrays: list[Array]) -> list[Any]:
        """On a worker thread. It returns once the copies are complete."""

    def receive(self, tensors: list[Any]) -> None:
        """On the caller's thread, before it uses what `upload` gave."""

    def hold(self, chunks: Iterable[list[Any]], rows: int) -> list[Any]: ...
    def gather(self, tables: list[Any], rows: Array) -> list[Any]: ...
    def join(self, parts: Sequence[Any]) -> Any: ...
    def split(self, rows: Any, start: int, sizes: Sequence[int]) -> Sequence[Any]:
        """The batches from row `start` on. They share no memory, as autograd and `torch.save` need."""


def accelerator(to: str, device: Any) -> Device | None:
    """None for the CPU, and for devices to which `converter` moves each batch by itself."""
    if device is None or to not in ("torch", "jax"):
        return None
    found: Device | None = _imported(f"{to}_devices").accelerator(device)
    return found


def converter(to: str, device: Any = None) -> Callable[[Array], Any] | None:
    """What turns one array of a batch into the framework's tensor; None for NumPy."""
    if to == "numpy":
        if device is not None:
            raise DataError.of(
                f"device={device!r} needs a framework, since NumPy arrays have no device",
                fix=f"batches(..., to='torch', device={device!r})",
            )
        return None
    if to not in _FILES:
        raise DataError.of(f"to={to!r} is not a framework", fix="use to='numpy', 'torch', 'jax' or 'tf'")
    convert: Callable[[Array], Any] = _imported(_FILES[to]).converter(device)
    return convert


def unstacker(to: str, device: Any) -> Callable[[Array], Sequence[Any]] | None:
    """What turns a stack of small batches into their tensors, where that is quicker than one at a time."""
    return _imported("jax_batches").unstacker(device) if to == "jax" else None


def bfloat16_caster(to: str) -> Callable[[Any], Any]:
    """What casts one of the framework's tensors to bfloat16, on its own device, if it holds floats."""
    cast: Callable[[Any], Any] = _imported(_FILES[to]).to_bfloat16
    return cast


def narrows(to: str) -> bool:
    """Whether the framework would cut 64-bit types down to 32 bits."""
    return to == "jax" and bool(_imported("jax_batches").narrows())


def lacks_float64(to: str, device: Any) -> bool:
    """Apple's GPUs do."""
    return to == "torch" and device is not None and bool(_imported("torch_batches").lacks_float64(device))


def refuse_size(to: str, device: Any, size: int) -> None:
    """Raise if the device cannot take batches of that size."""
    if to == "jax":
        _imported("jax_batches").refuse_size(device, size)


def to_keras(loader: Batches) -> Any:
    if loader.may_be_shuffled_by_mistake:
        raise DataError.of(
            "the data has no labels and is shuffled by default, so Keras's predictions would not line up "
            "with its rows",
            fix="batches(..., shuffle=False) to predict; or shuffle=True to train",
        )
    # Without a model to tell Keras 3 from tf-keras, the result suits whichever are in use.
    names = ("keras", "tf_keras")
    chosen = [name for name in names if name in loader.model_packages] or [
        name for name in names if name in sys.modules
    ]
    chosen = chosen or [require("keras").__name__]
    if loader.varies_in_length and "keras" in chosen and require("keras").backend.backend() == "tensorflow":
        # There Keras would fix the length for good if its first two batches happened to share one.
        return to_tf(loader)
    return _imported("keras_batches").sequence_of(loader, tuple(chosen))


def to_tf(loader: Batches) -> Any:
    return _imported("tf_batches").dataset_of(loader)


def to_torch(loader: Batches, **dataloader_options: Any) -> Any:
    return _imported("torch_batches").dataset_of(loader, dataloader_options)


def refuse_resumed(loader: Batches) -> None:
    """Keras and tf.data hold every epoch to one length, so they would replay the start of a resumed one."""
    if loader.resumed:
        raise DataError.of(
            f"the loader was restored within epoch {loader.epoch}, but Keras and tf.data run whole epochs",
            fix=f"finish it with `for x, y in loader`, or start it again: loader.epoch = {loader.epoch}",
        )


def for_keras(batch: tuple[Any, ...]) -> tuple[Any, ...]:
    """`(x,)`, `(x, y)` or `(x, y, weight)`. Keras and tf.data take no None."""
    x, y, *weights = batch
    if y is None and weights:
        raise DataError.of(
            "the data has weights but no labels, and Keras would take the weights for those",
            fix="to predict, leave out weight=; for an autoencoder, transform=lambda x, y: (x, x)",
        )
    if weights:
        return x, y, map_tree(partial(_against, weights[0]), y)
    return (x,) if y is None else batch


def _against(weights: Any, labels: Any) -> Any:
    """Keras multiplies them with a loss that may have further axes, and would line them up with the last."""
    if np.ndim(weights) != 1 or np.shape(labels)[1:] in ((), (1,)):
        return weights
    return weights[(slice(None),) + (None,) * (np.ndim(labels) - 1)]


def packages_of(model: Any) -> set[str]:
    """The packages that its classes come from."""
    return {base.__module__.partition(".")[0] for base in type(model).__mro__}


def require(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise NextbatchError.of(f"{error.name} is not installed", fix=f"pip install {error.name}") from error


def _imported(file: str) -> ModuleType:
    return require(f"nextbatch.frameworks.{file}")
