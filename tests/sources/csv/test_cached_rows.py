"""Parsed rows beyond `memory` are kept in the cache, and give the very batches that parsing gives."""

import errno
import gc
import gzip
import os
import pickle
import shutil
import sys
from collections import namedtuple

import numpy as np
import pytest
from support import run_python

import nextbatch
from nextbatch.cli import main
from nextbatch.sources.csv import cached_rows
from nextbatch.sources.csv.csv_source import CsvSource
from nextbatch.storage.shared_file import SharedFile

pytestmark = pytest.mark.filterwarnings("ignore:epoch .* has been served")

ROWS = 4000
Usage = namedtuple("Usage", "total used free")


def spelt(values, form="{}"):
    return [form.format(value) for value in values.tolist()]


def with_gaps(cells):
    return ["" if row % 7 == 3 else cell for row, cell in enumerate(cells)]


def columns_of(kind, rng, rows=ROWS):
    def whole(low, high):
        return spelt(np.append([low, high], rng.integers(low, high, rows - 2)))

    limits = [(0, 255), (-128, 127), (0, 65_535), (-32_768, 32_767), (0, 256), (-129, 0), (-(2**24), 2**24)]
    if kind == "narrow integers":
        return [whole(*pair) for pair in limits]
    if kind == "wide integers":  # long runs of one form, and then forms that take turns
        runs = [(0, 9)] * 100 + [(-(2**31), 2**31 - 1)] * 45 + [(0, 999)] * 33
        return [whole(*pair) for pair in runs + limits * 50]
    if kind == "long integers":
        return [whole(-(2**62), 2**62), whole(0, 2**40), whole(0, 9), spelt(2**60 * rng.integers(1, 4, rows))]
    floats = [spelt(rng.normal(size=rows)) for _ in range(9)]
    if kind == "floats":
        return floats
    words = spelt(rng.integers(0, 300, rows), "w{}x")
    lists = spelt(rng.integers(0, 5, rows), '"[{0}, 1.5, -{0}.25]"')
    rare_minus_zero = ["-0.0" if row % 50 == 9 else cell for row, cell in enumerate(whole(-5, 5))]
    prices = spelt(rng.integers(0, 9999, rows) / 100, "${:.2f}")
    return [
        floats[0],
        with_gaps(floats[1]),
        with_gaps(whole(0, 2**24)),
        words,
        lists,
        rare_minus_zero,
        prices,
    ]


def table(kind, seed=0, rows=ROWS):
    rng = np.random.default_rng(seed)
    columns = [*columns_of(kind, rng, rows), rng.choice(["no", "yes"], rows).tolist()]
    header = [*(f"c{number}x" for number in range(len(columns) - 1)), "y"]
    return "".join(",".join(cells) + "\n" for cells in [header, *zip(*columns, strict=True)])


def load(path, **options):
    return nextbatch.load(path, label="y", memory="10KB", **options)


def epoch_of(loader):
    return [(array.dtype, array.shape, array.tobytes()) for batch in loader for array in batch]


def entries(cache_dir):
    records = [path for path in cache_dir.rglob("*.record") if b"parsed rows" in path.read_bytes()]
    return [path.with_suffix(".data") for path in records]


@pytest.fixture(autouse=True)
def roomy_disk(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: Usage(10**12, 0, 10**12))


@pytest.fixture(params=[1, 0.5, 0], ids=["mapped", "half mapped", "read"])
def either_way(request, monkeypatch):
    """A small file of parsed rows is mapped, a larger one in part, and a very large one is read."""
    monkeypatch.setattr(cached_rows, "bytes_to_map", lambda size, _: int(size * request.param))


@pytest.fixture
def parsed(monkeypatch):
    """Runs something, and counts the rows that were parsed for it."""
    counts, parse = [], CsvSource._reader
    monkeypatch.setattr(
        CsvSource, "_reader", lambda self, rows, *more: counts.append(len(rows)) or parse(self, rows, *more)
    )

    def parsed(run):
        counts.clear()
        run()
        return sum(counts)

    return parsed


