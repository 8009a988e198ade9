"""What was stored under release 0.1.0, for cells that are now read otherwise.

Run as a script with that release on the path, this file writes the cases that are not yet pinned to the
path that it is given.
"""

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nextbatch

STORED = Path(__file__).resolve().parents[1] / "stored"
PINNED = [STORED / "cells-1.json", STORED / "cells-bins-1.json"]
LEVELS = pd.Categorical(["low", "high", "medium", "low"], ["low", "medium", "high"], ordered=True)
MASKED = pd.Series(list(np.ma.masked_equal([[1.0], [-9.0], [3.0], [4.0]], -9)), dtype=object)
GOES_ON, BY_OPTION, NO_STEP, OTHER_DTYPE = "goes on", "by option", "no step", "other dtype"
# The form, the columns, the options of `load`, and what becomes of a state: one of the above, or how the
# step that it names changes the column "c".
CASES = {
    "months": ("csv", {"c": ["Jan 2012", "Feb 2012", "Mar 2012", "Apr 2012"]}, {}, BY_OPTION),
    "times and units": ("csv", {"c": ["9:00", "10:30"] * 2, "d": ["5 kg", "10 kg"] * 2}, {}, BY_OPTION),
    "times in a table": ("frame", {"c": ["9:00", "10:30"] * 2, "d": [1, 2] * 2}, {"text": "d"}, BY_OPTION),
    "times in the cache": ("parquet", {"c": ["9:00", "10:30"] * 2}, {"memory": 1}, BY_OPTION),
    "numbers in odd padding": ("csv", {"c": ["\u00a01", "\u00a02"] * 2}, {}, BY_OPTION),
    "lists in a table": ("frame", {"c": ["1;2", "3;4"] * 2}, {}, BY_OPTION),
    "lists as before": ("frame", {"c": ["[1, 2]", "[3, 4]"] * 2}, {}, GOES_ON),
    "ordered": ("frame", {"c": LEVELS}, {}, BY_OPTION),
    "unordered": ("parquet", {"c": LEVELS.as_unordered()}, {}, GOES_ON),
    "categorical numbers": ("frame", {"c": pd.Categorical([10, 2] * 2)}, {}, lambda c: c.astype("int64")),
    "categorical digits": ("frame", {"c": pd.Categorical(["02", "10"] * 2)}, {}, lambda c: c.astype(str)),
    "periods": ("frame", {"c": pd.period_range("2012-01", periods=4, freq="M")}, {}, BY_OPTION),
    "periods in a file": (
        "parquet",
        {"c": pd.period_range("2012-01", periods=4, freq="M")},
        {},
        lambda c: c.astype("int64"),
    ),
    "index": ("csv", {"__index_level_0__": [5, 3, 8, 1]}, {}, BY_OPTION),
    "index in a table": ("frame", {"__index_level_0__": [5, 3, 8, 1]}, {}, BY_OPTION),
    "mixed marks": ("frame", {"c": ["2.500", "1"] * 2, "d": ["1.234,5", "a"] * 2}, {}, BY_OPTION),
    "missing by value": ("frame", {"c": ["-999.0", "1"] * 2}, {"na_values": -999}, BY_OPTION),
    "ids with a point": ("csv", {"c": ["1.0", "2.0"] * 2}, {"text": "c"}, GOES_ON),
    "twin ids": ("csv", {"c": ["1.0", "1"] * 2}, {"text": "c"}, NO_STEP),
    "hashed ids": ("csv", {"c": ["1.0", "2.0"] * 2}, {"hash": {"c": 1000}}, NO_STEP),
    "hashed ids in the cache": (
        "parquet",
        {"c": ["1.0", "2"] * 2},
        {"hash": {"c": 99}, "memory": 1},
        NO_STEP,
    ),
    "hashed words": ("csv", {"c": ["a", "b c"] * 2}, {"hash": {"c": 1000}}, GOES_ON),
    "phones": ("csv", {"c": ["020 7946 0100", "020 7946 0101"] * 2}, {}, NO_STEP),
    "bins": ("csv", {"c": ["(0, 10]", "(10, 20]"] * 2}, {}, NO_STEP),
    "bins in a table": ("frame", {"c": ["(0, 10]", "(10, 20]"] * 2}, {}, GOES_ON),
    "decades": ("csv", {"c": ["1970s", "1980s"] * 2}, {}, GOES_ON),
    "ctime": ("csv", {"c": ["Wed Oct 10 20:19:24 2018", "Thu Oct 11 08:00:01 2018"] * 2}, {}, BY_OPTION),
    "merged floats": ("csv", {"c": 1_700_000_000.25 + np.arange(4)}, {}, OTHER_DTYPE),
    "large floats": ("csv", {"c": 1_700_000_000.25 * np.arange(4)}, {}, GOES_ON),
    "integer beside fractions": ("frame", {"c": ["0.5", "16777217"] * 2}, {}, OTHER_DTYPE),
    "masks": ("frame", {"c": MASKED}, {}, lambda c: c.map(np.ma.getdata)),
}
MISREAD = {"masks"}


