"""What a Dataset says about itself."""

import html
from collections import defaultdict

from nextbatch.core.errors import listed, printable, shown
from nextbatch.core.options import ROW_ID_NAMES
from nextbatch.core.trees import leaves, named_leaves
from nextbatch.dataset.view import View

_KINDS = {
    "text": "text as codes",
    "boolean": "booleans as 0 and 1",
    "date": "dates as seconds",
    "hash": "hashed",
}


def as_text(view: View) -> str:
    title, facts = _title(view), _facts(view)
    width = max(len(name) for name, _ in facts)
    return "\n".join(
        printable(line) for line in [title, *(f"  {name:<{width}}  {fact}" for name, fact in facts)]
    )


def as_html(view: View) -> str:
    left = 'style="text-align:left"'
    rows = "".join(
        f"<tr><th {left}>{_escaped(name)}</th><td {left}>{_escaped(fact)}</td></tr>"
        for name, fact in _facts(view)
    )
    return f'<table class="tex2jax_ignore"><caption {left}>{_escaped(_title(view))}</caption>{rows}</table>'


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _title(view: View) -> str:
    source = view.rows.source
    count = f"{view.samples.count:,} " + (
        "rows" if view.windowing is None else f"windows over {view.rows.count:,} rows"
    )
    return f"Dataset of {count}{'' if view.rows.is_whole else f' of the {source.rows:,}'} from {source.name}"


def _facts(view: View) -> list[tuple[str, str]]:
    source, outline = view.rows.source, view.prepared.outline
    facts = [("read as", ", ".join(source.understood))] if source.understood else []
    steps = () if view.windowing is None else (view.windowing.shape.length,)
    y = outline.y if view.prepared.has_labels else None
    for name, output in [*named_leaves(outline.x, "x"), *named_leaves(y, "y")]:
        shape = ("n", *(steps if name.startswith("x") else ()), *output.shape)
        columns = "" if source.stored else f" from {listed([column.name for column in output.columns], 5)}"
        facts.append((name, f"{output.dtype} {shape}".replace("'", "") + columns))
    if y is None:
        facts.append(("y", "None"))
    if outline.classes is not None:
        facts.append(("classes", listed(outline.classes)))
    by_kind = defaultdict(list)
    for output in leaves(outline.x):
        for column in output.columns:
            by_kind["one-hot" if column.name in output.one_hot else _KINDS.get(column.kind)].append(
                column.name
            )
    facts += [(kind, listed(names, 5)) for kind, names in by_kind.items() if kind and not source.stored]
    if unread := [column.name for column in source.columns if column.kind == "unread"]:
        row_id = source.columns[0].kind == "unread" and unread[0] in ROW_ID_NAMES
        left_out = [f"{shown(unread[0])} (a row id)"] * row_id + [listed(unread[row_id:], 5)] * (
            len(unread) > row_id
        )
        facts.append(("left out", ", ".join(left_out)))
    prepared = [
        f"{name}={getattr(outline, name)!r}"
        for name in ("scale", "missing")
        if getattr(outline, name) is not None
    ]
    return (
        facts
        + [("prepared", ", ".join(prepared))] * bool(prepared)
        + [("order", "shuffled" if view.trains else "kept")]
    )
