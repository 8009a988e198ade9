"""Recognises a model or a loss by the packages that its classes come from, importing none to find out."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from nextbatch.contract import DataSignature, Spec
from nextbatch.contract.losses import Loss, named_loss
from nextbatch.contract.signatures import ASK_FOR_SPEC, ModelOutput, ModelSignature
from nextbatch.contract.spec import signature_of_spec
from nextbatch.contract.transform_rules import random_state_kept
from nextbatch.core.errors import DataError, NextbatchError, ShapeError
from nextbatch.frameworks.handover import packages_of, require

# In this order, since a Keras model on the torch backend is a torch Module too.
_READERS = {
    "keras": "keras_models",
    "tf_keras": "keras_models",
    "tflearn": "tf1_models",
    "torch": "torch_models",
    "sklearn": "sklearn_models",
    "flax": "jax_models",
}
_LOSS_READERS = {"keras": "keras_losses", "tf_keras": "keras_losses", "torch": "torch_losses"}
_OPTAX = {
    "softmax_cross_entropy_with_integer_labels": Loss(takes="index", reads="logits"),
    "softmax_cross_entropy": Loss(takes="one_hot", reads="logits"),
    "safe_softmax_cross_entropy": Loss(takes="one_hot", reads="logits"),
    "sigmoid_binary_cross_entropy": Loss(takes="binary", reads="logits"),
    "sigmoid_focal_loss": Loss(takes="binary", reads="logits"),
    "l2_loss": Loss(takes="numbers"),
    "squared_error": Loss(takes="numbers"),
    "huber_loss": Loss(takes="numbers"),
    "log_cosh": Loss(takes="numbers"),
}


def describe(model: Any, loss: Any, data_signature: DataSignature) -> ModelSignature:
    """The model's signature. Neither it nor any random state is changed."""
    if isinstance(model, Spec):
        return signature_of_spec(model, loss, read_loss)
    if model is None:
        return ModelSignature(outputs=ModelOutput(loss=read_loss(loss)))
    reader = require(f"nextbatch.frameworks.{_reader_of(model)}")
    try:
        with random_state_kept():
            signature: ModelSignature = reader.describe(model, loss, data_signature)
    except NextbatchError:
        raise
    except Exception as error:
        # Reading runs the user's code, and a model that cannot be read may still train.
        signature = ModelSignature()
        signature.remarks.warn(
            f"nothing is fitted to the model, since reading it raised {type(error).__name__}: {error!s:.200}",
            ASK_FOR_SPEC,
        )
    return signature


def read_loss(loss: Any) -> Loss:
    if loss is None:
        return Loss()
    if isinstance(loss, str):
        return named_loss(loss)
    # A subclass or a wrapper of a known loss may take other labels, so only the loss's own package counts.
    function = loss.func if isinstance(loss, partial) else loss
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    name = getattr(function, "__name__", type(function).__name__)
    if package in _LOSS_READERS:
        read: Loss = require(f"nextbatch.frameworks.{_LOSS_READERS[package]}").read(loss)
        return read
    if package == "optax" and name in _OPTAX and function is loss:
        return Loss(name, _OPTAX[name].takes, _OPTAX[name].reads)
    return Loss(name)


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


def _reader_of(model: Any) -> str:
    packages = packages_of(model)
    if not callable(model):  # a tensor, say
        packages -= {"torch", "keras", "tf_keras", "flax"}
    for package, reader in _READERS.items():
        if package in packages:
            return reader
    if _holds_placeholders(model):
        return "tf1_models"
    if hasattr(model, "fit") and hasattr(model, "__sklearn_tags__"):
        return "sklearn_models"
    if callable(model) and not isinstance(model, type) and "jax" in sys.modules:
        return "jax_models"
    raise ShapeError.of(f"model= is a {type(model).__name__}, which nextbatch cannot read", fix=ASK_FOR_SPEC)


def _holds_placeholders(model: Any) -> bool:
    if isinstance(model, dict | tuple | list):
        parts = list(model.values() if isinstance(model, dict) else model)
        return bool(parts) and all(map(_holds_placeholders, parts))
    return type(model).__module__.startswith("tensorflow") and hasattr(model, "consumers")
