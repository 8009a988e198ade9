"""The rules for x's shape: the changes that have one right reading, and why any other shape is refused.

`row` is the shape of one row of the data. `wanted` is the shape that the model takes for one row, which is
its input shape without the batch axis. It has None for an axis of any length.
"""

import math
from typing import NamedTuple

from nextbatch.contract.adaptation import Step
from nextbatch.contract.report import Finding, ReportBuilder, load_with
from nextbatch.contract.signatures import DataSignature, LayerKind, ModelInput, ModelSignature, Row, Shape
from nextbatch.core.errors import Fix, plural
from nextbatch.core.field import Field

_MOST_COLOURS = 4  # red, green, blue and alpha
_MOST_SIGNALS = 16  # an axis this short, beside a longer one, is a sensor's channels rather than time
_STEPS_A_SIGNAL = 4  # so is a longer axis, if the other is at least this many times as long
_TYPICAL_WINDOW = 30  # only for the example in a fix


def fit_shape(field: Field, model_input: ModelInput, data: DataSignature, report: ReportBuilder) -> Step:
    """The step that gives the field the model's input shape; after a refusal, one that does nothing."""
    unchanged = Step(field.dtype, field.shape)
    if model_input.shape is None:
        return unchanged
    reshaping = reshape(unchanged, model_input.shape[1:], model_input.layer)
    if reshaping is None:
        report.problems.append(_WrongShape(field, model_input, data).explain())
        return unchanged
    step = reshaping.step
    if step.changes:
        report.adapted(f"{field.key}: rows of shape {field.shape} become {step.shape} ({reshaping.how})")
    return step


def check_batch_size(model_input: ModelInput, data: DataSignature, report: ReportBuilder) -> None:
    """An input shape such as (32, 10) takes only batches of 32 rows."""
    if not model_input.shape or model_input.shape[0] is None:
        return
    fixed, rows = model_input.shape[0], data.rows
    cause = f"the model's input {model_input.shape} fixes the batch size at {fixed}"
    free = f"free the batch axis: {model_input.declaration.format((None, *model_input.shape[1:]))}"
    fix = f"`batches({fixed}, drop_last=True)`, or {free}" if fixed <= rows else free
    if data.batch_size is None:  # no batches have been asked for yet, so nothing is proven
        if rows % fixed:
            report.note(f"{cause}, and {rows} rows leave a short batch of {rows % fixed}", fix)
        elif rows == fixed:
            report.note(f"{cause}, which is the row count; no other batch would fit", free)
    elif data.batch_size != fixed and fixed == rows:
        report.refuse(f"{cause}, which is the row count, but the batches have {data.batch_size} rows", free)
    elif data.batch_size != fixed:
        report.refuse(f"{cause}, but the batches have {data.batch_size} rows", fix)
    elif data.short_batch:
        report.refuse(f"{cause}, but {rows} rows leave a short last batch", fix)


def fit_min_rows(data: DataSignature, model: ModelSignature, report: ReportBuilder) -> int:
    """The fewest rows that a batch may have. torch's BatchNorm cannot train on one."""
    if model.min_rows == 1 or data.batch_size is None:
        return 1
    if min(data.batch_size, data.rows) < model.min_rows:
        if model.training:
            report.refuse(
                "the batches have 1 row, which the model's BatchNorm refuses in training",
                "`batches(32)` of more rows, or to predict, `model.eval()` first",
            )
        return 1
    if data.short_batch and data.rows % data.batch_size == 1:
        report.adapted("a last batch of 1 row, which BatchNorm would refuse, joins the batch before it")
    return model.min_rows


# Changes of shape that have one right reading.


class Reshaping(NamedTuple):
    step: Step
    how: str  # in the report's words


def reshape(step: Step, wanted: Shape, layer: LayerKind | None = None) -> Reshaping | None:
    """The step that also gives rows the wanted shape; None if no reading does, or more than one."""
    row = step.shape

    # (28, 28) becomes (28, 28, 1).
    shape = aligned(row, wanted)
    if shape is not None:
        return Reshaping(step.reshaped(shape), "axes of length 1")

    # (28, 28) becomes (784,).
    if len(squeezed(row)) > 1 and None not in wanted:
        shape = aligned((math.prod(row),), wanted)
        if shape is not None:
            if len(wanted) > 1 and shape[-1] == 1:
                return None  # (steps, features) as (steps * features, 1) would pass features off as time
            return Reshaping(step.reshaped(shape), "flattened")

    # (784,) becomes (28, 28, 1).
    picture = as_square(row)
    takes_one_channel = len(wanted) == 3 and 1 in (wanted[0], wanted[-1])
    if picture is not None and (None not in wanted or takes_one_channel):
        shape = aligned(picture, wanted)
        if shape is not None:
            return Reshaping(step.reshaped(shape), "a square one-channel picture")

    # (32, 32, 3) becomes (3, 32, 32), or the reverse.
    return _move_channels(step, wanted, layer)


