"""Learns the signature of a model that declares no shapes, by running it on a few rows.

x is tried as it is, and only if that fails in the other ways of readings.py. The experiments of
row_experiments.py and value_experiments.py then look closer at the first way that works.
"""

import itertools
import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nextbatch.contract import DataSignature, ReportBuilder
from nextbatch.contract.pairing import spread
from nextbatch.contract.report import error_text, load_with
from nextbatch.contract.reshaping import aligned, reshape_for
from nextbatch.contract.signatures import ASK_FOR_SPEC, Activation, ModelInput, ModelOutput, ModelSignature
from nextbatch.contract.wording import Wording
from nextbatch.core.errors import Fix
from nextbatch.core.field import Field
from nextbatch.core.trees import Tree, leaves, map_tree, rebuild
from nextbatch.frameworks import readings as ways
from nextbatch.frameworks.models import read_loss
from nextbatch.frameworks.row_experiments import RowAxis, RowFindings, examine_rows
from nextbatch.frameworks.trials import Reading, Runner, Trial
from nextbatch.frameworks.value_experiments import (
    IdCheck,
    ending_by_values,
    fills_nan,
    is_about_ids,
    refuse_unwatched_ids,
    takes_infinity,
)

_MOST_TRIALS = 160  # several inputs have many combinations, and each costs a run of the model
_MOST_GUESSED_SIZES = 3  # batch sizes to try, of the numbers in the model's error
_MOST_VALUES = 2**18  # in a trial whose size is a guess
_ABOUT_SHAPES = re.compile(
    r"shape|dimension|channel|\bsize\b|\brank\b|\baxis\b|ndim|\b\d-?D\b|too many indices", re.IGNORECASE
)
_MIXING = "whether the model keeps the rows of a batch apart"
_RESIZE = "size the model for the input `{}`"
_KEEP_AXIS = (
    "axis 0 is the batch, so look for a softmax, sum, reshape, recurrent layer or attention "
    "that works along it, such as one with `dim=0` or `axis=0`"
)


@dataclass(frozen=True)
class Found:
    """A way to feed x on which the model runs."""

    readings: list[Reading]
    trial: Trial
    rows: RowFindings


