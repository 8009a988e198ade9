"""Each fix that a refusal offers is applied as a user would apply it, and the right data has to arrive.

CASES has the fixes that are options of `load`, and a test fails if the package offers one that no case takes.
SNIPPETS has those that are Python. The fixes of the checks against a model are in contract/test_fixes.py.
"""

import ast
import errno
import gzip
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import joined, same

import nextbatch
from nextbatch import DataError, NextbatchWarning
from nextbatch.core.errors import Fix

NAN = np.nan
DAY = 86_400  # dates arrive as seconds since 1970
LONG_ID = 2**53 + 1  # the first integer that float64 changes


@dataclass
class Gives:
    """What must arrive once a choice is taken."""

    x: Any
    y: Any = None
    features: list | None = None
    categories: dict | None = None
    typed: dict = field(default_factory=dict)  # the user's own values, for `...` or for an example


@dataclass
class Case:
    """A refusal. `choices` has what each of its choices gives, or the choices of the refusal that follows."""

    source: Any  # a file's content, a tuple with that of several, a function that writes one, or data
    choices: dict
    options: dict = field(default_factory=dict)
    use: Callable = lambda data: data[:]
    patches: dict = field(default_factory=dict)


def lines(*texts):
    return "".join(f"{text}\n" for text in texts)


def column(*cells):
    """A file in which the column `c` has these cells, beside the number of the row in `n`."""
    return lines("n\tc", *(f"{row}\t{cell}" for row, cell in enumerate(cells)))


def frame(cells):
    return pd.DataFrame({"n": range(len(cells)), "c": cells})


def numbered(*values):
    """The x of such a file or frame."""
    return Gives([[row, value] for row, value in enumerate(values)], features=["n", "c"])


def without_c(rows):
    return Gives([[row] for row in range(rows)], features=["n"])


def or_codes(*codes):
    """The two choices that end most refusals of a cell."""
    return {"text=['c']": numbered(*codes), "drop=['c']": without_c(len(codes))}


PADDED = Gives([[1, 2, 0], [3, 4, 5]])
APART_FROM_N = {
    "features={'c': ['c'], 'rest': ['n']}": Gives({"c": PADDED.x, "rest": [[0], [1]]}),
    "features=['c']": PADDED,
}


def saved(name, content):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def npz(**arrays):
    def write():
        np.savez("data.npz", **arrays)
        return "data.npz"

    return write


def class_named_test():
    for shade, name in enumerate(["control", "test"]):
        Path("cells", name).mkdir(parents=True, exist_ok=True)
        Image.new("L", (1, 1), shade).save(f"cells/{name}/1.png")
    return "cells"


def partitions():
    saved("year=2020/a.csv", "a\n1\n")
    saved("year=2021/a.csv", "a\n2\n")
    return "year=*/a.csv"


def beside_a_recipe():
    nextbatch.load(saved("train.csv", "a\n0\n10\n"), scale="minmax").recipe.save("recipe.json")
    return saved("test.csv", "a\n5\n")


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def with_decoded_labels(data):
    x, y = data[:]
    return x, data.recipe.decode(np.zeros(len(x), int) if y is None else y)


def balanced(data):
    """The distinct rows that are drawn when only the second class has any weight."""
    x, y = joined(data.batches(4, balance=[0, 1]))
    return np.unique(x, axis=0), np.unique(y)


TABLE = "a,b\n1,2\n3,4\n"
ROWS = [[1, 2], [3, 4]]
PETS = "a,pet\n1,dog\n2,cat\n"
ANSWERS = "a,ok\n1,yes\n2,no\n"
AS_TRAINED = Gives([[0.5]], typed={"like": "recipe.json"})
LIMITS = [f"<{limit}" for limit in range(10, 41)]
NAMES = [f"user{row:03}" for row in range(200)]

CELLS = {
    "a word among numbers": Case(
        column(*range(10, 30), "oops", 30),
        {"na_values=['oops']": numbered(*range(10, 30), NAN, 30), **or_codes(*range(20), 21, 20)},
    ),
    "a word beside a marker of the user's": Case(
        column(*range(10, 30), "oops", -999),
        {"na_values=['-999', 'oops']": numbered(*range(10, 30), NAN, NAN), **or_codes(*range(21), NAN)},
        {"na_values": [-999]},
    ),
    "a word among numbers, beside like=": Case(
        column(1, "oops", 3),
        {"na_values=['oops']": numbered(1, NAN, 3)},
        {"like": nextbatch.load(frame([5, 6]))},
    ),
    "a spreadsheet's error in the last row": Case(
        column(3, "#DIV/0!"),
        {"na_values=['#DIV/0!']": numbered(3, NAN), **or_codes(1, 0), "skipfooter=1": numbered(3)},
    ),
    "a limit among measurements": Case(
        column(1, 2, 3, 4, "<0.5", 5.5),
        {"na_values=['<0.5']": numbered(1, 2, 3, 4, NAN, 5.5), **or_codes(0, 1, 2, 3, 5, 4)},
    ),
    "too many limits to list": Case(
        column(*range(10, 50), *LIMITS, 50),
        {
            "na_values=['<10', ...]": Gives(
                numbered(*range(10, 50), *[NAN] * 31, 50).x, typed={"na_values": LIMITS}
            ),
            **or_codes(*range(40), *range(41, 72), 40),
        },
    ),
    "a date in another format": Case(
        column("14/01/1970", "01/20/1970", "15/01/1970"),
        {"na_values=['01/20/1970']": numbered(13 * DAY, NAN, 14 * DAY), **or_codes(1, 0, 2)},
    ),
    "lists of two lengths": Case(
        column("[1, 2]", "[3, 4, 5]"), {"pad=0": APART_FROM_N, "text=['c']": numbered(0, 1)}
    ),
    "complex numbers as text": Case(column("(1+2j)", "(3+4j)"), or_codes(0, 1)),
    "long amounts beside a gap": Case(column(f"${LONG_ID}", "", "$3"), or_codes(1, NAN, 0)),
    "a comma that may group": Case(
        column("1,250", "2,500"),
        {'thousands=","': numbered(1250, 2500), 'decimal=","': numbered(1.25, 2.5), **or_codes(0, 1)},
    ),
    "a point that may group, beside decimal commas": Case(
        column("1.250", "2.500"),
        {
            'thousands=".", decimal=","': numbered(1250, 2500),
            'decimal="."': numbered(1.25, 2.5),
            **or_codes(0, 1),
        },
        {"decimal": ","},
    ),
    "a price whose point may group": Case(
        column("1.250 €", "2.500 €"),
        {'decimal="."': numbered(1.25, 2.5), 'decimal=","': numbered(1250, 2500), **or_codes(0, 1)},
    ),
    "decimal commas, said to be points": Case(
        column("1,5", "2,5"), {'decimal=","': numbered(1.5, 2.5), **or_codes(0, 1)}, {"decimal": "."}
    ),
    "decimal points, said to be commas": Case(
        column("1.5", "2.5"),
        {"decimal=...": Gives([[0, 1.5], [1, 2.5]], typed={"decimal": "."}), **or_codes(0, 1)},
        {"decimal": ","},
    ),
    "points that group, said to be decimal": Case(
        column("1.250,5", "2.500,5"),
        {'thousands=".", decimal=","': numbered(1250.5, 2500.5), **or_codes(0, 1)},
        {"decimal": "."},
    ),
    "day or month first": Case(
        column("01/02/1970", "01/03/1970"),
        {"dayfirst=True": numbered(31 * DAY, 59 * DAY), "dayfirst=False": numbered(DAY, 2 * DAY)},
    ),
    "the wrong one first": Case(
        column("14/01/1970", "15/01/1970"),
        {"dayfirst=True": numbered(13 * DAY, 14 * DAY)},
        {"dayfirst": False},
    ),
}

