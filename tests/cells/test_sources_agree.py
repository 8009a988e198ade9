"""The same cells mean the same in a CSV file, a DataFrame and a Parquet file, or are refused alike.

`python tests/cells/test_sources_agree.py FIRST COUNT` runs more seeds.
"""

import csv
import random
import sys
import tempfile
import warnings
from datetime import datetime, timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nextbatch
from nextbatch.sources.tables import table_source

MARKS = [(".", "")] * 4 + [(",", ""), (".", ","), (",", "."), (",", "\u202f"), (".", "'"), (",", " ")]
MARKERS = ["", "", "NA", "null", "?", "nan", "None", "#N/A", "-999", "-999.0", "unknown"]
WORDS = ["cat", "dog", "Åre", "b, c", 'say "x"', "two\nlines", "5more", "1.2.10", "10:30", "c0", "x\n"]
ODDITIES = ["-", "#DIV/0!", "$5", "12%", "(4.50)", "1O", "1,5", "1,500", "1,234.5", "2.5", "[1, 2]", "7 8 9"]
DAY_FORMATS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%d-%b-%Y"]
DAY_FORMATS += ["%b %Y", "%Y-%m", "%YQ1"]
PADDING = [" ", " ", "  ", "\t", "\u00a0", ""]


def numbers(rng, marks, most_digits=15):
    decimal, thousands = marks
    digits = rng.choice([1, 2, 4, 7, 8, 9, most_digits])
    styles = rng.sample(["integer", "integer", "fraction", "whole", "exponent", "rare"], rng.randint(1, 2))

    def number():
        whole = f"{rng.randrange(10**digits):,}".replace(",", thousands)
        sign = rng.choice(["", "", "", "", "-", "+", "\u2212"])
        return {
            "integer": f"{sign}{whole}",
            "fraction": f"{sign}{whole}{decimal}{rng.randrange(10 ** rng.randint(1, 4))}",
            "whole": f"{sign}{whole}{decimal}0",
            "exponent": f"{sign}{rng.randint(1, 9)}{decimal}5{rng.choice('eED')}{rng.randint(-9, 40):+}",
            "rare": rng.choice(["inf", "-Infinity", "+nan", "007", "'3'", f"{decimal}5", f"5{decimal}"]),
        }[rng.choice(styles)]

    return number


def lists(rng, marks):
    number = numbers(rng, rng.choice([(marks[0], ""), marks]))
    opening, closing = rng.choice(["[]", "[]", "()", "{}", ("", ""), ("[ ", " ]")])
    separator = rng.choice([", ", ",", " ", ";", "; ", "\t", "\n "])
    length, rows = rng.choice([1, 2, 3, 6]), rng.choice([1, 1, 2])
    gaps, slips = rng.choice([0, 0, 0.1]), rng.choice([0, 0, 0, 0.03])

    def one():
        count = length + 1 if rng.random() < slips else length
        items = [rng.choice(MARKERS[2:]) if rng.random() < gaps else number() for _ in range(count)]
        return opening + separator.join(items) + closing

    if rows == 1:
        return one
    return lambda: opening + separator.join(one() for _ in range(rows)) + closing


def dates(rng, marks):
    day_format, days = rng.choice(DAY_FORMATS), rng.choice([5, 4000])
    return lambda: (datetime(2020, 1, 1) + timedelta(rng.random() * days)).strftime(day_format)


def one_of(choices):
    def style(rng, marks):
        chosen = rng.sample(choices, rng.randint(1, 3))
        return lambda: rng.choice(chosen)

    return style


def ids(rng, marks):
    return lambda: f"{rng.getrandbits(24):06x}"


def amounts(rng, marks):
    decimal, thousands = rng.choice([marks, *MARKS])
    form = rng.choice(
        ["${}", "-${}", "(${})", "{} €", "EUR {}", "{}%", "{} %", "{} kg", "{}kmpl", "{} years"]
    )
    digits, places = rng.choice([1, 3, 4, 7]), rng.choice([0, 1, 2, 3])
    marks_for = str.maketrans({",": thousands, ".": decimal})
    return lambda: form.format(f"{rng.random() * 10**digits:,.{places}f}".translate(marks_for))


def filled_in(forms):
    def style(rng, marks):
        form = rng.choice(forms)
        return lambda: form.format(rng.randrange(1, 24), rng.randrange(24, 60), rng.randrange(100, 1000))

    return style


TIMES = ["{0}:{1}", "{0}:{1}:{1}", "{0}:{1} PM", "{0} days 01:{1}:00", "{0}h {1}m", "PT{0}H{1}M", "{1}:{1}"]
NOTATIONS = ["{0}:{1}.5", "np.float64({0}.{1})", "[0.{0} ... 0.{1}]", "({0}+{1}j)", '{{"a": {0}}}', "{0}-{1}"]
NOTATIONS += ["<{0}", "{2}/{1}", "020 7946 0{2}", "{0},{2},{2}", "{0}.{2}.{2}", "{2}.0", "{2}"]

STYLES = [numbers, numbers, numbers, lists, lists, dates, ids, one_of(WORDS), one_of(WORDS)]
STYLES += [one_of(["true", "False", "TRUE", "false"]), one_of(MARKERS), one_of(ODDITIES)]
STYLES += [amounts, amounts, filled_in(TIMES), filled_in(NOTATIONS)]


