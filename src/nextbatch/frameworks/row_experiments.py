"""Where a batch's rows are in a model's outputs, and whether one row's output depends on another row.

The second is found by changing one row and watching the others. That catches a forgotten `batch_first`, a
`dim=0` and a wrong reshape alike, in any framework.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nextbatch.core.trees import Array, leaves
from nextbatch.frameworks.trials import Reading, Runner, Trial

# A movement counts if it is above the rounding of the largest output, and not lost beside the row's own.
_ROUNDING = 1e-5
_COARSE_ROUNDING = 2e-2  # bfloat16 has 8 bits
_FAINT = 1e-4
_CALM = 10  # inputs up to this size leave an untrained layer responsive
# A mean or a variance over the batch is nearly the same for 4 copies of it as for 8; a sum or softmax is not.
_COPIES = 4
_NEARLY = 0.03  # of how far the rows' outputs lie apart; dividing by n - 1 accounts for a third of that

Mixing = Literal[
    "none",
    "statistics",  # through a mean or the like over the batch, which some models do on purpose
    "mixed",
    "lost",  # no axis of the output follows the number of rows
    "unknown",
]


class RowAxis(NamedTuple):
    """The axis of an output along which the rows lie."""

    axis: int
    each: int  # its entries for one row: 2 for two views of it, or as many as it has steps


@dataclass
class RowFindings:
    mixing: Mixing
    axes: list[RowAxis | None]  # for each output; None where it has no such axis, or several
    cuts_rows: bool = False  # a row's several entries are neighbours, as `reshape(-1, n)` leaves them
    is_uneven: bool = False  # the first output grows along axis 0, but not by whole entries for each row


def examine_rows(runner: Runner, readings: list[Reading], trial: Trial, *, is_fixed: bool) -> RowFindings:
    """`trial` is the run on the sample. `is_fixed` says that the model takes no other number of rows."""
    shapes = [output.shape for output in leaves(trial.outputs)]
    following = _axes_that_follow(runner, readings, shapes, is_fixed)
    axes: list[RowAxis | None] = []
    for shape, found in zip(shapes, following, strict=True):
        each, left_over = 0, 0
        if shape and len(found) == 1:
            each, left_over = divmod(shape[found[0]] or 0, runner.rows)
        axes.append(RowAxis(found[0], each) if each and not left_over else None)
    # One value, such as a loss that the model computes itself, has no rows to keep apart.
    has_several_values = len(shapes) == 1 and any(size != 1 for size in shapes[0] or ())
    if has_several_values and not following[0] and runner.rows > 1:
        return RowFindings("lost", axes)
    findings = RowFindings("unknown", axes, is_uneven=following[:1] == [[0]] and axes[0] is None)
    if not any(axes):
        return findings
    batch = [rows[np.arange(runner.rows) % len(rows)] for rows in runner.sample]
    with suppress(Exception):  # the values are out of reach, or the changed row is refused
        calmer = _calmer(batch, readings)
        if calmer is not None:
            _change_one_row(runner, readings, calmer, runner.attempt(readings, calmer), findings)
        # Scaled down, ids all become 0, and a model that scales x itself sees next to nothing.
        if findings.mixing == "unknown":
            _change_one_row(runner, readings, batch, trial, findings)
    return findings


def _calmer(batch: list[Array], readings: list[Reading]) -> list[Array] | None:
    """The batch with its large floats scaled down, since they saturate gates and so hide what flows."""
    calmer, has_changed = [], False
    for rows, reading in zip(batch, readings, strict=True):
        largest = float(np.abs(rows.astype(np.float64)).max())
        is_large = reading.dtype.kind == "f" and largest > _CALM
        calmer.append(rows / largest if is_large else rows)
        has_changed = has_changed or is_large
    return calmer if has_changed else None


def _axes_that_follow(
    runner: Runner, readings: list[Reading], shapes: list[tuple[int | None, ...] | None], is_fixed: bool
) -> list[list[int]]:
    """For each output, the axes whose length changes with the number of rows."""
    by_length = [[axis for axis, size in enumerate(shape or ()) if size == runner.rows] for shape in shapes]
    is_plain = all(found == [0] or not shape for found, shape in zip(by_length, shapes, strict=True))
    if is_plain or is_fixed:
        return [found[:1] for found in by_length]
    try:
        # Twice the rows, since a model may work on pairs of them.
        larger = leaves(runner.attempt(readings, rows=2 * runner.rows).outputs)
        following = []
        for shape, other in zip(shapes, larger, strict=True):
            pairs = zip(shape or (), other.shape or (), strict=True)
            following.append([axis for axis, (before, after) in enumerate(pairs) if before != after])
    except Exception:
        return [found[:1] for found in by_length]
    return following


def _change_one_row(
    runner: Runner, readings: list[Reading], batch: list[Array], trial: Trial, findings: RowFindings
) -> None:
    middle = runner.rows // 2
    before = trial.values()
    after = runner.attempt(readings, _with_another_row(batch, middle)).values()
    rounding = _COARSE_ROUNDING if trial.is_coarse else _ROUNDING
    for position, (old, new, row_axis) in enumerate(zip(before, after, findings.axes, strict=True)):
        if old is None or new is None or row_axis is None or old.shape != new.shape:
            continue
        moves = _movement(old, new, row_axis.axis)
        size = np.abs(old[np.isfinite(old)]).max(initial=0)
        # The changed row's entries are neighbours, or come once in each round of all the rows.
        entries = np.arange(len(moves))
        in_runs, in_turn = entries // row_axis.each == middle, entries % runner.rows == middle
        moved = moves > 0
        if moved[~in_runs].any() and moved[~in_turn].any():
            moved = moves > max(rounding * size, _FAINT * moves.max())
        if not moved.any():
            continue
        if not moved[~in_turn].any():
            findings.mixing = "none"
        elif not moved[~in_runs].any():
            findings.mixing = "none"
            findings.cuts_rows = True
        elif trial.is_random and trial.culprit is None:
            # Samplers such as Gamma and Poisson draw until they accept, which shifts the later rows' draws.
            findings.mixing = "unknown"
            return
        else:
            findings.mixing = _kind_of_mixing(runner, readings, batch, old, position, row_axis)
            return


def _with_another_row(batch: list[Array], row: int) -> list[Array]:
    """The batch with one row changed in every array, to values that the data has if it can be."""
    arrays = []
    for rows in batch:
        changed = rows.copy()
        other = next((each for each in rows if not np.array_equal(each, rows[row])), None)
        if other is not None:
            changed[row] = other
        elif rows.dtype.kind == "f":
            changed[row] += 1
        elif len(batch) == 1:  # beside other arrays it may be a mask or a length, which must stay valid
            changed[row] = rows[row] == 0
        arrays.append(changed)
    return arrays


def _movement(old: Array, new: Array, axis: int) -> Array:
    """For each entry along the axis, the most that one of its values moved."""
    with np.errstate(invalid="ignore"):
        moves = new - old
    np.abs(moves, out=moves)  # in place, since a language model's output is large
    moves[~np.isfinite(moves)] = 0
    largest: Array = np.moveaxis(moves, axis, 0).reshape(old.shape[axis], -1).max(axis=1)
    return largest


def _kind_of_mixing(
    runner: Runner, readings: list[Reading], batch: list[Array], old: Array, position: int, row_axis: RowAxis
) -> Mixing:
    """Other rows have moved. That proves nothing of a model that draws random numbers of its own."""
    again = runner.attempt(readings, batch).values()[position]
    if again is None or not np.allclose(again, old, rtol=_ROUNDING, equal_nan=True):
        return "unknown"
    if row_axis.each > 1:
        return "mixed"
    copies = []
    for count in (_COPIES, 2 * _COPIES):
        try:
            values = runner.attempt(readings, batch, rows=count * runner.rows).values()[position]
        except Exception:
            return "mixed"
        assert values is not None
        if values.shape[row_axis.axis] != count * runner.rows:
            return "lost"  # the axis only happened to be as long as the trial has rows
        by_row = np.moveaxis(values, row_axis.axis, 0)
        copies += [by_row[: runner.rows], by_row[-runner.rows :]]
    # A statistic cannot tell the copies of a row apart, nor how many there are.
    apart = np.ptp(copies[0], axis=0).max()
    is_statistic = np.ptp(np.stack(copies), axis=0).max() <= _NEARLY * apart
    return "statistics" if is_statistic else "mixed"
