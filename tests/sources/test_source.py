"""A length, a schema and `read` are enough for all that a Dataset does."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import joined, same

import nextbatch
from nextbatch import DataError, Spec
from nextbatch.core.schema import Column, ColumnRun, Schema
from nextbatch.sources.source import Source

ROWS = 4000
OPTIONS = {"label": "kind", "drop": "id"}


def columns_at(rows):
    return [
        2**60 + rows,
        np.column_stack([rows, np.where(rows % 7, rows % 50 / 4, np.nan)]),
        rows % 3,
        rows % 10 // 8,
    ]


class Computed(Source):
    name = "computed"
    schema = Schema(
        [
            Column("id"),
            ColumnRun(["n", "share"]),
            Column("town", "text", texts=["Bern", "Lima", "Oslo"]),
            Column("kind", "text", texts=["cat", "dog"]),
        ]
    )

    def __init__(self, rows=ROWS):
        self.rows, self.rows_read = rows, 0

    def __len__(self):
        return self.rows

    def read(self, rows, entries):
        self.rows_read += len(rows)
        return [columns_at(rows)[entry] for entry in entries]


def as_frame():
    ids, numbers, towns, kinds = columns_at(np.arange(ROWS))
    towns, kinds = np.array(["Bern", "Lima", "Oslo"])[towns], np.array(["cat", "dog"])[kinds]
    return pd.DataFrame({"id": ids, "n": numbers[:, 0], "share": numbers[:, 1], "town": towns, "kind": kinds})


USES = {
    "plain": lambda data: data.batches(100, seed=0),
    "part": lambda data: data.split(0.7, 0.3)[1].batches(100),
    "groups": lambda data: data.split(0.5, 0.5, group="town")[0].batches(100, seed=0),
    "balanced": lambda data: data.batches(100, seed=0, balance=True),
    "windows": lambda data: data.windows(3, group="town").batches(100, seed=0),
    "rank": lambda data: data.batches(100, seed=0, shard=(1, 3)),
    "model": lambda data: data.batches(
        100, seed=0, model=Spec((None, 5), (None, 2), "categorical_crossentropy")
    ),
    "pickled": lambda data: pickle.loads(pickle.dumps(data.batches(100, seed=0))),
}


@pytest.mark.parametrize("use", USES)
def test_it_gives_what_a_table_of_the_same_values_gives(use):
    options = OPTIONS | {"scale": "minmax", "missing": 0, "one_hot": True}
    own, table = (joined(USES[use](nextbatch.load(data, **options))) for data in (Computed(), as_frame()))
    for found, expected in zip(own, table, strict=True):
        same(found, expected, expected.dtype)


@pytest.mark.parametrize("use", ["plain", "balanced", "windows"])
def test_beyond_memory_it_is_mixed_in_blocks_like_a_file(use, tmp_path):
    as_frame().to_csv(tmp_path / "a.csv", index=False)
    options = {"label": "kind", "drop": "share", "memory": "20KB"}
    own, file = (USES[use](nextbatch.load(data, **options)) for data in (Computed(), tmp_path / "a.csv"))
    assert own.state_dict()["of"]["memory"] != "exact"
    same(joined(own)[0], joined(file)[0], np.int64)


def test_its_columns_stay_exact_and_its_recipe_serves_other_sources():
    data = nextbatch.load(Computed(), **OPTIONS, scale="standard")
    same(data.column("id"), 2**60 + np.arange(ROWS))
    same(nextbatch.load(as_frame(), like=data)[:][0], data[:][0], np.float32)


def test_a_state_follows_its_content():
    state = nextbatch.load(Computed(), **OPTIONS).batches(10).state_dict()
    nextbatch.load(Computed(), **OPTIONS).batches(10).load_state_dict(state)
    with pytest.raises(DataError, match="content"):
        nextbatch.load(Computed(ROWS + 1), **OPTIONS).batches(10).load_state_dict(state)


def test_each_entry_is_measured_once_and_only_when_asked():
    source = Computed()
    for _ in range(2):
        ranges = source.ranges(np.array([2, 1]))
    assert source.rows_read == ROWS
    assert (ranges.high.tolist(), ranges.missing.tolist()) == ([12.25, ROWS - 1], [572, 0])


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_the_built_in_sources_read_as_the_protocol_says(form, tmp_path):
    frame, path = as_frame()[["id", "town", "n", "kind"]].astype({"n": int}), tmp_path / "data"
    {"frame": lambda _, index: None, "csv": frame.to_csv, "parquet": frame.to_parquet}[form](
        path, index=False
    )
    samples = nextbatch.load(frame if form == "frame" else path, label="kind")._encoder.samples
    rows = np.array([7, 0, 7, ROWS - 1])
    towns, ids = samples.read(rows, [1, 0])
    same(towns[:, 0], rows % 3)
    same(ids[:, 0], 2**60 + rows)
