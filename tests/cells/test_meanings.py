"""Text that spells numbers is read or refused, names stay categories, and serving reads as training did."""

import csv
import random

import numpy as np
import pandas as pd
import pytest
from support import same, workbook

import nextbatch
from nextbatch import DataError
from nextbatch.cells.notations import NOTATIONS, notation_of

NAN = np.nan
COUNTS = [str(number) for number in range(12)]


@pytest.fixture(params=["CSV", "pandas"])
def load(request, tmp_path):
    """Loads columns of text, of which a list is the one named "c". A last column keeps the rows filled."""
    paths = (tmp_path / f"{number}.csv" for number in range(100))

    def load_columns(columns, **options):
        frame = pd.DataFrame(columns if isinstance(columns, dict) else {"c": columns}).assign(k=0)
        if request.param == "pandas":
            return nextbatch.load(frame, **options)
        path = next(paths)
        frame.to_csv(path, index=False, quoting=csv.QUOTE_ALL)
        return nextbatch.load(path, sep=",", header=0, **options)

    return load_columns


def values(data, place=0):
    return next(iter(data.batches(len(data), shuffle=False, dtype="float64")))[0][:, place]


def drawn(form):
    rng = random.Random(0)
    return [
        form.format(rng.randrange(1, 24), rng.randrange(24, 60), rng.randrange(1000, 9999)) for _ in range(60)
    ]


def seconds(*days):
    return np.array(days, "datetime64[s]").astype(float)


READ = [
    (["$5", "-$1,250.50", "($3.00)", "$-2", "0", "NA"], [5, -1250.5, -3, -2, 0, NAN]),
    (["$1,250", "$980"], [1250, 980]),
    (["1.234,50 €", "2.500 €"], [1234.5, 2500]),
    (["CHF 1'250.50", "CHF 3"], [1250.5, 3]),
    (["12%", "0.07%", "57 %"], [0.12, 0.0007, 0.57]),
    (["12,5%", "1,250%"], [0.125, 0.0125]),
    (["5 kg", "1.250 kg", "7kg"], [5, 1.25, 7]),
    (["1 year", "2 years"], [1, 2]),
    ([f"{number}.5 kmpl" for number in range(9)], np.arange(9) + 0.5),
    (["2,192,098", "983,727", "12"], [2192098, 983727, 12]),
    (["2.192.098", "983.727"], [2192098, 983727]),
    (["9:00:00", "10:30:15.5", "26:00:00", ""], [32400, 37815.5, 93600, NAN]),
    (["1:23.456", "59:01.2", "1:02:03.5"], [83.456, 3541.2, 3723.5]),
    (["9:05", "23:59"], [32700, 86340]),
    (["12:30 AM", "12:30 pm", "1 PM"], [1800, 45000, 46800]),
    (["2 days 03:00:00", "-1 days +23:00:00", "1 day, 0:00:01", "3 days"], [183600, -3600, 86401, 259200]),
    (["1h 30m", "45 min", "PT2H5S"], [5400, 2700, 7205]),
    (["Jan 2012", "Feb 2012"], seconds("2012-01-01", "2012-02-01")),
    (["2012-01", "2012-12"], seconds("2012-01-01", "2012-12-01")),
    (["3/2012", "11/2012"], seconds("2012-03-01", "2012-11-01")),
    (["Wed Oct 10 20:19:24 +0200 2018"], seconds("2018-10-10T18:19:24")),
    (
        ["Mon Oct  1 20:19:24 2018", "Wed Oct 10 00:00:00 UTC 2018"],
        seconds("2018-10-01T20:19:24", "2018-10-10"),
    ),
    (
        ["10/Oct/2000:13:55:36 -0700", "[11/May/2000:00:00:00 +0000]"],
        seconds("2000-10-10T20:55:36", "2000-05-11"),
    ),
    ([f"{number}s" for number in range(9)], np.arange(9)),
    ([f"{number} pages" for number in range(9)], np.arange(9)),
    (["2012Q1", "2012Q4"], seconds("2012-01-01", "2012-10-01")),
]


