"""Runs a built Keras model on a few rows while its layers are watched, and leaves it as it was."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import numpy as np

from nextbatch.contract import DataSignature
from nextbatch.contract.signatures import Dtype, ModelInput, ModelOutput
from nextbatch.core.trees import Array, Tree, leaves, map_tree
from nextbatch.frameworks import keras_layers as layers
from nextbatch.frameworks.handover import narrows
from nextbatch.frameworks.trials import Lookup, Runner, Trial, parts_of, sample_of

_LAST_LAYERS = 16  # whose results are kept, to find those that gave the outputs


class KerasRunner(Runner):
    def __init__(self, keras: Any, model: Any, data_signature: DataSignature, floats: Dtype) -> None:
        super().__init__(data_signature.x, sample_of(data_signature), floats=floats, nests_labels=True)
        self.keras = keras
        self.model = model
        self.layers = list(model._flatten_layers())
        self.has_embedding = any("Embedding" in layers.kinds(layer) for layer in self.layers)
        self._is_keras3 = hasattr(keras, "ops")
        self.narrow = narrows(keras.backend.backend())

    def tensor(self, array: Array, bfloat16: bool) -> Any:
        if self._is_keras3:
            return self.keras.ops.convert_to_tensor(array)
        return sys.modules["tensorflow"].constant(array)

    def run(self, x: Tree[Any]) -> Trial:
        trial = Trial(is_coarse=any(str(layer.compute_dtype).endswith("float16") for layer in self.layers))
        lookups: list[Lookup] = []
        made: deque[tuple[Any, Any]] = deque(maxlen=_LAST_LAYERS)  # layers that ran, and what each gave

        def watched(layer: Any, call: Callable[..., Any]) -> Callable[..., Any]:
            @wraps(call)
            def watched_call(*arguments: Any, **keywords: Any) -> Any:
                if arguments and "Embedding" in layers.kinds(layer):
                    # The ids are noted and then brought into range, so that the run goes on.
                    ids = self._numpy(arguments[0]).astype(np.int64)
                    lookups.append(Lookup(layer.input_dim, ids.ravel()))
                    in_range = ids.clip(0, layer.input_dim - 1).astype(np.int32)
                    arguments = (self.tensor(in_range, False), *arguments[1:])
                if arguments and trial.layer is None and layers.spatial_kind(layer):
                    trial.layer = layers.spatial_kind(layer)
                    trial.channels = arguments[0].shape[1 if layers.channel_axis(layer) == 0 else -1]
                if arguments and layers.adds_noise(layer) and self._numpy(arguments[0]).dtype.kind in "iub":
                    raise TypeError(f"in training, {type(layer).__name__} takes only floats")
                if arguments and self._is_spoilt(layer, arguments[0]):
                    trial.spoils_weights = lambda: True
                result = call(*arguments, **keywords)
                if layers.ending_of(layer) is not None:
                    made.append((layer, result))
                return result

            return watched_call

        with self._unchanged():
            for layer in self.layers:
                if layers.kinds(layer):
                    vars(layer)["call"] = watched(layer, layer.call)
            # Keras's habit for several inputs is a list.
            parts = parts_of(self.model(list(x) if isinstance(x, tuple) else x, training=False))

        def output(part: Any) -> ModelOutput:
            if not hasattr(part, "shape"):
                return ModelOutput()
            last = next((layer for layer, result in made if result is part), None)
            activation = None if last is None else layers.ending_of(last)
            return ModelOutput(
                tuple(part.shape), activation=activation, keeps_logits=hasattr(part, "_keras_logits")
            )

        arrays = [
            self._numpy(part).astype(np.float64) if hasattr(part, "shape") else None for part in leaves(parts)
        ]
        trial.outputs = map_tree(output, parts)
        trial.values = lambda: arrays
        trial.lookups = lambda: lookups
        return trial

    def declared(self, position: int) -> ModelInput | None:
        built_for = (self.model.get_build_config() or {}).get("input_shape")
        if len(self.fields) > 1 or not built_for or not isinstance(built_for[-1], int):
            return None
        is_recurrent = any(layers.spatial_kind(layer) == "recurrent" for layer in self.layers)
        return ModelInput(
            (None, *built_for[1:]),
            layer="recurrent" if is_recurrent else None,
            channel_axis=-1 if is_recurrent else None,
            declaration="make a fresh model, and call it on rows of shape `{}`",
        )

    def _is_spoilt(self, layer: Any, given: Any) -> bool:
        has_weights = "Dense" in layers.kinds(layer) or layers.spatial_kind(layer) is not None
        return has_weights and hasattr(given, "shape") and not np.isfinite(self._numpy(given)).all()

    def _numpy(self, tensor: Any) -> Array:
        if hasattr(tensor, "detach"):  # torch's, of which NumPy takes no bfloat16
            tensor = tensor.detach().cpu()
            return np.asarray(tensor.double() if tensor.is_floating_point() else tensor)
        return np.asarray(tensor)

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        """Undoes what a call does: to the layers' attributes, and to variables such as states and seeds."""
        with ExitStack() as stack:
            for layer in self.layers:
                stack.callback(_set_attributes, layer, dict(vars(layer)))
            if self._is_keras3:
                stack.enter_context(
                    self.keras.StatelessScope(collect_losses=True, initialize_variables=False)
                )
            else:
                states = [getattr(layer, "_states", None) or [] for layer in self.layers]
                for variable in sys.modules["tensorflow"].nest.flatten(
                    [self.model.non_trainable_variables, states]
                ):
                    if hasattr(variable, "read_value"):
                        stack.callback(variable.assign, variable.read_value())
            if self.keras.backend.backend() == "torch":
                from nextbatch.frameworks.torch_copies import silence

                for layer in self.layers:
                    silence(layer)
            yield


def _set_attributes(layer: Any, attributes: dict[str, Any]) -> None:
    vars(layer).clear()
    vars(layer).update(attributes)
