"""Workbooks."""

from datetime import date, datetime

import numpy as np
import pytest
from support import same, workbook

import nextbatch
from nextbatch import DataError


def test_a_spreadsheet_keeps_types_and_precision(tmp_path):
    rows = [
        ["third", "id", "ok", "when", "note"],
        [1 / 3, 893745698, True, date(1970, 1, 2), 'b, "c"'],
        [None, 2, False, datetime(1970, 1, 1, 0, 1), "a"],
    ]
    data = nextbatch.load(workbook(tmp_path / "data.xlsx", rows))
    same(data[:][0], [[1 / 3, 893745698, 1, 86400, 1], [np.nan, 2, 0, 60, 0]])
    assert list(data.categories["note"]) == ["a", 'b, "c"']


def test_a_spreadsheet_error_is_not_taken_for_a_gap(tmp_path):
    path = workbook(tmp_path / "data.xlsx", [["a", "b"], [1, 2], [3, "#DIV/0!"]])
    with pytest.raises(DataError, match=r"line 3.*#DIV/0!"):
        nextbatch.load(path)
