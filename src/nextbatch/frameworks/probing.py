"""Learns what a model that declares no shapes wants, by trying the data's readings on it."""

import inspect
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from nextbatch.contract import DataSignature, ReportBuilder
from nextbatch.contract.adaptation import Step
from nextbatch.contract.losses import Loss
from nextbatch.contract.pairing import spread
from nextbatch.contract.report import load_with
from nextbatch.contract.shape_rules import Row, candidate_shapes, reshape
from nextbatch.contract.signatures import ASK_FOR_SPEC, Dtype, ModelInput, ModelOutput, ModelSignature
from nextbatch.core.errors import Fix
from nextbatch.core.schema import Field
from nextbatch.core.trees import Array, Tree, leaves, map_tree, rebuild
from nextbatch.frameworks.models import read_loss

_MOST_TRIALS = 120
_MOST_VALUES = 2**18  # in a trial whose number of rows is a guess
_ABOUT_SHAPES = re.compile(r"shape|dimension|channel|\bsize\b|\brank\b|\baxis\b|ndim|\b\dD\b", re.IGNORECASE)


class Misfit(Exception):
    """A run that ended without an error, but computed nonsense."""


@dataclass(frozen=True)
class Ran:
    outputs: Tree[ModelOutput]  # their shapes start with the number of rows that came out
    spatial: bool = False  # a convolution or a recurrent layer took part


@dataclass(frozen=True)
class Candidate:
    shape: Row
    dtype: Dtype
    needs_spatial: bool

    def of(self, rows: Array) -> Array:
        found = reshape(Step(rows.dtype, rows.shape[1:]), self.shape, "convolution")
        assert found is not None
        with np.errstate(all="ignore"):
            return found[0](rows).astype(self.dtype)


