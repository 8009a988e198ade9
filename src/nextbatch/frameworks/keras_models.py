"""The signature of a Keras 3 or tf-keras model. An unbuilt one stays unbuilt."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from nextbatch.contract import DataSignature
from nextbatch.contract.adaptation import Step
from nextbatch.contract.losses import Loss
from nextbatch.contract.pairing import spread
from nextbatch.contract.shape_rules import reshape
from nextbatch.contract.signatures import (
    ASK_FOR_SPEC,
    Dtype,
    ModelInput,
    ModelOutput,
    ModelSignature,
    Shape,
    number_dtype,
)
from nextbatch.core.field import Field
from nextbatch.core.trees import Array, Tree, leaves, map_tree, rebuild
from nextbatch.frameworks import keras_layers as layers
from nextbatch.frameworks import keras_losses
from nextbatch.frameworks.handover import narrows, packages_of
from nextbatch.frameworks.models import read_loss
from nextbatch.frameworks.probing import Probe, TrialResult, outputs_of

_DECLARATION = "declare the input as `Input(batch_shape={})`"


def describe(model: Any, loss: Any, data_signature: DataSignature) -> ModelSignature:
    keras = sys.modules["tf_keras" if "tf_keras" in packages_of(model) else "keras"]
    floats = number_dtype(keras.backend.floatx()) or np.dtype(np.float32)
    graph = getattr(model, "_functional", None) or model
    if getattr(graph, "_nodes_by_depth", None) and graph.inputs:
        signature = _of_graph(model, graph)
    elif "Sequential" in layers.kinds(model) and model.layers and isinstance(data_signature.x, Field):
        signature = _of_unbuilt_sequential(model, data_signature.x, floats)
    elif all(layer.built for layer in model._flatten_layers()):
        signature = _KerasProbe(keras, model, data_signature, floats).signature()
    else:
        signature = ModelSignature(outputs=map_tree(lambda _: ModelOutput(), data_signature.y))
        signature.remarks.note(
            "the model is not built, so its shapes are unknown; looking would create its weights",
            f"call it once on a batch, or {ASK_FOR_SPEC}",
        )
    losses = _losses(getattr(model, "loss", None) if loss is None else loss, signature.outputs)
    outputs = (
        replace(out, loss=each, floats=floats)
        for out, each in zip(leaves(signature.outputs), losses, strict=True)
    )
    on_jax = keras.backend.backend() == "jax"
    return replace(signature, outputs=rebuild(signature.outputs, outputs), narrow=on_jax and narrows("jax"))


def _losses(given: Any, outputs: Tree[ModelOutput]) -> list[Loss]:
    if outputs is None:
        return []
    if isinstance(given, dict) and not (isinstance(outputs, dict) and set(given) <= set(outputs)):
        chosen = [given.get(output.name) for output in leaves(outputs)]
    elif isinstance(given, list | tuple) and isinstance(outputs, dict):
        by_key = dict(zip(sorted(outputs), given, strict=False))  # Keras flattens a dict in sorted order
        chosen = [by_key.get(key) for key in outputs]
    else:
        chosen = spread(given, outputs, "loss")
    return [keras_losses.read(each) if isinstance(each, str) else read_loss(each) for each in chosen]


def _of_graph(model: Any, graph: Any) -> ModelSignature:
    # A Sequential that was built by its first batch records that batch's size, and does not mean it.
    stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
    inferred = getattr(model, "_inferred_input_shape", None) is not None or getattr(model, "_called", False)
    batch_size_is_chance = "Sequential" in layers.kinds(model) and inferred and not stateful

    def as_input(tensor: Any) -> ModelInput:
        shape = _shape(tensor)
        if shape and batch_size_is_chance:
            shape = (None, *shape[1:])
        return replace(
            layers.input_read_by(layers.readers_of(tensor, graph)),
            shape=shape,
            dtype=number_dtype(tensor.dtype),
            name=_name(tensor),
            declaration=_DECLARATION,
        )

    def as_output(tensor: Any) -> ModelOutput:
        return ModelOutput(_shape(tensor), activation=layers.ending_of_tensor(tensor), name=_name(tensor))

    inputs = map_tree(as_input, _tree(graph.input, graph.inputs))
    outputs = map_tree(as_output, _tree(graph.output, graph.outputs))
    return ModelSignature(inputs, outputs)


def _name(tensor: Any) -> str:
    layer, _node, _position = tensor._keras_history
    return str(layer.name)


def _tree(structure: Any, flat: list[Any]) -> Tree[Any]:
    if isinstance(structure, dict) and all(hasattr(each, "shape") for each in structure.values()):
        return dict(structure)
    return tuple(flat) if len(flat) > 1 else flat[0]


def _shape(tensor: Any) -> Shape | None:
    return None if getattr(tensor.shape, "rank", 0) is None else tuple(tensor.shape)


def _of_unbuilt_sequential(model: Any, x: Field, floats: Dtype) -> ModelSignature:
    """It takes any sizes, but its first layer may fix the number of axes."""
    first = layers.first_of(model)
    model_input = layers.input_read_by([first])
    row: Shape = x.shape or (1,)
    if model_input.layer == "recurrent" and len(x.shape) < 2:
        row = (None, *row)
    elif (
        model_input.layer == "convolution"
        and first is model.layers[0]
        and len(x.shape) <= len(first.kernel_size)
    ):
        sides = [None] * len(first.kernel_size)
        row = (1, *sides) if first.data_format == "channels_first" else (*sides, 1)
    dtype = np.dtype(np.int32) if model_input.vocabulary else floats
    model_input = replace(model_input, shape=(None, *row), dtype=dtype, declaration=_DECLARATION)

    reshaping = reshape(Step(x.dtype, x.shape), row)
    output_shape = None if reshaping is None else _shape_after(model, (None, *reshaping.step.shape))
    signature = ModelSignature(model_input, ModelOutput(output_shape, activation=layers.ending_of(model)))
    if reshaping is not None and output_shape is None:
        signature.remarks.note(
            "the model is not built, and its output shape is unknown",
            f"start it with `Input({x.shape})`, or {ASK_FOR_SPEC}",
        )
    return signature


def _shape_after(layer: Any, shape: Shape) -> Shape | None:
    """The shape after a layer, if it can tell without being built."""
    if "Sequential" in layers.kinds(layer):
        for inner in layer.layers:
            after = _shape_after(inner, shape)
            if after is None:
                return None
            shape = after
        return shape
    # The base classes find the shape by building the layer.
    owner = next(each for each in type(layer).__mro__ if "compute_output_shape" in vars(each))
    if owner.__name__ in ("Layer", "Model") or not layers.kinds(layer):
        return None
    try:
        return tuple(layer.compute_output_shape(shape))
    except Exception:
        return None


class _KerasProbe(Probe):
    """A built subclass declares nothing, but can be traced without changing it."""

    def __init__(self, keras: Any, model: Any, data_signature: DataSignature, floats: Dtype) -> None:
        super().__init__(data_signature, None)
        self.keras, self.model, self.floats = keras, model, floats
        parts = list(model._flatten_layers())
        self.has_embedding = any("Embedding" in layers.kinds(layer) for layer in parts)
        self._spatial = any(map(layers.spatial_kind, parts))
        self._recurrent = any(layers.spatial_kind(layer) == "recurrent" for layer in parts)

    def run(self, x: Tree[Array]) -> TrialResult:
        if hasattr(self.model, "compute_output_spec"):
            symbolic = map_tree(lambda array: self.keras.KerasTensor(array.shape, array.dtype.name), x)
            result = self.model.compute_output_spec(symbolic)
        else:
            result = self.model(map_tree(sys.modules["tensorflow"].constant, x), training=False)
        return TrialResult(outputs_of(result, lambda tensor: ModelOutput(tuple(tensor.shape))), self._spatial)

    def declared(self, position: int) -> ModelInput | None:
        built_for = (self.model.get_build_config() or {}).get("input_shape")
        if len(self.fields) > 1 or not built_for or not isinstance(built_for[-1], int):
            return None
        return ModelInput((None, *built_for[1:]), layer="recurrent" if self._recurrent else None)