@pytest.mark.parametrize(("cells", "expected"), READ, ids=[cells[0] for cells, _ in READ])
def test_what_is_read_is_served_alike_a_row_at_a_time(load, cells, expected, tmp_path):
    train = load(cells)
    same(values(train), expected)
    train.recipe.save(tmp_path / "recipe.json")
    for cell, value in zip(cells, expected, strict=True):
        same(values(load([cell], like=tmp_path / "recipe.json")), [value])


@pytest.mark.parametrize(
    ("trained", "served"),
    [(["$5"], "€5"), (["$5"], "5%"), (["5 kg"], "5 g"), (["5"], "5%"), (["10:30"], "$5"), (["3"], "3 days")],
)
def test_serving_refuses_another_unit(load, trained, served):
    with pytest.raises(DataError, match="'c'"):
        load([served], like=load(trained))


def test_a_large_file_is_served_with_its_units(tmp_path):
    path = tmp_path / "large.csv"
    path.write_text("price,note\n" + f"$5,{'x' * 1000}\n" * 9000)
    assert nextbatch.load(path, like=nextbatch.load(path))[-1][0][0] == 5


def test_durations_in_a_table_and_in_its_text_serve_each_other(load):
    frame = pd.DataFrame({"c": pd.to_timedelta([1.5, -0.25], "D"), "k": 0})
    texts = frame["c"].astype(str).tolist()
    same(values(load(texts, like=nextbatch.load(frame))), [129600, -21600])
    same(values(nextbatch.load(frame, like=load(texts))), [129600, -21600])
    with pytest.raises(DataError, match="'min'"):
        nextbatch.load(frame, like=load(["90 min"]))


@pytest.mark.parametrize(
    ("numbers", "others"),
    [
        (COUNTS, ["withheld"]),
        (COUNTS, ["**"] * 100),
        (COUNTS, ["<5"]),
        (COUNTS, ["n.a."]),
        ([*COUNTS, "40"], ["X"]),
        (["0.7", "1.5", "2.25", "0.9"], ["<0.5"]),
        (["1.5", "4.5", "2.5", "3.1"], [":"]),
        (["1.5", "2"], ["n.d."]),
        (["0", "0.01", "0.2", "0.5"] * 12, ["T"] * 12),
        (["0.01", "0.2", "0.5"], ["lost"]),
        (["00:01:00", *["00:02:00"] * 30], ["late"]),
        (["0.5", "1", "2", "3", "4"], ["<0.5", "<0.1", ">100", "ND"]),
        ([f"${count}" for count in COUNTS], ["free"] * 5),
        ([f"{count}:30" for count in COUNTS], ["closed"]),
        (["08:00", "12:00"], ["closed"]),
        (["1:23.4", "1:25.0"], ["DNF"]),
        (["5%", "10%"], ["<1%"]),
        (["5 kg", "10 kg"], ["<1 kg"]),
        (["1.5", "2"], ["geheim"]),
        (["0.25", "0.71", "1.33"], ["100+"]),
        (COUNTS, ["X", "Y", "MT"]),
        (COUNTS, ["K", "Pre-K"]),
        (COUNTS, ["x"]),
        (["23", "27", "38", "45", "52"], ["about 31"]),
        (COUNTS, [f"note {letter}" for letter in "abcdefghij"]),
    ],
)
def test_measurements_beside_markers_are_refused_with_a_fix_that_works(load, numbers, others):
    with pytest.raises(DataError, match="na_values=") as caught:
        load(numbers + others)
    (fix,) = (options for options in caught.value.fix.options if "na_values" in options)
    found = values(load(numbers + others, **fix))
    same(found, [*values(load(numbers)), *[NAN] * len(others)])
    assert {"text": ["c"]} in caught.value.fix.options
    assert load(numbers + others, text="c").categories["c"] == sorted({*numbers, *others})


