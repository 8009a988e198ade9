"""Serving sees what training saw, whichever kind of source each comes from.

`python tests/features/test_serving.py FIRST COUNT` runs more seeds.
"""

import csv
import datetime
import gzip
import io
import itertools
import os
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nextbatch
from nextbatch import DataError

ROWS = 40
WORDS = ["Zürich", "São Paulo", "Oslo", "Besançon", "New York, NY", "Málaga"]


def random_column(rng, kind):
    """Python values, with None for a missing cell."""
    picks = rng.integers(0, 6, ROWS).tolist()
    values = {
        "count": rng.integers(-5, 3000, ROWS).tolist(),
        "amount": (rng.integers(0, 40_000, ROWS) / 8).tolist(),
        "flag": [pick > 2 for pick in picks],
        "day": [datetime.date(2021, 1 + row % 12, 1 + row * 5 % 28) for row in range(ROWS)],
        "word": [WORDS[pick] for pick in picks],
        "marked": [WORDS[pick] if row % 4 else "NA" for row, pick in enumerate(picks)],
        "code": [100 + pick for pick in picks],
        "user": [10**7 + pick for pick in picks],
        "site": [f"s{pick}" if row % 5 else "null" for row, pick in enumerate(picks)],
    }[kind]
    # Beside empty cells, a marker that pandas has made a null cannot be told from them.
    if kind not in ("marked", "site") and rng.random() < 0.4:
        values[3::7] = [None] * len(values[3::7])
    return values


def random_table(rng):
    kinds = rng.permutation(["amount", "flag", "day", "word", "marked", "code", "user", "site"])
    kinds = kinds[: rng.integers(2, 9)]
    table = {"n": list(range(ROWS))} | {str(kind): random_column(rng, kind) for kind in ["count", *kinds]}
    table["y"] = [["cat", "dog", "None"][row % 3] for row in range(ROWS)]
    options = {
        "label": "y",
        "scale": [None, "standard", "minmax"][rng.integers(3)],
        "missing": [None, "mean", -1][rng.integers(3)],
        "text": ["code"] if "code" in table else None,
        "hash": {name: 97 for name in ("user", "site") if name in table},
        "one_hot": [name for name in ("word", "marked", "code") if name in table and rng.random() < 0.4],
    }
    return table, options


def as_text(table, spell=str, **dialect):
    text = io.StringIO()
    rows = [
        ["" if cell is None else spell(cell) for cell in row] for row in zip(*table.values(), strict=True)
    ]
    csv.writer(text, **dialect).writerows([list(table), *rows])
    return text.getvalue()


def in_german(cell):
    if isinstance(cell, float):
        return f"{cell:,.3f}".translate(str.maketrans(",.", ".,")).removesuffix(",000")
    return f"{cell:%d.%m.%Y}" if isinstance(cell, datetime.date) else str(cell)


def saved(name, content):
    Path(name).write_bytes(content)
    return name


def as_parquet(table):
    pq.write_table(pa.table(table), "a.parquet")
    return "a.parquet"


def as_workbook(table):
    book = openpyxl.Workbook()
    for row in [list(table), *zip(*table.values(), strict=True)]:
        book.active.append(row)
    book.save("a.xlsx")
    return "a.xlsx"


SOURCES = {
    "csv": lambda table: saved("a.csv", as_text(table).encode()),
    "quoted gz": lambda table: saved("a.gz", gzip.compress(as_text(table, quoting=csv.QUOTE_ALL).encode())),
    "german csv": lambda table: saved("de.csv", as_text(table, in_german, delimiter=";").encode("cp1252")),
    "csv by pandas": lambda table: saved("pd.csv", pd.DataFrame(table).to_csv(index=False).encode()),
    "workbook": as_workbook,
    "parquet": as_parquet,
    "arrow": pa.table,
    "polars": pl.DataFrame,
    "pandas": pd.DataFrame,
    "pandas from csv": lambda table: pd.read_csv(io.StringIO(as_text(table))),
    "pandas of texts": lambda table: pd.read_csv(io.StringIO(as_text(table)), dtype=str, na_filter=False),
}


