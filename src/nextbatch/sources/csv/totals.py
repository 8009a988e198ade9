"""Lines that are as wide as the table, and so pass the scan: a row of totals, or a note with empty cells.

Totals are known by their sums. A sum outweighs the rows just above it, so a look at the last few rows clears
nearly every file, however large. A sum can also come about by chance, and `_chance` says how easily.
Totals in the first row are found in the same way, with the file turned upside down. Subtotals show in
the first rows, as one sum after the other.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nextbatch.cells import quantities
from nextbatch.core.counting import pieces
from nextbatch.core.errors import DataError, Fix, listed, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.schema import WIDE_CELLS
from nextbatch.core.trees import Array
from nextbatch.sources.csv import faults, footers, separators
from nextbatch.sources.csv.csv_source import CsvSource
from nextbatch.sources.csv.footers import FileEnd, Footer, Label
from nextbatch.sources.csv.records import split_cells

_TAIL_ROWS = 24  # an ordinary value hardly ever stands out from twenty others
_WIDE_TAIL_ROWS = 6  # fewer suffice where many columns have to agree
_LAST_ROWS = 3  # that may be the totals, since a mean or a count may follow them
_HEAD_ROWS = 400  # in which two subtotals have to lie
_REPORT_BYTES = 8 << 20  # up to here, files are scanned again for sums in the columns that are left out
_SMALL_SOURCE = 10_000  # cells, which are read about as quickly as a few rows
_CELLS_PER_SUM = 20  # a row with fewer sums than one in so many of its numbers is a row
_MOST_ROUNDING = 0.01  # the share of a total by which it may miss the sum
_FLOAT_ROUNDING = 1e-6  # of a sum that was taken in float32
_EXACT = 1e-12  # the share of a sum that float64 may lose
_FEWEST_PLAIN_TERMS = 3  # a number is often the sum of two others, as in 1, 2, 3
_MOST_DECIMALS = 6
_DOUBT_PER_OTHER_NUMBER = 10  # each number that is no sum makes a sum by chance so much more likely
_MOST_DOUBTED_SUMS = 3  # further sums are no chance, however many other numbers there are

# A row is refused if its sums are less likely than this to be chance. A label is evidence of its own.
_MOST_CHANCE: dict[Label, float] = {"unlike its column": 0.02, "new word": 0.005, "none": 0.0001}


class _Sums(NamedTuple):
    """Of each column, over the rows above some row."""

    total: Array
    magnitude: Array  # the sum without signs
    largest: Array  # the largest value without its sign
    terms: Array  # how many values are not zero

    def of(self, columns: Array | int) -> "_Sums":
        return _Sums(*(part[columns] for part in self))


class _Tail(NamedTuple):
    """The last rows of a file whose very last ones are in doubt."""

    file: int  # its number
    rows: range  # all of the file's, as the source numbers them; backwards for a file that is upside down
    values: Array
    possible_sums: Array  # bool, for each of the very last rows from the bottom up, and each column
    may_be_note: bool


class _Match(NamedTuple):
    """The columns in which a row is the sum of all above it."""

    names: list[str]
    chance: float  # that a real row would be so
    is_plain: bool  # at least half of its numbers are exact sums of several positive ones


class _Finding(NamedTuple):
    end: FileEnd
    rows_below: int
    what: str  # continues the line's text


def refuse_totals_and_notes(source: CsvSource, ends: Sequence[FileEnd], options: ReadOptions) -> None:
    """Raise a Footer if a file ends with totals or a note, and a DataError if totals come first."""
    if options.skipfooter == 0:
        return
    columns = _NumberColumns(source)
    may_hold_sum = columns.may_hold_sum()
    if may_hold_sum or columns.may_leave_room_for_note():
        _refuse_last_rows(columns, ends, options)
    if may_hold_sum and columns.may_have_label():
        _refuse_first_row(columns, ends, options)
    if columns.may_have_label() and source.schema.cells < WIDE_CELLS:
        _refuse_subtotals(columns, options)
    wider = _with_unread_sums(source, ends, options)
    if wider is not None:
        _refuse_last_rows(_NumberColumns(wider), ends, options)


def _refuse_last_rows(columns: "_NumberColumns", ends: Sequence[FileEnd], options: ReadOptions) -> None:
    findings: list[_Finding] = []
    with_sums: set[FileEnd] = set()
    for tail in _tails_in_doubt(columns):
        end = ends[tail.file]
        notes = end.count_notes(len(tail.rows)) if tail.may_be_note else 0
        if notes:
            findings.append(_Finding(end, notes - 1, "is a note below the rows"))
        for rows_below in np.flatnonzero(tail.possible_sums.any(axis=1)).tolist():
            match = _summed_columns(columns, tail, rows_below)
            if not match.names:
                continue
            with_sums.add(end)
            if _are_totals(match, end, rows_below):
                what = f"is a row of totals: it holds the sum of {listed(match.names, 3)}"
                findings.append(_Finding(end, rows_below, what))
    if not findings:
        return
    end, rows_below, what = findings[0]
    line = end.rows[rows_below]
    count = end.lines_from(line.start)
    with_footers = with_sums | {finding.end for finding in findings}
    in_every_file = all(other in with_footers or other.has_footer_of(count) for other in ends)
    fix = footers.fix_for_row(count, in_every_file, options)
    where = faults.line_at(end.file, line.start)
    raise Footer(DataError.of(f"{shown(line.text)} {what}", where=where, fix=fix), count, in_every_file)


def _refuse_first_row(columns: "_NumberColumns", ends: Sequence[FileEnd], options: ReadOptions) -> None:
    """The first file speaks for all, since a look at thousands would take long."""
    names = _totals_in_first_row(columns, ends, 0)
    if not names:
        return
    file, dialect = ends[0].file, ends[0].dialect
    text, _ = faults.record_at(file, dialect, dialect.data_start)
    lines = {faults.line_number(end.file, end.dialect.data_start) for end in ends}
    in_every_file = all(_totals_in_first_row(columns, ends, number) for number in range(1, len(ends)))
    if in_every_file and len(lines) == 1:
        skipped = [*separators.skipped_lines(options), lines.pop() - 1]
        fix = Fix({"skiprows": skipped}, " leaves it out")
    else:
        fix = Fix("take it out of the file, since skiprows= would cost the other files rows")
    raise DataError.of(
        f"{shown(text)} is a row of totals: it holds the sum of {listed(names, 3)} over the rows below it",
        where=faults.line_at(file, dialect.data_start),
        fix=Fix(fix, "; or ", footers.fix_to_keep_row(options)),
    )


def _totals_in_first_row(columns: "_NumberColumns", ends: Sequence[FileEnd], file: int) -> list[str]:
    """The names of the summed columns. The first of sorted shares may well be half, so it takes no chance."""
    start, stop = columns.bounds[file : file + 2].tolist()
    upwards = range(stop - 1, start - 1, -1)
    if len(upwards) <= _FEWEST_PLAIN_TERMS:
        return []
    values = columns.read(np.array(upwards[-columns.tail_rows :]))
    possible = _possible_sums(columns, values[None])[0]
    if not possible[0].any():
        return []
    match = _summed_columns(columns, _Tail(file, upwards, values, possible, may_be_note=False), rows_below=0)
    if match.chance >= _MOST_CHANCE["none"]:
        return []
    dialect = ends[file].dialect
    lines = faults.lines_at(ends[file].file, dialect, dialect.data_start)[:_TAIL_ROWS]
    first, *others = (
        split_cells(line.rstrip("\r\n"), dialect.separator, dialect.quoting) or [] for line in lines
    )
    return [] if footers.label_among(first, others) == "none" else match.names


@np.errstate(all="ignore")
def _refuse_subtotals(columns: "_NumberColumns", options: ReadOptions) -> None:
    if not len(columns.positions):
        return
    head = np.nan_to_num(columns.read(np.arange(min(int(columns.bounds[1]), _HEAD_ROWS))))
    chances: dict[tuple[int, ...], float] = defaultdict(lambda: 1.0)  # by the rows of the first two sums
    for place in np.flatnonzero(_are_sums_so_far(head).any(axis=0)).tolist():
        rows, chance = _subtotals_in(head[:, place])
        # Sums by chance soon stop. After the last true one come only the grand total, or a cut-off group.
        most_left = _LAST_ROWS if len(head) < _HEAD_ROWS else _HEAD_ROWS // 2
        if len(rows) > 1 and len(head) - 1 - rows[-1] <= most_left:
            chances[tuple(rows[:2])] *= chance
    for (first, second), chance in chances.items():
        if chance < _MOST_CHANCE["none"]:
            raise DataError.of(
                f"this is a row of subtotals: it holds the sum of the rows above it, and the next one is at "
                f"{columns.source.where(second)}",
                where=columns.source.where(first),
                fix=Fix("take such rows out of the file; or ", footers.fix_to_keep_row(options)),
            )


def _are_sums_so_far(values: Array) -> Array:
    """Whether each is the exact sum of all above it, of which two or more are not zero."""
    above, terms = values.cumsum(axis=0) - values, (values != 0).cumsum(axis=0) - 1
    return np.asarray((values > 0) & (terms >= 2) & (np.abs(values - above) <= _FLOAT_ROUNDING * values))


def _subtotals_in(values: Array) -> tuple[list[int], float]:
    """The rows that each sum up those since the one before, and how easily they could by chance."""
    rows: list[int] = []
    chances: dict[float, float] = {}  # a pattern that repeats is no further evidence
    start = 0
    while len(found := np.flatnonzero(_are_sums_so_far(values[start:]))):
        row = start + int(found[0])
        sizes = np.abs(values[start:row])
        sums = _Sums(values[row], sizes.sum(), sizes.max(), np.array(np.count_nonzero(sizes)))
        chances[values[row]] = min(_chance(values[start : row + 1], sums), 1)
        rows.append(row)
        start = row + 1
    return rows, math.prod(chances.values())


def _with_unread_sums(source: CsvSource, ends: Sequence[FileEnd], options: ReadOptions) -> CsvSource | None:
    """A source of all the numbers in the last row, if one that is left out may be a sum. Else None."""
    schema, end = source.schema, ends[0]
    unread = set(schema.positions_of_kind("unread").tolist())
    if not unread or schema.cells >= WIDE_CELLS or len(source) * source.row_bytes > _REPORT_BYTES:
        return None
    if len(end.rows) <= _FEWEST_PLAIN_TERMS or end.label_of(0) == "none":
        return None
    sizes = {at: _size_of(cell, end) for at, cell in enumerate(end.rows[0].cells) if at in unread}
    with_numbers = [at for at, size in sizes.items() if size > 0]
    if not any(_outweighs_last_rows(end, at) for at in with_numbers):
        return None
    features = [schema.names[at] for at in sorted([*schema.positions_of_kind("number"), *with_numbers])]
    try:
        return source.open_again(
            replace(options.for_column(schema.names, 0, False), features=features, text=())
        )
    except DataError:
        return None  # columns that are left out may hold anything


def _outweighs_last_rows(end: FileEnd, position: int) -> bool:
    last, *above = (row.cells[position] for row in end.rows if position < len(row.cells))
    limit, total = _size_of(last, end) * (1 + _MOST_ROUNDING), 0.0
    for cell in above:
        total += _size_of(cell, end)
        if total > limit:
            return False
    return True


def _size_of(cell: str, end: FileEnd) -> float:
    """Its number without sign or unit; 0 if it has none."""
    quantity = quantities.parse(cell)
    number = quantities.plain(quantity, end.dialect.decimal) if quantity else None
    return abs(float(number)) if number else 0.0


class _NumberColumns:
    """The columns of a source that hold one number each. A `place` is a position among them."""

    def __init__(self, source: CsvSource) -> None:
        self.source = source
        schema = source.schema
        self.positions = schema.positions_of_single_numbers()
        self._slots = schema.first_slots[self.positions]
        self._ranges = source.ranges(self._slots)
        self.has_one_sign = (self._ranges.low >= 0) | (self._ranges.high <= 0)
        self.is_small = len(source) * schema.cells <= _SMALL_SOURCE
        self.tail_rows = _TAIL_ROWS if schema.cells < WIDE_CELLS else _WIDE_TAIL_ROWS
        self.bounds = np.append(source.file_starts, len(source))  # of the files' rows
        self._fewest_rows = int(np.diff(self.bounds).min())  # in a file

    @np.errstate(all="ignore")
    def may_hold_sum(self) -> bool:
        """By the scan's ranges alone, which spare many a file the look at its last rows."""
        ranges = self._ranges
        smallest, largest = np.sort(np.abs([ranges.low, ranges.high]), axis=0)
        fewest_terms = self._fewest_rows - ranges.missing - _LAST_ROWS
        are_too_alike = smallest * fewest_terms > largest * (1 + _MOST_ROUNDING)
        are_flags = ~ranges.fractional & (largest <= 1)
        return not (self.has_one_sign & (are_too_alike | are_flags)).all()

    def may_have_label(self) -> bool:
        """A word or a gap, which sets a row of totals apart."""
        return len(self.positions) < len(self.source.schema) or bool(self._ranges.missing.any())

    def may_leave_room_for_note(self) -> bool:
        """A note leaves a gap in every column, except for one that holds its count of the rows."""
        highs = self._ranges.high[self._ranges.missing == 0]
        return len(highs) == 0 or (len(highs) == 1 and bool(highs[0] >= self._fewest_rows - 1))

    @cached_property
    def _whole(self) -> Array:
        return self.source.read_numbers(np.arange(len(self.source)), self._slots)

    def read(self, rows: Array, places: Array | slice = slice(None)) -> Array:
        if self.is_small:
            return self._whole[rows][:, places]
        return self.source.read_numbers(rows, self._slots[places])