LINES = {
    "a header or a row": Case(
        "age,2\n31,4\n45,7\n",
        {
            "header=0": Gives([[31, 4], [45, 7]], features=["age", "2"]),
            "header=None": Gives([[2, 2], [0, 4], [1, 7]]),
        },
    ),
    "a header or a row, under a title": Case(
        "Survey\n\nage,2\n31,4\n45,7\n",
        {
            "skiprows=2, header=0": Gives([[31, 4], [45, 7]], features=["age", "2"]),
            "skiprows=2, header=None": Gives([[2, 2], [0, 4], [1, 7]]),
        },
    ),
    "a header or a comment": Case(
        "# name,city\nAnn,Oslo\nBob,Rome\n",
        {
            "header=0": Gives([[0, 0], [1, 1]], features=["name", "city"]),
            "skiprows=1": Gives([[0, 0]], features=["Ann", "Oslo"]),
        },
    ),
    "the only name or a title": Case(
        "name\nLee, Ann\nRay, Bob\n",
        {
            "sep='\\t'": Gives([[0], [1]], categories={"name": ["Lee, Ann", "Ray, Bob"]}),
            "skiprows=1": Gives([[0, 0]], features=["Lee", "Ann"]),
        },
    ),
    "a name beside row ids, or a title": Case(
        "Size\n0,31.5\n1,45.5\n2,27.5\n",
        {
            "header=0": Gives([[31.5], [45.5], [27.5]], features=["Size"]),
            "skiprows=1": Gives([[0, 31.5], [1, 45.5], [2, 27.5]]),
        },
    ),
    "two headers": Case(
        "age,size\nyears,cm\n1,2\n3,4\n",
        {
            "skiprows=[1]": Gives(ROWS, features=["age", "size"]),
            "skiprows=1": Gives(ROWS, features=["years", "cm"]),
        },
    ),
    "a header past the end": Case(
        "5,9\n1,2\n3,4\n",
        {"header=0": Gives(ROWS, features=["5", "9"]), "header=None": Gives([[5, 9], *ROWS])},
        {"header": 7},
    ),
    "only a header": Case(
        "cat,dog\n", {"header=None": Gives([[0, 0]], categories={"0": ["cat"], "1": ["dog"]})}
    ),
    "a wrong count of rows": Case("7\n1,2,5\n3,4,6\n", {"skiprows=1": Gives([[1, 2, 5], [3, 4, 6]])}),
    "a short first row": Case(
        "1;2,5\n1,5;2,5\n3,5;4,5\n",
        {
            "skiprows=1": Gives([[1, 5, 2, 5], [3, 5, 4, 5]]),
            "sep=...": Gives([[1, 2.5], [1.5, 2.5], [3.5, 4.5]], typed={"sep": ";"}),
        },
        {"sep": ","},
    ),
    "too few names": Case(
        "age,size\n31,2,5\n45,7,3\n",
        {
            "skiprows=1": Gives([[31, 2, 5], [45, 7, 3]], features=["0", "1", "2"]),
            "sep=...": Gives(
                [[31, 2, 5], [45, 7, 3]],
                features=["age,size[0]", "age,size[1]", "age,size[2]"],
                typed={"sep": ";"},
            ),
        },
    ),
    "one column of decimal commas, or two": Case(
        "size\n1,2\n3,4\n",
        {'sep=";", decimal=","': Gives([[1.2], [3.4]], features=["size"]), "skiprows=1": Gives(ROWS)},
    ),
    "rows of many lengths": Case(
        "tea\ntea,jam\neggs,tea,jam\ntea\njam\n",
        {
            "sep='\\t'": Gives(
                [[2], [3], [0], [2], [1]], categories={"0": ["eggs,tea,jam", "jam", "tea", "tea,jam"]}
            )
        },
    ),
    "totals": Case(
        "shop,a,b\nx,10,21\ny,30,43\nz,55,67\nTotal,95,131\n",
        {
            "skipfooter=1": Gives([[10, 21], [30, 43], [55, 67]]),
            "skipfooter=0": Gives([[10, 21], [30, 43], [55, 67], [95, 131]]),
        },
        {"drop": "shop"},
    ),
    "totals in the first row": Case(
        "shop,a,b\nTotal,96,131\nx,11,21\ny,30,43\nz,55,67\n",
        {
            "skiprows=[1]": Gives([[11, 21], [30, 43], [55, 67]]),
            "skipfooter=0": Gives([[96, 131], [11, 21], [30, 43], [55, 67]]),
        },
        {"drop": "shop"},
    ),
    "too long a footer": Case(
        TABLE + "end\n", {"skipfooter=...": Gives(ROWS, typed={"skipfooter": 1})}, {"skipfooter": 9}
    ),
}

