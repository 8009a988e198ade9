"""What the terminal and the page both say, as plain text that each still has to escape."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from nextbatch.cli.inspection import Inspection
from nextbatch.cli.inspection.column_profile import ColumnProfile
from nextbatch.cli.inspection.inspecting import Delivered
from nextbatch.cli.inspection.label_profile import LabelProfile
from nextbatch.core.errors import listed, shown
from nextbatch.core.trees import Array

_AT_EACH_END, _OF_EACH_FINDING = 4, 3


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
    columns = len(inspection.columns) + len(inspection.columns.unread)
    return f"{counted(inspection.rows, 'row')}, {counted(columns, 'column')}"


def overview(inspection: Inspection) -> list[tuple[str, str]]:
    columns = inspection.columns
    kinds = Counter(columns.kinds[columns.is_feature].tolist()).most_common()
    labels = [columns.names[slot] for slot in np.flatnonzero(columns.is_label)]
    left_out = [listed(columns.unread, 4)] * bool(columns.unread)
    left_out += [f"{counted(inspection.rows_left_out, 'row')} with missing cells"] * bool(
        inspection.rows_left_out
    )
    batch = [f"{one.key} {one.first_rows.dtype} {one.shape}" for one in inspection.x + inspection.y]
    facts = [
        ("read as", ", ".join(inspection.read_as)),
        ("features", ", ".join(f"{count:,} {kind}" for kind, count in kinds)),
        ("label", listed(labels, 4) or "none; --label names one"),
        ("left out", "; ".join(left_out)),
        ("missing", f"{counted(int(columns.ranges.missing.sum()), 'cell')}"),
        ("a batch", ", ".join(batch + ["y None"] * (not inspection.y))),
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
    count = len(columns)
    varying = np.flatnonzero(columns.varies)
    wishes = chain(
        range(count if count <= most else 0),
        np.flatnonzero(columns.is_label)[:_AT_EACH_END],
        varying[:_AT_EACH_END],
        varying[-_AT_EACH_END:],
        *(finding.slots[:_OF_EACH_FINDING] for finding in inspection.findings),
    )
    chosen = list(islice(dict.fromkeys(map(int, wishes)), most))
    others = np.setdiff1d(varying, chosen)
    spread = np.linspace(0, len(others), min(most - len(chosen), len(others)) + 2)[1:-1].astype(np.int64)
    return sorted({*chosen, *others[spread].tolist()})


def column_line(columns: ColumnProfile, slot: int) -> ColumnLine:
    kind, missing = str(columns.kinds[slot]), int(columns.ranges.missing[slot])
    low, high = (value_text(ends[slot], kind) for ends in (columns.ranges.low, columns.ranges.high))
    if missing == columns.rows.count:
        values = "empty"
    elif kind == "text":
        values = f"{counted(len(columns.texts(slot)), 'text')}: {_ends(columns.texts(slot))}"
    else:
        values = f"{low} to {high}" if columns.varies[slot] else f"always {low}"
    role = " (y)" if columns.is_label[slot] else "" if columns.is_feature[slot] else " (unused)"
    return ColumnLine(slot, columns.names[slot], kind + role, values, f"{missing:,}" if missing else "")


def class_lines(labels: LabelProfile, most: int) -> list[ClassLine]:
    """In label order; beyond `most`, the largest, and one line for the rest."""
    if labels.groups is None:
        return []
    sizes = labels.groups.sizes
    order = np.arange(len(sizes)) if len(sizes) <= most else np.argsort(-sizes, kind="stable")
    lumps = np.split(order, range(1, min(most, len(sizes))))
    return [
        ClassLine(
            str(labels.classes[codes[0]]) if len(codes) == 1 else f"{len(codes):,} other classes",
            codes,
            int(sizes[codes].sum()),
            float(sizes[codes].sum() / sizes.sum()),
        )
        for codes in lumps
    ]


def first_rows(arrays: list[Delivered], most: int) -> list[list[str]]:
    """The leading columns of some arrays, each as its name and then its cells."""
    columns = (
        [name, *map(_cell, array.first_rows[:, at])]
        for array in arrays
        for at, name in enumerate(array.names)
    )
    return list(islice(columns, most))


def value_text(value: float, kind: str = "float") -> str:
    if kind == "date" and abs(value) < 1e15:
        return str(np.datetime64(int(value // 86_400), "D"))
    return f"{value:.0f}" if kind != "float" and abs(value) < 2**53 else f"{value:.6g}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def _ends(texts: Sequence[str]) -> str:
    return listed(texts) if len(texts) <= 3 else f"{shown(texts[0])} to {shown(texts[-1])}"


def _cell(value: np.generic) -> str:
    text = str(value).removesuffix(".0")
    return f"{value:.7g}" if len(text) > 12 and isinstance(value, np.floating) else text
