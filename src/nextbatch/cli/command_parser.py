"""The commands, their own flags and their help."""

import re
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from typing import Any, NoReturn

from nextbatch.cli.load_flags import LOAD_OPTIONS, add_load_options, model_shape, settings
from nextbatch.core.errors import printable

_KEYWORDS_AS_FLAGS = """\
Each keyword of nextbatch.load is a flag of the same name. Where a message says
na_values=['?'] or header=None, write --na-values '?' or --header none."""

_EXAMPLES = """\
examples:
  nextbatch inspect train.csv --label species --html report.html
  nextbatch check train.csv --label species --model model.keras
  nextbatch convert train.csv train.npy --label species

`nextbatch COMMAND --help` lists a command's options."""

_INSPECT = """\
Show how the data is read, what is in its columns, the batch that it gives and
what could spoil training. It ends with the Python lines to paste.

example:
  nextbatch inspect train.csv --label species --html report.html"""

_CHECK = """\
Say whether the data fits a model, with the cause and the fix of each problem.
The exit status is 0 if it fits, 1 if it does not, and 2 if the call is wrong
or the data cannot be read.

examples:
  nextbatch check train.csv --label y --model model.keras
  nextbatch check train.csv --label y --input 28,28,1 --output 10 \\
      --loss categorical_crossentropy"""

_CONVERT = """\
Write x to OUT.npy and the labels to OUT_y.npy, in the order of the rows. The
data is streamed, and a file gets its name only once it is complete.

example:
  nextbatch convert train.csv train.npy --label species --scale standard"""

_CACHE = """\
List or clear the indexes, downloads and unpacked files that make a second load
quick. Only what nextbatch wrote is removed, and nothing that is in use."""


class _Parser(ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False, **keywords)
        # So that -1,28 is a value and not a flag, as it is from Python 3.14 on.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {printable(message)}\n  Fix: see `{self.prog} --help`\n")


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="nextbatch", description="Your own data in, right mini-batches out.", epilog=_EXAMPLES
    )
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND", prog="nextbatch")

    def add_data_command(name: str, summary: str, description: str, usage: str) -> ArgumentParser:
        command = commands.add_parser(
            name, help=summary, description=description, usage=f"%(prog)s {usage}", epilog=_KEYWORDS_AS_FLAGS
        )
        add_load_options(command)
        return command

    _add_inspect(add_data_command("inspect", "show what is in the data", _INSPECT, "FILE... [options]"))
    model = "(--model FILE | --input SIZES)"
    _add_check(
        add_data_command("check", "say whether the data fits a model", _CHECK, f"FILE... {model} [options]")
    )
    _add_convert(
        add_data_command("convert", "write the data as .npy files", _CONVERT, "FILE... OUT.npy [options]")
    )
    _add_cache(commands.add_parser("cache", help="list or clear the cache", description=_CACHE))
    return parser


def _add_inspect(command: ArgumentParser) -> None:
    command.add_argument("--all", action="store_true", help="list every column of a wide table")
    command.add_argument("--json", action="store_true", help="print JSON, with every column")
    command.add_argument("--html", metavar="PAGE", help="also write a self-contained page with charts")
    command.add_argument("--force", action="store_true", help="let the page replace a file that is no report")


def _add_check(command: ArgumentParser) -> None:
    model = command.add_mutually_exclusive_group(required=True)
    model.add_argument("--model", metavar="FILE", help="a .keras file; it is loaded in safe mode")
    model.add_argument(
        "--input",
        metavar="SIZES",
        type=model_shape,
        help="the input shape, such as 28,28,1. The batch axis may be left out, or be a leading None",
    )
    command.add_argument("--output", metavar="SIZES", type=model_shape, help="the output shape, likewise")
    command.add_argument("--loss", metavar="NAME", help="as Keras names it; a .keras file may bring its own")
    command.add_argument("--dtype", metavar="TYPE", help="the dtype of --input (default: float32)")
    command.add_argument("--json", action="store_true", help="print JSON")


def _add_convert(command: ArgumentParser) -> None:
    command.add_argument("out", metavar="OUT.npy", help="the file for x")
    command.add_argument("--dtype", metavar="TYPE", help="the dtype of x; a cast that would wrap is refused")
    command.add_argument("--recipe", action="store_true", help="also write OUT_recipe.json, for --like")
    command.add_argument("--force", action="store_true", help="replace files that exist")


def _add_cache(command: ArgumentParser) -> None:
    command.add_argument(
        "action", nargs="?", choices=["list", "clear"], default="list", help="(default: list)"
    )
    command.add_argument(LOAD_OPTIONS["cache_dir"].flag, **settings(LOAD_OPTIONS["cache_dir"]))
