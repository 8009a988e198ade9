"""Words for what a scan found wrong, with the line that it is on."""

from collections.abc import Iterator, Sequence

from nextbatch.core.errors import DataError, amount, shown
from nextbatch.core.trees import Array
from nextbatch.sources.csv.dialect import Dialect, list_items
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.records import LONGEST_ROW, split_cells
from nextbatch.storage.local import LocalFile

_BLOCK = 1 << 20


class LateCell(Exception):
    """An error that may go away if the dialect is worked out again with this cell in view."""

    def __init__(self, error: DataError, position: int, text: str) -> None:
        self.error, self.cell = error, (position, text)


def line_at(file: LocalFile, offset: int) -> str:
    """ "train.csv, line 39". Lines are counted only when something is wrong, so the scan need not."""
    line, previous = 1, b""
    for block in _blocks(file, 0, offset):
        line += block.count(b"\n")
        if b"\r" in block or previous == b"\r":
            line += block.count(b"\r") - (previous + block).count(b"\r\n")
        previous = block[-1:]
    return f"{file.name}, line {line}"


def in_line(file: LocalFile, dialect: Dialect, wanted: Array, status: int, offset: int) -> Exception:
    """The fault at which the kernel stopped."""
    where, (text, cells) = line_at(file, offset), _record_at(file, dialect, offset)
    if "\0" in text:
        return zero_byte(file)
    if status == interface.STRAY_QUOTE or cells is None:
        how = (
            "is closed only by another stray quote, lines later"
            if status == interface.STRAY_QUOTE
            else "is never closed"
        )
        found = (
            f"a quote in {shown(text.splitlines()[0])} {how}, so the rows after it would vanish into one cell"
        )
        return DataError.of(
            found, where=where, fix="close the quote or take it out; a quote inside a quoted cell is doubled"
        )
    if status == interface.MORE_TEXT:
        return DataError.of(f"this row is longer than the limit of {amount(LONGEST_ROW)}", where=where)
    if status == interface.WRONG_LIST:
        lists = wanted[wanted["length"] > 0]
        count = len(list_items(cells[0], dialect.decimal))
        names = [dialect.names[column["position"]] for column in lists if column["length"] != count]
        lengths = " or ".join(
            str(length) for length in sorted({column["length"] for column in lists} - {count})
        )
        column = " or ".join(map(shown, names or [dialect.names[lists["position"][0]]]))
        return DataError.of(
            f"column {column} holds {shown(cells[0])}, a list of {count} where other rows have {lengths}",
            where=where,
            fix=f"pad the lists to one length, or text={names!r} reads them as categories",
        )
    last = max((at for at, cell in enumerate(cells) if cell), default=0)
    return LateCell(_wrong_width(dialect, text, cells, where, offset), last, cells[last])


def word_at(file: LocalFile, packed: int) -> tuple[str, str]:
    """Where the word that a scan noted is, and the word."""
    offset, length = divmod(packed, 256)
    return line_at(file, offset), b"".join(_blocks(file, offset, offset + length)).decode(errors="replace")


def too_many_texts(file: LocalFile, name: str, most: int, most_bytes: int) -> DataError:
    return DataError.of(
        f"column {shown(name)} has too many distinct texts for a dictionary: the limit, for all columns "
        f"together, is {most:,} texts or {amount(most_bytes)}",
        where=file.name,
        fix=f"hash={{{name!r}: 1_000_000}}, or drop=[{name!r}]",
    )


def zero_byte(file: LocalFile) -> DataError:
    return DataError.of(
        "it has a zero byte, so it is binary or damaged, not text",
        where=line_at(file, offset_of(file, b"\0")),
        fix="copy or export the file again",
    )


def not_utf8(file: LocalFile, cell: bytes) -> DataError:
    return DataError.of(
        f"the cell {cell[:60]!r} is not UTF-8, as the rest of the file seemed to be",
        where=line_at(file, offset_of(file, cell.split(b'"')[0] or cell)),
        fix='give its encoding, such as encoding="cp1252"',
    )


def offset_of(file: LocalFile, text: bytes) -> int:
    offset, kept = 0, b""
    for block in _blocks(file, 0, file.size):
        if (found := (kept + block).find(text)) >= 0:
            return offset - len(kept) + found
        offset, kept = offset + len(block), block[-len(text) :]
    return 0


def _wrong_width(dialect: Dialect, text: str, cells: Sequence[str], where: str, offset: int) -> DataError:
    if text.startswith("#") and len(cells) == 1:
        return DataError.of(
            f"{shown(text)} is a comment among the rows", where=where, fix="take the line out"
        )
    names = dialect.names
    expected = f"the header on line {dialect.header_line} names" if dialect.header_line else "other rows have"
    if len(cells) < len(names):
        detail = f"column {shown(names[len(cells)])} is the first without one"
        fix = "complete the row or take it out"
    else:
        extra = next((cell for cell in cells[len(names) :] if cell), "")
        detail = f"{shown(extra)} comes after the last column, {shown(names[-1])}"
        fix = "correct the row; a cell that holds the separator needs quotes"
    if offset == dialect.data_start and not dialect.header_line:
        fix += f"; if it is a title, skiprows={where.rpartition(' ')[2]}"
    if dialect.header_line:
        fix += f"; if line {dialect.header_line} is not the header, skiprows={dialect.header_line}"
    count = f"{len(cells):,} cells" if len(cells) > 1 else "1 cell"
    found = f"this row has {count}, but {expected} {len(names):,}: {detail}. It reads {shown(text)}"
    return DataError.of(found, where=where, fix=f"{fix}; sep= names another separator")


def _record_at(file: LocalFile, dialect: Dialect, offset: int) -> tuple[str, list[str] | None]:
    """The text up to the first line end outside quotes, and its cells; None if there is no such end."""
    size = max(4 * dialect.row_bytes, 1 << 16)
    raw = b"".join(_blocks(file, offset, offset + size))
    text = ""
    for number, line in enumerate(raw.splitlines(keepends=True)[:200]):
        text += line.decode(errors="replace")
        if (not number or dialect.quote.encode() in line) and (
            cells := split_cells(text.rstrip("\r\n"), dialect.separator, dialect.quote)
        ):
            return text.rstrip("\r\n"), cells
    return text, None


def _blocks(file: LocalFile, start: int, stop: int) -> Iterator[bytes]:
    with file.stream() as stream:
        stream.seek(start)
        for at in range(start, min(stop, file.size), _BLOCK):
            yield stream.read(min(_BLOCK, stop - at))
