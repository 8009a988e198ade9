"""Runs a command, and turns whatever a user can cause into a message and an exit status."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from nextbatch.cli.command_parser import build_parser
from nextbatch.cli.messages import say, with_flags
from nextbatch.core.errors import NextbatchError, NextbatchWarning, printable

FAILED = 2  # as argparse has it for a wrong call; 1 is left for data that does not fit
INTERRUPTED = 130  # as a shell reports SIGINT
PIPE_CLOSED = 141  # as a shell reports SIGPIPE


def main(words: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = build_parser()
    arguments = parser.parse_args(words)
    if arguments.command is None:
        parser.print_help()
        return FAILED
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            command = import_module(f"nextbatch.cli.commands.{arguments.command}_command")
            status: int = command.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
        return PIPE_CLOSED
    except NextbatchError as error:
        return _fail(with_flags(str(error), error.fix))
    except (OSError, ImportError) as error:
        return _fail(printable(str(error)))
    except MemoryError:
        return _fail(
            "there is not enough memory\n  Fix: lower --memory, or read fewer columns with --features"
        )
    return status


def _fail(message: str) -> int:
    say(f"Error: {message}", sys.stderr)
    return FAILED


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    fix = message.fix if isinstance(message, NextbatchWarning) else None
    say(with_flags(f"Warning: {printable(str(message))}", fix), sys.stderr)
