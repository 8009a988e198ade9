"""Pictures and sequences as a few numbers a row, since a line for each pixel or step would tell nothing."""

from collections.abc import Sequence

import numpy as np

from nextbatch.core.schema import Column, Entry, Schema
from nextbatch.core.trees import Array
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import Source

_CHANNEL_NAMES = {
    1: ["grey"],
    2: ["grey", "alpha"],
    3: ["red", "green", "blue"],
    4: ["red", "green", "blue", "alpha"],
}


def summary_names(entry: Entry) -> list[str]:
    """Of the numbers that stand for this column; none if it is shown as it is."""
    if not isinstance(entry, Column):
        return []
    if entry.sequences is not None:
        return [f"{entry.name}: length"]
    if entry.channel_axis is None:
        return []
    return [f"mean {channel}" for channel in _CHANNEL_NAMES[_channels(entry)]]


def summarised(rows: Selection) -> Selection:
    """The same rows, with their columns in the same positions."""
    if not any(map(summary_names, rows.schema.entries)):
        return rows
    return Selection(_Summaries(rows), rows.resources)


class _Summaries(Source):
    def __init__(self, rows: Selection) -> None:
        self.name, self._rows = rows.name, rows
        entries = []
        for entry in rows.schema.entries:
            if isinstance(entry, Column) and summary_names(entry):
                entry = Column(entry.name, width=len(summary_names(entry)))
            entries.append(entry)
        self.schema = Schema(entries)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def rows_per_job(self) -> int:
        return self._rows.rows_per_job

    def read(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        return [self._read_entry(rows, entry) for entry in entries]

    def _read_entry(self, rows: Array, entry: int) -> Array:
        column, parts = self._rows.schema.entries[entry], []
        for start in range(0, len(rows), self.rows_per_job):  # pictures are far larger than their summaries
            (values,) = self._rows.read(rows[start : start + self.rows_per_job], [entry])
            parts.append(_summary(column, values) if isinstance(column, Column) else values)
        return np.concatenate(parts)


def _summary(column: Column, values: Array) -> Array:
    if column.sequences is not None:
        return column.sequences.lengths(values.ravel().astype(column.sequences.reference_dtype))
    if column.channel_axis is None:
        return values
    by_channel = channels_last(column, values).reshape(len(values), -1, _channels(column))
    return np.asarray(np.einsum("rpc->rc", by_channel, dtype=np.float64) / by_channel.shape[1])


def _channels(pictures: Column) -> int:
    return int(channels_last(pictures, np.empty((1, pictures.width), np.uint8)).shape[-1])


def channels_last(pictures: Column, values: Array) -> Array:
    """Flat rows as `(rows, height, width, channels)`."""
    assert pictures.shape is not None
    if pictures.channel_axis == 0:
        return np.moveaxis(values.reshape(len(values), *pictures.shape), 1, -1)
    return values.reshape(len(values), *pictures.shape[:2], -1)
