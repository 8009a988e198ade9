"""Learns the signature of a model that declares no shapes, by trying shapes and dtypes of x on it."""

import inspect
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nextbatch.contract import DataSignature, ReportBuilder
from nextbatch.contract.adaptation import Step
from nextbatch.contract.pairing import spread
from nextbatch.contract.report import load_with
from nextbatch.contract.shape_rules import as_square, reshape, squeezed
from nextbatch.contract.signatures import (
    ASK_FOR_SPEC,
    Dtype,
    LayerKind,
    ModelInput,
    ModelOutput,
    ModelSignature,
    Row,
)
from nextbatch.core.errors import Fix
from nextbatch.core.field import Field
from nextbatch.core.trees import Array, Tree, leaves, map_tree, rebuild
from nextbatch.frameworks.models import read_loss

_MOST_TRIALS = 120  # several inputs have many combinations, and each costs a run of the model
_MOST_CHANGED = 2  # arrays that one trial reads otherwise than as they are
_MOST_GUESSED_SIZES = 3  # batch sizes to try, of the numbers in the model's error
_LONGEST_QUOTE = 300  # characters of the model's error
_MOST_VALUES = 2**18  # in a trial whose number of rows is a guess
_ABOUT_SHAPES = re.compile(r"shape|dimension|channel|\bsize\b|\brank\b|\baxis\b|ndim|\b\dD\b", re.IGNORECASE)


class NonsenseRun(Exception):
    """A run that ended without an error, but computed nonsense."""


@dataclass(frozen=True)
class TrialResult:
    outputs: Tree[ModelOutput]  # their shapes start with the number of rows that came out
    spatial: bool = False  # a convolution or a recurrent layer took part


@dataclass(frozen=True)
class Candidate:
    """One way to feed an array of x to the model."""

    shape: Row
    dtype: Dtype
    # It makes sense only for a convolution or a recurrent layer. A dense layer may take it too, and
    # compute nonsense.
    needs_spatial: bool

    def apply(self, rows: Array) -> Array:
        reshaping = reshape(Step(rows.dtype, rows.shape[1:]), self.shape, "convolution")
        assert reshaping is not None
        with np.errstate(all="ignore"):
            return reshaping.step(rows).astype(self.dtype)


