"""An Inspection for a terminal of any width. The data's text is only ever printed as text."""

import math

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

# Lines, so that a table stays within about one screen.
_MOST_COLUMNS = 40
_COLUMNS_WHEN_WIDE = 20
_MOST_CLASSES = 12

# Widths, in characters.
_BINS = 10  # a histogram
_BAR = 24  # the largest class's bar
_GAP = 2  # between the columns of a table
_NAME_WIDTH = 14  # a name above the first rows
_NARROWEST = 4  # a column that is cut short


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
        ascii_only = self._console.options.ascii_only
        self.levels = " .:-=+*%#" if ascii_only else " ▁▂▃▄▅▆▇█"  # the heights of a histogram's bars
        self.more = "~" if ascii_only else "…"  # where something is left out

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

        `alignments` has a "<" or ">" for each column.
        `shrinking` has the columns that may be cut short, each with its share of the room.
        """
        rows = [list(map(printable, row)) for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        too_wide_by = sum(widths) + _GAP * len(widths) - self.width
        for _ in range(too_wide_by):
            widest = max(shrinking, key=lambda at: widths[at] / shrinking[at])
            widths[widest] = max(widths[widest] - 1, _NARROWEST)
        lines = []
        for row in rows:
            cells = zip(row, widths, alignments, strict=True)
            line = "".join(
                " " * _GAP + self.fitted(text, width, alignment) for text, width, alignment in cells
            )
            lines.append(line.rstrip())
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
    """As many values of x as fit, and the first of y. Each column is a list of its name and its cells."""

    def narrowed(columns: list[list[str]]) -> list[list[str]]:
        return [[screen.fitted(printable(name), _NAME_WIDTH).rstrip(), *cells] for name, *cells in columns]

    def width(columns: list[list[str]]) -> int:
        return sum(max(map(cell_len, column)) + _GAP for column in columns)

    x = narrowed(phrases.first_rows(inspection.x, most=screen.width))
    y = narrowed(phrases.first_rows(inspection.y, most=1))
    height = len(x[0])
    dots = [screen.more] * height
    if phrases.count_values(inspection.y) > 1:
        y.append(dots)
    if y:
        y.insert(0, ["|"] * height)

    heading = "First rows, as a batch holds them"
    if width(x + y) > screen.width:
        while len(x) > 1 and width([*x, dots, *y]) > screen.width:
            x.pop()
        heading += f" ({len(x)} of {phrases.count_values(inspection.x):,} values of x)"
        x.append(dots)
    screen.heading(heading)
    rows = [list(row) for row in zip(*x, *y, strict=True)]
    screen.table(rows, alignments=">" * len(x + y), shrinking={0: 1})


def _columns(screen: _Screen, inspection: Inspection, every_column: bool) -> None:
    columns = inspection.columns
    most = len(columns) if every_column or len(columns) <= _MOST_COLUMNS else _COLUMNS_WHEN_WIDE
    slots = phrases.featured(inspection, most)
    heading = "Columns"
    if len(slots) < len(columns):
        heading += f" ({len(slots)} of {len(columns):,}; --all lists every one)"
    screen.heading(heading)
    titles = ["name", "type", "values", "missing", "histogram"]
    rows = [titles]
    for slot in slots:
        line = phrases.column_line(columns, slot)
        histogram = screen.spark(columns.distribution(slot, _BINS).counts) if columns.varies[slot] else ""
        rows.append([line.name, line.kind, line.values, line.missing, histogram])
    screen.table(rows, alignments="<<<><", shrinking={titles.index("name"): 2, titles.index("values"): 3})
    screen.line(f"  {phrases.sampling(inspection)}", "dim")


def _classes(screen: _Screen, labels: LabelProfile) -> None:
    screen.heading(f"Classes ({len(labels.classes):,})")
    lines = phrases.class_lines(labels, _MOST_CLASSES)
    largest = max(line.rows for line in lines)
    block = screen.levels[-2]  # not the full height, so that the bars do not touch
    titles = ["class", "rows", "share", ""]
    rows = [titles]
    for line in lines:
        bar = block * math.ceil(_BAR * line.rows / largest)
        rows.append([line.name, f"{line.rows:,}", f"{line.share:.1%}", bar])
    screen.table(rows, alignments="<>><", shrinking={titles.index("class"): 1, titles.index(""): 1})