def _move_channels(step: Step, wanted: Shape, layer: LayerKind | None) -> Reshaping | None:
    row = step.shape
    if len(row) < 2:
        return None
    last = len(row) - 1
    moves = []
    for source, destination, how in ((last, 0, "channels first"), (0, last, "channels last")):
        moved = step.moved(source, destination)
        if _are_channels(row, source, wanted, layer) and _matches(moved.shape, wanted):
            moves.append(Reshaping(moved, how))
    if len(moves) == 2 and len(row) > 2:
        return None  # two readings; with only two axes, both moves are the same transposition
    return moves[0] if moves else None


def _are_channels(row: Row, axis: int, wanted: Shape, layer: LayerKind | None) -> bool:
    if layer == "convolution":
        return True
    size = row[axis]
    shortest_other = min(row[:axis] + row[axis + 1 :])
    if len(row) > 2:
        return size <= _MOST_COLOURS or size < shortest_other
    # Two axes may also be a picture on its side, or a sequence with the wrong number of features.
    model_fixes_it = None not in wanted or (layer != "recurrent" and wanted[1 - axis] == size)
    is_short = size <= _MOST_SIGNALS or size * _STEPS_A_SIGNAL <= shortest_other
    return model_fixes_it and is_short and size < shortest_other


def _matches(row: Row, wanted: Shape) -> bool:
    if len(row) != len(wanted):
        return False
    return all(want is None or want == size for size, want in zip(row, wanted, strict=True))


def squeezed(row: Row) -> Row:
    """The row without its axes of length 1."""
    return tuple(size for size in row if size != 1)


def aligned(row: Row, wanted: Shape) -> Row | None:
    """The row with axes of length 1 added or dropped so that it matches. A free axis is never invented."""
    if _matches(row, wanted):
        return row
    if not _matches(squeezed(row), tuple(size for size in wanted if size != 1)):
        return None
    sizes = iter(squeezed(row))
    return tuple(1 if size == 1 else next(sizes) for size in wanted)


def as_square(row: Row) -> Row | None:
    """A flat row as a square picture."""
    side = math.isqrt(math.prod(row))
    if len(squeezed(row)) == 1 and side * side == math.prod(row):
        return (side, side)
    return None


# Why any other shape is refused.


