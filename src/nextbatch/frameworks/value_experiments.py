"""What a model does with the values of x: the ids that it looks up, NaN, and what its outputs can be."""

import re

import numpy as np

from nextbatch.contract.report import ReportBuilder, error_text
from nextbatch.contract.signatures import Activation
from nextbatch.contract.value_rules import number_text, refuse_id, refuse_padding, refuse_scaled_ids
from nextbatch.contract.wording import Wording
from nextbatch.core.trees import Array
from nextbatch.frameworks.trials import Lookup, Reading, Runner

_SUM_TOLERANCE = 1e-5  # float32 probabilities add up to 1 about this well
_COARSE_SUM_TOLERANCE = 2e-2  # and those in 16 bits
_SATURATED = 1e-4  # a value this near to 0 or 1 says nothing of the activation that gave it
_NO_COLUMN = -1
_ABOUT_IDS = re.compile(
    r"index out of range|index -?\d+ is out of bounds|class values must be", re.IGNORECASE
)
_MOST_ROWS = 16  # with infinities to try, since every few cost a run


class IdCheck:
    """Holds the ids in x against the embeddings that they reach, and blames the column that they are from."""

    def __init__(
        self, runner: Runner, readings: list[Reading], words: Wording, report: ReportBuilder
    ) -> None:
        self.runner = runner
        self.readings = readings
        self.words = words
        self.report = report
        self.scaled: set[int] = set()  # the positions of the arrays that are refused for scaled ids
        self._sources: dict[int, list[Array]] = {}

    def run(self) -> None:
        for position in range(len(self.runner.fields)):
            self._check_scaling(position)
        if self.scaled:
            return
        for number, lookup in enumerate(self.runner.lookups(self.readings, self.runner.extremes())):
            if not lookup.ids.size:
                continue
            if lookup.ids.min() < 0:
                self._blame(number, lookup, int(lookup.ids.argmin()))
            elif lookup.ids.max() >= lookup.size:
                self._blame(number, lookup, int(lookup.ids.argmax()))
        for position, field in enumerate(self.runner.fields):
            if field.padding:  # every embedding has a row for 0
                self._check_padding(position, field.padding)

    def _check_padding(self, position: int, padding: float) -> None:
        field, arrays = self.runner.fields[position], list(self.runner.sample)
        arrays[position] = arrays[position].copy()
        arrays[position][:, -1] = padding
        for lookup in self.runner.lookups(self.readings, arrays):
            if lookup.is_strict and padding in lookup.ids and padding not in range(lookup.size):
                refuse_padding(field, lookup.size, self.report)
                return

    def _check_scaling(self, position: int) -> None:
        """Scaled ids lie in 0..1 or round 0. Larger fractions, such as ages, may be cut on purpose."""
        field = self.runner.fields[position]
        ranges = field.ranges()
        look_scaled = ranges.fractional & ((ranges.high <= 1) | (ranges.low < 0))
        if not look_scaled.any():
            return
        read = np.unique(np.concatenate([[_NO_COLUMN], *self._columns_read(position)]))[1:]
        scaled = read[look_scaled[read]]
        if len(scaled):
            refuse_scaled_ids(field, scaled, self.report)
            self.scaled.add(position)

    def _blame(self, number: int, lookup: Lookup, place: int) -> None:
        """The id at that place of that look-up is outside the embedding."""
        fields, worst = self.runner.fields, int(lookup.ids[place])
        for position, field in enumerate(fields):
            columns = self._columns_read(position)
            if number < len(columns) and len(columns[number]) == len(lookup.ids):
                column = int(columns[number][place])
                if column != _NO_COLUMN:
                    refuse_id(field, column, worst, lookup.size, self.words, self.report)
                    return
        if lookup.is_strict:
            refuse_id(fields[0], None, worst, lookup.size, self.words, self.report)

    def _columns_read(self, position: int) -> list[Array]:
        """For each id of each look-up, the column of that array that it is read from, or _NO_COLUMN."""
        if position not in self._sources:
            try:
                self._sources[position] = self._trace_columns(position)
            except Exception:
                self._sources[position] = []  # it cannot be all 0, as a length cannot
        return self._sources[position]

    def _trace_columns(self, position: int) -> list[Array]:
        """Each run sets to 1 the columns whose number has a certain bit, and sees which ids go up by 1."""
        numbers = np.arange(len(self.runner.fields[position].ranges().low))
        at_zero = self._ids_for(position, np.zeros_like(numbers))
        at_one = self._ids_for(position, np.ones_like(numbers))
        is_read = [one - zero == 1 for zero, one in zip(at_zero, at_one, strict=True)]
        columns = [np.zeros(len(ids), np.int64) for ids in at_zero]
        if any(each.any() for each in is_read):
            for bit in range(int(numbers[-1]).bit_length()):
                with_bit = self._ids_for(position, (numbers >> bit) & 1)
                for column, zero, ids in zip(columns, at_zero, with_bit, strict=True):
                    column[ids != zero] += 1 << bit
        return [
            np.where(read & (column < len(numbers)), column, _NO_COLUMN)
            for read, column in zip(is_read, columns, strict=True)
        ]

    def _ids_for(self, position: int, values: Array) -> list[Array]:
        arrays = list(self.runner.sample)
        arrays[position] = np.resize(values, self.runner.fields[position].shape)[None]
        return [lookup.ids for lookup in self.runner.lookups(self.readings, arrays)]


