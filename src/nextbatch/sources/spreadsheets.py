"""A workbook's first sheet as a CSV file, so that it means what its export would, but at full precision."""

import csv
import io
from datetime import timedelta
from itertools import islice
from typing import Any, BinaryIO

from nextbatch.core.errors import DataError, listed
from nextbatch.core.extras import extra
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import FLOAT64_EXACT
from nextbatch.storage.cache import Cache
from nextbatch.storage.copying import damaged, explained
from nextbatch.storage.local import LocalFile

_FIRST_ROWS = 20
_SHARED = 0.75  # of the names in a header; a summary has fewer


def as_csv(file: LocalFile, options: ReadOptions) -> LocalFile:
    """Comma-separated, with the decimal mark of `decimal=`."""
    decimal = options.decimal or "."

    def write(out: BinaryIO) -> None:
        calamine = extra("python_calamine", "excel", file.name)
        with file.stream() as stream:
            sheets = explained(lambda: _sheets(calamine, stream), damaged(file.name, "a spreadsheet"))
        if not sheets:
            raise DataError.of("the workbook is empty", where=file.name, fix="check the step that wrote it")
        sheet, *others = sheets
        if others:
            raise DataError.of(
                f"the sheets {listed([one.name for one in sheets])} have the same columns, "
                "and only the first would be read",
                where=file.name,
                fix="for the rows of all, load(list(pandas.read_excel(path, sheet_name="
                f"{[one.name for one in sheets]!r}).values())); for one, hide the others",
            )
        text = io.TextIOWrapper(out, "utf-8", newline="")
        rows = sheet.iter_rows(preserve_errors=True)
        csv.writer(text).writerows([_spelt(cell, decimal) for cell in row] for row in rows)
        text.detach()

    return Cache(options.resources).file(["sheet", decimal], file.name, write, file.size, made_from=[file])


def _sheets(calamine: Any, stream: BinaryIO) -> list[Any]:
    """The first visible one that has cells, and any others that have its header."""
    book = calamine.CalamineWorkbook.from_filelike(stream)
    visible = (
        about.name for about in book.sheets_metadata if about.visible == calamine.SheetVisibleEnum.Visible
    )
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in visible)
    filled = (sheet for sheet in sheets if sheet.height)
    first = next(filled, None)
    if first is None:
        return []
    header = _header_of(first)
    return [first, *(sheet for sheet in filled if len(header & _header_of(sheet)) > _SHARED * len(header))]


def _header_of(sheet: Any) -> set[str]:
    """The first of its fullest rows, since titles and notes above it are shorter."""
    rows = ([cell for cell in row if cell != ""] for row in islice(sheet.iter_rows(), _FIRST_ROWS))
    fullest: list[Any] = max(rows, key=len, default=[])
    if all(isinstance(cell, int | float) for cell in fullest):  # no header, so only the width can agree
        return {f"{len(fullest)} numbers"}
    return {str(cell).strip().casefold() for cell in fullest}


def _spelt(cell: Any, decimal: str) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        whole = cell.is_integer() and abs(cell) <= FLOAT64_EXACT
        return str(int(cell)) if whole else repr(cell).replace(".", decimal)
    return str(getattr(cell, "value", cell))  # an error, such as #DIV/0!, has its text in `value`