def check_seed(seed):
    rng = np.random.default_rng(seed)
    table, options = random_table(rng)
    for trained_on, training_source in SOURCES.items():
        # pandas makes the label "None" a null, which training refuses.
        own = table | {"y": ["eel" if y == "None" else y for y in table["y"]]}
        own = own if trained_on == "pandas from csv" else table
        train = nextbatch.load(training_source(own), **options)
        x, y = train[:]
        train.recipe.save("recipe.json")
        for served_from, source in SOURCES.items():
            # A few German rows can leave their marks and date order open, unless training had the same.
            few = served_from != "german csv" or trained_on == served_from
            rows = rng.permutation(ROWS)[: rng.choice([1, 3, ROWS]) if few else ROWS]
            columns = rng.permutation(list(own)).tolist()
            records = {name: [own[name][row] for row in rows] for name in columns}
            found_x, found_y = nextbatch.load(source(records), like="recipe.json")[:]
            case = f"seed {seed}: from {trained_on} to {served_from}"
            np.testing.assert_array_equal(found_x, x[rows], case, strict=True)
            if found_y is not None or set(records["y"]) != {"None"}:  # a column of nulls is no labels
                np.testing.assert_array_equal(found_y, y[rows], case, strict=True)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("seed", range(4))
def test_any_source_is_served_as_any_other_was_trained(seed):
    check_seed(seed)


ALLEYS = "alley,n,y\ngravel,1,a\nNA,2,b\npaved,3,a\nNA,4,b\n"


@pytest.mark.parametrize("options", [{}, {"missing": "mean"}, {"one_hot": True}, {"missing": "drop"}])
@pytest.mark.parametrize("size", [1, 2**30])  # the larger makes x integers
def test_a_null_is_the_category_that_its_marker_was(options, size, write):
    path = write(ALLEYS.replace(",1,", f",{size + 1},"))
    train = nextbatch.load(path, label="y", **options)
    for asked in ({}, {"missing": "drop"}):
        assert nextbatch.load(pd.read_csv(path), like=train, **asked)[:][0].tolist() == train[:][0].tolist()


def test_a_null_among_several_markers_is_refused(write):
    path = write(ALLEYS + "N/A,5,a\n")
    train = nextbatch.load(path, label="y")
    with pytest.raises(DataError, match=r"(?s)row 1.*'N/A', 'NA'.*keep_default_na=False"):
        nextbatch.load(pd.read_csv(path), like=train)
    kept = nextbatch.load(pd.read_csv(path, keep_default_na=False), like=train)
    assert kept[:][0].tolist() == train[:][0].tolist()


def test_a_null_stays_missing_where_training_had_empty_cells(write):
    train = nextbatch.load(write(ALLEYS + ",5,a\n"), label="y", missing="mean")
    served = nextbatch.load(pd.DataFrame({"alley": [None, "NA", "n/a"], "n": 1}), like=train)
    assert [train.categories["alley"][int(code)] for code in served[:][0][:, 0]] == [None, "NA", None]


HASHED = {"label": "y", "hash": {"alley": 1000}}


@pytest.mark.parametrize("options", [{}, {"missing": "mean"}, {"one_hot": ["alley"]}, {"scale": "standard"}])
@pytest.mark.parametrize("size", [1, 2**30])
@pytest.mark.parametrize("trained_on", ["CSV", "pandas", "cached Parquet"])
def test_a_null_gets_the_bucket_that_its_marker_had(trained_on, options, size, write):
    path = source = write(ALLEYS.replace(",1,", f",{size + 1},"))
    if trained_on != "CSV":
        source = pd.read_csv(path, keep_default_na=False)
    if trained_on == "cached Parquet":
        source, options = as_parquet(source), options | {"memory": 1}
    train = nextbatch.load(source, **HASHED, **options)
    train.recipe.save("recipe.json")
    for served in (pd.read_csv(path), write(path.read_text().replace("NA", "n/a"), "other.csv")):
        assert nextbatch.load(served, like="recipe.json")[:][0].tolist() == train[:][0].tolist()