def is_about_ids(error: Exception) -> bool:
    """Whether the model failed on an id, in a look-up that is no layer and so cannot be watched."""
    return _ABOUT_IDS.search(str(error)) is not None


def refuse_unwatched_ids(runner: Runner, error: Exception, report: ReportBuilder) -> None:
    spans = []
    for field in runner.fields:
        ranges = field.ranges()
        if not ranges.fractional.all():
            low, high = ranges.low[~ranges.fractional].min(), ranges.high[~ranges.fractional].max()
            spans.append(f"{field.key} has whole numbers from {number_text(low)} to {number_text(high)}")
    report.refuse(
        f"the model looks up an id that it has no place for ({error_text(error)}); {', '.join(spans)}",
        "number the ids from 0, and give the embedding or the one-hot encoding a place for each",
    )


def fills_nan(runner: Runner, readings: list[Reading]) -> bool:
    """Whether x has missing values, and the model gets rid of them before they do harm."""
    changed = {}
    for position, field in enumerate(runner.fields):
        if field.dtype.kind == "f" and field.ranges().missing.any():
            gaps = np.resize(field.ranges().missing > 0, field.shape)
            changed[position] = np.where(gaps, np.nan, runner.sample[position][: runner.rows])
    return bool(changed) and _is_harmless(runner, readings, changed)


def takes_infinity(runner: Runner, readings: list[Reading], position: int) -> bool:
    """Whether that array has infinities that do no harm, as those of an attention mask."""
    field = runner.fields[position]
    if field.dtype.kind != "f":
        return False
    columns = np.flatnonzero(np.isinf(field.ranges().largest))
    if not len(columns):
        return False
    # Real rows, one for each such column, since a mask that hid every column would give NaN.
    rows: list[Array] = []
    for chunk in field.chunks():
        flat = chunk.reshape(len(chunk), -1)
        is_infinite = np.isinf(flat[:, columns])
        is_here = is_infinite.any(axis=0)
        rows += list(flat[np.unique(is_infinite.argmax(axis=0)[is_here])])
        columns = columns[~is_here]
        if not len(columns):
            break
    batch = np.stack([np.resize(row, field.shape) for row in rows[:_MOST_ROWS]])
    return _is_harmless(runner, readings, {position: batch})


def _is_harmless(runner: Runner, readings: list[Reading], changed: dict[int, Array]) -> bool:
    """Whether the model's weights and outputs stay clear of what these arrays hold."""
    arrays = [changed.get(position, rows) for position, rows in enumerate(runner.sample)]
    try:
        for start in range(0, max(map(len, changed.values())), runner.rows):
            trial = runner.attempt(readings, [np.roll(rows, -start, axis=0) for rows in arrays])
            outputs = [values for values in trial.values() if values is not None]
            if not outputs or trial.spoils_weights() or not all(np.isfinite(each).all() for each in outputs):
                return False
    except Exception:
        return False
    return True


def ending_by_values(values: Array, is_coarse: bool) -> Activation | None:
    """What an output shows of its last activation. Values that merely lie in 0..1 could be small logits."""
    if not values.size or not np.isfinite(values).all():
        return None
    if (values >= 0).all() and (values <= 1).all():
        # Saturated sigmoids can add up to 1 too.
        is_soft = ((values > _SATURATED) & (values < 1 - _SATURATED)).any()
        return "softmax" if is_soft and _axes_that_add_up(values, is_coarse) else None
    if (values <= 0).all():
        return "log_softmax" if _axes_that_add_up(np.exp(values), is_coarse) else None
    return "linear"


def softmax_axis_by_values(values: Array, activation: Activation, is_coarse: bool) -> int | None:
    """Within a row. None if the values leave doubt, as when they are all alike."""
    axes = _axes_that_add_up(np.exp(values) if activation == "log_softmax" else values, is_coarse)
    return axes[0] - 1 if len(axes) == 1 else None


def _axes_that_add_up(shares: Array, is_coarse: bool) -> list[int]:
    tolerance = _COARSE_SUM_TOLERANCE if is_coarse else _SUM_TOLERANCE
    class_axes = [axis for axis in range(1, shares.ndim) if shares.shape[axis] > 1]
    return [axis for axis in class_axes if np.allclose(shares.sum(axis), 1, 0, tolerance)]
