"""The CSV kernels read numbers and lists in machine code. They must agree with the grammar in cells/."""

import csv
import random

import numpy as np
import pytest
from support import same, whole

import nextbatch
from nextbatch.cells import lists, markers, numerals
from nextbatch.cells.numerals import NumberMarks
from nextbatch.sources.csv import scanned_columns

MARKS = [(".", ""), (",", ""), (".", ","), (",", "."), (",", "\u202f"), (".", "'"), (",", " ")]


@pytest.fixture(autouse=True)
def kernels_alone(monkeypatch):
    """As for a large file, no faulty column is handed to the grammar."""
    monkeypatch.setattr(scanned_columns, "_SMALL_DATA", 0)


def near_numbers(rng, marks, count):
    """Texts that are numbers, or a slip away from one."""
    pieces = ["1", "23", "456", "007", "0", "456", *marks, *marks, ".", ",", "e", "E", "D+", "d-", "+", "-"]
    pieces += ["\u2212", "inf", "Infinity", "nan", "'", "_", "x", "\u0663", "9" * 20]
    texts = {"".join(rng.choices(pieces, k=rng.randint(1, 6))).strip() for _ in range(count)}
    texts |= {f"{rng.choice('+-')}1{marks.thousands}234{text}" for text in sorted(texts)[::4]}
    return sorted(text for text in texts if not markers.is_marker(text))


def load(path, cells, marks, **options):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([["k", "c"], *(["0", cell] for cell in cells)])
    given = {"decimal": marks.decimal, "thousands": marks.thousands or None}
    return nextbatch.load(path, sep=",", header=0, scale=1, **given, **options)


@pytest.mark.parametrize("marks", [NumberMarks(*marks) for marks in MARKS])
def test_the_kernels_take_the_same_texts_for_numbers(tmp_path, marks):
    texts = near_numbers(random.Random(0), marks, 8000)
    numbers = [text for text in texts if numerals.plain(text, marks)]
    words = [text for text in texts if not numerals.plain(text, marks)]
    assert min(len(numbers), len(words)) > 200

    # The refusals say how many cells the kernel took for words.
    with pytest.raises(nextbatch.DataError, match=f"and {len(words) - 1:,} more such cells"):
        load(tmp_path / "words.csv", ["1"] * 20 * len(words) + words, marks)
    with pytest.raises(nextbatch.DataError, match=r"which is not a number\n"):  # and no more such cells
        load(tmp_path / "one word.csv", ["1"] * 20 * len(numbers) + ["word", *numbers], marks)
    found = whole(load(tmp_path / "numbers.csv", numbers, marks), dtype="float64")[0][:, 1]
    same(found, [float(numerals.plain(text, marks)) for text in numbers])


@pytest.mark.parametrize("marks", [NumberMarks(*marks) for marks in MARKS[:2]])
def test_the_kernels_cut_lists_into_the_same_items(tmp_path, marks):
    rng = random.Random(0)
    between = lists.BETWEEN_ITEMS.replace(marks.decimal, "")

    def cell():
        items = [rng.choice(["7", f"-1{marks.decimal}5", "2e3", "NA"]) for _ in range(4)]
        gaps = ["".join(rng.choices(between, k=rng.randint(1, 3))) for _ in items]
        ends = rng.choices(["", " ", "\u00a0", "["], k=2)
        return ends[0] + "".join(item + gap for item, gap in zip(items, gaps, strict=True)) + ends[1]

    cells = [cell() for _ in range(500)]
    found = whole(load(tmp_path / "a.csv", ["[1 2 3 4]"] * 400 + cells, marks), dtype="float64")[0][400:, 1:]
    items = [lists.items(cell, marks) for cell in cells]
    same(found, [[float(numerals.plain(item, marks) or "nan") for item in row] for row in items])
    for character in set(map(chr, range(1, 128))) - set(lists.BETWEEN_ITEMS):
        with pytest.raises(nextbatch.DataError, match="a list of 3 where other rows have 4"):
            load(tmp_path / "b.csv", ["[1 2 3 4]"] * 400 + [f"[1 2 3{character}4]"], marks)


def test_the_short_cut_for_items_agrees_with_the_grammar():
    marks = NumberMarks()
    for text in near_numbers(random.Random(1), marks, 5000):
        simple = numerals.simple_floats([text], marks)
        assert simple is None or simple == [float(numerals.plain(text, marks))]


def test_a_large_file_is_read_where_padding_hides_a_marker(tmp_path):
    data = load(tmp_path / "a.csv", ["1"] * 500 + [" NA "], NumberMarks())
    same(data[-2:][0], [[0, 1], [0, np.nan]])


@pytest.mark.parametrize("cell", ["5", "5.", "inf", "'5'", "[5]"])
def test_one_number_does_not_stand_for_a_whole_list(tmp_path, cell):
    with pytest.raises(nextbatch.DataError, match="a list of 1 where other rows have 2"):
        load(tmp_path / "a.csv", ["[1, 2]"] * 20 + [cell], NumberMarks())
