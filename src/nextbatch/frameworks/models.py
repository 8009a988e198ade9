"""Recognises a model or a loss by the packages that its classes come from, importing none to find out."""

import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nextbatch.contract import DataSignature, Spec, wording
from nextbatch.contract.losses import Loss, known_loss, named_loss
from nextbatch.contract.report import error_text
from nextbatch.contract.signatures import ASK_FOR_SPEC, ModelOutput, ModelSignature
from nextbatch.contract.spec import signature_of_spec
from nextbatch.core.errors import DataError, NextbatchError, ShapeError
from nextbatch.core.trees import leaves, map_tree
from nextbatch.frameworks import torch_losses
from nextbatch.frameworks.handover import packages_of, require
from nextbatch.frameworks.loss_calls import caller
from nextbatch.frameworks.random_states import random_state_kept

# In this order, since a Keras model on the torch backend is a torch Module too.
_READERS = {
    "keras": "keras_models",
    "tf_keras": "keras_models",
    "tflearn": "tf1_models",
    "torch": "torch_models",
    "sklearn": "sklearn_models",
    "flax": "jax_models",
    "equinox": "jax_models",
    "jax": "jax_models",
    "tensorflow": "tf1_models",
}
_FAMILIES = {"flax": "jax", "equinox": "jax"}
# The oldest version whose models can be read, with the name to install it by.
_OLDEST = {"sklearn": ("scikit-learn", (1, 6)), "jax": ("jax", (0, 4, 30))}
_LOSS_READERS = {"keras": "keras_losses", "tf_keras": "keras_losses", "torch": "torch_losses"}
_OPTAX = {
    "softmax_cross_entropy_with_integer_labels": Loss(takes="index", reads="logits"),
    "softmax_cross_entropy": Loss(takes="one_hot", reads="logits"),
    "safe_softmax_cross_entropy": Loss(takes="one_hot", reads="logits"),
    "sigmoid_binary_cross_entropy": Loss(takes="binary", reads="logits"),
    "sigmoid_focal_loss": Loss(takes="binary", reads="logits"),
    "hinge_loss": Loss(takes="exact_sign"),
    "l2_loss": Loss(takes="numbers", is_distance=True),
    "squared_error": Loss(takes="numbers", is_distance=True),
    "huber_loss": Loss(takes="numbers", is_distance=True),
    "log_cosh": Loss(takes="numbers", is_distance=True),
}


def describe(model: Any, loss: Any, data_signature: DataSignature) -> ModelSignature:
    """The model's signature. Neither it nor any random state is changed."""
    if isinstance(model, Spec):
        signature = signature_of_spec(model, loss, read_loss)
    elif model is None:
        signature = ModelSignature(outputs=ModelOutput(loss=read_loss(loss)))
    else:
        package = _package_of(model)
        return _with_loss_trials(_read(model, package, loss, data_signature), _FAMILIES.get(package, package))
    # Only the loss can tell which framework this is for.
    packages = {_package_of_loss(output.loss.given) for output in leaves(signature.outputs)}
    if "torch" in packages:
        signature = replace(signature, words=wording.TORCH)
    elif "optax" in packages:
        signature = replace(signature, words=wording.JAX)
    return _with_loss_trials(signature, None)


def _read(model: Any, package: str, loss: Any, data_signature: DataSignature) -> ModelSignature:
    try:
        with random_state_kept():
            reader = require(f"nextbatch.frameworks.{_READERS[package]}")
            signature: ModelSignature = reader.describe(model, loss, data_signature)
    except NextbatchError:
        raise
    except Exception as error:
        # Reading runs the user's code and their version of the framework. Such a model may still train.
        signature = ModelSignature()
        cause = f"nothing is fitted to the model, since reading it raised {error_text(error)}"
        fix = _upgrade_for(_FAMILIES.get(package, package)) or ASK_FOR_SPEC
        signature.shapes.unchecked("the model, which could not be read", cause, fix, warn=True)
    return signature


def _upgrade_for(package: str) -> str | None:
    """The fix for a framework that is older than the oldest that can be read."""
    if package not in _OLDEST:
        return None
    name, oldest = _OLDEST[package]
    version = str(getattr(sys.modules.get(package), "__version__", ""))
    if tuple(map(int, re.findall(r"\d+", version)[: len(oldest)])) >= oldest:
        return None
    needed = ".".join(map(str, oldest))
    return f"{name} {version} is too old: `pip install '{name}>={needed}'`, or {ASK_FOR_SPEC}"


def _with_loss_trials(signature: ModelSignature, framework: str | None) -> ModelSignature:
    """The signature with a way to run each custom loss."""

    def with_trial(output: ModelOutput) -> ModelOutput:
        if output.loss.takes != "anything" or not callable(output.loss.given):
            return output
        return replace(output, loss=replace(output.loss, run=caller(output.loss.given, framework)))

    return replace(signature, outputs=map_tree(with_trial, signature.outputs))


def read_loss(loss: Any) -> Loss:
    if loss is None:
        return Loss()
    if isinstance(loss, str):
        is_of_torch = loss in torch_losses.NAMES and known_loss(loss).takes == "anything"
        return torch_losses.read(loss) if is_of_torch else named_loss(loss)
    function = loss.func if isinstance(loss, partial) else loss
    package = _package_of_loss(loss)
    name = getattr(function, "__name__", type(function).__name__)
    read = Loss(name)
    if package in _LOSS_READERS:
        read = require(f"nextbatch.frameworks.{_LOSS_READERS[package]}").read(loss)
    elif package == "optax" and name in _OPTAX and function is loss:
        read = replace(_OPTAX[name], name=name)
    return replace(read, given=loss)


def _package_of_loss(loss: Any) -> str:
    """A subclass or a wrapper of a known loss may take other labels, so only its own package counts."""
    function = loss.func if isinstance(loss, partial) else loss
    return str(getattr(function, "__module__", "")).partition(".")[0]


def load_model(path: str | Path) -> Any:
    """A saved Keras model. Safe mode runs no code from the file; only this format has it."""
    path = Path(path)
    if path.suffix != ".keras" or not path.is_file():
        raise DataError.of(
            "not a .keras file" if path.exists() else "no such file",
            where=str(path),
            fix="model.save('model.keras'), or describe the model by its input and output shapes",
        )
    keras = require("keras")
    try:
        return keras.saving.load_model(path.resolve(), safe_mode=True)
    except Exception as error:
        raise DataError.of(
            f"Keras cannot load it in safe mode: {str(error).strip().splitlines()[0][:300]}",
            where=str(path),
            fix="describe the model by its input and output shapes",
        ) from error


def _package_of(model: Any) -> str:
    """A key of _READERS."""
    packages = packages_of(model)
    if not callable(model):  # a tensor, say
        packages -= {"torch", "keras", "tf_keras", "flax", "equinox", "jax"}
    for package in _READERS:
        if package in packages - {"tensorflow"}:
            return package
    if _holds_placeholders(model):
        return "tensorflow"
    if hasattr(model, "fit") and hasattr(model, "__sklearn_tags__"):
        return "sklearn"
    if callable(model) and not isinstance(model, type) and "jax" in sys.modules:
        return "jax"
    raise ShapeError.of(f"model= is a {type(model).__name__}, which nextbatch cannot read", fix=ASK_FOR_SPEC)


def _holds_placeholders(model: Any) -> bool:
    if isinstance(model, dict | tuple | list):
        parts = list(model.values() if isinstance(model, dict) else model)
        return bool(parts) and all(map(_holds_placeholders, parts))
    return type(model).__module__.startswith("tensorflow") and hasattr(model, "consumers")
