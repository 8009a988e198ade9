"""Two passes over a table's parts: one learns what its columns are, and one lays them out in rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nextbatch.cells.inference import CellError
from nextbatch.core.errors import DataError, listed, shown, warn
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Column
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.sources.tables.packing import layout, pack
from nextbatch.sources.tables.parts import BadCells, Cells, Part
from nextbatch.sources.tables.table_column import TableColumn

T = TypeVar("T")

_ROWS_FOR_THREADS = 1 << 15


@dataclass
class Rows:
    """Some consecutive rows of one part."""

    part: Part
    start: int  # within the part
    count: int
    cells: dict[int, Cells]  # by the column's position in the first part

    def where(self, row: int) -> str:
        return f"{self.part.name}, row {self.start + row}"

    def find(self, position: int, text: str) -> str | None:
        cells = self.cells[position]
        hits = np.isin(cells.values, [code for code, other in enumerate(cells.texts) if other == text])
        return self.where(int(hits.argmax())) if hits.any() else None


class TableRows:
    def __init__(self, parts: Sequence[Part], used: Sequence[int], options: ReadOptions) -> None:
        for part in parts:
            if twice := [name for name, times in Counter(part.names).items() if times > 1]:
                found = f"several columns are named {listed(twice)}"
                raise DataError.of(found, where=part.name, fix="rename them")
        first, *others = self._parts = parts
        matches = [used, *(options.match(first.names, first.name, part.names, part.name) for part in others)]
        self._places = [dict(zip(used, match, strict=True)) for match in matches]
        self._names, self._threads = first.names, options.resources.threads

    def float_size(self, position: int) -> int:
        """The bytes of a value, if every part is known to hold plain floats there; else 0."""
        sizes = [part.float_size(at[position]) for part, at in zip(self._parts, self._places, strict=True)]
        return max(sizes) if all(sizes) else 0

    def read(
        self, positions: Sequence[int], rows_a_chunk: int, prepare: Callable[[int, Cells], Cells]
    ) -> Iterator[Rows]:
        def cells(rows: Rows, columns: dict[int, Callable[[], Cells]], position: int) -> Cells:
            with self.blaming(position, rows.where):
                return prepare(position, columns[position]())

        for part, places in zip(self._parts, self._places, strict=True):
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
            fix = f"{bad.fix}, or drop=[{name!r}]" if bad.fix else f"drop=[{name!r}]"
            raise DataError.of(f"column {shown(name)} {bad.found}", where=where(bad.row), fix=fix) from None


_CELLS_A_JOB = 1 << 20
_CELLS_A_COLUMN = 2048  # in a job; with fewer, the Python steps for each column would outweigh the copying

_Piece = tuple[int, list[Array], Ranges]


class Table:
    """`survey` it, and then `pack` it. `labels` are the last columns, where they came as a y beside it."""

    def __init__(
        self, parts: Sequence[Part], name: str, options: ReadOptions, labels: Sequence[int] = ()
    ) -> None:
        self.parts, self.name, self._threads = parts, name, options.resources.threads
        self.rows = sum(part.rows for part in parts)
        if not self.rows:
            raise DataError.of("the table has no rows", where=name, fix="check the step that made it")
        names = parts[0].names
        own = names[: len(names) - len(labels)]
        features, named_labels = options.roles(own, parts[0].name)
        self._roles = [sorted(set(features)), sorted({*named_labels, *labels})]
        self.used = sorted({*features, *named_labels, *labels})
        self._reader = TableRows(parts, self.used, options)
        forced = options.forced(own, parts[0].name)
        forced |= {at: (options.kinds[names[at]], 0) for at in labels if names[at] in options.kinds}
        self._surveys = {at: TableColumn(names[at], forced.get(at), options) for at in self.used}
        self._rows_a_chunk = self.rows
        self._held: list[Rows] = []
        self.columns = [Column(name, "unread", 0) for name in names]
        self.blocks: list[tuple[Array, np.dtype[Any]]] = []  # the slots and dtype of each
        self._members: list[list[int]] = []  # the columns of each block

    @property
    def spelling(self) -> dict[str, Any]:
        found = {survey.dayfirst for survey in self._surveys.values()} - {None}
        return {"dayfirst": found.pop()} if len(found) == 1 else {}

    def survey(self, advance: Callable[[int], None], rows_a_chunk: int | None = None) -> None:
        """Settle `columns` and `blocks`. Without `rows_a_chunk` the cells are held, and not read again."""
        self._rows_a_chunk = rows_a_chunk or self.rows
        unknown = [at for at in self.used if not rows_a_chunk or not self._known_as_floats(at)]
        for rows in self._read(unknown) if unknown else ():
            for position, cells in rows.cells.items():
                with self._reader.blaming(position, rows.where):
                    self._surveys[position].observe(cells)
            if not rows_a_chunk:
                self._held.append(rows)
            advance(rows.count)
        for position in self.used:
            self.columns[position] = self._conclude(position)
        firsts = np.cumsum([0, *(column.width for column in self.columns)]).tolist()
        for members, dtype in layout(self._roles, {at: survey.need for at, survey in self._surveys.items()}):
            slots = [slot for at in members for slot in range(firsts[at], firsts[at + 1])]
            self.blocks.append((np.array(slots, np.int64), dtype))
            self._members.append(members)

    def pack(self, into: Sequence[Array] | None, done: Callable[[int, list[Array]], None]) -> Ranges:
        """Fill an array for each block, or else new pieces. `done` gets each piece's first row and arrays."""
        total = None
        with closing(in_order(self._packing_jobs(into), self._threads)) as pieces:
            for start, arrays, ranges in pieces:
                done(start, arrays)
                total = ranges if total is None else ranges.merged(total)
        assert total is not None
        return total[np.argsort(np.concatenate([slots for slots, _ in self.blocks]))]

    def _packing_jobs(self, into: Sequence[Array] | None) -> Iterator[Callable[[], _Piece]]:
        def job(columns: dict[int, Array], rows: slice, start: int) -> _Piece:
            count = rows.stop - rows.start
            if into:
                arrays = [array[start : start + count] for array in into]
            else:
                arrays = [np.empty((count, len(slots)), dtype) for slots, dtype in self.blocks]
            blocks = zip(self._members, arrays, strict=True)
            ranges = [pack([columns[at] for at in members], rows, out) for members, out in blocks]
            return start, arrays, Ranges.side_by_side(ranges)

        width = sum(len(slots) for slots, _ in self.blocks)
        first, step = 0, 1 + max(_CELLS_A_JOB, _CELLS_A_COLUMN * len(self.used)) // width
        for rows in self._held or self._read(self.used):
            columns = self._reader.each_column(rows.count, self.used, partial(self._convert, rows))
            for start in range(0, rows.count, step):
                yield partial(job, columns, slice(start, min(start + step, rows.count)), first + start)
            first += rows.count

    def _read(self, positions: Sequence[int]) -> Iterator[Rows]:
        return self._reader.read(
            positions, self._rows_a_chunk, lambda at, cells: self._surveys[at].prepare(cells)
        )

    def _convert(self, rows: Rows, position: int) -> Array:
        return self._surveys[position].convert(rows.cells.pop(position))

    def _known_as_floats(self, position: int) -> bool:
        size, survey = self._reader.float_size(position), self._surveys[position]
        if known := bool(size) and not survey.wants_text:
            survey.observe(Cells("number", np.empty(0, f"f{size}")))
        return known

    def _conclude(self, position: int) -> Column:
        survey = self._surveys[position]
        try:
            with self._reader.blaming(position, lambda _: self.name):
                column = survey.conclude()
        except CellError as error:
            raise DataError.of(error.found, where=self._find(position, error.text), fix=error.fix) from None
        if survey.doubt and column.kind == "text":
            warn(f"{self._find(position, survey.doubt.word)}: {survey.doubt.message(survey.name)}")
        return column

    def _find(self, position: int, text: str) -> str:
        places = (rows.find(position, text) for rows in self._held or self._read([position]))
        return next(filter(None, places), self.name)
