"""The Python lines that load the data as the command did."""

from collections.abc import Mapping
from pprint import pformat
from typing import Any

_WIDTH = 78


def python_lines(keywords: Mapping[str, Any], batch_size: int) -> str:
    """Every value is written by `repr`, so no name or path can become code."""
    safe = {name: _public(value) if name in ("source", "y") else value for name, value in keywords.items()}
    prefixes = {name: f"{name}=" for name in keywords} | {"source": ""}
    names = sorted(safe, key=lambda name: name != "source")
    call = f"data = nextbatch.load({', '.join(prefixes[name] + repr(safe[name]) for name in names)})"
    if len(call) > _WIDTH:
        call = "\n".join(
            ["data = nextbatch.load(", *(_line(prefixes[name], safe[name]) for name in names), ")"]
        )
    return "\n".join(
        [
            "import nextbatch",
            "",
            *["# Put the URL's credentials and query back in."] * (safe != keywords),
            call,
            f"x, y = data.next_batch({batch_size})  # one shuffled batch, as often as you like",
            f"for x, y in data.batches({batch_size}):  # or one epoch",
            "    pass",
        ]
    )


def _line(prefix: str, value: Any) -> str:
    start = f"    {prefix}"
    width = max(_WIDTH - len(start), 40)
    text = (
        repr(value) if isinstance(value, str) else pformat(value, width=width, compact=True, sort_dicts=False)
    )
    return start + text.replace("\n", "\n" + " " * len(start)) + ","


def _public(place: Any) -> Any:
    """Without a URL's secrets, since reports get passed on."""
    if isinstance(place, list):
        return [_public(one) for one in place]
    if "://" not in place:
        return place
    from nextbatch.storage.downloads import without_secrets

    return without_secrets(place)
