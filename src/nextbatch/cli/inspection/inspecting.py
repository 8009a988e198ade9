"""Puts an Inspection together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextbatch.cli.inspection.column_profile import ColumnProfile
from nextbatch.cli.inspection.ids_and_leaks import find_ids_and_leaks
from nextbatch.cli.inspection.label_profile import LabelProfile, measure_labels
from nextbatch.cli.inspection.observations import Observation, observe
from nextbatch.cli.inspection.picture_detection import Pictures, find_pictures
from nextbatch.cli.inspection.snippet import python_lines
from nextbatch.core.trees import Array, leaves, named_leaves
from nextbatch.dataset import Dataset

BATCH_SIZE = 32
_FIRST_ROWS = 5


@dataclass(frozen=True)
class Delivered:
    """One array of x or y."""

    key: str
    shape: tuple[int, ...]  # of a batch
    names: Sequence[str]
    first_rows: Array  # flattened


@dataclass(frozen=True)
class Inspection:
    name: str
    rows: int
    rows_left_out: int  # by missing="drop"
    read_as: Sequence[str]
    columns: ColumnProfile
    x: list[Delivered]
    y: list[Delivered]
    labels: LabelProfile | None
    pictures: Pictures | None
    findings: list[Observation]
    python: str


@np.errstate(invalid="ignore", over="ignore")  # infinities are a finding, not a warning
def inspect(data: Dataset, keywords: Mapping[str, Any]) -> Inspection:
    """`keywords` are the arguments of `load` that made the data."""
    view, columns = data._view, ColumnProfile(data._view)
    labels = measure_labels(view)
    pictures = find_pictures(view, columns, labels)
    findings = observe(view, columns, labels, find_ids_and_leaks(columns, labels), pictures)
    x, y = (
        [
            Delivered(key, (BATCH_SIZE, *rows.shape[1:]), plan.output.names, rows.reshape(len(rows), -1))
            for (key, plan), rows in zip(named_leaves(plans, name), leaves(arrays), strict=True)
        ]
        for name, plans, arrays in zip(
            "xy", (view.prepared.x, view.prepared.y), data[:_FIRST_ROWS], strict=True
        )
    )
    source = view.rows.source
    return Inspection(
        source.name,
        len(data),
        source.rows - len(data),
        source.understood,
        columns,
        x,
        y,
        labels,
        pictures,
        findings,
        python_lines(keywords, BATCH_SIZE),
    )
