"""The named, typed columns of a source.

Every value is a number, and has a slot: its place in a row of all the values that are read. A list of three
numbers is one column with three slots, and a column that nobody asked for has none.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import Any, Literal, Protocol, Self, TypeAlias, overload

import numpy as np

from nextbatch.core.counting import expand
from nextbatch.core.trees import Array

MANY_COLUMNS = 100_000  # in a matrix; a Python object for each would take seconds
WIDE_CELLS = 512  # from here on a row is worth a read, and an index entry, of its own

Kind = Literal["number", "boolean", "date", "text", "hash", "sequence", "unread"]


class Sequences(Protocol):
    """The steps of a ragged column's rows. The column itself holds a reference to them."""

    step: "Column"  # what each step holds, under the column's name
    longest: int
    reference_dtype: np.dtype[Any]

    @property
    def digest(self) -> bytes:
        """For the fingerprint."""

    def lengths(self, references: Array) -> Array: ...

    def rows(self, references: Array) -> list[Array]:
        """Each row's steps, as the data has them."""

    def padded(self, references: Array, lengths: Array, length: int) -> Array:
        """A new array `(rows, length, step.width)`, with zeros after the first `lengths` steps."""


@dataclass(frozen=True, slots=True)
class Column:
    """One column, with `width` values in each row.

    A boolean reads as 0 or 1, a date as seconds since 1970, a text as its position in `texts`, a hashed
    text as its bucket, a sequence as a reference into `sequences`, and a missing cell as NaN.
    """

    name: str
    kind: Kind = "number"
    width: int = 1
    texts: Sequence[str] = ()  # distinct; sorted, unless the source has an order for them
    buckets: int = 0
    # An array has a dtype and a row shape of its own. Those of a table's column follow from its values.
    dtype: np.dtype[Any] | None = None
    shape: tuple[int, ...] | None = None
    markers: Sequence[str] = ()  # those such as "NA" that were hashed; a text column has them in `texts`
    id_width: int = 0  # if all its hashed texts are digits, which zeros fill up to this many
    channel_axis: int | None = None  # of `shape`, for pictures; all values of a channel are scaled alike
    sequences: Sequences | None = None
    texts_spell: Kind = "text"  # a Categorical may be one of numbers or of booleans

    @property
    def categories(self) -> Sequence[Any]:
        """Its texts, as the data has them."""
        if self.texts_spell == "boolean":
            return [text == "True" for text in self.texts]
        if self.texts_spell == "number":
            return [int(text) if text.lstrip("-").isdecimal() else float(text) for text in self.texts]
        return self.texts

    @property
    def slot_names(self) -> list[str]:
        if self.width == 1:
            return [self.name]
        return [f"{self.name}[{place}]" for place in range(self.width)]


@dataclass(frozen=True, slots=True)
class ColumnRun:
    """Neighbouring columns that differ only in name: each holds one number, or each is unread."""

    names: Sequence[str]
    kind: Kind = "number"
    dtype: np.dtype[Any] | None = None

    @property
    def width(self) -> int:
        """The slots of all its columns."""
        return 0 if self.kind == "unread" else len(self.names)

    @property
    def is_vast_matrix(self) -> bool:
        return isinstance(self.names, NumberedNames) and len(self.names) >= MANY_COLUMNS

    def column(self, offset: int) -> Column:
        return Column(self.names[offset], self.kind, min(self.width, 1), dtype=self.dtype)


Entry: TypeAlias = Column | ColumnRun


@dataclass(frozen=True)
class NumberedNames(Sequence[str]):
    """The names "0", "1", ... of a matrix's columns, each made only when it is asked for."""

    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[str]:
        return map(str, self.numbers)

    @overload
    def __getitem__(self, place: int) -> str: ...
    @overload
    def __getitem__(self, place: slice) -> "NumberedNames": ...
    def __getitem__(self, place: int | slice) -> "str | NumberedNames":
        if isinstance(place, slice):
            return NumberedNames(self.numbers[place])
        return str(self.numbers[place])


