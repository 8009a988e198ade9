"""What the terminal and the page both say, as plain text that each still has to escape."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from nextbatch.cli.inspection import Inspection
from nextbatch.cli.inspection.column_profile import ColumnProfile
from nextbatch.cli.inspection.inspecting import Delivered
from nextbatch.cli.inspection.label_profile import LabelProfile
from nextbatch.core.errors import listed, plural, shown
from nextbatch.core.ranges import FLOAT64_EXACT
from nextbatch.core.trees import Array

# Of a wide table, these many columns are shown for sure.
_AT_EACH_END = 4
_OF_EACH_FINDING = 3

_ROLE_MARKS = {"label": " (y)", "feature": "", "unused": " (unused)"}
_SECONDS_A_DAY = 86_400
_LATEST_DATE = 1e15  # seconds; anything later is no date that could be shown
_LONGEST_CELL = 12  # characters; a float that needs more is rounded


@dataclass(frozen=True)
class ColumnLine:
    slot: int
    name: str
    kind: str
    values: str
    missing: str


@dataclass(frozen=True)
class ClassLine:
    name: str
    codes: Array  # several for the classes that are lumped together
    rows: int
    share: float


def size(inspection: Inspection) -> str:
    if inspection.columns.is_summary.any():  # its columns are not those of the data
        return counted(inspection.rows, "row")
    columns = len(inspection.columns) + len(inspection.columns.unread)
    return f"{counted(inspection.rows, 'row')}, {counted(columns, 'column')}"


def overview(inspection: Inspection) -> list[tuple[str, str]]:
    columns = inspection.columns
    kinds = Counter(columns.kinds[columns.is_feature & ~columns.is_summary].tolist()).most_common()
    left_out = []
    if unread := [name for name in columns.unread if name != inspection.weight]:
        left_out.append(listed(unread, 4))
    if inspection.rows_left_out:
        left_out.append(f"{counted(inspection.rows_left_out, 'row')} with missing cells")
    batch = [f"{one.key} {one.first_rows.dtype} {one.shape}" for one in inspection.x + inspection.y]
    if not inspection.y:
        batch.append("y None")
    no_label = "none; --label names one"
    if inspection.pictures and columns.is_summary.any():
        no_label = "none; a subfolder for each class would give one"
    facts = [
        ("read as", ", ".join(inspection.read_as)),
        ("features", ", ".join(f"{count:,} {kind}" for kind, count in kinds)),
        ("label", listed(inspection.label_names, 4) or no_label),
        ("weight", "" if inspection.weight is None else listed([inspection.weight])),
        ("left out", "; ".join(left_out)),
        ("missing", counted(int(columns.ranges.missing.sum()), "cell")),
        ("a batch", ", ".join(batch)),
    ]
    return [(name, fact) for name, fact in facts if fact]


def sampling(inspection: Inspection) -> str:
    sampled = len(inspection.columns.sample)
    if sampled == inspection.rows:
        return "Everything is measured on all rows."
    return f"Histograms are of {sampled:,} random rows; all else is of all rows."


def featured(inspection: Inspection, most: int) -> list[int]:
    """The slots most worth showing, in file order: labels, both ends, findings, then an even spread."""
    columns = inspection.columns
    if len(columns) <= most:
        return list(range(len(columns)))
    varying = np.flatnonzero(columns.varies)
    wishes = np.flatnonzero(columns.is_label)[:_AT_EACH_END].tolist()
    wishes += varying[:_AT_EACH_END].tolist()
    wishes += varying[-_AT_EACH_END:].tolist()
    for finding in inspection.findings:
        wishes += finding.slots[:_OF_EACH_FINDING].tolist()
    chosen = list(dict.fromkeys(wishes))[:most]

    others = np.setdiff1d(varying, chosen)
    room = min(most - len(chosen), len(others))
    spread = np.linspace(0, len(others), room + 2)[1:-1].astype(np.int64)  # the two ends are shown already
    return sorted({*chosen, *others[spread].tolist()})


def column_line(columns: ColumnProfile, slot: int) -> ColumnLine:
    kind, missing = str(columns.kinds[slot]), int(columns.ranges.missing[slot])
    low, high = (value_text(ends[slot], kind) for ends in (columns.ranges.low, columns.ranges.high))
    if missing == len(columns.rows):
        values = "empty"
    elif kind == "text":
        values = f"{counted(len(columns.texts(slot)), 'text')}: {_ends(columns.texts(slot))}"
    else:
        values = f"{low} to {high}" if columns.varies[slot] else f"always {low}"
    role = _ROLE_MARKS[columns.role(slot)]
    return ColumnLine(slot, columns.names[slot], kind + role, values, f"{missing:,}" if missing else "")


def class_lines(labels: LabelProfile, most: int) -> list[ClassLine]:
    """In label order; beyond `most`, the largest, and one line for the rest."""
    if labels.groups is None:
        return []
    sizes = labels.groups.sizes
    order = np.arange(len(sizes)) if len(sizes) <= most else np.argsort(-sizes, kind="stable")
    lines = []
    # Each part is one class, except that the last takes all that are left.
    for codes in np.split(order, range(1, min(most, len(sizes)))):
        name = str(labels.classes[codes[0]]) if len(codes) == 1 else f"{len(codes):,} other classes"
        rows = int(sizes[codes].sum())
        lines.append(ClassLine(name, codes, rows, share=float(rows / sizes.sum())))
    return lines


def first_rows(arrays: list[Delivered], most: int) -> list[list[str]]:
    """The leading columns of some arrays, each as its name and then its cells."""
    columns = (
        [name, *map(_cell, array.first_rows[:, at])]
        for array in arrays
        for at, name in enumerate(array.names)
    )
    return list(islice(columns, most))


def count_values(arrays: list[Delivered]) -> int:
    """The values in one row of all the arrays."""
    return sum(len(array.names) for array in arrays)


def value_text(value: float, kind: str = "float") -> str:
    if kind == "date" and abs(value) < _LATEST_DATE:
        return str(np.datetime64(int(value // _SECONDS_A_DAY), "D"))
    return f"{value:.0f}" if kind != "float" and abs(value) < FLOAT64_EXACT else f"{value:.6g}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {plural(thing, count)}"


def _ends(texts: Sequence[str]) -> str:
    return listed(texts) if len(texts) <= 3 else f"{shown(texts[0])} to {shown(texts[-1])}"


def _cell(value: np.generic) -> str:
    text = str(value).removesuffix(".0")
    return f"{value:.7g}" if len(text) > _LONGEST_CELL and isinstance(value, np.floating) else text
