"""Quotes and escapes are obeyed, and those that would lose rows or garble cells are refused."""

import csv
import io
import random

import pytest

import nextbatch
from nextbatch import DataError
from nextbatch.sources.csv import scan


def test_without_quoting_quotes_are_text(write):
    data = nextbatch.load(write('n\t"t\n1\t"a\n2\t""\n3\tb"\n'), quotechar=None)
    assert data.column('"t').tolist() == ['"a', '""', 'b"']
    assert "no quoting" in repr(data)


def test_any_mark_can_quote(write):
    data = nextbatch.load(write('n,t\n1,|a,b|\n2,|c||\nd|\n3,"e\n'), quotechar="|")
    assert data.column("t").tolist() == ["a,b", "c|\nd", '"e']


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE])
@pytest.mark.parametrize("doublequote", [False, True])
@pytest.mark.parametrize("sep", ",\t")
def test_escapes_are_read_as_the_csv_module_wrote_them(write, monkeypatch, quoting, doublequote, sep):
    monkeypatch.setattr(scan, "PIECE", 1000)
    rng = random.Random(0)
    texts = ["".join(rng.choices(f'ab{sep}"\\\n', k=rng.choice([0, 3, 70]))) + "x" for _ in range(300)]
    texts = [text.lstrip("\t") for text in texts]
    out = io.StringIO()
    writer = csv.writer(out, delimiter=sep, quoting=quoting, doublequote=doublequote, escapechar="\\")
    writer.writerows([["n", f'the{sep}"text', "v"], *([n, text, n / 2] for n, text in enumerate(texts))])
    quotechar = None if quoting == csv.QUOTE_NONE else "infer"
    data = nextbatch.load(write(out.getvalue()), escapechar="\\", quotechar=quotechar, threads=2)
    assert data.column(f'the{sep}"text').tolist() == texts
    assert data.column("v").tolist() == [n / 2 for n in range(300)]


@pytest.mark.parametrize(
    "options",
    [
        {"quotechar": "''"},
        {"quotechar": 3},
        {"quotechar": ""},
        {"escapechar": "n"},
        {"sep": "|", "quotechar": "|"},
    ],
)
def test_a_mark_that_cannot_quote_is_refused(write, options):
    with pytest.raises(DataError, match=f"{list(options)[-1]}="):
        nextbatch.load(write("a,b\n1,2\n"), **options)
