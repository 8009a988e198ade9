"""Finds a way to feed x on which a model runs and keeps the rows of a batch apart.

x is tried as it is, and only if that fails in the other ways of readings.py. Integers on which the model
runs, but computes wrongly, are widened.
"""

import itertools
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextbatch.contract import DataSignature
from nextbatch.core.field import Field
from nextbatch.core.trees import Array, leaves
from nextbatch.frameworks import readings as ways
from nextbatch.frameworks.integer_trials import differs_on
from nextbatch.frameworks.models import read_loss
from nextbatch.frameworks.row_experiments import RowFindings, examine_rows
from nextbatch.frameworks.trials import Reading, Runner, Trial

_MOST_TRIALS = 160  # several inputs have many combinations, and each costs a run of the model
_MOST_GUESSED_SIZES = 3  # batch sizes to try, of the numbers in the model's error
MOST_VALUES = 2**18  # in a trial whose size is a guess


@dataclass(frozen=True)
class Found:
    """A way to feed x on which the model runs."""

    readings: list[Reading]
    trial: Trial
    rows: RowFindings


class InputSearch:
    """With `reshapes` off, only dtypes are tried."""

    def __init__(self, runner: Runner, data_signature: DataSignature, loss: Any, *, reshapes: bool) -> None:
        self.runner = runner
        self.data_signature = data_signature
        self.loss = loss
        self.reshapes = reshapes
        self.fields = runner.fields
        losses = leaves(tuple(loss) if isinstance(loss, list) else loss) or [None]
        self.takes = {read_loss(each).takes for each in losses}  # the forms of labels, as in Loss
        self.found: Found | None = None
        self.suspect: Found | None = None  # the first way on which the model runs, but mixes rows
        self.fixed_batch_size: int | None = None
        self.errors: dict[tuple[Reading, ...], Exception] = {}
        self.error: Exception | None = None

    @property
    def has_run(self) -> bool:
        """Whether the model ran at all, if only wrongly."""
        return self.found is not None or self.suspect is not None

    def run(self) -> None:
        """Sets `found`, or else `error` to the one that best says why there is none."""
        self._search_readings()
        if self.found is not None:
            return
        # The error of x as it is may be only about its dtype.
        likeliest = tuple(ways.readings_of(field, self.runner)[0] for field in self.fields)
        error = self.errors.get(likeliest) or next(iter(self.errors.values()), None)
        rows, errors, suspect = self.runner.rows, self.errors, self.suspect
        for size in self._other_batch_sizes(error):
            self.runner.rows = self.fixed_batch_size = size
            self.errors = {}
            self._search_readings()
            if self.found is not None:
                return
        self.runner.rows, self.errors, self.suspect = rows, errors, suspect
        self.fixed_batch_size = None
        self.error = error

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
            readings, trial = self._with_own_dtypes(readings, trial)
            readings, trial = self._with_safe_integers(readings, trial)
            found = self._examine(readings, trial)
            if self.mixes_rows(found):
                self.suspect = self.suspect or found
            elif self._leaves_spare_axis(found):
                with_spare_axis = with_spare_axis or found
            else:
                self.found = found
                return
        self.found = with_spare_axis

    def _attempt(self, readings: list[Reading]) -> Trial | None:
        key = tuple(readings)
        if key not in self.errors:
            try:
                return self.runner.attempt(readings)
            except Exception as error:
                # Without its traceback, it does not keep the run's tensors alive.
                self.errors[key] = error.with_traceback(None)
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

    def _with_safe_integers(self, readings: list[Reading], trial: Trial) -> tuple[list[Reading], Trial]:
        """Widens the integers that wrap round inside the model, or make it cut off fractions."""
        for position, field in enumerate(self.fields):
            wider = ways.wider_than(field, readings[position], self.runner)
            if wider is None:
                continue
            changed = [*readings[:position], wider, *readings[position + 1 :]]
            if self._computes_otherwise(readings, position, wider):
                other = self._attempt(changed)
                if other is not None:
                    readings, trial = changed, other
        return readings, trial

    def _computes_otherwise(self, readings: list[Reading], position: int, wider: Reading) -> bool:
        runner, reading = self.runner, readings[position]

        def outputs_for(rows: Array) -> list[Array]:
            changed, arrays = list(readings), list(runner.sample)
            changed[position], arrays[position] = reading._replace(dtype=rows.dtype), rows
            return [values for values in runner.attempt(changed, arrays).values() if values is not None]

        # A sum or product wraps at the extremes first, and a difference between columns in an ordinary row.
        parts = [runner.extremes()[position], runner.sample[position]]
        rows = np.concatenate([part.astype(reading.dtype) for part in parts])
        return differs_on(outputs_for, rows, wider.dtype)

    def examine_declared(self, readings: list[Reading], batch_size: int | None) -> Found:
        """In place of the search, for a model that says what it takes. It raises what the model raises."""
        if batch_size is not None:
            self.runner.rows = self.fixed_batch_size = batch_size
        return self._examine(readings, self.runner.attempt(readings))

    def _examine(self, readings: list[Reading], trial: Trial) -> Found:
        is_fixed = self.fixed_batch_size is not None
        return Found(readings, trial, examine_rows(self.runner, readings, trial, is_fixed=is_fixed))

    def _other_batch_sizes(self, error: Exception | None) -> list[int]:
        """Those that may be written into the model, as by `x.squeeze(0)` or `x.view(32, -1)`."""
        has_culprit = self.suspect is not None and self.suspect.trial.culprit is not None
        if self.data_signature.batch_size == 1 and not has_culprit:
            return [1]
        if self.suspect is not None:
            return []
        values_a_row = sum(math.prod(field.shape) for field in self.fields)
        named = dict.fromkeys(map(int, re.findall(r"(?<!\d)\d{1,5}(?!\d)", str(error))))
        if self.data_signature.batch_size in named:
            return [self.data_signature.batch_size]
        most = MOST_VALUES // values_a_row
        return [size for size in named if size != self.runner.rows and 1 < size <= most][:_MOST_GUESSED_SIZES]

    def mixes_rows(self, found: Found) -> bool:
        mixing = found.rows.mixing
        if mixing in ("mixed", "lost") or self.cuts_rows(found):
            return True
        # Attention across the rows is a statistic of the batch too, but never meant as one.
        return mixing == "statistics" and found.trial.culprit is not None

    def cuts_rows(self, found: Found) -> bool:
        """Whether each row gives several predictions, though it has not as many labels."""
        labels = leaves(self.data_signature.y)
        has_custom_loss = self.loss is not None and "anything" in self.takes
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
        if found.trial.layer or not outputs or outputs[0].shape is None or self.takes == {"anything"}:
            return False
        return 1 in outputs[0].shape[1:-1] and any(1 in reading.shape for reading in found.readings)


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


def holds_ids(runner: Runner, reading: Reading) -> bool:
    """Whether the array may hold ids, which are not too large however large they are."""
    return runner.has_embedding and (reading.dtype.kind != "f" or len(runner.fields) == 1)