class Probe:
    """The search. A framework supplies `run`, and may refine the rest."""

    channels_first = False
    floats: Dtype = np.dtype(np.float32)
    integers: Dtype = np.dtype(np.int32)
    has_embedding = False

    def __init__(self, data_signature: DataSignature, loss: Any) -> None:
        self.data_signature = data_signature
        self.loss = loss
        self.fields = leaves(data_signature.x)
        self.shapes = ReportBuilder()
        self.values = ReportBuilder()
        self.remarks = ReportBuilder()
        self.chosen: list[Candidate] = []  # for each array of x, the candidate on which the model runs
        # The rows of a trial. A count that is no axis's length tells the batch axis from the others.
        sizes = {size for field in self.fields for size in field.shape}
        self.rows = 2
        while self.rows in sizes:
            self.rows += 1
        sample_of_x = data_signature.sample()[: len(self.fields)]
        self.sample = [np.nan_to_num(rows, posinf=0, neginf=0) for rows in sample_of_x]

    def run(self, x: Tree[Array]) -> TrialResult:
        """Run the model on one small batch. Any error means that it does not take this x."""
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

    def feed(self, arrays: list[Array], candidates: list[Candidate] | None = None) -> Tree[Array]:
        """x from the rows of each array, repeated to the trial's number of rows."""
        fed = []
        for candidate, rows in zip(candidates or self.chosen, arrays, strict=True):
            fed.append(candidate.apply(rows[np.arange(self.rows) % len(rows)]))
        return rebuild(self.data_signature.x, iter(fed))

    def extremes(self) -> list[Array]:
        """For each leaf, a row of every column's lowest value and a row of its highest."""

        def of(field: Field) -> Array:
            ranges = field.ranges()
            rows = np.nan_to_num(np.stack([ranges.low, ranges.high]), posinf=0, neginf=0)
            return np.stack([np.resize(row, field.shape) for row in rows])

        return [of(field) for field in self.fields]

    def _search(self) -> tuple[list[ModelInput], Tree[ModelOutput]]:
        result, error = self._first_that_runs()
        fixed_batch_size = None
        if result is None:
            for size in self._written_sizes(error):
                self.rows = size
                result, _ = self._first_that_runs()
                if result is not None:
                    fixed_batch_size = size
                    break
        if result is None:
            return self._explain(error), None
        layer: LayerKind | None = "convolution" if result.spatial else None
        inputs = [
            ModelInput(
                (fixed_batch_size, *each.shape),
                each.dtype,
                layer=layer,
                takes_large=self._holds_ids(each.dtype),
            )
            for each in self.chosen
        ]
        return self.inspect(inputs), map_tree(self._per_row, result.outputs)

    def _written_sizes(self, error: Exception | None) -> list[int]:
        """Numbers in the error that may be a batch size written into the model, as by `x.view(32, -1)`."""
        values_a_row = sum(math.prod(field.shape) for field in self.fields)
        named = dict.fromkeys(map(int, re.findall(r"(?<!\d)\d{1,5}(?!\d)", str(error))))
        if self.data_signature.batch_size in named:
            return [self.data_signature.batch_size]
        sizes = [size for size in named if size != self.rows and 1 < size <= _MOST_VALUES // values_a_row]
        return sizes[:_MOST_GUESSED_SIZES]

    def _holds_ids(self, dtype: Dtype) -> bool:
        return self.has_embedding and (dtype.kind != "f" or len(self.fields) == 1)

    def _first_that_runs(self) -> tuple[TrialResult | None, Exception | None]:
        """The result of the likeliest trial that runs, which becomes `chosen`; or else the first error."""
        first_error = None
        fallback = None
        for trial in itertools.islice(self._trials(), _MOST_TRIALS):
            if any(self._is_one_step(position, each) for position, each in enumerate(trial)):
                continue
            try:
                result = self.run(self.feed(self.sample, trial))
                self._check_rows(result)
            except Exception as error:
                if first_error is None:
                    first_error = error
                continue
            if not result.spatial and any(each.needs_spatial for each in trial):
                continue
            if not self._leaves_spare_axis(trial, result):
                self.chosen = trial
                return result, None
            if fallback is None:
                fallback = (trial, result)
        if fallback is None:
            return None, first_error
        self.chosen, result = fallback
        return result, None

    def _leaves_spare_axis(self, trial: list[Candidate], result: TrialResult) -> bool:
        """Dense layers carry a spare axis of length 1 through to the output, where a loss trips on it."""
        outputs = leaves(result.outputs)
        if result.spatial or not outputs or outputs[0].shape is None:
            return False
        return 1 in outputs[0].shape[1:-1] and any(1 in each.shape for each in trial)

    def _trials(self) -> Iterator[list[Candidate]]:
        """Every array as it is, then with one array read otherwise, then with two."""
        candidates = [self._candidates(field) for field in self.fields]
        for count in range(_MOST_CHANGED + 1):
            for changed in itertools.combinations(range(len(candidates)), count):
                choices = [each[1:] if at in changed else each[:1] for at, each in enumerate(candidates)]
                for trial in itertools.product(*choices):
                    yield list(trial)

    def _candidates(self, field: Field) -> list[Candidate]:
        """The likeliest first."""
        holds_ids = field.dtype.kind in "iu" or len(field.codes) == math.prod(field.shape)
        dtypes = [self.floats, self.integers]
        if self.has_embedding and holds_ids:
            dtypes.reverse()
        if field.dtype.kind == "b":
            dtypes.append(field.dtype)
        plain = _plain_shapes(field.shape)
        shapes = dict.fromkeys(plain + _spatial_shapes(field.shape, self.channels_first))
        return [
            Candidate(shape, dtype, needs_spatial=shape not in plain) for shape in shapes for dtype in dtypes
        ]

    def _is_one_step(self, position: int, candidate: Candidate) -> bool:
        """A recurrent layer takes a table's row as a sequence of one step, and learns nothing from it."""
        declared = self.declared(position)
        if declared is None or declared.layer != "recurrent":
            return False
        return candidate.shape != self.fields[position].shape and candidate.shape[:1] == (1,)

    def _check_rows(self, result: TrialResult) -> None:
        outputs = leaves(result.outputs)
        if len(outputs) != 1 or not outputs[0].shape or outputs[0].shape[0] == self.rows:
            return
        came = outputs[0].shape[0]
        # A language model may give one prediction for each label.
        targets = leaves(self.data_signature.y) or self.fields
        if all(came != self.rows * math.prod(field.shape) for field in targets):
            raise NonsenseRun(
                f"{self.rows} rows went in and {came} came out, so a reshape inside it mixes rows"
            )

    def _per_row(self, output: ModelOutput) -> ModelOutput:
        """The output with a free batch axis. One that does not start with the rows has an unknown shape."""
        shape = None
        if output.shape and output.shape[0] == self.rows:
            shape = (None, *output.shape[1:])
        return replace(output, shape=shape, floats=self.floats)

    def _explain(self, error: Exception | None) -> list[ModelInput]:
        """The inputs of a model that runs on no trial. The shape rules explain any that it declares."""
        inputs = []
        for position, field in enumerate(self.fields):
            declared = self.declared(position)
            if (
                not declared
                or not declared.shape
                or reshape(Step(field.dtype, field.shape), declared.shape[1:])
            ):
                declared = ModelInput()  # it is not what the model failed on
            dtype = self._candidates(field)[0].dtype
            inputs.append(replace(declared, dtype=dtype, takes_large=self._holds_ids(dtype)))
        if all(each.shape is None for each in inputs):
            self._report_failure(error)
        return inputs

    def _report_failure(self, error: Exception | None) -> None:
        said = " ".join(str(error).split())[:_LONGEST_QUOTE]
        has = ", ".join(f"{field.key} with rows of shape {field.shape}" for field in self.fields)
        if _is_about_shapes(error, said):
            fix = Fix(
                "size the model for that shape, or say how a row is laid out, ",
                load_with(shape=...),
                f"; if it is called in some other way, {ASK_FOR_SPEC}",
            )
            self.shapes.refuse(f"the model fails on {has}, and on each other reading of it: {said}", fix)
        else:
            self.remarks.note(
                f"the model could not be tried on {has} ({type(error).__name__}: {said}), "
                "so its shapes are unknown and unchecked",
                ASK_FOR_SPEC,
            )

    def _with_losses(self, outputs: Tree[ModelOutput]) -> Tree[ModelOutput]:
        labels = self.data_signature.y
        if not _have_same_form(outputs, labels):
            if labels is not None and outputs is not None:
                self.remarks.note("which of the model's outputs the labels are for is unknown", ASK_FOR_SPEC)
            outputs = map_tree(lambda _: ModelOutput(floats=self.floats), labels)
        if outputs is None:
            return None
        losses = iter(spread(self.loss, outputs, "loss"))
        return map_tree(lambda output: replace(output, loss=read_loss(next(losses))), outputs)


def call(model: Callable[..., Any], signature_of: Callable[..., Any], x: Any) -> Any:
    """Call a model as its parameters ask: with x whole, or with a dict or tuple spread over them.

    `signature_of` is the function that has those parameters, such as a torch Module's `forward`.
    """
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


def _plain_shapes(row: Row) -> list[Row]:
    """The row as it is, without its axes of length 1, and flattened."""
    return [row, squeezed(row) or (1,), squeezed(row), (math.prod(row),)]


def _spatial_shapes(row: Row, channels_first: bool) -> list[Row]:
    """The row as a picture or a sequence. Of each pair of shapes, the framework's usual one comes first."""
    pairs = []  # with the channels first, and last
    for sides in (squeezed(row), as_square(row)):
        if sides:
            pairs.append(((1, *sides), (*sides, 1)))
    if len(row) > 1:
        pairs.append(((row[-1], *row[:-1]), (*row[1:], row[0])))
    shapes: list[Row] = []
    for first, last in pairs:
        shapes += [first, last] if channels_first else [last, first]
    return shapes


def _is_about_shapes(error: Exception | None, said: str) -> bool:
    """Whether the model failed on the data's shape, and not because it is called in some other way."""
    if isinstance(error, NonsenseRun):
        return True
    if isinstance(error, AttributeError | NameError) or "positional argument" in said:
        return False
    return _ABOUT_SHAPES.search(said) is not None


def _have_same_form(outputs: Tree[ModelOutput], labels: Tree[Field]) -> bool:
    """Whether it is clear which output each array of labels is for."""
    if len(leaves(outputs)) == 1 and len(leaves(labels)) == 1:
        return True
    if isinstance(outputs, dict) and isinstance(labels, dict):
        return set(labels) <= set(outputs)
    return type(outputs) is type(labels) and len(leaves(labels)) == len(leaves(outputs))


def outputs_of(result: Any, describe: Callable[[Any], ModelOutput]) -> Tree[ModelOutput]:
    """What a model returned, one level deep."""

    def one(part: Any) -> ModelOutput:
        return describe(part) if hasattr(part, "shape") else ModelOutput()

    if isinstance(result, Mapping):
        return {key: one(part) for key, part in result.items()}
    return tuple(map(one, result)) if isinstance(result, tuple | list) else one(result)
