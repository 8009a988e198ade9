"""The parts of a table, and their cells in a form that is free of the library that held them."""

import datetime
import decimal
import numbers
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Literal, TypeAlias

import numpy as np

from nextbatch.cells import dates, times
from nextbatch.cells.lists import fix_for_unequal_lengths
from nextbatch.core.errors import Fix, shown
from nextbatch.core.ranges import FLOAT64_EXACT
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import KEEP_CODES, Change
from nextbatch.sources.tables.distinct_texts import TextNumbers

CellKind = Literal["number", "boolean", "date", "text", "list", "empty"]

_READ_AS_TEXT = (
    str,
    numbers.Real,
    decimal.Decimal,
    np.bool_,
    np.datetime64,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    uuid.UUID,
)
_LISTS = (list, tuple, np.ndarray)
_MASKS_COUNT = Change("has its masked values read as missing", Fix("pass np.ma.getdata(row) for each row"))


class BadCells(Exception):
    """Cells that cannot be read. `cause` continues "column 'a' ..."; the caller adds the file."""

    def __init__(self, cause: str, row: int = 0, fix: str | None = None) -> None:
        self.cause, self.row, self.fix = cause, row, fix


@dataclass(slots=True)
class Cells:
    """Some rows of one column."""

    kind: CellKind
    values: Array  # (rows,) or (rows, width); for text, positions in `texts`; for lists, their lengths
    missing: Array | None = None  # where `values` means nothing; floats may use NaN instead
    texts: Sequence[str] = field(default_factory=list)  # "" is missing
    ordered: bool = False  # the texts are distinct and sorted
    ids: Array | None = None  # of the texts among all of the column's, once they have been looked up
    is_categorical: bool = False  # its library says that it is categories, whatever they spell
    order: "Cells | None" = None  # the categories of an ordered one, from the lowest up
    unit: str | None = None  # as a verdict has it
    ordinals: "Cells | None" = None  # of periods in a file, which is what release 0.1.0 read
    items: "Cells | None" = None  # of all its lists, end to end
    change: Change | None = None  # from that release; its `what` continues "column 'a' ..."

    @property
    def is_blank(self) -> bool:
        """Whether it says nothing about the column's type."""
        if self.ordered and len(self.texts) > 1:  # only the first can be ""
            return False
        return self.kind == "empty" or (self.kind == "text" and not any(self.texts))

    @property
    def may_be_dates(self) -> bool:
        if self.kind == "text" and self.width == 1:
            return dates.may_be_dates(self.texts[code] for code in self.values.tolist())
        if self.kind == "number" and self.width == 1:
            return dates.may_be_dates(f"{number:.0f}" for number in self.values.tolist() if number == number)
        return self.kind == "date"

    @property
    def width(self) -> int:
        return 1 if self.values.ndim == 1 else self.values.shape[1]


def empty(rows: int) -> Cells:
    return Cells("empty", np.full(rows, np.nan, np.float32))


def of_array(values: Array, missing: Array | None = None) -> Cells:
    """From NumPy, whatever the dtype."""
    if values.ndim > 1:
        values = values.reshape(len(values), -1)
        missing = None if missing is None else missing.reshape(values.shape)
        if values.shape[1] == 1:
            return of_array(values[:, 0], None if missing is None else missing[:, 0])
    kind = values.dtype.kind
    if kind == "b" and values.ndim == 1:
        return Cells("boolean", values, missing)
    if kind in "biuf":
        return Cells("number", values, missing)
    if kind in "Mm":
        # Microseconds, as for dates in text; float64 holds no more of a present-day date.
        seconds = values.astype(f"{kind}8[us]").astype(np.int64) / 1e6
        seconds = np.where(np.isnat(values), np.nan, seconds)
        if kind == "M":
            return Cells("date", seconds, missing)
        return Cells("number", seconds, missing, unit=times.UNIT)
    return of_objects(values.tolist())


def of_objects(objects: list[Any]) -> Cells:
    """From Python objects, with None or NaN for missing. All but lists are read as their text would be."""
    kinds = set(map(type, objects))
    if any(issubclass(kind, _LISTS) for kind in kinds):
        return _of_lists(objects)
    if kinds - {str, type(None)}:
        objects = [cell_as_text(cell, row) for row, cell in enumerate(objects)]
    elif type(None) in kinds:
        objects = [text or "" for text in objects]
    numbers = TextNumbers()
    codes = numbers.numbers(objects)
    texts, ranks = numbers.sorted()
    return Cells("text", ranks.astype(np.int32).take(codes), texts=texts, ordered=True)