QUOTES = {
    "a quote that is never closed": Case(
        'n,c\n0,a\n1,"b\n2,d\n',
        {"quotechar=None": Gives([[0, 1], [1, 0], [2, 2]], categories={"c": ['"b', "a", "d"]})},
    ),
    "an escaped quote that ends a cell": Case(
        'n,c\n0,"a"\n1,"3\\""\n',
        {
            "escapechar='\\\\'": Gives([[0, 1], [1, 0]], categories={"c": ['3"', "a"]}),
            "quotechar=None": Gives([[0, 1], [1, 0]], categories={"c": ['"3\\""', '"a"']}),
            "skipfooter=1": Gives([[0, 0]], categories={"c": ["a"]}),
        },
    ),
    "an escaped quote inside a cell": Case(
        'n,c\n0,"a"\n1,"say \\"hi\\" now"\n',
        {
            "escapechar='\\\\'": Gives([[0, 0], [1, 1]], categories={"c": ["a", 'say "hi" now']}),
            "quotechar='\"'": Gives([[0, 0], [1, 1]], categories={"c": ["a", 'say \\hi\\" now"']}),
        },
    ),
    "stray quotes round rows": Case(
        'n,c\n0,a\n1,"b\n2,d\n3,e\n4,f"\n5,g\n',
        {"quotechar=None": numbered(1, 0, 2, 3, 4, 5), "quotechar='\"'": Gives([[0, 0], [1, 1], [5, 2]])},
    ),
}

FILES = {
    "the wrong encoding": Case(
        "c\ncafé\ntea\n".encode("cp1252"),
        {'encoding="cp1252"': Gives([[0], [1]], categories={"c": ["café", "tea"]})},
        {"encoding": "ascii"},
    ),
    "a late cell that is not UTF-8": Case(
        ("c\n" + "tea\n" * 500_000 + "café\n").encode("cp1252"),
        {'encoding="cp1252"': Gives([[1], [0]], categories={"c": ["café", "tea"]})},
        use=lambda data: data[-2:],
    ),
    "files with other columns": Case(
        ("a,b\n1,2\n", "a,c\n3,4\n"), {"features=['a']": Gives([[1], [3]], features=["a"])}
    ),
    "folders that a pattern leaves out": Case(
        partitions, {"drop=['year']": Gives([[1], [2]], features=["a"])}
    ),
    "arrays with unknown names": Case(
        npz(pictures=ROWS, kinds=[1, 0]), {'features="pictures", label="kinds"': Gives(ROWS, [1, 0])}
    ),
    "no room to unpack": Case(
        lambda: saved("data.csv.gz", gzip.compress(TABLE.encode())),
        {'cache_dir="..."': Gives(ROWS, typed={"cache_dir": "roomy"})},
        {"cache_dir": "data.csv.gz/cache"},
        patches={"nextbatch.storage.cache._temporary_store": full_disk},
    ),
    "too many texts in a file": Case(
        column(*NAMES),
        {"hash={'c': 1000000}": numbered(531_960, 324_526), "drop=['c']": without_c(2)},
        use=lambda data: data[:2],
        patches={"nextbatch.sources.csv.scan.MOST_TEXTS": 100},
    ),
    "no such recipe": Case(beside_a_recipe, {"like=...": AS_TRAINED}, {"like": "lost.json"}),
    "data in place of a recipe": Case(beside_a_recipe, {"like=...": AS_TRAINED}, {"like": "train.csv"}),
}

TABLES = {
    "too many texts in a frame": Case(
        frame(["a", "b", "d"]),
        {"hash={'c': 1000000}": numbered(355_907, 338_681, 639_436), "drop=['c']": without_c(3)},
        patches={"nextbatch.cells.categories.MOST_TEXTS": 2},
    ),
    "a type for each file": Case(
        (pd.DataFrame({"n": [0], "c": [7]}), pd.DataFrame({"n": [1], "c": pd.to_datetime(["2020-01-01"])})),
        or_codes(1, 0),
    ),
    "an order for each file": Case(
        (
            pd.DataFrame({"n": [0, 1], "c": pd.Categorical(["b", "a"], ["b", "a"], ordered=True)}),
            pd.DataFrame({"n": [2, 3], "c": pd.Categorical(["a", "b"], ["a", "b"], ordered=True)}),
        ),
        or_codes(1, 0, 0, 1),
    ),
    "long ids beside a null": Case(
        frame(pd.array([LONG_ID, None, LONG_ID + 1], "Int64")), or_codes(0, NAN, 1)
    ),
    "ids past int64": Case(frame(np.array([2**63 + 1, 2**63], "uint64")), or_codes(1, 0)),
}

