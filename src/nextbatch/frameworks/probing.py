"""Learns the signature of a model that declares no shapes, by running it on a few rows.

input_search.py finds a way to feed it x, and failed_runs.py explains if there is none. The experiments of
row_experiments.py and value_experiments.py look closer at the way that works.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from nextbatch.contract import DataSignature, ReportBuilder
from nextbatch.contract.losses import Loss
from nextbatch.contract.pairing import spread
from nextbatch.contract.report import error_text
from nextbatch.contract.reshaping import aligned
from nextbatch.contract.signatures import ASK_FOR_SPEC, Activation, ModelInput, ModelOutput, ModelSignature
from nextbatch.contract.wording import Wording
from nextbatch.core.field import Field
from nextbatch.core.trees import Tree, leaves, map_tree, rebuild
from nextbatch.frameworks import failed_runs
from nextbatch.frameworks.input_search import Found, InputSearch, holds_ids
from nextbatch.frameworks.models import read_loss
from nextbatch.frameworks.row_experiments import RowAxis, RowFindings
from nextbatch.frameworks.trials import Runner, Trial
from nextbatch.frameworks.value_experiments import (
    IdCheck,
    ending_by_values,
    fills_nan,
    is_about_ids,
    refuse_unwatched_ids,
    softmax_axis_by_values,
    takes_infinity,
)

_SOFTMAXES: tuple[Activation, ...] = ("softmax", "log_softmax")
_MIXING = "whether the model keeps the rows of a batch apart"


class Probe:
    """What follows from the search. With `reshapes` off, only dtypes are tried."""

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
        self.fields = runner.fields
        self.search = InputSearch(runner, data_signature, loss, reshapes=reshapes)
        self.shapes = ReportBuilder()
        self.values = ReportBuilder()
        self.remarks = ReportBuilder()

    def signature(self) -> ModelSignature:
        inputs: list[ModelInput] = []
        outputs = None
        if self.fields:
            self.search.run()
        found = self.search.found
        if found is not None:
            inputs = self.look_closer(found, self._inputs(found))
            outputs = self.outputs_of(found)
        elif self.fields:
            inputs = failed_runs.explain(self.search, self.shapes)
        return ModelSignature(
            rebuild(self.data_signature.x, iter(inputs)),
            self._with_losses(outputs),
            min_rows=1 if found is None else found.trial.min_rows,
            words=self.words,
            shapes=self.shapes,
            values=self.values,
            remarks=self.remarks,
        )

    def _inputs(self, found: Found) -> list[ModelInput]:
        inputs = []
        for position, (field, reading) in enumerate(zip(self.fields, found.readings, strict=True)):
            declared = self.runner.declared(position) or ModelInput()
            keeps_integers = reading.dtype == field.dtype and field.dtype.kind != "f"
            inputs.append(
                ModelInput(
                    (self.search.fixed_batch_size, *reading.shape),
                    None if keeps_integers else reading.dtype,
                    reading.bfloat16,
                    # The reading is proven, so no rule of thumb may stand in the way of its axes.
                    layer="convolution" if found.trial.layer else None,
                    channel_axis=0 if declared.channel_axis == 0 else None,
                    takes_large=found.trial.scales_input or holds_ids(self.runner, reading),
                )
            )
        return inputs

    def look_closer(self, found: Found, inputs: list[ModelInput]) -> list[ModelInput]:
        """Report how the model treats its rows and their values, and give the inputs with what that shows."""
        if self.search.mixes_rows(found):
            failed_runs.refuse_mixing(self.search, found, self.shapes)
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
            if output.shape is not None:
                output = _with_ending(output, found.trial, position)
            outputs.append(output)
        if self._ends_otherwise_in_training(found, outputs):
            self.remarks.unchecked(
                "the model's last layer", "the model ends otherwise in training than in evaluation mode"
            )
            outputs = [replace(output, activation=None, softmax_axis=None) for output in outputs]
        return rebuild(found.trial.outputs, iter(outputs))

    def _ends_otherwise_in_training(self, found: Found, outputs: list[ModelOutput]) -> bool:
        """Some models add a softmax only for predictions. One that ends in no activation needs no run."""
        if self.search.takes == {"anything"} or all(each.activation in (None, "linear") for each in outputs):
            return False
        in_training = self.runner.endings_in_training(found.readings)
        return in_training not in (None, [each.activation for each in leaves(found.trial.outputs)])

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
        if row_axis.each == 1 and self.search.takes == {"numbers"} and len(labels) == 1:
            return (None, *after_rows) if aligned(labels[0], after_rows) is not None else None
        # A language model may give one prediction for each label of each row.
        if (
            row_axis.axis == 0
            and rows.cuts_rows
            and labels == [(row_axis.each,)]
            and self.search.takes == {"index"}
        ):
            return (None, *output.shape[1:], row_axis.each)
        return None

    def _with_losses(self, outputs: Tree[ModelOutput]) -> Tree[ModelOutput]:
        labels = self.data_signature.y
        parts: list[ModelOutput] = leaves(outputs)
        is_wrapped = len(parts) == 1 and not isinstance(outputs, ModelOutput)
        if is_wrapped and isinstance(labels, Field) and not self.runner.nests_labels:
            # The labels stay one array. A custom loss may unpack the output itself, and so is not tried.
            loss = read_loss(spread(self.loss, outputs, "loss")[0])
            return replace(parts[0], loss=Loss(loss.name) if loss.takes == "anything" else loss)
        if not _have_same_form(outputs, labels):
            if labels is not None and outputs is not None:
                self._note_unpaired(parts, leaves(labels))
            outputs = map_tree(lambda _: ModelOutput(floats=self.runner.floats), labels)
        if outputs is None:
            return None
        losses = iter(spread(self.loss, outputs, "loss"))
        return map_tree(lambda output: replace(output, loss=read_loss(next(losses))), outputs)

    def _note_unpaired(self, outputs: list[ModelOutput], labels: list[Field]) -> None:
        cause = "which of the model's outputs the labels are for is unknown"
        shapes = {output.shape for output in outputs}
        has_flat_labels = any(field.shape == () for field in labels)
        takes_classes = self.search.takes <= {"index", "one_hot"}
        may_broadcast = has_flat_labels and (None, 1) in shapes and not takes_classes
        if may_broadcast:
            cause += ", and many losses broadcast one of (None, 1) against y of (None,) without an error"
        self.remarks.unchecked("y against the model's output", cause, ASK_FOR_SPEC, warn=may_broadcast)


def _with_ending(output: ModelOutput, trial: Trial, position: int) -> ModelOutput:
    """The output with what its values show of the last activation."""
    assert output.shape is not None
    has_several_axes = len(output.shape) > 2
    if output.activation is not None and not (output.activation in _SOFTMAXES and has_several_axes):
        return output
    try:
        values = trial.values()[position]
    except Exception:
        return output
    if values is None:
        return output
    activation = output.activation or ending_by_values(values, trial.is_coarse)
    axis = None
    if activation in _SOFTMAXES and has_several_axes and values.shape[1:] == output.shape[1:]:
        axis = softmax_axis_by_values(values, activation, trial.is_coarse)
    return replace(output, activation=activation, softmax_axis=axis)


def _have_same_form(outputs: Tree[ModelOutput], labels: Tree[Field]) -> bool:
    """Whether it is clear which output each array of labels is for."""
    if len(leaves(outputs)) == 1 and len(leaves(labels)) == 1:
        return True
    if isinstance(outputs, dict) and isinstance(labels, dict):
        return set(labels) <= set(outputs)
    return type(outputs) is type(labels) and len(leaves(labels)) == len(leaves(outputs))
