"""Workbooks."""

import re
from datetime import date, datetime

import numpy as np
import openpyxl
import pandas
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


@pytest.mark.parametrize(
    "headers", [(["a", "b"], ["A", "b "]), (["a", "b"], ["a", "b", "c"]), ([1, 2], [3, 4])], ids=str
)
def test_sheets_need_not_agree_to_the_letter(headers, tmp_path):
    book = openpyxl.Workbook()
    for header in headers:
        sheet = book.create_sheet()
        sheet.append(header)
        sheet.append([5, 6])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(DataError, match="have the same columns"):
        nextbatch.load(tmp_path / "a.xlsx")


def test_rows_on_further_sheets_are_not_lost(tmp_path):
    path, book = tmp_path / "sales.xlsx", openpyxl.Workbook()
    sheets = {
        "2020": [["a", "b"], [1, 2]],
        "notes": [["who", "what"], ["Ann", "checked"]],
        "2021": [["b", "a"], [4, 3]],
    }
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    with pytest.raises(DataError, match="'2020', '2021' have the same columns") as refusal:
        nextbatch.load(path)
    code = re.search(r"load\(.*\)", refusal.value.fix)[0]
    same(eval(code, {"load": nextbatch.load, "pandas": pandas, "path": path})[:][0], [[1, 2], [3, 4]])

    book["2021"].sheet_state = "hidden"
    book.save(path)
    same(nextbatch.load(path)[:][0], [[1, 2]])
