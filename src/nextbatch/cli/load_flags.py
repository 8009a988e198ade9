"""The keywords of `nextbatch.load` as flags: read from the command line, and spelt for a fix."""

import ast
import re
import shlex
import warnings
from argparse import (
    SUPPRESS,
    Action,
    ArgumentError,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
)
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nextbatch.core.errors import Fix, shown

_FREE_AXES = ("none", "?", "n", "-1")
_LONGEST_VALUE = 2000  # characters in a fix's flag; nobody would copy more from a terminal


# From the text after a flag to the value of a keyword.


def literal(text: str) -> Any:
    """The value that Python reads in `text`; ValueError if there is none. Nothing is executed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise ValueError(text) from error


def items(text: str) -> list[Any]:
    """`a,b,3`, or as Python writes it, which can hold any name: `['a, b', '3']`."""
    return _items(_written(text), text)


def groups(text: str) -> list[Any] | dict[str, list[Any]]:
    written = _written(text)
    if isinstance(written, dict):
        return {str(key): _items(group, text) for key, group in written.items()}
    return _items(written, text)


def classes(text: str) -> list[Any] | str:
    return text if text == "sorted" else items(text)


def buckets(text: str) -> dict[Any, Any]:
    """`user=1000,town=50`, or a dict as Python writes it."""
    written = _written(text)
    if isinstance(written, dict):
        return written
    counts = {}
    for pair in text.split(","):
        name, equals, count = pair.rpartition("=")
        if not equals:
            raise ArgumentTypeError(f"expected COLUMN=BUCKETS, such as user=1000, not {shown(text)}")
        counts[_whole_or_word(name)] = number_or_word(count)
    return counts


def treatment(text: str) -> Any:
    """`standard`, `log1p,standard`, `fare=log1p,standard,age=none`, or as Python writes it."""
    written = _written(text)
    if not isinstance(written, list) or text.startswith("["):
        return written
    steps: dict[int | str | None, list[Any]] = {}
    column: int | str | None = None
    for part in text.split(","):
        name, equals, how = part.rpartition("=")
        column = _whole_or_word(name) if equals else column
        steps.setdefault(column, []).append(None if how.lower() == "none" else number_or_word(how))
    ways = {column: own[0] if len(own) == 1 else own for column, own in steps.items()}
    if None in ways and len(ways) > 1:
        raise ArgumentTypeError(f"expected COLUMN=HOW, such as x=median,price=drop, not {shown(text)}")
    return ways.get(None, ways)


def python_dict(text: str) -> dict[str, Any]:
    """A dict as Python writes it. It may hold a key, so the error does not repeat it."""
    written = _written(text)
    if not isinstance(written, dict):
        raise ArgumentTypeError("expected a dict such as \"{'anon': True}\"")
    return written


def lines(text: str) -> list[Any] | int:
    written = _whole_or_word(text)
    return written if isinstance(written, int) else items(text)


def header(text: str) -> int | bool | str | None:
    words: dict[str, int | str | None] = {"none": None, "false": None, "true": True}
    return words.get(text.lower(), _whole_or_word(text))


def separator(text: str) -> str:
    return {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)


def mark_or_none(text: str) -> str | None:
    return None if text.lower() == "none" else text


def number_or_word(text: str) -> int | float | str:
    readers: tuple[Callable[[str], int | float], ...] = (int, float)
    for reader in readers:
        try:
            return reader(text)
        except ValueError:
            continue
    return text


def sizes(text: str) -> tuple[int | None, ...]:
    """`28,28,1`, `28x28x1` or `(28, 28, 1)`. A free axis is None."""
    axes = re.findall(r"[^\s,x()\[\]]+", text.lower())
    if not axes or not all(axis in _FREE_AXES or axis.isdecimal() for axis in axes):
        raise ArgumentTypeError(f"expected sizes such as 28,28,1, not {shown(text)}")
    return tuple(None if axis in _FREE_AXES else int(axis) for axis in axes)


def row_shape(text: str) -> tuple[int, ...]:
    return tuple(-1 if size is None else size for size in sizes(text))


def model_shape(text: str) -> Any:
    """A shape, or a dict of them, with a free batch axis first whether or not it was typed."""
    written = _written(text)
    if isinstance(written, dict):
        return {key: model_shape(str(shape)) for key, shape in written.items()}
    axes = sizes(text)
    return axes if axes[0] is None else (None, *axes)


def _written(text: str) -> Any:
    """The Python literal that the text is, or else its parts between commas."""
    if text.startswith(("[", "{", "(", "'", '"')):
        try:
            return literal(text)
        except ValueError:
            pass  # a name such as "(kg) weight"
    return [_whole_or_word(part) for part in text.split(",")]


def _items(written: Any, text: str) -> list[Any]:
    parts = list(written) if isinstance(written, list | tuple) else [written]
    if not all(isinstance(part, str | int | float) for part in parts):
        raise ArgumentTypeError(f"expected a list such as a,b or ['a', 'b'], not {shown(text)}")
    return parts


def _whole_or_word(text: str) -> int | str:
    """Only what an int would print as, so that a name such as 007 stays a name."""
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", text) else text


# The flags.


@dataclass(frozen=True)
class Option:
    """A keyword of `load`, and how its flag is read."""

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
        Option("label", "COLS", groups, "the column or columns to predict"),
        Option("features", "COLS", groups, "use only these columns, in this order"),
        Option("drop", "COLS", items, "leave these columns out"),
        Option("text", "COLS", items, "read these as text, even if they look like numbers"),
        Option("classes", "LIST", classes, "number the labels from 0: 'sorted', or in this order"),
        Option("tags", "CHAR", separator, "what separates the tags of a label that has several"),
        Option("weight", "COL", _whole_or_word, "the column that says how much each row counts"),
        Option("shape", "SIZES", row_shape, "the shape of one row of x, such as 28,28,1"),
        Option("y", "FILE", str, "a .npy file of labels, beside a .npy file of features"),
    ],
    "dialect (inferred unless given)": [
        Option("sep", "CHAR", separator, "what separates cells; 'tab' and 'space' are understood"),
        Option("header", "LINE", header, "the line with the names, from 0, or 'none'"),
        Option("skiprows", "N", lines, "skip this many lines, or these: 0,2"),
        Option("skipfooter", "N", number_or_word, "skip this many lines at the end of each file"),
        Option("quotechar", "CHAR", mark_or_none, "the mark round quoted cells, or 'none'"),
        Option("escapechar", "CHAR", mark_or_none, "the mark that makes the next character plain text"),
        Option("decimal", "CHAR", str, "the decimal mark"),
        Option("thousands", "CHAR", str, "the mark that groups digits"),
        Option("encoding", "NAME", str, "such as utf-8 or cp1252"),
        Option("na_values", "LIST", items, "more spellings of a missing cell"),
        Option("dayfirst", None, bool, "whether 01/02/2024 is in February"),
    ],
    "preparation": [
        Option("scale", "HOW", treatment, "standard, minmax, robust, log1p, a divisor; or COL=HOW"),
        Option("scale_label", "HOW", treatment, "the same for labels that are amounts"),
        Option("missing", "HOW", treatment, "mean, median, mode, drop (the row), a number; or COL=HOW"),
        Option("one_hot", "COLS", items, "one-hot these columns; alone, all text columns", alone=True),
        Option("min_count", "N", number_or_word, "rarer categories share the code of unseen ones"),
        Option("hash", "COL=N", buckets, "hash a column's text into N buckets"),
        Option("pad", "N", number_or_word, "fill up rows of different lengths with this number"),
        Option("max_length", "N", number_or_word, "keep only the first N steps of such rows"),
        Option("like", "FILE", str, "prepare the data as this saved recipe says"),
    ],
    "resources": [
        Option("memory", "SIZE", str, "how much data to hold at once (default: 1GB)"),
        Option("threads", "N", number_or_word, "how many threads read (default: one a core)"),
        Option(
            "cache_dir", "DIR", str, "the cache folder (default: NEXTBATCH_CACHE_DIR, or the user's cache)"
        ),
        Option("progress", None, bool, "progress bars on stderr (default: in a terminal)"),
        Option("storage_options", "DICT", python_dict, "what fsspec needs to open a URL"),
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
    keywords: dict[str, Any] = {"default": SUPPRESS, "help": option.help}
    if option.placeholder is None:
        keywords.update(action=BooleanOptionalAction)
        return keywords
    keywords.update(action=_Gather, type=option.read, metavar=option.placeholder)
    if option.alone is not None:
        keywords.update(nargs="?", const=option.alone)
    return keywords


def load_keywords(arguments: Namespace) -> dict[str, Any]:
    """The arguments of `load` that were given, as someone would write them."""
    keywords = {name: value for name, value in vars(arguments).items() if name in ("source", *LOAD_OPTIONS)}
    for name in ("source", "label"):
        value = keywords.get(name)
        if isinstance(value, list) and len(value) == 1:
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


# From the options of a fix back to flags.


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
