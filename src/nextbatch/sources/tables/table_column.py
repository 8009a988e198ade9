"""One column of a table: its type, learnt from all of its cells, and the values to store for them."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np

from nextbatch.cells import categories, inference, numerals
from nextbatch.cells.inference import CellError, Doubt
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import FLOAT64_EXACT
from nextbatch.core.schema import Column, Kind
from nextbatch.core.trees import Array
from nextbatch.sources.tables.packing import Need
from nextbatch.sources.tables.parts import BadCells, Cells, Form, as_text, ragged
from nextbatch.sources.tables.spelt_numbers import lists_in, numbers_in


class DistinctTexts:
    """Numbers texts as they come. One chunk that is in order already needs neither hashing nor sorting."""

    def __init__(self) -> None:
        self._only: Sequence[str] = ()
        self._index: dict[str, int] = defaultdict(count().__next__)
        self._counts = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self._only or self._index)

    def add(self, cells: Cells) -> None:
        if cells.ordered and not len(self):
            self._only, cells.ids = cells.texts, np.arange(len(cells.texts))
        ids = self.ids(cells)
        self._counts = np.pad(self._counts, (0, len(self) - len(self._counts)))
        np.add.at(self._counts, ids, np.bincount(cells.values, minlength=len(ids)))

    def ids(self, cells: Cells) -> Array:
        """The number of each of the chunk's texts."""
        if cells.ids is None:
            if self._only:
                self._index = defaultdict(count(len(self._only)).__next__, zip(self._only, count()))
                self._only = ()
            cells.ids = np.fromiter(map(self._index.__getitem__, cells.texts), np.int64, len(cells.texts))
        return cells.ids

    def in_order(self) -> tuple[list[str], Array, Array]:
        """The texts that some cell holds, sorted, with their numbers and their counts."""
        seen, ids = self._only or list(self._index), np.flatnonzero(self._counts)
        if not self._only:
            ids = np.array(sorted(ids.tolist(), key=seen.__getitem__))
        return np.fromiter(seen, object, len(seen))[ids].tolist(), ids, self._counts[ids]


class TableColumn:
    """`prepare` each chunk (on any thread), `observe` them in order, `conclude`, and then `convert` them."""

    def __init__(self, name: str, forced: tuple[Kind, int] | None, options: ReadOptions) -> None:
        self.name, self._options = name, options
        self._kind = forced[0] if forced else None
        self._buckets = forced[1] if forced else 0
        self._form: Form = "empty"
        self._width = 1
        self.need = Need()
        self.doubt: Doubt | None = None
        self.dayfirst: bool | None = None
        self._distinct = DistinctTexts()
        self._table: Array = np.empty(0)  # what each distinct text becomes
        self._absent = [float(text) for text in options.na_values if numerals.PLAIN.fullmatch(text)]

    @property
    def wants_text(self) -> bool:
        return self._kind in ("text", "hash")

    def prepare(self, cells: Cells) -> Cells:
        if self._absent and cells.form == "number":
            absent = np.logical_or.reduce([cells.values == value for value in self._absent])
            cells.missing = absent if cells.missing is None else absent | cells.missing
        if self.wants_text:
            cells = as_text(cells)
        if cells.form != "text":
            return cells
        texts = list(map(str.strip, cells.texts))
        if markers := self._options.na_values:
            texts = ["" if text in markers else text for text in texts]
        if self._kind != "hash":
            return cells if texts == cells.texts else Cells("text", cells.values, texts=texts)
        buckets = np.array([categories.bucket(text, self._buckets) if text else -1 for text in texts])
        return Cells("number", buckets[cells.values], (buckets < 0)[cells.values])

    def observe(self, cells: Cells) -> None:
        self.need |= Need.of(cells)
        if cells.is_blank:
            self.need |= Need(floats=4)
            return
        if self._form == "empty":
            self._form, self._width = cells.form, cells.width
        if cells.form != self._form:
            found = f"has {cells.form} cells here, but {self._form} cells before"
            raise BadCells(found, fix=f"give it one type in all files, or text=[{self.name!r}]")
        if cells.width != self._width:
            raise ragged(cells.width, self._width, 0)
        if cells.form == "text":
            self._distinct.add(cells)
            if len(self._distinct) > categories.MOST_TEXTS:
                found = f"has more than {categories.MOST_TEXTS:,} distinct texts"
                raise BadCells(found, fix=f"hash={{{self.name!r}: 1_000_000}}")

    def conclude(self) -> Column:
        if self._form == "text":
            column = self._conclude_text()
        elif self._kind == "hash":
            column = Column(self.name, "hash", buckets=self._buckets)
        elif self._form == "empty":
            column = Column(self.name, self._kind or "number")
        elif self._kind not in (None, self._form):
            found = f"has {self._form} cells, where {self._kind} cells are expected"
            raise BadCells(found, fix="give it the type that it has in the data that like= stands for")
        else:
            column = Column(self.name, self._form, self._width)
        if self.need.floats and self.need.largest > FLOAT64_EXACT:
            found = "has integers past 2**53 beside missing cells or fractions, and no dtype holds both"
            raise BadCells(found, fix=f"fill the gaps, or text=[{self.name!r}] if they are ids")
        if self.need.high >= 2**63:
            found = f"holds {self.need.high}, an integer too large for int64"
            raise BadCells(found, fix=f"text=[{self.name!r}] if it is an id")
        return column

    def convert(self, cells: Cells) -> Array:
        """The values to store, with NaN for missing."""
        if cells.is_blank:
            return np.full((len(cells.values), self._width) if self._width > 1 else len(cells.values), np.nan)
        if cells.form == "text":
            return self._table[self._distinct.ids(cells)].take(cells.values, axis=0)
        if cells.missing is None or not self.need.floats:
            return cells.values
        values = cells.values.astype(self.need.dtype)
        np.putmask(values, cells.missing, np.nan)
        return values

    def _conclude_text(self) -> Column:
        texts, ids, counts = self._distinct.in_order()
        if not texts[0]:
            self.need |= Need(floats=4)
            texts, ids, counts = texts[1:], ids[1:], counts[1:]
        kind, values = self._meaning(texts, counts) if texts else (self._kind or "number", np.empty(0))
        self.need |= Need.of(Cells("number", values))
        self._width = values.shape[1] if values.ndim > 1 else 1
        shape = len(self._distinct), *values.shape[1:]
        self._table = np.full(shape, np.nan if self.need.floats else 0, self.need.dtype)
        self._table[ids] = values
        return Column(self.name, kind, self._width, texts if kind == "text" else ())

    def _meaning(self, texts: list[str], counts: Array) -> tuple[Kind, Array]:
        if self._kind in (None, "number"):
            try:
                values = lists_in(self.name, texts)
                if values is None:
                    values, self.doubt = numbers_in(
                        self.name, texts, counts, self._options, self._kind == "number"
                    )
                if values is not None:
                    return "number", values
            except CellError:
                if self._kind or not self._options.lenient:
                    raise
        if self._kind != "text":
            kind, meanings = inference.interpret(self.name, texts, self._options, self._kind)
            if meanings is not None:
                self.dayfirst = inference.dayfirst_in(texts, meanings) if kind == "date" else None
                return kind, meanings.astype(np.float32) if kind == "boolean" else meanings
        return "text", np.arange(len(texts))