FEATURES = {
    "long ids beside fractions": Case(
        lines("id,a", f"{LONG_ID},0.5", f"{LONG_ID + 1},1.5"),
        {
            "drop=['id']": Gives([[0.5], [1.5]]),
            "text=['id']": Gives([[0, 0.5], [1, 1.5]]),
            "features=...": Gives(
                {"ids": [[LONG_ID], [LONG_ID + 1]], "rest": [[0.5], [1.5]]},
                typed={"features": {"ids": ["id"], "rest": ["a"]}},
            ),
        },
    ),
    "one-hot rows that are too wide": Case(
        lambda: pd.DataFrame({"c": ["a", "b", *map(str, range(100_000))]}),
        {"hash={'c': 1000}": Gives(np.eye(1000)[[907, 681]])},
        {"one_hot": "c", "text": "c"},
        use=lambda data: data[:2],
    ),
    "one-hot rows of names": Case(
        lines("c,pet", *(f"{name},cat" for name in NAMES)),
        {"drop=['c']": Gives([[1]] * 200), "text=['c']": Gives(np.column_stack([np.eye(200), [1] * 200]))},
        {"one_hot": True},
    ),
    "nothing to make one-hot": Case(
        TABLE, {"one_hot=[...]": Gives([[1, 1, 0], [3, 0, 1]], typed={"one_hot": ["b"]})}, {"one_hot": True}
    ),
    "a column with nothing in it": Case(
        "a,b,c\n1,,5\n3,4,\n5,,7\n",
        {"drop=['b']": Gives([[1, 5], [5, 7]]), 'missing="mean"': Gives([[1, 4, 5], [3, 4, 6], [5, 4, 7]])},
        {"missing": "drop"},
    ),
    "a missing label": Case(
        "a,y\n1,0\n2,\n3,1\n", {'missing="drop"': Gives([[1], [3]], [0, 1])}, {"label": "y"}
    ),
    "a label that is a spreadsheet's error": Case(
        "a,y\n1,0\n2,#DIV/0!\n3,1\n",
        {
            "na_values=['#DIV/0!']": {"missing={'y': 'drop'}": Gives([[1], [3]], [0, 1])},
        },
        {"like": nextbatch.load(pd.DataFrame({"a": [1, 2], "y": [0, 1]}), label="y")},
    ),
    "a filler that float16 cannot hold": Case(
        np.array([[1], [NAN]], "float16"), {"missing=0": Gives([[1], [0]])}, {"missing": 1e6}
    ),
    "a second column to refuse": Case(
        "n,a,b\n0,(1+2j),(1+2j)\n1,(3+2j),(3+2j)\n",
        {
            "text=['a']": {
                "text=['a', 'b']": Gives([[0, 0, 0], [1, 1, 1]]),
                "drop=['b']": Gives([[0, 0], [1, 1]], features=["n", "a"]),
            },
            "drop=['a']": {
                "text=['b']": Gives([[0, 0], [1, 1]], features=["n", "b"]),
                "drop=['a', 'b']": Gives([[0], [1]]),
            },
        },
    ),
    "a refused column beside a dropped id": Case(
        "id,a,c\n7,1,(1+2j)\n9,2,(3+2j)\n",
        {"text=['c']": Gives([[1, 0], [2, 1]]), "drop=['id', 'c']": Gives([[1], [2]], features=["a"])},
        {"drop": "id"},
    ),
    "files with other columns, and a label": Case(
        ("a,b,y\n1,2,0\n", "a,c,y\n3,4,1\n"), {"features=['a']": Gives([[1], [3]], [0, 1])}, {"label": "y"}
    ),
    "infinity has no mean": Case(
        "a\n1\ninf\n3\n",
        {
            "na_values=['inf'], missing=\"mean\"": Gives([[0], [0.5], [1]]),
            "na_values=['inf'], missing=\"drop\"": Gives([[0], [1]]),
        },
        {"scale": "minmax"},
    ),
    "infinity beside a marker of the user's": Case(
        "a\n1\ninf\n-999\n3\n",
        {
            "na_values=['-999', 'inf'], missing=\"mean\"": Gives([[0], [0.5], [0.5], [1]]),
            "na_values=['-999', 'inf'], missing=\"drop\"": Gives([[0], [1]]),
        },
        {"scale": "minmax", "na_values": [-999]},
    ),
    "a refused label": Case(
        "a,y\n1,0\n2,#DIV/0!\n3,1\n",
        {
            "na_values=['#DIV/0!']": {'missing="drop"': Gives([[1], [3]], [0, 1])},
            "text=['y']": Gives([[1], [2], [3]], [1, 0, 2]),
        },
        {"label": "y"},
    ),
    "long ids beside a gap": Case(column(LONG_ID, "", LONG_ID + 1), or_codes(0, NAN, 1)),
    "a mark of two letters": Case(
        column("1,250", "2,500"),
        {'decimal=".", thousands=...': Gives([[0, 1250], [1, 2500]], typed={"thousands": ","})},
        {"decimal": ",", "thousands": "ab"},
    ),
    "classes without a label": Case(
        PETS, {"label=-1": Gives([[1], [2]], [0, 1])}, {"classes": ["dog", "cat"]}
    ),
    "a class twice": Case(
        PETS, {'classes="sorted"': Gives([[1], [2]], [1, 0])}, {"label": "pet", "classes": ["dog", "dog"]}
    ),
    "decoding without a label": Case(
        PETS,
        {"label=...": Gives([[1], [2]], ["dog", "cat"], typed={"label": "pet"})},
        use=with_decoded_labels,
    ),
    "balancing without a label": Case(
        PETS, {"label=...": Gives([[1]], [1], typed={"label": "pet"})}, use=balanced
    ),
    "one-hot without a label": Case(
        PETS,
        {"label=...": Gives([[1], [2]], [[0, 1], [1, 0]], typed={"label": "pet"})},
        use=lambda data: data.arrays(one_hot=True),
    ),
    "balancing fractions": Case(
        "a,y\n1,0.5\n2,1.5\n", {'classes="sorted"': Gives([[2]], [1])}, {"label": "y"}, use=balanced
    ),
    "a horizon without a label": Case(
        "a,b\n1,10\n2,20\n3,30\n4,40\n",
        {"label=...": Gives([[[1], [2]]], [40], typed={"label": "b"})},
        use=lambda data: data.windows(2, horizon=2)[:],
    ),
}

PRICES = "a,price\n0,10\n,20\n3,\n"
TAGGED = "a,y\n1,p|q\n2,q\n"

TREATMENTS = {
    "a scaled label without a label": Case(
        TABLE, {"label=...": Gives([[1], [3]], [1, 2], typed={"label": "b"})}, {"scale_label": 2}
    ),
    "a label in scale=": Case(
        TABLE,
        {"scale={'a': 2}, scale_label={'b': 4}": Gives([[0.5], [1.5]], [0.5, 1])},
        {"label": "b", "scale": {"a": 2, "b": 4}},
    ),
    "a filled label": Case(
        PRICES,
        {"missing={'a': 7, 'price': 'drop'}": Gives([[0], [7]], [10, 20])},
        {"label": "price", "missing": {"a": 7, "price": 0}},
    ),
    "a missing label beside filled features": Case(
        PRICES,
        {"missing={'x': 7, 'price': 'drop'}": Gives([[0], [7]], [10, 20])},
        {"label": "price", "missing": 7},
    ),
    "a missing weight": Case(
        PRICES, {'missing="drop"': Gives([[0]])}, {"weight": "price"}, use=lambda data: data[:][:2]
    ),
    "a gap in every sequence": Case(
        [[1, NAN], [NAN, 3, 2]],
        {'missing="mean"': Gives([[1, 2, 0], [2, 3, 2]])},
        {"pad": 0, "missing": "drop"},
    ),
    "a factor": Case("a\n0\n255\n", {"scale=255": Gives([[0], [1]])}, {"scale": 1 / 255}),
    "two logarithms": Case(
        "a\n0\n9\n", {"scale=['log1p', 'standard']": Gives([[-1], [1]])}, {"scale": ["log1p"] * 2}
    ),
    "nothing to count": Case(
        column(5, 5, 7),
        {"text=[...]": Gives([[0, 0], [1, 0], [2, 1]], typed={"text": "c"})},
        {"min_count": 2},
    ),
    "only rare categories": Case(
        "a,b\np,r\np,s\n", {"drop=['b']": Gives([[0], [0]], features=["a"])}, {"min_count": 2}
    ),
    "tags without a label": Case(TAGGED, {"label=-1": Gives([[1], [2]], [[1, 1], [0, 1]])}, {"tags": "|"}),
    "tags without a mark": Case(
        TAGGED, {'tags="|"': Gives([[1], [2]], [[1, 1], [0, 1]])}, {"label": "y", "tags": True}
    ),
}

