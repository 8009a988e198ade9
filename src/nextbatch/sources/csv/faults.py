"""Words for what a scan found wrong, with the line that it is on."""

import re
from collections.abc import Iterator, Sequence

from nextbatch.cells import lists, numerals, readers
from nextbatch.core.errors import DataError, Fix, amount, shown
from nextbatch.core.trees import Array
from nextbatch.sources.csv.dialect import Dialect, fix_for_quotes
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.records import LONGEST_ROW, NO_QUOTING, split_cells
from nextbatch.storage.local import LocalFile

_BLOCK = 1 << 20
_LINES_OF_A_RECORD = 200  # a quote that is open for longer is taken to be never closed
_WORD_LENGTHS = 256  # a scan notes a word as its offset times this, plus its length


class LateCell(Exception):
    """An error that may go away if the dialect is worked out again with this cell in view."""

    def __init__(self, error: DataError, position: int, text: str) -> None:
        self.error, self.cell = error, (position, text)


class WrongList(Exception):
    """An error that may go away, or be told better, if the lists are scanned again as text."""

    def __init__(self, error: DataError) -> None:
        self.error = error


def line_at(file: LocalFile, offset: int) -> str:
    """ "train.csv, line 39". Lines are counted only when something is wrong, so the scan need not."""
    return f"{file.name}, line {line_number(file, offset)}"


def lines_from(file: LocalFile, offset: int) -> list[str]:
    """What `line_at` gives for each line from this offset to the end."""
    first = line_number(file, offset)
    count = len(b"".join(_blocks(file, offset, file.size)).splitlines())
    return [f"{file.name}, line {line}" for line in range(first, first + count)]


def line_number(file: LocalFile, offset: int) -> int:
    line, previous = 1, b""
    for block in _blocks(file, 0, offset):
        line += block.count(b"\n")
        if b"\r" in block or previous == b"\r":
            line += block.count(b"\r") - (previous + block).count(b"\r\n")
        previous = block[-1:]
    return line


def in_line(file: LocalFile, dialect: Dialect, wanted: Array, status: int, offset: int) -> Exception:
    """The fault at which the kernel stopped."""
    where = line_at(file, offset)
    text, cells = record_at(file, dialect, offset)
    if "\0" in text:
        return zero_byte(file)
    if status == interface.ESCAPED_QUOTE:
        return _escaped_quote(dialect, text, where)
    if status == interface.STRAY_QUOTE:
        return _open_quote(dialect, text, "is closed only by another stray quote, lines later", where)
    if cells is None:
        return _open_quote(dialect, text, "is never closed", where)
    if status == interface.MORE_TEXT:
        return DataError.of(f"this row is longer than the limit of {amount(LONGEST_ROW)}", where=where)
    if status == interface.WRONG_LIST:
        return WrongList(_wrong_list(dialect, wanted[wanted["length"] > 0], cells[0], where))
    last = max((at for at, cell in enumerate(cells) if cell), default=0)
    return LateCell(_wrong_width(dialect, text, cells, where, offset), last, cells[last])


def word_at(file: LocalFile, noted: int) -> str:
    """The word that a scan noted."""
    offset, length = divmod(noted, _WORD_LENGTHS)
    return b"".join(_blocks(file, offset, offset + length)).decode(errors="replace")


