"""Scans and passes give the same whether they are divided, cached or neither."""

import os

import numpy as np
import pandas as pd
import pytest
from support import whole

import nextbatch
from nextbatch import DataError
from nextbatch.core.resources import Resources
from nextbatch.sources import source, stored_source
from nextbatch.sources.csv import csv_source, scan
from nextbatch.sources.csv.csv_source import CsvSource
from nextbatch.sources.selection import Selection
from nextbatch.storage import divided_work
from nextbatch.storage.cache import Cache
from nextbatch.storage.divided_work import DividedEntry
from nextbatch.storage.locks import Busy

ROWS = 3000


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(scan, "PIECE", 1000)
    monkeypatch.setattr(source, "CELLS_PER_JOB", 300)


@pytest.fixture
def count_as_large(monkeypatch):
    def count_as_large():
        for module in (divided_work, csv_source, stored_source):
            monkeypatch.setattr(module, "SMALLEST_SEGMENT", 4000)

    return count_as_large


@pytest.fixture
def get_help(monkeypatch, count_as_large):
    """From then on, helpers have done all but the first three segments. It gives those that they did."""

    def get_help():
        own_pieces, helped = DividedEntry.own_pieces, []

        def after_helpers(entry):
            for segment in reversed(entry._segments[3:]):
                entry._segment(segment, wait=True)
                helped.append(segment)
            return own_pieces(entry)

        count_as_large()
        monkeypatch.setattr(DividedEntry, "own_pieces", after_helpers)
        return helped

    return get_help


@pytest.fixture
def parsed(monkeypatch):
    counts, parse = [], CsvSource._reader
    monkeypatch.setattr(
        CsvSource, "_reader", lambda self, rows, *more: counts.append(len(rows)) or parse(self, rows, *more)
    )
    return counts


def lines(third=lambda row: f"w{row * 7 % 501}x"):
    rng = np.random.default_rng(0)
    gaps = ["" if row % 11 == 5 else str(value) for row, value in enumerate(rng.integers(-9, 9, ROWS))]
    values = enumerate(zip(rng.normal(1e6, 3, ROWS).tolist(), gaps, strict=True))
    return ["a,b,c,y", *(f"{a},{b},{third(row)},{row % 3}" for row, (a, b) in values)]


def text_of(lines, end="\n"):
    return end.join(lines) + end


TEXTS = {
    "texts": text_of(lines()),
    "CRLF": text_of(lines(), "\r\n"),
    "only numbers, some long": text_of(lines(lambda row: row if row < 2500 else row * 10**9 + 1)),
    "line breaks in quotes": text_of(lines(lambda row: f'"first line of {row % 9}\nand then, more of it"')),
    "late line breaks": text_of(lines(lambda row: '"some prose, and\nmore of it"' if row > 2000 else "none")),
    "bare quotes": text_of(lines(lambda row: ['5" disk', '"one thing\nand another"', "plain"][row % 3])),
    "lines longer than a segment": text_of(lines(lambda row: "x" * 19_000 if row % 900 == 500 else "short")),
}


def all_about(path, cache_dir, **options):
    data = nextbatch.load(path, label="y", cache_dir=cache_dir, **options)
    rows = data._latest_encoder.samples.source
    ranges = vars(rows.ranges(np.arange(rows.schema.slot_count)))
    return (
        rows.fingerprint,
        [values.tobytes() for values in (*data[:], *ranges.values())],
        data.column("c").tolist(),
        [rows.where(row) for row in (0, 1500, ROWS - 1)],
    )


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("kind", TEXTS)
def test_a_divided_scan_finds_what_a_lone_one_does(kind, threads, write, tmp_path, get_help, monkeypatch):
    path = write(TEXTS[kind])
    expected = all_about(path, tmp_path / "alone")
    helped, lone_scans, from_start = get_help(), [], scan.Scanner._from_start
    monkeypatch.setattr(
        scan.Scanner,
        "_from_start",
        lambda self, entry, *more: lone_scans.append(entry is None) or from_start(self, entry, *more),
    )
    assert all_about(path, tmp_path / "helped", threads=threads) == expected
    assert len(helped) > 10
    if kind in ("texts", "CRLF", "only numbers, some long", "lines longer than a segment"):
        assert not any(lone_scans)


@pytest.mark.parametrize("fault", ["1,2", "1,2,w,0,5", "oops,2,w,0", '1,2,"open,0', "1,2,w\0,0"])
def test_a_fault_in_a_helpers_segment_is_reported_as_ever(fault, write, tmp_path, get_help):
    faulty = lines()
    faulty[2000] = faulty[2900] = fault
    path, messages = write(text_of(faulty)), []
    for folder in ("alone", "helped"):
        with pytest.raises(DataError) as caught:
            nextbatch.load(path, label="y", cache_dir=tmp_path / folder)
        messages.append(str(caught.value))
        get_help()
    assert messages[0] == messages[1]


def test_files_that_are_scanned_out_of_order_keep_their_order(tmp_path, monkeypatch):
    paths = [tmp_path / f"{number}.csv" for number in range(3)]
    for number, path in enumerate(paths):
        path.write_text(text_of(["a,b", *[f"{number},0.5"] * 100]))
    cached = scan.Scanner.cached

    def first_is_busy(self, cache, wait):
        if self._file.name.endswith("0.csv") and not wait:
            raise Busy
        return cached(self, cache, wait)

    monkeypatch.setattr(scan.Scanner, "cached", first_is_busy)
    x, _ = whole(nextbatch.load(paths))
    assert x[:, 0].tolist() == [0] * 100 + [1] * 100 + [2] * 100


