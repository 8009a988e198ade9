"""x for a few records, as a server needs it: with no file, no DataFrame and next to no wait.

`like=` learns each column's type and range before it reads a value, which takes far longer than the reading.
Here the recipe's columns are set up once, and each cell goes straight to the rule that `like=` would reach.
Whatever is unusual or wrong is left to `like=` itself, so that the result and the errors are its own.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from nextbatch.cells import categories, inference, markers, numerals
from nextbatch.cells.text_column import CellError, TextColumn
from nextbatch.core.errors import DataError, listed, nearest, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import FLOAT32_EXACT, FLOAT64_EXACT
from nextbatch.core.resources import Resources
from nextbatch.core.schema import Column, Schema
from nextbatch.core.trees import Array, Tree, leaves, map_tree, rebuild
from nextbatch.features.applying import apply_recipe, options_for
from nextbatch.features.array_encoder import ArrayEncoder
from nextbatch.features.recipe import ArrayRecipe, RecipeData
from nextbatch.features.recodings import CodeFinder
from nextbatch.sources.source import Source
from nextbatch.sources.tables.parts import BadCells, Cells, Part, RowGroup, cell_as_text, of_array, of_objects
from nextbatch.sources.tables.table import Table
from nextbatch.sources.tables.table_column import TableColumn
from nextbatch.sources.tables.table_source import open_in_memory

Record = Mapping[Any, Any]

_NO_OPTIONS = ReadOptions(resources=Resources(threads=1, progress=False))
_NUMBERS = frozenset([int, float, np.float64, np.float32, np.int64, np.int32])
_BOOLEANS = frozenset([bool, np.bool_])


class _Unusual(Exception):
    """Only `like=` knows what to make of these records."""


def x_like(recipe: RecipeData, given: Any, read: Callable[[Any], Any] | None = None) -> Tree[Array]:
    """All of x for anything that `load` takes."""
    encoder = apply_recipe(given, None, replace(_NO_OPTIONS, read=read), recipe)
    return rebuild(encoder.x, iter(encoder.read_padded(np.arange(len(encoder.samples)))))


class RecordReader:
    """For a recipe of named columns. Many threads may use it at once."""

    def __init__(self, recipe: RecipeData) -> None:
        self._recipe = replace(recipe, y=None, unnamed_columns=0)
        self._options = options_for(self._recipe, _NO_OPTIONS)
        self._names = list(dict.fromkeys(name for array in leaves(recipe.x) for name in array.columns.names))
        self._arrays = map_tree(lambda array: _ArrayReader(array, self._options), recipe.x)

    def x(self, records: Sequence[Record]) -> Tree[Array]:
        columns = self._columns(records)
        try:
            marks = self._marks(columns)
            return map_tree(lambda array: array.read(columns, marks), self._arrays)
        except (_Unusual, BadCells, CellError, OverflowError):
            table = Table([_Columns(columns, self._options)], "records", self._options)
            return x_like(self._recipe, open_in_memory(table, self._options))

    def _columns(self, records: Sequence[Record]) -> dict[str, Sequence[Any]]:
        rows = []
        for number, record in enumerate(records):
            if type(record) is not dict or not all(map(record.__contains__, self._names)):
                record = self._with_all_columns(record, number)
            rows.append(map(record.__getitem__, self._names))
        return dict(zip(self._names, zip(*rows, strict=True), strict=True))

    def _with_all_columns(self, record: Any, number: int) -> Record:
        """A key that is absent is no missing cell, since it may as well be misspelt."""
        if not isinstance(record, Mapping):
            cause = f"a record is a dict from column to value, not {shown(record)}"
            raise DataError.of(
                cause, where=f"record {number}", fix=f"pass a dict with the keys {listed(self._names)}"
            )
        named = {str(key).strip(): value for key, value in record.items()} | dict(record)
        if absent := [name for name in self._names if name not in named]:
            close = nearest(absent[0], [str(key) for key in record if key not in self._names])
            raise DataError.of(
                f"the recipe needs {listed(absent)}, which this record lacks",
                where=f"record {number}",
                fix=f"rename {close[0]!r} to {absent[0]!r}"
                if close
                else "add it, with None if it is missing",
            )
        return named

    def _marks(self, columns: Mapping[str, Sequence[Any]]) -> numerals.NumberMarks:
        texts = [[cell for cell in cells if isinstance(cell, str)] for cells in columns.values()]
        if self._options.first_release and any("," in text for text in chain(*texts)):
            raise _Unusual  # it inferred marks only as a last resort
        return numerals.marks_of_columns(self._names, texts, self._options)


class _ArrayReader:
    def __init__(self, recipe: ArrayRecipe, options: ReadOptions) -> None:
        self._recipe, self._options = recipe, options
        self._columns = list(recipe.columns)
        coded = [column for column in self._columns if column.kind in ("text", "hash")]
        self._coders = {column.name: _Coder(recipe, column, options) for column in coded}
        self._missing_numbers = markers.missing_numbers(options.na_values, numerals.NumberMarks())
        self._are_numbers = np.repeat(
            [column.kind == "number" for column in self._columns], [column.width for column in self._columns]
        )
        # Beyond these the dtype may change a value.
        exact = FLOAT32_EXACT if recipe.dtype.itemsize < 8 and recipe.dtype.kind == "f" else FLOAT64_EXACT - 1
        self._limits = np.where(recipe.rescaled, FLOAT64_EXACT - 1, exact)
        # The coders settle all about texts and buckets, so the encoder takes both as finished codes.
        filled = {name: code for name, code in recipe.filled.items() if name not in self._coders}
        source = _NoRows(
            replace(column, kind="hash") if column in coded else column for column in self._columns
        )
        self._encoder = ArrayEncoder(replace(recipe, filled=filled, nulls={}), source)

    def read(self, columns: Mapping[str, Sequence[Any]], marks: numerals.NumberMarks) -> Array:
        recipe = self._recipe
        if recipe.padding is not None:
            raise _Unusual
        slots: list[Any] = []
        for column in self._columns:
            cells = columns[column.name]
            if column.name in self._coders:
                slots.append(list(map(self._coders[column.name].code, cells)))
            elif column.width > 1:
                slots += list(_lists(cells, column.width).T)
            else:
                slots.append(self._numbers(column, cells, marks))
        values = np.array(slots, np.float64).T
        if self._missing_numbers:
            values[np.isin(values, self._missing_numbers) & self._are_numbers] = np.nan
        if (np.abs(values) > self._limits).any():
            raise _Unusual
        if recipe.dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                if (values.astype(recipe.dtype) != values).any():
                    raise _Unusual
        if recipe.logarithm is not None and recipe.scaling is not None:
            scaled = values.copy()
            recipe.scaling.apply(scaled)
            if (scaled[:, recipe.logarithm.places] <= -1).any():
                raise _Unusual
        return self._encoder.from_values(values, recipe.dtype)

    def _numbers(self, column: Column, cells: Sequence[Any], marks: numerals.NumberMarks) -> Sequence[Any]:
        """For a column of numbers, booleans or dates. None is a missing one."""
        types = set(map(type, cells))
        types.discard(type(None))
        if not types or (
            column.kind != "date" and types <= (_NUMBERS if column.kind == "number" else _BOOLEANS)
        ):
            return cells
        if not types.isdisjoint(_NUMBERS) and any(cell == cell for cell in cells if type(cell) in _NUMBERS):
            raise _Unusual
        texts = categories.cleaned([cell_as_text(cell, 0) for cell in cells], self._options.na_values)
        if column.kind == "number" and (simple := numerals.simple_floats(texts, marks)) is not None:
            return [
                number + 0.0 if numerals.is_integer(text) else number
                for text, number in zip(texts, simple, strict=True)
            ]
        distinct = sorted(set(texts) - {""})
        if not distinct:
            return [None] * len(cells)
        text_column = TextColumn(
            name=column.name,
            texts=distinct,
            count_cells=lambda: np.array(list(map(texts.count, distinct))),
            find_first=_unusual,
            has_gaps="" in texts,
            marks=marks,
            options=self._options,
        )
        verdict = inference.infer(text_column, column.kind)
        if verdict.list_length > 1:
            raise _Unusual
        return list(map(dict(zip(distinct, verdict.values.tolist(), strict=True)).get, texts))


class _Coder:
    """The code or bucket for a cell of one column."""

    def __init__(self, recipe: ArrayRecipe, column: Column, options: ReadOptions) -> None:
        name, self._buckets = column.name, column.buckets
        self._rules = TableColumn(name, (column.kind, column.buckets), options, parts=1)
        self._finder = None if column.buckets else CodeFinder(recipe, name)
        self._exact = {} if self._finder is None else self._finder.exact
        self._missing_code = recipe.code_of_missing(name)
        self._refuses_nulls = name in recipe.nulls and not recipe.knows_null(name)

    def code(self, cell: Any) -> float:
        if type(cell) is str and cell in self._exact:
            return self._exact[cell]
        texts = [cell_as_text(cell, 0)]
        (text,) = self._rules.as_hashed(texts) if self._finder is None else self._rules.cleaned(texts)
        if not text and self._refuses_nulls:
            raise _Unusual
        if not text:
            return self._missing_code
        if self._finder is None:
            return categories.bucket(text, self._buckets)
        return float(self._finder.codes_of([text])[0])


class _NoRows(Source):
    """Stands for records to come, whose cells may hold anything."""

    name = "records"

    def __init__(self, columns: Iterator[Column]) -> None:
        self.schema = Schema.of(columns)

    def __len__(self) -> int:
        return 1

    def read(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        return [np.full((len(rows), self.schema.entries[entry].width), math.nan) for entry in entries]


class _Columns(Part):
    """Records as a table. As in a DataFrame, a column of Python numbers is not read as text."""

    def __init__(self, columns: Mapping[str, Sequence[Any]], options: ReadOptions) -> None:
        self.name, self.names, self._cells = "records", list(columns), list(columns.values())
        self.rows, self._kinds = len(self._cells[0]), options.kinds

    def chunks(self, positions: Sequence[int], rows: int) -> Iterator[RowGroup]:
        yield self.rows, [partial(self._typed, position) for position in positions]

    def _typed(self, position: int) -> Cells:
        cells = list(self._cells[position])
        are_numbers = set(map(type, cells)) <= {*_NUMBERS, type(None)}
        are_exact = all(
            abs(int(cell)) < FLOAT64_EXACT for cell in cells if isinstance(cell, int | np.integer)
        )
        if are_numbers and are_exact and self._kinds.get(self.names[position]) == "number":
            return of_array(np.array(cells, np.float64))
        return of_objects(cells)


def _lists(cells: Sequence[Any], width: int) -> Array:
    try:
        values = np.array(cells)
    except ValueError:
        raise _Unusual from None
    if values.dtype.kind not in "iuf" or values.size != len(cells) * width or np.ma.is_masked(cells[0]):
        raise _Unusual
    return values.reshape(len(cells), width)


def _unusual(_: object) -> tuple[str, str]:
    """A rule looks for a cell's place only in order to refuse it."""
    raise _Unusual
