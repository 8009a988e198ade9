"""The options that would have no effect on each kind of data, each with what the user probably meant."""

from collections.abc import Mapping

from nextbatch.core.errors import DataError
from nextbatch.core.options import ReadOptions

_DEFAULTS = ReadOptions()

NOT_FOR_SHEETS = {
    "sep": "if one column holds whole lines, split it with Text to Columns, or load the CSV file itself",
    "encoding": "if its texts are garbled, load the CSV file that it was made from",
    "quotechar": "its cells are apart already",
    "escapechar": "its cells are apart already",
}
NOT_FOR_TABLES = NOT_FOR_SHEETS | {
    "sep": "if one column holds whole lines, load the CSV file itself",
    "header": "its columns have their names already; if those are wrong, load the CSV file itself",
    "skiprows": "to leave out rows, pass a slice of the table, such as table[1:]",
    "skipfooter": "to leave out rows, pass a slice of the table, such as table[:-1]",
}
_FOR_TEXT_ONLY = "it is for numbers and dates that are written as text, in a CSV file or a DataFrame"
NOT_FOR_ARRAYS = NOT_FOR_SHEETS | {
    "sep": "it is for a CSV file, which you can load by its path",
    "encoding": "it is for a CSV file, which you can load by its path",
    "header": "if the first row is no sample, pass a slice of the array, such as x[1:]",
    "skiprows": "to leave out rows, pass a slice of the array, such as x[1:]",
    "skipfooter": "to leave out rows, pass a slice of the array, such as x[:-1]",
    "decimal": _FOR_TEXT_ONLY,
    "thousands": _FOR_TEXT_ONLY,
    "dayfirst": _FOR_TEXT_ONLY,
}
NOT_FOR_SOURCES = dict.fromkeys([*NOT_FOR_ARRAYS, "na_values"], "a Source does its own reading")
NOT_FOR_OWN_CODE = dict.fromkeys(NOT_FOR_SOURCES, "your own code does the reading")
NOT_FOR_PICTURES = dict.fromkeys(NOT_FOR_SOURCES, "it is for a CSV file")
NOT_FOR_JSON = dict.fromkeys(
    ["sep", "header", "skiprows", "skipfooter", "quotechar", "escapechar", "encoding"],
    "each line is an object in UTF-8, whose keys name the columns",
)


def refuse_useless_options(
    useless: Mapping[str, str], typed: ReadOptions, what: str, where: str | None = None
) -> None:
    for option, meant in useless.items():
        if getattr(typed, option) != getattr(_DEFAULTS, option):
            raise DataError.of(
                f"{option}= has no effect on {what}", where=where, fix=f"leave it out; {meant}"
            )