def test_too_many_texts_are_refused_though_no_segment_has_them(write, get_help, monkeypatch):
    get_help()
    monkeypatch.setattr(scan, "MOST_TEXTS", 1000)
    with pytest.raises(DataError, match="hash="):
        nextbatch.load(write(text_of(lines(lambda row: f"id{row}x"))), label="y")


def prepared(given, seed=0, **options):
    """Every bit that a stratified split and its statistics decide."""
    train, _ = nextbatch.load(*given, **{"scale": "standard", "missing": "mean"} | options).split(
        0.7, 0.3, seed=seed
    )
    rows = train._latest_encoder.samples
    statistics = [*vars(rows.statistics.ranges).values(), *vars(rows.statistics.moments).values()]
    return rows.digest, [(values.dtype, values.tobytes()) for values in statistics]


def saved(form, write, tmp_path):
    """What to give `load`, and its options."""
    path = write(TEXTS["texts"])
    frame = pd.read_csv(path)
    if form == "Parquet":
        frame.to_parquet(tmp_path / "data.parquet")
        return [tmp_path / "data.parquet"], {"label": "y", "memory": "10KB"}
    if form == ".npy":
        np.save(tmp_path / "x.npy", frame[["a", "b"]].to_numpy())
        return [tmp_path / "x.npy", frame["y"].to_numpy(np.uint8)], {}
    if form == "folders":
        for year in (2020, 2021):
            (tmp_path / "parts" / f"year={year}").mkdir(parents=True)
            write(TEXTS["texts"], f"parts/year={year}/a.csv")
        path = tmp_path / "parts"
    return [path], {"label": "y", "missing": "drop" if form == "dropped rows" else "mean"}


@pytest.mark.parametrize("form", ["CSV", "dropped rows", "folders", "Parquet", ".npy"])
def test_statistics_and_splits_are_bit_equal_and_made_once(
    form, write, tmp_path, count_as_large, get_help, monkeypatch
):
    given, options = saved(form, write, tmp_path)
    expected = prepared(given, **options)
    count_as_large()
    assert prepared(given, cache_dir=tmp_path / "alone", threads=3, **options) == expected
    assert prepared(given, cache_dir=tmp_path / "data.csv" / "below a file", **options) == expected
    helped = get_help()
    assert prepared(given, cache_dir=tmp_path / "helped", threads=1, **options) == expected
    assert helped
    widths, job = [], Selection._job
    monkeypatch.setattr(
        Selection,
        "_job",
        lambda self, piece, asked: widths.append(len(asked.slots)) or job(self, piece, asked),
    )
    assert prepared(given, cache_dir=tmp_path / "helped", threads=2, **options) == expected
    assert set(widths) == ({1} if form in ("Parquet", ".npy") else set())  # their labels lie apart anyway


def test_whatever_changes_the_values_has_statistics_of_its_own(write, tmp_path, count_as_large):
    def rewritten():
        before = path.stat()
        path.write_text(TEXTS["texts"].replace(",-7,", ",-8,"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    path = write(TEXTS["texts"])
    choices = [{}, {"seed": 1}, {"na_values": [3]}, {"drop": "a"}, {"text": "b"}, {"hash": {"c": 7}}]
    choices += [{"hash": {"c": 8}}, {"skipfooter": 5}, {"missing": "drop"}, {"label": "b", "missing": "drop"}]
    choices = [{"label": "y"} | choice for choice in choices]
    expected = [prepared([path], **choice) for choice in choices]
    rewritten()
    after = prepared([path], label="y")
    write(TEXTS["texts"])
    count_as_large()
    assert [prepared([path], **choice) for choice in choices] == expected
    rewritten()
    assert prepared([path], label="y") == after != expected[0]


def test_labels_in_memory_count_beside_a_mapped_file(write, tmp_path, count_as_large):
    (path, labels), _ = saved(".npy", write, tmp_path)
    other_labels = labels[::-1] // 2
    expected = prepared([path, other_labels])
    count_as_large()
    assert prepared([path, labels]) != expected
    assert prepared([path, other_labels]) == expected


def test_columns_come_back_from_the_cache_with_every_bit(write, count_as_large, parsed):
    cells = {"a": "-0.0", "b": "", "c": "9007199254740993", "d": "0.1", "e": "70000"}
    rows = [",".join(cells.values()) if row == 2000 else "1,2,3,4,5" for row in range(ROWS)]
    path = write(text_of([",".join(cells), *rows]))

    def columns():
        return [nextbatch.load(path, features=name).column(name).tobytes() for name in cells]

    expected = columns()
    count_as_large()
    assert columns() == expected
    parsed.clear()
    assert columns() == expected
    assert sum(parsed) < ROWS


def test_small_files_and_data_in_memory_cache_no_pass(write, count_as_large):
    path = write(TEXTS["texts"])
    prepared([path], label="y")
    (scanned,) = Cache(Resources()).entries()
    count_as_large()
    frame = pd.read_csv(path)
    prepared([frame], label="y")
    prepared([frame[["a", "b"]].to_numpy(), frame["y"].to_numpy()])
    assert Cache(Resources()).entries() == [scanned]
