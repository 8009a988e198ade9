"""The lines at a file's end that are no rows: `skipfooter=` cuts them off, and a fix counts them."""

import re
from collections.abc import Iterator
from itertools import islice

from nextbatch.core.errors import DataError, Fix, plural
from nextbatch.core.options import ReadOptions
from nextbatch.storage.local import LocalFile

_BLOCK = 1 << 16  # bytes that are read at a time, from the end
_MOST_LINES_OF_A_NOTE = 100  # a quote that is open for longer is taken to be a stray one


class _FileAboveFooter(LocalFile):
    """A file that seems to end where its footer starts, so that nothing has to be copied."""

    def __init__(self, whole: LocalFile, size: int) -> None:
        vars(self).update(vars(whole))
        self._whole, self.size = whole, size

    def identity(self) -> str:
        return f"{self._whole.identity()}, first {self.size} bytes"

    def head(self, size: int) -> bytes:
        return self._whole.head(min(size, self.size))

    def verify(self, descriptor: int) -> None:
        self._whole.verify(descriptor)


def without_footer(file: LocalFile, options: ReadOptions) -> LocalFile:
    """As in pandas, blank lines count, and the lines of one quoted cell count once."""
    count = options.skipfooter
    if not count:
        return file
    size = next(islice(_line_starts(file, options), count - 1, None), 0)
    if size == 0:
        raise DataError.of(
            f"no line is left once its last {count:,} {plural('line', count)} are skipped",
            where=file.name,
            fix=Fix("give a smaller ", {"skipfooter": ...}),
        )
    return _FileAboveFooter(file, size)


def _line_starts(file: LocalFile, options: ReadOptions) -> Iterator[int]:
    """The offset of each line from the last to the first, but for lines that start inside quotes."""
    quote = '"' if options.quotechar == "infer" else options.quotechar
    lines = _lines_from_end(file, file.size)
    while (line := next(lines, None)) is not None:
        start, text = line
        if quote and text.count(quote.encode()) % 2 == 1:
            opening = _line_that_opens_quote(file, start, quote.encode())
            if opening is not None:
                start, lines = opening, _lines_from_end(file, opening)
        yield start


def _line_that_opens_quote(file: LocalFile, stop: int, quote: bytes) -> int | None:
    """The offset of the line above `stop` that leaves a quoted cell open, if there is one."""
    open_cell = re.compile(rb"(?:^|[,;|\t ])%b(?:[^%b]|%b%b)*+\Z" % ((re.escape(quote),) * 4))
    for start, text in islice(_lines_from_end(file, stop), _MOST_LINES_OF_A_NOTE):
        if text.count(quote) % 2 == 1:
            return start if open_cell.search(text) else None
    return None


def _lines_from_end(file: LocalFile, stop: int) -> Iterator[tuple[int, bytes]]:
    """The offset and text of each line above the offset `stop`, upwards."""
    size = _BLOCK
    while stop > 0:
        start = max(stop - size, 0)
        with file.stream() as stream:
            stream.seek(start)
            lines = stream.read(stop - start).splitlines(keepends=True)
        if start > 0:
            lines = lines[1:]  # it may be cut short
        if not lines:
            size *= 4
        for line in reversed(lines):
            stop -= len(line)
            yield stop, line
