"""One column of a table: its type, learnt from all of its cells, and the values to store for them."""

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from graphlib import CycleError, TopologicalSorter
from itertools import compress, count, filterfalse, pairwise

import numpy as np

from nextbatch.cells import categories, inference, joined_texts, markers, numerals
from nextbatch.cells.numerals import NumberMarks
from nextbatch.cells.text_column import TextColumn, Verdict
from nextbatch.core.errors import Fix, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import FLOAT32_EXACT, FLOAT64_EXACT, Ranges
from nextbatch.core.schema import Column, Kind
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import KEEP_CODES, Change
from nextbatch.sources.tables import first_release
from nextbatch.sources.tables.distinct_texts import DistinctTexts, TooManyTexts
from nextbatch.sources.tables.packing import Need
from nextbatch.sources.tables.parts import (
    BadCells,
    CellKind,
    Cells,
    as_tags,
    as_text,
    empty,
    of_one_length,
    ragged,
)

_NAN = Need(floats=4)  # what a missing cell asks of a dtype
_IS_CATEGORICAL = Change(
    "is read as the categories that its type says it is",
    Fix("convert the column to the type of its categories, as .astype(column.cat.categories.dtype) does"),
)


class TableColumn:
    """`prepare` each chunk (on any thread), `observe` them in order, `conclude`, and then `convert` them."""

    # Only a column of text gets these, since a table may have thousands of others.
    _texts: Sequence[str]  # sorted, as the verdict has them
    _text_ids: Array  # their numbers in `_distinct`
    _lookup: Array  # by that number, what a text becomes

    def __init__(self, name: str, forced: tuple[Kind, int] | None, options: ReadOptions, parts: int) -> None:
        self.name, self._options = name, options
        self._forced_kind = forced[0] if forced else None
        self._buckets = forced[1] if forced else 0
        self._hashed_markers: set[str] = set()
        self._id_forms: set[int] = set()  # of each chunk, since several threads add to it
        self.need = Need()
        self.verdict: Verdict | None = None  # on a column of text
        self.first_texts: list[str] = []  # of the rows that the marks of numbers are inferred from
        self.changes: dict[Change, None] = {}  # from release 0.1.0, beside those that the verdict knows
        self.unit: str | None = None  # of cells that are no text
        self._padding_differs = False  # release 0.1.0 took line breaks for padding too
        self._is_categorical = False
        self._kinds_of_categories: set[CellKind] = set()
        self._orders: dict[tuple[str, ...], None] = {}  # of its categories, as each chunk has them
        self._prepared_rows = 0
        self._cell_kind: CellKind = "empty"
        self._width = 1
        self._has_gaps = False
        # Another part may hold floats, and then the packed values no longer show which were integers.
        self._measures_integers = parts > 1
        self._integers_round32: Array | None = None
        self._missing_numbers = markers.missing_numbers(options.na_values, NumberMarks())

    @cached_property
    def _distinct(self) -> DistinctTexts:
        return DistinctTexts(categories.MOST_TEXTS)

    @property
    def wants_text(self) -> bool:
        return self._forced_kind in ("text", "hash")

    @property
    def is_text(self) -> bool:
        return self._cell_kind == "text"

    def prepare(self, cells: Cells) -> Cells:
        if cells.items is not None and self._options.tags is not None and self._forced_kind == "text":
            cells = as_tags(cells.items, cells.values, self._options.tags)
        cells = of_one_length(cells)
        if cells.ordinals is not None:
            cells = self._periods(cells, cells.ordinals)
        self._note_change(cells.change)
        self.unit = cells.unit or self.unit
        is_categorical = cells.is_categorical and self._forced_kind is None
        if is_categorical:
            self._note_categorical(cells)
        rows_to_note = numerals.ROWS_FOR_MARKS - self._prepared_rows
        self._prepared_rows += len(cells.values)
        if cells.kind == "text" and rows_to_note > 0:
            self.first_texts += map(cells.texts.__getitem__, cells.values[:rows_to_note].tolist())
        if (
            cells.kind == "number"
            and self._forced_kind in ("date", "boolean")
            and np.isnan(cells.values).all()
        ):
            return empty(len(cells.values))  # pandas takes a column with no values for floats
        if cells.kind == "number" and self._missing_numbers:
            absent = np.logical_or.reduce([cells.values == value for value in self._missing_numbers])
            cells.missing = absent if cells.missing is None else absent | cells.missing
        if cells.kind != "text" and (self.wants_text or is_categorical):
            cells = as_text(cells, self._options.first_release)
            self._note_change(cells.change)
        if cells.kind != "text":
            return cells
        if self._forced_kind == "hash":
            return self._hashed(cells)
        texts = self.cleaned(cells.texts)
        return cells if texts is cells.texts else Cells("text", cells.values, texts=texts)

    def observe(self, cells: Cells) -> None:
        need = Need.of(cells)
        self.need |= need
        if cells.is_blank:
            self.need |= _NAN
            self._has_gaps = True
            return
        if self._cell_kind == "empty":
            self._cell_kind, self._width = cells.kind, cells.width
        if cells.kind != self._cell_kind:
            cause = f"has {cells.kind} cells here, but {self._cell_kind} cells before"
            raise BadCells(cause, fix=Fix("give it one type in all files, or ", {"text": [self.name]}))
        if cells.width != self._width:
            raise ragged(cells.width, self._width, 0)
        if cells.kind == "text":
            try:
                cells.ids = self._distinct.add(cells.texts, cells.values, cells.ordered)
            except TooManyTexts:
                cause = f"has more than {categories.MOST_TEXTS:,} distinct texts"
                raise BadCells(cause, fix=Fix({"hash": {self.name: 1_000_000}})) from None
        elif self._measures_integers and need.largest > FLOAT32_EXACT:
            self._measure_integers(cells)

    def infer(self, marks: NumberMarks, find_first: Callable[[Collection[str]], tuple[str, str]]) -> None:
        """Give a column of text its `verdict`. It may be called again with other marks."""
        if self._cell_kind != "text":
            return
        texts, self._text_ids, counts = self._distinct.in_order()
        if not texts[0]:
            self._has_gaps = True
            texts, self._text_ids, counts = texts[1:], self._text_ids[1:], counts[1:]
        self._texts = texts
        column = TextColumn(
            name=self.name,
            texts=texts,
            count_cells=lambda: counts,
            find_first=find_first,
            has_gaps=self._has_gaps,
            marks=marks,
            options=self._options,
            matches_by_value=not self._options.first_release,
        )
        if self._is_categorical:
            self.verdict = self._categorical_verdict(column)
        else:
            self.verdict = first_release.compared(column, inference.infer(column, self._forced_kind))

    def conclude(self) -> Column:
        if self.verdict:
            column = self._conclude_text(self.verdict)
        elif self._forced_kind == "hash":
            held, forms = sorted(self._hashed_markers), reduce(operator.or_, self._id_forms, 0)
            width = categories.zero_padded_width(forms)
            column = Column(self.name, "hash", buckets=self._buckets, markers=held, id_width=width)
        elif self._cell_kind == "empty":
            column = Column(self.name, self._forced_kind or "number")
        elif self._forced_kind not in (None, self._cell_kind):
            cause = f"has {self._cell_kind} cells, where {self._forced_kind} cells are expected"
            raise BadCells(cause, fix="give it the type that it has in the data that like= stands for")
        else:
            assert self._cell_kind != "list"  # `prepare` has made rows of them
            column = Column(self.name, self._cell_kind, self._width)
        trained_unit = self._options.trained.get("units", {}).get(self.name)
        if self.unit and trained_unit not in (None, self.unit):
            cause = f"has durations, but the training data's numbers are in {shown(trained_unit)}"
            raise BadCells(cause, fix="write it as the training data had it")
        if self.need.floats and self.need.largest > FLOAT64_EXACT:
            cause = "has integers past 2**53 beside missing cells or fractions, and no dtype holds both"
            raise BadCells(cause, fix=Fix("fill the gaps, or ", {"text": [self.name]}, " if they are ids"))
        if self.need.high >= 2**63:
            cause = f"holds {self.need.high}, an integer too large for int64"
            raise BadCells(cause, fix=Fix({"text": [self.name]}, " if it is an id"))
        return column

    def convert(self, cells: Cells) -> Array:
        """The values to store, with NaN for missing."""
        if cells.is_blank:
            rows = len(cells.values)
            return np.full((rows, self._width) if self._width > 1 else rows, np.nan)
        if cells.kind == "text":
            ids = self._distinct.ids(cells.texts) if cells.ids is None else cells.ids
            return self._lookup[ids].take(cells.values, axis=0)
        if cells.missing is None or not self.need.floats:
            return cells.values
        values = cells.values.astype(self.need.dtype)
        np.putmask(values, cells.missing, np.nan)
        return values

    @property
    def knows_integers(self) -> bool:
        """Whether it has seen integers that its packed values may pass off as floats."""
        return self._integers_round32 is not None or bool(self.verdict and self.verdict.ranges)

    def corrected(self, packed: Ranges) -> Ranges:
        """The ranges of its packed values, with what it knows of their integers."""
        if self.verdict and self.verdict.ranges:
            return replace(self.verdict.ranges, missing=packed.missing, released32=packed.released32)
        return replace(packed, rounds32=packed.rounds32 | self._integers_round32)

    def _note_change(self, change: Change | None) -> None:
        if change:
            self.changes[Change(f"column {shown(self.name)} {change.what}", change.step)] = None

    def _periods(self, cells: Cells, ordinals: Cells) -> Cells:
        if self._options.first_release:
            return ordinals
        step = Fix("read the file with pandas, and convert the column with .astype('int64')")
        self._note_change(Change("is read as periods, and no longer as their ordinals", step))
        return cells

    def cleaned(self, texts: Sequence[str]) -> Sequence[str]:
        na_values = self._options.na_values
        if self._options.first_release:
            return categories.blanked(list(map(str.strip, texts)), set(na_values))
        if not categories.are_padded(texts):
            return categories.blanked(texts, set(na_values))
        for block in joined_texts.in_blocks(texts):
            if categories.cleaned(block, na_values) != categories.blanked(
                list(map(str.strip, block)), set(na_values)
            ):
                self._padding_differs = True
        return categories.cleaned(texts, na_values)

    def _note_categorical(self, cells: Cells) -> None:
        self._is_categorical = True
        if not cells.is_blank:
            self._kinds_of_categories.add(cells.kind)
        if cells.kind != "text":
            self._note_change(_IS_CATEGORICAL)
        if cells.order is not None:
            order = as_text(cells.order)
            texts = categories.cleaned([order.texts[code] for code in order.values.tolist()])
            self._orders[tuple(dict.fromkeys(texts))] = None

    @property
    def _texts_spell(self) -> Kind:
        if self._kinds_of_categories == {"number"}:
            return "number"
        return "boolean" if self._kinds_of_categories == {"boolean"} else "text"

    def _categorical_verdict(self, column: TextColumn) -> Verdict:
        texts = list(column.texts)
        if self._orders:
            ranks = dict(zip(self._one_order(), count()))
            texts.sort(key=lambda text: ranks.get(text, len(ranks)))
        elif self._texts_spell == "number":
            texts.sort(key=float)
        if inference.rule_for(column).kind not in ("text", None):
            self._note_change(_IS_CATEGORICAL)
        is_reordered = texts != column.texts
        codes = dict(zip(texts, count()))
        values = np.fromiter(map(codes.__getitem__, column.texts), np.int64, len(texts))
        return Verdict("text", values, texts=texts, was_codes=is_reordered and not self.changes)

    def _one_order(self) -> list[str]:
        """Several files may each know only some of the categories."""
        sorter: TopologicalSorter[str] = TopologicalSorter()
        for order in self._orders:
            sorter.add(order[0])
            for lower, higher in pairwise(order):
                sorter.add(higher, lower)
        try:
            return list(sorter.static_order())
        except CycleError:
            fix = Fix("give it one order everywhere, or ", {"text": [self.name]}, " for sorted codes")
            raise BadCells("has its categories in different orders in different parts", fix=fix) from None

    def _hashed(self, cells: Cells) -> Cells:
        is_held = np.bincount(cells.values, minlength=len(cells.texts)) > 0
        buckets, done = np.empty(len(cells.texts), np.int64), 0
        for block in joined_texts.in_blocks(cells.texts):
            texts, own = self.as_hashed(block), slice(done, done + len(block))
            self._note_hashed_markers(texts, is_held[own])
            ids = filterfalse(markers.MISSING.__contains__, compress(texts, is_held[own].tolist()))
            self._id_forms.add(categories.id_forms(filter(None, ids)))
            buckets[own] = [categories.bucket(text, self._buckets) if text else -1 for text in texts]
            done = own.stop
        values = buckets[cells.values]
        return Cells("number", values, values < 0)

    def as_hashed(self, raw_texts: Sequence[str]) -> Sequence[str]:
        # Not `categories.cleaned`: whatever becomes of its rules, a cell's bucket must never change.
        absent = set(self._options.na_values)
        texts = categories.blanked(list(map(str.strip, raw_texts)), absent)
        if not self._options.first_release:
            as_released = texts
            if not absent.isdisjoint(raw_texts):
                texts = ["" if raw in absent else text for raw, text in zip(raw_texts, texts, strict=True)]
            if "." in "".join(texts):
                texts = list(map(categories.as_id, texts))
            if width := self._options.trained.get("id_widths", {}).get(self.name):
                texts = [categories.zero_padded(text, width) for text in texts]
            if texts != as_released:
                self.changes[inference.new_buckets(self.name)] = None
        return categories.blanked(texts, set(self._options.null_markers.get(self.name, ())))

    def _note_hashed_markers(self, texts: Sequence[str], is_held: Array) -> None:
        """A Categorical or a Parquet file may list texts that no cell holds."""
        if markers.MISSING.intersection(texts) - self._hashed_markers - {""}:
            self._hashed_markers |= set(compress(texts, is_held.tolist())).intersection(markers.IN_ORDER)

    def _measure_integers(self, cells: Cells) -> None:
        values = cells.values if cells.missing is None else np.where(cells.missing, 0, cells.values)
        rounds32 = Ranges.of(values.reshape(len(values), -1)).rounds32
        if self._integers_round32 is not None:
            rounds32 = rounds32 | self._integers_round32
        self._integers_round32 = rounds32
        self._measures_integers = not rounds32.all()

    def _conclude_text(self, verdict: Verdict) -> Column:
        values = verdict.values
        self.need |= Need.of(Cells("number", values))
        if self._has_gaps:
            self.need |= _NAN
        self._width = max(verdict.list_length, 1)
        shape = len(self._distinct), *values.shape[1:]
        self._lookup = np.full(shape, np.nan if self.need.floats else 0, self.need.dtype)
        self._lookup[self._text_ids] = values
        if verdict.kind != "text":
            return Column(self.name, verdict.kind, self._width)
        if self._padding_differs:
            self._note_change(Change("has the white space round its texts read as in a CSV file", KEEP_CODES))
        return Column(self.name, "text", texts=verdict.texts or self._texts, texts_spell=self._texts_spell)
