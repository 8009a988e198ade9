import numpy as np
import pytest
from rich.cells import cell_len
from support import run_python, same

import nextbatch
from nextbatch.cli.inspection import column_profile
from nextbatch.cli.inspection.snippet import python_lines
from nextbatch.core.errors import printable
from nextbatch.sources import source

ROWS = 300


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def sampled(monkeypatch):
    """A sample and pieces far smaller than the file, as they are for a huge one."""
    monkeypatch.setattr(column_profile, "_MOST_SAMPLED", 30)
    monkeypatch.setattr(source, "CELLS_PER_JOB", 100)


def found(report):
    return {finding["kind"]: finding["columns"] for finding in report["findings"]}


def test_the_facts(inspected, write):
    write("#;size;town;y\n0;1,5;b;no\n1;;a;yes\n2;-3;b;no\n")
    report = inspected("data.csv", "--label", "y")
    assert (report["rows"], report["left_out"]) == (3, ["#"])
    assert "decimal commas" in report["read_as"]
    assert [list(column.values()) for column in report["columns"]] == [
        ["size", "feature", "float", -3, 1.5, 1, None],
        ["town", "feature", "text", None, None, 0, 2],
        ["y", "label", "text", None, None, 0, 2],
    ]
    assert report["classes"] == [{"class": "no", "rows": 2}, {"class": "yes", "rows": 1}]
    assert report["batch"] == {
        "x": {"shape": [32, 2], "dtype": "float32", "first_rows": [[1.5, 1], [None, 0], [-3, 1]]},
        "y": {"shape": [32], "dtype": "int64", "first_rows": [[0], [1], [0]]},
    }


def test_sound_data_has_no_findings(inspected, table, random):
    table({"a": random.random(ROWS), "b": random.integers(0, 9, ROWS), "y": random.integers(0, 3, ROWS)})
    assert found(inspected("data.csv", "--label", "y")) == {}


@pytest.mark.usefixtures("sampled")
def test_every_finding(cli, inspected, table, random):
    y = np.repeat([0, 1, 2], [200, 90, 10])
    table(
        {
            "counter": np.arange(ROWS) * 7,
            "shuffled": random.permutation(ROWS),
            "name": [f"n{row}" for row in range(ROWS)],
            "same": [4] * ROWS,
            "copy": y,
            "verdict": ["cab"[label] for label in y],
            "large": 893745698 + 2 * random.integers(0, 10**6, ROWS),
            "small": ["", *random.random(ROWS - 1)],
            "endless": [np.inf, *random.random(ROWS - 1)],
            "y": y,
        }
    )
    report = inspected("data.csv", "--label", "y")
    assert report["sampled_rows"] == 30
    assert found(report) == {
        "equals_label": ["copy"],
        "reveals_label": ["verdict"],
        "id_like": ["counter", "shuffled", "name"],
        "constant": ["same"],
        "missing": ["small"],
        "infinite": ["endless"],
        "sorted_by_label": [],
        "imbalanced": [],
        "float32_rounds": ["large"],
        "scales": ["large", "small"],
    }
    flags = " ".join(dict.fromkeys(flag for one in report["findings"] for flag in one["flags"][:1])).split()
    assert set(found(inspected("data.csv", "--label", "y", *flags))) == {"sorted_by_label", "imbalanced"}
    assert "Histograms are of 30 random rows" in cli("inspect", "data.csv").out


@pytest.mark.usefixtures("sampled")
@pytest.mark.parametrize("row", [1, 25, 150, ROWS - 1])
def test_one_row_outside_the_sample_refutes_a_finding(inspected, table, random, row):
    y = random.integers(0, 2, ROWS)
    copy, counter, flat = y.copy(), np.arange(ROWS), np.zeros(ROWS, int)
    copy[row], counter[row], flat[row] = 1 - y[row], row - 1, 1
    table({"copy": copy, "counter": counter, "flat": flat, "y": y})
    assert found(inspected("data.csv", "--label", "y")) == {}


