"""Why a row's shape cannot be the model's input shape: the likeliest cause, and its fix."""

import math

from nextbatch.contract.plan import Step
from nextbatch.contract.report import Finding
from nextbatch.contract.reshaping import MOST_COLOURS, Row, aligned, reshape, squeezed
from nextbatch.contract.wants import Input, Shape
from nextbatch.core.schema import Field

TYPICAL_WINDOW = 30


def explain(field: Field, port: Input, shape: Shape, rows: int, batch_size: int | None) -> Finding:
    row, want = field.shape, shape[1:]
    found = f"{field.key} has rows of shape {row}, but the model's input is {shape}"

    def declare(sizes: Shape) -> str:
        return port.declaration.format((None, *sizes))

    def fits(have: Row, sizes: Shape) -> bool:
        return reshape(Step(field.dtype, have), sizes) is not None

    if shape[0] is not None and aligned(row, shape) is not None:
        return Finding.of(f"{found}, which lacks the batch axis", declare(shape))
    for extra in (0, 1):
        sample = want[extra:]
        if rows > 1 and None not in want and aligned((rows, *row), sample) is not None:
            as_rows = sample[sample.index(rows) + 1 :] if sample[0] == rows else row
            size = f"the {want[0]} looks like a batch size, which does not belong in the shape, and " * extra
            window = f"; if they are steps in time, `data.windows({rows})`" * (len(row) == 1 and not extra)
            return Finding.of(
                f"{found}: {size}the {rows} is the row count. {field.key}, of shape {(rows, *row)}, has two "
                f"readings: {rows} samples of shape {row}, or one sample without its batch axis",
                f"for {rows} samples, each with a label, {declare(as_rows)}; for one sample, "
                f"`{field.key} = {field.key}[None]`" + f" and {declare(sample)}" * extra + window,
            )
    if len(want) == 2 and len(squeezed(row)) <= 1 and want[1] == math.prod(row):
        fix = f"cut the rows into windows, `data.windows({want[0] or TYPICAL_WINDOW})`"
        if want[0] and port.layer != "recurrent":
            likely = "is" if want[0] == batch_size else "may be"
            fix += f"; the {want[0]} {likely} the batch size, and if it was meant so, {declare(want[1:])}"
        return Finding.of(f"{found}: the model reads sequences of steps, and a table's row is one step", fix)
    if len(want) > 1 and want[0] and None not in want[1:] and math.prod(row) > 1 and fits(row, want[1:]):
        is_colour = want[0] == 3 and len(squeezed(row)) == 2 and len(want) == 3
        if not is_colour:
            steps = f"; if it is a number of steps, `data.windows({want[0]})`"
            return Finding.of(
                f"{found}: the {want[0]} looks like a batch size, which does not belong in the shape",
                declare(want[1:]) + steps,
            )
    cause, fix = _other_sizes(field, want)
    return Finding.of(
        f"{found}: {cause}", f"{fix}, or {declare(row or (1,))}" if fix else declare(row or (1,))
    )


def _other_sizes(field: Field, want: Shape) -> tuple[str, str]:
    row, key, have = field.shape, field.key, math.prod(field.shape)
    known = tuple(size for size in want if size is not None)
    need, is_flat = math.prod(known), len(squeezed(row)) <= 1
    if len(known) == len(want) and need == have:
        if len(row) == len(want) and sorted(row) == sorted(known):
            left = list(range(len(row)))
            axes = [left.pop([row[axis] for axis in left].index(size)) + 1 for size in known]
            return "the axes are in another order", f"`{key} = {key}.transpose{(0, *axes)}`"
        fix = f"say how a row is laid out: `load(..., shape={known})`"
        if len(known) == 3 and 1 < min(known[0], known[-1]) <= MOST_COLOURS:
            planar = known[0] < known[-1]
            other = (*known[1:], known[0]) if planar else (known[-1], *known[:-1])
            order = "pixel by pixel" if planar else "plane by plane"
            fix += f", or `load(..., shape={other})` if it goes {order}"
        return f"both hold {have} values, but the reshape has more than one reading", fix
    if is_flat and len(want) == 2 and want[0] is None and want[1] and have % want[1] == 0:
        return (
            f"the model reads sequences of {want[1]} features, and a row has {have} values",
            f"say how a row is laid out: `load(..., shape={(have // want[1], want[1])})`; "
            f"for a table of steps, `data.windows({TYPICAL_WINDOW})` and a model for {have} features",
        )
    if channels := _channels(row, want):
        mine, its, axis = channels
        picture = f"{key}.reshape{(-1, *row, 1)}" if len(row) == 2 else key
        fix = f"`{key} = {key}.mean(axis={axis}, keepdims=True)`" if its == 1 else ""
        if mine == 1:
            fix = f"`{key} = np.repeat({picture}, {its}, axis={axis})`"
        elif (mine, its) == (4, 3):
            fix = f"drop the alpha channel, `{key} = {key}.take([0, 1, 2], axis={axis})`"
        return f"the pictures have {mine} colour channel{'s' * (mine > 1)}, and the model takes {its}", fix
    if is_flat and len(want) == 3 and len(known) < 3:
        return (
            "the model takes pictures, and a flat row does not say how it is laid out",
            "`load(..., shape=(height, width, channels))`, or `shape=(channels, height, width)` for planes",
        )
    if len(known) < len(want):
        fix = (
            f"cut the rows into windows, `data.windows({TYPICAL_WINDOW})`"
            if is_flat and len(want) == 2
            else ""
        )
        return "the number of features or channels differs", fix
    cause, fix = f"a row has {have} values (features), and the model takes {need}", ""
    if have == 3 * need or need == 3 * have:
        cause += "; a factor of 3 suggests colour pictures (3 channels) on one side and grey on the other"
    elif len(row) == len(want) == 3:
        cause += "; the pictures differ in size, so resize them"
    elif is_flat and have == need + 1:
        cause += "; the label or an id column may still be among them"
        fix = f"`{key} = {key}[:, 1:]` or `{key} = {key}[:, :-1]`"
        if field.names:
            first, last = field.names[0], field.names[-1]
            is_one_hot = "=" in first + last  # named "column=value", which no option takes
            fix = "" if is_one_hot else f"`load(..., drop=[{first!r}])` or `load(..., label={last!r})`"
    elif is_flat and len(known) == 2:
        cause += (
            f"; if the rows are steps in time, it needs `data.windows({known[0]})` and {known[1]} features"
        )
    return cause, fix


def _channels(row: Row, want: Shape) -> tuple[int, int, int] | None:
    """The data's channels, the model's and the data's channel axis, if only the channels differ."""
    if len(want) != 3 or len(row) not in (2, 3):
        return None
    picture = row if len(row) == 3 else (*row, 1)
    for mine, sides, axis in ((picture[-1], picture[:-1], -1), (picture[0], picture[1:], 1)):
        for its, wanted in ((want[-1], want[:-1]), (want[0], want[1:])):
            if its and mine != its and max(mine, its) <= MOST_COLOURS and aligned(sides, wanted) == sides:
                return mine, its, axis
    return None
