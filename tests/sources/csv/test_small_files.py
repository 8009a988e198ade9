"""Many small files are scanned together. They give what they give when each is scanned alone."""

import pytest
from support import same, whole

import nextbatch
from nextbatch import DataError
from nextbatch.sources.csv import open_csv, read_job, scan

FILES = 40


def rows_of(number):
    return "".join(f'{number + row / 8},{row % 5},"town {(number * row) % 23}, north"\n' for row in range(30))


@pytest.fixture
def files(write, monkeypatch):
    monkeypatch.setattr(scan, "PIECE", 4096)  # so that they make several groups
    return [write("a,b,town\n" + rows_of(number), f"{number}.csv") for number in range(FILES)]


def outcome(files, **options):
    try:
        data = nextbatch.load(files, label="b", threads=3, **options)
    except DataError as error:
        return str(error)
    x, y = whole(data)
    return x.tobytes(), y.tobytes(), data.categories, data.batches(8, seed=0).state_dict()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (b"", None),
        (b"1,2,no line end", None),
        (b'1,2,"two\nlines"\n\n3,4,\n', None),
        (b"0.12345678901234567,2,long\n", None),
        (b"123456789,2,large\n", None),
        (b"1,2,x\n3,4\n", "line 3"),
        (b"1,2,x\nword,4,x\n", "'word'"),
        (b'1,2,"open\n3,4,x\n', "quote"),
        (b'1,2,"x\n3,4,x\n5,6,x\n7,8,x\n9,1,x"\n', "stray"),
        (b"1,2,x\n" * 3000 + b"1,2,\xff\n", "UTF-8"),
        (b"1,2,x\n" * 3000 + b"1,2,a\0b\n", "byte"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_together_they_give_the_same_rows_or_the_same_error(files, monkeypatch, rows, cause):
    if len(rows) > scan.PIECE:  # the encoding is judged by the start of a file
        monkeypatch.setattr(scan, "PIECE", 32768)
    files[27].write_bytes(b"a,b,town\n" + rows)
    together = outcome(files)
    monkeypatch.setattr(open_csv, "_FEW_FILES", FILES)
    assert together == outcome(files)
    if cause is None:
        assert isinstance(together, tuple)
    else:
        assert cause in together
        assert "27.csv" in together


def test_they_are_parsed_once(files, monkeypatch):
    expected = whole(nextbatch.load(files, label="b", memory="1KB"))
    data = nextbatch.load(files, label="b", threads=3)
    monkeypatch.delattr(read_job, "parse")
    for found, wanted in zip(whole(data), expected, strict=True):
        same(found, wanted, wanted.dtype)


def test_a_few_files_of_which_one_was_scanned_before_give_all_their_rows(write):
    files = [write(f"a,b\n{number}.5,1\n{number}.25,2\n", f"{number}.csv") for number in range(3)]
    nextbatch.load(files[1])
    same(whole(nextbatch.load(files))[0][:, 0], [0.5, 0.25, 1.5, 1.25, 2.5, 2.25])
