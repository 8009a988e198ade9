"""Two passes over a table's parts: one learns what its columns are, and one lays them out in rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nextbatch.errors import DataError, listed, shown
from nextbatch.schema import Array, Column, Ranges
from nextbatch.sources.cells import BadCells, Cells
from nextbatch.sources.options import ReadOptions
from nextbatch.sources.packing import Need, layout, pack
from nextbatch.sources.parts import Part
from nextbatch.sources.survey import Survey
from nextbatch.sources.words import CellError
from nextbatch.sources.workers import in_order

_CELLS_A_JOB = 1 << 20
_FEWEST_ROWS = 2048  # of a job; with fewer, the Python steps for each column would outweigh the copying


@dataclass
class _Rows:
    """Some consecutive rows of one part, as cells."""

    part: Part
    start: int  # within the part
    count: int
    cells: dict[int, Cells]  # by position
    needs: dict[int, Need]


class Table:
    """With `rows_a_chunk` the parts are read twice, a chunk at a time; without, once and whole."""

    def __init__(
        self, parts: Sequence[Part], name: str, options: ReadOptions, labels: Sequence[int] = ()
    ) -> None:
        self.parts, self.name, self._options = parts, name, options
        self.rows = sum(part.rows for part in parts)
        self._names = names = parts[0].names
        own = names[: len(names) - len(labels)]
        features, named_labels = options.roles(own, parts[0].name)
        self._roles = [sorted(set(features)), sorted({*named_labels, *labels})]
        self.used = sorted({*features, *named_labels, *labels})
        self._places = [
            dict(
                zip(
                    self.used,
                    [*options.match(own, parts[0].name, part.names, part.name), *labels],
                    strict=True,
                )
            )
            if part is not parts[0]
            else dict(zip(self.used, self.used, strict=True))
            for part in parts
        ]
        for part in parts:
            if twice := [name for name, times in Counter(part.names).items() if times > 1]:
                raise DataError.of(
                    f"several columns are named {listed(twice)}", where=part.name, fix="rename them"
                )
        if not self.rows:
            raise DataError.of("the table has no rows", where=name, fix="check the step that made it")
        forced = options.forced(own, parts[0].name)
        forced |= {at: (options.kinds[names[at]], 0) for at in labels if names[at] in options.kinds}
        self._surveys = {at: Survey(names[at], forced.get(at), options) for at in self.used}
        self._held: list[_Rows] = []
        self._rows_a_chunk: int | None = None
        self.columns: list[Column] = []
        self.blocks: list[tuple[Array, np.dtype[Any]]] = []  # the slots and dtype of each
        self._members: list[list[int]] = []  # the columns of each block

    @property
    def spelling(self) -> dict[str, Any]:
        found = {survey.dayfirst for survey in self._surveys.values()} - {None}
        return {"dayfirst": found.pop()} if len(found) == 1 else {}

    def survey(self, advance: Callable[[int], None], rows_a_chunk: int | None = None) -> None:
        """Settle `columns` and `blocks`. `advance` hears of the rows done."""
        self._rows_a_chunk = rows_a_chunk
        unknown = [at for at in self.used if rows_a_chunk is None or not self._known_as_floats(at)]
        for rows in self._read(unknown) if unknown else ():
            for position, cells in rows.cells.items():
                with self._blaming(position, rows.part, rows.start):
                    self._surveys[position].observe(cells, rows.needs[position])
            if rows_a_chunk is None:
                self._held.append(rows)
            advance(rows.count)
        self.columns = [Column(name, "unread", 0) for name in self._names]
        for position, survey in self._surveys.items():
            with self._blaming(position):
                self.columns[position] = survey.conclude()
        firsts = np.cumsum([0, *(column.width for column in self.columns)]).tolist()
        for members, dtype in layout(self._roles, {at: survey.need for at, survey in self._surveys.items()}):
            slots = [slot for at in members for slot in range(firsts[at], firsts[at + 1])]
            self.blocks.append((np.array(slots, np.int64), dtype))
            self._members.append(members)

    def pack(self, into: Sequence[Array] | None, done: Callable[[int, list[Array]], None]) -> Ranges:
        """Fill an array for each block, or else new pieces. `done` gets each piece's first row and arrays."""

        def job(columns: dict[int, Array], rows: slice, start: int) -> tuple[int, list[Array], Ranges]:
            count = rows.stop - rows.start
            outs = (
                [array[start : start + count] for array in into]
                if into
                else [np.empty((count, len(slots)), dtype) for slots, dtype in self.blocks]
            )
            pairs = zip(self._members, outs, strict=True)
            return (
                start,
                outs,
                Ranges.side_by_side([pack([columns[at] for at in m], rows, out) for m, out in pairs]),
            )

        def jobs() -> Iterator[Callable[[], tuple[int, list[Array], Ranges]]]:
            first, step = (
                0,
                max(
                    min(_FEWEST_ROWS, _FEWEST_ROWS * len(self.used) // len(slots)),
                    _CELLS_A_JOB // len(slots),
                    1,
                ),
            )
            for rows in self._read(self.used) if self._rows_a_chunk else _draining(self._held):
                columns = dict(self._each(rows.count, self.used, partial(self._convert, rows.cells)))
                for start in range(0, rows.count, step):
                    yield partial(job, columns, slice(start, min(start + step, rows.count)), first + start)
                first += rows.count

        slots, total = np.concatenate([slots for slots, _ in self.blocks]), None
        with closing(in_order(jobs(), self._options.resources.threads)) as results:
            for start, outs, ranges in results:
                done(start, outs)
                total = ranges if total is None else ranges.merged(total)
        assert total is not None
        return total[np.argsort(slots)]

    def _convert(self, cells: dict[int, Cells], position: int) -> Array:
        return self._surveys[position].convert(cells.pop(position))

    def _known_as_floats(self, position: int) -> bool:
        sizes = [part.float_size(at[position]) for part, at in zip(self.parts, self._places, strict=True)]
        if known := all(sizes) and not self._surveys[position].wants_text:
            self._surveys[position].observe(Cells("number", np.empty(0)), Need(floats=max(sizes)))
        return known

    def _read(self, positions: Sequence[int]) -> Iterator[_Rows]:
        def prepare(
            part: Part, start: int, columns: dict[int, Callable[[], Cells]], at: int
        ) -> tuple[Cells, Need]:
            with self._blaming(at, part, start):
                cells = self._surveys[at].prepare(columns.pop(at)())
            return cells, Need.of(cells)

        for part, places in zip(self.parts, self._places, strict=True):
            start = 0
            for count, columns in part.chunks(
                [places[at] for at in positions], self._rows_a_chunk or self.rows
            ):
                work = partial(prepare, part, start, dict(zip(positions, columns, strict=True)))
                prepared = list(self._each(count, positions, work))
                cells, needs = {at: pair[0] for at, pair in prepared}, {at: pair[1] for at, pair in prepared}
                yield _Rows(part, start, count, cells, needs)
                start += count

    def _each(
        self, rows: int, positions: Sequence[int], work: Callable[[int], Any]
    ) -> Iterable[tuple[int, Any]]:
        """`work` for each column; on threads if the columns are long enough to pay for them."""
        if rows < 16 * _FEWEST_ROWS:
            return [(position, work(position)) for position in positions]
        results = in_order(
            (partial(work, position) for position in positions), self._options.resources.threads
        )
        return zip(positions, list(results), strict=True)

    @contextmanager
    def _blaming(self, position: int, part: Part | None = None, start: int = 0) -> Iterator[None]:
        name = self._names[position]
        try:
            yield
        except BadCells as bad:
            where = f"{part.name}, row {start + bad.row}" if part else self.name
            fix = f"{bad.fix}, or drop=[{name!r}]" if bad.fix else f"drop=[{name!r}]"
            raise DataError.of(f"column {shown(name)} {bad.found}", where=where, fix=fix) from None
        except CellError as error:
            raise DataError.of(error.found, where=self._find(position, error.text), fix=error.fix) from None

    def _find(self, position: int, text: str) -> str:
        for rows in self._held or self._read([position]):
            cells = rows.cells[position]
            codes = [code for code, other in enumerate(cells.texts) if other == text]
            if (hits := np.isin(cells.values, codes)).any():
                return f"{rows.part.name}, row {rows.start + int(hits.argmax())}"
        return self.name


def _draining(held: list[_Rows]) -> Iterator[_Rows]:
    while held:
        yield held.pop(0)
