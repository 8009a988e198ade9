"""Whether a line names the columns or is a row, judged by how its cells compare with the rows below it."""

from collections import Counter
from collections.abc import Sequence, Set
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Literal

from nextbatch.core.options import ROW_ID_NAMES
from nextbatch.sources.csv.records import Record, Shape

Verdict = Literal["header", "row", "either"]
# A name cannot be a value of its column, and a fitting cell could. Of other words, some come again below.
Evidence = Literal["name", "fitting", "recurring", "new word", "gap", "nothing"]

_ROWS_JUDGED, _CELLS_JUDGED = 100, 4000
_YEARS = range(1800, 2101)


class Judge:
    def __init__(self, below: Sequence[Record], own_markers: Set[str]) -> None:
        """`below` are rows of the table's width. The last ones count, since titles come first."""
        self._own_markers, self._next = own_markers, below[0].cells if below else None
        self._rows = (
            below[-max(2, min(_ROWS_JUDGED, _CELLS_JUDGED // len(below[0].cells))) :] if below else []
        )

    def verdict(self, line: Record) -> Verdict:
        evidence, rows = self.evidence(line), self._others(line)
        found = Counter(evidence)
        names, fitting, recurring = found["name"], found["fitting"], found["recurring"]
        if recurring > names or (fitting and not self._rows):
            return "row"
        numbered: Verdict = "row"
        if fitting and not recurring:
            numbered = _Numbers(line, rows, bool(names), self._next == line.cells).verdict()
        if names:
            outweighs = names > recurring + fitting or names == fitting > 1
            return "header" if outweighs or numbered != "row" else "either"
        if fitting:
            return numbered
        # pandas leaves the name of its index empty.
        has_index = (
            evidence[:1] == ["gap"] and not line.cells[0] and all(row.cells[0].isdecimal() for row in rows)
        )
        return "header" if found["new word"] and found["gap"] == has_index else "row"

    def evidence(self, line: Record) -> list[Evidence]:
        rows = self._others(line)
        if not rows:
            return [
                "name" if shape == "word" else "fitting" for shape in self._shapes(line) if shape != "empty"
            ]
        found = list(map(_compared, self._shapes(line), zip(*map(self._shapes, rows), strict=True)))
        for at, kind in enumerate(found):
            if kind == "new word" and any(row.cells[at] == line.cells[at] for row in rows):
                found[at] = "recurring"
        # In one column, a word that comes again among words, or often, is no repeated header.
        copies = len(self._rows) - len(rows)
        if len(found) == 1 and copies > (found != ["new word"]) * (1 + len(rows) // 10):
            return ["recurring"]
        return found

    def _others(self, line: Record) -> list[Record]:
        return [row for row in self._rows if row.cells != line.cells]

    def _shapes(self, record: Record) -> list[Shape]:
        if not self._own_markers:
            return record.shapes
        both = zip(record.cells, record.shapes, strict=True)
        return ["empty" if cell in self._own_markers else shape for cell, shape in both]


@lru_cache(4096)
def _compared(shape: Shape, below: tuple[Shape, ...]) -> Evidence:
    kinds = set(below) - {"empty"}
    if shape == "empty":
        return "gap" if kinds - {"word"} else "nothing"
    if shape == "word":
        # A few stray words leave a column numeric.
        return "name" if kinds and 10 * below.count("word") < len(below) else "new word"
    return "name" if shape == "value" and kinds == {"number"} else "fitting"


class _Numbers:
    """Numbers can be names too: pandas' `0,1,2`, years, wavelengths."""

    def __init__(self, line: Record, rows: Sequence[Record], beside_name: bool, comes_twice: bool) -> None:
        self._line, self._rows, self._beside_name, self._comes_twice = line, rows, beside_name, comes_twice
        self._places = [at for at, shape in enumerate(line.shapes) if shape == "number"]

    def verdict(self) -> Verdict:
        count, from_zero = len(self._places), self._counts_from_zero()
        if not self._rows or not count or not (from_zero or self._is_monotonic):
            return "row"
        has_row_id = self._line.cells[0] in ROW_ID_NAMES and all(row.cells[0] for row in self._rows)
        if has_row_id and (from_zero or self._has_index()):
            return "header"
        if count > 1 and all(value.is_integer() and int(value) in _YEARS for value in self._values):
            return "header" if self._is_foreign() else "row"
        if from_zero:
            return self._of_a_count(count)
        is_series = count > 3 or (count == 3 and _is_regular(self._values))
        if is_series and len(self._rows) > 1 and self._is_foreign():
            return "header" if count > 7 else "either"
        return "row"

    def _of_a_count(self, count: int) -> Verdict:
        """`0,1,2` is pandas' header, but also the first row of many a made-up table."""
        if count > 1 and any(
            all(row.shapes[at] in ("word", "value") for row in self._rows) for at in self._places
        ):
            return "header"
        if self._is_foreign():
            return "header" if count > 2 else "either"
        if not self._is_monotonic or (count < 3 and not self._beside_name):
            return "row"
        if self._comes_twice:
            return "either"
        below = [numbers for row in self._rows if len(numbers := self._numbers(row)) == count]
        if count > 3 and len(below) > 3 and max(map(max, below)) < count - 2:
            return "header"
        if count > 2 and any(_is_regular(numbers[1:-1] if count > 5 else numbers) for numbers in below):
            return "row"
        return "header" if count > 7 else "either"

    @cached_property
    def _values(self) -> list[float]:
        return self._numbers(self._line)

    @cached_property
    def _is_monotonic(self) -> bool:
        rises = {later > earlier for earlier, later in pairwise(self._values)}
        return len(rises) == 1 and len(set(self._values)) == len(self._values)

    def _numbers(self, row: Record) -> list[float]:
        spelt = (row.cells[at] for at in self._places if at < len(row.cells) and row.shapes[at] == "number")
        return [
            float(cell.strip("' \t\u00a0").replace(",", ".").replace("\u2212", "-").lower().replace("d", "e"))
            for cell in spelt
        ]

    def _counts_from_zero(self) -> bool:
        """Perhaps twice, as after `pd.concat([x, y], axis=1)`."""
        cells = [self._line.cells[at] for at in self._places]
        restart = next((at for at in range(2, len(cells)) if cells[at] == "0"), len(cells))
        return all(cell == str(at if at < restart else at - restart) for at, cell in enumerate(cells))

    def _has_index(self) -> bool:
        whole = all(self._line.cells[at].isdecimal() for at in self._places)
        return (
            whole
            and len(self._rows) > 1
            and self._rows[0].cells[0].isdecimal()
            and all(
                later.cells[0] == str(int(self._rows[0].cells[0]) + step)
                for step, later in enumerate(self._rows)
            )
        )

    def _is_foreign(self) -> bool:
        """Whether most of the numbers are unlike their columns: whole above fractions, or far larger."""
        places = self._places[:: 1 + len(self._places) // 50]
        values = self._values[:: 1 + len(self._places) // 50]
        unlike = 0
        for at, value in zip(places, values, strict=True):
            below = [row.cells[at] for row in self._rows if row.shapes[at] != "empty"]
            pointed = self._line.cells[at].isdecimal() and not any(
                cell.lstrip("-").isdecimal() for cell in below
            )
            digits = max(
                (len(cell.lstrip("-").replace(",", ".").partition(".")[0]) for cell in below), default=99
            )
            unlike += bool(below) and (
                pointed or abs(value) >= 10.0 ** min(digits + 1, 99) or (value in _YEARS and digits != 4)
            )
        return 3 * unlike >= 2 * len(places)


def _is_regular(values: Sequence[float]) -> bool:
    steps = {round(later - earlier, 9) for earlier, later in pairwise(values)}
    return len(steps) == 1 and steps != {0}
