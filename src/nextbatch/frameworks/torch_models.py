"""The signature of a torch Module, from small forward passes of a copy whose layers are watched."""

import copy
import dataclasses
import itertools
import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from nextbatch.contract import DataSignature
from nextbatch.contract.signatures import Activation, ModelInput, ModelOutput, ModelSignature, number_dtype
from nextbatch.contract.value_rules import check_ids
from nextbatch.core.field import Field
from nextbatch.core.trees import Array, Tree, leaves, map_tree
from nextbatch.frameworks.probing import NonsenseRun, Probe, TrialResult, call, outputs_of

_EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
_BATCH_NORM = nn.modules.batchnorm._BatchNorm
_CONVOLUTION = nn.modules.conv._ConvNd
_ACTIVATIONS: dict[str, Activation] = {
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
    "Sigmoid": "sigmoid",
    **dict.fromkeys(["Addmm", "Mm", "Convolution"], "linear"),
}
_ONLY_MOVE_VALUES = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Permute", "Transpose", "Clone")


def describe(model: Any, loss: Any, data_signature: DataSignature) -> ModelSignature:
    model = _unwrapped(model)
    devices = {tensor.device.index for tensor in model.parameters() if tensor.device.type == "cuda"}
    with torch.random.fork_rng(devices=devices), torch.inference_mode(False), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        probe = _TorchProbe(model, data_signature, loss)
        signature = probe.signature()
    return replace(signature, min_rows=probe.min_rows, training=model.training)


