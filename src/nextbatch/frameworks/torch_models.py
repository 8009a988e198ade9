"""What a torch Module wants, from small forward passes of a copy whose layers are watched."""

import copy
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
from nextbatch.core.trees import Array, Tree, leaves, map_tree
from nextbatch.frameworks.probing import Misfit, Probe, Ran, call, outputs_of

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
    while inner := _wrapped(model):
        model = inner
    devices = {tensor.device.index for tensor in model.parameters() if tensor.device.type == "cuda"}
    with torch.random.fork_rng(devices=devices), torch.inference_mode(False), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        probe = _TorchProbe(model, data_signature, loss)
        signature = probe.signature()
    return replace(signature, min_rows=probe.min_rows, training=model.training)


def _wrapped(model: Any) -> Any:
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return model.module
    return model._modules.get("_orig_mod") if isinstance(model._modules, dict) else None  # torch.compile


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
        self.original, self.min_rows = model, 1
        self._declared: dict[int, ModelInput] = {}
        self._watch_copy()
        tensors = itertools.chain(self.model.parameters(), self.model.buffers())
        self.weight = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
        self.floats = number_dtype(self.weight.dtype) or self.floats
        self.has_embedding = any(isinstance(module, _EMBEDDINGS) for module in self.model.modules())
        self.is_lazy = any(map(nn.parameter.is_lazy, self.model.parameters()))

    def run(self, x: Tree[Array]) -> Ran:
        if self.is_lazy:  # a trial fixes the widths of lazy layers
            self._watch_copy()
        self._lookups: list[tuple[int, int, int]] = []
        self._spatial = self._saw_nan = self._normalises_rows = self._time_first = self._scales = False
        self._weighted = False
        tensors = map_tree(self._tensor, x)
        self._inputs: list[Any] = leaves(tensors)
        # Gradients are on because their graph names the last operation, whether a layer or a function.
        with torch.enable_grad():
            result = call(self.model, self.model.forward, tensors)
        return Ran(
            outputs_of(result, lambda out: ModelOutput(tuple(out.shape), activation=_ending(out))),
            self._spatial,
        )

    def declared(self, position: int) -> ModelInput | None:
        return self._declared.get(position)

    def inspect(self, inputs: list[ModelInput]) -> list[ModelInput]:
        self.run(self.feed(self.sample))
        self.min_rows = 2 if self._normalises_rows else 1
        inputs = [replace(port, takes_large=port.takes_large or self._scales) for port in inputs]
        if self._time_first:
            self.shapes.refuse(
                "the model's recurrent layer takes (steps, rows, features), but gets rows first, "
                "so it would run across the rows of a batch",
                "build it with `batch_first=True`",
            )
        if self.has_embedding and self._runs(self.extremes()):
            for size, low, high in self._lookups:
                # The leaf that holds the offending id is the one that this embedding reads.
                whole = [
                    f for f, read in zip(self.fields, self.chosen, strict=True) if read.dtype.kind != "f"
                ]
                holders = [
                    f for f in whole or self.fields if high in f.ranges().high and low in f.ranges().low
                ]
                check_ids((holders or whole or self.fields)[0], size, low, high, self.values)
        gaps = [field.dtype.kind == "f" and field.ranges().missing > 0 for field in self.fields]
        if any(map(np.any, gaps)):
            holed = [
                np.where(np.resize(gap, rows.shape[1:]), np.nan, rows)
                for gap, rows in zip(gaps, self.sample, strict=True)
            ]
            if self._runs(holed) and self._weighted and not self._saw_nan:
                inputs = [replace(port, takes_nan=True) for port in inputs]
        return inputs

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
        if not arguments or not isinstance(x := arguments[0], torch.Tensor):
            self._spatial |= isinstance(layer, nn.RNNBase)  # a packed sequence
            return None
        self._note_declaration(layer, x)
        if isinstance(layer, _BATCH_NORM):
            self._normalises_rows |= x.numel() == self.rows * x.shape[1]
            self._scales |= not self._weighted
        if isinstance(layer, nn.Linear | nn.RNNBase | _CONVOLUTION | _BATCH_NORM):
            self._weighted = True
            self._saw_nan |= x.device.type != "meta" and bool(x.isnan().any())
        if isinstance(layer, nn.RNNBase | _CONVOLUTION):
            self._spatial = True
            if x.dim() == (2 if isinstance(layer, nn.RNNBase) else len(layer.kernel_size) + 1):
                raise Misfit(
                    f"its {type(layer).__name__} takes a batch of shape {tuple(x.shape)} for one sample"
                )
        if isinstance(layer, nn.RNNBase) and not layer.batch_first:
            self._time_first |= x.shape[0] == self.rows and x.shape[1] % self.rows != 0
        if isinstance(layer, _EMBEDDINGS) and not x.is_floating_point() and x.numel():
            self._lookups.append((layer.num_embeddings, int(x.min()), int(x.max())))
            return (x.clamp(0, layer.num_embeddings - 1), *arguments[1:])
        return None

    def _note_declaration(self, layer: Any, x: Any) -> None:
        for position, (given, field) in enumerate(zip(self._inputs, self.fields, strict=True)):
            is_as_loaded = given.shape[1:] == field.shape and given.data_ptr() == x.data_ptr()
            if not is_as_loaded or position in self._declared:
                continue
            if isinstance(layer, nn.Linear) and x.shape == (self.rows, math.prod(field.shape)):
                if layer.in_features:
                    port = ModelInput((None, layer.in_features), declaration=_rebuilt(layer, x.shape[1]))
                    self._declared[position] = port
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
    node = getattr(output, "grad_fn", None)
    while node is not None and node.name().startswith(_ONLY_MOVE_VALUES):
        node = node.next_functions[0][0]
    return None if node is None else _ACTIVATIONS.get(node.name().partition("Backward")[0])
