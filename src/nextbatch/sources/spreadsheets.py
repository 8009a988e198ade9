"""A workbook's first sheet as a CSV file, so that it means what its export would, but at full precision."""

import csv
import io
from datetime import timedelta
from typing import Any, BinaryIO

from nextbatch.core.errors import DataError
from nextbatch.core.extras import extra
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import FLOAT64_EXACT
from nextbatch.storage.cache import Cache
from nextbatch.storage.copying import damaged, explained
from nextbatch.storage.local import LocalFile


def as_csv(file: LocalFile, options: ReadOptions) -> LocalFile:
    """Comma-separated, with the decimal mark of `decimal=`."""
    decimal = options.decimal or "."

    def write(out: BinaryIO) -> None:
        calamine = extra("python_calamine", "excel", file.name)
        with file.stream() as stream:
            sheet = explained(lambda: _first_sheet(calamine, stream), damaged(file.name, "a spreadsheet"))
        if sheet is None:
            raise DataError.of("the workbook is empty", where=file.name, fix="check the step that wrote it")
        text = io.TextIOWrapper(out, "utf-8", newline="")
        rows = sheet.iter_rows(preserve_errors=True)
        csv.writer(text).writerows([_spelt(cell, decimal) for cell in row] for row in rows)
        text.detach()

    return Cache(options.resources).file(["sheet", decimal], file.name, write, file.size, made_from=[file])


def _first_sheet(calamine: Any, stream: BinaryIO) -> Any:
    book = calamine.CalamineWorkbook.from_filelike(stream)
    visible = (
        about.name for about in book.sheets_metadata if about.visible == calamine.SheetVisibleEnum.Visible
    )
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in visible)
    return next((sheet for sheet in sheets if sheet.height), None)


def _spelt(cell: Any, decimal: str) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        whole = cell.is_integer() and abs(cell) <= FLOAT64_EXACT
        return str(int(cell)) if whole else repr(cell).replace(".", decimal)
    return str(getattr(cell, "value", cell))  # an error, such as #DIV/0!, has its text in `value`
