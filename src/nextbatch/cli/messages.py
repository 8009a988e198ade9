"""The library's messages for someone at a shell: wrapped, and with each keyword of a fix spelt as a flag."""

import re
import shlex
import shutil
from argparse import ArgumentTypeError
from contextlib import suppress
from typing import Any, TextIO

from nextbatch.cli import flag_values
from nextbatch.cli.load_flags import LOAD_OPTIONS, Option

_KEYWORD = re.compile(rf"(?<![\w.-])({'|'.join(LOAD_OPTIONS)})=(?=[^\s,;])")
_VALUE_END = re.compile(r"""[\]})'"]|\w(?!\w|\.\d)""")
_LONGEST_VALUE = 2000
_AS_FLAGS = "  As flags: "


def say(message: str, stream: TextIO) -> None:
    """Print lines that are already printable. Only a terminal gets them wrapped, so that grep finds them."""
    print(wrapped(message, shutil.get_terminal_size().columns) if stream.isatty() else message, file=stream)


def wrapped(message: str, width: int) -> str:
    def wrap(line: str) -> str:
        if line.startswith(_AS_FLAGS):
            return line  # it is there to be copied
        return hanging(line, width, 2 if line.startswith("- ") else 4 if line.startswith(" ") else 0)

    return "\n".join(map(wrap, message.split("\n")))


def hanging(line: str, width: int, indent: int) -> str:
    """Wrapped under its first `indent` characters. Rich, unlike textwrap, knows of wide letters."""
    from rich.console import Console
    from rich.text import Text

    parts = Text(line[indent:]).wrap(Console(), max(width - indent, 1))
    return line[:indent] + ("\n" + " " * indent).join(part.plain.rstrip() for part in parts)


def with_flags(message: str) -> str:
    flags = flags_in(message.partition("Fix: ")[2])
    return f"{message}\n{_AS_FLAGS}{', '.join(flags)}" if flags else message


def flags_in(fix: str) -> list[str]:
    """A flag for each `keyword=value` of `load` in the text."""
    flags, start = [], 0
    while found := _KEYWORD.search(fix, start):
        flag, length = _flag_for(LOAD_OPTIONS[found[1]], fix[found.end() :][:_LONGEST_VALUE])
        flags.append(flag)
        start = found.end() + length
    return list(dict.fromkeys(flags))


def _flag_for(option: Option, text: str) -> tuple[str, int]:
    """The flag for the literal that `text` starts with, and that literal's length."""
    for end in _VALUE_END.finditer(text):
        with suppress(ValueError):
            value = flag_values.literal(text[: end.end()])
            if "Ellipsis" in repr(value):
                break
            return _spelt(option, value), end.end()
    return f"{option.flag} {option.placeholder or ''}".rstrip(), 0


def _spelt(option: Option, value: Any) -> str:
    if isinstance(value, bool) and (option.placeholder is None or value is option.alone):
        return option.flag if value else option.flag.replace("--", "--no-", 1)
    parts = list(value) if isinstance(value, list | tuple) else [value]
    plain = "tab" if value == "\t" else ",".join(map(str, parts))
    with suppress(ArgumentTypeError):
        if plain.isprintable() and option.read(plain) in (value, parts, str(value)):
            return _joined(option.flag, plain)
    return _joined(option.flag, repr(value))


def _joined(flag: str, text: str) -> str:
    # Double quotes read better round a literal, where a shell leaves all that is in it alone.
    quoted = f'"{text}"' if "'" in text and not re.search(r'["$`\\!]', text) else shlex.quote(text)
    return f"{flag}={quoted}" if re.match(r"-\D", text) else f"{flag} {quoted}"