def random_column(rng, rows, marks, usual):
    cells = [usual() for _ in range(rows)]
    for _ in range(rng.choice([0, 1, 1, 2])):
        other = rng.choice([one_of(MARKERS), one_of(MARKERS), rng.choice(STYLES)])(rng, marks)
        first = rng.choice([0, 0, rows * 9 // 10])  # far down, the first lines of a file give no hint of it
        share = rng.choice([0, 0.03, 0.15, 0.5, 1])
        for row in range(first, rows):
            if rng.random() < share:
                cells[row] = other()
        cells[rng.randrange(first, rows)] = other()
    if rng.random() < 0.1:
        cells[: rows * 3 // 4] = [rng.choice(["", "NA", "1"])] * (rows * 3 // 4)
    if rng.random() < 0.3:
        share = rng.choice([0.1, 1])
        for row in range(rows):
            if rng.random() < share:
                cells[row] = rng.choice(PADDING) + cells[row] + rng.choice(PADDING)
    return cells


def random_case(seed):
    rng = random.Random(seed)
    rows, marks = rng.choice([1, 3, 30, 30, 120, 700]), rng.choice(MARKS)
    names = [f"c{number}" for number in range(rng.choice([1, 1, 2, 3]))]
    choices = {
        "na_values": rng.sample(["unknown", -999, "-", "cat", "#DIV/0!", " ?", "1,5"], 2),
        "decimal": marks[0],
        "thousands": marks[1] or None,
        "dayfirst": rng.random() < 0.5,
        "text": rng.choice(names),
        "hash": {rng.choice(names): 1000},
    }
    options = {name: value for name, value in choices.items() if rng.random() < 0.25}
    columns = {"row": [str(row) for row in range(rows)]}
    for name in names:
        usual = rng.choice(STYLES)(rng, marks)
        if len(names) == 1 and rng.random() < 0.2:
            # Alone, since sources that refuse these do so at different steps, and so name different columns.
            usual = numbers(rng, marks, most_digits=rng.choice([17, 19, 22]))
        columns[name] = random_column(rng, rows, marks, usual)
    return columns, options


def outcome(source, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            data = nextbatch.load(source, **options)
        except nextbatch.DataError as error:
            return {"refusal": error.cause}
        x = data[:][0]
    return {
        "features": data.features,
        "categories": {name: list(texts) for name, texts in data.categories.items()},
        "dtype": x.dtype,
        "x": np.where(x == x, x.astype(object), None).tolist(),
        "warnings": [
            (getattr(one.message, "cause", one), getattr(one.message, "fix", None)) for one in caught
        ],
        "inferred": {
            what: found
            for what, found in data.recipe.inferred.items()
            if what not in ("encoding", "separator")
        },
    }


def outcomes(columns, options, folder):
    """By source. Half of the empty cells are nulls in a table."""
    path, parquet = folder / "cells.csv", folder / "cells.parquet"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([columns, *zip(*columns.values(), strict=True)])
    with_nulls = {
        name: [None if cell == "" and row % 2 else cell for row, cell in enumerate(cells)]
        for name, cells in columns.items()
    }
    frame = pl.DataFrame(with_nulls, schema=dict.fromkeys(columns, pl.String))
    frame.write_parquet(parquet, row_group_size=250)
    options = {**options, "cache_dir": folder / "cache"}
    found = {
        "CSV": outcome(path, sep=",", header=0, **options),
        "pandas": outcome(pd.DataFrame(with_nulls), **options),
        "Polars": outcome(frame, **options),
        "Parquet": outcome(parquet, **options),
    }
    with mock.patch.object(table_source, "_SMALLEST_CHUNK", len(frame) * 4):
        found["Parquet beyond memory"] = outcome(parquet, memory=1, **options)
    return found


def check(seed):
    columns, options = random_case(seed)
    with tempfile.TemporaryDirectory() as folder:
        found = outcomes(columns, options, Path(folder))
    for source, own in found.items():
        assert own == found["CSV"], f"seed {seed}: {source} differs from CSV, with {options}"
    return found["CSV"]


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_random_cells(first):
    refusals = sum("refusal" in check(seed) for seed in range(first, first + 100))
    assert 10 < refusals < 60  # both sides of the property are tried


@pytest.mark.parametrize(
    ("cells", "options", "dtype", "x"),
    [
        (["1,2,3", "4,5,6"], {}, "float32", [[1, 2, 3], [4, 5, 6]]),
        (["[[1,2],[3,4]]", ""], {}, "float32", [[1, 2, 3, 4], [None] * 4]),
        (["[1, 2]", "-999", " NA"], {"na_values": -999}, "float32", [[1, 2], [None] * 2, [None] * 2]),
        (["-999.00", "2.5"], {"na_values": -999}, "float32", [[None], [2.5]]),
        (["0.25", "16777219"], {}, "float64", [[0.25], [16777219]]),
        (["0.25", "16777217.0"], {}, "float32", [[0.25], [16777216]]),
        (["2.345,5", "1.000"], {}, "float32", [[2345.5], [1000]]),
        ([" b", "a ", "b", " "], {}, "float32", [[1], [0], [1], [None]]),
        (["1", " NA ", "\u00a02"], {}, "float32", [[1], [None], [2]]),
        (["1"] * 500 + ["2,5"], {}, "float32", [[1]] * 500 + [[2.5]]),
    ],
)
def test_what_all_sources_read(tmp_path, cells, options, dtype, x):
    for source, found in outcomes({"c": cells, "k": ["0"] * len(cells)}, options, tmp_path).items():
        assert (found["dtype"], [row[:-1] for row in found["x"]]) == (dtype, x), source


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        check(seed)
    print(f"{count} cases agreed")