class _WrongShape:
    """Finds the likeliest reason why a field's rows cannot have the model's input shape, and its fix."""

    def __init__(self, field: Field, model_input: ModelInput, data: DataSignature) -> None:
        assert model_input.shape is not None
        self.field = field
        self.model_input = model_input
        self.data = data
        self.input_shape = model_input.shape
        self.row = field.shape
        self.wanted = model_input.shape[1:]
        self.known = tuple(size for size in self.wanted if size is not None)
        self.values = math.prod(self.row)
        self.is_flat = len(squeezed(self.row)) <= 1

    def explain(self) -> Finding:
        """The first explanation that applies. Each method below is one, and gives None if it does not."""
        return (
            self._no_batch_axis()
            or self._row_count_in_shape()
            or self._table_for_sequences()
            or self._batch_size_in_shape()
            or self._axes_in_another_order()
            or self._two_readings()
            or self._flat_sequences()
            or self._other_colours()
            or self._flat_pictures()
            or self._other_features()
            or self._other_number_of_values()
        )

    def _no_batch_axis(self) -> Finding | None:
        """Rows of (28, 28) for the input (28, 28)."""
        if self.input_shape[0] is None or aligned(self.row, self.input_shape) is None:
            return None
        return Finding.of(
            f"{self._both_shapes()}, which lacks the batch axis", self._declare(self.input_shape)
        )

    def _row_count_in_shape(self) -> Finding | None:
        """500 rows of (10,) for the input (None, 500, 10), or for (None, 32, 500, 10)."""
        key, rows = self.field.key, self.data.rows
        whole = (rows, *self.row)
        if rows <= 1 or None in self.wanted:
            return None
        if aligned(whole, self.wanted) is not None:
            sample, batch_size_too, also = self.wanted, "", ""
            if len(self.row) == 1:
                also = f"; if they are steps in time, `data.windows({rows})`"
        elif aligned(whole, self.wanted[1:]) is not None:
            sample = self.wanted[1:]
            batch_size_too = f"{self._looks_like_batch_size()}, and "
            also = f" and {self._declare(sample)}"
        else:
            return None
        as_rows = sample[1:] if sample[0] == rows else self.row
        return self._finding(
            f"{batch_size_too}the {rows} is the row count. {key}, of shape {whole}, has two "
            f"readings: {rows} samples of shape {self.row}, or one sample without its batch axis",
            f"for {rows} samples, each with a label, {self._declare(as_rows)}; "
            f"for one sample, `{key} = {key}[None]`{also}",
        )

    def _table_for_sequences(self) -> Finding | None:
        """Rows of (10,) for the input (None, 30, 10)."""
        if not self.is_flat or len(self.wanted) != 2 or self.wanted[1] != self.values:
            return None
        steps = self.wanted[0]
        fix = f"cut the rows into windows, `data.windows({steps or _TYPICAL_WINDOW})`"
        if steps and self.model_input.layer != "recurrent":
            likely = "is" if steps == self.data.batch_size else "may be"
            without_it = self._declare(self.wanted[1:])
            fix += f"; the {steps} {likely} the batch size, and if it was meant so, {without_it}"
        return self._finding("the model reads sequences of steps, and a table's row is one step", fix)

    def _batch_size_in_shape(self) -> Finding | None:
        """Rows of (28, 28) for the input (None, 32, 28, 28)."""
        if len(self.wanted) < 2 or not self.wanted[0] or self.values <= 1:
            return None
        first, rest = self.wanted[0], self.wanted[1:]
        if None in rest or reshape(Step(self.field.dtype, self.row), rest) is None:
            return None
        if first == 3 and len(rest) == 2 and len(squeezed(self.row)) == 2:
            return None  # more likely grey pictures for a model that takes colour
        fix = f"{self._declare(rest)}; if it is a number of steps, `data.windows({first})`"
        return self._finding(self._looks_like_batch_size(), fix)

    def _axes_in_another_order(self) -> Finding | None:
        """Rows of (20, 30, 40) for the input (None, 30, 20, 40)."""
        if None in self.wanted or sorted(self.row) != sorted(self.known):
            return None
        unused = list(range(len(self.row)))
        order = [0]  # the batch axis stays first
        for size in self.known:
            axis = next(axis for axis in unused if self.row[axis] == size)
            unused.remove(axis)
            order.append(axis + 1)
        key = self.field.key
        return self._change_either(
            "the axes are in another order", f"`{key} = {key}.transpose{tuple(order)}`"
        )

    def _two_readings(self) -> Finding | None:
        """Rows of (3072,) for the input (None, 32, 32, 3)."""
        sizes = self.known
        if None in self.wanted or math.prod(sizes) != self.values:
            return None
        fix = Fix("say how a row is laid out: ", load_with(shape=sizes))
        if len(sizes) == 3 and 1 < min(sizes[0], sizes[-1]) <= _MOST_COLOURS:
            if sizes[0] < sizes[-1]:
                fix = Fix(fix, ", or ", load_with(shape=(*sizes[1:], sizes[0])), " if it goes pixel by pixel")
            else:
                fix = Fix(
                    fix, ", or ", load_with(shape=(sizes[-1], *sizes[:-1])), " if it goes plane by plane"
                )
        return self._change_either(
            f"both hold {self.values} values, but the reshape has more than one reading", fix
        )

    def _flat_sequences(self) -> Finding | None:
        """Rows of (120,) for the input (None, None, 6)."""
        if not self.is_flat or len(self.wanted) != 2:
            return None
        steps, features = self.wanted
        if steps is not None or not features or self.values % features:
            return None
        fix = Fix(
            "say how a row is laid out: ",
            load_with(shape=(self.values // features, features)),
            f"; for a table of steps, `data.windows({_TYPICAL_WINDOW})` "
            f"and a model for {self.values} features",
        )
        cause = f"the model reads sequences of {features} features, and a row has {self.values} values"
        return self._change_either(cause, fix)

    def _other_colours(self) -> Finding | None:
        """Rows of (32, 32, 4) for the input (None, 32, 32, 3)."""
        channels = _differing_channels(self.row, self.wanted)
        if channels is None:
            return None
        key = self.field.key
        have, want, axis = channels
        fix = None
        if have == 1:
            pictures = f"{key}.reshape{(-1, *self.row, 1)}" if len(self.row) == 2 else key
            fix = f"`{key} = np.repeat({pictures}, {want}, axis={axis})`"
        elif want == 1:
            fix = f"`{key} = {key}.mean(axis={axis}, keepdims=True)`"
        elif have == 4 and want == 3:
            fix = f"drop the alpha channel, `{key} = {key}.take([0, 1, 2], axis={axis})`"
        cause = f"the pictures have {have} colour {plural('channel', have)}, and the model takes {want}"
        return self._change_either(cause, fix)

    def _flat_pictures(self) -> Finding | None:
        """Rows of (3072,) for the input (None, None, None, 3)."""
        if not self.is_flat or len(self.wanted) != 3 or None not in self.wanted:
            return None
        fix = Fix.described(
            "`load(..., shape=(height, width, channels))`, or `shape=(channels, height, width)` for planes",
            {"shape": ...},
        )
        return self._change_either(
            "the model takes pictures, and a flat row does not say how it is laid out", fix
        )

    def _other_features(self) -> Finding | None:
        """Rows of (30, 5) for the input (None, None, 6)."""
        if None not in self.wanted:
            return None
        fix = None
        if self.is_flat and len(self.wanted) == 2:
            fix = f"cut the rows into windows, `data.windows({_TYPICAL_WINDOW})`"
        return self._change_either("the number of features or channels differs", fix)

    def _other_number_of_values(self) -> Finding:
        """Rows of (11,) for the input (None, 10), and whatever else is left."""
        have, want = self.values, math.prod(self.known)
        cause = f"a row has {have} values (features), and the model takes {want}"
        fix = None
        if have == 3 * want or want == 3 * have:
            cause += "; a factor of 3 suggests colour pictures (3 channels) on one side and grey on the other"
        elif len(self.row) == len(self.wanted) == 3:
            cause += "; the pictures differ in size, so resize them"
        elif self.is_flat and have == want + 1:
            cause += "; the label or an id column may still be among them"
            fix = self._drop_first_or_last()
        elif self.is_flat and len(self.known) == 2:
            steps, features = self.known
            cause += (
                f"; if the rows are steps in time, it needs `data.windows({steps})` and {features} features"
            )
        return self._change_either(cause, fix)

    def _drop_first_or_last(self) -> str | None:
        key, names = self.field.key, self.field.names
        if not names:
            return f"`{key} = {key}[:, 1:]` or `{key} = {key}[:, :-1]`"
        if "=" in names[0] or "=" in names[-1]:
            return None  # a one-hot value is named "column=value", which no option takes
        return Fix(load_with(drop=[names[0]]), " or ", load_with(label=names[-1]))

    def _change_either(self, cause: str, change_data: str | None) -> Finding:
        """A finding whose fix is to change the data, if there is a way, or else the model."""
        change_model = self._declare(self.row or (1,))
        if change_data is None:
            return self._finding(cause, change_model)
        return self._finding(cause, Fix(change_data, ", or ", change_model))

    def _finding(self, cause: str, fix: str) -> Finding:
        return Finding.of(f"{self._both_shapes()}: {cause}", fix)

    def _both_shapes(self) -> str:
        return f"{self.field.key} has rows of shape {self.row}, but the model's input is {self.input_shape}"

    def _looks_like_batch_size(self) -> str:
        return f"the {self.wanted[0]} looks like a batch size, which does not belong in the shape"

    def _declare(self, row: Shape) -> str:
        """The fix that makes the model take rows of this shape, in its own framework's words."""
        return self.model_input.declaration.format((None, *row))


def _differing_channels(row: Row, wanted: Shape) -> tuple[int, int, int] | None:
    """The data's channels, the model's and the data's channel axis, if only the channels differ."""
    if len(wanted) != 3 or len(row) not in (2, 3):
        return None
    picture = row if len(row) == 3 else (*row, 1)
    # Each of the two may have its channels last or first.
    for have, sides, axis in ((picture[-1], picture[:-1], -1), (picture[0], picture[1:], 1)):
        for want, wanted_sides in ((wanted[-1], wanted[:-1]), (wanted[0], wanted[1:])):
            if not want or have == want or max(have, want) > _MOST_COLOURS:
                continue
            if aligned(sides, wanted_sides) == sides:
                return have, want, axis
    return None