OPTIONS = {
    "label": Case(TABLE, {"label=-1": Gives([[1], [3]], [2, 4])}, {"label": 2}),
    "memory": Case(TABLE, {'memory="500MB"': Gives(ROWS)}, {"memory": "plenty"}),
    "scale": Case(
        "a\n0\n510\n",
        {
            'scale="standard"': Gives([[-1], [1]]),
            'scale="minmax"': Gives([[0], [1]]),
            'scale="robust"': Gives([[-1], [1]]),
            'scale="log1p"': Gives(np.log1p([[0], [510]])),
            "scale=255": Gives([[0], [2]]),
        },
        {"scale": "normal"},
    ),
    "missing": Case(
        column(1, "NA", 3),
        {
            'missing="mean"': numbered(1, 2, 3),
            'missing="drop"': Gives([[0, 1], [2, 3]]),
            'missing="median"': numbered(1, 2, 3),
            'missing="mode"': numbered(1, 1, 3),
            "missing=0": numbered(1, 0, 3),
        },
        {"missing": "average"},
    ),
    "classes": Case(
        ANSWERS,
        {'classes="sorted"': Gives([[1], [2]], [1, 0]), "classes=['no', 'yes']": Gives([[1], [2]], [1, 0])},
        {"label": "ok", "classes": 2},
    ),
    "twin classes": Case(
        "a,ok\n1,no\n2,No\n", {'classes="sorted"': Gives([[1], [2]], [1, 0])}, {"label": "ok"}
    ),
    "twin classes in one of two labels": Case(
        "a,b,ok\n1,5,no\n2,6,No\n",
        {"text=['ok']": Gives([[1], [2]], [[5, 1], [6, 0]])},
        {"label": ["b", "ok"]},
    ),
    "amounts as text": Case(
        np.array([[1], [2]]), {'classes="sorted"': Gives([[1], [2]], [1, 0])}, {"y": ["2.5", "10.5"]}
    ),
    "a year that seems to come first": Case(
        column("20-01-29", "20-01-30"), {"dayfirst=True": numbered(21569 * DAY, 21934 * DAY)}
    ),
    "times that leave day and month open": Case(
        "n,day\n0,01/02/2020\n1,02/01/2020\n",
        {"dayfirst=True": Gives([[1]]), "dayfirst=False": Gives([[0]])},
        {"drop": "day"},
        use=lambda data: data.split(1, 1, time="day")[0][:],
    ),
    "a class named test": Case(class_named_test, {'classes="sorted"': Gives([[[[0]]], [[[1]]]], [0, 1])}),
    "probabilities of the labels -1 and 1": Case(
        "a,y\n1,-1\n2,1\n",
        {'classes="sorted"': Gives([[1], [2]], [-1, 1])},
        {"label": "y"},
        use=lambda data: (data[:][0], data.recipe.decode(np.eye(2))),
    ),
    "hash": Case("user\na\nb\n", {"hash={'user': 100000}": Gives([[55_907], [38_681]])}, {"hash": ["user"]}),
    "na_values": Case(
        column(1, -200, "unknown"),
        {"na_values=['-200', 'unknown']": numbered(1, NAN, NAN)},
        {"na_values": {"c": [-200, "unknown"]}},
    ),
    "sep": Case(
        "a;b c\nx;y z\n",
        {
            'sep=";"': Gives([[0, 0]], features=["a", "b c"]),
            'sep=" "': Gives([[0, 0]], features=["a;b", "c"]),
        },
        {"sep": "s"},
    ),
    "quotechar": Case(
        "n,c\n0,'a'\n",
        {
            'quotechar="\'"': Gives([[0, 0]], categories={"c": ["a"]}),
            "quotechar=None": Gives([[0, 0]], categories={"c": ["'a'"]}),
        },
        {"quotechar": "single"},
    ),
    "escapechar": Case(
        "n,c\n0,a\\,b\n",
        {"escapechar='\\\\'": Gives([[0, 0]], categories={"c": ["a,b"]})},
        {"escapechar": True},
    ),
}


def red_pictures():
    return [Image.new("RGB", (side, side), "red") for side in (2, 3)]


def picture_files():
    for number, picture in enumerate(red_pictures()):
        picture.save(f"{number}.png")
    return ["0.png", "1.png"]


ALL_RED = {"shape=(96, 96, 3)": Gives(np.broadcast_to([255, 0, 0], (2, 96, 96, 3)))}
OTHER_KINDS = {
    "pictures of two sizes": Case(picture_files, ALL_RED),
    "no picture's shape": Case(picture_files, ALL_RED, {"shape": (32, 96, 96, 3)}),
    "read pictures of two sizes": Case(range(2), ALL_RED, {"read": red_pictures().__getitem__}),
    "read text labels": Case(
        ["b", "a"],
        {
            "classes=...": Gives([[1], [1]], [0, 1], typed={"classes": ["b", "a"]}),
            'classes="sorted"': Gives([[1], [1]], [1, 0]),
        },
        {"read": lambda item: ([1], item)},
    ),
    "read a column of text": Case(
        range(2), {"drop=['c']": without_c(2)}, {"read": lambda n: {"n": n, "c": "a"}}
    ),
    "read labels to make one-hot": Case(
        range(2),
        {"classes=...": Gives([[0], [1]], np.eye(3)[:2], typed={"classes": range(3)})},
        {"read": lambda n: ([n], n)},
        use=lambda data: data.arrays(one_hot=True),
    ),
}