class Probe:
    """The search and what follows from it. With `reshapes` off, only dtypes are tried."""

    def __init__(
        self,
        runner: Runner,
        data_signature: DataSignature,
        loss: Any,
        words: Wording,
        *,
        reshapes: bool = True,
    ) -> None:
        self.runner = runner
        self.data_signature = data_signature
        self.loss = loss
        self.words = words
        self.reshapes = reshapes
        self.fields = runner.fields
        self.shapes = ReportBuilder()
        self.values = ReportBuilder()
        self.remarks = ReportBuilder()
        self.found: Found | None = None  # set if the model runs, and keeps its rows apart
        self._suspect: Found | None = None  # the first way on which it runs, but mixes them
        self._fixed_batch_size: int | None = None
        self._errors: dict[tuple[Reading, ...], Exception] = {}
        losses = leaves(tuple(loss) if isinstance(loss, list) else loss) or [None]
        self._takes = {read_loss(each).takes for each in losses}

    @property
    def has_run(self) -> bool:
        """Whether the model ran at all, if only wrongly."""
        return self.found is not None or self._suspect is not None

    def signature(self) -> ModelSignature:
        inputs: list[ModelInput] = []
        outputs = None
        if self.fields:
            error = self._search()
            if self.found is None:
                inputs = self._explain(error)
            else:
                inputs = self.look_closer(self.found, self._inputs(self.found))
                outputs = self.outputs_of(self.found)
        return ModelSignature(
            rebuild(self.data_signature.x, iter(inputs)),
            self._with_losses(outputs),
            min_rows=1 if self.found is None else self.found.trial.min_rows,
            words=self.words,
            shapes=self.shapes,
            values=self.values,
            remarks=self.remarks,
        )

    # The search.

    def _search(self) -> Exception | None:
        """Sets `found`. It gives the error that best says why there is none."""
        self._search_readings()
        if self.found is not None:
            return None
        # The error of x as it is may be only about its dtype.
        likeliest = tuple(ways.readings_of(field, self.runner)[0] for field in self.fields)
        error = self._errors.get(likeliest) or next(iter(self._errors.values()), None)
        rows, errors, suspect = self.runner.rows, self._errors, self._suspect
        for size in self._other_batch_sizes(error):
            self.runner.rows = self._fixed_batch_size = size
            self._errors = {}
            self._search_readings()
            if self.found is not None:
                return None
        self.runner.rows, self._errors, self._suspect = rows, errors, suspect
        self._fixed_batch_size = None
        return error

    def _search_readings(self) -> None:
        tried: set[tuple[Any, ...]] = set()  # shapes that ran, and so need no trial in another dtype
        with_spare_axis = None
        for readings in itertools.islice(ways.combinations(self.runner), _MOST_TRIALS):
            shapes = tuple(reading.shape for reading in readings)
            is_reshaped = shapes != tuple(field.shape for field in self.fields)
            if shapes in tried or (is_reshaped and not self.reshapes):
                continue
            trial = self._attempt(readings)
            if trial is None:
                continue
            tried.add(shapes)
            if any(_is_nonsense(*pair, trial) for pair in zip(self.fields, readings, strict=True)):
                continue
            found = self._examine(*self._with_own_dtypes(readings, trial))
            if self._mixes_rows(found):
                self._suspect = self._suspect or found
            elif self._leaves_spare_axis(found):
                with_spare_axis = with_spare_axis or found
            else:
                self.found = found
                return
        self.found = with_spare_axis

    def _attempt(self, readings: list[Reading]) -> Trial | None:
        key = tuple(readings)
        if key not in self._errors:
            try:
                return self.runner.attempt(readings)
            except Exception as error:
                # Without its traceback, it does not keep the run's tensors alive.
                self._errors[key] = error.with_traceback(None)
        return None

    def _with_own_dtypes(self, readings: list[Reading], trial: Trial) -> tuple[list[Reading], Trial]:
        """Takes back each change of dtype that the model can do without."""
        for position, field in enumerate(self.fields):
            for gentler in ways.gentler_dtypes(field, readings[position], self.runner):
                changed = [*readings[:position], gentler, *readings[position + 1 :]]
                other = self._attempt(changed)
                if other is not None:
                    readings, trial = changed, other
                    break
        return readings, trial

    def examine_declared(self, readings: list[Reading], batch_size: int | None) -> Found:
        """In place of the search, for a model that says what it takes. It raises what the model raises."""
        if batch_size is not None:
            self.runner.rows = self._fixed_batch_size = batch_size
        return self._examine(readings, self.runner.attempt(readings))

    def _examine(self, readings: list[Reading], trial: Trial) -> Found:
        is_fixed = self._fixed_batch_size is not None
        return Found(readings, trial, examine_rows(self.runner, readings, trial, is_fixed=is_fixed))

    def _other_batch_sizes(self, error: Exception | None) -> list[int]:
        """Those that may be written into the model, as by `x.squeeze(0)` or `x.view(32, -1)`."""
        has_culprit = self._suspect is not None and self._suspect.trial.culprit is not None
        if self.data_signature.batch_size == 1 and not has_culprit:
            return [1]
        if self._suspect is not None:
            return []
        values_a_row = sum(math.prod(field.shape) for field in self.fields)
        named = dict.fromkeys(map(int, re.findall(r"(?<!\d)\d{1,5}(?!\d)", str(error))))
        if self.data_signature.batch_size in named:
            return [self.data_signature.batch_size]
        most = _MOST_VALUES // values_a_row
        return [size for size in named if size != self.runner.rows and 1 < size <= most][:_MOST_GUESSED_SIZES]

    def _mixes_rows(self, found: Found) -> bool:
        mixing = found.rows.mixing
        if mixing in ("mixed", "lost") or self._cuts_rows(found):
            return True
        # Attention across the rows is a statistic of the batch too, but never meant as one.
        return mixing == "statistics" and found.trial.culprit is not None

    def _cuts_rows(self, found: Found) -> bool:
        """Whether each row gives several predictions, though it has not as many labels."""
        labels = leaves(self.data_signature.y)
        has_custom_loss = self.loss is not None and "anything" in self._takes
        if len(found.rows.axes) != 1 or not labels or has_custom_loss:
            return False
        row_axis = found.rows.axes[0]
        if row_axis is None:
            return found.rows.is_uneven
        if not found.rows.cuts_rows or row_axis.axis != 0:
            return False
        return all(math.prod(field.shape) % row_axis.each for field in labels)

    def _leaves_spare_axis(self, found: Found) -> bool:
        """Dense layers carry a spare axis of length 1 through to the output, where a loss trips on it."""
        outputs = leaves(found.trial.outputs)
        if found.trial.layer or not outputs or outputs[0].shape is None or self._takes == {"anything"}:
            return False
        return 1 in outputs[0].shape[1:-1] and any(1 in reading.shape for reading in found.readings)

    # What a model that runs takes and gives.

    def _inputs(self, found: Found) -> list[ModelInput]:
        inputs = []
        for position, (field, reading) in enumerate(zip(self.fields, found.readings, strict=True)):
            declared = self.runner.declared(position) or ModelInput()
            keeps_integers = reading.dtype == field.dtype and field.dtype.kind != "f"
            inputs.append(
                ModelInput(
                    (self._fixed_batch_size, *reading.shape),
                    None if keeps_integers else reading.dtype,
                    reading.bfloat16,
                    # The reading is proven, so no rule of thumb may stand in the way of its axes.
                    layer="convolution" if found.trial.layer else None,
                    channel_axis=0 if declared.channel_axis == 0 else None,
                    takes_large=found.trial.scales_input or self._holds_ids(reading),
                )
            )
        return inputs

    def _holds_ids(self, reading: Reading) -> bool:
        return self.runner.has_embedding and (reading.dtype.kind != "f" or len(self.fields) == 1)

    def look_closer(self, found: Found, inputs: list[ModelInput]) -> list[ModelInput]:
        """Report how the model treats its rows and their values, and give the inputs with what that shows."""
        if self._mixes_rows(found):
            self._refuse_mixing(found)
        elif found.rows.mixing == "statistics":
            # Without labels there are no predictions to spoil, and a GAN's critic does this on purpose.
            remark = self.remarks.note if self.data_signature.y is None else self.remarks.warn
            remark(
                "a row's output depends on the other rows of its batch, through a mean or the like, "
                "even in evaluation mode",
                "unless that is meant, look for a mean, a maximum or attention over axis 0",
            )
        elif found.rows.mixing == "unknown":
            self.remarks.unchecked(_MIXING, f"changing one row did not show {_MIXING}")
        if self.runner.has_embedding or any(reading.dtype == np.int64 for reading in found.readings):
            ids = IdCheck(self.runner, found.readings, self.words, self.values)
            try:
                ids.run()
            except Exception as error:
                if is_about_ids(error):
                    refuse_unwatched_ids(self.runner, error, self.values)
                else:
                    cause = f"the model failed on a row of each column's extremes ({error_text(error)})"
                    self.values.unchecked("the ids against the model's embeddings", cause)
            for position in ids.scaled:  # one refusal is enough, without another for the cast
                inputs[position] = replace(inputs[position], dtype=None)
        if fills_nan(self.runner, found.readings):
            inputs = [replace(model_input, takes_nan=True) for model_input in inputs]
        for position, model_input in enumerate(inputs):
            if takes_infinity(self.runner, found.readings, position):
                inputs[position] = replace(model_input, takes_infinity=True)
        return inputs

    def outputs_of(self, found: Found) -> Tree[ModelOutput]:
        outputs = []
        for position, output in enumerate(leaves(found.trial.outputs)):
            whole = output.shape
            output = replace(output, shape=self._per_row(output, found.rows, position))
            if (
                whole
                and output.shape is None
                and self.data_signature.y is not None
                and len(found.rows.axes) == 1
            ):
                self.remarks.unchecked(
                    "y against the model's output",
                    f"for {self.runner.rows} rows the model's output has the shape {whole}, and not one "
                    "entry for each row along its first axis; your loop must bring y into line with it",
                )
            if output.activation is None and output.shape is not None:
                output = replace(output, activation=_ending(found.trial, position))
            outputs.append(output)
        return rebuild(found.trial.outputs, iter(outputs))

    def _per_row(
        self, output: ModelOutput, rows: RowFindings, position: int
    ) -> tuple[int | None, ...] | None:
        """The output's shape with a free batch axis. It is unknown unless the output begins with the rows."""
        row_axis = rows.axes[position]
        if output.shape is None or row_axis is None:
            return None
        after_rows = output.shape[row_axis.axis + 1 :]
        if row_axis == RowAxis(0, 1):
            return (None, *after_rows)
        labels = [field.shape for field in leaves(self.data_signature.y)]
        # A distance broadcasts y over the axes before the rows, such as an ensemble's members.
        if row_axis.each == 1 and self._takes == {"numbers"} and len(labels) == 1:
            return (None, *after_rows) if aligned(labels[0], after_rows) is not None else None
        # A language model may give one prediction for each label of each row.
        if (
            row_axis.axis == 0
            and rows.cuts_rows
            and labels == [(row_axis.each,)]
            and self._takes == {"index"}
        ):
            return (None, *output.shape[1:], row_axis.each)
        return None

    def _with_losses(self, outputs: Tree[ModelOutput]) -> Tree[ModelOutput]:
        labels = self.data_signature.y
        if not _have_same_form(outputs, labels):
            if labels is not None and outputs is not None:
                cause = "which of the model's outputs the labels are for is unknown"
                self.remarks.unchecked("y against the model's output", cause, ASK_FOR_SPEC)
            outputs = map_tree(lambda _: ModelOutput(floats=self.runner.floats), labels)
        if outputs is None:
            return None
        losses = iter(spread(self.loss, outputs, "loss"))
        return map_tree(lambda output: replace(output, loss=read_loss(next(losses))), outputs)

    # Why a model does not run, or runs wrongly.

    def _explain(self, error: Exception | None) -> list[ModelInput]:
        """The inputs of a model that no reading suits. The shape rules explain any that it declares."""
        inputs = []
        for position, field in enumerate(self.fields):
            declared = self.runner.declared(position)
            if not self.reshapes or not declared or not declared.shape or reshape_for(field, declared):
                declared = ModelInput()  # it is not what the model failed on
            likeliest = ways.readings_of(field, self.runner)[0]
            # Floats come in the width of the weights. Anything else may be a mask or ids, and is left alone.
            if field.dtype.kind == "f" and likeliest.dtype.kind == "f":
                declared = replace(declared, dtype=likeliest.dtype, bfloat16=likeliest.bfloat16)
            inputs.append(replace(declared, takes_large=self._holds_ids(likeliest)))
        if any(each.shape is not None for each in inputs):
            return inputs
        id_error = self._fails_on_ids()
        if self._suspect is not None:
            self._refuse_mixing(self._suspect)
        elif id_error is not None:
            refuse_unwatched_ids(self.runner, id_error, self.shapes)
        elif self._runs_on_its_side():
            return [replace(inputs[0], shape=(None, self.data_signature.rows), declaration=_RESIZE)]
        else:
            self._report_failure(error)
        return inputs

    def _fails_on_ids(self) -> Exception | None:
        """The error of a model that runs once all of x is 0."""
        for readings, error in self._errors.items():
            if is_about_ids(error) and self._runs_on_zeros(list(readings)):
                return error
        return None

    def _runs_on_its_side(self) -> bool:
        """Whether the model takes rows with as many values as the table has rows, and no other number."""
        rows = self.data_signature.rows
        if [len(field.shape) for field in self.fields] != [1] or not 1 < rows <= _MOST_VALUES:
            return False
        reading = ways.readings_of(self.fields[0], self.runner)[0]
        as_wide, wider = reading._replace(shape=(rows,)), reading._replace(shape=(rows + 1,))
        return self._runs_on_zeros([as_wide]) and not self._runs_on_zeros([wider])

    def _runs_on_zeros(self, readings: list[Reading]) -> bool:
        try:
            self.runner.attempt(readings, [np.zeros((1, *reading.shape)) for reading in readings])
        except Exception:
            return False
        return True

    def _refuse_mixing(self, found: Found) -> None:
        shape = leaves(found.trial.outputs)[0].shape
        if found.trial.culprit is not None:
            cause, fix = found.trial.culprit
        elif found.rows.mixing == "lost":
            cause = f"the model's output has the shape {shape} for any number of rows, so it mixes rows"
            fix = _KEEP_AXIS
        elif self._cuts_rows(found):
            assert shape is not None
            cause = (
                f"{self.runner.rows} rows went in and {shape[0]} came out, so a reshape inside it mixes rows"
            )
            fix = "keep the batch axis when flattening, `x.reshape(len(x), -1)`, and resize the next layer"
        else:
            cause = "the model mixes rows: changing one row of a batch changes the outputs of the others"
            fix = _KEEP_AXIS
        if found.trial.layer == "recurrent" and any(len(field.shape) < 2 for field in self.fields):
            fix += "; a table's rows become sequences with `data.windows(length)`"
        self.shapes.refuse(cause, fix)

    def _report_failure(self, error: Exception | None) -> None:
        said = "no reading of it makes sense" if error is None else error_text(error)
        has = ", ".join(f"{field.key} with rows of shape {field.shape}" for field in self.fields)
        if self.reshapes and _is_about_shapes(error):
            fix = Fix(
                "size the model for that shape, or say how a row is laid out, ",
                load_with(shape=...),
                f"; if it is called in some other way, {ASK_FOR_SPEC}",
            )
            self.shapes.refuse(f"the model fails on {has}, and on each other reading of it: {said}", fix)
        else:
            self.shapes.unchecked(
                "the model, which could not be run",
                f"the model could not be tried on {has} ({said}), so its shapes are unknown and unchecked",
                ASK_FOR_SPEC,
            )


