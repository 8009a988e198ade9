"""States and ranks."""

import json
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import ROUTES, ids, load_route, write_numbered

import nextbatch
from nextbatch import DataError

pytestmark = pytest.mark.filterwarnings("ignore:epoch .* has been served")

KINDS = {
    "plain": lambda data, **options: data.batches(len(data) // 7, **options),
    "drop_last": lambda data, **options: data.batches(len(data) // 7, drop_last=True, **options),
    "part": lambda data, **options: data.split(0.8, 0.2)[0].batches(len(data) // 7, **options),
    "balanced": lambda data, **options: data.batches(len(data) // 7, balance=True, **options),
    "windows": lambda data, **options: data.windows(4).batches(
        len(data) // 7, transform=lambda x, y: (x[:, 0], y), **options
    ),
}


def stored(loader):
    return json.loads(json.dumps(loader.state_dict()))


def listed(batches):
    return [ids([batch]) for batch in batches]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("route", ROUTES)
def test_resuming_at_every_step_replays_nothing(route, kind, tmp_path):
    data = load_route(route, tmp_path)
    loader = KINDS[kind](data)
    states, batches = [stored(loader)], []
    for batch in loader:
        states.append(stored(loader))
        batches += listed([batch])
    next_epoch = listed(loader)
    for taken, state in enumerate(states):
        resumed = KINDS[kind](data)
        resumed.load_state_dict(state)
        if taken == len(batches):
            assert listed(resumed) == next_epoch
            continue
        assert listed(islice(resumed, 1)) == batches[taken : taken + 1]
        again = KINDS[kind](data)
        again.load_state_dict(stored(resumed))
        rest = listed(again) if taken + 1 < len(batches) else []
        assert (rest, listed(again)) == (batches[taken + 1 :], next_epoch)


@pytest.mark.parametrize("route", ROUTES)
def test_next_batch_resumes(route, tmp_path):
    data, resumed = load_route(route, tmp_path), load_route(route, tmp_path)
    resumed.load_state_dict(stored(data))
    data.next_batch(len(data) + 5)
    resumed.load_state_dict(stored(data))
    assert resumed.epochs_completed == 1
    assert ids([resumed.next_batch(len(data))]) == ids([data.next_batch(len(data))])


def test_a_state_follows_the_content_and_not_the_path(tmp_path):
    write_numbered(tmp_path / "a.csv", 100, labels=np.arange(100) % 2)
    shutil.copy(tmp_path / "a.csv", tmp_path / "b.csv")
    (tmp_path / "c.csv").write_text((tmp_path / "a.csv").read_text().replace("\n50,", "\n51,"))
    data = nextbatch.load(tmp_path / "a.csv", label="y")
    loader = data.batches(10, seed=1)
    next(iter(loader))
    state = stored(loader)
    assert len(json.dumps(state)) < 600
    moved = nextbatch.load(tmp_path / "b.csv", label="y").batches(7)
    moved.load_state_dict(state)
    assert ids(moved) == ids(data.batches(10, seed=1))[10:]
    for other, words in [
        (nextbatch.load(tmp_path / "c.csv", label="y").batches(10), "content"),
        (nextbatch.load(tmp_path / "a.csv", label="y", drop="c1").batches(10), "feature columns"),
        (nextbatch.load(tmp_path / "a.csv", label="y", scale="minmax").batches(10), "scale="),
        (data.split(0.5, 0.5)[0].batches(10), "split"),
        (data.batches(10, seed=2), "seed="),
        (data.batches(10, shuffle=False), "shuffle="),
        (data.batches(10, balance=True), "balance="),
    ]:
        with pytest.raises(DataError, match=words):
            other.load_state_dict(state)
    for damaged, words in [
        ({}, "not a loader"),
        (state | {"version": 9}, "upgrade"),
        (state | {"epoch": "1"}, "damaged"),
    ]:
        with pytest.raises(DataError, match=words):
            loader.load_state_dict(damaged)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("route", ["arrays", "blocks"])
def test_a_state_of_format_1_still_resumes(route, kind, tmp_path):
    saved = json.loads((Path(__file__).parents[1] / "stored" / "states-1.json").read_text())[
        f"{route}, {kind}"
    ]
    loader = KINDS[kind](load_route(route, tmp_path))
    loader.load_state_dict(saved["state"])
    assert ids(loader)[:5] == saved["next rows"]


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("route", ROUTES)
def test_ranks_see_each_row_once_also_across_a_change_of_world_size(route, shuffle, tmp_path):
    data = load_route(route, tmp_path)

    def ranks(world):
        return [data.batches(11, seed=0, shuffle=shuffle, shard=(rank, world)) for rank in range(world)]

    before = ranks(4)
    seen = [row for loader in before for row in ids(islice(loader, 3))]
    assert all(stored(loader) == stored(before[0]) for loader in before)
    assert sorted(seen) == sorted(ids(data.batches(11, seed=0, shuffle=shuffle))[: 4 * 11 * 3])
    steps = set()
    for loader in ranks(5):
        loader.load_state_dict(stored(before[0]))
        batches = listed(loader)
        assert all(1 <= len(batch) <= 11 for batch in batches)
        steps.add(len(batches))
        seen += [row for batch in batches for row in batch]
    assert len(steps) == 1
    assert sorted(seen) == list(range(len(data)))


def test_next_batch_shares_rows_between_ranks(tmp_path):
    taken = [load_route("kept", tmp_path).next_batch(1000, seed=0, shard=(rank, 3)) for rank in range(3)]
    assert sorted(ids(taken)) == sorted(list(range(1000)) * 3)


@pytest.mark.parametrize(("columns", "rows"), [(8, 200_000), (1000, 1500)])
def test_a_rank_reads_little_more_than_its_share(tmp_path, columns, rows, monkeypatch):
    monkeypatch.setenv("NEXTBATCH_CACHE_GB", "0")  # so that each epoch reads the text
    write_numbered(path := tmp_path / "big.csv", rows, columns)
    data = nextbatch.load(path, memory=path.stat().st_size // 10)
    data[0]
    for world in (2, 4, 8):
        for shuffle in (True, False):
            before = psutil.Process().io_counters().read_chars
            assert len(ids(data.batches(64, seed=0, shuffle=shuffle, shard=(1, world)))) in (
                rows // world,
                rows // world + 1,
            )
            read = psutil.Process().io_counters().read_chars - before
            assert 0.9 < read / (path.stat().st_size / world) < 1.5


def test_a_state_knows_its_windows_and_the_recipe_that_it_was_read_with():
    x = np.arange(40.0)[:, None]
    data, recipes = nextbatch.load(x), [nextbatch.load(x * factor, scale="minmax") for factor in (1, 2)]
    for one, other, words in [
        (*(data.windows(3, group=x[:, 0] >= cut) for cut in (10, 20)), "windows="),
        (*(nextbatch.load(x, like=recipe) for recipe in recipes), "like="),
    ]:
        with pytest.raises(DataError, match=words):
            other.batches(4).load_state_dict(one.batches(4).state_dict())


def test_next_batch_without_a_seed_takes_one_state_after_another(tmp_path):
    resumed = load_route("arrays", tmp_path)
    for data in (load_route("arrays", tmp_path), load_route("arrays", tmp_path)):
        data.next_batch(5)
        resumed.load_state_dict(stored(data))
        assert ids([resumed.next_batch(5)]) == ids([data.next_batch(5)])
