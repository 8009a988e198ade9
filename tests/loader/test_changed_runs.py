"""A state that is restored on other ranks, or over the same text read in another way."""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from support import ids

import nextbatch

pytestmark = pytest.mark.filterwarnings("ignore:epoch .* has been served")


def state_after(loader, steps):
    list(islice(loader, steps))
    return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize(("size", "world"), [(1, 4), (2, 8), (10, 3), (10, 16)])
def test_a_state_resumes_on_more_ranks_from_any_position(size, world, shuffle):
    data, options = nextbatch.load(np.arange(48)[:, None]), {"seed": 0, "shuffle": shuffle}
    order = ids(data.batches(48, **options))
    for position in range(1, 48):
        state = state_after(data.batches(1, epoch=0, **options), position)
        ranks = [data.batches(size, shard=(rank, world), **options) for rank in range(world)]
        for loader in ranks:
            loader.load_state_dict(state)
        rests = [list(loader) for loader in ranks]
        assert len({len(rest) for rest in rests}) == 1
        assert all(1 <= len(x) <= size for rest in rests for x, _ in rest)
        served = [row for rest in rests for row in ids(rest)]
        repeated = len(served) - (48 - position)
        assert sorted(served) == sorted(order[position - repeated :])
        goes_round = position % world == 0 if size == 1 else 48 - position >= world
        assert repeated == 0 if goes_round else 0 < repeated < world
        assert {loader.epoch for loader in ranks} == {1}


def test_with_drop_last_rows_that_do_not_go_round_are_left_out():
    data = nextbatch.load(np.arange(48)[:, None])
    resumed = data.batches(2, seed=0, shard=(0, 8), drop_last=True)
    resumed.load_state_dict(state_after(data.batches(5, seed=0), 9))
    assert resumed.epoch == 1
    assert len(list(resumed)) == 3


def numbers(**odd_rows):
    """Rising numbers, with other cells in a few rows that no sample takes."""
    cells = [odd_rows.get(f"row{row}", row + 5) for row in range(1000)]
    return "a;b\n-5;0\n" + "".join(f"{cell};1\n" for cell in cells)


DATES = "a,b\n" + "".join(f"{day:02}/{month:02}/2020,1\n" for day in range(1, 13) for month in range(1, 13))
OTHER_VALUES = {
    "a marker": (numbers(row3=-1), {}, {"na_values": ["-1"]}),
    "another marker, as often": (numbers(row3=-1, row4=-2), {"na_values": ["-1"]}, {"na_values": ["-2"]}),
    "a marker among words": ("a,b\n" + "x,1\ny,1\n" * 100 + "z,1\n", {}, {"na_values": ["z"]}),
    "dayfirst": (DATES, {"dayfirst": True}, {"dayfirst": False}),
    "the marks of numbers": (numbers(row3="1,002"), {"decimal": ","}, {"thousands": ","}),
    "quotes": ('a,b\n"z",1\ny,2\ny,3\n', {"sep": ",", "quotechar": '"'}, {"sep": ",", "quotechar": None}),
}


@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize("case", OTHER_VALUES)
def test_a_state_is_refused_if_an_option_changed_the_values(case, in_folder, write, tmp_path):
    text, one, other = OTHER_VALUES[case]
    (tmp_path / "year=1").mkdir()
    path = write(text, "year=1/a.csv")

    def load(options):
        return nextbatch.load(tmp_path if in_folder else path, **options)

    for saved_with, restored_with in [(one, other), (other, one)]:
        state = state_after(load(saved_with).batches(1), 1)
        load(saved_with).batches(1).load_state_dict(state)
        for restored in (load(restored_with).batches(1), load(restored_with)):
            with pytest.raises(nextbatch.DataError, match="na_values="):
                restored.load_state_dict(state)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"na_values": ["absent"], "sep": ";", "decimal": "."}),
        ({"na_values": ["-1"]}, {"na_values": ["absent", "-1"], "threads": 1}),
        ({"features": "b"}, {"features": "b", "na_values": ["-1"]}),
    ],
)
def test_options_that_change_no_value_leave_a_state_good(one, other, write):
    path = write(numbers(row3=-1))
    resumed = nextbatch.load(path, **other).batches(100)
    resumed.load_state_dict(state_after(nextbatch.load(path, **one).batches(100), 1))
    assert sum(len(x) for x, _ in resumed) == 901


def test_a_state_can_be_saved_once_its_file_is_gone(write):
    path = write(numbers())
    loader = nextbatch.load(path).batches(100)
    next(iter(loader))
    path.unlink()
    state = loader.state_dict()
    resumed = nextbatch.load(write(numbers())).batches(100)
    resumed.load_state_dict(state)
    assert sum(len(x) for x, _ in resumed) == 901


def test_a_released_state_opens_though_it_knows_nothing_of_markers(write):
    saved = json.loads((Path(__file__).parents[1] / "stored" / "markers-1.json").read_text())
    resumed = nextbatch.load(write(numbers(row3=-1)), na_values=["-1"], missing=0).batches(5)
    resumed.load_state_dict(saved["state"])
    assert ids(islice(resumed, 1)) == saved["next rows"]
    other = nextbatch.load(write(numbers(row3=-1)), missing=0).batches(5)
    with pytest.raises(nextbatch.DataError, match="na_values="):
        other.load_state_dict(resumed.state_dict())


@pytest.mark.parametrize("other", [{"pad": -1}, {"pad": 0, "max_length": 2}])
def test_a_state_knows_its_padding(other):
    rows = [[1, 2, 3], [4], [5, 6]]
    state = state_after(nextbatch.load(rows, pad=0).batches(1), 1)
    nextbatch.load(rows, pad=0).batches(1).load_state_dict(state)
    with pytest.raises(nextbatch.DataError, match="pad= or max_length="):
        nextbatch.load(rows, **other).batches(1).load_state_dict(state)
