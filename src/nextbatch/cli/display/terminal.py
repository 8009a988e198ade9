"""An Inspection for a terminal of any width. The data's text is only ever printed as text."""

import numpy as np
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from nextbatch.cli.display import phrases
from nextbatch.cli.inspection import Inspection
from nextbatch.cli.inspection.label_profile import LabelProfile
from nextbatch.cli.messages import hanging, with_flags, wrapped
from nextbatch.contract import Finding
from nextbatch.core.errors import printable
from nextbatch.core.trees import Array

_MOST_COLUMNS, _COLUMNS_WHEN_WIDE, _MOST_CLASSES = 40, 20, 12
_BINS, _BAR, _GAP = 10, 24, 2
_NAME_WIDTH = 14


def show(inspection: Inspection, every_column: bool) -> None:
    screen = _Screen()
    screen.line(f"{inspection.name}: {phrases.size(inspection)}", "bold")
    screen.facts(phrases.overview(inspection))
    _first_rows(screen, inspection)
    _columns(screen, inspection, every_column)
    if inspection.labels is not None and inspection.labels.groups is not None:
        _classes(screen, inspection.labels)
    screen.heading("Findings")
    for observation in inspection.findings:
        finding = Finding.of(observation.cause, observation.fix)
        screen.verbatim(wrapped(with_flags(f"- {finding}", finding.fix), screen.width))
    if not inspection.findings:
        screen.line("  Nothing stands out.")
    screen.heading("In Python")
    screen.verbatim(inspection.python)


class _Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)
        self.width = self._console.width
        self.levels, self.more = (
            (" .:-=+*%#", "~") if self._console.options.ascii_only else (" ▁▂▃▄▅▆▇█", "…")
        )

    def line(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style))

    def verbatim(self, lines: str) -> None:
        self._console.print(Text(lines), soft_wrap=True)

    def heading(self, text: str) -> None:
        self._console.print()
        self.line(text, "bold")

    def facts(self, facts: list[tuple[str, str]]) -> None:
        indent = max(len(name) for name, _ in facts) + 2 * _GAP
        for name, fact in facts:
            self.verbatim(hanging(f"{' ' * _GAP}{name}".ljust(indent) + printable(fact), self.width, indent))

    def table(self, rows: list[list[str]], alignments: str, shrinking: dict[int, int]) -> None:
        """The first row is the heading. Rich's tables are too slow for tens of thousands of rows.

        `shrinking` has the columns that may be cut short, each with its share of the room.
        """
        rows = [list(map(printable, row)) for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        for _ in range(sum(widths) + _GAP * len(widths) - self.width):
            widest = max(shrinking, key=lambda at: widths[at] / shrinking[at])
            widths[widest] = max(widths[widest] - 1, 4)
        lines = [
            "".join(
                " " * _GAP + self.fitted(*cell) for cell in zip(row, widths, alignments, strict=True)
            ).rstrip()
            for row in rows
        ]
        self._console.print(Text(lines[0], "dim"), soft_wrap=True)
        self._console.out("\n".join(lines[1:]))

    def fitted(self, text: str, width: int, alignment: str = "<") -> str:
        if cell_len(text) > width:
            # Long names, like ranges, say much at the end.
            end = set_cell_size(text[::-1], width // 3)[::-1]
            return set_cell_size(text, width - 1 - width // 3) + self.more + end
        padding = " " * (width - cell_len(text))
        return text + padding if alignment == "<" else padding + text

    def spark(self, counts: Array) -> str:
        heights = np.ceil(counts / counts.max(initial=1) * (len(self.levels) - 1)).astype(np.int64)
        return "".join(self.levels[height] for height in heights)


def _first_rows(screen: _Screen, inspection: Inspection) -> None:
    def narrowed(columns: list[list[str]]) -> list[list[str]]:
        return [[screen.fitted(printable(name), _NAME_WIDTH).rstrip(), *cells] for name, *cells in columns]

    def width(columns: list[list[str]]) -> int:
        return sum(max(map(cell_len, column)) + _GAP for column in columns)

    x, y = (narrowed(phrases.first_rows(*side)) for side in ((inspection.x, screen.width), (inspection.y, 1)))
    height, values = len(x[0]), sum(len(array.names) for array in inspection.x)
    y += [[screen.more] * height] * (sum(len(array.names) for array in inspection.y) > 1)
    y = [["|"] * height, *y] if y else []
    rest = [[screen.more] * height] if width(x + y) > screen.width else []
    while len(x) > 1 and width(x + rest + y) > screen.width:
        x.pop()
    part = f" ({len(x)} of {values:,} values of x)" if rest else ""
    screen.heading(f"First rows, as a batch holds them{part}")
    screen.table([list(row) for row in zip(*x, *rest, *y, strict=True)], ">" * len(x + rest + y), {0: 1})


def _columns(screen: _Screen, inspection: Inspection, every_column: bool) -> None:
    columns = inspection.columns
    most = len(columns) if every_column or len(columns) <= _MOST_COLUMNS else _COLUMNS_WHEN_WIDE
    slots = phrases.featured(inspection, most)
    part = f" ({len(slots)} of {len(columns):,}; --all lists every one)" if len(slots) < len(columns) else ""
    screen.heading(f"Columns{part}")
    rows = [["name", "type", "values", "missing", "histogram"]]
    for line in (phrases.column_line(columns, slot) for slot in slots):
        spark = (
            screen.spark(columns.distribution(line.slot, _BINS).counts) if columns.varies[line.slot] else ""
        )
        rows.append([line.name, line.kind, line.values, line.missing, spark])
    screen.table(rows, "<<<><", {0: 2, 2: 3})
    screen.line(f"  {phrases.sampling(inspection)}", "dim")


def _classes(screen: _Screen, labels: LabelProfile) -> None:
    screen.heading(f"Classes ({len(labels.classes):,})")
    lines = phrases.class_lines(labels, _MOST_CLASSES)
    largest = max(line.rows for line in lines)
    rows = [
        [
            line.name,
            f"{line.rows:,}",
            f"{line.share:.1%}",
            screen.levels[-2] * -(-_BAR * line.rows // largest),
        ]
        for line in lines
    ]
    screen.table([["class", "rows", "share", ""], *rows], "<>><", {0: 1, 3: 1})
