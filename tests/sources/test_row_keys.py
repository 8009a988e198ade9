"""A pandas index decides which row a label, weight, group, time or mask is for."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from nextbatch import DataError, load

FRAME = pd.DataFrame({"n": np.arange(12.0), "odd": np.arange(12) % 2, "patient": np.arange(12) // 3})
SHUFFLED = FRAME.sample(frac=1, random_state=0)
CHOICES = {
    "mask": (lambda data, rows: data.split(rows["n"] < 6)[0], range(6)),
    "subset": (lambda data, rows: data.subset(rows["n"] < 6), range(6)),
    "indexing": (lambda data, rows: load(data[rows["n"] < 6][0]), range(6)),
    "time": (lambda data, rows: data.split(0.5, 0.5, time=rows["n"])[0], range(6)),
    "group": (lambda data, rows: data.split(0.5, 0.5, group=rows["patient"], shuffle=False)[0], None),
}


def numbers_in(data):
    return sorted(data[:][0].reshape(len(data), -1)[:, 0].tolist())


def assert_chosen(data, expected):
    numbers = numbers_in(data)
    if expected is None:  # whole patients
        expected = np.flatnonzero(FRAME["patient"].isin(FRAME["patient"][numbers]))
    assert numbers == list(expected)


@pytest.mark.parametrize("option", CHOICES)
@pytest.mark.parametrize("source", [SHUFFLED[["n"]], SHUFFLED["n"]], ids=["frame", "series"])
def test_a_column_in_another_order_than_the_table_is_refused(source, option):
    choose, expected = CHOICES[option]
    with pytest.raises(DataError, match="same index in different orders"):
        choose(load(source), FRAME)
    assert_chosen(choose(load(source), FRAME.loc[source.index]), expected)


def test_several_tables_have_their_indexes_one_after_the_other():
    data = load([SHUFFLED[["n"]][:5], SHUFFLED[["n"]][5:]])
    with pytest.raises(DataError, match="same index in different orders"):
        data.split(0.5, 0.5, group=FRAME["patient"])
    assert_chosen(data.split(0.5, 0.5, group=SHUFFLED["patient"])[0], None)


def test_a_list_of_inputs_needs_one_order():
    with pytest.raises(DataError, match=r"x\[0\] and x\[1\] have the same index"):
        load([FRAME["n"], SHUFFLED["n"]], np.zeros(12))


def test_a_part_is_held_against_its_own_rows():
    part, rows = load(SHUFFLED[["n"]]).subset(range(8)), SHUFFLED[:8]
    with pytest.raises(DataError, match="same index in different orders"):
        part.subset(rows.sort_index()["n"] < 6)
    assert numbers_in(part.subset(rows["n"] < 6)) == sorted(rows["n"][rows["n"] < 6])


@pytest.mark.parametrize(
    "call",
    [
        lambda other: load(SHUFFLED["n"], other),
        lambda other: load(SHUFFLED["n"], other, read=np.atleast_1d),
        lambda other: load(SHUFFLED, other, read=lambda row: [row["n"]]),
        lambda other: load({"a": SHUFFLED["n"]}, {"b": other}),
        lambda other: load(SHUFFLED["n"], weight=other),
        lambda other: load(SHUFFLED[["n"]].to_numpy(), SHUFFLED["odd"], weight=other),
    ],
)
def test_so_is_one_beside_any_other_pandas_object(call):
    with pytest.raises(DataError, match="same index in different orders"):
        call(FRAME["n"])
    x, *_, last = call(SHUFFLED["n"])[:]
    x, last = (part.popitem()[1] if isinstance(part, dict) else part for part in (x, last))
    assert x.ravel().tolist() == last.tolist()


@pytest.fixture
def by_file(tmp_path):
    for number in range(12):
        Image.new("L", (1, 1), number).save(tmp_path / f"{number}.png")
    return SHUFFLED.set_index(pd.Index([f"{number}.png" for number in SHUFFLED.index]))


@pytest.mark.parametrize("option", CHOICES)
@pytest.mark.parametrize("read", [None, Image.open])
def test_the_files_of_a_folder_are_matched_by_name(read, option, by_file, tmp_path):
    choose, expected = CHOICES[option]
    data = load(tmp_path, by_file["odd"], weight=by_file["n"], read=read)
    assert data[:][2].tolist() == list(range(12))
    assert_chosen(choose(data, by_file), expected)
    with pytest.raises(DataError, match="nothing says which of its rows is for which file"):
        choose(data, SHUFFLED)


def test_a_file_with_two_labels_is_refused(by_file, tmp_path):
    labels = by_file["odd"]
    assert load(tmp_path, pd.concat([labels, labels]))[:][1].tolist() == [0, 1] * 6
    with pytest.raises(DataError, match=r"'0\.png' twice"):
        load(tmp_path, pd.concat([labels, pd.Series([7], ["0.png"])]))


@pytest.fixture
def scans(tmp_path):
    """Each picture's pixels are its number."""
    for number in range(12):
        Image.new("L", (2, 2), number).save(tmp_path / f"{number}.png")
    return [str(tmp_path / f"{number}.png") for number in range(12)]


BY_FILE = SHUFFLED.set_index(SHUFFLED.index.map("{}.png".format))


@pytest.mark.parametrize("read", [None, Image.open])
@pytest.mark.parametrize("has_labels", [False, True])
def test_listed_files_are_matched_by_name(scans, read, has_labels):
    data = load(scans, BY_FILE["odd"] if has_labels else None, weight=BY_FILE["n"], read=read)
    _, y, weight = data.arrays()
    assert weight.tolist() == list(range(12))
    assert not has_labels or y.tolist() == FRAME["odd"].tolist()
    assert_chosen(data.split(0.5, 0.5, group=BY_FILE["patient"])[0], None)


def test_several_outputs_are_matched_by_name(scans, tmp_path):
    _, y = load(tmp_path, {"odd": BY_FILE["odd"], "patient": BY_FILE["patient"]}).arrays()
    assert {key: values.tolist() for key, values in y.items()} == FRAME[["odd", "patient"]].to_dict("list")
    assert load(scans, (BY_FILE["odd"], BY_FILE["n"])).arrays()[1][1].tolist() == list(range(12))
    with pytest.raises(DataError, match="nothing says which of its rows"):
        load(tmp_path, {"odd": SHUFFLED["odd"], "patient": SHUFFLED["patient"]})