@pytest.mark.parametrize("notation", NOTATIONS, ids=lambda notation: notation.example)
def test_each_notation_knows_its_example(notation):
    assert notation_of(notation.example) is notation


@pytest.mark.parametrize(
    "cells",
    [
        ["1:5.1", "1:4.9"],
        ["1:2 7:1", "3:1 4:1"],
        ["np.float64(0.5)", "1.5"],
        ["[" + ", ".join(f"np.float64({value})" for value in np.random.default_rng(0).random(300)) + "]"],
        [str(np.random.default_rng(0).random(2000))],
        ["(1+2j)", "3"],
        ['{"a": 1}', "{}"],
        ['="12.5"', '="3"'],
        ["'12.5", "'3.25"],
        ["b'1.5'", "b'2.5'"],
        ["123 (45%)", "7 (2.5%)"],
        ["12.3 [1.2-99.1]", "4 [1.2, 5]"],
        ["512[3]", "77"],
        ["Mon Apr 06 22:19:45 PDT 2009"],
        ["$5", "€3"],
        ["1.250 €", "980 €"],
        ["3:45", "1:02:03"],
        ["59.8", "1:02.3"],
        ["23", "\uff13\uff11"],
        ["\uff15\uff0e\uff11", "\u0663\u0661"],
        ["255,128,100", "100,200,150"],
        *map(drawn, ["{0}-{1}", "{1}:{0}", "1{1}/{1}", "{0}.{1}M", "{0}.5 ± 0.{1}", "<{2}"]),
        drawn("{1} kg") + drawn("{2} g"),
        drawn("{2}") + drawn("{1}0 - {2}")[:10],
    ],
    ids=lambda cells: cells[0][:20],
)
def test_numbers_that_are_not_read_are_refused_and_not_made_codes(load, cells):
    with pytest.raises(DataError, match="'c'") as caught:
        load(cells)
    assert {"text": ["c"]} in caught.value.fix.options
    assert load(cells, text="c").categories["c"] == sorted(set(cells))


@pytest.mark.parametrize(
    "cells",
    [
        ["2"] * 45 + ["4"] * 45 + ["5more"] * 10,
        [*COUNTS[2:11], "J", "Q", "K", "A"],
        ["18-24", "25-34", "65+"] * 5,
        ["16:9", "4:3", "16:10"],
        ["2D", "3D"],
        ["1", "2", "3", "4", ">4", "never"],
        ["<1 year", "1 year", "2 years", "3 years", "10+ years"],
        ["<30", ">30", "NO"],
        ["1", "2", "3", "4", "5", "more"] * 2,
        ["16GB", "32GB", "64GB", "other"],
        ["250.01", "401.9", "428", "414.01", "780.2", "V57", "E878"],
        ["1", "1.5", "2", "3+"],
        ["1970s", "1980s"],
        [*(f"{year}s" for year in range(1900, 2030, 10)), "earlier"],
        ["4s", "5s", "6s"],
        drawn("{2} Broadway"),
        ["(0, 10]", "(10, 20]"],
        ["[0, 10)", "[10.0, inf]"],
        ["192.168.100.101", "172.217.160.110"],
        ["10.100.100.101", "192.168.100.102"],
        ['="02134"', '="94110"'],
        ["2009-10", "2010-11", "2011-12"],
        [*drawn("1{2}")[:20], "PC 17599", "A/5 21171", "LINE"],
        drawn("{2}") + drawn("C{2}")[:15],
        *map(drawn, ["020 7946 {2}", "+44 20 7946 {2}", "4{1} 555 {2}", "555-{2}", "1{2}-{2}", "{0}B"]),
        *map(drawn, ["192.168.{0}.{1}", "{1} Main St"]),
    ],
    ids=lambda cells: cells[0],
)
def test_names_stay_categories(load, cells):
    assert load(cells).categories["c"] == sorted(set(cells))