@pytest.fixture
def uncached(monkeypatch):
    """The epochs of a loader that may keep nothing in the cache."""

    def uncached(make_loader, count):
        with monkeypatch.context() as patch:
            patch.setattr(CsvSource, "use_cache", lambda *_: None)
            loader = make_loader()
            return [epoch_of(loader) for _ in range(count)]

    return uncached


@pytest.mark.parametrize(
    ("kind", "options", "dtype"),
    [
        *[
            (kind, {}, None)
            for kind in ("narrow integers", "wide integers", "long integers", "floats", "mixed")
        ],
        *[(kind, {"scale": "standard"}, None) for kind in ("wide integers", "long integers", "floats")],
        ("narrow integers", {}, "int32"),
        ("narrow integers", {"features": ["c1x", "c0x"]}, "int16"),
        ("narrow integers", {"scale": 1000}, "float16"),
        ("wide integers", {}, "float64"),
        ("floats", {}, "float64"),
        ("floats", {"features": ["c3x", "c1x", "c2x"]}, None),
        ("mixed", {"missing": "mean", "scale": "minmax", "one_hot": True}, None),
        ("mixed", {"missing": 0, "hash": {"c3x": 1000}}, None),
        ("mixed", {"missing": "drop"}, "float64"),
    ],
)
@pytest.mark.usefixtures("either_way")
def test_batches_and_states_are_bit_equal(kind, options, dtype, write, uncached, parsed, cache_dir):
    path = write(table(kind))

    def make_loader():
        return load(path, **options).batches(64, seed=1, dtype=dtype)

    expected, loader = uncached(make_loader, 4), make_loader()
    assert not entries(cache_dir)
    assert [epoch_of(loader) for _ in range(4)] == expected
    assert len(entries(cache_dir)) == 1
    # An integer has no -0.0, so rows with one are parsed each time.
    assert parsed(lambda: list(loader)) <= (ROWS // 50 if kind == "mixed" else 0)

    loader.epoch = 2
    next(iter(loader))
    (rest,) = uncached(lambda: restored(make_loader(), loader.state_dict()), 1)
    assert rest == expected[2][2:]


def restored(loader, state):
    loader.load_state_dict(state)
    return loader


@pytest.mark.parametrize(
    ("kind", "options", "row_bytes"),
    [
        ("narrow integers", {}, 1 + 1 + 2 + 2 + 2 + 2 + 4 + 1),
        ("floats", {}, 9 * 4 + 1),
        ("floats", {"scale": "standard"}, 9 * 8 + 1),
    ],
)
def test_each_column_takes_its_narrowest_form(kind, options, row_bytes, write, cache_dir):
    loader = load(write(table(kind)), **options).batches(500)
    for _ in range(2):
        list(loader)
    (entry,) = entries(cache_dir)
    assert (
        row_bytes + 4 <= (entry.stat().st_size - 4096) // ROWS < row_bytes + 8
    )  # with the check, and padding


def test_a_single_pass_writes_nothing(write, cache_dir, parsed):
    data = load(write(table("floats")))
    assert parsed(lambda: [list(part.batches(100)) for part in data.split(0.5, 0.5, stratify=False)]) == ROWS
    other = load(write(table("floats")))
    for _ in range(ROWS // 100):
        other.next_batch(100)
    assert not entries(cache_dir)
    assert "cache" not in repr(other)


@pytest.mark.parametrize("way", ["next_batch", "a new loader each epoch", "windows", "folders", "gz"])
@pytest.mark.usefixtures("either_way")
def test_every_kind_of_loop_gets_it(way, write, tmp_path, parsed, uncached):
    path = write(table("floats"))
    if way == "gz":
        path = write(gzip.compress(path.read_bytes()), "data.csv.gz")
    if way == "folders":
        path = tmp_path / "parts"
        for year in (2020, 2021):
            (path / f"year={year}").mkdir(parents=True)
            (path / f"year={year}" / "a.csv").write_text(table("floats", year))

    class Loop:
        def __init__(self):
            self.data, self.epoch = load(path).windows(3) if way == "windows" else load(path), 0

        def __iter__(self):
            self.epoch += 1
            if way == "next_batch":
                return (self.data.next_batch(100, seed=0) for _ in range(ROWS // 100))
            return iter(self.data.batches(100, seed=0, epoch=self.epoch))

    expected, loop = uncached(Loop, 9), Loop()
    assert [epoch_of(loop) for _ in range(9)] == expected
    assert parsed(lambda: list(loop)) == 0


@pytest.fixture
def filled(write, cache_dir):
    """A file whose rows are all in the cache, the loader that put them there, and the entry."""
    path = write(table("wide integers", rows=400))
    loader = load(path).batches(50, seed=0)
    for _ in range(2):
        list(loader)
    (entry,) = entries(cache_dir)
    return path, loader, entry


def test_jobs_that_never_ran_leave_no_gaps(write, parsed):
    data = load(write(table("wide integers", rows=400)))
    loader = data.batches(50)
    list(loader)
    collator = loader._epochs.collator
    collator.encoder.reader(collator.fit.dtypes).fetch(np.arange(10), np.empty)  # as `break` leaves one
    list(loader)
    assert parsed(lambda: list(loader)) == 0


def test_later_loads_parts_ranks_and_pickles_share_it(filled, parsed, cache_dir):
    path, loader, _ = filled
    data = load(path)
    loaders = [data.batches(50), data.batches(50, seed=0, shard=(1, 2)), pickle.loads(pickle.dumps(loader))]
    loaders += [part.batches(50) for pair in data.folds(2) for part in pair]
    loaders += [train.batches(50) for train, _ in load(path, scale="standard").folds(3)]
    assert [parsed(lambda each=each: list(each)) for each in loaders] == [0] * len(loaders)
    assert len(entries(cache_dir)) == 1


def test_repr_and_the_command_show_it(filled, capsys):
    path, _, entry = filled
    size = f"{entry.stat().st_size / 1000:.0f} KB"
    assert f"{size} of parsed rows".lower() in repr(load(path)).lower()
    assert main(["cache"]) == 0
    assert "data.csv (parsed rows) (in use)" in capsys.readouterr().out


def test_other_content_or_options_do_not_get_it(filled, write, uncached):
    path, _, _ = filled
    for options in ({"na_values": ["5"], "missing": 0}, {"drop": ["c0x"]}, {"text": ["c0x"]}, {}):
        if not options:
            write(path.read_text().replace("\n0,0,", "\n1,0,", 1))

        def make_loader(options=options):
            return load(path, **options).batches(50, seed=0)

        assert [epoch_of(make_loader())] == uncached(make_loader, 1)


def flip(entry):
    with entry.open("r+b") as file:
        for offset in (5000, 100_000, entry.stat().st_size - 100):
            file.seek(offset)
            byte = file.read(1)[0]
            file.seek(offset)
            file.write(bytes([byte ^ 16]))


def overwrite(entry, start, content):
    with entry.open("r+b") as file:
        file.seek(start)
        file.write(content)


def in_pairs_of_words(change):
    """A plain sum would miss these changes."""

    def damage(entry):
        words = np.frombuffer(entry.read_bytes()[8192:16_192], np.uint32).reshape(-1, 2)
        overwrite(entry, 8192, change(words).tobytes())

    return damage


DAMAGE = {
    "flipped bits": flip,
    "swapped words": in_pairs_of_words(lambda words: words[:, ::-1]),
    "flipped top bits": in_pairs_of_words(lambda words: words ^ np.uint32(1 << 31)),
    "lost pages": lambda entry: overwrite(entry, 8192, bytes(40_000)),
    "noise": lambda entry: overwrite(entry, 0, os.urandom(entry.stat().st_size)),
    "misplaced pages": lambda entry: overwrite(entry, 4096, entry.read_bytes()[8192:]),
    "cut short": lambda entry: os.truncate(entry, 10_000),
    "deleted": lambda entry: shutil.rmtree(entry.parent),
}


@pytest.mark.skipif(sys.platform == "win32", reason="a mapped file cannot be cut or deleted there")
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.usefixtures("either_way")
def test_damage_changes_no_batch_and_is_repaired(damage, filled, uncached, parsed):
    path, loader, entry = filled
    expected = uncached(lambda: load(path).batches(50, seed=0), 4)
    DAMAGE[damage](entry)
    assert epoch_of(loader) == expected[2]
    later = load(path).batches(50, seed=0)
    assert [epoch_of(later) for _ in range(4)] == expected
    assert parsed(lambda: list(later)) == 0


def test_what_a_killed_process_wrote_is_used_and_finished(write, uncached, parsed, cache_dir):
    path = write(table("wide integers", rows=400))
    code = """
        import os, shutil, sys, types, nextbatch
        from nextbatch.storage.shared_file import SharedFile

        shutil.disk_usage = lambda _: types.SimpleNamespace(total=10**12, free=10**12)
        write, written = SharedFile.write, []

        def write_and_die(file, parts):
            written.append(parts)
            if len(written) > 50:
                (offset, rows), mark = parts
                write(file, [mark, (offset, rows[: len(rows) // 2])])  # as after a power cut
                os._exit(0)
            write(file, parts)

        SharedFile.write = write_and_die
        loader = nextbatch.load(sys.argv[1], label="y", memory="10KB", threads=1).batches(50)
        list(loader), list(loader)
        sys.exit("it should have died")
    """
    run_python(code, path)
    expected, loader, found = (
        uncached(lambda: load(path).batches(50, seed=0), 3),
        load(path).batches(50, seed=0),
        [],
    )
    counts = [parsed(lambda: found.append(epoch_of(loader))) for _ in range(3)]
    assert found == expected
    assert 150 < counts[0] < 250
    assert counts[2] == 0
    assert len(entries(cache_dir)) == 1


@pytest.mark.parametrize("shortage", ["the cap", "a tenth of the disk", "a disk that fills", "no folder"])
def test_without_room_the_file_is_parsed_again(shortage, write, monkeypatch, uncached, parsed, cache_dir):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path, options = write(table("floats")), {}
    if shortage == "the cap":
        monkeypatch.setenv("NEXTBATCH_CACHE_GB", "0.0001")
    elif shortage == "a tenth of the disk":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: Usage(10**9, 0, 10**8 + 10**5))
    elif shortage == "a disk that fills":
        monkeypatch.setattr(SharedFile, "write", full_disk)
    else:
        options["cache_dir"] = path / "below a file"
    expected = uncached(lambda: load(path, **options).batches(100, seed=0), 3)
    loader = load(path, **options).batches(100, seed=0)
    assert [epoch_of(loader) for _ in range(3)] == expected
    assert parsed(lambda: list(loader)) == ROWS
    assert shortage == "a disk that fills" or not entries(cache_dir)


def test_ranks_fill_it_together_and_none_parses_much_more_than_its_share(write, parsed):
    path, world = write(table("wide integers", rows=800)), 4
    loaders = [load(path).batches(20, seed=0, shard=(rank, world)) for rank in range(world)]
    epochs = [[parsed(lambda each=each: list(each)) for each in loaders] for _ in range(6)]
    assert max(map(max, epochs)) <= 1.5 * 800 / world
    assert epochs[0] == [200] * world
    assert epochs[-1] == [0] * world


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("persistent", [False, True])
def test_dataloader_workers_write_it_in_the_second_epoch(persistent, write, parsed, cache_dir):
    pytest.importorskip("torch")
    path = write(table("floats"))
    loader = load(path).batches(100).to_torch(num_workers=2, persistent_workers=persistent)
    list(loader)
    assert not entries(cache_dir)
    list(loader)
    later = load(path).batches(100)
    assert parsed(lambda: list(later)) == 0


def test_it_is_let_go_with_its_dataset(write, cache_dir):
    loader = load(write(table("floats"))).batches(500)
    for _ in range(2):
        list(loader)
    assert main(["cache", "clear"]) == 0
    assert entries(cache_dir)
    del loader
    gc.collect()
    assert main(["cache", "clear"]) == 0
    assert not entries(cache_dir)
