"""The rules for x's shape: the changes that have one right reading, and why any other shape is refused."""

import math

from nextbatch.contract.adaptation import Step
from nextbatch.contract.report import Finding, ReportBuilder, load_with
from nextbatch.contract.signatures import ModelInput, Shape
from nextbatch.core.errors import Fix
from nextbatch.core.schema import Field

Row = tuple[int, ...]

MOST_COLOURS = 4
MOST_SIGNALS = 16


def matches(row: Row, want: Shape) -> bool:
    return len(row) == len(want) and all(size in (None, have) for have, size in zip(row, want, strict=True))


def squeezed(row: Row) -> Row:
    return tuple(size for size in row if size != 1)


def aligned(row: Row, want: Shape) -> Row | None:
    """The row with axes of length 1 added or dropped so that it matches. A free axis is never invented."""
    if matches(row, want):
        return row
    if not matches(squeezed(row), tuple(size for size in want if size != 1)):
        return None
    sizes = iter(squeezed(row))
    return tuple(1 if size == 1 else next(sizes) for size in want)


def square(row: Row) -> Row | None:
    """A flat row as a square picture."""
    side = math.isqrt(math.prod(row))
    return (side, side) if len(squeezed(row)) == 1 and side * side == math.prod(row) else None


def reshape(step: Step, want: Shape, layer: str | None = None) -> tuple[Step, str] | None:
    """The step that also gives rows the wanted shape, and what it does; None if no one reading does."""
    row = step.shape
    if (shape := aligned(row, want)) is not None:
        return step.reshaped(shape), "axes of length 1"
    flat = (math.prod(row),)
    if len(squeezed(row)) > 1 and None not in want and (shape := aligned(flat, want)) is not None:
        # (T, F) as (T * F, 1) would pass features off as steps in time.
        return (step.reshaped(shape), "flattened") if shape[-1] != 1 or len(want) == 1 else None
    picture = square(row)
    is_picture = None not in want or (len(want) == 3 and 1 in (want[0], want[-1]))
    if picture and is_picture and (shape := aligned(picture, want)) is not None:
        return step.reshaped(shape), "a square one-channel picture"
    last = len(row) - 1
    moves = [
        (step.moved(source, last - source), name)
        for source, name in ((last, "channels first"), (0, "channels last"))
        if last > 0 and _are_channels(row, source, want, layer)
    ]
    moves = [(moved, name) for moved, name in moves if matches(moved.shape, want)]
    return moves[0] if len(moves) == 1 or (moves and last == 1) else None


def _are_channels(row: Row, axis: int, want: Shape, layer: str | None) -> bool:
    if layer == "convolution":
        return True
    size, others = row[axis], min(row[:axis] + row[axis + 1 :])
    if len(row) > 2:
        return size <= MOST_COLOURS or size < others
    # Two axes may also be a picture on its side, or a sequence with the wrong number of features.
    is_pinned = None not in want or (layer != "recurrent" and want[1 - axis] == size)
    return is_pinned and size < others and (size <= MOST_SIGNALS or size * 4 <= others)


def candidate_shapes(row: Row, channels_first: bool) -> list[tuple[Row, bool]]:
    """Shapes to try on a model that declares none, likeliest first.

    With each comes whether it makes sense only for a convolution or a recurrent layer: a dense layer takes
    some of these too, and computes nonsense.
    """
    core = squeezed(row)

    def with_channel(shape: Row) -> list[Row]:
        return [(1, *shape), (*shape, 1)][:: 1 if channels_first else -1]

    plain = [row, core or (1,), core, (math.prod(row),)]
    spatial = with_channel(core) if core else []
    if picture := square(row):
        spatial += with_channel(picture)
    if len(row) > 1:
        spatial += [(row[-1], *row[:-1]), (*row[1:], row[0])][:: 1 if channels_first else -1]
    return [(shape, shape not in plain) for shape in dict.fromkeys(plain + spatial)]


TYPICAL_WINDOW = 30


def fit_shape(
    field: Field, port: ModelInput, rows: int, batch_size: int | None, report: ReportBuilder
) -> Step:
    step = Step(field.dtype, field.shape)
    if port.shape is None:
        return step
    found = reshape(step, port.shape[1:], port.layer)
    if found is None:
        report.problems.append(explain(field, port, port.shape, rows, batch_size))
        return step
    if found[0].changes:
        report.adapted(f"{field.key}: rows of shape {field.shape} become {found[0].shape} ({found[1]})")
    return found[0]


def check_batch_size(
    port: ModelInput, rows: int, size: int | None, is_short: bool, report: ReportBuilder
) -> None:
    """`size` is None when no batches have been asked for yet, so that nothing is proven."""
    if not port.shape or (fixed := port.shape[0]) is None:
        return
    cause = f"the model's input {port.shape} fixes the batch size at {fixed}"
    free = f"free the batch axis: {port.declaration.format((None, *port.shape[1:]))}"
    fix = f"`batches({fixed}, drop_last=True)`, or {free}" if fixed <= rows else free
    if size is None:
        if rows % fixed:
            report.note(f"{cause}, and {rows} rows leave a short batch of {rows % fixed}", fix)
        elif rows == fixed:
            report.note(f"{cause}, which is the row count; no other batch would fit", free)
    elif size != fixed and fixed == rows:
        report.refuse(f"{cause}, which is the row count, but the batches have {size} rows", free)
    elif size != fixed:
        report.refuse(f"{cause}, but the batches have {size} rows", fix)
    elif is_short:
        report.refuse(f"{cause}, but {rows} rows leave a short last batch", fix)


def explain(field: Field, port: ModelInput, shape: Shape, rows: int, batch_size: int | None) -> Finding:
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
        f"{found}: {cause}", Fix(fix, ", or ", declare(row or (1,))) if fix else declare(row or (1,))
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
        fix: str = Fix("say how a row is laid out: ", load_with(shape=known))
        if len(known) == 3 and 1 < min(known[0], known[-1]) <= MOST_COLOURS:
            planar = known[0] < known[-1]
            other = (*known[1:], known[0]) if planar else (known[-1], *known[:-1])
            order = "pixel by pixel" if planar else "plane by plane"
            fix = Fix(fix, ", or ", load_with(shape=other), f" if it goes {order}")
        return f"both hold {have} values, but the reshape has more than one reading", fix
    if is_flat and len(want) == 2 and want[0] is None and want[1] and have % want[1] == 0:
        return (
            f"the model reads sequences of {want[1]} features, and a row has {have} values",
            Fix(
                "say how a row is laid out: ",
                load_with(shape=(have // want[1], want[1])),
                f"; for a table of steps, `data.windows({TYPICAL_WINDOW})` and a model for {have} features",
            ),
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
            Fix.described(
                "`load(..., shape=(height, width, channels))`, "
                "or `shape=(channels, height, width)` for planes",
                {"shape": ...},
            ),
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
            fix = "" if is_one_hot else Fix(load_with(drop=[first]), " or ", load_with(label=last))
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