def test_lists_with_points_among_decimal_commas_are_refused_for_that(load):
    with pytest.raises(DataError, match=r"'c'.*a list with decimal points"):
        load({"c": ["[0.1, 0.2]", "[0.3, 0.4]"], "d": ["1,5", "2,25"]})


def test_one_column_proves_the_thousands_of_another(load):
    same(values(load({"a": ["2,192,098", "5"], "b": ["1,250", "7"]}), 1), [1250, 7])


@pytest.mark.parametrize(
    ("trained", "served", "expected"),
    [
        (["1.234,5"], ["2.500"], [2500]),
        (["1.234,5"], ["2.500", "1,5"], [2500, 1.5]),
        (["1.234,5"], ["2.500", "1.5"], [2.5, 1.5]),
        (["1.234,5"], ["2.500"] * 500 + ["1.5"], [2.5] * 500 + [1.5]),
        (["1,5"], ["2,500"], [2.5]),
        (["1,234.5"], ["2,500"], [2500]),
        (["1,234.5"], ["2,5"], [2.5]),
        (["1.5"], ["1.234,5"], [1234.5]),
    ],
)
def test_trained_marks_settle_only_what_the_served_data_leaves_open(load, trained, served, expected):
    same(values(load(served, like=load(trained))), expected)


def written(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("trained", "served", "expected"),
    [
        ("a;z\n1.234,5;1\n2,125;2", "a,z\n2.125,2", [2.125]),
        ("a;z\n1,5;1\n2,125;2", "a,z\n2.125,2", [2.125]),
        ("a;z\n1.234,5;1", "a;z\n2.125;2", [2125]),
        ("a;z\n1.234,5 kg;1", "a;z\n2.125 kg;2", [2125]),
        ("a;z\n1,50 €;1", "a;z\n2.125 €;2", [2125]),
        ("a;z\n1.234,5;1", 'a,z\n2.125,2\n"1,5",3', [2125, 1.5]),
        ('a,z\n"1.234,5",1', "a,z\n2.125,2", [2125]),
    ],
)
def test_trained_marks_are_for_data_that_is_written_alike(tmp_path, trained, served, expected):
    nextbatch.load(written(tmp_path / "a.csv", trained)).recipe.save(tmp_path / "recipe.json")
    same(values(nextbatch.load(written(tmp_path / "b.csv", served), like=tmp_path / "recipe.json")), expected)


@pytest.mark.parametrize(
    ("trained", "served"),
    [
        ("a;z\n1,5;1", "a;z\n2.125;2"),
        ("a;z\n1.234,5;1", "a\tz\n2.125\t2"),
        ("a;z\n1.234,5;1", pd.DataFrame({"a": ["2.125"], "z": 2})),
        ('a,z\n"1,234.5",1', "a;z\n2,125;2"),
    ],
)
def test_a_mark_that_training_does_not_settle_is_refused_with_both_meanings(tmp_path, trained, served):
    train = nextbatch.load(written(tmp_path / "a.csv", trained))
    if isinstance(served, str):
        served = written(tmp_path / "b.csv", served)
    with pytest.raises(DataError, match="if it means") as caught:
        nextbatch.load(served, like=train)
    meanings = [values(nextbatch.load(served, like=train, **fix))[0] for fix in caught.value.fix.options[:2]]
    assert meanings == [2125, 2.125]


def saved_as(kind, folder, cell):
    frame = pd.DataFrame({"a": [cell], "z": 2})
    if kind == "Parquet":
        frame.to_parquet(folder / "b.parquet")
        return folder / "b.parquet"
    if kind == "workbook":
        return workbook(folder / "b.xlsx", [["a", "z"], [cell, 2]])
    if kind == "commas":
        return written(folder / "b.csv", frame.to_csv(index=False))
    return frame


