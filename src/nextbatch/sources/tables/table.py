"""Two passes over a table's parts: one learns what its columns are, and one lays them out in rows."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nextbatch.cells import inference, numerals
from nextbatch.cells.numerals import NumberMarks
from nextbatch.cells.text_column import CellError, Verdict
from nextbatch.core.errors import DataError, Fix, listed, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.projection import Projection
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Column
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import Change
from nextbatch.sources.list_columns import ListColumn, Lists, padded_columns
from nextbatch.sources.tables import first_release, list_cells
from nextbatch.sources.tables.packing import Need, layout, pack
from nextbatch.sources.tables.parts import BadCells, Cells, Part
from nextbatch.sources.tables.table_column import TableColumn
from nextbatch.storage.local import LocalFile

T = TypeVar("T")

_ALL = slice(None)
_ROWS_FOR_THREADS = 1 << 15  # a shorter column is converted sooner than it is handed to a thread


@dataclass
class Rows:
    """Some consecutive rows of one part."""

    part: Part
    start: int  # within the part
    count: int
    cells: dict[int, Cells]  # by the column's position in the first part

    def where(self, row: int) -> str:
        return f"{self.part.name}, row {self.start + row}"

    def find(self, position: int, wanted: Collection[str]) -> tuple[str, str] | None:
        """The place and text of the first cell that holds one of these texts."""
        cells = self.cells[position]
        hits = np.isin(cells.values, [code for code, text in enumerate(cells.texts) if text in wanted])
        if not hits.any():
            return None
        row = int(hits.argmax())
        return self.where(row), cells.texts[cells.values[row]]


class TableRows:
    """The parts as one run of chunks, with columns matched by name and errors given a place."""

    def __init__(self, parts: Sequence[Part], used: Sequence[int], options: ReadOptions) -> None:
        for part in parts:
            twice = [name for name, times in Counter(part.names).items() if times > 1]
            if twice:
                cause = f"several columns are named {listed(twice)}"
                raise DataError.of(cause, where=part.name, fix="rename them")
        first, *others = self._parts = parts
        matches = [used, *(options.match(first.names, first.name, part.names, part.name) for part in others)]
        self.positions = matches  # of the used columns, in each part
        self._places = [dict(zip(used, match, strict=True)) for match in matches]
        self._names, self._threads = first.names, options.resources.threads

    def float_size(self, position: int) -> int:
        """The bytes of a value, if every part is known to hold plain floats there; else 0."""
        sizes = [part.float_size(at[position]) for part, at in zip(self._parts, self._places, strict=True)]
        return max(sizes) if all(sizes) else 0

    def read(
        self,
        positions: Sequence[int],
        rows_a_chunk: int,
        prepare: Callable[[int, Cells], Cells],
        parts: slice = _ALL,
    ) -> Iterator[Rows]:
        def cells(rows: Rows, columns: dict[int, Callable[[], Cells]], position: int) -> Cells:
            with self.blaming(position, rows.where):
                return prepare(position, columns[position]())

        for part, places in zip(self._parts[parts], self._places[parts], strict=True):
            start = 0
            for count, columns in part.chunks([places[at] for at in positions], rows_a_chunk):
                rows = Rows(part, start, count, {})
                work = partial(cells, rows, dict(zip(positions, columns, strict=True)))
                rows.cells = self.each_column(count, positions, work)
                yield rows
                start += count

    def each_column(self, rows: int, positions: Sequence[int], work: Callable[[int], T]) -> dict[int, T]:
        """On threads, if the columns are long enough to pay for them."""
        jobs = (partial(work, position) for position in positions)
        results = in_order(jobs, self._threads) if rows >= _ROWS_FOR_THREADS else (job() for job in jobs)
        return dict(zip(positions, results, strict=True))

    @contextmanager
    def blaming(self, position: int, where: Callable[[int], str]) -> Iterator[None]:
        try:
            yield
        except BadCells as bad:
            name = self._names[position]
            fix = Fix({"drop": [name]})
            if bad.fix:
                fix = Fix(bad.fix, ", or ", fix)
            raise DataError.of(f"column {shown(name)} {bad.cause}", where=where(bad.row), fix=fix) from None


_CELLS_A_JOB = 1 << 20
_CELLS_A_COLUMN = 2048  # in a job; with fewer, the Python steps for each column would outweigh the copying

_Piece = tuple[int, list[Array], Ranges]


class Table:
    """`survey` it, and then `pack` it. `labels` are the last columns, where they came as a y beside it."""

    def __init__(
        self, parts: Sequence[Part], name: str, options: ReadOptions, labels: Sequence[int] = ()
    ) -> None:
        self.parts, self.name = parts, name
        self._options, self._threads = options, options.resources.threads
        self.rows = sum(part.rows for part in parts)
        if not self.rows:
            raise DataError.of("the table has no rows", where=name, fix="check the step that made it")
        names = parts[0].names
        own = self._own_names = names[: len(names) - len(labels)]
        features, named_labels = options.roles(own, parts[0].name)
        self._roles = [sorted(set(features)), sorted({*named_labels, *labels})]
        self.used = sorted({*features, *named_labels, *labels})
        self._reader = TableRows(parts, self.used, options)
        self.positions = self._reader.positions
        forced = options.forced(own, parts[0].name)
        forced |= {at: (options.kinds[names[at]], 0) for at in labels if names[at] in options.kinds}
        self._forced = forced
        self._table_columns = {
            at: TableColumn(names[at], forced.get(at), options, len(parts)) for at in self.used
        }
        self._rows_a_chunk = self.rows
        self._marks = NumberMarks()
        self._held: list[Rows] = []
        self.columns = [Column(name, "unread", 0) for name in names]
        self.padded: dict[int, Column] = {}  # each holds its rows' numbers, as references to their steps
        self._has_read_lists = False
        self.layout: list[Projection] = []  # what each packed array holds
        self._members: list[list[int]] = []  # the columns of each packed array

    @property
    def inferred(self) -> dict[str, Any]:
        """What the recipe keeps for other data."""
        found = inference.inferred(self._verdicts(), self._marks)
        units = {column.name: column.unit for column in self._table_columns.values() if column.unit}
        if units:
            found["units"] = found.get("units", {}) | units
        return found

    @property
    def changes(self) -> list[Change]:
        of_columns = [change for column in self._table_columns.values() for change in column.changes]
        return [*inference.changes(self._verdicts(), self._own_names, self._options), *of_columns]

    def read_lists(self, rows_a_chunk: int | None = None, files: Sequence[LocalFile] = ()) -> None:
        """Settle `padded`, as `survey` otherwise does. `files` let the steps go to the cache."""
        options, names = self._options, self.parts[0].names
        if self._has_read_lists or (options.pad is None and not options.lenient):
            return
        self._has_read_lists = True
        held: dict[int, Rows] = {}  # of a table that is one chunk

        def chunks(positions: Sequence[int]) -> Iterator[Rows]:
            return self._reader.read(positions, rows_a_chunk or self.rows, lambda _, cells: cells)

        def lists(position: int) -> Iterator[Lists]:
            for rows in [held.pop(position)] if position in held else chunks([position]):
                with self._reader.blaming(position, rows.where):
                    yield list_cells.as_lists(rows.cells.pop(position), options, rows.where)

        found = [at for at in self.used if at in self._forced and self._forced[at][0] == "sequence"]
        unknown = [at for at in self.used if at not in self._forced and not self._reader.float_size(at)]
        for rows in chunks(unknown) if unknown else ():
            found += [at for at in unknown if list_cells.are_lists(rows.cells[at], options)]
            unknown = [at for at in unknown if rows.cells[at].is_blank]
            if rows.count == self.rows:
                held = dict.fromkeys(rows.cells, rows)
            if not unknown:
                break
        columns = {
            at: ListColumn(names[at], partial(lists, at), at in self._roles[1]) for at in sorted(found)
        }
        self.padded = padded_columns(columns, options, files, [options.decimal, options.thousands])
        for position in found:
            del self._table_columns[position]
            if position not in self.padded:
                self._table_columns[position] = TableColumn(names[position], None, options, len(self.parts))
        self._table_columns = dict(sorted(self._table_columns.items()))

    def survey(
        self, advance: Callable[[int], None], rows_a_chunk: int | None = None, trusts_floats: bool = False
    ) -> None:
        """Settle `columns` and `layout`. Without `rows_a_chunk` the cells are held, and not read again.

        With `trusts_floats`, columns that a file declares as floats are not looked at.
        """
        self.read_lists(rows_a_chunk)
        self._rows_a_chunk = rows_a_chunk or self.rows
        unknown = [at for at in self._table_columns if not trusts_floats or not self._known_as_floats(at)]
        if unknown:
            self._observe(unknown, advance, hold=not rows_a_chunk)
        self._infer_types()
        for position in self.used:
            self.columns[position] = self.padded.get(position) or self._conclude(position)
        firsts = np.cumsum([0, *(column.width for column in self.columns)]).tolist()
        needs = {at: column.need for at, column in self._table_columns.items()}
        needs |= dict.fromkeys(self.padded, Need(high=self.rows))
        for members, dtype in layout(self._roles, needs):
            slots = [slot for at in members for slot in range(firsts[at], firsts[at + 1])]
            self.layout.append(Projection(np.array(slots, np.int64), dtype))
            self._members.append(members)

    def pack(
        self, into: Sequence[Array] | None, done: Callable[[int, list[Array]], None], parts: slice = _ALL
    ) -> Ranges:
        """Fill the packed arrays, or else new pieces. `done` gets each piece's first row and arrays.

        Rows are counted from the first of `parts`.
        """
        total = None
        with closing(in_order(self._packing_jobs(into, parts), self._threads)) as pieces:
            for start, arrays, ranges in pieces:
                done(start, arrays)
                total = ranges if total is None else ranges.merged(total)
        assert total is not None
        # A column that is both a feature and a label is packed twice.
        _, places = np.unique(np.concatenate([holds.slots for holds in self.layout]), return_index=True)
        total = total[places]
        first = 0
        for position in self.used:
            width, table_column = self.columns[position].width, self._table_columns.get(position)
            if table_column and table_column.knows_integers:
                total.replace_columns(first, table_column.corrected(total[first : first + width]))
            first += width
        return total

    def _observe(self, positions: Sequence[int], advance: Callable[[int], None], hold: bool) -> None:
        def observe(rows: Rows, position: int) -> None:
            with self._reader.blaming(position, rows.where):
                self._table_columns[position].observe(rows.cells[position])

        for rows in self._read(positions):
            self._reader.each_column(rows.count, positions, partial(observe, rows))
            if hold:
                self._held.append(rows)
            advance(rows.count)

    def _packing_jobs(self, into: Sequence[Array] | None, parts: slice) -> Iterator[Callable[[], _Piece]]:
        def job(columns: dict[int, Array], rows: slice, start: int) -> _Piece:
            count = rows.stop - rows.start
            if into:
                arrays = [array[start : start + count] for array in into]
            else:
                arrays = [np.empty((count, len(holds.slots)), holds.dtype) for holds in self.layout]
            targets = zip(self._members, arrays, strict=True)
            ranges = [pack([columns[at] for at in members], rows, out) for members, out in targets]
            return start, arrays, Ranges.side_by_side(ranges)

        width = sum(len(holds.slots) for holds in self.layout)
        first, step = 0, 1 + max(_CELLS_A_JOB, _CELLS_A_COLUMN * len(self.used)) // width
        plain = list(self._table_columns)
        rows_before = sum(part.rows for part in self.parts[: parts.start or 0])
        for rows in self._held or self._read(plain, parts):
            columns = self._reader.each_column(rows.count, plain, partial(self._convert, rows))
            if self.padded:
                columns |= dict.fromkeys(self.padded, rows_before + np.arange(first, first + rows.count))
            for start in range(0, rows.count, step):
                yield partial(job, columns, slice(start, min(start + step, rows.count)), first + start)
            first += rows.count

    def _read(self, positions: Sequence[int], parts: slice = _ALL) -> Iterator[Rows]:
        if not positions:  # all columns are padded
            return (Rows(part, 0, part.rows, {}) for part in self.parts[parts] if part.rows)
        return self._reader.read(
            positions, self._rows_a_chunk, lambda at, cells: self._table_columns[at].prepare(cells), parts
        )

    def _convert(self, rows: Rows, position: int) -> Array:
        return self._table_columns[position].convert(rows.cells.pop(position))

    def _known_as_floats(self, position: int) -> bool:
        """If so, the column is told, and needs no first pass."""
        size, column = self._reader.float_size(position), self._table_columns[position]
        if not size or column.wants_text:
            return False
        column.observe(Cells("number", np.empty(0, f"f{size}")))
        return True

    def _infer_types(self) -> None:
        """As in a CSV file, the first rows give the marks of numbers, and a refused cell has a say too."""
        with_text = [at for at, column in self._table_columns.items() if column.first_texts or column.is_text]
        cells: list[list[str]] = [[]] * len(self.parts[0].names)
        for position in with_text:
            cells[position] = list(self._table_columns[position].first_texts)
        errors: dict[NumberMarks, DataError] = {}
        self._marks = numerals.marks_of_columns(self.parts[0].names, cells, self._options)
        if self._options.first_release:  # it inferred none, so they are a last resort
            self._marks = first_release.given_marks(self._options)
        while self._marks not in errors:
            try:
                for position in with_text:
                    with self._reader.blaming(position, lambda _: self.name):
                        self._table_columns[position].infer(self._marks, partial(self._find_first, position))
                return
            except CellError as refusal:
                errors[self._marks] = refusal.error
                cells[position].append(refusal.text)
            self._marks = numerals.marks_of_columns(self.parts[0].names, cells, self._options)
        raise errors[self._marks]

    def _verdicts(self) -> dict[str, Verdict]:
        return {column.name: column.verdict for column in self._table_columns.values() if column.verdict}

    def _conclude(self, position: int) -> Column:
        with self._reader.blaming(position, lambda _: self.name):
            return self._table_columns[position].conclude()

    def _find_first(self, position: int, wanted: Collection[str]) -> tuple[str, str]:
        places = (rows.find(position, wanted) for rows in self._held or self._read([position]))
        return next(filter(None, places))
