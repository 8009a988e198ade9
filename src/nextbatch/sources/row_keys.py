"""Values that come beside the rows, such as labels, weights and groups, are paired with them by position.

That is wrong where a pandas index says otherwise. Files are then matched by name, and other rows refused.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nextbatch.core.errors import DataError, shown
from nextbatch.sources.library_types import MOST_INPUTS, has_index, is_from
from nextbatch.sources.sample_files import SampleFiles, in_order_of
from nextbatch.sources.selection import Selection


class Index(NamedTuple):
    owner: str  # such as "x"
    values: Any


def shared_index(x: Any, y: Any) -> Index | None:
    """The pandas index of the rows, if any part of x or y has one."""
    indexes = [*_indexes(x, "x"), *_indexes(y, "y")]
    for other in indexes[1:]:
        _refuse_another_order(indexes[0], other)
    return indexes[0] if indexes else None


def in_row_order(rows: Selection, given: Any, name: str) -> Any:
    """`given` may be anything that an option takes, such as the name of a column."""
    keys = rows.source.row_keys
    if keys is None or rows.steps or not has_index(given):
        return given
    own = rows.source_rows(np.arange(len(rows)))
    if isinstance(keys, SampleFiles):
        if not keys.go_by_name(given):
            return given
        return np.asarray(in_order_of(replace(keys, paths=[keys.paths[row] for row in own]), given, name))
    _refuse_another_order(Index(keys.owner, keys.values[own]), Index(name, given.index))
    return given


def mask_in_row_order(rows: Selection, given: Any) -> Any:
    """Row numbers have an order of their own."""
    is_mask = getattr(getattr(given, "dtype", None), "kind", None) == "b"
    return in_row_order(rows, given, "mask") if is_mask else given


def _indexes(given: Any, name: str) -> list[Index]:
    parts = {name: given}
    are_tables = name == "x" and isinstance(given, list | tuple) and len(given) > 0
    if are_tables and all(is_from(part, "pandas", named=("DataFrame",)) for part in given):
        return [Index("pandas.concat(x)", given[0].index.append([part.index for part in given[1:]]))]
    if isinstance(given, Mapping | list | tuple) and len(given) <= MOST_INPUTS:
        pairs = given.items() if isinstance(given, Mapping) else enumerate(given)
        parts = {f"{name}[{key!r}]": part for key, part in pairs}
    return [Index(own, part.index) for own, part in parts.items() if has_index(part)]


def _refuse_another_order(first: Index, second: Index) -> None:
    """Pairing by position is wrong for certain if both have the same index, shuffled."""
    (our_name, ours), (name, theirs) = first, second
    if len(ours) != len(theirs) or ours.nlevels != theirs.nlevels or ours.equals(theirs):
        return
    if not ours.isin(theirs).all() or not theirs.isin(ours).all():
        return
    row = int(np.argmax(ours.to_numpy() != theirs.to_numpy()))
    by_position = f"{_as_passed(f'{name}.to_numpy()', name)} pairs them as they stand"
    if theirs.is_unique:
        by_index = _as_passed(f"{name}.loc[{our_name}.index]", name)
        fix = f"{by_index} pairs them by index, and {by_position}"
    else:
        fix = f"put both in one order; {by_position}"
    raise DataError.of(
        f"{our_name} and {name} have the same index in different orders: here {our_name} has "
        f"{shown(ours.tolist()[row])} and {name} has {shown(theirs.tolist()[row])}",
        where=f"row {row}",
        fix=fix,
    )


def _as_passed(value: str, name: str) -> str:
    """Within the call of `load`, if it is an argument of that."""
    if name == "y":
        return f"load(x, {value})"
    return f"load(x, {name}={value})" if name == "weight" else value
