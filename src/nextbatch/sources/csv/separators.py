"""Which separator and quote a file uses. csv.Sniffer fails on titles, lists and decimal commas."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import ReadOptions
from nextbatch.sources.csv.records import Head, Record, shape_of
from nextbatch.storage.cache import Cache
from nextbatch.storage.local import LocalFile

NONE = "\x1f"  # for a file of one column
NAMES = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "pipes", " ": "spaces", NONE: "one column"}

SPELLINGS = {r"\s+": " ", r"\t": "\t", " +": " "}  # as pandas takes them

_CELLS_JUDGED = 40
_QUOTED = re.compile('"[^"]*"')
_LONE_COMMA = re.compile(r"(?<!\d),|,(?!\d)|,\d+[,.]")


def checked(sep: str) -> str:
    sep = SPELLINGS.get(sep, sep.strip(" ") or " ") if isinstance(sep, str) else ""
    if len(sep) != 1 or not sep.isascii() or sep.isalnum() or sep in "\"'\r\n\0.-+":
        raise DataError.of(
            f"sep={shown(sep)} cannot separate cells", fix='sep=";", or sep=" " for runs of spaces'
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
    chosen = candidates[0] if sep is not None else _likeliest(readings)
    return chosen, quote, readings.get(chosen) or list(head.records(chosen, quote, skipped))


def _likeliest(readings: dict[str, list[Record]]) -> str:
    tables = {
        separator: rows for separator, records in readings.items() if (rows := _table(separator, records))
    }
    most = max(map(len, tables.values()), default=0)
    tables = {separator: rows for separator, rows in tables.items() if len(rows) >= 0.6 * most}
    commas = tables.get(",", [])
    rivalled = any(len(tables.get(other, ())) >= len(commas) for other in "\t;|")
    if commas and rivalled and not any(_LONE_COMMA.search(row.text) for row in commas[1:][-6:] or commas):
        del tables[","]  # each stands between digits, so they are decimal commas
    if " " in tables and any(_outranks_spaces(separator, rows) for separator, rows in tables.items()):
        del tables[" "]
    scores = {
        separator: score
        for separator, rows in tables.items()
        if (score := _score(separator, rows, readings[separator]))
    }
    return max(scores, key=scores.__getitem__, default=NONE)


def _outranks_spaces(separator: str, rows: Sequence[Record]) -> bool:
    """Spaces separate only where the other marks are decimal commas, or tabs in aligned columns."""
    texts = [_QUOTED.sub("", row.text) for row in (rows[0], *rows[-6:])]
    if not any(separator in text for text in texts):
        return False
    if separator == "\t":
        return not all("  " in text.strip() for text in texts[1:])
    return separator != " " and (separator != "," or any(map(_LONE_COMMA.search, texts)))


def usual_width(records: Sequence[Record]) -> int:
    """The commonest number of cells, judged by the later lines since titles come first."""
    widths = [
        len(record.cells) for record in [record for record in records if not record.is_comment] or records
    ]
    later, overall = Counter(widths[len(widths) // 2 :]), Counter(widths)
    return max(later, key=lambda width: (later[width], overall[width], width))


def _table(separator: str, records: Sequence[Record]) -> list[Record]:
    """The lines that agree on a width of more than one cell."""
    if not records:
        return []
    width, first = usual_width(records), len(records[0].cells)
    if width == 1 and separator != " " and not records[0].is_comment:
        # Rows cut short are still rows of this table, but one comma in a title is not a table.
        several = sum(len(record.cells) == first for record in records)
        width = first if several > 1 or len(records) == 2 else 1
    return [record for record in records if len(record.cells) == width > 1]


def _score(separator: str, rows: Sequence[Record], records: Sequence[Record]) -> tuple[float, int] | None:
    """The share of cells that are numbers, with a bonus if the first line fits; and the lines that agree."""
    cells = [cell for row in rows[-6:] for cell in row.cells[:_CELLS_JUDGED]]
    clean = sum(
        (shape := shape_of(cell)) == "number" or (shape == "list" and cell.count(" ") > 1) for cell in cells
    )
    above = [record for record in records[: records.index(rows[0])] if not record.is_comment]
    is_header = "number" not in map(shape_of, rows[0].cells[:_CELLS_JUDGED]) and clean > 0
    if separator == " " and not rows[-1].text.startswith('"'):
        # One column of text has spaces in it too.
        is_prose = not clean and (len(rows[0].cells) < 3 or len(rows) < 0.9 * (len(records) - len(above)))
        if (
            is_prose
            or (not clean and shape_of(rows[-1].text) == "value")
            or (above and not is_header and 2 * clean <= len(cells) and (not clean or len(rows[0].cells) < 4))
        ):
            return None
    return round(clean / len(cells) + 0.3 * (not above or is_header), 1), len(rows)


def _quotes_singly(text: str) -> bool:
    """Only if every cell that starts with ' ends with one, and none starts with a double quote."""
    start = r"(?:^|(?<=[,;|\t\r]))[ ]*"
    if "'" not in text or re.search(start + '"', text, re.MULTILINE):
        return False
    cells = re.findall(start + r"'((?:[^'\r\n]|'')*+'[ ]*(?=[,;|\t\r\n]|$))?", text, re.MULTILINE)
    return bool(cells) and all(cells)


STAND_IN = "\x1e"

_HEAD, _BLOCK = 4096, 1 << 20


def with_short_separator(files: list[LocalFile], options: ReadOptions) -> tuple[list[LocalFile], ReadOptions]:
    separator = _double_colons(files[0]) if options.sep is None else options.sep
    if not isinstance(separator, str) or len(separator.strip(" ")) < 2 or separator in SPELLINGS:
        return files, options
    cache = Cache(options.resources)

    def rewritten(file: LocalFile) -> LocalFile:
        def write(out: BinaryIO) -> None:
            with file.stream() as stream:
                while block := stream.read(_BLOCK) + stream.readline(_BLOCK):
                    out.write(block.replace(separator.encode(), STAND_IN.encode()))

        return cache.file(["separator", separator, file.identity()], file.name, write, file.size)

    return list(map(rewritten, files)), replace(options, sep=STAND_IN)


def _double_colons(file: LocalFile) -> str | None:
    lines = [line for line in file.head(_HEAD).splitlines()[: -1 if file.size > _HEAD else None] if line]
    counts = {line.count(b"::") for line in lines}
    # One pair in a line may as well be part of a name or an address.
    return (
        "::"
        if len(counts) == 1 and counts.pop() > 1 and not any(b"," in line.split(b"::")[0] for line in lines)
        else None
    )
