"""Splits, folds and windows stay within `memory`, and their work grows no faster than the data."""

import pickle
import sys
import zlib

import numpy as np
import pytest
from peaks import extra_megabytes
from support import joined, same

import nextbatch
from nextbatch.order import permutation
from nextbatch.sources import groups, sample_readers, splits
from nextbatch.storage import spill


def numbered(rows, labels=None, **options):
    return nextbatch.load(np.arange(rows)[:, None], labels, **options)


def calls_during(work):
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return calls


def checksum(parts):
    return zlib.crc32(b"".join(part[:][0].astype("<i8").tobytes() for part in parts))


def test_windows_take_no_step_for_each_series():
    data, rows = numbered(600_000), np.arange(600_000)
    few, many = (
        calls_during(lambda n=n: data.windows(3, group=rows % n).split(0.5, 0.5)) for n in (10, 10_000)
    )
    assert many < 1.5 * few


def test_windows_of_series_do_not_jump_about_in_spilled_arrays(monkeypatch):
    distances, take = [], spill._take

    def measured(values, rows, out):
        if len(values) > 100_000:
            distances.append(np.abs(np.diff(rows)).sum())
        take(values, rows, out)

    monkeypatch.setattr(spill, "_take", measured)
    numbered(300_000).windows(3, group=np.arange(300_000) % 3000).split(0.5, 0.5)
    assert 0 < sum(distances) < 50 * 300_000


def test_a_stratified_split_shuffles_each_class_once(monkeypatch):
    drawn, noise = [], permutation.noise
    monkeypatch.setattr(permutation, "noise", lambda key, at: drawn.append(len(at)) or noise(key, at))
    numbered(1_000_000, np.arange(1_000_000) % 100).split(0.8, 0.2, stratify=True)
    assert sum(drawn) == 1_000_000


def test_folds_take_no_pass_for_each_fold():
    def for_each_fold(rows):
        data = numbered(rows)
        return calls_during(lambda: data.folds(40)) - calls_during(lambda: data.folds(20))

    assert for_each_fold(2_000_000) < 1.1 * for_each_fold(2_000)


ROWS = np.arange(300_000)
AS_RELEASED = {
    "stratified": (lambda data: data.split(0.7, 0.2, 0.1, stratify=ROWS**2 % 1009), 3271520034),
    "folds": (lambda data: data.folds(7, stratify=ROWS % 3)[2], 356541493),
    "folds of a fold": (lambda data: data.folds(3)[0][0].folds(3, shuffle=False)[1], 3041770822),
    "series": (lambda data: [data.windows(2, group=ROWS**2 % 140_009)], 3121829680),
    "folds of series": (
        lambda data: data.windows(2, group=[f"s{n % 11}" for n in ROWS]).folds(5, time=False)[3],
        185615902,
    ),
    "parts of series": (
        lambda data: data.windows(2, group=[f"s{n % 11}" for n in ROWS]).split(0.6, 0.2, 0.2),
        2526491232,
    ),
}


@pytest.mark.parametrize("name", AS_RELEASED)
def test_rows_go_where_the_first_release_put_them(name, monkeypatch):
    monkeypatch.setattr(groups, "_SORTED_AT_ONCE", 70_000)
    parts_of, expected = AS_RELEASED[name]
    assert checksum(parts_of(numbered(len(ROWS)))) == expected


def test_a_fold_has_the_same_rows_whether_they_are_searched_listed_or_pickled(monkeypatch):
    monkeypatch.setattr(splits, "_LISTED_ROWS", 0)
    folds = numbered(5000).folds(4)
    for train, validation in folds * 2:
        expected = np.setdiff1d(np.arange(5000), validation.column(0))
        some = [0, 1, 2, 1000, 3749]
        same(train[some][0][:, 0], expected[some])
        same(train.column(0), expected)
        same(pickle.loads(pickle.dumps(train))[some][0][:, 0], expected[some])


@pytest.mark.parametrize("margin", [0, 1 << 30], ids=["unpooled", "pooled"])
@pytest.mark.parametrize(("length", "horizon"), [(3, 2000), (100, 1)])
def test_windows_from_a_file_beyond_memory_have_their_rows(length, horizon, margin, tmp_path, monkeypatch):
    monkeypatch.setattr(sample_readers, "_POOL_MARGIN", margin)
    monkeypatch.setattr(sample_readers, "_ROWS_AT_ONCE", 10_000)
    np.save(tmp_path / "a.npy", np.arange(20_000)[:, None].repeat(2, axis=1))
    x, y = joined(
        nextbatch.load(tmp_path / "a.npy", label=-1, memory="1KB").windows(length, horizon).batches(99)
    )
    starts = x[:, 0, 0]
    same(np.sort(starts), np.arange(20_000 - length - horizon + 1))
    same(x[..., 0], starts[:, None] + np.arange(length))
    same(y, starts + length - 1 + horizon)


IN_A_FILE = """
np.lib.format.open_memmap("a.npy", "w+", "f4", {}).flush()
data = nextbatch.load("a.npy", label=-1, memory="5MB")
"""
MEMORY = {
    "a far horizon": (IN_A_FILE.format((500_000, 16)), "next(iter(data.windows(24, 2880).batches(64)))"),
    "long windows": (IN_A_FILE.format((4_000_000, 2)), "next(iter(data.windows(8000).batches(64)))"),
    "series in no order": (
        """
        rows = np.random.default_rng(0).permutation(6_000_000).astype("i4")
        np.save("a.npy", np.column_stack([rows % 1000, rows // 1000, rows]))
        data = nextbatch.load("a.npy", label=2, memory="5MB")
        """,
        "data.windows(7, range(1, 8), group=0, time=1, freq=1).split(0.8, 0.2)",
    ),
    "a pass over a part": (
        IN_A_FILE.format((14_000_000, 4)).replace('"5MB"', '"5MB", scale="standard"'),
        "data.split(0.99, 0.01, stratify=False)[0].recipe",
    ),
    "many folds": (
        "data = nextbatch.load(np.zeros((1_000_000, 1), 'u1'))",
        "folds = data.folds(100)\nfor train, _ in folds: train[:100_000]",
    ),
    "many folds of series": (
        "data = nextbatch.load(np.zeros((1_000_000, 1), 'u1'))",
        "data.windows(3, group=np.arange(1_000_000) % 10).folds(60)",
    ),
    "long texts in Parquet": (
        """
        import pyarrow as pa, pyarrow.parquet as pq
        with pq.ParquetWriter("a.parquet", pa.schema([("text", pa.string())])) as writer:
            for start in range(0, 100_000, 2000):
                texts = [f"{n}" + "w" * 2000 for n in range(start, start + 2000)]
                writer.write_table(pa.table({"text": texts}))
        """,
        "nextbatch.load('a.parquet', hash={'text': 100}, memory='50MB').next_batch(64)",
    ),
    "one long group": (
        "data, names = nextbatch.load(np.zeros((2000, 1))), ['a', 'b'] * 999 + ['c', 'x' * 100_000]",
        "data.split(0.5, 0.5, group=names), data.split(0.5, 0.5, stratify=np.array(names, object))",
    ),
}


@pytest.mark.parametrize("name", MEMORY)
def test_memory_is_bounded(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert extra_megabytes(*MEMORY[name]) < 200
