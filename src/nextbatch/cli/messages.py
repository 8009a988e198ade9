"""The library's messages for someone at a shell: wrapped, and with the options of each fix spelt as flags."""

import shutil
from typing import TextIO

from nextbatch.cli.load_flags import flags_of
from nextbatch.core.errors import Fix

_AS_FLAGS = "  As flags: "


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