@pytest.mark.parametrize("kind", ["pandas", "Parquet", "workbook", "commas"])
@pytest.mark.parametrize(
    ("trained", "options"),
    [("1.234,5 kg;1", {}), ("1,5 kg;1", {}), ("1,5 kg;1", {"decimal": ","}), ("1.234,5 kg;1,5", {})],
)
def test_a_point_before_a_unit_is_refused_where_another_program_may_have_written_it(
    tmp_path, kind, trained, options
):
    train = nextbatch.load(written(tmp_path / "a.csv", f"a;z\n{trained}"), **options)
    served = saved_as(kind, tmp_path, "2.125 kg")
    with pytest.raises(DataError, match="if it means") as caught:
        nextbatch.load(served, like=train)
    meanings = [values(nextbatch.load(served, like=train, **fix))[0] for fix in caught.value.fix.options]
    assert meanings == [2.125, 2125]


def test_text_with_a_unit_in_a_sheet_keeps_the_marks_of_the_sheet_that_trained(tmp_path):
    train = nextbatch.load(workbook(tmp_path / "a.xlsx", [["a", "z"], ["1.234,5 kg", 0.5], ["2.125 kg", 2]]))
    same(values(nextbatch.load(saved_as("workbook", tmp_path, "2.125 kg"), like=train)), values(train)[1:])


@pytest.mark.parametrize("trained", [{"c": ["1,5 kg"], "d": ["1"]}, {"c": ["5 kg"], "d": ["1,5"]}])
def test_a_point_is_no_thousands_separator_unless_training_had_one(load, trained):
    with pytest.raises(DataError, match="if it means"):
        load({"c": ["2.125 kg"], "d": ["1"]}, like=load(trained))


@pytest.mark.parametrize(
    ("trained", "cell", "expected"),
    [
        ("1.234,5 kg", "2,125 kg", 2.125),
        ("1.234,5 kg", "2.125,0 kg", 2125),
        ("1,234.5 kg", "2,125 kg", 2125),
        ("1.5 kg", "2.125 kg", 2.125),
        ("$1.50", "$2,125", 2125),
    ],
)
def test_other_numbers_with_a_unit_mean_in_a_table_what_they_did_in_the_file(
    tmp_path, trained, cell, expected
):
    train = nextbatch.load(written(tmp_path / "a.csv", f"a;z\n{trained};1"))
    same(values(nextbatch.load(saved_as("pandas", tmp_path, cell), like=train)), [expected])


def test_a_column_of_text_has_no_say_in_the_served_marks(load):
    train = load({"c": ["1.234,5"], "version": ["1.2"]}, text="version")
    same(values(load({"c": ["2.500"], "version": ["1.2"]}, like=train)), [2500])


def test_each_column_keeps_its_own_order_of_dates(load):
    train = load({"a": ["13/01/1970"], "b": ["01/13/1970"]})
    served = load({"a": ["02/01/1970"], "b": ["02/01/1970"]}, like=train)
    assert served[0][0].tolist() == [86400, 31 * 86400, 0]


@pytest.mark.parametrize("options", [{"text": "c"}, {"hash": {"c": 1000}}])
def test_an_id_is_one_with_and_without_its_point(load, options):
    first, twin, other, _ = values(load(["101", "101.0", "101.5", "A"], **options))
    assert first == twin != other
    train = load(["101.0", "2000000.0"], **options)
    same(values(load(["101", "2000000"], like=train)), values(train))
    frame = pd.DataFrame({"c": np.float32([101, 2e6]), "k": 0})
    same(values(nextbatch.load(frame, like=train)), values(train))


@pytest.mark.parametrize(
    ("numbers", "dtype"),
    [
        (1_700_000_000.25 + np.arange(100), "float64"),
        (np.append(0.5, 1_700_000_000.25 + np.random.default_rng(0).permutation(100_000)), "float64"),
        (np.random.default_rng(0).random(5000) * 1e9, "float32"),
        (1 + np.arange(100) * 1e-12, "float32"),
    ],
)
def test_float64_is_for_values_that_float32_would_merge_by_whole_units(load, numbers, dtype):
    assert load({"c": numbers})[0][0].dtype == dtype
    assert load({"c": numbers}, label="c")[0][1].dtype == dtype
