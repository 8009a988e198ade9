"""A table's or a CSV file's columns of lists, as sequences to pad.

Their steps are read once. Those of large files go to the cache, and stay there if they exceed `memory`.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import count
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nextbatch.cells import categories, markers
from nextbatch.cells.numerals import NumberMarks
from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import FLOAT32_EXACT
from nextbatch.core.schema import Column, Kind
from nextbatch.core.trees import Array
from nextbatch.sources.sequences import (
    SequencesInFile,
    SequencesInMemory,
    StepBuffer,
    StoredSequences,
    narrowest_dtype,
    ragged_among,
    shape_of_no_steps,
)
from nextbatch.storage.cache import Cache
from nextbatch.storage.local import LocalFile

# Files up to this size, and up to this share of `memory`, are soon read again. Steps may be compressed there.
_SMALL_FILES, _SHARES_OF_MEMORY = 16 << 20, 16


class Lists(NamedTuple):
    """Some consecutive rows of a column."""

    lengths: Array
    steps: Array  # of all rows, end to end: numbers, rows of numbers, or words as objects
    where: Callable[[int], str]


class ListColumn(NamedTuple):
    name: str
    read: Callable[[], Iterable[Lists]]
    is_label: bool


def padded_columns(
    columns: Mapping[int, ListColumn],
    options: ReadOptions,
    files: Sequence[LocalFile] = (),
    reading: Any = None,
) -> dict[int, Column]:
    """Those that `pad=` is for, by their positions. `reading` stands for how the files are read."""
    found = {column.name: _read(column, options, files, reading) for column in columns.values()}
    labels = [column.name for column in columns.values() if column.is_label]
    spans = {name: span for name, (_, span) in found.items()}
    if options.follows_recipe:  # a test file may have the label's column with nothing in it
        ragged: Collection[str] = [name for name in found if name not in labels or max(spans[name])]
    else:
        # `column` pads none needlessly.
        ragged = ragged_among(spans, found if options.lenient else labels, options.max_length)
    return {
        position: Column(column.name, "sequence", sequences=found[column.name][0])
        for position, column in columns.items()
        if column.name in ragged
    }


def _read(
    column: ListColumn, options: ReadOptions, files: Sequence[LocalFile], reading: Any
) -> tuple[StoredSequences, Sequence[int]]:
    """With the length of its shortest and its longest row, before they were cut."""
    resources, size = options.resources, sum(file.size for file in files)
    if size <= min(_SMALL_FILES, resources.memory // _SHARES_OF_MEMORY):
        steps, buffer = _Steps(column, options), StepBuffer()
        parts = list(steps.parts())
        for part in parts:
            buffer.append(steps.finished(part), expected=sum(map(len, parts)) + steps.span[1])
        return buffer.finish(steps.step(), steps.lengths()), steps.span
    key = [
        "steps",
        column.name,
        column.is_label,
        options.max_length,
        options.na_values,
        options.lenient,
        reading,
    ]
    file = Cache(resources).file(key, files[0].name, partial(_write, column, options), size, made_from=files)
    return _from_file(file, column.name, resources.memory // 2)


class _Steps:
    """`parts` gives a column's steps. Once all have passed, the rest says what they are."""

    def __init__(self, column: ListColumn, options: ReadOptions) -> None:
        self._column, self._options = column, options
        self._lengths: list[Array] = []
        self._form: tuple[bool, tuple[int, ...]] | None = None  # whether they are words, and their shape
        self._word_numbers: dict[str, int] = defaultdict(count().__next__)
        self._texts: list[str] = []
        self._codes = np.empty(0)  # of each word, by its number
        self._dtypes: set[np.dtype[Any]] = set()
        self._largest = 0.0
        self.span: list[int] = []

    def parts(self) -> Iterator[Array]:
        for lists in self._column.read():
            both = [*self.span, int(lists.lengths.min()), int(lists.lengths.max())]
            self.span = [min(both), max(both)]
            lengths, steps = _cut(lists.lengths, lists.steps, self._options.max_length)
            self._lengths.append(lengths)
            if len(steps):
                self._check_form(lists)
                yield self._numbered(steps) if steps.dtype == object else self._narrowed(steps)
        if self._word_numbers:
            self._settle_codes()

    def lengths(self) -> Array:
        return np.concatenate(self._lengths).astype(np.int64)

    def step(self) -> Column:
        """Integers, such as token ids, stay integers. Floats are float32 unless that loses whole units."""
        shape = self._form[1] if self._form else shape_of_no_steps(self._options, self._column.is_label)
        dtype: type = np.int64
        if self.dtype.kind == "f":
            dtype = np.float32 if self._largest <= FLOAT32_EXACT else np.float64
        kind: Kind = "text" if self._texts else "number"
        width = math.prod(shape)
        return Column(self._column.name, kind, width, self._texts, dtype=np.dtype(dtype), shape=shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """To store them in."""
        return reduce(np.promote_types, self._dtypes, np.dtype(np.uint8))

    def finished(self, part: Array) -> Array:
        return (self._codes[part] if self._word_numbers else part).astype(self.dtype, copy=False)

    def _check_form(self, lists: Lists) -> None:
        form = lists.steps.dtype == object, lists.steps.shape[1:]
        self._form = self._form or form
        name = self._column.name
        if form != self._form:
            cause, fix = (
                f"{_in_words(*form)} here, but {_in_words(*self._form)} before",
                Fix("write all alike"),
            )
        elif form[0] and not self._column.is_label and not self._options.lenient:
            cause, fix = "lists of words", Fix("turn them into token ids first, with your model's tokenizer")
        else:
            return
        where = lists.where(int(np.flatnonzero(lists.lengths)[0]))
        raise DataError.of(
            f"column {shown(name)} holds {cause}", where=where, fix=Fix(fix, ", or ", {"drop": [name]})
        )

    def _numbered(self, words: Array) -> Array:
        return np.fromiter(map(self._word_numbers.__getitem__, words), np.int32, len(words))

    def _settle_codes(self) -> None:
        words = categories.cleaned(list(self._word_numbers), self._options.na_values)
        self._texts = sorted(set(words) - {""})
        codes = {text: float(code) for code, text in enumerate(self._texts)} | {"": np.nan}
        self._codes = np.array([codes[word] for word in words], np.float32)
        if "" not in words:
            self._codes = self._codes.astype(narrowest_dtype(np.array([len(codes)])))
        self._dtypes = {self._codes.dtype}

    def _narrowed(self, steps: Array) -> Array:
        absent = markers.missing_numbers(self._options.na_values, NumberMarks())
        if absent and (is_absent := np.isin(steps, absent)).any():
            steps = np.where(is_absent, np.nan, steps)
        finite = steps[np.isfinite(steps)] if steps.dtype.kind == "f" else steps
        self._largest = max(self._largest, float(finite.max(initial=0)), -float(finite.min(initial=0)))
        steps = steps.astype(narrowest_dtype(steps), copy=False)
        self._dtypes.add(steps.dtype)
        return steps


def _in_words(are_words: bool, shape: tuple[int, ...]) -> str:
    if shape:
        return f"steps of {shape[0]} numbers"
    return "lists of words" if are_words else "lists of numbers"


def _cut(lengths: Array, steps: Array, max_length: int | None) -> tuple[Array, Array]:
    if max_length is None or lengths.max() <= max_length:
        return lengths, steps
    places = np.arange(len(steps)) - np.repeat(lengths.cumsum() - lengths, lengths)
    return np.minimum(lengths, max_length), steps[places < max_length]


def _write(column: ListColumn, options: ReadOptions, out: BinaryIO) -> None:
    """The steps with their spare ones, the lengths, a description as JSON, and where that starts."""
    steps, cache = _Steps(column, options), Cache(options.resources)
    with cache.nameless_file() as waiting:  # since only the last part settles the dtype
        parts = 0
        for part in steps.parts():
            np.save(waiting, part)
            parts += 1
        waiting.seek(0)
        for _ in range(parts):
            out.write(np.ascontiguousarray(steps.finished(np.load(waiting))).data)
    step, lengths = steps.step(), steps.lengths()
    out.write(np.zeros((max(int(lengths.max()), 1), step.width), steps.dtype).data)
    size = out.tell()
    out.write(lengths.data)
    notes: dict[str, Any] = {"kind": step.kind, "width": step.width, "texts": step.texts, "shape": step.shape}
    notes |= {"dtype": str(step.dtype), "stored": steps.dtype.str, "span": steps.span}
    end = out.tell()
    out.write(json.dumps(notes | {"bytes": size, "rows": len(lengths)}).encode() + end.to_bytes(8, "little"))


def _from_file(file: LocalFile, name: str, memory: int) -> tuple[StoredSequences, Sequence[int]]:
    with file.stream() as stream:
        stream.seek(file.size - 8)
        stream.seek(int.from_bytes(stream.read(8), "little"))
        notes = json.loads(stream.read()[:-8])
        stream.seek(notes["bytes"])
        lengths = np.frombuffer(stream.read(8 * notes["rows"]), np.int64)
        width, stored = notes["width"], np.dtype(notes["stored"])
        dtype, shape = np.dtype(notes["dtype"]), tuple(notes["shape"])
        step = Column(name, notes["kind"], width, notes["texts"], dtype=dtype, shape=shape)
        if notes["bytes"] > memory:
            return SequencesInFile(step, file, stored, lengths), notes["span"]
        stream.seek(0)
        values = np.frombuffer(stream.read(notes["bytes"]), stored).reshape(-1, width)
    return SequencesInMemory(step, values, lengths), notes["span"]
