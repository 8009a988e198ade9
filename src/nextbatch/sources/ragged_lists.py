"""Lists of rows that differ in length, as sequences to pad."""

import math
import struct
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from itertools import chain, compress
from typing import Any

import numpy as np

from nextbatch.cells import categories
from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import FLOAT64_EXACT
from nextbatch.core.schema import Column, Kind
from nextbatch.core.trees import Array
from nextbatch.sources.array_values import as_array, as_numbers, nested_shape
from nextbatch.sources.sequences import StepBuffer, StoredSequences, ragged_among, shape_of_no_steps

_ROWS_JOINED_AT_ONCE = 512  # their steps stay in the CPU's cache until they are narrowed
_STRUCT_CODES: dict[type, str] = {int: "q", float: "d"}


def names_to_pad(named: Mapping[str, Any], labels: Collection[str], options: ReadOptions) -> list[str]:
    """Those of these arrays that `pad=` or a recipe is for. Each is given as all its rows, or as some."""
    if options.pad is None:
        return []
    if options.follows_recipe:
        return [name for name in named if options.kinds.get(name) == "sequence"]
    lists = {name: rows for name, rows in named.items() if _is_list_of_lists(rows)}
    lengths = {name: map(_length, rows) for name, rows in lists.items()}
    return ragged_among(lengths, labels, options.max_length)


def as_several_inputs(given: Any) -> Any:
    """A tuple of equally many ragged rows, as arrays. As a tuple of rows, it would have ragged steps."""
    if not isinstance(given, tuple) or not any(map(_is_list_of_lists, given)):
        return given
    are_ragged = (_is_list_of_lists(part) and len(set(map(_length, part))) > 1 for part in given)
    if len(set(map(_length, given))) > 1 or not any(are_ragged):
        return given
    return tuple(np.fromiter(part, object, len(part)) if isinstance(part, list) else part for part in given)


def _length(row: Any) -> int:
    return len(row) if has_steps(row) else -1


def _is_list_of_lists(given: Any) -> bool:
    """Or a Series or an array of objects, which may hold lists too."""
    if not isinstance(given, list) and len(getattr(given, "shape", ())) != 1:
        return False
    return has_steps(next(iter(given), None))


def has_steps(row: Any) -> bool:
    return isinstance(row, list | tuple | range) or bool(getattr(row, "shape", ()))


def as_sequences(given: Any, name: str, options: ReadOptions) -> StoredSequences:
    """A copy of a list of rows, each cut to `max_length` steps."""
    rows = given if isinstance(given, list) else list(given) if has_steps(given) else [given]
    lengths = np.empty(len(rows), np.int64)
    buffer, dtypes, shape = StepBuffer(), set[np.dtype[Any]](), shape_of_no_steps(options, name != "x")
    for start in range(0, len(rows), _ROWS_JOINED_AT_ONCE):
        try:
            counts, part = _joined_steps(rows[start : start + _ROWS_JOINED_AT_ONCE], name, options.max_length)
        except (TypeError, ValueError, IndexError, DataError):
            raise _unlike_rows(rows, name) from None
        done = start + len(counts)
        lengths[start:done] = counts
        if part is None:
            continue
        if dtypes and part.shape[1:] != shape:
            raise _unlike_rows(rows, name)
        dtypes.add(part.dtype)
        shape = part.shape[1:]
        expected = (buffer.count + len(part)) * len(rows) // done * 9 // 8
        buffer.append(part if part.dtype.kind in "biufc" else part.astype(object), expected)
    if not rows or not (dtypes or options.follows_recipe):
        raise DataError.of(f"{name} is empty: no row has a step", fix="check the code that made it")
    texts: list[str] = []
    if buffer.steps.dtype == object:
        values, texts = _steps_as_numbers(rows, buffer.steps, name)
        buffer, dtypes = StepBuffer(), {values.dtype}
        buffer.append(values)
    dtype = np.result_type(*dtypes or [np.int64]).newbyteorder("=")
    kind: Kind = "boolean" if dtype.kind == "b" else "number"
    step = Column(name, "text" if texts else kind, math.prod(shape), texts, dtype=dtype, shape=shape)
    return buffer.finish(step, lengths)


def _joined_steps(rows: list[Any], name: str, max_length: int | None) -> tuple[list[int], Array | None]:
    """The length of each row, and all their steps in one array; None if there are none."""
    types = set(map(type, rows))
    are_lists = types <= {list, tuple, range}
    if not are_lists and types != {np.ndarray}:
        rows = [as_array(row, name) for row in rows]  # a text or None gets no length by this
    if max_length is not None:
        rows = [row[:max_length] for row in rows]
    lengths = list(map(len, rows))
    filled = (
        rows if all(lengths) else list(compress(rows, lengths))
    )  # an empty list has neither a dtype nor the shape of a step
    if not filled:
        return lengths, None
    if not are_lists:
        return lengths, np.concatenate(filled)
    packed = _packed(filled)
    return lengths, as_array(list(chain.from_iterable(filled)), name) if packed is None else packed


def _packed(rows: list[Any]) -> Array | None:
    """Lists of Python's integers or of its floats, in a third of NumPy's time. None for any others."""
    code = _STRUCT_CODES.get(type(rows[0][0]))
    if code is None:
        return None
    try:
        content = b"".join([_packer(len(row), code)(*row) for row in rows])
    except (struct.error, TypeError, OverflowError):
        return None
    if code == "q":
        return np.frombuffer(content, np.int64)
    floats = np.frombuffer(content, np.float64)
    return None if (np.abs(floats) >= FLOAT64_EXACT).any() else floats  # an integer may have been rounded


@lru_cache(4096)
def _packer(count: int, code: str) -> Callable[..., bytes]:
    return struct.Struct(f"{count}{code}").pack


def _steps_as_numbers(rows: list[Any], steps: Array, name: str) -> tuple[Array, list[str]]:
    try:
        values, texts = as_numbers(steps, name)
    except DataError:
        for number, row in enumerate(rows):  # so that the error names the row
            as_numbers(as_array(list(row), name), f"{name}[{number}]")
        raise
    return categories.without_padding(values, texts)


def _unlike_rows(rows: list[Any], name: str) -> DataError:
    for number, row in enumerate(rows):
        if not has_steps(row):
            fix = "give each row as a list of numbers, and an empty list if it has none"
            if isinstance(row, str):
                fix = "turn each text into a list of token ids first, with your model's tokenizer"
            cause = f"{name}[{number}] is {shown(row)}, not a list of steps"
            return DataError.of(cause, where=f"row {number}", fix=fix)
    first_row: dict[tuple[int, ...], int] = {}
    for number, row in enumerate(rows):
        for step in row[:1] if hasattr(row, "shape") else row:
            first_row.setdefault(nested_shape(step), number)
    examples = ", ".join(
        f"row {row} has steps of shape {shape}" for shape, row in list(first_row.items())[:4]
    )
    return DataError.of(
        f"pad= fills up the first axis of each row, but those of {name} differ in another: {examples}",
        fix=f"if time is their last axis, put it first: [np.transpose(row) for row in {name}]",
    )
