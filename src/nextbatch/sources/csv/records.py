"""A file's first lines as cells, for working out how it is written. The kernels read the rest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

from nextbatch.cells.markers import MISSING
from nextbatch.core.errors import DataError, amount
from nextbatch.storage.local import LocalFile

LONGEST_ROW = 64 << 20
BOM = b"\xef\xbb\xbf"

_ENOUGH_BYTES, _ENOUGH_LINES, _MOST_LINES = 1 << 16, 8, 400
_COMMENT = re.compile(r"\s*(#|//|%|@)")
_DIGITS = r"(?:\d+\.\d*d[+-]\d+|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)"  # Fortran writes 1.0D+00
_NUMBER = rf"[+-]?(?:{_DIGITS}|inf|infinity|nan)"
_SHAPES = re.compile(
    rf"(?P<number>'?(?:{_NUMBER}|[+-]?\d*,\d+(?:e[+-]?\d+)?)'?)"
    rf"|(?P<list>[\[({{][\[({{\s]*{_NUMBER}(?:[\])}}\[({{\s,;]++{_NUMBER})*+[\])}}\s,]+|{_NUMBER}(?:[\s,;]++{_NUMBER})++)"
    r"|(?P<value>true|false|\W{0,2}\d[\d\W]*(?:t\d[\d\W]*)?(?:z|am|pm|utc)?"
    r"|\d{1,2}\W[a-z]{3,9}\W+\d[\d\W]*|[a-z]{3,9}\.? \d\d?, \d{4})",
    re.IGNORECASE | re.ASCII,
)

# A value is no plain number, but no name either: a date, a boolean, a price.
Shape = Literal["empty", "number", "list", "value", "word"]


def shape_of(cell: str) -> Shape:
    if (cell := cell.strip(" \t\u00a0")).isdecimal():
        return "number"
    if cell in MISSING:
        return "empty"
    if cell[:1].isalpha() and cell[0] not in "iInNtTfF" and " " not in cell:  # most names, with no regex
        return "word"
    match = _SHAPES.fullmatch(cell.replace("\u2212", "-"))
    return match.lastgroup if match else "word"  # type: ignore[return-value]


@dataclass(frozen=True)
class Record:
    """A line, or several where a quoted cell has line breaks."""

    line: int  # from 1
    start: int  # offsets in the file
    stop: int
    text: str
    cells: list[str]

    @cached_property
    def shapes(self) -> list[Shape]:
        if self.is_plain:
            return ["number" if cell else "empty" for cell in self.cells]
        return list(map(shape_of, self.cells))

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is surely just numbers, which spares a look at each cell of a wide row."""
        joined = f"\n{chr(10).join(self.cells)}\n".encode()
        unsigned = joined.replace(b"\n-", b"\n")
        rest = unsigned.translate(None, b"0123456789")
        lone = b"\n.\n" in unsigned or b"\n-\n" in joined
        return not (
            lone or rest.translate(None, b".\n") or b".." in rest or rest.count(b"\n") != len(self.cells) + 1
        )

    @cached_property
    def filled(self) -> int:
        """The cells up to the last that is not empty."""
        return next((len(self.cells) - back for back, cell in enumerate(reversed(self.cells)) if cell), 0)

    @property
    def is_comment(self) -> bool:
        return bool(_COMMENT.match(self.text))


class Head:
    def __init__(self, file: LocalFile, skipped: int) -> None:
        size = _ENOUGH_BYTES
        while True:
            raw = file.head(size)
            lines = raw.splitlines(keepends=True)
            whole = len(raw) == file.size
            lines = lines if whole else lines[:-1]
            plain = [
                number
                for number, line in enumerate(lines)
                if number >= skipped and line.lstrip()[:1] not in b"#%@"
            ]
            if whole or len(plain) >= _ENOUGH_LINES or size >= LONGEST_ROW:
                break
            size *= 4
        if not lines and not whole:
            raise DataError.of(
                f"its first line is longer than the limit of {amount(LONGEST_ROW)}", where=file.name
            )
        if len(plain) > _ENOUGH_LINES:
            count = max(_ENOUGH_LINES, _ENOUGH_BYTES // len(lines[plain[1]]))
            lines = lines[: plain[min(count, _MOST_LINES, len(plain)) - 1] + 1]
        self.first_offset = len(BOM) * raw.startswith(BOM)
        self._raw_lines = [lines[0][self.first_offset :], *lines[1:]] if lines else []
        self.lines = [line.removeprefix(BOM).decode(errors="replace") for line in self._raw_lines]

    def records(self, separator: str, quote: str, skipped: range | tuple[int, ...]) -> Iterator[Record]:
        """All that are not blank. One whose quote is still open where the head ends is left out."""
        stop, number = self.first_offset, 0
        while number < len(self.lines):
            first, start, text = number, stop, ""
            while number < len(self.lines):
                text, stop, number = (
                    text + self.lines[number],
                    stop + len(self._raw_lines[number]),
                    number + 1,
                )
                cells = [] if first in skipped else split_cells(text.rstrip("\r\n"), separator, quote)
                if cells is None and _COMMENT.match(text):
                    cells = [text.strip()]
                if cells is not None:
                    if any(cell not in ("", "\x1a") for cell in cells) or (len(cells) == 1 and quote in text):
                        yield Record(first + 1, start, stop, text.rstrip("\r\n"), cells)
                    break


def split_cells(text: str, separator: str, quote: str) -> list[str] | None:
    """Cells as the kernels cut them, or None if a quote is left open.

    The csv module cannot serve: it has a process-wide limit on a cell's size, and no runs of blanks.
    """
    if quote not in text:
        if separator == " ":
            return text.split()
        cells = text.split(separator)
        return [cell.strip(" \t") for cell in cells] if " " in text or "\t" in text else cells
    cells = []
    for match in _cell_pattern(separator, quote).finditer(text.strip() if separator == " " else text):
        if match["quoted"] is None and match["rest"].startswith(quote):
            return None
        cells.append((match["quoted"] or "").replace(quote * 2, quote) + match["rest"].rstrip(" \t"))
        if not match["end"]:
            break
    return cells


@cache
def _cell_pattern(separator: str, quote: str) -> re.Pattern[str]:
    ends, blanks = r" \t" if separator == " " else re.escape(separator), " " if separator == "\t" else r" \t"
    quoted = f"(?:{quote}(?P<quoted>(?:[^{quote}]++|{quote}{quote})*+){quote})?"
    return re.compile(f"[{blanks}]*+{quoted}(?P<rest>[^{ends}]*+)(?P<end>[{ends}]?)")
