"""What the first and last layers of a Keras model say about its data. Serves Keras 3 and tf-keras."""

from typing import Any

from nextbatch.contract.signatures import Activation, LayerKind, ModelInput

# Layers by what they do to the values that they get.
_KEEP_VALUES = {"Flatten", "Reshape", "Dropout", "Identity", "Cast", "Squeeze", "ExpandDims"}
_SCALE = {
    "Normalization",
    "BatchNormalization",
    "LayerNormalization",
    "Rescaling",
    "Discretization",
    "Lambda",
}
_ENCODE = {"IntegerLookup", "Hashing", "CategoryEncoding"}
_ARITHMETIC = {"Add", "Subtract", "Multiply", "Divide", "TrueDivide"}  # layers, or operations such as `a + b`
_RUN_ANY_CODE = {"Lambda", "TFOpLambda", "SlicingOpLambda", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_ACTIVATIONS: dict[str, Activation] = {
    "softmax": "softmax",
    "sigmoid": "sigmoid",
    "log_softmax": "log_softmax",
    "logsoftmax": "log_softmax",
    "tanh": "tanh",
    "relu": "relu",
}


def kinds(layer: Any) -> set[str]:
    """The names of a layer's Keras classes. One that overrides `call` could do anything, and has none."""
    classes = type(layer).__mro__
    own = [each for each in classes if each.__module__.partition(".")[0] not in ("keras", "tf_keras")]
    if any("call" in vars(each) for each in own):
        return set()
    return {each.__name__ for each in classes if each not in own}


def spatial_kind(layer: Any) -> LayerKind | None:
    if kinds(layer) & {"RNN", "Bidirectional"}:
        return "recurrent"
    if kinds(layer) & {"BaseConv", "Conv", "BaseSeparableConv"}:
        return "convolution"
    return None


def channel_axis(layer: Any) -> int | None:
    """Within a row, for a convolution or a recurrent layer."""
    if spatial_kind(layer) is None:
        return None
    return 0 if getattr(layer, "data_format", None) == "channels_first" else -1


def _axes_taken(layer: Any) -> int | None:
    """How many axes a row must have for the layer."""
    if spatial_kind(layer) is None:
        return None
    sides = getattr(layer, "kernel_size", ())
    if spatial_kind(layer) == "convolution":
        return len(sides) + 1
    return len(sides) + 2  # steps and features; ConvLSTM has a picture's sides too


def encodes(layer: Any) -> bool:
    """Whether it reads its values as categories, which a cast to floats could merge."""
    return bool(kinds(layer) & _ENCODE)


def adds_noise(layer: Any) -> bool:
    """Whether it passes anything on while it is switched off, but takes only floats in training."""
    return bool(kinds(layer) & {"Dropout", "GaussianDropout", "GaussianNoise", "AlphaDropout"})


def is_understood(layer: Any) -> bool:
    """Whether it is one of Keras's own layers, and set up to keep the rows of a batch apart."""
    names = kinds(layer)
    if names & _ARITHMETIC:
        return True
    # By its own class alone, since on JAX every layer has a base that is called JaxLayer too.
    if "Layer" not in names or type(layer).__name__ in _RUN_ANY_CODE:
        return False
    axis = getattr(layer, "axis", None)
    axes = axis if isinstance(axis, list | tuple) else [axis]
    return 0 not in axes and not getattr(layer, "time_major", False)


def input_read_by(readers: list[Any]) -> ModelInput:
    """An input as far as the layers that first read it tell."""
    sizes = [layer.input_dim for layer in readers if "Embedding" in kinds(layer)]
    spatial = next((layer for layer in readers if spatial_kind(layer)), None)
    return ModelInput(
        layer=spatial_kind(spatial),
        channel_axis=channel_axis(spatial),
        axes=_axes_taken(spatial),
        vocabulary=min(sizes, default=None),
        takes_nan=any(kinds(layer) & {"Isnan", "NanToNum"} for layer in readers),
        takes_large=bool(readers) and all(kinds(layer) & (_SCALE | _ENCODE) for layer in readers),
    )


def readers_of(tensor: Any, model: Any) -> list[Any]:
    """The first layers of a built graph that compute something from `tensor`."""
    found = []
    for nodes in model._nodes_by_depth.values():
        for node in nodes:
            given = node.input_tensors if isinstance(node.input_tensors, list) else [node.input_tensors]
            layer = getattr(node, "operation", None) or node.layer
            if node.is_input or not any(each is tensor for each in given):
                continue
            if kinds(layer) & _KEEP_VALUES:
                made = node.output_tensors
                found += readers_of(made[0] if isinstance(made, list) else made, model)
            else:
                found.append(first_of(layer))
    return found


def first_of(layer: Any) -> Any:
    """The layer itself, or of a Sequential the first that computes something."""
    while "Sequential" in kinds(layer) and layer.layers:
        layer = next((each for each in layer.layers if not kinds(each) & _KEEP_VALUES), layer.layers[-1])
    return layer


def softmax_axis_of(tensor: Any) -> int | None:
    """Within a row of several axes, for a tensor that comes straight from a softmax."""
    layer, _node, _position = tensor._keras_history
    is_plain = bool(kinds(layer) & {"Softmax", "Dense", "Activation"}) or spatial_kind(layer) is not None
    if not is_plain or ending_of(layer) not in ("softmax", "log_softmax") or len(tensor.shape) < 3:
        return None
    axis = getattr(layer, "axis", -1)
    return axis % len(tensor.shape) - 1 if isinstance(axis, int) else None


def ending_of_tensor(tensor: Any) -> Activation | None:
    layer, node, position = tensor._keras_history
    if passes_on(layer):
        source = layer._inbound_nodes[node].input_tensors
        return ending_of_tensor(source[0] if isinstance(source, list) else source)
    if "Functional" in kinds(layer) and "Sequential" not in kinds(layer):
        return ending_of_tensor(layer.outputs[position])
    return ending_of(layer)


def ending_of(layer: Any) -> Activation | None:
    """The activation that a layer ends in, if that is known."""
    names = kinds(layer)
    if "Sequential" in names:
        last = next((each for each in reversed(layer.layers) if not passes_on(each)), None)
        return None if last is None else ending_of(last)
    if "TimeDistributed" in names:
        return ending_of(layer.layer)
    if names & {"Dense", "EinsumDense", "Activation"} or spatial_kind(layer) == "convolution":
        name = _activation(layer)
        return "linear" if name == "linear" else _ACTIVATIONS.get(name.removesuffix("_v2"))
    if "ReLU" in names and layer.negative_slope:
        return None
    axis = getattr(layer, "axis", -1)
    if axis not in ([-1], (-1,)) and (not isinstance(axis, int) or axis == 0):
        return None
    return _ACTIVATIONS.get(type(layer).__name__.lower()) if names else None


def passes_on(layer: Any) -> bool:
    names = kinds(layer)
    return bool(names & _KEEP_VALUES) or ("Activation" in names and _activation(layer) == "linear")


def _activation(layer: Any) -> str:
    return str(getattr(layer.activation, "__name__", ""))


def ends_in_activation(tensor: Any) -> bool:
    """Whether the tensor is what the activation gave, with no reshape, dropout or cast after it."""
    layer, _node, position = tensor._keras_history
    if "Functional" in kinds(layer) and "Sequential" not in kinds(layer):
        return ends_in_activation(layer.outputs[position])
    return is_activation(layer)


def is_activation(layer: Any) -> bool:
    if "Sequential" in kinds(layer):
        return bool(layer.layers) and is_activation(layer.layers[-1])
    if passes_on(layer) or "TimeDistributed" in kinds(layer):
        return False
    return getattr(layer, "compute_dtype", "float32") == "float32"
