"""The unpacked text of a .gz file goes once its parsed rows are in the cache, and comes back if needed."""

import gc
import gzip
import pickle
import shutil
import types

import numpy as np
import pytest

import nextbatch
from nextbatch import DataError
from nextbatch.core.resources import Resources
from nextbatch.storage import archives
from nextbatch.storage.cache import Cache
from nextbatch.storage.locks import Busy

pytestmark = pytest.mark.filterwarnings("ignore:epoch .* has been served")

ROWS = 6000


def table(third=str):
    rng = np.random.default_rng(0)
    values = zip(rng.normal(size=(ROWS, 3)).tolist(), rng.integers(0, 99, ROWS).tolist(), strict=True)
    rows = [f"id{row}x,{a},{b},{c},{third(d)},{row % 3}\n" for row, ((a, b, c), d) in enumerate(values)]
    return "".join(["id,a,b,c,d,y\n", *rows])


@pytest.fixture(autouse=True)
def roomy_disk(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(total=10**12, free=10**12))


@pytest.fixture
def unpacked(monkeypatch):
    """It gains an item each time that a file is unpacked."""
    times, copy = [], archives.copy
    monkeypatch.setattr(archives, "copy", lambda *given: times.append(1) or copy(*given))
    return times


@pytest.fixture
def path(write):
    return write(gzip.compress(table().encode(), 1), "data.csv.gz")


def load(path, **options):
    return nextbatch.load(path, **{"label": "y", "drop": "id", "memory": "20KB"} | options)


def train(path, seed=0, epochs=3, dtype=None, **options):
    """The bytes of all batches of a run."""
    training, validation = load(path, **options).split(0.8, 0.2, seed=seed)
    loader = training.batches(100, seed=0, dtype=dtype)
    batches = [batch for _ in range(epochs) for batch in loader]
    return [array.tobytes() for batch in [*batches, validation[:]] for array in batch]


def entries_of_rows(cache_dir):
    (size,) = [entry.size for entry in Cache(Resources()).entries() if "parsed rows" in entry.name]
    return [file for file in cache_dir.rglob("*") if 0 <= size - file.stat().st_size < 2000]


def holds_text():
    gc.collect()
    return any(entry.size >= len(table()) for entry in Cache(Resources()).entries())


@pytest.mark.parametrize(
    ("third", "encoding", "options"),
    [
        (str, "utf-8", {}),
        (str, "utf-8", {"scale": "standard"}),
        (str, "utf-8", {"scale": "minmax", "label": "a", "skipfooter": 2}),
        (str, "utf-16", {"scale": "standard"}),
        ("${}".format, "utf-8", {"scale": "standard", "na_values": "$5", "missing": "mean"}),
        ("w{}x".format, "utf-8", {"one_hot": True}),
    ],
)
def test_later_runs_need_no_text(third, encoding, options, write, tmp_path, unpacked):
    plain = write(table(third))
    path = write(gzip.compress(table(third).encode(encoding), 1), "data.csv.gz")
    expected = [train(plain, seed, cache_dir=tmp_path / "other", **options) for seed in (0, 1)]
    assert train(path, **options) == expected[0]
    assert not holds_text()
    assert [train(path, seed, **options) for seed in (0, 1)] == expected
    assert len(unpacked) == 1


def test_a_single_pass_keeps_the_text(path):
    train(path, epochs=1)
    assert holds_text()


def test_it_is_unpacked_again_for_what_the_rows_lack(path, write, tmp_path, unpacked):
    plain = write(table())
    needs = {
        "a dropped column": lambda path: load(path).column("id").tolist(),
        "a row's line": lambda path: load(path)._latest_encoder.samples.where(5000).split(",")[-1],
        "another dtype": lambda path: load(path).arrays(dtype="float64")[0].tobytes(),
        "a pickle": lambda path: pickle.loads(pickle.dumps(load(path))).column("b").tolist(),
    }
    for need in needs.values():
        train(path)
        assert not holds_text()
        unpacked.clear()
        assert need(path) == need(plain)
        assert len(unpacked) == 1


def test_damaged_rows_are_repaired_from_the_text(path, cache_dir, unpacked):
    expected = train(path)
    (rows,) = entries_of_rows(cache_dir)
    with rows.open("r+b") as file:
        file.seek(20_000)
        file.write(bytes(5000))
    assert train(path) == train(path) == expected
    assert len(unpacked) == 2
    assert not holds_text()


def test_a_program_that_needs_the_text_in_each_run_keeps_it(path, unpacked):
    train(path)
    for _ in range(3):
        data = load(path)
        data.arrays(dtype="float64")
        list(data.batches(100))
        del data
        assert holds_text()
    assert len(unpacked) == 2


def test_rows_that_have_no_packed_form_keep_the_text(write, unpacked):
    path = write(gzip.compress(table(lambda value: value or "-0.0").encode(), 1), "data.csv.gz")
    assert train(path) == train(path)
    assert len(unpacked) == 1


def test_text_that_another_dataset_reads_stays_until_it_is_done(path, unpacked):
    other = load(path, memory="1GB")
    train(path)
    assert other.column("id")[-1] == f"id{ROWS - 1}x"
    assert len(unpacked) == 1
    del other
    gc.collect()
    train(path)
    assert not holds_text()


def test_a_file_that_changed_is_not_unpacked_in_place_of_the_old_one(path, write):
    train(path)
    data = load(path)
    write(gzip.compress(table().replace("id", "no").encode(), 1), "data.csv.gz")
    with pytest.raises(DataError, match="changed since it was loaded"):
        data.column("id")


@pytest.mark.parametrize("given", ["a list", "a pattern"])
def test_a_file_that_another_process_unpacks_is_put_off(given, write, tmp_path, monkeypatch):
    paths = [write(gzip.compress(b"a,b\n%d,1\n" % number), f"{number}.csv.gz") for number in range(3)]
    order, unpack = [], archives.unpack

    def first_is_busy(file, resources, is_one_document, wait):
        if file.name.endswith("0.csv.gz") and not wait:
            raise Busy
        order.append(file.name)
        return unpack(file, resources, is_one_document, wait)

    monkeypatch.setattr(archives, "unpack", first_is_busy)
    x, _ = nextbatch.load(paths if given == "a list" else tmp_path / "*.gz")[:]
    assert x[:, 0].tolist() == [0, 1, 2]
    assert order == [str(paths[number]) for number in (1, 2, 0)]
