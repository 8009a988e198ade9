"""The errors and the warning that nextbatch raises, and the helpers that word them."""

import difflib
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

_PACKAGE = str(Path(__file__).parent.parent)
_BETWEEN_CLAUSES = re.compile("(; or |; |, or |, and )")


class _Phrase(NamedTuple):
    text: str
    options: Mapping[str, Any] | None = None


class Fix(str):
    """What to do about a problem: a text, and the options of `load` that the text offers.

    Each part is text, another Fix, or a dict of options that go together. A dict is written into the text as
    keywords, so that the two cannot disagree. `...` stands for a value that only the user knows.
    `quote` is the mark round a value that is a text.

    >>> fix = Fix({"drop": ["id"]}, " leaves it out; or ", {"sep": ";", "decimal": ","})
    >>> print(fix)
    drop=['id'] leaves it out; or sep=";", decimal=","
    >>> fix.options
    ({'drop': ['id']}, {'sep': ';', 'decimal': ','})
    """

    options: tuple[Mapping[str, Any], ...]
    _phrases: tuple[_Phrase, ...]

    def __new__(cls, *parts: str | Mapping[str, Any], quote: Literal['"', "'"] = '"') -> Self:
        phrases: list[_Phrase] = []
        for part in parts:
            if isinstance(part, Fix):
                phrases += part._phrases
            elif isinstance(part, str):
                phrases.append(_Phrase(part))
            else:
                phrases.append(_keywords(part, quote))
        return cls._of(phrases)

    @classmethod
    def _of(cls, phrases: Sequence[_Phrase]) -> Self:
        fix = super().__new__(cls, printable("".join(phrase.text for phrase in phrases)))
        fix._phrases = tuple(phrases)
        fix.options = tuple(phrase.options for phrase in phrases if phrase.options is not None)
        return fix

    def adjusted(self, adjust: Callable[[Mapping[str, Any]], Mapping[str, Any] | None]) -> Self:
        """With each choice as `adjust` gives it. For None its clause goes, which may leave the text empty."""
        phrases: list[_Phrase] = []
        for clause in self._clauses():
            kept = []
            for phrase in clause:
                if phrase.options is None:
                    kept.append(phrase)
                    continue
                options = adjust(phrase.options)
                if options is None:
                    break
                kept.append(phrase if options == phrase.options else _keywords(options, '"'))
            else:
                phrases += kept
        return self._of(phrases[1:])

    def _clauses(self) -> list[list[_Phrase]]:
        """Each starts with the words that join it to the one before."""
        clauses = [[_Phrase("")]]
        for phrase in self._phrases:
            if phrase.options is not None:
                clauses[-1].append(phrase)
                continue
            first, *others = _BETWEEN_CLAUSES.split(phrase.text)
            clauses[-1].append(_Phrase(first))
            for joint, text in zip(others[::2], others[1::2], strict=True):
                clauses.append([_Phrase(joint), _Phrase(text)])
        return clauses

    @classmethod
    def described(cls, text: str, options: Mapping[str, Any]) -> Self:
        """For a text that puts a value in words, such as `shape=(height, width)` for `{"shape": ...}`."""
        return cls._of([_Phrase(text, options)])

    @classmethod
    def joined(cls, separator: str, fixes: Iterable[str]) -> Self:
        """Like `str.join`, which would lose the options."""
        parts = [part for fix in fixes for part in (separator, fix)]
        return cls(*parts[1:])


class _Problem(Exception):
    """The anatomy that errors and warnings share."""

    where: str | None = None
    fix: Fix | None = None
    _BEFORE_FIX = "\n  Fix: "

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.cause = message

    @classmethod
    def of(cls, cause: str, *, where: str | None = None, fix: str | None = None) -> Self:
        """Build the message from its parts. A `fix` that offers options of `load` must be a Fix."""
        cause, where = printable(cause), printable(where) if where else None
        remedy = Fix(fix) if fix else None
        message = f"{where}: {cause}" if where else cause
        problem = cls(message + cls._BEFORE_FIX + remedy if remedy else message)
        problem.where, problem.cause, problem.fix = where, cause, remedy
        return problem


class NextbatchError(_Problem):
    """The base of every error that nextbatch raises on purpose. Catch it to catch them all.

    Its message says where the trouble is, what it is, and how to fix it. Your program can read each of
    those parts on its own.

    Attributes:
        where: The file and line, or the row, that it is about. None if it is about no one place.
        cause: What was found, and what was expected.
        fix: What to do about it, or None. `fix.options` lists the options of `load` that it offers, as
            one dict for each choice. `...` stands for a value that only you know, as in {"drop": [...]}.

    Example:
        >>> try:
        ...     nextbatch.load("nowhere/a.csv")
        ... except nextbatch.NextbatchError as error:
        ...     print(error.where)
        ...     print(error.cause)
        nowhere/a.csv
        there is no such file
    """