@pytest.mark.parametrize("options", [{}, {"missing": "mean"}])
def test_a_hashed_marker_is_missing_where_training_had_only_nulls(options, write):
    path = write(ALLEYS)
    train = nextbatch.load(pd.read_csv(path), **HASHED, **options)
    for served in (path, pd.read_csv(path, keep_default_na=False)):
        np.testing.assert_array_equal(nextbatch.load(served, like=train)[:][0], train[:][0])


def test_a_hashed_null_stays_missing_where_training_had_empty_cells_too(write):
    train = nextbatch.load(write(ALLEYS + ",5,a\n"), **HASHED, missing="mean")
    served = nextbatch.load(pd.DataFrame({"alley": [None, "NA", "n/a"], "n": 1}), like=train)
    assert served[:][0][:, 0].tolist() == [1000, zlib.crc32(b"NA") % 1000, 1000]


def test_a_hashed_null_among_several_markers_is_refused(write):
    path = write(ALLEYS + "N/A,5,a\n")
    with pytest.raises(DataError, match=r"(?s)row 1.*'N/A', 'NA'.*keep_default_na=False"):
        nextbatch.load(pd.read_csv(path), like=nextbatch.load(path, **HASHED))


@pytest.mark.parametrize("options", [{"label": "y"}, HASHED])
def test_a_null_beside_integers_that_no_float_holds_is_refused_and_gets_no_other_code(options, write):
    path = write(ALLEYS.replace(",1,", f",{2**53 + 1},"))
    train = nextbatch.load(path, **options)
    with pytest.raises(DataError, match=r"(?s)row 1.*'NA'.*keep_default_na=False"):
        nextbatch.load(pd.read_csv(path), like=train)
    kept = nextbatch.load(pd.read_csv(path, keep_default_na=False), like=train)
    assert kept[:][0].tolist() == train[:][0].tolist()


def test_a_marker_that_only_the_type_of_a_column_lists_is_none_of_training():
    alleys = pd.Categorical(["gravel", "paved"], ["NA", "gravel", "paved"])
    train = nextbatch.load(pd.DataFrame({"alley": alleys, "y": [0, 1]}), **HASHED)
    assert np.isnan(nextbatch.load(pd.DataFrame({"alley": [None, "paved"]}), like=train)[0][0][0])


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("ids", [[101, -7], [101.0, -7.0], ["101.0", "-7.0"], ["101", " -7.0 "]], ids=str)
def test_an_id_has_one_bucket_with_and_without_its_point(source, ids):
    x, _ = nextbatch.load(source({"user": ids, "n": [1, 2]}), hash={"user": 1000})[:]
    assert x[:, 0].tolist() == [zlib.crc32(b"101") % 1000, zlib.crc32(b"-7") % 1000]


def test_repr_counts_unseen_values_by_column():
    frame = pd.DataFrame({"town": ["a", "b"], "size": [1, 2], "ward": ["x", "y"]})
    train = nextbatch.load(frame, one_hot=["size"])
    served = pd.DataFrame({"town": ["a", "c", "c", "d\x1b"], "size": [1, 2, 2, 7], "ward": "x"})
    unseen = [
        line.split(None, 1)[1]
        for line in repr(nextbatch.load(served, like=train)).splitlines()
        if "unseen" in line
    ]
    assert unseen == [r"'town': 2 values in 3 rows: 'c', 'd\x1b'", "'size': 1 value in 1 row: 7"]
    assert "unseen" not in repr(train) + repr(nextbatch.load(frame, like=train))


def test_rows_are_dropped_only_when_asked():
    train = nextbatch.load(pd.DataFrame({"a": [1, None, 3], "y": [0, 1, 0]}), label="y", missing="drop")
    test = pd.DataFrame({"id": [7, 8, 9], "a": [1, None, 3]})
    assert nextbatch.load(test, like=train).column("id").tolist() == [7, 8, 9]
    assert nextbatch.load(test, like=train, missing="drop").column("id").tolist() == [7, 9]


