"""Spaces round a text are no part of it, and what was stored while they were keeps its meaning.

padded-1.json is what this file writes when it is run as a script with the first release on the path.
"""

import csv
import json
import os
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nextbatch

PINNED = Path(__file__).resolve().parents[1] / "stored" / "padded-1.json"
PADDED = [" smith", " clerk", " smith", " baker"]
TWINS = ["clerk", " clerk", "smith ", "clerk "]
# The source's form, its cells, and the options of `load`.
CASES = {
    "padded": ("csv", PADDED, {}),
    "twins": ("csv", TWINS, {}),
    "twins, one-hot": ("csv", TWINS, {"one_hot": ["c"]}),
    "twins as labels": ("csv", ["a", " a", "b ", "b"], {"label": "c"}),
    "twins in a list of labels": ("list", ["a", " a", "b ", "b"], {}),
    "hashed file": ("csv", TWINS, {"hash": {"c": 1000}}),
    "hashed table": ("frame", TWINS, {"hash": {"c": 1000}}),
    "padded table": ("frame", TWINS, {}),
    "line breaks in a table": ("frame", ["a\n", "a", "b\n", "c"], {}),
    "lists as codes": ("frame", ["1;2", "3;4", "1;2", "5;6"], {}),
    "padded marker": ("csv", ["a", "?", " ?", "b"], {"na_values": " ?"}),
    "minus zero": ("frame", ["-0", "NA", "0.5", "-0.0"], {}),
    "integers as text": ("frame", ["1", "", "300", "4"], {}),
    "large integers as text": ("frame", ["1", "2", "3", str(2**60 + 1)], {}),
}
CHANGED = {"twins", "twins, one-hot", "twins as labels", "twins in a list of labels"}
CHANGED |= {"line breaks in a table", "lists as codes", "hashed file"}


def load(form, cells, **options):
    if form == "list":
        return nextbatch.load(np.arange(4.0)[:, None], cells, **options)
    frame = pd.DataFrame({"c": cells, "n": range(4)})
    frame.to_csv("a.csv", index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    return nextbatch.load("a.csv" if form == "csv" else frame, **options)


def bucket(text, buckets):
    return zlib.crc32(text.encode()) % buckets


def rows(batch):
    return [None if part is None else np.nan_to_num(part, nan=-1).tolist() for part in batch]


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return json.loads(PINNED.read_text())


@pytest.mark.parametrize("trained_on", ["csv", "frame"])
@pytest.mark.parametrize("served_from", ["csv", "frame"])
def test_padding_makes_no_category(pinned, trained_on, served_from):
    train = load(trained_on, TWINS)
    assert train.categories == {"c": ["clerk", "smith"]}
    served = load(served_from, ["  smith", "clerk", " ", "smith\t"], like=train)
    assert rows(served[:])[0] == [[1, 0], [0, 1], [-1, 2], [1, 3]]


def test_padding_makes_no_class_in_a_list_of_labels():
    train = load("list", TWINS)
    assert (train.classes, train[:][1].tolist()) == (["clerk", "smith"], [0, 0, 1, 0])
    assert load("list", ["smith", " clerk "] * 2, like=train)[:][1].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("case", CASES)
def test_a_released_recipe_gives_the_same_codes(pinned, case):
    form, cells, _ = CASES[case]
    Path("recipe.json").write_text(json.dumps(pinned[case]["recipe"]))
    assert rows(load(form, cells, like="recipe.json")[:]) == pinned[case]["rows"]


@pytest.mark.parametrize("form", ["csv", "frame"])
def test_a_released_recipe_finds_its_padded_categories_in_trimmed_data(pinned, form):
    Path("recipe.json").write_text(json.dumps(pinned["padded"]["recipe"]))
    served = load(form, [cell.strip() for cell in PADDED], like="recipe.json")
    assert rows(served[:]) == pinned["padded"]["rows"]


def test_a_released_category_of_only_spaces_keeps_its_code(pinned):
    Path("recipe.json").write_text(json.dumps(pinned["padded"]["recipe"]).replace('" baker"', '" "'))
    served = load("csv", [" smith", " clerk", " smith", " "], like="recipe.json")
    assert rows(served[:]) == pinned["padded"]["rows"]


def test_a_file_and_a_table_hash_alike_whatever_the_white_space(pinned):
    spaces = [chr(code) for code in range(0x3001) if chr(code).isspace()]
    cells = [f"{space}é{space}x{space}{space}" for space in spaces] + [
        *spaces,
        "…",
        "à",
        " -7.0",
        "a.0",
        " ?",
    ]
    frame = pd.DataFrame({"c": cells, "n": 0})
    frame.to_csv("a.csv", index=False, quoting=csv.QUOTE_ALL)
    options = {"hash": {"c": 2**20}, "na_values": "?"}
    expected = [bucket(text, 2**20) if text else -1 for text in map(str.strip, cells[:-3])]
    expected += [bucket("-7", 2**20), bucket("a.0", 2**20), -1]
    for source in ("a.csv", frame):
        assert [row[0] for row in rows(nextbatch.load(source, **options)[:])[0]] == expected


@pytest.mark.parametrize("case", CASES)
def test_a_released_state_goes_on_unless_its_values_have_changed(pinned, case):
    form, cells, options = CASES[case]
    loader = load(form, cells, **options).batches(4, shuffle=False)
    if case in CHANGED:
        with pytest.raises(nextbatch.DataError, match="since this state was saved"):
            loader.load_state_dict(pinned[case]["state"])
    else:
        loader.load_state_dict(pinned[case]["state"])
        assert rows(next(iter(loader))) == pinned[case]["rows"]


def pin():
    entries = {}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for case, (form, cells, options) in CASES.items():
            data = load(form, cells, cache_dir=folder, **options)
            data.recipe.save("recipe.json")
            recipe, state = (
                json.loads(Path("recipe.json").read_text()),
                data.batches(4, shuffle=False).state_dict(),
            )
            entries[case] = {"recipe": recipe, "state": state, "rows": rows(data[:])}
    lines = [f"{json.dumps(case)}: {json.dumps(entry)}" for case, entry in entries.items()]
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    pin()
