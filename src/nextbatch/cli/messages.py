"""The library's messages for someone at a shell: wrapped, and with the options of each fix spelt as flags."""

import re
import shlex
import shutil
from argparse import ArgumentTypeError
from typing import Any, TextIO

from nextbatch.cli.load_flags import LOAD_OPTIONS, Option
from nextbatch.core.errors import Fix

_AS_FLAGS = "  As flags: "
_LONGEST_VALUE = 2000  # characters; nobody would copy a longer one from a terminal


def say(message: str, stream: TextIO) -> None:
    """Print lines that are already printable. Only a terminal gets them wrapped, so that grep finds them."""
    if stream.isatty():
        message = wrapped(message, shutil.get_terminal_size().columns)
    print(message, file=stream)


def wrapped(message: str, width: int) -> str:
    lines = []
    for line in message.split("\n"):
        if line.startswith(_AS_FLAGS):
            lines.append(line)  # it is there to be copied
        elif line.startswith("- "):
            lines.append(hanging(line, width, indent=2))
        elif line.startswith(" "):
            lines.append(hanging(line, width, indent=4))
        else:
            lines.append(hanging(line, width, indent=0))
    return "\n".join(lines)


def hanging(line: str, width: int, indent: int) -> str:
    """Wrapped under its first `indent` characters. Rich, unlike textwrap, knows of wide letters."""
    from rich.console import Console
    from rich.text import Text

    parts = Text(line[indent:]).wrap(Console(), max(width - indent, 1))
    return line[:indent] + ("\n" + " " * indent).join(part.plain.rstrip() for part in parts)


def with_flags(message: str, fix: Fix | None) -> str:
    """The message, and under it the options of its fix as flags."""
    flags = flags_of(fix)
    if not flags:
        return message
    return f"{message}\n{_AS_FLAGS}{', '.join(flags)}"


def flags_of(fix: Fix | None) -> list[str]:
    """An entry for each choice that the fix offers. Flags that must go together share an entry.

    The fix's text is never read, since it may quote a cell or a name that looks like an option.
    """
    if fix is None:
        return []
    choices = []
    for options in fix.options:
        if options and all(keyword in LOAD_OPTIONS for keyword in options):
            flags = [_as_flag(LOAD_OPTIONS[keyword], value) for keyword, value in options.items()]
            choices.append(" ".join(flags))
    return list(dict.fromkeys(choices))


def _as_flag(option: Option, value: Any) -> str:
    """The flag and value to type, so that `load` gets this value."""
    if _is_left_to_user(value) or len(repr(value)) > _LONGEST_VALUE:
        return f"{option.flag} {option.placeholder}" if option.placeholder else option.flag
    if isinstance(value, bool) and (option.placeholder is None or value is option.alone):
        return option.flag if value else option.flag.replace("--", "--no-", 1)
    text = _plain_spelling(option, value)
    if text is None:
        text = repr(value)
    if re.match(r"-\D", text):  # after a space, it would be taken for another flag
        return f"{option.flag}={_quoted(text)}"
    return f"{option.flag} {_quoted(text)}"


def _is_left_to_user(value: Any) -> bool:
    """Whether the value is, or holds, the `...` that the user has to fill in."""
    if isinstance(value, dict):
        return any(_is_left_to_user(part) for part in [*value.keys(), *value.values()])
    if isinstance(value, list | tuple):
        return any(_is_left_to_user(part) for part in value)
    return value is ...


def _plain_spelling(option: Option, value: Any) -> str | None:
    """`a,b` for `['a', 'b']`, but only if the flag reads that back as the same value."""
    parts = list(value) if isinstance(value, list | tuple) else [value]
    text = "tab" if value == "\t" else ",".join(str(part) for part in parts)
    if not text.isprintable():
        return None
    try:
        read_back = option.read(text)
    except ArgumentTypeError:
        return None
    return text if read_back in (value, parts, str(value)) else None


def _quoted(text: str) -> str:
    # Double quotes read better round a literal, where a shell leaves all that is in it alone.
    if "'" in text and not re.search(r'["$`\\!]', text):
        return f'"{text}"'
    return shlex.quote(text)
