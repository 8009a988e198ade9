"""The signature of a torch Module, from small forward passes of a copy whose layers are watched."""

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
from nextbatch.contract.wording import TORCH
from nextbatch.core.trees import Array, Tree, leaves, map_tree
from nextbatch.frameworks.probing import Probe
from nextbatch.frameworks.torch_copies import quiet_copy, users_hooks, users_pre_hooks
from nextbatch.frameworks.trials import Culprit, Lookup, Reading, Runner, Trial, call, parts_of, sample_of

_EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
_BATCH_NORM = nn.modules.batchnorm._BatchNorm
_CONVOLUTION = nn.modules.conv._ConvNd
_HALVES = (torch.float16, torch.bfloat16)
_ACTIVATIONS: dict[str, Activation] = {
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Relu": "relu",
    **dict.fromkeys(["Addmm", "Mm", "Convolution"], "linear"),
}
_ONLY_MOVE_VALUES = (
    *("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Permute", "Transpose"),
    *("Clone", "Select", "Slice", "ToCopy"),
)


def describe(model: Any, loss: Any, data_signature: DataSignature) -> ModelSignature:
    model = _unwrapped(model)
    with torch.inference_mode(False), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        runner = _TorchRunner(model, data_signature)
        # A hook that was left out may be what reshapes x, and then a failure proves nothing.
        reshapes = not any(map(users_pre_hooks, model.modules()))
        probe = Probe(runner, data_signature, loss, TORCH, reshapes=reshapes)
        signature = probe.signature()
        outputs = map_tree(_with_label_dtype, signature.outputs)
    if any(map(users_hooks, model.modules())):
        signature.remarks.unchecked(
            "what the model's hooks do",
            "the model was tried without its forward hooks, so that they did not fire",
        )
    return replace(signature, outputs=outputs, training=model.training)


