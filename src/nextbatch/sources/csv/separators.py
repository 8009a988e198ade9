"""Which separator and quote a file uses. csv.Sniffer fails on titles, lists and decimal commas."""

import re
from collections import Counter
from collections.abc import Sequence

from nextbatch.errors import DataError, shown
from nextbatch.sources.csv.records import Head, Record, shape_of

NONE = "\x1f"  # for a file of one column
NAMES = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "pipes", " ": "spaces", NONE: "one column"}

_CELLS_JUDGED = 40


def checked(sep: str) -> str:
    sep = {r"\s+": " ", r"\t": "\t", " +": " "}.get(sep, sep)
    if (
        not isinstance(sep, str)
        or len(sep) != 1
        or not sep.isascii()
        or sep.isalnum()
        or sep in "\"'\r\n\0.-+"
    ):
        raise DataError.of(
            f"sep={shown(sep)} is not one separator character", fix='sep=";", or sep=" " for runs of spaces'
        )
    return sep


def choose(head: Head, sep: str | None, skipped: range | tuple[int, ...]) -> tuple[str, str, list[Record]]:
    """The separator, the quote, and the head's records under them."""
    text = "".join(head.lines)
    quote = "'" if _quotes_singly(text) else '"'
    candidates = (
        [checked(sep)] if sep is not None else [candidate for candidate in NAMES if candidate in text]
    )
    readings = {candidate: list(head.records(candidate, quote, skipped)) for candidate in candidates}
    if sep is None:
        scores = {
            candidate: score for candidate in candidates if (score := _score(candidate, readings[candidate]))
        }
        most_lines = max((score[-1] for score in scores.values()), default=0)
        candidates = [candidate for candidate, score in scores.items() if score[-1] >= 0.6 * most_lines]
        candidates = [max(candidates, key=scores.__getitem__)] if candidates else [NONE]
    return (
        candidates[0],
        quote,
        readings.get(candidates[0]) or list(head.records(candidates[0], quote, skipped)),
    )


def usual_width(records: Sequence[Record]) -> int:
    """The commonest number of cells, judged by the later lines since titles come first."""
    widths = [
        len(record.cells) for record in [record for record in records if not record.is_comment] or records
    ]
    later, overall = Counter(widths[len(widths) // 2 :]), Counter(widths)
    return max(later, key=lambda width: (later[width], overall[width], width))


def _score(separator: str, records: Sequence[Record]) -> tuple[bool, float, int] | None:
    """Whether the first line fits, the share of cells that are values, and the number of lines that agree."""
    if not records:
        return None
    width = usual_width(records)
    if width == 1 and len(records[0].cells) > 1 and separator != " " and not records[0].is_comment:
        several = [record for record in records if len(record.cells) == len(records[0].cells)]
        # Rows cut short are still rows of this table, but one comma in a title is not a table.
        width = len(records[0].cells) if len(several) > 1 or len(records) == 2 else 1
    fitting = [record for record in records if len(record.cells) == width]
    if width == 1:
        return None
    cells = [cell for record in fitting[-6:] for cell in record.cells[:_CELLS_JUDGED]]
    shapes = [shape_of(cell) for cell in cells]
    clean = sum(
        shape == "number" or (shape == "list" and cell.count(" ") > 1)
        for cell, shape in zip(cells, shapes, strict=True)
    )
    first = records.index(fitting[0])
    above = [record for record in records[:first] if not record.is_comment]
    is_header = "number" not in map(shape_of, fitting[0].cells[:_CELLS_JUDGED]) and clean > 0
    if separator == " ":
        glued = sum(cell[-1:] in (",", ";", "|") for cell in cells) >= len(cells) / 3
        ragged = len(fitting) < 0.9 * (len(records) - first) and not clean
        if glued or ragged or (above and not is_header and 2 * clean <= len(cells)):
            return None
    return not above or is_header, round(clean / len(cells), 1), len(fitting)


def _quotes_singly(text: str) -> bool:
    """Only if every cell that starts with ' ends with one, and none starts with a double quote."""
    start = r"(?:^|(?<=[,;|\t\r]))[ ]*"
    if "'" not in text or re.search(start + '"', text, re.MULTILINE):
        return False
    cells = re.findall(start + r"'((?:[^'\r\n]|'')*+'[ ]*(?=[,;|\t\r\n]|$))?", text, re.MULTILINE)
    return bool(cells) and all(cells)