def _is_nonsense(field: Field, reading: Reading, trial: Trial) -> bool:
    """Whether a reading runs only by chance. A dense layer, above all, takes many shapes."""
    if reading.shape in ways.plain_shapes(field.shape):
        return False
    if trial.layer is None:
        return True
    if trial.layer == "recurrent" and reading.shape[0] == 1:
        return True  # a sequence of one step, from which it learns nothing
    if len(field.shape) != 2 or len(reading.shape) != 2:
        return False
    # The two axes have changed places.
    if trial.layer == "recurrent":
        steps, features = reading.shape
        return field.is_windows or features > steps
    return field.is_windows and trial.channels != field.shape[1]


def _ending(trial: Trial, position: int) -> Activation | None:
    try:
        values = trial.values()[position]
    except Exception:
        return None
    return None if values is None else ending_by_values(values, trial.is_coarse)


def _is_about_shapes(error: Exception | None) -> bool:
    """Whether the model failed on the data's shape, and not because it is called in some other way."""
    if isinstance(error, AttributeError | NameError) or "positional argument" in str(error):
        return False
    return error is not None and _ABOUT_SHAPES.search(error_text(error)) is not None


def _have_same_form(outputs: Tree[ModelOutput], labels: Tree[Field]) -> bool:
    """Whether it is clear which output each array of labels is for."""
    if len(leaves(outputs)) == 1 and len(leaves(labels)) == 1:
        return True
    if isinstance(outputs, dict) and isinstance(labels, dict):
        return set(labels) <= set(outputs)
    return type(outputs) is type(labels) and len(leaves(labels)) == len(leaves(outputs))
