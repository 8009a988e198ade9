"""The Python lines that load the data as the command did."""

from collections.abc import Mapping
from pprint import pformat
from typing import Any

from nextbatch.storage.urls import without_secrets

_WIDTH = 78  # fits a terminal of 80 columns
_LEAST_ROOM = 40  # for a value, however long its keyword is


class _LeftOut:
    """Stands for a value that may hold credentials."""

    def __repr__(self) -> str:
        return "..."


def python_lines(keywords: Mapping[str, Any], batch_size: int) -> str:
    """Every value is written by `repr`, so no name or path can become code."""
    public = {name: _public(value) if name in ("source", "y") else value for name, value in keywords.items()}
    lines = ["import nextbatch", ""]
    if public != keywords:
        lines.append("# Put the URL's credentials and query back in.")
    if "storage_options" in public:
        public["storage_options"] = _LeftOut()
        lines.append("# Put your storage_options back in.")
    batch = "x, y, weight" if "weight" in keywords else "x, y"
    lines += [
        _load_call(public),
        f"{batch} = data.next_batch({batch_size})  # one shuffled batch, as often as you like",
        f"for {batch} in data.batches({batch_size}):  # or one epoch",
        "    pass",
    ]
    return "\n".join(lines)


def _load_call(keywords: Mapping[str, Any]) -> str:
    """On one line if it fits, and otherwise with a line for each argument."""
    arguments = [("", keywords["source"])]
    arguments += [(f"{name}=", value) for name, value in keywords.items() if name != "source"]
    one_line = "data = nextbatch.load(" + ", ".join(prefix + repr(value) for prefix, value in arguments) + ")"
    if len(one_line) <= _WIDTH:
        return one_line
    lines = [_line(prefix, value) for prefix, value in arguments]
    return "\n".join(["data = nextbatch.load(", *lines, ")"])


def _line(prefix: str, value: Any) -> str:
    start = f"    {prefix}"
    width = max(_WIDTH - len(start), _LEAST_ROOM)
    text = (
        repr(value) if isinstance(value, str) else pformat(value, width=width, compact=True, sort_dicts=False)
    )
    return start + text.replace("\n", "\n" + " " * len(start)) + ","


def _public(place: Any) -> Any:
    """Without a URL's secrets, since reports get passed on."""
    if isinstance(place, list):
        return [_public(one) for one in place]
    return without_secrets(place)