@pytest.mark.usefixtures("sampled")
@pytest.mark.parametrize(
    ("y", "kinds"),
    [
        (np.linspace(9, 0, ROWS), {"sorted_by_label"}),
        (np.linspace(0, 9, ROWS)[np.r_[25:ROWS, :25]], set()),
        (np.arange(ROWS) // 50 % 2, {"label_runs"}),
        (np.ones(ROWS, int), {"one_class"}),
    ],
)
def test_the_order_of_the_labels(inspected, table, random, y, kinds):
    table({"a": random.random(ROWS), "y": y})
    assert set(found(inspected("data.csv", "--label", "y"))) == kinds


def test_large_random_numbers_are_no_ids_and_huge_neighbours_no_constant(inspected, table, random):
    table({"count": random.integers(0, 10**9, 50), "huge": 10**18 + np.arange(50) % 2})
    assert not {"id_like", "constant"} & set(found(inspected("data.csv")))


def test_a_wide_table_fits_80_columns(cli, table, random):
    table({f"測定 with a long name {at}": random.integers(0, 10**9, 20) for at in range(6000)})
    lines = cli("inspect", "data.csv", "--label", -1).out.splitlines()
    assert lines[0] == "data.csv: 20 rows, 6,000 columns"
    assert len(lines) < 70
    assert max(map(cell_len, lines)) <= 80
    assert len(cli("inspect", "data.csv", "--all").out.splitlines()) > 6000


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--label y",
        "--label n",
        "--label y,n --one-hot --scale minmax --missing mean",
        "--label y --missing drop --drop empty",
        "--hash town=8 --text n",
        "--features {'a':['n'],'b':['town','day']}",
    ],
)
@pytest.mark.parametrize("rows", [1, 2, 40])
def test_odd_tables_are_shown_in_every_form(cli, inspected, table, flags, rows):
    columns = {"n": [1e300, -1e300, 0.5], "town": ["a", "", "b"], "day": ["2024-01-31", "1900-02-01", ""]}
    columns |= {"flag": [True, False, True], "empty": [""] * 3, "y": ["p", "q", "q"]}
    table({name: (cells * 20)[:rows] for name, cells in columns.items()})
    flags = ["--header", 0, *flags.split()]
    done = cli("inspect", "data.csv", *flags, "--html", "page.html")
    assert (done.status, done.err) == (0, "Wrote page.html\n")
    assert done.out.endswith(inspected("data.csv", *flags)["python"] + "\n")


@pytest.mark.parametrize(
    "name", ['it\'s "x"', "a\\b", "[red]x[/red]", "\x1b[2J", "line\nbreak", "'); 1/0 #", "é" * 90]
)
def test_the_pasted_lines_run_and_text_stays_text(cli, table, name):
    path = table({"a": [1, 2, 3], name: [name, "other", name]}, name.replace("/", "") + ".csv")
    done = cli("inspect", path.name, "--header", 0, "--label", repr(name), "--scale", 2)
    assert done.out.replace("\n", "").isprintable()
    assert printable(name)[:12] in done.out.partition("Classes")[2].partition("Findings")[0]
    pasted = {}
    exec(done.out.rpartition("In Python\n")[2], pasted)
    assert sorted(pasted["data"].classes) == sorted([name, "other"])
    same(np.sort(pasted["x"], axis=0), [[0.5], [1], [1.5]])


def test_the_pasted_lines_hold_no_secret():
    lines = python_lines({"source": "memory://me:secret@bucket/a.csv?token=secret"}, 32)
    assert "secret" not in lines
    assert "'memory://bucket/a.csv'" in lines


def test_a_terminal_without_unicode(table):
    path = table({"größe": [1, 2, 3], "y": ["猫", "犬", "猫"]})
    code = "import sys, nextbatch.cli; sys.exit(nextbatch.cli.main())"
    out = run_python(code, "inspect", path, "--label", "größe", PYTHONIOENCODING="ascii").stdout
    pasted = {}
    exec(out.rpartition("In Python\n")[2], pasted)
    assert pasted["data"].features == nextbatch.load(path, label=0).features


def test_the_findings_follow_each_columns_own_treatment(inspected, table, random):
    gaps = ["", *random.random(49).round(3).tolist()]
    path = table({"a": gaps, "b": gaps[::-1], "c": random.random(50) * 1e6, "w": random.random(50)})
    report = inspected(path, "--weight", "w", "--missing", "a=median", "--scale", "a=log1p,standard,b=none")
    assert found(report) == {"missing": ["b"], "scales": ["c", "b"]}
    assert "x, y, weight = data.next_batch" in report["python"]
    assert "scale={'a': ['log1p', 'standard'], 'b': None}" in report["python"]
    assert not found(inspected(path, "--missing", "x=median", "--scale", "c=robust"))


def test_labels_and_steps_that_are_not_finite_are_findings(inspected, table, random):
    assert found(
        inspected(table({"a": random.random(9), "y": [np.inf, *random.random(8)]}), "--label", "y")
    ) == {"infinite": ["y"]}
    np.savez("gap.npz", x=random.random((9, 2)), y=[np.nan, *random.random(8)])
    assert found(inspected("gap.npz")) == {"missing": ["y"]}
    assert "infinite" in found(inspected(table({"steps": ["[0.5, inf]", "[1]"] * 4}), "--pad", "0"))


def test_dividing_all_columns_leaves_their_scales_apart(inspected, table, random):
    path = table({"a": random.random(50) * 1e6, "b": random.random(50)})
    assert found(inspected(path, "--scale", "2")) == {"scales": ["a", "b"]}


def test_weights_and_labels_are_shown_as_they_were_given(cli, table, random):
    path = table(dict(zip("atyw", random.random((4, 9)), strict=True)))
    shown = " ".join(cli("inspect", path, "--label", "y,t", "--weight", "w").out.split())
    assert "label 'y', 't' weight 'w' missing" in shown
