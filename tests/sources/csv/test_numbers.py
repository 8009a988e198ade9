"""The kernels against Python's `csv`, `float` and `int`."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import fuzz_csv
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import same, whole

import nextbatch
from nextbatch.sources.csv import parser, scan

seeded = settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
borders = st.sampled_from([64, 100, 1 << 20])
decimals = st.one_of(
    st.floats().map(repr),
    st.floats(width=32).map("{:.18e}".format),
    st.from_regex(r"[+-]?([0-9]{1,25}\.[0-9]{0,25}|\.[0-9]{1,25})([eE][+-]?[0-9]{1,3})?", fullmatch=True),
    st.decimals(-1000, 1000, places=3).map(str),
)


def table(cells, width, ending="\n"):
    cells = cells * width
    lines = [",".join(cells[start : start + width]) for start in range(0, len(cells), width)]
    return ending.join(lines), cells


@seeded
@given(
    st.lists(decimals, min_size=1, max_size=200), st.integers(1, 20), borders, st.sampled_from(["\n", "\r\n"])
)
def test_decimals_are_bit_equal_to_float(write, monkeypatch, cells, width, piece, ending):
    monkeypatch.setattr(scan, "PIECE", piece)
    text, cells = table(cells, width, ending)
    x, _ = whole(nextbatch.load(write(text), header=None, sep=","), dtype="float64")
    expected = np.array([float(cell) for cell in cells])
    assert [value.hex() for value in x.ravel().tolist()] == [value.hex() for value in expected.tolist()]


@seeded
@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=200), st.integers(1, 20), borders)
def test_integers_are_exact_across_int64(write, monkeypatch, values, width, piece):
    monkeypatch.setattr(scan, "PIECE", piece)
    text, cells = table(list(map(str, values)), width)
    x, _ = whole(nextbatch.load(write(text), header=None, sep=","))
    assert list(map(int, x.ravel().tolist())) == list(map(int, cells))


@seeded
@given(
    st.lists(
        st.lists(st.text('ab ,"\r\né', max_size=20).map("<{}>".format), min_size=3, max_size=3), min_size=1
    ),
    borders,
)
def test_quoted_cells_equal_those_of_csv(write, monkeypatch, rows, piece):
    monkeypatch.setattr(scan, "PIECE", piece)
    out = io.StringIO()
    csv.writer(out).writerows([["a", "b", "c"], *rows])
    data = nextbatch.load(write(out.getvalue()), sep=",", header=0)
    assert [list(row) for row in zip(*map(data.column, "abc"), strict=True)] == rows


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_generated_files(tmp_path, first):
    for seed in range(first, first + 100):
        fuzz_csv.run_case(seed, tmp_path)


def test_float32_is_rounded_from_the_float64(write):
    cells = ["1.00000005960464477539062500000000001", "0.1", "16777217.5", "1e-46", "3.4028235e38"]
    same(
        whole(nextbatch.load(write("a\n" + "\n".join(cells))))[0][:, 0],
        [np.float32(float(c)) for c in cells],
        "float32",
    )


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        ("1,16777216", "float32"),
        ("0.5,1073741824", "float32"),
        ("1.5,6.02e23", "float32"),
        ("inf,nan", "float32"),
        ("1,893745698", "int32"),
        ("1.0,893745698.0", "int32"),
        ("-2147483648,2147483647", "int32"),
        ("1,2147483649", "int64"),
        ("-9223372036854775808,9223372036854775807", "int64"),
        ("0.5,893745698", "float64"),
        (",893745698", "float64"),
        ("1,1e39", "float64"),
        ("1,100000000000000000000", "float64"),
    ],
)
@pytest.mark.parametrize("layout", ["a,b\n{},{}\n", "a,b\n{},1\n{},1\n"])
def test_a_table_is_float32_unless_that_changes_a_value(write, cells, dtype, layout):
    x, _ = whole(nextbatch.load(write(layout.format(*cells.split(",")))))
    assert x.dtype == dtype
    assert x[-1, 0 if len(x) > 1 else 1] == pytest.approx(
        float(cells.split(",")[1]), rel=1e-7 * (dtype == "float32"), nan_ok=True
    )


@pytest.mark.parametrize(
    "cells", ["0.5,9007199254740993", "1,18446744073709551615", "1,123456789012345678901234567"]
)
def test_an_integer_that_no_dtype_holds_is_refused(write, cells):
    with pytest.raises(nextbatch.DataError, match="column 'big'"):
        nextbatch.load(write(f"a,big\n{cells}\n"))


def test_reading_works_without_pread(write, monkeypatch):
    monkeypatch.delattr("os.pread")
    monkeypatch.delattr("os.RWF_NOWAIT", raising=False)
    monkeypatch.setattr(parser, "pread_address", parser.pread_address.__wrapped__)
    same(nextbatch.load(write("a,b\r\n1,2\r\n3,4\r\n"))[[1, 0]][0], [[3, 4], [1, 2]])


@pytest.mark.parametrize("variable", ["NUMBA_BOUNDSCHECK=1", "NUMBA_CPU_NAME=generic"])
def test_the_same_holds_with_other_machine_code(variable, monkeypatch):
    monkeypatch.setenv(*variable.split("="))
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not other_machine_code and not guard"]
    command.append(
        f"{Path(__file__).with_name('test_cached_rows.py')}::test_batches_and_states_are_bit_equal"
    )
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:]


def test_no_load_crosses_a_guard_page():
    script = Path(fuzz_csv.__file__)
    done = subprocess.run([sys.executable, script, "0", "1000"], capture_output=True, text=True, check=False)
    assert "100 cases agreed" in done.stdout, done.stderr[-3000:]