def _unwrapped(model: Any) -> Any:
    """The user's own Module, from inside DataParallel and torch.compile."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    if isinstance(model._modules, dict) and "_orig_mod" in model._modules:
        return _unwrapped(model._modules["_orig_mod"])
    return model


def _with_label_dtype(output: ModelOutput) -> ModelOutput:
    """Labels for an output in 16 bits stay float32, which is more exact, unless the loss fails on that."""
    loss = output.loss
    if not output.bfloat16 and output.floats != np.float16:
        return output
    as_float32 = replace(output, bfloat16=False, floats=np.dtype(np.float32))
    if loss.takes in ("index", "anything") or not callable(loss.given):
        return as_float32
    half = torch.bfloat16 if output.bfloat16 else torch.float16
    function = quiet_copy(loss.given).cpu() if isinstance(loss.given, nn.Module) else loss.given
    shape = [2, *(output.shape or ())[1:]]
    try:
        with torch.enable_grad():
            predictions = torch.full(shape, 0.5, dtype=half, device="cpu", requires_grad=True)
            function(predictions, torch.ones(shape, dtype=torch.float32, device="cpu")).sum().backward()
    except RuntimeError:
        return output
    return as_float32


class _SeenEnough(Exception):
    """Ends a run early."""


class _TorchRunner(Runner):
    def __init__(self, model: Any, data_signature: DataSignature) -> None:
        super().__init__(data_signature.x, sample_of(data_signature), True, integers=np.dtype(np.int64))
        self.original = model
        self._copy_model()
        tensors = itertools.chain(self.model.parameters(), self.model.buffers())
        self.weight = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
        self.floats = number_dtype(self.weight.dtype) or self.floats
        self.has_bfloat16 = self.weight.dtype == torch.bfloat16
        self.has_embedding = any(isinstance(module, _EMBEDDINGS) for module in self.model.modules())
        self.is_lazy = any(map(nn.parameter.is_lazy, self.model.parameters()))
        self._declared: dict[int, ModelInput] = {}
        # What the latest run showed.
        self._trial = Trial()
        self._inputs: list[Any] = []
        self._lookups: list[Lookup] = []
        self._reached_weights = False
        self._has_gaps = False  # NaN or infinity went in
        self._most_lookups = 0  # in any whole run
        self._last_lookup: int | None = None

    def tensor(self, array: Array, bfloat16: bool) -> Any:
        return torch.from_numpy(array).to(self.weight.device, torch.bfloat16 if bfloat16 else None)

    def run(self, x: Tree[Any]) -> Trial:
        if self.is_lazy:  # a trial fixes the widths of lazy layers
            self._copy_model()
        trial = self._trial = Trial(is_coarse=self.weight.dtype in _HALVES)
        lookups = self._lookups = []
        self._inputs = leaves(x)
        self._reached_weights = False
        self._has_gaps = not all(bool(each.isfinite().all()) for each in self._inputs if not each.is_meta)
        random_state = torch.get_rng_state()
        # Gradients are on because their graph names the last operation, whether a layer or a function.
        with torch.enable_grad():
            parts = parts_of(call(self.model, self.model.forward, x))
        trial.is_random = not torch.equal(random_state, torch.get_rng_state())
        self._most_lookups = max(self._most_lookups, len(lookups))
        trial.outputs = map_tree(self._output, parts)
        # Detached, so that a trial does not keep the graph and all the values in it.
        tensors = [part.detach() if isinstance(part, torch.Tensor) else None for part in leaves(parts)]
        trial.values = lambda: [None if each is None else each.cpu().double().numpy() for each in tensors]
        trial.lookups = lambda: lookups
        return trial

    def lookups(self, readings: list[Reading], arrays: list[Array]) -> list[Lookup]:
        """The run is broken off after the last embedding, which in a large model comes early."""
        self._last_lookup = self._most_lookups or None
        try:
            self.attempt(readings, arrays)
        except _SeenEnough:
            pass
        finally:
            self._last_lookup = None
        return self._lookups

    def endings_in_training(self, readings: list[Reading]) -> list[Activation | None] | None:
        """torch's own layers stay in evaluation mode, and none of them changes its ending."""
        own = [each for each in self.model.modules() if not type(each).__module__.startswith("torch.")]
        if not own or self.is_lazy:
            return None
        for module in own:
            module.training = True
        try:
            return [output.activation for output in leaves(self.attempt(readings).outputs)]
        except Exception:  # it may need the labels too
            return None
        finally:
            self.model.eval()

    def declared(self, position: int) -> ModelInput | None:
        return self._declared.get(position)

    def _output(self, part: Any) -> ModelOutput:
        if not isinstance(part, torch.Tensor):
            return ModelOutput(floats=self.floats)
        return ModelOutput(
            tuple(part.shape),
            activation=_ending(part),
            bfloat16=part.dtype == torch.bfloat16,
            floats=number_dtype(part.dtype) if part.is_floating_point() else self.floats,
        )

    def _copy_model(self) -> None:
        self.model = quiet_copy(self.original, self._watch)
        for parameter in self.model.parameters():
            if not nn.parameter.is_lazy(parameter) and parameter.is_floating_point() and parameter.is_leaf:
                parameter.requires_grad = True
        for layer in self.model.modules():
            # With no running statistics it would use the batch's even now, and so mix rows as it is meant to.
            if isinstance(layer, _BATCH_NORM) and layer.running_mean is None and layer.num_features:
                like = next(self.model.parameters(), torch.empty(0))
                layer.running_mean = like.new_zeros(layer.num_features)
                layer.running_var = like.new_ones(layer.num_features)

    def _watch(self, layer: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """Runs before each layer, and gives the arguments for it."""
        trial = self._trial
        if not arguments or not isinstance(arguments[0], torch.Tensor):
            if isinstance(layer, nn.RNNBase):  # it was given a packed sequence
                trial.layer = trial.layer or "recurrent"
            return arguments
        x = arguments[0]
        self._note_declaration(layer, x)
        trial.culprit = trial.culprit or _culprit(layer, x, len(self._inputs[0]))
        if isinstance(layer, _BATCH_NORM):
            if x.numel() == len(self._inputs[0]) * x.shape[1]:
                trial.min_rows = 2  # it has only the rows to average over
            if not self._reached_weights:
                trial.scales_input = True
        if isinstance(layer, nn.Linear | nn.RNNBase | _CONVOLUTION | _BATCH_NORM):
            self._reached_weights = True
            if self._has_gaps and not x.isfinite().all():
                trial.spoils_weights = lambda: True
        if trial.layer is None and isinstance(layer, nn.RNNBase | nn.RNNCellBase):
            trial.layer = "recurrent"
        elif trial.layer is None and isinstance(layer, _CONVOLUTION):
            trial.layer, trial.channels = "convolution", layer.in_channels
        if isinstance(layer, _EMBEDDINGS) and x.dtype in (torch.int32, torch.int64) and not x.is_meta:
            # The ids are noted and then brought into range, so that the run goes on.
            self._lookups.append(Lookup(layer.num_embeddings, x.cpu().long().numpy().flatten()))
            if len(self._lookups) == self._last_lookup:
                raise _SeenEnough
            return (x.clamp(0, layer.num_embeddings - 1), *arguments[1:])
        return arguments

    def _note_declaration(self, layer: Any, x: Any) -> None:
        """If `x` is an array of the data as it was loaded, note the shape that this first layer takes."""
        for position, (given, field) in enumerate(zip(self._inputs, self.fields, strict=True)):
            is_as_loaded = given.shape[1:] == field.shape and given.data_ptr() == x.data_ptr()
            if not is_as_loaded or position in self._declared:
                continue
            if isinstance(layer, nn.Linear) and x.shape == (len(given), math.prod(field.shape)):
                if layer.in_features:
                    code = _rebuilt(layer, x.shape[1])
                    self._declared[position] = ModelInput((None, layer.in_features), declaration=code)
            elif x.shape != given.shape or x.stride() != given.stride():
                continue
            elif isinstance(layer, nn.RNNBase):
                is_one_series = field.is_windows and len(field.shape) == 1
                code = _rebuilt(layer, 1 if is_one_series else x.shape[-1])
                self._declared[position] = ModelInput(
                    (None, None, layer.input_size), layer="recurrent", channel_axis=-1, declaration=code
                )
            elif isinstance(layer, _CONVOLUTION) and layer.in_channels:
                shape = (None, layer.in_channels, *[None] * len(layer.kernel_size))
                channels = min(field.shape) if len(field.shape) > len(layer.kernel_size) else 1
                code = _rebuilt(layer, field.shape[-1] if field.is_windows else channels)
                self._declared[position] = ModelInput(
                    shape, layer="convolution", channel_axis=0, declaration=code
                )


def _culprit(layer: Any, x: Any, rows: int) -> Culprit | None:
    """Names a layer that would explain mixed rows. Whether they do mix is for the experiment to say."""
    name = type(layer).__name__
    if isinstance(layer, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
        layer = layer.self_attn
    if not isinstance(layer, nn.RNNBase | nn.MultiheadAttention) or len(x) != rows:
        return None
    if x.dim() == 2:
        return Culprit(
            f"the model's {name} takes a batch of shape {(None, *x.shape[1:])} for one sequence, "
            "so it mixes rows",
            "give it an axis of steps",
        )
    if layer.batch_first:
        return None
    return Culprit(
        f"the model's {name} takes (steps, rows, features), but gets rows first, "
        "so it runs across the rows of a batch and mixes them",
        "build it with `batch_first=True`",
    )


def _rebuilt(layer: Any, size: int) -> str:
    return f"make the first layer `{type(layer).__name__}({size}, ...)`"


def _ending(output: Any) -> Activation | None:
    """The last operation that computed something, read from the graph of gradients."""
    node = output.grad_fn
    while node is not None and node.name().startswith(_ONLY_MOVE_VALUES):
        node = node.next_functions[0][0]
    return None if node is None else _ACTIVATIONS.get(node.name().partition("Backward")[0])