class Probe:
    """The search. A framework supplies `run`, and may refine the rest."""

    channels_first = False
    floats: Dtype = np.dtype(np.float32)
    integers: Dtype = np.dtype(np.int32)
    has_embedding = False

    def __init__(self, data_signature: DataSignature, loss: Any) -> None:
        self.data_signature, self.loss, self.fields = data_signature, loss, leaves(data_signature.x)
        self.shapes, self.values, self.remarks = ReportBuilder(), ReportBuilder(), ReportBuilder()
        self.chosen: list[Candidate] = []
        # A count that is no axis's length tells the batch axis from the others.
        sizes = {size for field in self.fields for size in field.shape}
        self.rows = next(count for count in itertools.count(2) if count not in sizes)
        self.sample = [
            np.nan_to_num(rows, posinf=0, neginf=0) for rows in data_signature.sample()[: len(self.fields)]
        ]

    def run(self, x: Tree[Array]) -> Ran:
        raise NotImplementedError

    def declared(self, position: int) -> ModelInput | None:
        """The input as the first layer that received it, unchanged, declares it."""
        return None

    def inspect(self, inputs: list[ModelInput]) -> list[ModelInput]:
        """Look closer, now that `chosen` is known to run."""
        return inputs

    def signature(self) -> ModelSignature:
        inputs, outputs = self._search() if self.fields else ([], None)
        return ModelSignature(
            rebuild(self.data_signature.x, iter(inputs)),
            self._with_losses(outputs),
            shapes=self.shapes,
            values=self.values,
            remarks=self.remarks,
        )

    def feed(self, arrays: list[Array], chosen: list[Candidate] | None = None) -> Tree[Array]:
        """x from the rows of each leaf, repeated to the trial's number of rows."""
        repeated = (rows[np.arange(self.rows) % len(rows)] for rows in arrays)
        return rebuild(self.data_signature.x, map(Candidate.of, chosen or self.chosen, repeated))

    def extremes(self) -> list[Array]:
        """For each leaf, a row of every column's lowest value and a row of its highest."""

        def of(field: Field) -> Array:
            ranges = field.ranges()
            rows = np.nan_to_num(np.stack([ranges.low, ranges.high]), posinf=0, neginf=0)
            return np.stack([np.resize(row, field.shape) for row in rows])

        return [of(field) for field in self.fields]

    def _search(self) -> tuple[list[ModelInput], Tree[ModelOutput]]:
        ran, error = self._first_that_runs()
        fixed = None
        for count in self._written_sizes(error) if ran is None else []:
            self.rows = count
            if ran := self._first_that_runs()[0]:
                fixed = count
                break
        if ran is None:
            return self._explain(error), None
        layer: Literal["convolution"] | None = "convolution" if ran.spatial else None
        inputs = [
            ModelInput((fixed, *each.shape), each.dtype, layer=layer, takes_large=self._holds_ids(each.dtype))
            for each in self.chosen
        ]
        return self.inspect(inputs), map_tree(self._per_row, ran.outputs)

    def _written_sizes(self, error: Exception | None) -> list[int]:
        """Numbers in the error that may be a batch size written into the model, as by `x.view(32, -1)`."""
        values = sum(math.prod(field.shape) for field in self.fields)
        named = dict.fromkeys(map(int, re.findall(r"(?<!\d)\d{1,5}(?!\d)", str(error))))
        if self.data_signature.batch_size in named:
            return [self.data_signature.batch_size]
        return [count for count in named if count != self.rows and 1 < count <= _MOST_VALUES // values][:3]

    def _holds_ids(self, dtype: Dtype) -> bool:
        return self.has_embedding and (dtype.kind != "f" or len(self.fields) == 1)

    def _first_that_runs(self) -> tuple[Ran | None, Exception | None]:
        first_error, fallback = None, None
        for trial in itertools.islice(self._trials(), _MOST_TRIALS):
            if any(self._is_one_step(position, each) for position, each in enumerate(trial)):
                continue
            try:
                ran = self.run(self.feed(self.sample, trial))
                self._check_rows(ran)
            except Exception as error:
                first_error = first_error or error
                continue
            if not ran.spatial and any(each.needs_spatial for each in trial):
                continue
            # Dense layers carry a spare axis of length 1 through to the output, where a loss trips on it.
            shape = next((output.shape for output in leaves(ran.outputs)), None) or ()
            if ran.spatial or 1 not in shape[1:-1] or not any(1 in each.shape for each in trial):
                self.chosen = trial
                return ran, None
            fallback = fallback or (trial, ran)
        if fallback:
            self.chosen = fallback[0]
            return fallback[1], None
        return None, first_error

    def _trials(self) -> Iterator[list[Candidate]]:
        """Every leaf as it is, then with one leaf read otherwise, then with two."""
        options = [self._options(field) for field in self.fields]
        for changed in range(3):
            for positions in itertools.combinations(range(len(options)), changed):
                choices = [each[1:] if at in positions else each[:1] for at, each in enumerate(options)]
                yield from map(list, itertools.product(*choices))

    def _options(self, field: Field) -> list[Candidate]:
        holds_ids = field.dtype.kind in "iu" or len(field.codes) == math.prod(field.shape)
        dtypes = [self.floats, self.integers][:: -1 if self.has_embedding and holds_ids else 1]
        if field.dtype.kind == "b":
            dtypes.append(field.dtype)
        shapes = candidate_shapes(field.shape, self.channels_first)
        return [Candidate(shape, dtype, spatial) for shape, spatial in shapes for dtype in dtypes]

    def _is_one_step(self, position: int, candidate: Candidate) -> bool:
        """A recurrent layer takes a table's row as a sequence of one step, and learns nothing from it."""
        declared = self.declared(position)
        is_new = candidate.shape != self.fields[position].shape
        return bool(declared and declared.layer == "recurrent" and is_new and candidate.shape[:1] == (1,))

    def _check_rows(self, ran: Ran) -> None:
        outputs = leaves(ran.outputs)
        if len(outputs) != 1 or not outputs[0].shape or outputs[0].shape[0] == self.rows:
            return
        # A language model may give one prediction for each label.
        came = outputs[0].shape[0]
        if all(
            came != self.rows * math.prod(field.shape)
            for field in leaves(self.data_signature.y) or self.fields
        ):
            raise Misfit(f"{self.rows} rows went in and {came} came out, so a reshape inside it mixes rows")

    def _per_row(self, output: ModelOutput) -> ModelOutput:
        is_per_row = output.shape and output.shape[0] == self.rows
        shape = (None, *output.shape[1:]) if output.shape and is_per_row else None
        return replace(output, shape=shape, floats=self.floats)

    def _explain(self, error: Exception | None) -> list[ModelInput]:
        declared = [self.declared(position) for position in range(len(self.fields))]
        proven = [
            port
            if port and port.shape and not reshape(Step(field.dtype, field.shape), port.shape[1:])
            else None
            for field, port in zip(self.fields, declared, strict=True)
        ]
        if not any(proven):
            said = " ".join(str(error).split())[:300]
            has = ", ".join(f"{field.key} with rows of shape {field.shape}" for field in self.fields)
            is_wrong_call = isinstance(error, AttributeError | NameError) or "positional argument" in said
            if isinstance(error, Misfit) or (_ABOUT_SHAPES.search(said) and not is_wrong_call):
                self.shapes.refuse(
                    f"the model fails on {has}, and on each other reading of it: {said}",
                    Fix(
                        "size the model for that shape, or say how a row is laid out, ",
                        load_with(shape=...),
                        f"; if it is called in some other way, {ASK_FOR_SPEC}",
                    ),
                )
            else:
                self.remarks.note(
                    f"the model could not be tried on {has} ({type(error).__name__}: {said}), "
                    "so its shapes are unknown and unchecked",
                    ASK_FOR_SPEC,
                )
        guesses = [self._options(field)[0].dtype for field in self.fields]
        return [
            replace(port or ModelInput(), dtype=dtype, takes_large=self._holds_ids(dtype))
            for port, dtype in zip(proven, guesses, strict=True)
        ]

    def _with_losses(self, outputs: Tree[ModelOutput]) -> Tree[ModelOutput]:
        labels = self.data_signature.y
        same_form = type(outputs) is type(labels) and (
            set(labels) <= set(outputs)
            if isinstance(labels, dict)
            else len(leaves(labels)) == len(leaves(outputs))
        )
        if not same_form and (len(leaves(outputs)), len(leaves(labels))) != (1, 1):
            if labels is not None and outputs is not None:
                self.remarks.note("which of the model's outputs the labels are for is unknown", ASK_FOR_SPEC)
            outputs = map_tree(lambda _: ModelOutput(floats=self.floats), labels)
        if outputs is None:
            return None
        losses: list[Loss] = [read_loss(each) for each in spread(self.loss, outputs, "loss")]
        return rebuild(
            outputs, (replace(each, loss=loss) for each, loss in zip(leaves(outputs), losses, strict=True))
        )


def call(model: Callable[..., Any], signature_of: Callable[..., Any], x: Any) -> Any:
    """Call a model as its signature asks: with x whole, or with a dict or tuple spread over its arguments."""
    if not isinstance(x, dict | tuple):
        return model(x)
    try:
        parameters = inspect.signature(signature_of).parameters
    except (TypeError, ValueError):
        return model(x)
    kinds = {parameter.kind for parameter in parameters.values()}
    required = [each for each in parameters.values() if each.default is each.empty]
    if isinstance(x, dict) and (set(x) <= set(parameters) or kinds == {inspect.Parameter.VAR_KEYWORD}):
        return model(**x)
    if len(required) > 1 or (isinstance(x, tuple) and inspect.Parameter.VAR_POSITIONAL in kinds):
        return model(*leaves(x))
    return model(x)


def outputs_of(result: Any, describe: Callable[[Any], ModelOutput]) -> Tree[ModelOutput]:
    """What a model returned, one level deep."""

    def one(part: Any) -> ModelOutput:
        return describe(part) if hasattr(part, "shape") else ModelOutput()

    if isinstance(result, Mapping):
        return {key: one(part) for key, part in result.items()}
    return tuple(map(one, result)) if isinstance(result, tuple | list) else one(result)
