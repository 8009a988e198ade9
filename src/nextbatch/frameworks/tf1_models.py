"""The signature of a TF1 graph: its placeholders, given directly or found from a tflearn DNN."""

from dataclasses import replace
from functools import partial
from typing import Any

from nextbatch.contract import DataSignature
from nextbatch.contract.losses import Loss
from nextbatch.contract.pairing import spread
from nextbatch.contract.signatures import (
    ASK_FOR_SPEC,
    Activation,
    ModelInput,
    ModelOutput,
    ModelSignature,
    Row,
    Shape,
    number_dtype,
)
from nextbatch.contract.wording import TF1, TFLEARN
from nextbatch.core.errors import ShapeError
from nextbatch.core.trees import Tree, leaves, map_tree, rebuild
from nextbatch.frameworks.models import read_loss

# By the name scope that each of tflearn's objectives opens.
_LOSSES = {
    "Crossentropy": Loss(
        "categorical_crossentropy",
        "one_hot",
        "probabilities",
        instead="loss='softmax_categorical_crossentropy'",
    ),
    "SoftmaxCrossentropy": Loss(
        "softmax_categorical_crossentropy", "one_hot", "logits", instead="loss='categorical_crossentropy'"
    ),
    "BinaryCrossentropy": Loss("tflearn's binary_crossentropy", "binary", "logits"),
    "WeightedCrossentropy": Loss("weighted_crossentropy", "binary", "logits"),
    "MeanSquare": Loss("mean_square", "numbers", is_distance=True),
}
_ACTIVATIONS: dict[str, Activation] = {
    "Softmax": "softmax",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Relu": "relu",
    "BiasAdd": "linear",
    "MatMul": "linear",
}


def describe(model: Any, loss: Any, data_signature: DataSignature) -> ModelSignature:
    if hasattr(model, "train_ops"):
        return _of_tflearn(model, loss)
    x, y = model, None
    if isinstance(model, tuple | list) and len(model) == 2:
        # A pair is (x, y), unless the data is two arrays without labels.
        data_has_two_inputs = data_signature.y is None and len(leaves(data_signature.x)) == 2
        if not (data_has_two_inputs and hasattr(model[0], "op")):
            x, y = model
    outputs: Tree[ModelOutput] = None
    if y is not None:
        targets = _tree(y)
        outputs = rebuild(targets, map(_target, leaves(targets), spread(loss, targets, "loss")))
    elif loss:
        outputs = ModelOutput(loss=read_loss(loss))
    return ModelSignature(map_tree(_input, _tree(x)), outputs, words=TF1)


def _tree(given: Any) -> Tree[Any]:
    if isinstance(given, tuple | list):
        return tuple(given) if len(given) > 1 else given[0]
    return given


def _shape(tensor: Any) -> Shape | None:
    return None if tensor.shape.rank is None else tuple(tensor.shape.as_list())


def _input(placeholder: Any) -> ModelInput:
    if not hasattr(placeholder, "graph") or placeholder.shape.rank == 0:
        raise ShapeError.of("model= holds a tensor that is not a placeholder for a batch", fix=ASK_FOR_SPEC)
    sizes = [_rows_looked_up(op) for op in placeholder.consumers() if op.inputs[0] is not placeholder]
    # Only a reshape, with which tflearn's dense layer starts, takes any number of axes.
    readers = [op for op in placeholder.consumers() if op.type not in ("Shape", "Reshape")]
    keeps_axes = bool(readers) and placeholder.shape.rank is not None
    return ModelInput(
        _shape(placeholder),
        number_dtype(placeholder.dtype),
        name=placeholder.op.name.removesuffix("/X"),
        axes=placeholder.shape.rank - 1 if keeps_axes else None,
        builds=partial(_builds, readers),
        vocabulary=min(filter(None, sizes), default=None),
        declaration="declare the input with `shape={}`",
    )


def _builds(readers: list[Any], row: Row) -> bool:
    """A convolution without padding needs each side to be as long as its kernel's."""
    for op in readers:
        if op.type in ("Conv2D", "Conv3D") and op.get_attr("padding") == b"VALID":
            sides = row[1:] if op.get_attr("data_format").startswith(b"NC") else row[:-1]
            if any(side < kernel for side, kernel in zip(sides, op.inputs[1].shape.as_list(), strict=False)):
                return False
    return True


def _rows_looked_up(op: Any) -> int | None:
    """The rows of the embedding, if the operation is a look-up in one."""
    table = op.inputs[0]
    if op.type == "ResourceGather" and table.op.type == "VarHandleOp":
        return int(table.op.get_attr("shape").dim[0].size)
    if op.type == "GatherV2" and table.shape.rank == 2:
        rows: int | None = table.shape.as_list()[0]
        return rows
    return None


def _target(placeholder: Any, loss: Any) -> ModelOutput:
    shape, dtype = _shape(placeholder), number_dtype(placeholder.dtype)
    known = read_loss(loss)
    # The placeholder has the labels' shape, which for class numbers is not the output's.
    if known.takes in ("anything", "index"):
        known = Loss(takes="placeholder")
    return ModelOutput(shape, known, name=placeholder.op.name.removesuffix("/Y"), fed_as=dtype)


def _of_tflearn(model: Any, loss: Any) -> ModelSignature:
    # The model's lists hold every network of the graph, so only what this one's tensors depend on counts.
    net = model.net
    cost = next((op.loss for op in reversed(model.train_ops) if net.op in _ancestors(op.loss)), net)
    feeding = _ancestors(cost)
    inputs = map_tree(_input, _tree([each for each in model.inputs if each.op in feeding]))
    targets = [each for each in model.targets if each.op in feeding]
    outputs = map_tree(lambda each: _target(each, loss), _tree(targets) if targets else None)
    if isinstance(outputs, ModelOutput):
        scopes = [part.partition("_")[0] for part in cost.name.split("/")]
        known = next((_LOSSES[scope] for scope in scopes if scope in _LOSSES), outputs.loss)
        if outputs.shape == (None,) and net.shape.rank == 2 and known.takes == "one_hot":  # to_one_hot=True
            outputs = replace(outputs, shape=_shape(net))
            known = replace(known, takes="index")
        outputs = replace(outputs, loss=known, activation=_ACTIVATIONS.get(net.op.type))
    if any(net.graph.get_collection("data_preprocessing")):
        inputs = map_tree(lambda model_input: replace(model_input, takes_large=True), inputs)
    return ModelSignature(inputs, outputs, words=TFLEARN)


def _ancestors(tensor: Any) -> set[Any]:
    """Every operation that the tensor is computed from."""
    ancestors = set()
    waiting = [tensor.op]
    while waiting:
        op = waiting.pop()
        if op not in ancestors:
            ancestors.add(op)
            waiting += [each.op for each in op.inputs]
    return ancestors
