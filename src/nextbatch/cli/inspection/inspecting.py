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
from nextbatch.core.trees import Array, Tree, leaves, named_leaves
from nextbatch.dataset import Dataset, encoder_of
from nextbatch.features.array_encoder import ArrayEncoder
from nextbatch.features.recipe import column_names

BATCH_SIZE = 32  # of the batch that is shown, and in the Python lines
_FIRST_ROWS = 5


@dataclass(frozen=True)
class Delivered:
    """One array of x or y."""

    key: str
    shape: tuple[int | None, ...]  # of a batch; None for the steps of padded rows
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
    label_names: Sequence[str]
    weight: str | None  # its column
    labels: LabelProfile | None
    pictures: Pictures | None
    findings: list[Observation]
    python: str


@np.errstate(invalid="ignore", over="ignore")  # infinities are a finding, not a warning
def inspect(data: Dataset, keywords: Mapping[str, Any]) -> Inspection:
    """`keywords` are the arguments of `load` that made the data."""
    encoder = encoder_of(data)
    columns = ColumnProfile(encoder)
    labels = measure_labels(encoder)
    pictures = find_pictures(encoder, columns, labels)
    findings = observe(encoder, columns, labels, find_ids_and_leaks(columns, labels), pictures)
    first_x, first_y, *_ = data[:_FIRST_ROWS]
    source = encoder.samples.source
    return Inspection(
        name=source.name,
        rows=len(data),
        rows_left_out=len(source) - len(data),
        read_as=source.understood,
        columns=columns,
        x=_delivered("x", encoder.x, first_x),
        y=_delivered("y", encoder.y, first_y),
        label_names=column_names(encoder.unfitted.y) if encoder.has_labels else [],
        weight=None if encoder.weights is None else encoder.weights.column,
        labels=labels,
        pictures=pictures,
        findings=findings,
        python=python_lines(keywords, BATCH_SIZE),
    )


def _delivered(side: str, encoders: Tree[ArrayEncoder], first_rows: Tree[Array]) -> list[Delivered]:
    arrays = []
    for (key, array), rows in zip(named_leaves(encoders, side), leaves(first_rows), strict=True):
        flat_rows = rows.reshape(len(rows), -1)
        if array.recipe.padding is None:
            arrays.append(Delivered(key, (BATCH_SIZE, *rows.shape[1:]), array.recipe.names, flat_rows))
        else:
            names = [f"{key}[{place}]" for place in range(flat_rows.shape[1])]
            arrays.append(Delivered(key, (BATCH_SIZE, None, *rows.shape[2:]), names, flat_rows))
    return arrays