def _tails_in_doubt(columns: _NumberColumns) -> Iterator[_Tail]:
    """Many files are looked at together, since there may be thousands."""
    source, length, bounds = columns.source, columns.tail_rows, columns.bounds
    for files in pieces(len(source.file_starts), max(1, source.rows_per_job // length)):
        starts, stops = bounds[files, None], bounds[files + 1, None]
        rows = stops + np.arange(-length, 0)
        exist = rows >= starts
        values = np.full((*rows.shape, len(columns.positions)), np.nan)
        values[exist] = columns.read(rows[exist])
        possible = _possible_sums(columns, values)
        # A note has no numbers, or only a count.
        numbers = np.count_nonzero(~np.isnan(values[:, -1]), axis=1)
        has_count = (values[:, -1] == stops - starts - 1).any(axis=1)
        may_be_note = (numbers == 0) | ((numbers == 1) & has_count)
        has_two_rows = exist[:, -2]
        for at in np.flatnonzero(has_two_rows & (may_be_note | possible.any(axis=(1, 2)))).tolist():
            own_rows = range(starts[at, 0], stops[at, 0])
            yield _Tail(int(files[at]), own_rows, values[at][exist[at]], possible[at], bool(may_be_note[at]))


@np.errstate(all="ignore")
def _possible_sums(columns: _NumberColumns, tails: Array) -> Array:
    """For each file, each of its last rows from the bottom up, and each column."""
    sizes = np.where(np.isfinite(tails), np.abs(tails), 0)
    last = sizes[:, : -_LAST_ROWS - 1 : -1]
    just_above = slice(-2, -_LAST_ROWS - 2, -1)
    outweighs = last * (1 + _MOST_ROUNDING) >= sizes.cumsum(axis=1)[:, just_above]
    # Values of both signs cancel, but the sum of many still stands out.
    stands_out = last > 2 * np.maximum.accumulate(sizes, axis=1)[:, just_above]
    possible = (last > 0) & np.where(columns.has_one_sign, outweighs, stands_out | columns.is_small)
    are_enough = possible.sum(axis=2) * _CELLS_PER_SUM >= np.count_nonzero(last, axis=2)
    return np.asarray(possible & are_enough[:, :, None])


@np.errstate(all="ignore")
def _summed_columns(columns: _NumberColumns, tail: _Tail, rows_below: int) -> _Match:
    above = tail.rows[: -1 - rows_below]
    if len(above) < 2:
        return _Match([], 1.0, is_plain=False)
    values = tail.values[: len(tail.values) - rows_below]
    row = values[-1]
    numbers = int(np.count_nonzero(np.abs(row) > 0))
    places, sums = _sums_above(columns, above, row, numbers, np.flatnonzero(tail.possible_sums[rows_below]))
    names, chance, plain_sums = [], 1.0, 0
    is_near = np.abs(sums.total - row[places]) <= _MOST_ROUNDING * np.abs(row[places])
    for at in np.flatnonzero(is_near & (sums.terms >= 2)).tolist():
        own_chance = _chance(values[:, places[at]], sums.of(at))
        if own_chance < 1:
            names.append(columns.source.schema.names[columns.positions[places[at]]])
            chance *= own_chance
            if _is_plain_sum(row[places[at]], sums.of(at)):
                plain_sums += 1
    others = numbers - len(names)
    chance *= (_DOUBT_PER_OTHER_NUMBER * others) ** min(others, len(names), _MOST_DOUBTED_SUMS)
    if len(above) == 2 and len(names) == 1:
        chance = max(chance, _MOST_CHANCE["new word"])  # one number in a table of three rows proves little
    return _Match(names, chance, is_plain=2 * plain_sums >= numbers)


def _is_plain_sum(value: float, sums: _Sums) -> bool:
    return bool(sums.terms >= _FEWEST_PLAIN_TERMS and abs(sums.magnitude - value) <= _EXACT * value)


def _sums_above(
    columns: _NumberColumns, above: range, row: Array, numbers: int, places: Array
) -> tuple[Array, _Sums]:
    """Add up the columns at `places`, from the bottom. Those drop out whose sum `row` can no longer hold."""
    sums = _Sums(*np.zeros((len(_Sums._fields), len(places))))
    stop, step = len(above), _TAIL_ROWS
    while stop > 0 and len(places):
        step = len(above) if columns.is_small else min(8 * step, columns.source.rows_per_job)
        start = max(stop - step, 0)
        values = columns.read(above.start + above.step * np.arange(start, stop), places)
        values[np.isnan(values)] = 0
        sizes, limit = np.abs(values), np.abs(row[places]) * (1 + _MOST_ROUNDING)
        sums = _Sums(
            sums.total + values.sum(axis=0),
            sums.magnitude + sizes.sum(axis=0),
            np.maximum(sums.largest, sizes.max(axis=0)),
            sums.terms + np.count_nonzero(values, axis=0),
        )
        stands_out = (sums.largest < limit) | columns.is_small
        stays = np.where(columns.has_one_sign[places], sums.magnitude <= limit, stands_out)
        if np.count_nonzero(stays) * _CELLS_PER_SUM < numbers:
            stays[:] = False  # in a wide file, some column always holds out by chance
        places, sums, stop = places[stays], sums.of(stays), start
    return places, sums


def _chance(tail: Array, sums: _Sums) -> float:
    """Roughly how likely a real row is to be as near to the sum as the end of `tail`; 1 if that is no sum."""
    values = tail[np.isfinite(tail)]
    last = float(values[-1])
    if _goes_on_with_series(values):
        return 1.0
    miss = abs(sums.total - last)
    if 2 * miss >= sums.magnitude - sums.largest:  # it is as near to one large value, which it may repeat
        return 1.0
    # The total may be rounded, and so may each value; errors of many values mostly cancel.
    rounding = _last_digit(values[-1:]) / 2 + min(_last_digit(values[:-1]), 1) * sums.terms**0.5
    if miss > rounding + _FLOAT_ROUNDING * sums.magnitude:
        return 1.0
    # A value is half as likely to reach the sum for each further usual value that the sum is worth.
    usual_values = abs(last) * sums.terms / sums.magnitude
    return float(0.5**usual_values * (_common_step(values) + 2 * miss) / abs(last))


def _goes_on_with_series(values: Array) -> bool:
    """Such as 1, 2, 3 or 64, 128, 256, 512. The shares 25, 25, 50 and their total only end like one."""
    if len(values) < 3:
        return False
    last_four = values[-4:]
    steps = np.diff(last_four)
    doubles = (last_four[1:] == 2 * last_four[:-1]).all()
    return bool(doubles or np.allclose(steps, steps[0]))


def _last_digit(values: Array) -> float:
    """The largest power of ten that all the values are multiples of."""
    for exponent in range(_MOST_DECIMALS, -_MOST_DECIMALS, -1):
        digits = values / 10.0**exponent
        if np.allclose(digits, digits.round(), rtol=1e-12, atol=0):
            return 10.0**exponent
    return 10.0**-_MOST_DECIMALS


def _common_step(values: Array) -> float:
    """5 for 10, 15 and 25: round numbers meet far more often than their digits suggest."""
    digit = _last_digit(values)
    return digit * math.gcd(*(round(value) for value in (values / digit).tolist() if math.isfinite(value)))


def _are_totals(match: _Match, end: FileEnd, rows_below: int) -> bool:
    if rows_below >= len(end.rows):
        return False
    label = end.label_of(rows_below)
    if rows_below > 0:
        # Totals with rows below them are rare, so they need both a label and sums beyond doubt.
        return label != "none" and match.chance < _MOST_CHANCE["none"]
    # Round numbers meet easily by chance, but budgets and shares are made of them.
    if match.is_plain and label != "none":
        return True
    return match.chance < _MOST_CHANCE[label]