def of_codes(codes: Array, categories: Cells, is_ordered: bool) -> Cells:
    """A categorical column, from its distinct values and each cell's position there; -1 for missing."""
    if categories.kind == "empty" or not len(categories.values):
        return empty(len(codes))
    categories, is_missing = of_one_length(categories), codes < 0
    values = categories.values[codes]
    if categories.kind == "text":
        values[is_missing] = len(categories.texts)
        cells = Cells("text", values, texts=[*categories.texts, ""])
    elif is_missing.any():
        missing = is_missing if values.ndim == 1 else np.broadcast_to(is_missing[:, None], values.shape)
        cells = Cells(categories.kind, values, missing)
    else:
        cells = Cells(categories.kind, values)
    cells.is_categorical = categories.width == 1
    cells.order = categories if is_ordered else None
    return cells


def of_flat_lists(items: Cells, lengths: Array) -> Cells:
    """From the items of all lists in a row, and each list's length; -1 for one that is missing."""
    return Cells("list", lengths, items=items) if (lengths >= 0).any() else empty(len(lengths))


def of_one_length(cells: Cells) -> Cells:
    """Lists as rows of numbers, for a column that is not padded. Any other cells stay as they are."""
    if cells.items is None:
        return cells
    return replace(_as_rows(cells.items, cells.values), change=cells.change)


def _as_rows(items: Cells, lengths: Array) -> Cells:
    present = lengths >= 0
    first = int(present.argmax())
    if items.kind not in ("number", "boolean") or not lengths.max():
        fix = (
            Fix({"pad": 0}, " if it is the label, with a tag for each step") if items.kind == "text" else None
        )
        raise BadCells("holds lists that are not of numbers", first, fix)
    odd = present & (lengths != lengths[first])
    if odd.any():
        row = int(odd.argmax())
        raise ragged(int(lengths[row]) * items.width, int(lengths[first]) * items.width, row)
    values = items.values.reshape(int(present.sum()), -1)
    missing = None if items.missing is None else items.missing.reshape(values.shape)
    if present.all():
        return of_array(values, missing)
    places = np.maximum(np.cumsum(present) - 1, 0)
    gaps = np.zeros(values.shape, bool) if missing is None else missing
    return of_array(values[places], gaps[places] | ~present[:, None])


def ragged(length: int, expected: int, row: int) -> BadCells:
    cause = f"holds a list of {length} numbers, where earlier rows have {expected}"
    return BadCells(cause, row, fix_for_unequal_lengths())


def as_text(cells: Cells, first_release: bool = False) -> Cells:
    """For `text=` and `hash=`: the cells as a CSV file would have them."""
    if cells.kind == "text":
        return cells
    if cells.width > 1:
        raise BadCells("holds lists, which cannot be read as text")
    distinct, codes = np.unique(cells.values, return_inverse=True)
    if cells.kind == "date":
        texts = ["" if np.isnan(value) else _date_as_text(value) for value in distinct]
    else:
        texts = ["" if value != value else str(value).removesuffix(".0") for value in distinct]
    change = None
    if cells.kind == "number" and distinct.dtype.kind == "f" and not first_release:
        # NumPy prints the float32 2000000 as 2e+06, which is the same id.
        is_whole = (distinct == np.trunc(distinct)) & (np.abs(distinct) < FLOAT64_EXACT)
        for place in np.flatnonzero(is_whole).tolist():
            if "e" in texts[place]:
                texts[place] = str(int(distinct[place]))
                change = Change("has ids such as 2e+06 written in full", KEEP_CODES)
    if cells.missing is not None:
        codes[cells.missing] = len(texts)
    return Cells("text", codes, texts=[*texts, ""], change=change)


def as_tags(items: Cells, lengths: Array, separator: str) -> Cells:
    """For `tags=`: each list as the one text that a CSV file would have."""
    items = as_text(items)
    tags = iter(np.array(list(items.texts), object)[items.values].tolist())
    return of_objects([separator.join(islice(tags, max(length, 0))) for length in lengths.tolist()])


