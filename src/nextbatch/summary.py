"""What a Dataset says about itself, as text and in a notebook."""

import html
from collections import defaultdict

import numpy as np

from nextbatch.core.errors import amount, listed, plural, printable, shown
from nextbatch.core.options import ROW_ID_NAMES
from nextbatch.core.projection import Projection
from nextbatch.core.schema import Schema
from nextbatch.core.trees import leaves, named_leaves
from nextbatch.features.encoder import Encoder
from nextbatch.features.recipe import RecipeData, classes_of

_KINDS = {
    "text": "text as codes",
    "boolean": "booleans as 0 and 1",
    "date": "dates as seconds",
    "hash": "hashed",
}
_NAMES_SHOWN = 5

_Fact = tuple[str, str]


def as_text(encoder: Encoder, trains: bool) -> str:
    facts = _facts(encoder, trains)
    width = max(len(name) for name, _ in facts)
    lines = [_title(encoder), *(f"  {name:<{width}}  {fact}" for name, fact in facts)]
    return "\n".join(map(printable, lines))


def as_html(encoder: Encoder, trains: bool) -> str:
    left = 'style="text-align:left"'
    rows = "".join(
        f"<tr><th {left}>{_escaped(name)}</th><td {left}>{_escaped(fact)}</td></tr>"
        for name, fact in _facts(encoder, trains)
    )
    return (
        f'<table class="tex2jax_ignore"><caption {left}>{_escaped(_title(encoder))}</caption>{rows}</table>'
    )


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _title(encoder: Encoder) -> str:
    samples, rows = encoder.samples, encoder.samples.feature_rows
    count = f"{len(rows):,} rows"
    if samples.steps:
        count = f"{len(samples):,} windows over {count}"
    if not rows.is_whole:
        count += f" of the {len(rows.source):,}"
    return f"Dataset of {count} from {rows.name}"


def _facts(encoder: Encoder, trains: bool) -> list[_Fact]:
    source, recipe = encoder.samples.source, encoder.unfitted
    facts = []
    if source.understood:
        facts.append(("read as", ", ".join(source.understood)))
    facts += _arrays(encoder)
    if (classes := classes_of(recipe)) is not None:
        facts.append(("classes", listed(classes)))
    if not source.schema.are_arrays:
        facts += _special_columns(recipe)
    for unseen in encoder.unseen:
        values = f"{len(unseen.values):,} {plural('value', len(unseen.values))}"
        rows = f"{unseen.rows:,} {plural('row', unseen.rows)}"
        facts.append(
            (
                "unseen",
                f"{shown(unseen.column.name)}: {values} in {rows}: {listed(unseen.spelt(), _NAMES_SHOWN)}",
            )
        )
    if left_out := _left_out(source.schema, encoder.weights.column if encoder.weights else None):
        facts.append(("left out", left_out))
    if given := [f"{name}={value!r}" for name, value in recipe.options.items()]:
        facts.append(("prepared", ", ".join(given)))
    if cached := source.cached_bytes(_likely_projections(encoder)):
        facts.append(("cache", f"{amount(cached)} of parsed rows"))
    facts.append(("order", "shuffled" if trains else "kept"))
    return facts


def _likely_projections(encoder: Encoder) -> list[Projection]:
    """As exact as a loader's will be. Its own would need the statistics, and so a pass over the data."""
    schema, recipe = encoder.samples.schema, encoder.unfitted
    projections = []
    for array in leaves(recipe.x) + leaves(encoder.label_recipes):
        is_scaled = array.rescaled.any() or any(treatment.scale for treatment in array.treatments.all)
        slots = schema.slots(schema.positions(array.columns))
        projections.append(Projection(slots, np.dtype(np.float64) if is_scaled else array.dtype))
    return projections


def _arrays(encoder: Encoder) -> list[_Fact]:
    facts, schema = [], encoder.samples.schema
    for role, arrays in (("x", encoder.unfitted.x), ("y", encoder.label_recipes)):
        steps = encoder.samples.steps if role == "x" else encoder.samples.label_steps
        for name, array in named_leaves(arrays, role):
            axes = [*steps, *array.shape] if array.padding is None else ["steps", *array.shape]
            fact = f"{array.dtype} (n, {', '.join(map(str, axes))})" if axes else f"{array.dtype} (n,)"
            if not schema.are_arrays:
                fact += f" from {listed(array.columns.names, _NAMES_SHOWN)}"
            if array.padding is not None:
                sequences = schema[schema.positions(array.columns)[0]].sequences
                assert sequences is not None
                if array.padding.max_length or not encoder.samples.source.on_demand:  # else it is not known
                    fact += f", up to {sequences.longest:,} steps"
                fact += f" padded with {array.padding.value}"
            facts.append((name, fact))
    if not encoder.has_labels:
        facts.append(("y", "None"))
    if encoder.weights is not None:
        column = encoder.weights.column
        facts.append(("weight", "float32 (n,)" + ("" if column is None else f" from {shown(column)}")))
    return facts


def _special_columns(recipe: RecipeData) -> list[_Fact]:
    """The features that are not plain numbers, by what becomes of them."""
    names = defaultdict(list)
    for array in leaves(recipe.x):
        for column in array.columns:
            if column.name in array.one_hot:
                names["one-hot"].append(column.name)
            elif column.kind in _KINDS:
                names[_KINDS[column.kind]].append(column.name)
    return [(kind, listed(of_kind, _NAMES_SHOWN)) for kind, of_kind in names.items()]


def _left_out(schema: Schema, weight: str | None) -> str:
    unread = [schema.names[position] for position in schema.positions_of_kind("unread")]
    unread = [name for name in unread if name != weight]
    parts = []
    if schema[0].kind == "unread" and schema[0].name != weight and unread[0] in ROW_ID_NAMES:
        parts.append(f"{shown(unread.pop(0))} (a row id)")
    if unread:
        parts.append(listed(unread, _NAMES_SHOWN))
    return ", ".join(parts)
