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


def refusal(path, **options):
    with pytest.raises(DataError) as caught:
        nextbatch.load(path, **options)
    return caught.value


@pytest.mark.parametrize("sep", ",\t;")
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("opens", "closes"), [(10, 11), (10, 20), (0, 2999), (2000, 2500)])
@pytest.mark.parametrize("options", [{}, {"drop": "t"}])
def test_stray_quotes_that_swallow_rows_are_refused(write, sep, ending, opens, closes, options):
    texts = ["plain words"] * 3000
    texts[opens], texts[closes] = '"an opening mark', 'a closing mark"'
    lines = [f"n{sep}t{sep}y", *(f"{n}{sep}{text}{sep}{n % 2}" for n, text in enumerate(texts))]
    path = write(ending.join(lines))
    error = refusal(path, **options)
    assert error.where.endswith(f"line {opens + 2}")
    as_rows, as_cell = error.fix.options
    assert nextbatch.load(path, **options, **as_rows).column("t").tolist() == texts
    assert len(nextbatch.load(path, **options, **as_cell)) == 3000 - (closes - opens)


@pytest.mark.parametrize(
    "text",
    [
        'text\ttag\ngood\tpos\n"so bad\tneg\nworse"\tneg\nfine\tpos\n',
        'text,tag\ngood,pos\n"so bad,neg\nfine,pos\nworse",neg\nfine,pos\n',
        'n,t\n1,a\n2,"b\nc"\n3,"d\n4,e\n5,f\n6,g"\n',
        'n,t,v\n1,a,5\n2,"b,6\n3,c,7\n4,d,8"\n5,e,9\n',
        'text\ngood\n"so bad\nfine\ndull\nworse"\nfine\n',
    ],
    ids=["tabs between texts", "commas between texts", "beside a real cell", "in two columns", "one column"],
)
def test_other_stray_quotes_are_refused_too(write, text):
    assert refusal(write(text)).fix.options[0] == {"quotechar": None}


@pytest.mark.parametrize(
    "texts",
    [
        ["12 Elm St\nSpringfield, IL", "7 Oak Rd\nSalem, OR", "1 Ash Way\nTroy, NY"],
        ["one", "pasted:\nk,v\n1,2\n3,4", "three"],
        ["so many:\n1,000 people", "two\nlines", "three"],
        ["Dear Ann\nwell, thanks\nand, again\nyours, Bob", "two", "three"],
    ],
)
@pytest.mark.parametrize("keys", [["1", "5", "2"], ["ann", "bob", "eve"]])
def test_real_cells_of_several_lines_are_read(write, texts, keys):
    if keys[0] == "ann" and "pasted" in texts[1]:
        texts = [*texts[:2], "two\nlines"]  # among texts, only another such cell shows that it is one
    rows = "".join(f'{key},"{text}"\n' for key, text in zip(keys, texts, strict=True))
    assert nextbatch.load(write("key,t\n" + rows)).column("t").tolist() == texts


@pytest.mark.parametrize("text", ['3" nail, steel', 'say "hi" now', '3"', '"', '5", 6"'])
@pytest.mark.parametrize("row", [0, 10, 19])
def test_escaped_quotes_are_refused_with_escapechar(write, text, row):
    texts = ["bolt"] * 20
    texts[row] = text
    cells = [text.replace('"', '\\"') for text in texts]
    path = write("n,t,v\n" + "".join(f'{n},"{cell}",0.5\n' for n, cell in enumerate(cells)))
    error = refusal(path)
    assert error.where.endswith(f"line {row + 2}")
    assert nextbatch.load(path, **error.fix.options[0]).column("t").tolist() == texts


def test_a_backslash_may_end_a_quoted_cell(write):
    data = nextbatch.load(write('t,n\n"C:\\a\\",1\n"b\\""c",2\n'))
    assert data.column("t").tolist() == ["C:\\a\\", 'b\\"c']