def _of_lists(objects: list[Any]) -> Cells:
    cells, lengths = {}, np.full(len(objects), -1)
    for row, cell in enumerate(objects):
        if isinstance(cell, _LISTS):
            cells[row] = cell
        elif cell_as_text(cell, row):
            raise BadCells(f"holds {shown(cell)} among lists", row)
    if all(_are_words(cell) for cell in cells.values()) and any(map(any, cells.values())):
        lengths[list(cells)] = list(map(len, cells.values()))
        return of_flat_lists(of_objects([word for cell in cells.values() for word in cell]), lengths)
    lists = {row: _numbers_in(cell, row) for row, cell in cells.items()}
    filled = {row: values for row, values in lists.items() if values.size}  # an empty list has no dtype
    widths = {values.size // len(values) for values in filled.values()} or {1}
    if len(widths) > 1 and len({values.size for values in lists.values()}) > 1:
        width = next(iter(filled.values()))[0].size
        row = next(row for row, values in filled.items() if values[0].size != width)
        cause = f"holds steps of {filled[row][0].size} numbers, where earlier rows have {width}"
        raise BadCells(cause, row, "if time is their last axis, put it first, as np.transpose does")
    width = widths.pop() if len(widths) == 1 else 1
    lengths[list(lists)] = [values.size // width for values in lists.values()]
    flat = np.concatenate([values.ravel() for values in (filled or lists).values()])
    items = Cells("number", flat.reshape(-1, width) if width > 1 else flat)
    if not any(map(np.ma.is_masked, objects)):
        return of_flat_lists(items, lengths)
    masks = [np.ma.getmaskarray(np.asanyarray(cell)).ravel() for cell in cells.values()]
    items.missing = np.concatenate(masks).reshape(items.values.shape)
    return replace(of_flat_lists(items, lengths), change=_MASKS_COUNT)


def _are_words(cell: Any) -> bool:
    return bool(getattr(cell, "ndim", 1)) and all(isinstance(item, str | None) for item in cell)


def _numbers_in(cell: Any, row: int) -> Array:
    try:
        values = np.asarray(cell)
        if values.dtype == object:  # arrays in an array
            values = np.asarray(values.tolist())
        if values.dtype == object:  # None among numbers
            values = values.astype(float)
        if values.dtype.kind in "biuf":
            return np.atleast_1d(values)
    except (TypeError, ValueError):
        pass
    raise BadCells("holds a list that is not of numbers alone", row)


def cell_as_text(cell: Any, row: int) -> str:
    if cell is None or type(cell).__name__ == "NAType":
        return ""
    if isinstance(cell, _READ_AS_TEXT) or type(cell).__name__ in ("Interval", "Period"):
        return str(cell) if cell == cell else ""
    if isinstance(cell, bytes):
        with suppress(UnicodeDecodeError):
            return cell.decode()
    raise BadCells(f"holds a {type(cell).__name__} value, which is no number, text, date or list", row)


def _date_as_text(seconds: float) -> str:
    moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds)
    return str(moment).removesuffix(" 00:00:00")


# The number of rows, and for each column asked for a job, for any thread, that gives its cells.
RowGroup: TypeAlias = tuple[int, Sequence[Callable[[], Cells]]]


def index_names(names: Sequence[Any]) -> list[str]:
    """For the levels of a pandas index, as `reset_index` would name them."""
    unnamed = ["index"] if len(names) == 1 else [f"level_{level}" for level in range(len(names))]
    given = [own if name is None else str(name) for name, own in zip(names, unnamed, strict=True)]
    return given if len(set(given)) == len(given) else unnamed


class Part(ABC):
    name: str  # for messages
    names: list[str]  # of its columns
    rows: int

    @abstractmethod
    def chunks(self, positions: Sequence[int], rows: int) -> Iterator[RowGroup]:
        """Some columns, about `rows` rows at a time if they have to be read; never an empty chunk."""

    def head(self, positions: Sequence[int], rows: int) -> Sequence[Callable[[], Cells]]:
        """A job for the first cells of each of these columns. The part must have rows."""
        return next(self.chunks(positions, rows))[1]

    def float_size(self, position: int) -> int:
        """The bytes of each value, if the column is known to be plain floats without reading it; else 0."""
        return 0