RAGGED = [[1, 2], [3, 4, 5]]
PADDING = {
    "ragged lists": Case(RAGGED, {"pad=0": PADDED}),
    "ragged rows from read=": Case(range(2), {"pad=0": PADDED}, {"read": RAGGED.__getitem__}),
    "a word to pad with": Case(RAGGED, {"pad=0": PADDED}, {"pad": "post"}),
    "a number that the dtype lacks": Case(list(map(np.uint8, RAGGED)), {"pad=0": PADDED}, {"pad": -1}),
    "max_length= alone": Case([[1, 2], [3, 4]], {"pad=0": Gives([[1], [3]])}, {"max_length": 1}),
    "lengths= alone": Case(
        [[1, 2], [3, 4]],
        {"pad=0": Gives([[1, 2], [3, 4]], [2, 2])},
        use=lambda data: data.next_batch(2, shuffle=False, lengths=True)[0],
    ),
    "a longer row than load has seen": Case(
        range(20),
        {"max_length=2": Gives([[1, 2]] * 20)},
        {"read": lambda n: [1, 2, 3] if n == 1 else [1, 2], "pad": 0},
        use=lambda data: data.arrays(model=nextbatch.Spec((None, 2))),
    ),
    "a gap in every row": Case(
        [[1, NAN], [NAN, 3, 5]],
        {'missing="mean"': Gives([[1, 3, 0], [3, 3, 5]])},
        {"pad": 0, "missing": "drop"},
    ),
    "a sequence on each line": Case(
        lines("1 2", "-999", "1 2", "1 2"),
        {
            "pad=0": Gives([[1, 2], [0, 0], [1, 2], [1, 2]]),
            "sep=...": Gives([[1, 2], [NAN, NAN], [1, 2], [1, 2]], typed={"sep": ";"}),
        },
        {"na_values": -999},
    ),
    "a word among steps": Case(
        lines("n\tc\tt", *["0\t[1]\t[1]"] * 20, "0\t[1, x]\t[]"),
        {"drop=['n', 'c']": Gives([[1]] * 20 + [[0]])},
        {"pad": 0, "drop": "n"},
    ),
    "lists of words as features": Case(
        pd.DataFrame({"t": RAGGED, "c": [["a"], ["b", "c"]]}), {"drop=['c']": PADDED}, {"pad": 0}
    ),
    "a tag for each step": Case(
        pd.DataFrame({"c": [["a"], ["b", "a"]], "t": [[1, 2], [3, 4]]}),
        {"pad=0": Gives([[1, 2], [3, 4]], [[0, 0], [1, 0]])},
        {"label": "c"},
    ),
}

CASES = CELLS | LINES | QUOTES | FILES | TABLES | FEATURES | TREATMENTS | OPTIONS | OTHER_KINDS | PADDING


def source_of(content):
    """What the user passes to `load`. Files are written to the working folder."""
    if callable(content):
        return content()
    if isinstance(content, str | bytes):
        return saved("data.csv", content)
    if not isinstance(content, tuple):
        return content
    if isinstance(content[0], str):
        return [saved(f"{number}.csv", text) for number, text in enumerate(content)]
    return [saved(f"{number}.parquet", part.to_parquet()) for number, part in enumerate(content)]


def check_values(found, expected):
    if expected is None:
        assert found is None
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        for name in expected:
            check_values(found[name], expected[name])
    elif found.dtype == np.float32:
        same(found, expected, np.float32)
    else:
        same(found, expected)


def take_each_choice(case, source, options, choices):
    """Gives the choices that it took. The tests turn a warning into an error, so that is a refusal too."""
    with pytest.raises((DataError, NextbatchWarning)) as refusal:
        case.use(nextbatch.load(source, **options))
    offered = {str(Fix(choice)): choice for choice in refusal.value.fix.options}
    assert offered.keys() == choices.keys(), refusal.value
    taken = list(offered.values())
    for text, choice in offered.items():
        expected = choices[text]
        if isinstance(expected, dict):
            taken += take_each_choice(case, source, options | choice, expected)
            continue
        assert expected.typed.keys() <= choice.keys()
        data = nextbatch.load(source, **options | choice | expected.typed)
        x, y = case.use(data)
        check_values(x, expected.x)
        check_values(y, expected.y)
        if expected.features is not None:
            assert data.features == expected.features
        if expected.categories is not None:
            assert dict(data.categories) == expected.categories
    return taken


def run(case, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for target, value in case.patches.items():
            patch.setattr(target, value)
        return take_each_choice(case, source_of(case.source), case.options, case.choices)


@pytest.mark.parametrize("name", CASES)
def test_each_choice_gives_the_right_data(name, tmp_path):
    run(CASES[name], tmp_path)


# Whether the cases are all of them

PACKAGE = Path(nextbatch.__file__).parent
# The fix for a download needs a server, and is taken in storage/test_stores.py.
TESTED_APART = ("cli/", "contract/", "frameworks/", "storage/downloads.py")


def place(path, line):
    return f"{Path(path).relative_to(PACKAGE).as_posix()}:{line}"


def calls(tree, *names):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func) in names]


def values_of(expression, scope):
    """What an expression may be: itself, either side of its `if`, or what the scope assigns to its name."""
    if isinstance(expression, ast.IfExp):
        return values_of(expression.body, scope) + values_of(expression.orelse, scope)
    if not isinstance(expression, ast.Name):
        return [expression]
    values = []
    for node in ast.walk(scope):
        if not isinstance(node, ast.Assign):
            continue
        pairs = [(node.targets[0], node.value)]
        if isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple):
            pairs = zip(node.targets[0].elts, node.value.elts, strict=True)
        values += [value for target, value in pairs if ast.unparse(target) == expression.id]
    return values


def lines_that_offer_options(source):
    """Where a function builds a Fix from a dict.

    The step of a Change is left out: it is for a stored state, and is tested with one.
    """
    found = set()
    for function in ast.walk(ast.parse(source)):
        if not isinstance(function, ast.FunctionDef):
            continue
        steps = set()
        for change in calls(function, "Change"):
            for argument in change.args:
                for value in values_of(argument, function):
                    steps.update(ast.walk(value))
        for call in calls(function, "Fix", "Fix.described"):
            parts = [value for argument in call.args for value in values_of(argument, function)]
            if call not in steps and any(isinstance(part, ast.Dict | ast.DictComp) for part in parts):
                found.add(call.lineno)
    return found


