"""`skipfooter=`, and the totals and notes that are refused with it."""

import pickle

import pandas as pd
import pytest
from support import same, whole

import nextbatch
from nextbatch import DataError

ROWS = "a,b\n1,5\n7,2\n3,4\n"
X = [[1, 5], [7, 2], [3, 4]]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("footer", "count"),
    [("9,9\n", 1), ("9,9", 1), ("\nSource: a, b; c\n\n", 3), ('"two\nlines",\nend\n', 2), ('a 5" disk\n', 1)],
)
def test_skipfooter_counts_lines_as_pandas_does(write, footer, count, ending):
    path = write((ROWS + footer).replace("\n", ending))
    same(pd.read_csv(path, skipfooter=count, engine="python").to_numpy(), X)
    same(whole(nextbatch.load(path, skipfooter=count))[0], X)


def test_skipfooter_applies_to_each_file_and_is_part_of_what_is_cached(write):
    paths = [write(ROWS, "1.csv"), write(ROWS + "8,8\n", "2.csv")]
    assert len(nextbatch.load(paths)) == 7
    data = pickle.loads(pickle.dumps(nextbatch.load(paths, skipfooter=1, drop="a", memory=1)))
    assert data.column("a").tolist() == [1, 7, 1, 7, 3]


def test_skipfooter_applies_to_a_sheet(tmp_path):
    frame = pd.DataFrame([*X, ["Source:\nour own", None]], columns=["a", "b"])
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    same(whole(nextbatch.load(tmp_path / "a.xlsx", skipfooter=1))[0], X)


@pytest.mark.parametrize("count", [-1, 1.5, 4, 99])
def test_a_count_that_cannot_be_skipped_is_refused(write, count):
    with pytest.raises(DataError, match="skipfooter"):
        nextbatch.load(write(ROWS), skipfooter=count)
