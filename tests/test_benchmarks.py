"""The benchmarks are fair only if every contender does the same work."""

import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1]))

from benchmarks.epochs import load
from benchmarks.files import write_csv
from benchmarks.peers import PEERS, forms_of, shuffled_batches, with_known_categories
from benchmarks.suites import csv, edges, runs, tables

CASES = {
    **{name: csv.SUITE.cases[name] for name in ("wide", "pixels", "floats", "decimals")},
    **{name: tables.SUITE.cases[name] for name in ("clicks", "text-label", "quoted", "gzip", "parquet")},
    **{name: edges.SUITE.cases[name] for name in ("many-files", "some-columns", "savetxt", "crlf")},
}


def sorted_rows(batches):
    rows = []
    for x, y in batches:
        assert x.flags.c_contiguous
        rows.append(np.column_stack([x] if y is None else [x, y]).astype(np.float64))
    rows = np.concatenate(rows)
    return rows[np.lexsort(rows.T)]


# torch's workers are forked, which JAX warns of once another test has imported it.
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_peer_delivers_the_rows_and_codes_that_nextbatch_does(case, tmp_path):
    table = case.convert(write_csv(case.content, 60, tmp_path))
    ours = list(load(table, str(tmp_path / "cache")).batches(16))
    assert ours[0][0].dtype == table.dtype
    expected = sorted_rows(ours)
    assert len(expected) == table.rows

    for told in [table, with_known_categories(table)] if table.text else [table]:
        for name, form in forms_of(PEERS, told).items():
            theirs = list(shuffled_batches(form(told), 16))
            assert theirs[0][0].dtype == table.dtype, name
            np.testing.assert_array_equal(sorted_rows(theirs), expected, err_msg=str(name))


@pytest.mark.parametrize("name", ["run-wide", "run-decimals"])
def test_the_mapped_file_has_the_rows_that_nextbatch_delivers(name, tmp_path):
    table = write_csv(runs.SUITE.cases[name].content, 60, tmp_path)
    expected = sorted_rows(load(table, str(tmp_path / "cache")).batches(16))
    for form in forms_of(["polars"], table).values():
        mapped = runs.converted(form, table, tmp_path)
        np.testing.assert_array_equal(sorted_rows([(np.array(mapped), None)]), expected)