class DataError(NextbatchError, ValueError):
    """The data is bad, or the options ask for something that it cannot give.

    You get it for a file that cannot be read, a word among numbers, or a label that is not a column.
    It is also a ValueError.

    Attributes:
        where: The file and line, or the row, that it is about. None if it is about no one place.
        cause: What was found, and what was expected.
        fix: What to do about it, or None. `fix.options` lists the options of `load` that it offers.

    Example:
        >>> x = np.array([[1.0], [np.nan]])
        >>> try:
        ...     nextbatch.load(x).batches(2, dtype="int32")
        ... except nextbatch.DataError as error:
        ...     print(error.cause)
        ...     options = error.fix.options[0]
        x has a missing value, NaN (row 1), which int32 cannot hold
        >>> options
        {'missing': 0}
        >>> loader = nextbatch.load(x, **options).batches(2, dtype="int32")
    """


class ColumnPositionError(DataError):
    """An option names a position beyond the last column. At a shell, 2019 may have been meant as a name."""

    option: str
    position: int


class ShapeError(NextbatchError, ValueError):
    """The data does not fit the model that you gave as `model=`.

    You get it before the first batch, and its message lists every reason: a shape that the model does not
    take, or labels or values that it cannot learn from. `nextbatch.check` tells you the same without
    raising. It is also a ValueError.

    Attributes:
        where: Usually None, since the cause names the array and the row.
        cause: What does not fit. Several reasons follow one another as sentences.
        fix: What to do about each, or None. `fix.options` lists the options of `load` that it offers.

    Example:
        >>> data = nextbatch.load(np.zeros((6, 4)), [1, 2, 3, 1, 2, 3])
        >>> model = nextbatch.Spec((None, 4), (None, 3), "sparse_categorical_crossentropy")
        >>> try:
        ...     data.batches(2, model=model)
        ... except nextbatch.ShapeError as error:
        ...     print(error.cause)
        ...     print(error.fix.options)
        y has 3 distinct labels, from 1 to 3, but the model's 3 outputs stand for the classes 0 to 2
        ({'classes': 'sorted'},)
    """


class NextbatchWarning(_Problem, UserWarning):
    """Training can go on, but probably not as you intend, for example because features are very large.

    Python prints it and carries on. To make it an error, or to silence it, give this class to
    `warnings.simplefilter`.

    Attributes:
        where: The file and line, or the row, that it is about. None if it is about no one place.
        cause: What was found, and why it matters.
        fix: What to do about it, or None. `fix.options` lists the options of `load` that it offers.

    Example:
        >>> import warnings
        >>> data = nextbatch.load(np.full((6, 1), 1e6))
        >>> with warnings.catch_warnings(record=True) as caught:
        ...     warnings.simplefilter("always", nextbatch.NextbatchWarning)
        ...     loader = data.batches(2, model=nextbatch.Spec((None, 1)))
        >>> print(caught[0].message.cause)
        x reaches 1000000 in column 0; features this large make the loss infinite or stall training
        >>> caught[0].message.fix.options
        ({'scale': 'standard'},)
    """

    _BEFORE_FIX = ". Fix: "


def warn(cause: str, *, where: str | None = None, fix: str | None = None) -> None:
    """Raise a NextbatchWarning that points at the caller's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(NextbatchWarning.of(cause, where=where, fix=fix), stacklevel=level)


def _keywords(options: Mapping[str, Any], quote: str) -> _Phrase:
    return _Phrase(", ".join(f"{name}={_literal(value, quote)}" for name, value in options.items()), options)


def _literal(value: object, quote: str = "'") -> str:
    """A value as it is typed in Python. `quote` is for a text on its own, where `repr` leaves a choice."""
    if value is ...:
        return "..."
    if isinstance(value, list):
        return "[" + ", ".join(_literal(item) for item in value) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str) and repr(value) == f"'{value}'" and quote not in value:
        return f"{quote}{value}{quote}"
    return repr(value)


def printable(text: str) -> str:
    """Spell out control characters, so that users' text cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shown(value: object, limit: int = 60) -> str:
    """A value as a Python literal, cut short if it is long."""
    if isinstance(value, str) and len(value) > limit:
        return f"{value[:limit]!r}..."
    return repr(value)


def listed(values: Sequence[object], limit: int = 8) -> str:
    """The first few values, and how many more there are."""
    more = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(shown(value) for value in values[:limit]) + more


def plural(noun: str, count: int) -> str:
    """The noun as it follows the count: 1 row, 2 rows."""
    return noun if count == 1 else f"{noun}s"


def nearest(word: str, known: Iterable[str]) -> list[str]:
    """The known words that `word` may be a misspelling of, best first."""
    by_folded = {name.strip().casefold(): name for name in known}
    return [by_folded[match] for match in difflib.get_close_matches(word.strip().casefold(), by_folded)]


def amount(size: float) -> str:
    """A number of bytes in words."""
    for unit in ("bytes", "KB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"
