"""`weight=`: a number for each row, which comes with x and y in each batch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from nextbatch.core.counting import pieces
from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.options import Reference, find
from nextbatch.core.trees import Array
from nextbatch.features.array_encoder import plain_number
from nextbatch.features.treatments import Missing, also_dropping
from nextbatch.sources.array_values import as_array
from nextbatch.sources.groups import names_a_column, with_column
from nextbatch.sources.row_keys import in_row_order
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import Source
from nextbatch.storage.spill import pieces_of, spilled, take_rows


@dataclass(frozen=True, eq=False)
class RowWeights:
    values: Array  # float32, for each row of the source
    column: str | None  # None if they were given as an array

    def of(self, rows: Selection, samples: Array) -> Array:
        return take_rows(self.values, rows.source_rows(samples))

    @cached_property
    def digest(self) -> str:
        """Loader states store it."""
        digest = xxhash.xxh3_64()
        for piece in pieces_of(self.values):
            digest.update(piece.astype("<f4").data)
        return digest.hexdigest()


def apart_from_weight(missing: Missing, weight: Any, source: Source) -> Missing:
    """`missing=` for x and y. Its key for the weights is "weight", or their column."""
    if weight is None or not isinstance(missing, Mapping):
        return missing
    names = source.schema.names
    keys: set[Reference] = set() if "weight" in names else {"weight"}
    if names_a_column(weight) and weight in source.named_arrays:
        keys.add(weight)
    elif names_a_column(weight):
        (position,) = find([weight], names, "weight", source.name)
        keys |= {names[position], position, position - len(names)}
    return {key: way for key, way in missing.items() if key not in keys or way != "drop"}


def with_weights(rows: Selection, weight: Any, missing: Missing) -> tuple[Selection, RowWeights | None]:
    """The rows, without those that lack a weight if `missing` says so; and the weights."""
    if weight is None:
        return rows, None
    whole = rows.widened()
    name, parts = _column(whole, weight) if names_a_column(weight) else (None, _array(whole, weight))
    with np.errstate(over="ignore"):
        weights = RowWeights(spilled(parts, np.float32, rows.resources), name)
    drops_rows = missing == "drop" or apart_from_weight(missing, weight, rows.source) != missing
    if drops_rows and any(np.isnan(piece).any() for piece in pieces_of(weights.values)):
        rows = rows.narrowed(own[~np.isnan(weights.of(rows, own))] for own in pieces(len(rows)))
    _check(rows, weights, missing)
    return rows, weights


def _column(rows: Selection, reference: Reference) -> tuple[str, Iterator[Array]]:
    read_rows, column, slots = with_column(rows, reference, "weight")
    if column.kind not in ("number", "boolean") or column.width != 1:
        fix = "name a column of numbers; if a word in it marks a gap, add that to na_values="
        cause = f"weight= names {shown(column.name)}, which does not hold one number a row"
        raise DataError.of(cause, where=rows.name, fix=fix)
    return column.name, (values[:, 0] for values in read_rows.values(slots, np.float64))


def _array(rows: Selection, given: Any) -> Iterator[Array]:
    if isinstance(given, dict):
        cause = "weight= takes a weight for each row, and not one for each class"
        raise DataError.of(cause, fix="batches(..., balance=), or give data.class_weights to your loss")
    values = as_array(in_row_order(rows, given, "weight"), "weight")
    if values.shape not in ((len(rows),), (len(rows), 1)) or values.dtype.kind not in "biuf":
        raise DataError.of(
            f"weight= takes a column, or a number for each of the {len(rows):,} rows, "
            f"not {values.dtype} of shape {values.shape}",
            fix="give one weight a row, also for rows that missing= leaves out",
        )
    return pieces_of(values.reshape(len(rows)))


def _check(rows: Selection, weights: RowWeights, missing: Missing) -> None:
    has_weight = False
    for own in pieces(len(rows)):
        values = weights.of(rows, own)
        is_valid = (values >= 0) & (values < np.inf)
        if not is_valid.all():
            place = int(is_valid.argmin())
            cause, fix = f"the weight is {plain_number(values[place])}", Fix("give each row 0 or more")
            if np.isnan(values[place]):
                cause, fix = (
                    "the weight is missing",
                    Fix(
                        fix,
                        ", or leave such rows out: ",
                        {"missing": also_dropping(missing, weights.column or "weight")},
                    ),
                )
            raise DataError.of(cause, where=rows.where(int(own[place])), fix=fix)
        has_weight = has_weight or bool(values.any())
    if not has_weight:
        cause = "no row has a weight above 0, so a model would learn nothing"
        raise DataError.of(cause, where=rows.name, fix="check the weights")