@pytest.fixture
def place_of(monkeypatch):
    """Tells which line of the package has put a choice into a Fix."""
    makers = []
    new, described, adjusted = Fix.__new__, Fix.described, Fix.adjusted

    def note(parts):
        caller = sys._getframe(2)
        for part in parts:
            if isinstance(part, Mapping):
                makers.append((part, caller.f_code.co_filename, caller.f_lineno))

    def noting_new(cls, *parts, **keywords):
        note(parts)
        return new(cls, *parts, **keywords)

    def noting_described(text, options):
        note([options])
        return described(text, options)

    def noting_adjusted(fix, adjust):
        def adjust_and_note(choice):
            result = adjust(choice)
            makers.extend([(result, path, line) for part, path, line in makers if part is choice])
            return result

        return adjusted(fix, adjust_and_note)

    monkeypatch.setattr(Fix, "adjusted", noting_adjusted)
    monkeypatch.setattr(Fix, "__new__", staticmethod(noting_new))
    monkeypatch.setattr(Fix, "described", staticmethod(noting_described))
    return lambda choice: next(place(path, line) for part, path, line in makers if part is choice)


def test_a_case_takes_the_options_of_every_place_that_offers_some(place_of, tmp_path_factory):
    places = set()
    for path in PACKAGE.rglob("*.py"):
        if not path.relative_to(PACKAGE).as_posix().startswith(TESTED_APART):
            places.update(place(path, line) for line in lines_that_offer_options(path.read_bytes()))
    reached = set()
    for case in CASES.values():
        reached.update(map(place_of, run(case, tmp_path_factory.mktemp("case"))))
    assert not places - reached, f"add a case for {', '.join(sorted(places - reached))}"
    assert not reached - places, f"the search does not find {', '.join(sorted(reached - places))}"


@pytest.mark.parametrize(
    ("body", "is_found"),
    [
        ("return Fix('try ', {'sep': ';'})", True),
        ("return Fix.described('a mark', {'sep': ...})", True),
        ("return Fix({'sep': ';'} if wide else {'sep': ','})", True),
        ("one, other = {'header': 0}, 'text'; return Fix(one)", True),
        ("one, other = {'header': 0}, 'text'; return Fix(other)", False),
        ("return Change('it differs', Fix({'sep': ';'}))", False),
        ("step = Fix({'sep': ';'}); return Change('it differs', step)", False),
        ("fix = Fix({'sep': ';'}); return fix, Change('it differs', step)", True),
    ],
)
def test_the_search_tells_an_offer_from_other_code(body, is_found):
    assert bool(lines_that_offer_options(f"def function(): {body}")) == is_found


# Fixes that are Python


class Snippet(NamedTuple):
    """A script that is refused, and the same once the code from the message has been pasted in."""

    names: dict
    refused: str
    code: str  # a pattern that finds the code in the fix
    mended: str  # with {} for the code. Its last statement gives x and y.
    x: Any
    y: Any = None