def _unwrapped(model: Any) -> Any:
    """The user's own Module, from inside DataParallel and torch.compile."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    if isinstance(model._modules, dict) and "_orig_mod" in model._modules:
        return _unwrapped(model._modules["_orig_mod"])
    return model


@dataclasses.dataclass
class _Seen:
    """What the watched layers showed during one run."""

    lookups: list[tuple[int, int, int]] = dataclasses.field(
        default_factory=list
    )  # an embedding's rows, lowest and highest id
    spatial: bool = False  # a convolution or a recurrent layer took part
    weights: bool = False  # a layer with weights has been reached
    nan: bool = False  # NaN reached such a layer
    scales_input: bool = False  # BatchNorm came before any other of them
    normalises_rows: bool = False  # BatchNorm had only the rows to average over, so it needs two
    time_first: bool = False  # a recurrent layer took the rows for its steps


def _copy(model: Any) -> Any:
    # The old weight_norm keeps a computed tensor, which deepcopy refuses.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, computed).eval()


class _TorchProbe(Probe):
    channels_first = True
    integers = np.dtype(np.int64)

    def __init__(self, model: Any, data_signature: DataSignature, loss: Any) -> None:
        super().__init__(data_signature, loss)
        self.original = model
        self.min_rows = 1
        self._seen = _Seen()
        self._declared: dict[int, ModelInput] = {}
        self._watch_copy()
        tensors = itertools.chain(self.model.parameters(), self.model.buffers())
        self.weight = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
        self.floats = number_dtype(self.weight.dtype) or self.floats
        self.has_embedding = any(isinstance(module, _EMBEDDINGS) for module in self.model.modules())
        self.is_lazy = any(map(nn.parameter.is_lazy, self.model.parameters()))

    def run(self, x: Tree[Array]) -> TrialResult:
        if self.is_lazy:  # a trial fixes the widths of lazy layers
            self._watch_copy()
        self._seen = _Seen()
        tensors = map_tree(self._tensor, x)
        self._inputs: list[Any] = leaves(tensors)
        # Gradients are on because their graph names the last operation, whether a layer or a function.
        with torch.enable_grad():
            result = call(self.model, self.model.forward, tensors)
        outputs = outputs_of(result, lambda out: ModelOutput(tuple(out.shape), activation=_ending(out)))
        return TrialResult(outputs, self._seen.spatial)

    def declared(self, position: int) -> ModelInput | None:
        return self._declared.get(position)

    def inspect(self, inputs: list[ModelInput]) -> list[ModelInput]:
        self.run(self.feed(self.sample))
        if self._seen.normalises_rows:
            self.min_rows = 2
        if self._seen.scales_input:
            inputs = [replace(model_input, takes_large=True) for model_input in inputs]
        if self._seen.time_first:
            self.shapes.refuse(
                "the model's recurrent layer takes (steps, rows, features), but gets rows first, "
                "so it would run across the rows of a batch",
                "build it with `batch_first=True`",
            )
        if self.has_embedding and self._runs(self.extremes()):
            for size, low, high in self._seen.lookups:
                check_ids(self._field_of_ids(low, high), size, low, high, self.values)
        if self._fills_nan():
            inputs = [replace(model_input, takes_nan=True) for model_input in inputs]
        return inputs

    def _field_of_ids(self, low: int, high: int) -> Field:
        """The array of x that an embedding reads, told by the extreme ids that reached the embedding."""
        fed_as_integers = [
            field
            for field, candidate in zip(self.fields, self.chosen, strict=True)
            if candidate.dtype.kind != "f"
        ]
        suspects = fed_as_integers or self.fields
        for field in suspects:
            if high in field.ranges().high and low in field.ranges().low:
                return field
        return suspects[0]

    def _fills_nan(self) -> bool:
        """Whether the data has missing values, and the model gets rid of them before they reach a weight."""
        gaps = [field.dtype.kind == "f" and field.ranges().missing > 0 for field in self.fields]
        if not any(np.any(gap) for gap in gaps):
            return False
        with_nan = [
            np.where(np.resize(gap, rows.shape[1:]), np.nan, rows)
            for gap, rows in zip(gaps, self.sample, strict=True)
        ]
        return self._runs(with_nan) and self._seen.weights and not self._seen.nan

    def _runs(self, arrays: list[Array]) -> bool:
        try:
            self.run(self.feed(arrays))
        except Exception:
            return False
        return True

    def _tensor(self, array: Array) -> Any:
        dtype = self.weight.dtype if array.dtype.kind == "f" else None
        return torch.from_numpy(array).to(self.weight.device, dtype)

    def _watch_copy(self) -> None:
        self.model = _copy(self.original)
        for module in self.model.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                module.register_forward_pre_hook(self._watch, prepend=True)
        for parameter in self.model.parameters():
            if not nn.parameter.is_lazy(parameter) and parameter.is_floating_point() and parameter.is_leaf:
                parameter.requires_grad = True

    def _watch(self, layer: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """Runs before each layer. What it returns, if anything, replaces the layer's arguments."""
        seen = self._seen
        if not arguments or not isinstance(arguments[0], torch.Tensor):
            if isinstance(layer, nn.RNNBase):  # it was given a packed sequence
                seen.spatial = True
            return None
        x = arguments[0]
        self._note_declaration(layer, x)
        if isinstance(layer, _BATCH_NORM):
            if x.numel() == self.rows * x.shape[1]:
                seen.normalises_rows = True
            if not seen.weights:
                seen.scales_input = True
        if isinstance(layer, nn.Linear | nn.RNNBase | _CONVOLUTION | _BATCH_NORM):
            seen.weights = True
            if x.device.type != "meta" and x.isnan().any():
                seen.nan = True
        if isinstance(layer, nn.RNNBase | _CONVOLUTION):
            seen.spatial = True
            axes_of_one_sample = 2 if isinstance(layer, nn.RNNBase) else len(layer.kernel_size) + 1
            if x.dim() == axes_of_one_sample:
                raise NonsenseRun(
                    f"its {type(layer).__name__} takes a batch of shape {tuple(x.shape)} for one sample"
                )
        takes_time_first = isinstance(layer, nn.RNNBase) and not layer.batch_first
        if takes_time_first and x.shape[0] == self.rows and x.shape[1] % self.rows != 0:
            seen.time_first = True
        if isinstance(layer, _EMBEDDINGS) and not x.is_floating_point() and x.numel():
            # The ids are noted and then brought into range, so that the run goes on.
            seen.lookups.append((layer.num_embeddings, int(x.min()), int(x.max())))
            return (x.clamp(0, layer.num_embeddings - 1), *arguments[1:])
        return None

    def _note_declaration(self, layer: Any, x: Any) -> None:
        """If `x` is an array of the data as it was loaded, note the shape that this first layer takes."""
        for position, (given, field) in enumerate(zip(self._inputs, self.fields, strict=True)):
            is_as_loaded = given.shape[1:] == field.shape and given.data_ptr() == x.data_ptr()
            if not is_as_loaded or position in self._declared:
                continue
            if isinstance(layer, nn.Linear) and x.shape == (self.rows, math.prod(field.shape)):
                if layer.in_features:
                    model_input = ModelInput(
                        (None, layer.in_features), declaration=_rebuilt(layer, x.shape[1])
                    )
                    self._declared[position] = model_input
            elif x.shape != given.shape or not x.is_contiguous():
                continue
            elif isinstance(layer, nn.RNNBase):
                code = _rebuilt(layer, x.shape[-1])
                self._declared[position] = ModelInput(
                    (None, None, layer.input_size), layer="recurrent", declaration=code
                )
            elif isinstance(layer, _CONVOLUTION) and layer.in_channels:
                shape = (None, layer.in_channels, *[None] * len(layer.kernel_size))
                channels = min(field.shape) if len(field.shape) > len(layer.kernel_size) else 1
                code = _rebuilt(layer, channels)
                self._declared[position] = ModelInput(shape, layer="convolution", declaration=code)


def _rebuilt(layer: Any, size: int) -> str:
    return f"make the first layer `{type(layer).__name__}({size}, ...)`"


def _ending(output: Any) -> Activation | None:
    """The last operation that computed something, read from the graph of gradients."""
    node = getattr(output, "grad_fn", None)
    while node is not None and node.name().startswith(_ONLY_MOVE_VALUES):
        node = node.next_functions[0][0]
    return None if node is None else _ACTIVATIONS.get(node.name().partition("Backward")[0])
