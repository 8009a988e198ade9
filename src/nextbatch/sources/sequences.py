"""Ragged rows: where their steps are kept, and those steps as a source of their own.

A ragged column holds only a reference in each row, as a text column holds a code. So rows can be split,
shuffled and kept like any others, and the steps are fetched when a batch is padded.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import xxhash

from nextbatch.core.counting import expand, pieces
from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.projection import Projection
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Column, Schema
from nextbatch.core.trees import Array
from nextbatch.sources.one_column import OneColumn
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import Source
from nextbatch.sources.statistics import Statistics
from nextbatch.storage.local import LocalFile
from nextbatch.storage.spill import spilled

_NARROW_INTEGERS = (np.iinfo(np.uint8), np.iinfo(np.uint16), np.iinfo(np.int16), np.iinfo(np.int32))
_VALUES_HASHED_AT_ONCE = 1 << 16
_MOST_RESERVED = 1 << 30  # bytes, on an estimate; the first rows may be by far the longest


class StoredSequences(ABC):
    """All rows' steps, end to end. A row's reference is its number here."""

    reference_dtype: np.dtype[Any] = np.dtype(np.int64)

    def __init__(self, step: Column, lengths: Array) -> None:
        self.step, self._lengths = step, lengths
        self.starts = lengths.cumsum() - lengths
        self.longest = max(int(lengths.max()), 1)

    def __len__(self) -> int:
        return len(self._lengths)

    @abstractmethod
    def runs(self, starts: Array, counts: Array) -> Array:
        """So many steps from each of these places on, joined."""

    @abstractmethod
    def padded(self, references: Array, lengths: Array, length: int) -> Array: ...

    def lengths(self, references: Array) -> Array:
        return self._lengths.take(references)

    def rows(self, references: Array) -> list[Array]:
        step, lengths = self.step, self.lengths(references)
        values = self.runs(self.starts[references], lengths).reshape(-1, *(step.shape or ()))
        if step.texts:
            values = np.array([*step.texts, np.nan], object)[np.nan_to_num(values, nan=-1).astype(np.int64)]
        return np.split(values if step.texts else values.astype(step.dtype), lengths.cumsum())[:-1]

    @cached_property
    def digest(self) -> bytes:
        """Of the values as they are delivered, so that it does not depend on how they are stored."""
        digest = xxhash.xxh3_128(self._lengths.astype("<i8").data)
        digest.update("\0".join(self.step.texts).encode(errors="surrogatepass"))
        for places in pieces(int(self._lengths.sum()), 1 + _VALUES_HASHED_AT_ONCE // self.step.width):
            digest.update(self.runs(places[:1], np.array([len(places)])).astype(self.step.dtype).tobytes())
        return digest.digest()


class SequencesInMemory(StoredSequences):
    def __init__(self, step: Column, values: Array, lengths: Array) -> None:
        """After the steps, `values` has as many spare ones as the longest row, to read past the last row."""
        super().__init__(step, lengths)
        self.values = values
        self._word = np.dtype(f"u{min(values.itemsize, 8)}")  # as which they can be cleared by a mask
        self._views: dict[int, tuple[Array, Array]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return SequencesInMemory, (self.step, self.values, self._lengths), {"longest": self.longest}

    def runs(self, starts: Array, counts: Array) -> Array:
        return self.values.take(expand(starts, counts), axis=0)

    def padded(self, references: Array, lengths: Array, length: int) -> Array:
        """Each row is one copy, of its own steps and of those after them. The latter are then cleared."""
        copied = min(length, self.longest)
        runs, masks = self._views.get(copied) or self._views_of(copied)
        words = runs[self.starts.take(references)].view(self._word)
        words &= masks[lengths].view(self._word)
        steps: Array = words.view(self.values.dtype).reshape(len(references), copied, self.step.width)
        if length <= self.longest:
            return steps
        return np.pad(steps, [(0, 0), (0, length - self.longest), (0, 0)])

    def _views_of(self, count: int) -> tuple[Array, Array]:
        """Views whose items are so many steps: those from each step on, and a mask for each length.

        NumPy gathers such items in half the time that it takes for the rows of a matrix.
        """
        size = self.step.width * self.values.itemsize
        run = np.dtype((np.void, count * size))
        runs = np.ndarray((len(self.values) - count + 1,), run, self.values, strides=(size,))
        masks = np.ndarray((self.longest + 1,), run, self._ones_and_zeros, self.longest * size, (-size,))
        self._views[count] = runs, masks
        return runs, masks

    @cached_property
    def _ones_and_zeros(self) -> Array:
        return np.array([0xFF, 0], np.uint8).repeat(self.longest * self.step.width * self.values.itemsize)


class StepBuffer:
    """Joins the steps of all rows in the narrowest dtype. Many small arrays would cost a page fault each."""

    def __init__(self) -> None:
        self._values, self.count = np.empty(0, np.uint8), 0

    def append(self, steps: Array, expected: int = 0) -> None:
        """`expected` is about how many steps there will be in all."""
        dtype, stop = narrowest_dtype(steps), self.count + len(steps)
        if self.count:
            dtype = np.promote_types(dtype, self._values.dtype)
        if stop > len(self._values) or dtype != self._values.dtype:
            before = self.steps
            expected = min(expected, _MOST_RESERVED // max(steps[:1].nbytes, 1))
            self._values = np.empty((max(expected, stop * 3 // 2), *steps.shape[1:]), dtype)
            if self.count:
                self._values[: self.count] = before
        self._values[self.count : stop] = steps
        self.count = stop

    @property
    def steps(self) -> Array:
        return self._values[: self.count]

    def finish(self, step: Column, lengths: Array) -> StoredSequences:
        shape = self._values.shape[1:] if self.count else (step.width,)
        self.append(np.zeros((max(int(lengths.max()), 1), *shape), self._values.dtype))
        return SequencesInMemory(step, self.steps.reshape(self.count, step.width), lengths)


class SequencesInFile(StoredSequences):
    """The steps lie at its start. They are read, since mapped pages would swell the process."""

    def __init__(self, step: Column, file: LocalFile, dtype: np.dtype[Any], lengths: Array) -> None:
        super().__init__(step, lengths)
        self._file, self._dtype = file, dtype

    def runs(self, starts: Array, counts: Array) -> Array:
        values = np.empty((counts.sum(), self.step.width), self._dtype)
        firsts = np.flatnonzero(np.append(True, starts[1:] != (starts + counts)[:-1]))[: len(starts)]
        joined = np.add.reduceat(counts, firsts)  # neighbours need only one read
        self._fill(values, joined.cumsum() - joined, starts[firsts], joined)
        return values

    def padded(self, references: Array, lengths: Array, length: int) -> Array:
        values = np.zeros((len(references), length, self.step.width), self._dtype)
        self._fill(values, length * np.arange(len(references)), self.starts[references], lengths)
        return values

    def _fill(self, values: Array, targets: Array, starts: Array, counts: Array) -> None:
        content, size = values.reshape(-1).view(np.uint8).data, self.step.width * self._dtype.itemsize
        with self._file.opened() as descriptor:
            for target, start, count in (size * np.column_stack([targets, starts, counts])).tolist():
                self._file.read_into(descriptor, content[target : target + count], start)


class OnDemandSequences:
    """For rows that the user's code gives. A row's reference is its own array, cut to `max_length`."""

    reference_dtype: np.dtype[Any] = np.dtype(object)
    digest = b""  # the code may give other steps each time

    def __init__(self, step: Column, looked_at: Sequence[Array], max_length: int | None) -> None:
        """`looked_at` are a few rows, which stand for all in the checks against a model."""
        self.step, self.looked_at = step, looked_at
        self.longest = max_length or max(1, *map(len, looked_at))  # without a limit, others may be longer

    def lengths(self, references: Array) -> Array:
        return np.fromiter(map(len, references), np.int64, len(references))

    def rows(self, references: Array) -> list[Array]:
        texts = np.array(self.step.texts, object)
        return [texts[row] if len(texts) else row for row in references]

    def padded(self, references: Array, lengths: Array, length: int) -> Array:
        values = np.zeros((len(references), length, self.step.width), self.step.dtype)
        for out, row, count in zip(values, references, lengths.tolist(), strict=True):
            out[:count] = row[:count].reshape(count, self.step.width)
        return values


def ragged_among(
    lengths: Mapping[str, Iterable[int]], labels: Collection[str], max_length: int | None
) -> list[str]:
    """The arrays whose rows differ in length. If none do, the first of x, and all whose rows are as long."""
    firsts, uneven = {}, []
    for name, of_rows in lengths.items():
        remaining = iter(of_rows)
        firsts[name] = next(remaining)
        if any(length != firsts[name] for length in remaining):
            uneven.append(name)
    if uneven:
        return uneven
    of_x = [length for name, length in firsts.items() if name not in labels]
    as_long = [name for name, length in firsts.items() if length in of_x[:1]]
    for name in as_long:
        if name in labels and max_length is not None and max_length < firsts[name]:
            raise DataError.of(
                f"max_length= would cut {shown(name)} too: all its rows have {firsts[name]} values, as those "
                "of x do, which may be one label for each step, or the label of the whole row",
                fix="cut the rows yourself, and leave out max_length= and pad=",
            )
    return as_long


def shape_of_no_steps(options: ReadOptions, is_label: bool) -> tuple[int, ...]:
    """Of a step, where all rows are empty: that of the training data."""
    return tuple(options.shape or ()) if options.follows_recipe and not is_label else ()


def narrowest_dtype(values: Array) -> np.dtype[Any]:
    """Token ids need a quarter of the bytes that they come in, which makes each batch quicker to copy."""
    if values.dtype.kind in "iu" and values.size:
        # One pass is enough where none is negative, since only the highest bit counts.
        low, high = 0, np.bitwise_or.reduce(values, axis=None)
        if high < 0:
            low, high = values.min(), values.max()
        for limits in _NARROW_INTEGERS:
            if limits.bits < 8 * values.itemsize and limits.min <= low and high <= limits.max:
                return limits.dtype
    return values.dtype.newbyteorder("=")


class Steps(Source):
    """The steps of some rows, each as a row. What works on rows, such as scaling, thus works on steps."""

    in_memory = True

    def __init__(self, rows: Selection, position: int) -> None:
        sequences = rows.schema[position].sequences
        assert isinstance(sequences, StoredSequences)
        self.name, self.schema = rows.name, Schema([sequences.step])
        self._rows, self._slots, self._sequences = rows, rows.schema.slots([position]), sequences

    def __len__(self) -> int:
        """Rows that are all empty have a step of zeros, since a source cannot be empty."""
        return max(int(self._ends[-1]), 1)

    def read(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        if not self._ends[-1]:
            return [np.zeros((len(rows), self.schema.slot_count), np.uint8)]
        if len(rows) > 1 and (np.diff(rows) == 1).all():  # a pass, which is spared a search for each step
            first, last = self._rows_of(rows[[0, -1]])
            own = slice(first, last + 1)
            starts, lengths = self._sequences.starts[self._references[own]], self.lengths[own].copy()
            skipped = rows[0] - (self._ends[first] - lengths[0])
            starts[0] += skipped
            lengths[0] -= skipped
            lengths[-1] -= self._ends[last] - rows[-1] - 1
            return [self._sequences.runs(starts, lengths)]
        owners = self._rows_of(rows)
        places = self._sequences.starts[self._references[owners]] + self._offsets(rows, owners)
        return [self._sequences.runs(places, np.ones_like(places))]

    def where(self, row: int) -> str:
        (owner,) = owners = self._rows_of(np.array([row]))
        return f"{self._rows.where(int(owner))}, step {self._offsets(np.array([row]), owners)[0]}"

    def _rows_of(self, steps: Array) -> Array:
        """The row that each of these steps is in."""
        return self._ends.searchsorted(steps, side="right")

    @cached_property
    def lengths(self) -> Array:
        """Of each row."""
        return self._sequences.lengths(self._references)

    def _offsets(self, steps: Array, owners: Array) -> Array:
        offsets: Array = steps - (self._ends[owners] - self.lengths[owners])
        return offsets

    @cached_property
    def _references(self) -> Array:
        return np.concatenate(list(self._rows.values(self._slots, np.int64))).reshape(-1)

    @cached_property
    def _ends(self) -> Array:
        return self.lengths.cumsum()


class SampledSteps(Source):
    """As Steps, for rows that the user's code gives. It has those of a few, but measures those of all."""

    in_memory = True

    def __init__(self, rows: Selection, position: int) -> None:
        sequences = rows.schema[position].sequences
        assert isinstance(sequences, OnDemandSequences)
        self.name, self.schema = rows.name, Schema([sequences.step])
        self._rows, self._slots = rows, rows.schema.slots([position])
        self.lengths = np.array(list(map(len, sequences.looked_at)))
        self._values = self._joined(sequences.looked_at)
        if not len(self._values):
            self._values = np.zeros((1, self.schema.slot_count), sequences.step.dtype)

    def __len__(self) -> int:
        return len(self._values)

    def read(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        return [self._values[rows]]

    def is_sampled(self, slots: Array) -> bool:
        return True

    def ranges(self, slots: Array) -> Ranges:
        return Ranges.of_sample(self._values)[slots]

    def measure(self, rows: Iterable[Array]) -> Statistics:
        measured = (Statistics.of(part.astype(np.float64)) for part in self._all_steps() if len(part))
        return reduce(Statistics.merged, measured)

    def copy_of_all(self) -> Source:
        """For statistics that take several passes, in each of which the code might give other steps."""
        step = self.schema[0]
        values = spilled(map(np.ravel, self._all_steps()), step.dtype, self._rows.resources)
        return _CopiedSteps(step, values.reshape(-1, step.width) if len(values) else self._values)

    def where(self, row: int) -> str:
        return "one of the rows that were looked at"

    def _all_steps(self) -> Iterator[Array]:
        references = Projection(self._slots, OnDemandSequences.reference_dtype)
        return self._rows.sweep(references, lambda _, values: self._joined(values[:, 0]), "Measuring")

    def _joined(self, rows: Iterable[Array]) -> Array:
        return np.concatenate([row.reshape(len(row), self.schema.slot_count) for row in rows])


class _CopiedSteps(OneColumn):
    def where(self, row: int) -> str:
        return "one of the training rows"


def forget_other_lengths(rows: Selection) -> None:
    """For the rows that `load` keeps. A longer one that it leaves out is never padded."""
    for position in [] if rows.is_whole else rows.schema.positions_of_kind("sequence").tolist():
        if isinstance(sequences := rows.schema[position].sequences, StoredSequences):
            sequences.longest = max(int(Steps(rows, position).lengths.max()), 1)


def steps_of(rows: Selection, name: str) -> Selection:
    """The steps that these rows have in a ragged column."""
    position = rows.schema.position(name)
    assert position is not None
    is_stored = isinstance(rows.schema[position].sequences, StoredSequences)
    return Selection(Steps(rows, position) if is_stored else SampledSteps(rows, position), rows.resources)
