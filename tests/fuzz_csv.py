"""Fuzz the CSV reader against Python's `csv` and `float`.  usage: python tests/fuzz_csv.py SECONDS [SEED]

Bounds checks are on, and every buffer that the kernels work in ends at a page that cannot be touched.
"""

import csv
import ctypes
import io
import mmap
import os
import random
import struct
import sys
import tempfile
import time
import warnings
from decimal import Decimal, getcontext
from pathlib import Path

if __name__ == "__main__":
    os.environ["NUMBA_BOUNDSCHECK"] = "1"

import numpy as np

import nextbatch
from nextbatch.sources.csv import parser, scan

getcontext().prec = 1200


def guarded(size, dtype):
    length = size * np.dtype(dtype).itemsize
    pages = -(-length // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE), np.uint8)
    no_access = ctypes.CDLL(None).mprotect(ctypes.c_void_p(block.ctypes.data + pages), mmap.PAGESIZE, 0)
    assert no_access == 0
    block[:pages] = np.frombuffer(b'7,"\n', np.uint8)[np.arange(pages) % 4]  # what earlier use might leave
    return block[pages - length : pages].view(dtype)


def digits(rng, most):
    return "".join(rng.choices("0123456789", k=rng.randint(1, most)))


def any_float(rng):
    return struct.unpack("d", rng.randbytes(8))[0]


def near_tie(rng):
    low = rng.choice([rng.random(), rng.random() * 10 ** rng.randint(-30, 30), float(rng.getrandbits(60))])
    middle = (Decimal(low) + Decimal(float(np.nextafter(low, np.inf)))) / 2
    return f"{middle:.{rng.choice([16, 17, 18, 19, 30, 790, 900])}e}"


SPELLINGS = [
    lambda rng: digits(rng, 3),
    lambda rng: rng.choice(["", "-", "+"]) + digits(rng, 15),
    lambda rng: f"{rng.choice(['', '-'])}{digits(rng, 3)}.{digits(rng, 3)}",
    lambda rng: f"{rng.choice(['', '-'])}{digits(rng, 9)}.{digits(rng, 12)}",
    lambda rng: rng.choice([f".{digits(rng, 20)}", f"{digits(rng, 20)}.", f"-.{digits(rng, 6)}"]),
    lambda rng: repr(rng.gauss(0, 1)),
    lambda rng: repr(any_float(rng)),
    lambda rng: f"{rng.gauss(0, 1) * 10 ** rng.randint(-99, 99):.{rng.randint(0, 18)}e}",
    lambda rng: f"{digits(rng, 22)}{rng.choice('eE')}{rng.choice(['', '-', '+'])}{digits(rng, 3)}",
    lambda rng: rng.choice(["", "nan", "NaN", "inf", "-inf", "Infinity", "-0", "-0.0", "0e0", "5e-324"]),
    near_tie,
]


def load(path, content, rng, **options):
    path.write_bytes(content.encode())
    memory = rng.choice(["1GB", 1])
    return nextbatch.load(path, memory=memory, threads=rng.randint(1, 3), cache_dir=path.parent, **options)


def check_cells(path, rng):
    """Well-formed tables of numbers and text, read in a random order."""
    count, width = rng.choice([1, 3, 30, 300]), rng.choice([1, 2, 7, 8, 9, 17, 70])
    usual = rng.sample(SPELLINGS, rng.randint(1, 3))
    is_text = [rng.random() < 0.3 for _ in range(width)] if rng.random() < 0.5 else [False] * width

    def cell(text):
        if text:
            return "".join(rng.choices('ab,;"\n\ré', k=rng.choice([0, 1, 7, 8, 9, 17]))) + "x"
        return rng.choice(usual if rng.random() < 0.98 else SPELLINGS)(rng)

    rows = [[str(row), *map(cell, is_text)] for row in range(count)]
    rows[-1][-1] = rows[-1][-1] or "7"  # a last column with no name and nothing in it is left out
    out, sep = io.StringIO(), rng.choice(",;\t|")
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer, ending = csv.writer(out, delimiter=sep, quoting=quoting), rng.choice(["\n", "\r\n", "\r"])
    for row in rows:
        writer.writerow(row)
        out.seek(out.tell() - 2)
        out.truncate()
        out.write(ending * rng.choice([1, 1, 1, 2]))
    text = out.getvalue()[: -len(ending) if rng.random() < 0.3 else None]
    texts = [at + 1 for at in range(width) if is_text[at]]
    used = rng.sample(range(width + 1), rng.choice([width + 1, rng.randint(1, width + 1)]))
    data = load(
        path, text, rng, sep=sep, header=None, decimal=".", text=texts, features=[0, *set(used) - {0}]
    )
    dtype = rng.choice(["float64", data[:1][0].dtype])
    x = np.concatenate([x for x, _ in data.batches(rng.choice([1, 7, 500]), dtype=dtype)])
    assert sorted(x[:, 0]) == list(range(count))
    for place, name in enumerate(data.features):
        cells = [rows[int(row)][int(name)] for row in x[:, 0]]
        if int(name) in texts:
            assert data.categories[name] == sorted(set(cells))
            assert [data.categories[name][int(code)] for code in x[:, place]] == cells
        else:
            expected = np.array([float(cell or "nan") for cell in cells]).astype(dtype)
            assert np.array_equal(x[:, place], expected, equal_nan=True)
            assert (np.signbit(x[:, place]) == np.signbit(expected))[expected == 0].all()


def check_structure(path, rng):
    """Any run of separators, quotes and line ends gives the cells that `csv` gives, or an error."""
    width = rng.randint(2, 4)
    parts = [
        "a",
        "bc",
        "1",
        "",
        "a" * 60,
        '"a"',
        '""',
        '"a,b"',
        '"a\nb"',
        '"a""b"',
        'a"b',
        '"a"b',
        '","',
        '""""',
    ]
    lines = [",".join(rng.choices(parts, k=width)) for _ in range(rng.choice([2, 10, 100]))]
    characters = list("\n".join(lines))
    for _ in range(rng.choice([0, 0, 1, 3])):
        characters.insert(rng.randint(0, len(characters)), rng.choice(',"\n\r'))
    text = ",".join("wxyz"[:width]) + "\n" + "".join(characters)
    rows = [row for row in csv.reader(io.StringIO(text, newline="")) if any(row)][1:]
    try:
        data = load(path, text, rng, sep=",", header=0, text=list("wxyz"[:width]))
    except nextbatch.DataError as error:
        assert not rows or any(len(row) != width for row in rows) or "quote" in str(error), error
        return
    if "a row id" in repr(data):  # every row has one cell more than the header
        rows = [row[1:] for row in rows]
    found = zip(*(data.column(name) for name in "wxyz"[:width]), strict=True)
    assert [[cell or "" for cell in row] for row in found] == [row[:width] for row in rows]
    assert not any(any(row[width:]) for row in rows)


def check_words(path, rng):
    """What `float` refuses is refused, whichever conversion is in use."""
    spelling = rng.choice(SPELLINGS[:8])
    word = list(spelling(rng))
    word.insert(rng.randint(0, len(word)), rng.choice("-+.eE/:x"))
    cells = [spelling(rng) for _ in range(rng.choice([50, 1000]))] + ["".join(word)]
    try:
        expected = float(cells[-1])
    except ValueError:
        expected = None
    try:
        data = load(path, "a,b\n" + "".join(f"0.5,{cell}\n" for cell in cells), rng, scale=1)
    except nextbatch.DataError as error:
        assert expected is None, error
        assert f"line {len(cells) + 1}" in str(error), error
        return
    assert (
        np.concatenate([x for x, _ in data.batches(999, shuffle=False, dtype="float64")])[-1, 1] == expected
    )


def check_noise(path, rng):
    """With nothing given, any text is read whole or refused."""
    parts = [
        "1",
        "2.5",
        "a",
        ",",
        ",",
        ";",
        " ",
        "\t",
        "\n",
        "\n",
        "\r",
        '"',
        "'",
        "#",
        "[",
        "]",
        "-",
        "é",
        "NA",
        "\0",
    ]
    alphabet = rng.sample(parts, rng.randint(2, 8))
    line = "".join(rng.choices(alphabet, k=rng.randint(0, 12))) + "\n"
    text = "".join(rng.choices([*alphabet, *[line] * rng.choice([0, 30, 300])], k=rng.choice([3, 30, 300])))
    try:
        data = load(path, text, rng)
    except nextbatch.DataError:
        return
    assert sum(len(x) for x, _ in data.batches(16)) == len(data) > 0


CHECKS = [check_cells, check_structure, check_words, check_noise]


def run_case(seed, folder):
    rng = random.Random(seed)
    original = scan.PIECE, parser.SLAB
    scan.PIECE, parser.SLAB = rng.choice([64, 257, 4096, scan.PIECE]), rng.choice([1, 100, parser.SLAB])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", nextbatch.NextbatchWarning)
            CHECKS[seed % len(CHECKS)](Path(folder) / f"{seed}.csv", rng)
    except BaseException as error:
        error.add_note(f"seed {seed}")
        raise
    finally:
        scan.PIECE, parser.SLAB = original


def main(seconds, first_seed=0):
    parser.scratch = guarded
    seed, deadline = first_seed, None
    while deadline is None or time.monotonic() < deadline:
        with tempfile.TemporaryDirectory() as folder:
            for case in range(seed, seed + 100):
                run_case(case, folder)
        seed, deadline = seed + 100, deadline or time.monotonic() + seconds
    print(f"{seed - first_seed} cases agreed")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
