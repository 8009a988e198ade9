"""Calls a custom loss on NumPy arrays, as its own framework's tensors and in its own order of arguments."""

import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.frameworks.handover import packages_of, require
from nextbatch.frameworks.random_states import random_state_kept

_NAMES_OF_LABELS = {"y", "y_true", "true", "truth", "target", "targets", "label", "labels"}


def caller(loss: Any, framework: str | None) -> Callable[[Array, Array], Array]:
    """A function of predictions and labels. `framework` is the model's package, and None for a Spec."""
    for package in ("keras", "tf_keras", "torch"):
        if package in packages_of(loss):
            framework = package
            break
    labels_first = _takes_labels_first(loss, usually=framework not in ("torch", "jax"))

    def in_order(function: Any, predictions: Any, labels: Any) -> Any:
        return function(labels, predictions) if labels_first else function(predictions, labels)

    def run(predictions: Array, labels: Array) -> Array:
        with random_state_kept(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if framework == "torch":
                return _on_torch(loss, in_order, predictions, labels)
            tensor = _tensor_maker(framework)
            try:
                value = in_order(loss, tensor(predictions), tensor(labels))
            except (AttributeError, TypeError):
                if framework is None and "torch" in sys.modules:  # the others' functions take NumPy's arrays
                    return _on_torch(loss, in_order, predictions, labels)
                raise
        if hasattr(value, "detach"):  # Keras on torch
            value = value.detach().cpu()
        return np.asarray(value, np.float64)

    return run


def _takes_labels_first(loss: Any, usually: bool) -> bool:
    """Keras passes the labels first, and torch and Optax the predictions. The parameters' names may tell."""
    try:
        names = list(inspect.signature(getattr(loss, "forward", loss)).parameters)[:2]
    except (TypeError, ValueError):
        return usually
    are_labels = [name.lower() in _NAMES_OF_LABELS for name in names]
    if are_labels == [True, False]:
        return True
    if are_labels == [False, True]:
        return False
    return usually


def _tensor_maker(framework: str | None) -> Callable[[Array], Any]:
    maker: Callable[[Array], Any] = np.array
    if framework == "jax":
        maker = sys.modules["jax"].numpy.asarray
    elif framework == "keras":
        maker = sys.modules["keras"].ops.convert_to_tensor
    elif framework == "tf_keras":
        maker = sys.modules["tensorflow"].constant
    return maker


def _on_torch(
    loss: Any, in_order: Callable[[Any, Any, Any], Any], predictions: Array, labels: Array
) -> Array:
    """On the CPU, since on a GPU a label that is out of range would end the whole process."""
    torch = sys.modules["torch"]
    if isinstance(loss, torch.nn.Module):
        loss = require("nextbatch.frameworks.torch_copies").quiet_copy(loss).cpu()
    with torch.inference_mode(False), torch.enable_grad():
        given = torch.tensor(predictions, device="cpu", requires_grad=True)
        value = in_order(loss, given.clone(), torch.tensor(labels, device="cpu"))
        if value.requires_grad:  # some dtypes fail only on the way back
            torch.autograd.grad(value.sum(), given, allow_unused=True)
    return np.asarray(value.detach().double().numpy())