def test_a_further_marker_does_not_unmake_those_of_training(write):
    train = nextbatch.load(write("a,b\n1,-999\n2,3\n"), na_values=[-999])
    served = nextbatch.load(write("a,b\nlost,-999\n", "test.csv"), like=train, na_values=["lost"], header=0)
    assert np.isnan(served[0][0]).all()


@pytest.mark.parametrize(
    ("drop", "is_refused"), [("b", True), (2, True), ("y", True), ("id", False), ("gone", False)]
)
def test_drop_cannot_take_a_column_from_a_recipe(drop, is_refused):
    frame = pd.DataFrame({"id": [7, 8], "a": [1, 2], "b": [3, 4], "y": [0, 1]})
    train = nextbatch.load(frame, label="y", drop="id")
    if is_refused:
        with pytest.raises(DataError, match="drop= names"):
            nextbatch.load(frame, like=train, drop=drop)
    else:
        assert nextbatch.load(frame, like=train, drop=drop).features == ["a", "b"]


@pytest.mark.parametrize("call", ["batches", "next_batch"])
def test_a_seed_needs_shuffle_on_served_data(call):
    served = nextbatch.load(np.eye(9), like=nextbatch.load(np.eye(9)))
    with pytest.raises(DataError, match="shuffle=True"):
        getattr(served, call)(3, seed=0)
    assert served.next_batch(9, seed=0, shuffle=True)[0].tolist() != np.eye(9).tolist()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a,day\n1,2021-01-01\nlost,2021-01-02\n", "na_values=['lost']"),
        ("a,day\n1,2021-01-01\n2,soon\n", "na_values=['soon']"),
        ('a,day\n"[1, 2]",2021-01-01\n"[1, 2, 3]",2021-01-02\n', "pad the lists"),
        ("A,day\n1,2021-01-01\n", "rename 'A' to 'a'"),
    ],
)
@pytest.mark.parametrize("as_frame", [False, True])
def test_fixes_offer_only_what_like_accepts(content, words, as_frame, write):
    train = nextbatch.load(write("a,day\n1,2021-01-01\n2,2021-01-02\n", "train.csv"))
    path = write(content)
    with pytest.raises(DataError) as refusal:
        nextbatch.load(pd.read_csv(path) if as_frame else path, like=train)
    assert words in refusal.value.fix
    assert not any(f"{name}=" in str(refusal.value) for name in ("text", "drop", "features", "hash"))
    for options in refusal.value.fix.options:
        assert len(nextbatch.load(path, like=train, **options)) == 2 - options.get("skipfooter", 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["NEXTBATCH_CACHE_DIR"] = folder
        for number in itertools.islice(itertools.count(int(sys.argv[1])), int(sys.argv[2])):
            check_seed(number)


@pytest.mark.parametrize(("trained", "code"), [(["007", "10", "A1"], 0), (["007", "07", "A1"], 3)])
def test_an_id_that_has_lost_its_zeros_finds_its_category_if_only_one_fits(trained, code):
    recipe = nextbatch.load(pd.DataFrame({"zip": trained}), text="zip").recipe
    for records in {"zip": 7}, {"zip": "7"}, pd.DataFrame({"zip": [7]}), pd.DataFrame({"zip": [7.0]}):
        assert recipe.transform(records).tolist() == [[code]]


@pytest.mark.parametrize("labels", [[-1, 1], [1, 2, 3], [0, 2, 5]])
def test_probabilities_of_labels_that_do_not_count_from_0_are_not_decoded_by_their_places(labels):
    probabilities = np.eye(len(labels))
    with pytest.raises(DataError, match="do not count up from 0"):
        nextbatch.load(probabilities, labels).recipe.decode(probabilities)
    if labels != [0, 2, 5]:  # three other numbers a row may be a forecast of counts up to 5
        with pytest.raises(DataError, match="do not count up from 0"):
            nextbatch.load(probabilities, labels).recipe.decode(5 * probabilities - 1)
    assert (
        nextbatch.load(probabilities, labels, classes="sorted").recipe.decode(probabilities).tolist()
        == labels
    )


@pytest.mark.parametrize("separator", ",|")
@pytest.mark.parametrize("tags", [[["a", "b"], ["b"], []], [[1, 10], [10], []]])
def test_lists_of_tags_that_pandas_saved_are_those_lists(tags, separator, tmp_path):
    pd.DataFrame({"x": [1, 2, 3], "tags": tags}).to_csv(tmp_path / "a.csv", index=False)
    data = nextbatch.load(tmp_path / "a.csv", label="tags", tags=separator)
    assert data.classes == list(map(str, tags[0]))
    assert data[:][1].tolist() == [[1, 1], [0, 1], [0, 0]]


@pytest.mark.parametrize("cell", ["{'a', 'é'}", "('a', 'é')", "[a, é]", "{a,é}", '["a", "\\u00e9"]'])
def test_so_are_other_printed_collections(cell):
    assert nextbatch.load([[1], [2]], [cell, "a"], tags=",").classes == ["a", "é"]


def test_tags_may_have_brackets_of_their_own():
    assert nextbatch.load([[1], [2]], ["[a]|[b]", "[a]"], tags="|").classes == ["[a]", "[b]"]


@pytest.mark.parametrize("form", [list, str])
def test_multi_hot_rows_are_no_tags(form):
    with pytest.raises(DataError, match="leave out tags="):
        nextbatch.load([[1], [2]], [form([1, 0, 1]), form([0, 1, 0])], tags="|")


def test_the_scores_of_an_output_of_plain_numbers_are_not_given_back_as_labels():
    recipe = nextbatch.load([[1], [2]], {"kind": ["u", "v"], "grade": [0, 1]}).recipe
    with pytest.raises(DataError, match="argmax"):
        recipe.decode({"kind": [1], "grade": [[0.1, 0.9]]})
    assert recipe.decode({"kind": [1], "grade": [1]})["grade"].tolist() == [1]


@pytest.mark.parametrize("labels", ["bca", "bcaa"])
def test_scores_that_may_have_the_classes_before_the_steps_are_refused(labels):
    recipe = nextbatch.load([[1, 2, 3], [4]], [list("abc"), ["b"]], pad=0).recipe
    logits = 5 * np.eye(3)[[["abc".index(label) for label in labels]]].swapaxes(1, 2)
    with pytest.raises(DataError, match=r"argmax\(1\)"):
        recipe.decode(logits)
    assert recipe.decode(logits.argmax(1)).tolist() == [list(labels)]
    assert recipe.decode(np.eye(3)[[[1, 1, 0]]]).tolist() == [list("bba")]  # probabilities show their axis


@pytest.mark.parametrize(("scale_label", "price"), [({"price": "minmax"}, 0.5), (None, 100)])
def test_each_of_several_outputs_is_decoded(scale_label, price):
    frame = pd.DataFrame({"a": [1, 2, 3], "kind": list("uvw"), "price": [0, 100, 200]})
    recipe = nextbatch.load(frame, label={"kind": "kind", "price": "price"}, scale_label=scale_label).recipe
    decoded = recipe.decode({"kind": [[0.1, 0.7, 0.2]], "price": [price]})
    assert (decoded["kind"].tolist(), decoded["price"].tolist()) == (["v"], [100])


def test_a_one_hot_column_cannot_be_named_twice():
    with pytest.raises(DataError, match="'t' twice"):
        nextbatch.load(
            pd.DataFrame({"t": list("uvu"), "a": [1, 2, 3]}), features=["t", "t", "a"], one_hot=True
        )


@pytest.mark.parametrize(
    "cells", [["250.00", "401.90", "V57"], ["false", "true", "unknown"], ["-1.50", "002", "A"]]
)
def test_cells_that_pandas_reads_as_values_find_their_categories(cells, write):
    recipe = nextbatch.load(write("code\n" + "\n".join(cells * 5)), text="code").recipe
    frame = pd.read_csv(write("code\n" + "\n".join(cells[:2]), "new.csv"))
    for records in frame, frame.to_dict("records"):
        assert recipe.transform(records).tolist() == [[0], [1]]


def test_a_categorical_of_dates_is_served_from_records():
    frame = pd.DataFrame({"day": pd.Categorical(pd.to_datetime(["2024-01-01", "2024-01-02"]))})
    assert nextbatch.load(frame).recipe.transform(frame.to_dict("records")).tolist() == [[0], [1]]


def test_rows_without_a_label_are_served_or_left_out_and_no_others():
    frame = pd.DataFrame({"a": [1, None, 3, 4], "y": [1.5, 2, None, 4]})
    recipe = nextbatch.load(frame, label="y", missing={"x": "median", "y": "drop"}).recipe
    assert recipe.transform(frame).tolist() == [[1], [2.5], [3], [4]]
    with pytest.raises(DataError, match=r"missing={'y': 'drop'}"):
        nextbatch.load(frame, like=recipe)
    assert len(nextbatch.load(frame, like=recipe, missing={"y": "drop"})) == 3


def test_an_infinite_category_is_saved(tmp_path):
    frame = pd.DataFrame({"limit": [1, np.inf]})
    nextbatch.load(frame, one_hot="limit").recipe.save(tmp_path / "recipe.json")
    assert nextbatch.load(frame, like=tmp_path / "recipe.json")[:][0].tolist() == [[1, 0], [0, 1]]


def written_as(form, column, path):
    frame = pd.DataFrame({"zip": column, "v": 0.5})
    if form == "frame":
        return frame
    path = path.with_suffix(f".{form}")
    frame.to_csv(path, index=False) if form == "csv" else frame.to_parquet(path)
    return path


@pytest.mark.parametrize("trained_from", ["csv", "frame", "parquet"])
@pytest.mark.parametrize(
    ("trained", "width"),
    [
        (["00501", "12345", " 02134", "NA", None], 5),
        (["10501", "12345"], 0),
        (["00501", "1234"], 0),
        (["00501", "A1234"], 0),
    ],
)
def test_hashed_ids_of_one_width_get_their_zeros_back(trained_from, trained, width, tmp_path):
    options = {"hash": {"zip": 10_000}, "memory": 1}  # so that Parquet goes through the cache
    nextbatch.load(written_as(trained_from, trained, tmp_path / "train"), **options).recipe.save(
        tmp_path / "r"
    )
    recipe = nextbatch.Recipe.load(tmp_path / "r")

    def buckets(*texts):
        return [zlib.crc32(text.encode()) % 10_000 for text in texts]

    expected = buckets("501".zfill(width), "12345", "1234567")
    for served in [501, 12345, 1234567], [501.0, 12345.0, 1234567.0], ["501", "12345", "1234567"]:
        for form in "csv", "frame", "parquet":
            x, _ = nextbatch.load(written_as(form, served, tmp_path / "test"), like=recipe).arrays()
            assert x[:, 0].tolist() == expected
        assert recipe.transform([{"zip": cell, "v": 0} for cell in served])[:, 0].tolist() == expected
    for form in "csv", "frame":
        x, _ = nextbatch.load(
            written_as(form, ["00501", "x1", "-5"], tmp_path / "test"), like=recipe
        ).arrays()
        assert x[:, 0].tolist() == buckets("00501", "x1", "-5")


def test_an_array_cannot_stand_for_a_hashed_column(write):
    recipe = nextbatch.load(write("00501,1.5\n02134,2.5\n"), hash={0: 10_000}).recipe
    with pytest.raises(DataError, match="the recipe hashes '0'"):
        recipe.transform([[501, 1.5]])
    assert recipe.transform(pd.DataFrame([[501, 1.5]])).tolist() == [[zlib.crc32(b"00501") % 10_000, 1.5]]


def test_records_beside_a_y_are_a_table():
    records, y = [{"a": 0.5, "c": "y"}, {"a": 1.5, "c": "x"}], ["no", "yes"]
    train = nextbatch.load(pd.DataFrame(records), y)
    for data in nextbatch.load(records, y), nextbatch.load(records, np.array(y), like=train):
        assert [array.tolist() for array in data[:]] == [[[0.5, 1], [1.5, 0]], [0, 1]]
