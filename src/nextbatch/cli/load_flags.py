"""Every keyword of `nextbatch.load` as a flag. All commands that read data share this one definition."""

from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nextbatch.cli import flag_values


@dataclass(frozen=True)
class Option:
    keyword: str
    placeholder: str | None  # None for a switch, which has a --no- form too
    read: Callable[[str], Any]
    help: str
    alone: Any = None  # the value of a flag that may be given without one

    @property
    def flag(self) -> str:
        return "--" + self.keyword.replace("_", "-")


_SECTIONS = {
    "columns": [
        Option("label", "COLS", flag_values.groups, "the column or columns to predict"),
        Option("features", "COLS", flag_values.groups, "use only these columns, in this order"),
        Option("drop", "COLS", flag_values.items, "leave these columns out"),
        Option("text", "COLS", flag_values.items, "read these as text, even if they look like numbers"),
        Option(
            "classes", "LIST", flag_values.classes, "number the labels from 0: 'sorted', or in this order"
        ),
        Option("shape", "SIZES", flag_values.row_shape, "the shape of one row of x, such as 28,28,1"),
        Option("y", "FILE", str, "a .npy file of labels, beside a .npy file of features"),
    ],
    "dialect (inferred unless given)": [
        Option(
            "sep", "CHAR", flag_values.separator, "what separates cells; 'tab' and 'space' are understood"
        ),
        Option("header", "LINE", flag_values.header, "the line with the names, from 0, or 'none'"),
        Option("skiprows", "N", flag_values.lines, "skip this many lines, or these: 0,2"),
        Option("decimal", "CHAR", str, "the decimal mark"),
        Option("thousands", "CHAR", str, "the mark that groups digits"),
        Option("encoding", "NAME", str, "such as utf-8 or cp1252"),
        Option("na_values", "LIST", flag_values.items, "more spellings of a missing cell"),
        Option("dayfirst", None, bool, "whether 01/02/2024 is in February"),
    ],
    "preparation": [
        Option("scale", "HOW", flag_values.number_or_word, "'standard', 'minmax', or a divisor such as 255"),
        Option(
            "missing", "HOW", flag_values.number_or_word, "'mean', 'drop' (the row), or a number to fill in"
        ),
        Option(
            "one_hot", "COLS", flag_values.items, "one-hot these columns; alone, all text columns", alone=True
        ),
        Option("hash", "COL=N", flag_values.buckets, "hash a column's text into N buckets"),
        Option("like", "FILE", str, "prepare the data as this saved recipe says"),
    ],
    "resources": [
        Option("memory", "SIZE", str, "how much data to hold at once (default: 1GB)"),
        Option("threads", "N", flag_values.number_or_word, "how many threads read (default: one a core)"),
        Option(
            "cache_dir", "DIR", str, "the cache folder (default: NEXTBATCH_CACHE_DIR, or the user's cache)"
        ),
        Option("progress", None, bool, "progress bars on stderr (default: in a terminal)"),
    ],
}
LOAD_OPTIONS = {option.keyword: option for options in _SECTIONS.values() for option in options}

_COLUMNS_HELP = """\
COLS is names or positions with commas between: age,income or 0,-1. A Python
literal can hold any name: "['city, state', '2019']"."""


def add_load_options(parser: ArgumentParser) -> None:
    parser.add_argument("source", nargs="+", metavar="FILE", help="data files, a quoted glob, or a URL")
    for title, options in _SECTIONS.items():
        section = parser.add_argument_group(title, _COLUMNS_HELP if title == "columns" else None)
        for option in options:
            section.add_argument(option.flag, **settings(option))


def settings(option: Option) -> dict[str, Any]:
    """The keywords of `add_argument`. A flag that is left out sets nothing, so `load` keeps its default."""
    shared = {"default": SUPPRESS, "help": option.help}
    if option.placeholder is None:
        return shared | {"action": BooleanOptionalAction}
    optional = {} if option.alone is None else {"nargs": "?", "const": option.alone}
    return shared | optional | {"action": _Gather, "type": option.read, "metavar": option.placeholder}


def load_keywords(arguments: Namespace) -> dict[str, Any]:
    """The arguments of `load` that were given, as someone would write them."""
    keywords = {name: value for name, value in vars(arguments).items() if name in ("source", *LOAD_OPTIONS)}
    for name in ("source", "label"):
        if isinstance(value := keywords.get(name), list) and len(value) == 1:
            keywords[name] = value[0]
    return keywords


class _Gather(Action):
    """A repeated flag adds to a list or a dict, where argparse would forget the earlier one."""

    def __call__(self, _: ArgumentParser, arguments: Namespace, value: Any, __: str | None = None) -> None:
        if hasattr(arguments, self.dest):
            earlier = getattr(arguments, self.dest)
            if type(earlier) is not type(value) or not isinstance(value, list | dict):
                raise ArgumentError(self, "is given twice")
            value = earlier + value if isinstance(value, list) else earlier | value
        setattr(arguments, self.dest, value)
