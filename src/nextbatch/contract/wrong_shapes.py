"""Why x cannot have the model's input shape, and what to do about it.

`row` and `wanted` are as in reshaping.py.
"""

import math

from nextbatch.contract.adaptation import Step
from nextbatch.contract.report import Finding, load_with
from nextbatch.contract.reshaping import MOST_COLOURS, aligned, as_square, reshape, squeezed
from nextbatch.contract.signatures import DataSignature, ModelInput, Row, Shape
from nextbatch.core.errors import Fix, plural
from nextbatch.core.field import Field

_TYPICAL_WINDOW = 30  # only for the example in a fix


class WrongShape:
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
            or self._time_as_features()
            or self._row_count_in_shape()
            or self._table_on_its_side()
            or self._table_for_sequences()
            or self._batch_size_in_shape()
            or self._axes_in_another_order()
            or self._two_readings()
            or self._flat_sequences()
            or self._other_pictures()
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

    def _time_as_features(self) -> Finding | None:
        """Windows of (24, 3) for a recurrent layer of 24 features."""
        if not self.field.is_windows or self.model_input.channel_axis != -1 or len(self.wanted) != 2:
            return None
        if self.wanted[-1] != self.row[0]:
            return None
        cause = f"the {self.row[0]} is the window's number of steps, but the model takes it for the features"
        return self._change_either(cause, None)

    def _table_on_its_side(self) -> Finding | None:
        """50 rows of (6,) for the input (None, 50), as genes by samples are."""
        rows, key = self.data.rows, self.field.key
        if len(self.row) != 1 or rows == 1 or self.wanted != (rows,):
            return None
        return self._change_either(
            f"the model takes {rows} values, which is the row count, so the table may be the wrong way round",
            f"if each of its {self.values} columns is a sample, transpose it, `{key} = {key}.T`",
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
        if len(sizes) == 3 and 1 < min(sizes[0], sizes[-1]) <= MOST_COLOURS:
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

    def _other_pictures(self) -> Finding | None:
        """Picture files of (32, 32, 1) for the input (None, 64, 64, 3)."""
        if not self.field.is_decoded_picture or self.field.is_windows or len(self.wanted) != 3:
            return None
        if None in self.wanted or min(self.known[0], self.known[2]) > MOST_COLOURS:
            return None
        return self._change_either("the pictures differ in size or in colours", load_with(shape=self.known))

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
        declaration, axes = self.model_input.declaration, self.model_input.axes
        if axes is None or None in row or "{" not in declaration:
            return declaration.format((None, *row))
        builds = self.model_input.builds
        for shape in _with_axes(tuple(filter(None, row)), axes, self.model_input.channel_axis):
            if builds is None or builds(shape):
                return declaration.format((None, *shape))
        return (
            f"start the model with layers for rows of shape {row}: "
            f"its present ones, which need {axes} {'axis' if axes == 1 else 'axes'}, cannot be built for them"
        )


def _with_axes(row: Row, axes: int, channel_axis: int | None) -> list[Row]:
    """The shapes with that many axes to which such rows are adapted, the likeliest first."""
    if len(row) == axes:
        return [row]
    if axes == 1:
        return [(math.prod(row),)]
    shapes = []
    square = as_square(row) if axes == 3 else None
    for sides in (square, squeezed(row)):
        if sides is not None and len(sides) < axes:
            sides = (1,) * (axes - 1 - len(sides)) + sides
            shapes.append((1, *sides) if channel_axis == 0 else (*sides, 1))
    if len(squeezed(row)) == axes:
        shapes.append(squeezed(row))
    return shapes


def _differing_channels(row: Row, wanted: Shape) -> tuple[int, int, int] | None:
    """The data's channels, the model's and the data's channel axis, if only the channels differ."""
    if len(wanted) != 3 or len(row) not in (2, 3):
        return None
    picture = row if len(row) == 3 else (*row, 1)
    # Each of the two may have its channels last or first.
    for have, sides, axis in ((picture[-1], picture[:-1], -1), (picture[0], picture[1:], 1)):
        for want, wanted_sides in ((wanted[-1], wanted[:-1]), (wanted[0], wanted[1:])):
            if not want or have == want or max(have, want) > MOST_COLOURS:
                continue
            if aligned(sides, wanted_sides) == sides:
                return have, want, axis
    return None
