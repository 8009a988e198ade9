"""`skipfooter=`, and the totals and notes that are refused with it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import same, whole

import nextbatch
from nextbatch import DataError
from nextbatch.sources.csv.csv_source import CsvSource

ROWS = "a,b\n1,5\n7,2\n3,4\n"
X = [[1, 5], [7, 2], [3, 4]]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("footer", "count"),
    [("9,9\n", 1), ("9,9", 1), ("\nSource: a, b; c\n\n", 3), ('"two\nlines",\nend\n', 2), ('a 5" disk\n', 1)],
)
def test_skipfooter_counts_lines_as_pandas_does(write, footer, count, ending):
    path = write((ROWS + footer).replace("\n", ending))
    same(pd.read_csv(path, skipfooter=count, engine="python").to_numpy(), X)
    same(whole(nextbatch.load(path, skipfooter=count))[0], X)


def test_skipfooter_applies_to_each_file_and_is_part_of_what_is_cached(write):
    paths = [write(ROWS, "1.csv"), write(ROWS + "8,8\n", "2.csv")]
    assert len(nextbatch.load(paths)) == 7
    data = pickle.loads(pickle.dumps(nextbatch.load(paths, skipfooter=1, drop="a", memory=1)))
    assert data.column("a").tolist() == [1, 7, 1, 7, 3]


def test_skipfooter_applies_to_a_sheet(tmp_path):
    frame = pd.DataFrame([*X, ["Source:\nour own", None]], columns=["a", "b"])
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    same(whole(nextbatch.load(tmp_path / "a.xlsx", skipfooter=1))[0], X)


@pytest.mark.parametrize("count", [-1, 1.5, 4, 99])
def test_a_count_that_cannot_be_skipped_is_refused(write, count):
    with pytest.raises(DataError, match="skipfooter"):
        nextbatch.load(write(ROWS), skipfooter=count)


def refusal(path, **options):
    with pytest.raises(DataError) as caught:
        nextbatch.load(path, **options)
    return caught.value


def sales(count=40, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "region": rng.choice(["N", "S", "E"], count),
            "units": rng.integers(1, 50, count),
            "sales": rng.uniform(1, 500, count).round(2),
            "profit": rng.normal(5, 40, count).round(1),
        }
    )


TOTALS = {
    "labelled": "Summe,{units:.0f},{sales:.2f},{profit:.1f}",
    "in another script": "合计,{units:.0f},{sales:.2f},{profit:.1f}",
    "blank": ",{units:.0f},{sales:.2f},{profit:.1f}",
    "under one column": ",,{sales:.2f},",
    "of both signs": "All,,,{profit:.1f}",
    "rounded": "All,,{sales:.0f},",
    "beside a mean": "All,25,{sales:.2f},5.0",
    "above a mean": "All,{units:.0f},{sales:.2f},\nMean,25,250.5,5.0",
    "above a blank line": "All,{units:.0f},{sales:.2f},\n",
    "above a note": "All,{units:.0f},{sales:.2f},\n\nSource: our own",
    "above a padded note": "All,{units:.0f},{sales:.2f},\nSource: our own,,,",
}


@pytest.mark.parametrize("footer", TOTALS.values(), ids=TOTALS)
@pytest.mark.parametrize("count", [12, 40, 30_000])
def test_totals_are_refused_and_the_fix_leaves_them_out(write, footer, count):
    frame = sales(count)
    path = write(frame.to_csv(index=False) + footer.format(**frame.sum(numeric_only=True)) + "\n")
    error = refusal(path)
    assert error.where.endswith(f"line {count + 2}")
    assert "totals" in error.cause
    assert nextbatch.load(path, **error.fix.options[0]).column("units").tolist() == frame["units"].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "town,a,b\nOslo,120,31\nBern,345,17\nYhteensä,465,48\n",
        "year,share\n2001,33.3\n2002,33.3\n2003,16.7\n2004,16.6\n,100\n",
        "a,b\n31,12\n17,45\n26,33\n52,19\n126,109\n",
        "id,v\n" + "".join(f"{n},{n % 7}\n" for n in range(70)) + "Total,210\n",
        "day,v\n" + "".join(f"2024-01-{n},{n % 7}\n" for n in range(10, 31)) + "Total,63\n",
    ],
    ids=["two rows", "rounded values", "no label", "under ids", "under dates"],
)
def test_other_totals_are_refused_too(write, text):
    error = refusal(write(text))
    assert len(nextbatch.load(write(text), **error.fix.options[0])) == text.count("\n") - 2


@pytest.mark.parametrize("unit", ["", "%"])
@pytest.mark.parametrize(
    "terms", [(500, 300, 200, 100), (40, 30, 20, 10), (30, 25, 45), (25, 25, 50), (20, 20, 60)]
)
def test_totals_of_round_numbers_are_refused(write, terms, unit):
    rows = zip(["Rent", "Food", "Car", "Fun"], terms, strict=False)
    lines = [f"{item},{cost}{unit}\n" for item, cost in [*rows, ("Total", sum(terms))]]
    path = write("item,cost\n" + "".join(lines))
    error = refusal(path)
    assert "totals" in error.cause
    assert len(nextbatch.load(path, **error.fix.options[0])) == len(terms)


@pytest.mark.parametrize(
    "rows",
    [
        ["1", "1", "2", "4", "8"],
        ["1", "2", "4", "8", "16"],
        ["0", "1", "1", "2"],
        ["1", "1", "2", "3", "5", "8"],
        ["1,0,0", "0,1,0", "0,0,1", "1,0,0"],
    ],
)
def test_a_series_or_a_one_hot_table_with_named_rows_is_read(write, rows):
    text = "".join(f"step{number},{row}\n" for number, row in enumerate(rows))
    assert len(nextbatch.load(write(text))) == len(rows)


def test_skipfooter_0_says_that_the_totals_are_a_row(write):
    path = write("a,b\n31,12\n17,45\n26,33\n52,19\n126,109\n")
    assert refusal(path).fix.options == ({"skipfooter": 1}, {"skipfooter": 0})
    assert len(nextbatch.load(path, skipfooter=0)) == 5


@pytest.mark.parametrize(
    "text",
    [
        "a\n1\n2\n3\n",
        "a,b\n1,2\n3,4\n4,6\n",
        "a,b,c\n0,0,0\n1,10,7\n2,20,14\n3,30,21\n",
        "name,age\nAnn,31\nBob,14\nEve,45\n",
        "a,b\n" + "0,0\n" * 30,
        "a\n1\n6255\n1\n6255\n",
        "a,b\n" + "0,0\n" * 30 + "1,1\n0,0\n1,1\n",
        "size\n" + "".join(f"{2**n}\n" for n in range(30)),
        "n,so far\n" + "".join(f"{n},{n * (n + 1) // 2}\n" for n in range(50)),
        "land,a,b\nChad,1,2\nFiji,5,3\nPeru,7,7\nSan Marino,,\n",
        "a,b\n1,inf\n1e308,1e308\n1e308,-inf\n1e308,inf\n",
    ],
)
def test_a_last_row_that_only_happens_to_look_like_a_footer_is_read(write, text):
    assert len(nextbatch.load(write(text))) == text.count("\n") - 1


def test_totals_are_found_in_each_of_several_files(write):
    frames = [sales(20, seed) for seed in range(3)]
    texts = [frame.to_csv(index=False) + f"All,{frame['units'].sum()},,\n" for frame in frames]
    paths = [write(text, f"{number}.csv") for number, text in enumerate(texts)]
    assert len(nextbatch.load(paths, **refusal(paths).fix.options[0])) == 60
    write(frames[0].to_csv(index=False), "0.csv")
    error = refusal(paths)
    assert error.where.endswith("1.csv, line 22")
    assert error.fix.options == ({"skipfooter": 0},)  # skipping a line would cost 0.csv a row


def under_totals(frame, totals):
    header, rows = frame.to_csv(index=False).split("\n", 1)
    return f"{header}\n{totals.format(**frame.sum(numeric_only=True))}\n{rows}"


@pytest.mark.parametrize("kind", ["labelled", "blank", "under one column", "beside a mean"])
@pytest.mark.parametrize("count", [12, 30_000])
@pytest.mark.parametrize(("title", "options"), [("", {}), ("Sales\n\n", {}), ("1,2,3,4\n", {"skiprows": 1})])
def test_totals_in_the_first_row_are_refused(write, kind, count, title, options):
    frame = sales(count)
    path = write(title + under_totals(frame, TOTALS[kind]))
    error = refusal(path, **options)
    assert error.where.endswith(f"line {title.count(chr(10)) + 2}")
    assert nextbatch.load(path, **error.fix.options[0]).column("units").tolist() == frame["units"].tolist()


def test_totals_in_the_first_row_are_skipped_only_if_each_file_has_them(write):
    paths = [write(under_totals(sales(20, seed), TOTALS["labelled"]), f"{seed}.csv") for seed in range(2)]
    assert len(nextbatch.load(paths, **refusal(paths).fix.options[0])) == 40
    write(sales(20).to_csv(index=False), "1.csv")
    assert refusal(paths).fix.options == ({"skipfooter": 0},)


@pytest.mark.parametrize(
    "values", [(50, 30, 15, 5), (50, 23, 17, 10), (*(2**power for power in range(20, -1, -1)), 1)]
)
def test_a_largest_row_that_only_happens_to_be_half_of_all_is_read(write, values):
    rows = "".join(f"item {chr(97 + number)},{value}\n" for number, value in enumerate(values))
    assert len(nextbatch.load(write("item,share\n" + rows))) == len(values)


@pytest.mark.parametrize("options", [{"drop": "sales"}, {"features": ["units", "profit"]}])
@pytest.mark.parametrize("footer", [TOTALS["under one column"], TOTALS["beside a mean"]])
def test_totals_under_a_column_that_is_left_out_are_refused(write, footer, options):
    frame = sales()
    path = write(frame.to_csv(index=False) + footer.format(**frame.sum(numeric_only=True)) + "\n")
    error = refusal(path, **options)
    assert "sum of 'sales'" in error.cause
    assert len(nextbatch.load(path, **options, **error.fix.options[0])) == 40
    train = nextbatch.load(frame, **options)
    assert refusal(path, like=train).fix.options == error.fix.options


@pytest.mark.parametrize("cells", [("3", "9", "4", "900"), ("3", "1e999", "x", "7"), ("1", "2", "4", "8")])
def test_a_large_last_value_in_a_column_that_is_left_out_is_no_total(write, cells):
    rows = "".join(
        f"{name},{cell},{len(name)}\n" for name, cell in zip(["Al", "Bob", "Cleo", "Di"], cells, strict=True)
    )
    assert len(nextbatch.load(write("name,code,letters\n" + rows), drop="code")) == 4


def test_a_wide_file_is_not_added_up_for_the_few_columns_that_hold_out_by_chance(write, monkeypatch):
    rows, width = 2000, 600
    values = np.random.default_rng(0).integers(1, 100, (rows, width))
    values[[0, -1], :100] = 1000  # these outweigh the few rows beside them, so the adding up starts
    values[[0, -1], :5] = 10**9  # and these outweigh all
    path = write(pd.DataFrame(values).add_prefix("c").assign(label="cat").to_csv(index=False))
    rows_read, read = [], CsvSource.read_numbers

    def counting(source, numbers, slots):
        rows_read.append(len(numbers))
        return read(source, numbers, slots)

    monkeypatch.setattr(CsvSource, "read_numbers", counting)
    assert len(nextbatch.load(path)) == rows
    assert 100 < sum(rows_read) < rows // 4


def test_ranges_that_rule_out_a_total_spare_the_look_at_the_last_rows(write, monkeypatch):
    monkeypatch.delattr(CsvSource, "read_numbers")
    rows = "".join(f"{20 + n},{1.5 + n / 100},{n % 2}\n" for n in range(30))
    assert len(nextbatch.load(write("age,height,member\n" + rows))) == 30


def test_a_large_file_is_cleared_by_its_last_rows(write, monkeypatch):
    frame = sales(50_000).assign(id=range(50_000), trend=range(-20_000, 30_000))
    rows_read, read = [], CsvSource.read_numbers
    monkeypatch.setattr(
        CsvSource, "read_numbers", lambda self, rows, slots: rows_read.extend(rows) or read(self, rows, slots)
    )
    nextbatch.load(write(frame.to_csv(index=False)))
    assert 0 < len(rows_read) < 500


@pytest.mark.parametrize(
    "footer",
    [
        "Source: our own\n",
        "\nNotes\n1) rounded, and so on\n\n",
        "(40 rows)\n",
        "# end\n",
        "Source: our own,,,\n",
        ",,,\nProvisional,,,\n",
        "Figures for the north are provisional,,,\n",
        "Rows,40,,\n",
        '"A note\nof two lines",,,\nSource: our own,,,\n',
    ],
)
def test_a_note_is_refused_and_the_fix_leaves_it_out(write, footer):
    path = write(sales().to_csv(index=False) + footer)
    assert len(nextbatch.load(path, **refusal(path).fix.options[0])) == 40


FILMS = "title,year,score\nUp,2009,8.3\nHeat,1995,8.2\nJaws,1975,8.1\n"


@pytest.mark.parametrize("title", ["Dune: Part Three", "The Lord of the Rings", "M*A*S*H", "Source Code"])
def test_a_last_title_with_gaps_is_a_row(write, title):
    path = write(f"{FILMS}{title},,\n")
    data = nextbatch.load(path)
    assert data.column("title").tolist()[-1] == title
    assert len(nextbatch.load(path, like=data)) == 4


@pytest.mark.parametrize(
    "note", ["Source: IMDb", "* estimated", "\u00a9 Films Ltd", "Scores are those of last year", "\nDraft"]
)
def test_a_note_under_titles_is_refused(write, note):
    path = write(f"{FILMS}{note},,\n")
    assert len(nextbatch.load(path, **refusal(path).fix.options[0])) == 3


def test_a_bad_row_above_good_ones_is_no_footer(write):
    assert "skipfooter" not in str(refusal(write(ROWS + "oops\n5,5\n")))


REPORT = [
    *["shop,sales,staff", "a,120.5,14", "b,310.25,9", "c,87,22", "North,517.75,45"],
    *["d,201,17", "e,95.5,31", "South,296.5,48", "f,66,5", "g,140,12", "West,206,17"],
]


@pytest.mark.parametrize("features", [None, ["sales"]])
def test_subtotals_are_refused(features, write):
    path = write("\n".join(REPORT))
    with pytest.raises(DataError, match=r"line 5: .*subtotals.*line 8"):
        nextbatch.load(path, features=features)
    assert len(nextbatch.load(path, features=features, skipfooter=0)) == 10


@pytest.mark.parametrize("numbers", [[1, 1, 2] * 30, [1, 2, 3, 2, 2, 4, 1, 3, 4], [1, 2, 3, 5, 8, 13, 21]])
def test_small_numbers_that_add_up_by_chance_are_rows(numbers, write):
    text = "kind,n\n" + "".join(f"a,{number}\n" for number in numbers)
    assert len(nextbatch.load(write(text))) == len(numbers)
