"""The errors and the warning that nextbatch raises, and the helpers that word them."""

import difflib
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

_PACKAGE = str(Path(__file__).parent.parent)


class NextbatchError(Exception):
    """Base of every error that nextbatch raises on purpose."""

    @classmethod
    def of(cls, found: str, *, where: str | None = None, fix: str | None = None) -> Self:
        """Build the message that all errors share: where, what was found and expected, and the fix."""
        message = printable(f"{where}: {found}" if where else found)
        return cls(f"{message}\n  Fix: {printable(fix)}" if fix else message)


class DataError(NextbatchError, ValueError):
    """The data is bad, or the options ask for something that it cannot give."""


class ShapeError(NextbatchError, ValueError):
    """The data does not fit the model."""


class NextbatchWarning(UserWarning):
    """Training can go on, but probably not as intended."""


def warn(message: str) -> None:
    """Raise a NextbatchWarning that points at the caller's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), NextbatchWarning, stacklevel=level)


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
