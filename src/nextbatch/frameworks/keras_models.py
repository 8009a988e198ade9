"""The signature of a Keras 3 or tf-keras model. An unbuilt one stays unbuilt."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nextbatch.contract import DataSignature
from nextbatch.contract.adaptation import Step
from nextbatch.contract.losses import Loss
from nextbatch.contract.pairing import pair, spread
from nextbatch.contract.report import ReportBuilder, error_text
from nextbatch.contract.reshaping import reshape, reshape_for
from nextbatch.contract.signatures import (
    ASK_FOR_SPEC,
    Dtype,
    ModelInput,
    ModelOutput,
    ModelSignature,
    Row,
    Shape,
    number_dtype,
)
from nextbatch.contract.wording import KERAS
from nextbatch.core.field import Field
from nextbatch.core.trees import Array, Tree, leaves, map_tree, rebuild
from nextbatch.frameworks import keras_layers as layers
from nextbatch.frameworks import keras_losses
from nextbatch.frameworks.handover import narrows, packages_of
from nextbatch.frameworks.keras_runs import KerasRunner
from nextbatch.frameworks.models import read_loss
from nextbatch.frameworks.probing import Probe
from nextbatch.frameworks.trials import Reading

_DECLARATION = "declare the input as `Input(batch_shape={})`"


def describe(model: Any, loss: Any, data_signature: DataSignature) -> ModelSignature:
    keras = sys.modules["tf_keras" if "tf_keras" in packages_of(model) else "keras"]
    floats = number_dtype(keras.backend.floatx()) or np.dtype(np.float32)
    given = getattr(model, "loss", None) if loss is None else loss
    one_loss = None if isinstance(given, dict | list | tuple) else given  # several are paired up below
    graph = getattr(model, "_functional", None) or model
    if getattr(graph, "_nodes_by_depth", None) and graph.inputs:
        signature = _of_graph(model, graph)
        if data_signature.x and _needs_a_run(model, graph, leaves(signature.inputs)):
            signature = _run_graph(keras, model, one_loss, signature, data_signature, floats)
    elif "Sequential" in layers.kinds(model) and model.layers and isinstance(data_signature.x, Field):
        signature = _of_unbuilt_sequential(model, data_signature.x, floats)
    elif all(layer.built for layer in model._flatten_layers()):
        runner = KerasRunner(keras, model, data_signature, floats)
        signature = Probe(runner, data_signature, one_loss, KERAS).signature()
    else:
        signature = ModelSignature(outputs=map_tree(lambda _: ModelOutput(), data_signature.y))
        signature.shapes.unchecked(
            "the model, which is not built",
            "the model is not built, so its shapes are unknown; looking would create its weights",
            f"call it once on a batch, or {ASK_FOR_SPEC}",
        )
    losses = _losses(given, signature.outputs)
    if loss is None:
        losses = [_as_fit_calls(keras, each) for each in losses]
    backend = keras.backend.backend()
    outputs = (
        replace(out, loss=each, floats=floats, keeps_logits=out.keeps_logits and backend == "tensorflow")
        for out, each in zip(leaves(signature.outputs), losses, strict=True)
    )
    return replace(signature, outputs=rebuild(signature.outputs, outputs), narrow=narrows(backend))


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


def _as_fit_calls(keras: Any, loss: Loss) -> Loss:
    """`compile` wraps a function, and the wrapper gives the labels and the predictions the same rank."""
    if loss.takes != "anything" or not callable(loss.given) or isinstance(loss.given, keras.losses.Loss):
        return loss
    wrapper = keras.losses.MeanSquaredError.__base__  # LossFunctionWrapper, which has no public name
    return replace(loss, given=wrapper(loss.given, name="loss"))


def _of_graph(model: Any, graph: Any) -> ModelSignature:
    # A Sequential that was built by its first batch records that batch's size, and does not mean it.
    stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
    inferred = getattr(model, "_inferred_input_shape", None) is not None or getattr(model, "_called", False)
    batch_size_is_chance = "Sequential" in layers.kinds(model) and inferred and not stateful

    def as_input(tensor: Any) -> ModelInput:
        shape = _shape(tensor)
        if shape and batch_size_is_chance:
            shape = (None, *shape[1:])
        read = layers.input_read_by(layers.readers_of(tensor, graph))
        chain = _chain_from(tensor, graph)
        if chain and "Reshape" in layers.kinds(chain[0]):
            read = replace(read, channel_axis=None, axes=None)  # the layer after it gets another shape
        if shape and len(shape) == 2:
            read = replace(read, axes=1)  # dense layers would build for more, but change their output
        return replace(
            read,
            builds=partial(_builds, chain),
            shape=shape,
            dtype=number_dtype(tensor.dtype),
            name=_name(tensor),
            declaration=_DECLARATION,
        )

    def as_output(tensor: Any) -> ModelOutput:
        return ModelOutput(
            _shape(tensor),
            activation=layers.ending_of_tensor(tensor),
            softmax_axis=layers.softmax_axis_of(tensor),
            keeps_logits=layers.ends_in_activation(tensor),
            name=_name(tensor),
        )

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
    dtype: Dtype | None = floats
    if model_input.vocabulary:
        dtype = np.dtype(np.int32)
    elif layers.encodes(first):
        dtype = None
    model_input = replace(model_input, shape=(None, *row), dtype=dtype, declaration=_DECLARATION)

    reshaping = reshape(Step(x.dtype, x.shape), row)
    output_shape = None if reshaping is None else _shape_after(model, (None, *reshaping.step.shape))
    output = ModelOutput(
        output_shape, activation=layers.ending_of(model), keeps_logits=layers.is_activation(model)
    )
    signature = ModelSignature(model_input, output)
    if not all(map(layers.is_understood, model.layers)):
        signature.remarks.unchecked(
            "what the model's own layers do",
            "the model is not built, so it could not be run",
            f"start it with `Input({x.shape})`",
        )
    if reshaping is not None and output_shape is None:
        signature.remarks.unchecked(
            "the model's output",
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
    if not _tells_shape(layer):
        return None
    try:
        return tuple(layer.compute_output_shape(shape))
    except Exception:
        return None


def _tells_shape(layer: Any) -> bool:
    """The base classes find the shape by building the layer."""
    owner = next((each for each in type(layer).__mro__ if "compute_output_shape" in vars(each)), None)
    return owner is not None and owner.__name__ not in ("Layer", "Model") and bool(layers.kinds(layer))


def _builds(chain: list[Any], row: Row) -> bool:
    """Whether layers that follow one another take such rows, as far as they can tell without being built."""
    shape: Shape = (None, *row)
    for layer in chain:
        if not _tells_shape(layer):
            break
        try:
            shape = tuple(layer.compute_output_shape(shape))
        except Exception:
            return False
        if any(size is not None and size < 1 for size in shape):
            return False
    return True


def _chain_from(tensor: Any, graph: Any) -> list[Any]:
    """The layers after an input, up to the first that ties a size to the input's or reads another tensor."""
    chain: list[Any] = []
    for depth in sorted(graph._nodes_by_depth, reverse=True):
        for node in graph._nodes_by_depth[depth]:
            given = node.input_tensors if isinstance(node.input_tensors, list) else [node.input_tensors]
            if node.is_input or len(given) != 1 or given[0] is not tensor:
                continue
            layer = getattr(node, "operation", None) or node.layer
            if layers.kinds(layer) & {"Dense", "Model", "RNN", "Bidirectional"}:
                return chain
            chain.append(layer)
            made = node.output_tensors
            tensor = made[0] if isinstance(made, list) else made
    return chain