FOUR = np.arange(4)[:, None]
ALL = "(.*)"
SHUFFLED_FRAME = {"x": pd.DataFrame({"a": [1, 2]}), "y": pd.Series([20, 10], index=[1, 0])}
RARE = {"x": FOUR // 3, "y": ["cat", "cat", "cat", "dog"]}

SNIPPETS = {
    "one label for all": Snippet({"x": ROWS}, "load(x, 7)", "(.*) if", "{}; load(x, y)[:]", ROWS, [7, 7]),
    "a generator": Snippet(
        {"rows": ROWS}, "generator = iter(rows); load(generator)", "generator, (.*)", "load({})[:]", ROWS
    ),
    "numbers as text": Snippet(
        {"x": [["1", "2"], ["3", "4"]]}, "load(x)", "text, (.*);", "load({})[:]", ROWS
    ),
    "an array of dates": Snippet(
        {"x": np.array(["1970-01-02", "1970-01-03"], "datetime64[D]")},
        "load(x)",
        ": (.*)",
        "{}[:]",
        [[DAY], [2 * DAY]],
    ),
    "text= beside an array": Snippet(
        {"x": np.array([[30], [10]])}, "load(x, text=0)", r"(.*)\.\.\.", "{}text=0)[:]", [[1], [0]]
    ),
    "floats beside a long integer": Snippet(
        {"x": [[0.5, LONG_ID]]}, "load(x)", ": (.*)", "load({})[:]", [[0.5, 2**53]]
    ),
    "a marker in an array": Snippet(
        {"x": np.array([[1, -999]]), "marker": -999},
        "load(x, na_values=marker)",
        ALL,
        "{}; load(x)[:]",
        [[1, NAN]],
    ),
    "infinity in an array": Snippet(
        {},
        "x = np.array([[1], [np.inf], [3]]); load(x, missing='mean')[:]",
        "(.*?nan)",
        "{}; load(x, missing='mean')[:]",
        [[1], [2], [3]],
    ),
    "complex numbers": Snippet(
        {"x": np.array([1 + 2j, 3 + 4j])}, "load(x, missing=0)[:]", ALL, "{}; load(x, missing=0)[:]", ROWS
    ),
    "complex numbers and a divisor": Snippet(
        {"x": np.array([2 + 4j, 6 + 8j])}, "load(x, scale=2)[:]", ALL, "{}; load(x, scale=2)[:]", ROWS
    ),
    "pickled objects": Snippet(
        {"x": np.array(ROWS, object), "path": "x.npy"},
        "np.save(path, x); load(path)",
        ": (.*)",
        "{}; load(path)[:]",
        ROWS,
    ),
    "labels as label=": Snippet(
        {"x": ROWS, "y": [0.5, 1.5]}, "load(x, label=y)", ": (.*)", "{}[:]", ROWS, [0.5, 1.5]
    ),
    "labels by their index": Snippet(
        SHUFFLED_FRAME, "load(x, y)", "(.*?) pairs", "{}[:]", [[1], [2]], [10, 20]
    ),
    "labels as they stand": Snippet(
        SHUFFLED_FRAME, "load(x, y)", "and (.*) pairs", "{}[:]", [[1], [2]], [20, 10]
    ),
    "a misspelt column": Snippet(
        {"x": pd.DataFrame({"a": [1], "price": [2]})},
        "load(x, label='prize')",
        "write (.*)",
        "load(x, label={})[:]",
        [[1]],
        [2],
    ),
    "shares short of 1": Snippet(
        {"x": FOUR}, "load(x).split(0.75, 0.1)", r"(.*)\)", "load(x).{}, shuffle=False)[1][:]", [[3]]
    ),
    "counts short of the rows": Snippet(
        {"x": FOUR}, "load(x).split(2, 1)", r"(.*)\)", "load(x).{}, shuffle=False)[1][:]", [[2], [3]]
    ),
    "a share of 0": Snippet(
        {"x": np.arange(5)[:, None]},
        "load(x).split(1, 0)",
        r"(.*)\)",
        "load(x).{}, shuffle=False)[1][:]",
        [[4]],
    ),
    "strata in order": Snippet(
        {"x": FOUR, "y": [0, 0, 1, 1]},
        "load(x, y).split(2, 2, shuffle=False, stratify=True)",
        ALL,
        "load(x, y).split(2, 2, shuffle=False, {})[1][:]",
        [[2], [3]],
        [1, 1],
    ),
    "a split of a later part": Snippet(
        {"x": np.arange(10)[:, None]},
        "data = load(x); data.split(0.2, 0.8)[1].split(0.75, 0.25)",
        r": (.*)\)",
        "{}, shuffle=False)[0][:]",
        [[0], [1], [2], [3], [4], [5]],
    ),
    "windows after a split": Snippet(
        {"x": np.arange(10)[:, None]},
        "data = load(x); data.split(0.8, 0.2)[0].windows(2)",
        ": (.*)",
        "{}[1][-1:]",
        [[[8], [9]]],
    ),
    "no full batch": Snippet(
        {"x": FOUR},
        "load(x).batches(5, drop_last=True)",
        "(.*), or",
        "in_order(load(x).batches(5, {}))",
        FOUR,
    ),
    "no full batch, so a smaller one": Snippet(
        {"x": FOUR},
        "load(x).batches(5, drop_last=True)",
        "at most (.*)",
        "in_order(load(x).batches({}, drop_last=True))",
        FOUR,
    ),
    "a row left over among ranks": Snippet(
        {"x": FOUR[:3]},
        "load(x).batches(1, shard=(1, 2), shuffle=False)",
        "(.*), or",
        "in_order(load(x).batches(1, shard=(1, 2), shuffle=False, {}))",
        [[1]],
    ),
    "ranks without a seed": Snippet(
        {"x": FOUR},
        "load(x).batches(2, shard=(0, 2))",
        "(.*), the same",
        "in_order(batch for rank in (0, 1) for batch in load(x).batches(2, shard=(rank, 2), {}))",
        FOUR,
    ),
    "a rank past the last": Snippet(
        {"x": FOUR},
        "load(x).batches(1, shard=(2, 2), shuffle=False)",
        "(.*) on the first",
        "in_order(load(x).batches(1, {}, shuffle=False))",
        [[0], [2]],
    ),
    "a seed that would do nothing": Snippet(
        {"x": FOUR},
        "data = load(x, like=load(x)); data.batches(2, seed=1)",
        "add (.*) to train",
        "in_order(data.batches(2, seed=1, {}))",
        FOUR,
    ),
    "balance in order": Snippet(
        RARE,
        "load(x, y).batches(4, balance=True, shuffle=False)",
        ALL,
        "in_order(load(x, y).batches(4, balance=True, {}))",
        [[0], [0], [1], [1]],
        [0, 0, 1, 1],
    ),
    "a weight for no class": Snippet(
        RARE,
        "load(x, y).batches(4, balance={'cow': 1})",
        ALL,
        "in_order(load(x, y).batches(4, {}))",
        [[0], [0], [1], [1]],
        [0, 0, 1, 1],
    ),
    "a transform that loses y": Snippet(
        {"x": FOUR},
        "list(load(x).batches(4, transform=lambda x, y: x))",
        ALL,
        "in_order(load(x).batches(4, {}))",
        FOUR,
    ),
    "the label among the features": Snippet(
        {"x": FOUR, "length": 3},
        "data = load(x, features=0, label=0); data.batches(2)",
        "past, (.*)",
        "in_order({}.batches(2))",
        [[[0], [1], [2]]],
        [3],
    ),
    "a gap that the recipe's integers cannot hold": Snippet(
        {"train": pd.DataFrame({"a": [2**25 - 1, 2**25 + 1]}), "test": pd.DataFrame({"a": [2**25 + 2, NAN]})},
        "load(test, like=load(train))",
        "with (.*) and (.*)",
        "load(test, like=load(train, {}, {}))[:]",
        [[2], [0]],
    ),
    "channels first beside like=": Snippet(
        {"x": np.arange(6).reshape(1, 3, 1, 2), "pictures": np.zeros((1, 1, 2, 3))},
        "train = load(pictures); load(x, like=train)",
        "as with (.*)",
        "load({}, like=train)[:]",
        [[[[0, 2, 4], [1, 3, 5]]]],
    ),
    "logits": Snippet(
        {**RARE, "predictions": [-2.0, 0.2]},
        "recipe = load(x, y).recipe; recipe.decode(predictions)",
        "(.*), for every",
        "recipe.{}, None",
        ["cat", "dog"],
    ),
    "the scores of one sample": Snippet(
        {"x": FOUR[:3], "y": ["cat", "dog", "eel"], "scores": np.array([0.1, 0.7, 0.2])},
        "recipe = load(x, y).recipe; recipe.decode(scores)",
        r"one sample, (.*)\)",
        "recipe.decode({}), None",
        ["dog"],
    ),
}


def in_order(batches):
    """All of x and y, sorted by the first value of each row."""
    x, y = joined(batches)
    order = x.reshape(len(x), -1)[:, 0].argsort()
    return x[order], None if y is None else y[order]


@pytest.mark.parametrize("name", SNIPPETS)
def test_the_code_in_a_fix_gives_the_right_data(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snippet = SNIPPETS[name]
    names = {"load": nextbatch.load, "np": np, "pandas": pd, "in_order": in_order, **snippet.names}
    with pytest.raises(DataError) as refusal:
        exec(snippet.refused, names)
    code = re.search(snippet.code, refusal.value.fix)
    assert code, refusal.value
    *statements, result = snippet.mended.format(*code.groups()).split("; ")
    exec("\n".join(statements), names)
    x, y = eval(result, names)
    check_values(x, snippet.x)
    check_values(y, snippet.y)