def load(case, convert=None, **options):
    form, columns, _, _ = CASES[case]
    frame = pd.DataFrame({**columns, "n": range(4)})
    if convert:
        frame["c"] = convert(frame["c"])
    if form == "csv":
        frame.to_csv("a.csv", index=False, lineterminator="\n")
    if form == "parquet":
        frame.to_parquet("a.parquet")
    return nextbatch.load(frame if form == "frame" else f"a.{form}", **options)


def rows(x):
    return [x.dtype.name, np.nan_to_num(x, nan=-1).tolist()]


def resumed(data, state, **options):
    loader = data.batches(4, shuffle=False, **options)
    loader.load_state_dict(state)
    return rows(next(iter(loader))[0])


def pinned_cases():
    files = [json.loads(path.read_text()) for path in PINNED if path.exists()]
    return {case: entry for entries in files for case, entry in entries.items()}


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pinned_cases()


@pytest.mark.filterwarnings("ignore:.*rounds integers")
@pytest.mark.parametrize("case", sorted(CASES.keys() - MISREAD))
def test_a_released_recipe_gives_the_same_values(pinned, case):
    Path("recipe.json").write_text(json.dumps(pinned[case]["recipe"]))
    assert rows(load(case, like="recipe.json")[:][0]) == pinned[case]["rows"]


@pytest.mark.parametrize("case", CASES)
def test_a_released_state_goes_on_after_the_step_that_is_named(pinned, case):
    _, _, options, outcome = CASES[case]
    state, expected = pinned[case]["state"], pinned[case]["rows"]
    if outcome == GOES_ON:
        assert resumed(load(case, **options), state) == expected
        return
    with pytest.raises(nextbatch.DataError, match="since this state was saved") as caught:
        resumed(load(case, **options), state)
    fix = caught.value.fix
    assert ("no option" in fix) == (outcome == NO_STEP)
    if outcome == BY_OPTION:
        assert resumed(load(case, **options | fix.options[0]), state) == expected
    elif outcome == OTHER_DTYPE:
        assert f'dtype="{expected[0]}"' in fix
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "float32 rounds")
            assert resumed(load(case, **options), state, dtype=expected[0]) == expected
    elif outcome != NO_STEP:
        assert resumed(load(case, outcome, **options), state) == expected


def test_next_batch_goes_on_only_with_the_old_dtype(pinned):
    data = load("merged floats")
    data.load_state_dict(pinned["merged floats"]["state"])
    with pytest.raises(nextbatch.DataError, match='dtype="float32"'):
        data.next_batch(4)
    assert rows(data.next_batch(4, dtype="float32")[0]) == pinned["merged floats"]["rows"]


def test_a_state_is_refused_where_unseen_cells_now_find_their_category(pinned):
    Path("recipe.json").write_text(json.dumps(pinned["ids with a point"]["recipe"]))
    for cells, is_refused in [(["1.0", "7"] * 2, False), (["1", "7"] * 2, True)]:
        loader = load("ids with a point", lambda _, own=cells: own, like="recipe.json").batches(4)
        state = loader.state_dict() | {"version": 1}  # the two formats have the same fields
        if is_refused:
            with pytest.raises(nextbatch.DataError, match="find their categories"):
                loader.load_state_dict(state)
        else:
            loader.load_state_dict(state)


def pin(path):
    entries = {}
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for case, (_, _, options, _) in CASES.items():
            if case in pinned_cases():
                continue
            data = load(case, cache_dir=folder, **options)
            data.recipe.save("recipe.json")
            entries[case] = {
                "recipe": json.loads(Path("recipe.json").read_text()),
                "state": data.batches(4, shuffle=False).state_dict(),
                "rows": rows(data[:][0]),
            }
    lines = [f"{json.dumps(case)}: {json.dumps(entry)}" for case, entry in entries.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    pin(Path(sys.argv[1]).resolve())
