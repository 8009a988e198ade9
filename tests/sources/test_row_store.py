"""When rows are kept in a row store, and that no batch depends on it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import joined, same, write_numbered

import nextbatch
from nextbatch.core.projection import Projection, Scaling
from nextbatch.sources import stored_source
from nextbatch.sources.csv.csv_source import CsvSource
from nextbatch.sources.row_store import RowStore, RowWriter, StoredArray
from nextbatch.sources.source import arrays_for
from nextbatch.storage.local import LocalFile

pytestmark = pytest.mark.filterwarnings("ignore:epoch .* has been served")


@pytest.fixture
def parsed(monkeypatch):
    """How many rows of a CSV file have been parsed since it was last asked."""
    counts, reader = [], CsvSource.reader
    monkeypatch.setattr(CsvSource, "reader", lambda *given: counts.append(len(given[1])) or reader(*given))

    def since():
        total = sum(counts)
        counts.clear()
        return total

    return since


def parsed_in_epochs(loader, parsed, epochs=3):
    parsed()
    return [list(loader) and parsed() for _ in range(epochs)]


@pytest.fixture
def narrow(tmp_path):
    """1,000 rows, of 12 bytes as float32."""
    write_numbered(tmp_path / "narrow.csv", 1000)
    return tmp_path / "narrow.csv"


@pytest.mark.parametrize(("memory", "expected"), [(12_000, [1000, 0, 0]), (11_999, [1000, 1000, 1000])])
def test_rows_are_kept_if_they_fit_in_memory(memory, expected, narrow, parsed):
    assert parsed_in_epochs(nextbatch.load(narrow, memory=memory).batches(100), parsed) == expected


@pytest.mark.parametrize(("limit", "expected"), [(480_000, [200, 0, 0]), (479_999, [200, 200, 0])])
def test_many_wide_rows_are_kept_only_after_one_epoch(limit, expected, tmp_path, parsed, monkeypatch):
    monkeypatch.setattr(stored_source, "KEPT_AT_ONCE", limit)
    write_numbered(tmp_path / "wide.csv", 200, 600)
    assert parsed_in_epochs(nextbatch.load(tmp_path / "wide.csv").batches(50), parsed) == expected


def test_the_values_of_a_scan_are_not_parsed_again(narrow, parsed):
    assert parsed_in_epochs(nextbatch.load(narrow, label=-1).batches(100), parsed) == [0, 0, 0]
    # The scan is now cached, and so has no values to give.
    assert parsed_in_epochs(nextbatch.load(narrow, label=-1).batches(100), parsed) == [1000, 0, 0]


def test_scanned_values_that_float32_rounded_are_not_used(write, parsed):
    loader = nextbatch.load(write("a,b\n0.1,1\n0.2,2\n")).batches(2, dtype="float64", shuffle=False)
    same(joined(loader)[0], [[0.1, 1], [0.2, 2]], np.float64)


def test_one_store_serves_all_parts_if_the_whole_fits(narrow, parsed):
    train, validation = nextbatch.load(narrow, memory=12_000, scale="minmax").split(0.8, 0.2)
    loaders = train.batches(100), validation.batches(100)
    assert [parsed_in_epochs(loader, parsed, 2) for loader in loaders] == [[1000, 0], [0, 0]]


def test_a_part_is_kept_alone_if_only_it_fits(narrow, parsed):
    train, validation = nextbatch.load(narrow, memory=3000).split(0.8, 0.2)
    assert parsed_in_epochs(train.batches(100), parsed) == [800, 800, 800]
    assert parsed_in_epochs(validation.batches(100), parsed) == [200, 0, 0]


def test_the_least_recently_used_store_makes_room(narrow, parsed):
    first, second, third, _ = nextbatch.load(narrow, memory=5000).split(200, 200, 200, 400)
    turns = [first, second, first, third, first, second]
    counts = [parsed_in_epochs(part.batches(100), parsed, 1)[0] for part in turns]
    assert counts == [200, 200, 0, 200, 0, 200]


def test_a_running_loop_keeps_its_store(tmp_path, parsed):
    write_numbered(tmp_path / "long.csv", 200_000)
    data = nextbatch.load(tmp_path / "long.csv", memory=4_800_000)
    assert len(list(zip(data.batches(1000, dtype="float64"), data.batches(1000, dtype="int64"), strict=True)))
    assert parsed() == 400_000


def test_single_rows_fill_no_store_but_use_one(narrow, parsed):
    data = nextbatch.load(narrow, memory=12_000)
    data[5]
    assert parsed() == 1
    parsed_in_epochs(data.batches(100), parsed, 1)
    same(data[5][0], [5, 10, 15])
    assert parsed() == 0


def test_kept_rows_are_not_pickled(tmp_path):
    write_numbered(tmp_path / "a.csv", 5000, 100)
    loader = nextbatch.load(tmp_path / "a.csv").batches(100)
    list(loader)
    assert len(pickle.dumps(loader)) < 5000 * 100


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("options", [{}, {"scale": "standard"}])
def test_batches_are_the_same_with_and_without_a_store(options, windows, narrow):
    def epoch(memory):
        data = nextbatch.load(narrow, label=-1, memory=memory, **options)
        return joined((data.windows(4) if windows else data).batches(64, seed=0))

    for kept, read in zip(epoch("1GB"), epoch(0), strict=True):
        same(kept, read, read.dtype)


@pytest.mark.parametrize(("memory", "in_cache"), [(32_000, False), (31_999, True)])
def test_a_table_goes_to_the_cache_unless_it_fits_in_memory_twice(memory, in_cache, tmp_path, cache_dir):
    frame = pd.DataFrame({"a": np.arange(1000) / 4, "b": np.arange(1000) * 2.0})
    frame.to_parquet(tmp_path / "a.parquet")
    same(nextbatch.load(tmp_path / "a.parquet", memory=memory)[:][0], frame.to_numpy(), np.float32)
    assert any(cache_dir.rglob("*.data")) == in_cache


def test_a_store_in_a_file_gives_any_projection(tmp_path):
    small, large = np.arange(60, dtype=np.uint8).reshape(30, 2), 2**40 + np.arange(30)[:, None]
    layout = [Projection(np.array([0, 2]), small.dtype), Projection(np.array([1]), large.dtype)]
    with open(tmp_path / "rows", "w+b") as out:
        writer = RowWriter(out, layout, 30)
        for start in (20, 0, 10):
            writer.write(start, [small[start : start + 10], large[start : start + 10]])
        writer.finish({"note": 1})
    store, notes = RowStore.from_file(LocalFile(tmp_path / "rows"))
    halved = Scaling(np.zeros(1), np.ones(1), np.full(1, 2.0))
    wanted = [
        layout[0],
        Projection(np.array([2, 1]), large.dtype),
        Projection(np.array([0]), np.dtype("f4"), halved),
    ]
    rows = np.array([29, 3, 3])
    plain, mixed, scaled = pickle.loads(pickle.dumps(store)).reader(rows, wanted, arrays_for(wanted, 3))()
    same(plain, small[rows], np.uint8)
    same(mixed, [[59, 2**40 + 29], [7, 2**40 + 3], [7, 2**40 + 3]], np.int64)
    same(scaled, [[28.5], [2.5], [2.5]], np.float32)
    assert notes == {"note": 1}


@pytest.mark.parametrize(("shift", "divisor"), [(0, 255), (0, 0.1), (0, 1e300), (127.3, 41.7)])
@pytest.mark.parametrize("dtype", ["u1", ">i2"])
def test_small_integers_are_scaled_as_in_float64(dtype, shift, divisor):
    values, slots = np.arange(2**16).astype(dtype).reshape(-1, 4), np.array([3, 0, 1])
    store = RowStore([StoredArray(values, Projection(np.arange(4), values.dtype))])
    scaling = Scaling(np.zeros(3), np.full(3, shift, float), np.full(3, divisor, float))
    wanted, rows = [Projection(slots, np.dtype("f4"), scaling)], np.arange(len(values))
    (scaled,) = store.reader(rows, wanted, arrays_for(wanted, len(rows)))()
    same(scaled, (values[:, slots].astype(float) - shift) / divisor, np.float32)