def line_of_word(file: LocalFile, noted: int) -> str:
    return line_at(file, noted // _WORD_LENGTHS)


def too_many_texts(file: LocalFile, name: str, most: int, most_bytes: int) -> DataError:
    return DataError.of(
        f"column {shown(name)} has too many distinct texts for a dictionary: the limit, for all columns "
        f"together, is {most:,} texts or {amount(most_bytes)}",
        where=file.name,
        fix=Fix({"hash": {name: 1_000_000}}, ", or ", {"drop": [name]}),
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
        fix=Fix("give its encoding, such as ", {"encoding": "cp1252"}),
    )


def offset_of(file: LocalFile, text: bytes) -> int:
    offset, kept = 0, b""
    for block in _blocks(file, 0, file.size):
        found = (kept + block).find(text)
        if found >= 0:
            return offset - len(kept) + found
        offset, kept = offset + len(block), block[-len(text) :]
    return 0


def _open_quote(dialect: Dialect, text: str, how: str, where: str) -> DataError:
    cause = f"a quote in {shown(text.splitlines()[0])} {how}, so the rows after it would vanish into one cell"
    by_hand = "; or close the quote or take it out; a quote inside a quoted cell is doubled"
    return DataError.of(cause, where=where, fix=Fix(fix_for_quotes(text, dialect.quoting), by_hand))


def _escaped_quote(dialect: Dialect, text: str, where: str) -> DataError:
    cause = f"a quote in {shown(text)} follows a backslash, and the cell goes on after it"
    as_it_is = {"quotechar": dialect.quoting.quote}
    fix = Fix({"escapechar": "\\"}, " if a backslash escapes a quote, or ", as_it_is, " if it is plain text")
    return DataError.of(cause, where=where, fix=fix)


def _wrong_list(dialect: Dialect, list_columns: Array, cell: str, where: str) -> DataError:
    """The kernel does not say which column it is, but it is one whose lists have another length."""
    count = len(lists.items(cell, dialect.marks))
    suspects = list_columns[list_columns["length"] != count]
    if not len(suspects):
        suspects = list_columns[:1]
    names = [dialect.names[position] for position in suspects["position"]]
    columns = " or ".join(map(shown, names))
    lengths = " or ".join(map(str, sorted(set(suspects["length"].tolist()))))
    cause = f"column {columns} holds {shown(cell)}, a list of {count} where other rows have {lengths}"
    return DataError.of(cause, where=where, fix=readers.unequal_lists_fix(names))


def _wrong_width(dialect: Dialect, text: str, cells: Sequence[str], where: str, offset: int) -> DataError:
    if text.startswith("#") and len(cells) == 1:
        return DataError.of(
            f"{shown(text)} is a comment among the rows", where=where, fix="take the line out"
        )
    names = dialect.names
    expected = f"the header on line {dialect.header_line} names" if dialect.header_line else "other rows have"
    if len(cells) < len(names):
        detail = f"column {shown(names[len(cells)])} is the first without one"
        fixes = ["complete the row or take it out"]
    else:
        extra = next((cell for cell in cells[len(names) :] if cell), "")
        detail = f"{shown(extra)} comes after the last column, {shown(names[-1])}"
        fixes = ["correct the row; a cell that holds the separator needs quotes"]
    quote = dialect.quoting.quote
    if quote and quote in text and ("\\" + quote in text or _fits_without_quoting(dialect, text)):
        fixes.insert(0, fix_for_quotes(text, dialect.quoting))
    if not dialect.header_line and not dialect.paddable and _are_numbers(cells, dialect):
        fixes.append(Fix("if each line is one sequence, ", {"pad": 0}))
    if offset == dialect.data_start and not dialect.header_line:
        line = int(where.rpartition(" ")[2])
        fixes.append(Fix("if it is a title, ", {"skiprows": line}))
    if dialect.header_line:
        line = dialect.header_line
        fixes.append(Fix(f"if line {line} is not the header, ", {"skiprows": line}))
    fixes.append(Fix({"sep": ...}, " names another separator"))
    count = f"{len(cells):,} cells" if len(cells) > 1 else "1 cell"
    cause = f"this row has {count}, but {expected} {len(names):,}: {detail}. It reads {shown(text)}"
    return DataError.of(cause, where=where, fix=Fix.joined("; ", fixes))


def _are_numbers(cells: Sequence[str], dialect: Dialect) -> bool:
    return all(numerals.plain(cell.strip("[]"), dialect.marks) for cell in cells)


def _fits_without_quoting(dialect: Dialect, text: str) -> bool:
    first_line = re.split("[\r\n]", text, maxsplit=1)[0]
    return len(split_cells(first_line, dialect.separator, NO_QUOTING) or []) == dialect.line_cells


def lines_at(file: LocalFile, dialect: Dialect, offset: int) -> list[str]:
    """Some lines from this offset on, with their line ends."""
    size = max(4 * dialect.row_bytes, 1 << 16)
    raw = b"".join(_blocks(file, offset, offset + size))
    return [line.decode(errors="replace") for line in raw.splitlines(keepends=True)[:_LINES_OF_A_RECORD]]


def record_at(file: LocalFile, dialect: Dialect, offset: int) -> tuple[str, list[str] | None]:
    """The text up to the first line end outside quotes, and its cells; None if there is no such end."""
    text = ""
    for number, line in enumerate(lines_at(file, dialect, offset)):
        text += line
        if number and not dialect.quoting.escape and dialect.quoting.quote not in line:
            continue  # it cannot close the quote
        cells = split_cells(text.rstrip("\r\n"), dialect.separator, dialect.quoting)
        if cells:
            return text.rstrip("\r\n"), cells
    return text, None


def _blocks(file: LocalFile, start: int, stop: int) -> Iterator[bytes]:
    with file.stream() as stream:
        stream.seek(start)
        for at in range(start, min(stop, file.size), _BLOCK):
            yield stream.read(min(_BLOCK, stop - at))
