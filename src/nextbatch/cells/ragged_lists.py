"""Lists of any length in cells of text, such as `[5, 8, 2]`, `5 8` or `['noun', 'verb']`, for `pad=`."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from nextbatch.cells import lists, markers, numerals
from nextbatch.cells.numerals import NumberMarks
from nextbatch.core.errors import shown
from nextbatch.core.trees import Array

# Without brackets a number is a list of one. With fewer longer lists than this, those are slips.
_SHARE_OF_BARE_LISTS = 0.1
_LONGEST_INTEGER = 18  # characters, which int64 always holds
_OPENING = re.compile(r"[\[({\s]*")
_OF_WORDS = re.compile(r"""\s*\[\s*['"]""")
_WORD = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|None|null""")
_WHOLE_NUMBERS = re.compile(r"[-\d,\s]*")
_ESCAPE = re.compile(r"\\u(?!d[89a-f])([0-9a-f]{4})")  # as JSON writes an accent
_WITH_COMMAS = re.compile(r"[-\d.]+(?:,[-\d.]+){2,}")
_BETWEEN_CELLS = "\0"


class BadList(Exception):
    """`cause` continues "column 'a' ...", and `row` counts among the cells that were given."""

    def __init__(self, cause: str, row: int) -> None:
        self.cause, self.row = cause, row


def are_lists(cells: Sequence[str], marks: NumberMarks) -> bool:
    """Whether a column seems to hold lists, from some of its cells."""
    filled = [cell.strip() for cell in cells if not markers.is_marker(cell)]
    found = [cell for cell in filled if _is_list(cell, marks)]
    if not found or all(map(lists.may_be_one_number, found)) or lists.are_names(found):
        return False
    single = 0
    if len(found) >= _SHARE_OF_BARE_LISTS * len(filled) and not any(cell[0] in "[({" for cell in found):
        others = (cell for cell in filled if not _is_list(cell, marks))  # such as `7`, or `3,9`
        single = sum(all(numerals.plain(item, marks) for item in lists.items(cell, marks)) for cell in others)
    return len(found) + single >= lists.LIST_SHARE * len(filled)


def are_numbers_or_lists(cells: Sequence[str], marks: NumberMarks) -> bool:
    filled = (cell.strip() for cell in cells if not markers.is_marker(cell))
    return all(numerals.plain(cell, marks) or are_lists([cell], marks) for cell in filled)


def are_words(cell: str) -> bool:
    return bool(_OF_WORDS.match(cell))


def printed_items(cell: str, may_be_bare: bool) -> list[str] | None:
    """Of a list, tuple or set such as `['a', 'b']` or `{1, 2}`. None for any other text.

    `may_be_bare` also takes words without quotes, as in `[a, b]`.
    """
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}"):
        return None
    inner = cell[1:-1]
    if _WHOLE_NUMBERS.fullmatch(inner):
        return re.findall(r"-?\d+", inner)
    if (words := _words_in(inner)) is not None:
        return [_ESCAPE.sub(lambda code: chr(int(code[1], 16)), word) for word in words]
    return inner.split(",") if may_be_bare and not set(inner) & set("[](){}") else None


def _words_in(cell: str) -> list[str] | None:
    if _WORD.sub("", cell).strip("[], \t\r\n"):
        return None
    return [single or double for single, double in _WORD.findall(cell)]


def has_only_commas(cell: str) -> bool:
    """Whether it is three numbers or more with nothing else between them."""
    return bool(_WITH_COMMAS.fullmatch(cell)) and not lists.may_be_one_number(cell)


def _is_list(cell: str, marks: NumberMarks) -> bool:
    if lists.is_list(cell, marks):
        return True
    if cell[0] + cell[-1] not in ("[]", "{}") and cell != "()":
        return False
    items = lists.items(cell, marks)
    return are_words(cell) or all(markers.is_marker(i) or numerals.plain(i, marks) for i in items)


def read(cells: Sequence[str], marks: NumberMarks, na_values: Collection[str]) -> tuple[Array, Array]:
    """The length of each list, and all their steps: numbers, rows of them, or words. A gap has none."""
    cells = ["" if markers.is_marker(cell) or cell in na_values else cell for cell in cells]
    first = next((cell for cell in cells if _OPENING.sub("", cell, 1)[:1] not in ("", "]", ")", "}")), "")
    if are_words(first):
        return _words(cells)
    counts, values = _plain_numbers(cells, marks) or _any_numbers(cells, marks, na_values)
    depth = sum(map(_OPENING.findall(first)[0].count, "[({"))
    return (counts, values) if depth < 2 else _nested(cells, marks, counts, values, depth)


def _words(cells: Sequence[str]) -> tuple[Array, Array]:
    rows = []
    for row, cell in enumerate(cells):
        if (words := _words_in(cell)) is None:
            raise BadList(f"holds {shown(cell)}, where a list of words in quotes is expected", row)
        rows.append(words)
    return np.array(list(map(len, rows))), np.array([word for words in rows for word in words], object)


def _plain_numbers(cells: Sequence[str], marks: NumberMarks) -> tuple[Array, Array] | None:
    """A short cut with no Python step for each number. None unless all are written in the usual way."""
    text = lists.with_spaces(_BETWEEN_CELLS.join([*cells, ""]), marks)
    raw = text.encode(errors="replace")
    letters = raw.translate(None, b"0123456789+- \0")
    if letters.translate(None, b".eE") or (letters and marks.decimal != "."):
        return None
    content = np.frombuffer(raw, np.uint8)
    starts, stops = np.flatnonzero(np.diff(content > ord(" "), prepend=False)).reshape(-1, 2).T
    counts = np.diff(starts.searchsorted(np.flatnonzero(content == 0)), prepend=0)
    if len(counts) != len(cells) or not len(starts):
        return None
    if not letters and (stops - starts).max() > _LONGEST_INTEGER:
        return None
    try:
        return counts, np.loadtxt(
            [text.replace(_BETWEEN_CELLS, " ")], float if letters else np.int64, ndmin=1
        )
    except ValueError:
        return None


def _any_numbers(cells: Sequence[str], marks: NumberMarks, na_values: Collection[str]) -> tuple[Array, Array]:
    counts, numbers = [], []
    for row, cell in enumerate(cells):
        items = lists.items(cell, marks)
        counts.append(len(items))
        for item in items:
            number = numerals.plain(item, marks)
            if number is None and not markers.is_marker(item) and item not in na_values:
                raise BadList(f"holds {shown(cell)}, in which {shown(item)} is not a number", row)
            if number and numerals.is_integer(number) and not -(2**63) <= int(number) < 2**63:
                raise BadList(f"holds {number}, an integer too large for int64", row)
            numbers.append(number or "nan")
    if all(map(numerals.is_integer, numbers)):
        return np.array(counts), np.array(list(map(int, numbers)), np.int64)
    return np.array(counts), np.array(list(map(float, numbers)))


def _nested(
    cells: Sequence[str], marks: NumberMarks, counts: Array, values: Array, depth: int
) -> tuple[Array, Array]:
    """Each inner list is a step. Any lists within that are read flat, as in other columns."""
    step = re.compile(r"\s*".join([r"[\[({]"] * (depth - 1)) + r"([^\[({]*)")
    lengths, width = np.zeros(len(cells), np.int64), 0
    for row in np.flatnonzero(counts).tolist():
        steps = step.findall(cells[row].lstrip()[1:])
        lengths[row] = len(steps)
        width = width or int(counts[row]) // max(len(steps), 1)
        differ = len({len(lists.items(text, marks)) for text in steps}) > 1
        if differ or counts[row] != width * len(steps):
            raise BadList(f"holds {shown(cells[row])}, whose steps do not each have {width} numbers", row)
    return lengths, values.reshape(-1, width)