def _run_graph(
    keras: Any, model: Any, loss: Any, declared: ModelSignature, data_signature: DataSignature, floats: Dtype
) -> ModelSignature:
    """The declared signature, with what the experiments show of the layers that are not understood."""
    x, model_inputs = pair(data_signature.x, declared.inputs, "x", ReportBuilder())
    positions = [leaves(data_signature.x).index(field) for field in leaves(x)]
    inputs, readings = [], []
    for field, model_input in zip(leaves(x), model_inputs, strict=True):
        reshaping = reshape_for(field, model_input) if model_input and model_input.shape else None
        if model_input is None or reshaping is None:
            return declared  # the rules will say what is wrong
        inputs.append(model_input)
        readings.append(Reading(reshaping.step.shape, model_input.dtype or field.dtype))

    def sample(count: int) -> list[Array]:
        arrays = data_signature.sample(count)
        return [arrays[position] for position in positions]

    arranged = replace(data_signature, x=x, sample=sample)
    runner = KerasRunner(keras, model, arranged, floats)
    # The rules hold an array that goes whole into an embedding against it.
    runner.has_embedding = _has_hidden_embedding(model, inputs)
    probe = Probe(runner, arranged, loss, KERAS)
    try:
        found = probe.search.examine_declared(readings, (inputs[0].shape or (None,))[0])
    except Exception as error:
        cause = f"the model could not be run on a few rows ({error_text(error)})"
        declared.remarks.unchecked("what the model's own layers do", cause)
        return declared
    seen = dict(zip(map(id, inputs), probe.look_closer(found, list(inputs)), strict=True))
    outputs = declared.outputs
    if isinstance(outputs, ModelOutput) and outputs.activation is None:
        (ran,) = leaves(probe.outputs_of(found))
        outputs = replace(
            outputs, activation=ran.activation, softmax_axis=ran.softmax_axis, keeps_logits=ran.keeps_logits
        )
    return replace(
        declared,
        inputs=map_tree(lambda model_input: seen[id(model_input)], declared.inputs),
        outputs=outputs,
        shapes=probe.shapes,
        values=probe.values,
        remarks=probe.remarks,
    )


def _needs_a_run(model: Any, graph: Any, inputs: list[ModelInput]) -> bool:
    """A run is slow for a large model, and Keras's own layers say all that it would show."""
    inner = [layer for layer in model._flatten_layers() if layer is not model and layer is not graph]
    operations = getattr(graph, "operations", [])
    return not all(map(layers.is_understood, [*inner, *operations])) or _has_hidden_embedding(model, inputs)


def _has_hidden_embedding(model: Any, inputs: list[ModelInput]) -> bool:
    embeddings = [layer for layer in model._flatten_layers() if "Embedding" in layers.kinds(layer)]
    return len(embeddings) > len([each for each in inputs if each.vocabulary is not None])