class Schema:
    """Columns in order. A run of like columns is one entry, so that thousands cost no more than one."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = list(entries)
        counts = [len(entry.names) if isinstance(entry, ColumnRun) else 1 for entry in self.entries]
        # The first column, and the first slot, of each entry; and then the number of them.
        self._entry_columns = list(accumulate(counts, initial=0))
        self._entry_slots = list(accumulate((entry.width for entry in self.entries), initial=0))
        self.slot_count = self._entry_slots[-1]

    @classmethod
    def of(cls, columns: Iterable[Column]) -> Self:
        """From a table's single columns, with like neighbours joined into runs."""
        entries: list[Entry] = []
        for (kind, width), alike in groupby(columns, lambda column: (column.kind, column.width)):
            if kind == "unread" or (kind == "number" and width == 1):
                entries.append(ColumnRun([column.name for column in alike], kind))
            else:
                entries += alike
        return cls(entries)

    @classmethod
    def of_mostly_numbers(
        cls, names: Sequence[str], read: Sequence[int], others: Mapping[int, Column]
    ) -> Self:
        """As `of`, with no Column for each. Those at the positions `read` are numbers, unless in `others`."""
        kinds: list[Kind | None] = ["unread"] * len(names)
        for position in read:
            kinds[position] = "number"
        for position, column in others.items():
            if column.kind != "number" or column.width != 1:
                kinds[position] = None
        entries: list[Entry] = []
        start = 0
        for kind, alike in groupby(kinds):
            stop = start + len(list(alike))
            if kind is None:
                entries += [others[position] for position in range(start, stop)]
            else:
                entries.append(ColumnRun(list(names[start:stop]), kind))
            start = stop
        return cls(entries)

    def __len__(self) -> int:
        return self._entry_columns[-1]

    def __getitem__(self, position: int) -> Column:
        number = bisect_right(self._entry_columns, position) - 1
        entry = self.entries[number]
        if isinstance(entry, ColumnRun):
            return entry.column(position - self._entry_columns[number])
        return entry

    def __iter__(self) -> Iterator[Column]:
        for entry in self.entries:
            if isinstance(entry, ColumnRun):
                yield from map(entry.column, range(len(entry.names)))
            else:
                yield entry

    @cached_property
    def names(self) -> list[str]:
        return [name for entry in self.entries for name in _names_of(entry)]

    @cached_property
    def cells(self) -> int:
        """The values in a row, with one for each unread column, since reading has to pass it."""
        return self.slot_count + len(self.positions_of_kind("unread"))

    @property
    def are_arrays(self) -> bool:
        """Whether the columns came with dtypes of their own, rather than with names that a user gave them."""
        return all(entry.dtype is not None for entry in self.entries)

    @cached_property
    def first_slots(self) -> Array:
        """The first slot of each column, and then the number of slots."""
        widths = [min(e.width, 1) if isinstance(e, ColumnRun) else e.width for e in self.entries]
        return np.append(0, np.repeat(widths, np.diff(self._entry_columns)).cumsum()).astype(np.int64)

    def slots(self, positions: Sequence[int] | Array) -> Array:
        """The slots of some columns, in their order."""
        positions = np.asarray(positions, np.int64)
        if self._has_one_slot_each:
            return positions
        firsts = self.first_slots[positions]
        return expand(firsts, self.first_slots[positions + 1] - firsts)

    def column_at(self, slot: int) -> Column:
        return self[int(self.first_slots.searchsorted(slot, side="right")) - 1]

    def entry_slots(self, number: int) -> Array:
        return np.arange(self._entry_slots[number], self._entry_slots[number + 1])

    def entries_at(self, slots: Array) -> list[int]:
        """The numbers of the entries that hold any of these slots."""
        numbers = np.searchsorted(self._entry_slots, slots, side="right") - 1
        return list(map(int, np.bincount(numbers).nonzero()[0]))

    def single_columns(self) -> Iterator[tuple[int, Column]]:
        """Each column that is in no run, with its position. All that are not plain numbers are among them."""
        for position, entry in zip(self._entry_columns, self.entries, strict=False):
            if isinstance(entry, Column):
                yield position, entry

    def positions_of_kind(self, kind: Kind) -> Array:
        bounds = zip(self.entries, pairwise(self._entry_columns), strict=True)
        found = [np.arange(first, stop) for entry, (first, stop) in bounds if entry.kind == kind]
        return np.concatenate(found) if found else np.empty(0, np.int64)

    def positions_of_single_numbers(self) -> Array:
        """Those of the columns that hold one number a row, and no list of them."""
        positions = self.positions_of_kind("number")
        return np.asarray(positions[np.diff(self.first_slots)[positions] == 1])

    def position(self, name: str) -> int | None:
        if name in self._named_positions:
            return self._named_positions[name]
        is_number = name.isdecimal() and name == str(int(name))
        return int(name) if is_number and int(name) < self._numbered_count else None

    def positions(self, wanted: "Schema") -> Array:
        """Where this schema has each column of another, by name. All must be here."""
        found = []
        for entry in wanted.entries:
            names = _names_of(entry)
            if isinstance(names, NumberedNames) and names.numbers.stop <= self._numbered_count:
                found.append(np.arange(names.numbers.start, names.numbers.stop))
            else:
                found.append(np.array(list(map(self.position, names)), np.int64))
        return np.concatenate(found)

    def select(self, positions: Sequence[int] | Array) -> "Schema":
        """Some of the columns, in the order given."""
        positions = np.asarray(positions, np.int64)
        numbers = np.searchsorted(self._entry_columns, positions, side="right") - 1
        breaks = np.flatnonzero((np.diff(positions) != 1) | (np.diff(numbers) != 0)) + 1
        entries = []
        for start, stop in pairwise([0, *breaks.tolist(), len(positions)]):
            entry = self.entries[numbers[start]]
            if isinstance(entry, ColumnRun):
                offset = int(positions[start]) - self._entry_columns[numbers[start]]
                entry = replace(entry, names=entry.names[offset : offset + stop - start])
            entries.append(entry)
        return Schema(entries)

    def count_unnamed(self) -> int:
        """How many columns are known only by their positions."""
        return self._numbered_count + sum(name == str(at) for name, at in self._named_positions.items())

    @cached_property
    def _has_one_slot_each(self) -> bool:
        return self._entry_slots == self._entry_columns

    @cached_property
    def _numbered_count(self) -> int:
        """The first columns, where they are a matrix's. They are found without a look at their names."""
        names = _names_of(self.entries[0])
        return len(names) if names == NumberedNames(range(len(names))) else 0

    @cached_property
    def _named_positions(self) -> dict[str, int]:
        entries = self.entries[1:] if self._numbered_count else self.entries
        names = (name for entry in entries for name in _names_of(entry))
        return {name: position for position, name in enumerate(names, self._numbered_count)}


def _names_of(entry: Entry) -> Sequence[str]:
    return entry.names if isinstance(entry, ColumnRun) else [entry.name]
