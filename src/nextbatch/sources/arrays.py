"""Arrays, memmaps, tensors and lists that the user passed in, as a source."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from nextbatch.cells import categories
from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import FLOAT64_EXACT
from nextbatch.core.schema import Column, Stored
from nextbatch.core.trees import Array, Tree, leaves, named_leaves, rebuild
from nextbatch.sources.matrix import Block, MatrixSource
from nextbatch.sources.source import Source


def open_arrays(x: Any, y: Any, options: ReadOptions) -> Source:
    """The columns of a lone 2-D x are named "0", "1", ...; any other array is one wide column."""
    x, y = as_tree(x), as_tree(y)
    if not leaves(x):
        raise DataError.of("there is no x", fix="load(x, y) with the samples in x")
    columns: list[Column] = []
    blocks: list[Block] = []
    stored: list[Stored] = []
    slot = 0
    for name, given in [*named_leaves(x, "x"), *named_leaves(y, "y")]:
        values, texts = _as_numbers(as_array(given, name), name)
        if name not in options.kinds:  # a recipe may hold labels that differ only in their padding
            values, texts = categories.without_padding(values, texts)
        _check_rows(values, name, len(blocks[0].values) if blocks else None)
        width = math.prod(values.shape[1:])
        first = len(columns)
        if name == "x" and values.ndim == 2:
            columns += [Column(str(position)) for position in range(width)]
        else:
            kind = "text" if texts else "boolean" if values.dtype == bool else "number"
            columns.append(Column(name, kind, width, texts))  # type: ignore[arg-type]
        stored.append(Stored(range(first, len(columns)), values.shape[1:], values.dtype.newbyteorder("=")))
        blocks.append(Block(values, np.arange(slot, slot + width)))
        slot += width
    in_memory = not any(isinstance(block.values, np.memmap) and block.values.filename for block in blocks)
    source = MatrixSource("arrays", columns, blocks, in_memory=in_memory)
    in_order = iter(stored)
    source.stored = rebuild(x, in_order), rebuild(y, in_order)
    return source


def as_tree(given: Any) -> Tree[Any]:
    if isinstance(given, Mapping):
        return dict(given)
    if isinstance(given, tuple) and not (given and all(getattr(item, "shape", ()) for item in given)):
        return list(given)  # rows, not several inputs
    return given


def as_array(given: Any, name: str) -> Array:
    if isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
        return np.where(
            given.mask, np.nan, given.data if given.dtype.kind == "f" else given.data.astype(object)
        )
    if isinstance(given, np.memmap):
        return given
    if hasattr(given, "toarray"):
        raise DataError.of(f"{name} is a sparse matrix; batches are dense", fix=f"{name} = {name}.toarray()")
    if hasattr(given, "detach"):  # a torch tensor; NumPy has no bfloat16
        given = given.detach().cpu()
        given = given.float() if "bfloat16" in str(given.dtype) else given
    if isinstance(given, list) and given and hasattr(given[0], "detach"):
        given = [as_array(row, name) for row in given]
    try:
        values = np.asarray(given)
    except ValueError as error:
        raise _ragged(given, name) from error
    if isinstance(given, list) and values.size:
        # NumPy turns numbers beside text into text, and large integers beside floats into floats.
        rounded = values.dtype.kind == "f" and (np.abs(values) >= FLOAT64_EXACT).any()
        if rounded or values.dtype.kind in "US":
            return np.array(given, dtype=object)
    return values.astype(np.float32) if values.dtype.name == "bfloat16" else values


def _as_numbers(values: Array, name: str) -> tuple[Array, list[str]]:
    """The array as numbers, and the texts behind them if it holds text labels."""
    if values.dtype.kind in "biufc" or values.ndim == 0 or values.size == 0:
        return values, []
    if values.dtype.kind not in "OUST":
        raise DataError.of(
            f"{name} has dtype {values.dtype}, which is not a kind of number",
            fix=f"load a table, which may have dates and named columns: load(pandas.DataFrame({name}))",
        )
    cells = values.ravel().tolist()
    types = set(map(type, cells))
    if any(issubclass(kind, list | tuple | np.ndarray) for kind in types):
        rows = values.tolist()
        return _as_numbers(as_array(rows, name), name) if values.ndim == 1 else _refuse_cell(values, name)
    if any(issubclass(kind, str | bytes) for kind in types):
        if name.startswith("x") or values.size != len(values):
            _refuse_cell(values, name)
        return _as_codes(cells, values.shape)
    try:
        whole = all(issubclass(kind, numbers.Integral | np.bool_) for kind in types)
        converted = np.array(
            [np.nan if _is_missing(cell) else cell for cell in cells], np.int64 if whole else np.float64
        )
    except (TypeError, ValueError, OverflowError):
        _refuse_cell(values, name)
    for position in np.flatnonzero(np.abs(converted) >= FLOAT64_EXACT):
        if isinstance(cells[position], numbers.Integral) and int(converted[position]) != cells[position]:
            raise DataError.of(
                f"{name} mixes floats with the integer {cells[position]}, which float64 would change",
                where=f"row {position // (values.size // len(values))}",
                fix=f"choose the dtype yourself: np.array({name}, dtype='float64')",
            )
    return converted.reshape(values.shape), []


def _as_codes(cells: list[Any], shape: tuple[int, ...]) -> tuple[Array, list[str]]:
    def spelt(cell: Any) -> str:
        return "" if _is_missing(cell) else cell.decode() if isinstance(cell, bytes) else str(cell)

    spellings = {cell: spelt(cell) for cell in set(cells)}
    texts = sorted(set(spellings.values()) - {""})
    codes: dict[str, float] = {text: code for code, text in enumerate(texts)} | {"": np.nan}
    return np.array([codes[spellings[cell]] for cell in cells], np.float64).reshape(shape), texts


def _is_missing(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or (isinstance(cell, float) and math.isnan(cell))


def _refuse_cell(values: Array, name: str) -> NoReturn:
    def fits(cell: Any) -> bool:
        if isinstance(cell, numbers.Integral):
            return -(2**63) <= int(cell) < 2**63
        return _is_missing(cell) or isinstance(cell, numbers.Number | np.bool_)

    at = next((at for at, cell in np.ndenumerate(values) if not fits(cell)), (0,) * values.ndim)
    cell = values[at]
    raise DataError.of(
        f"{name}{list(at)} is {shown(str(cell) if isinstance(cell, str) else cell)}, not a 64-bit number",
        where=f"row {at[0]}",
        fix=f"for numbers held as text, np.array({name}).astype(float); for words, load a DataFrame",
    )


def _ragged(rows: Any, name: str) -> DataError:
    def shape(row: Any) -> tuple[int, ...]:
        inner = {shape(item) for item in row} if isinstance(row, list | tuple) else None
        if inner is None:
            return tuple(np.shape(row))
        return (len(row), *(inner.pop() if len(inner) == 1 else ()))

    if (
        isinstance(first := next(iter(rows)), tuple)
        and len(first) == 2
        and shape(first[0]) != shape(first[1])
    ):
        found = f"{name} is a list of pairs, whose two parts differ in shape"
        return DataError.of(
            found, fix="load(*map(np.stack, zip(*pairs))) for pairs of a sample and its label"
        )
    first_row: dict[tuple[int, ...], int] = {}
    for position, row in enumerate(rows):
        first_row.setdefault(shape(row), position)
    examples = ", ".join(f"row {row} has shape {found}" for found, row in list(first_row.items())[:4])
    lengths = [found[0] if found else 1 for found in first_row]
    span = f" ({min(lengths)} to {max(lengths)})" if min(lengths) < max(lengths) else " at some depth"
    return DataError.of(
        f"{name} is ragged: its rows differ in length{span}; {examples}",
        fix=f"pad them to one length: [np.pad(row, [(0, {max(lengths)} - len(row))] + [(0, 0)] * "
        f"(np.ndim(row) - 1)) for row in {name}]",
    )


def _check_rows(values: Array, name: str, expected: int | None) -> None:
    if values.ndim == 0 and expected is None:
        raise DataError.of(
            f"{name} is one {type(values.item()).__name__}, a scalar, not an array of rows",
            fix="pass a path, a table, an array or a list; for a generator, list(generator)",
        )
    if values.ndim == 0:
        raise DataError.of(
            f"{name} is the scalar {shown(values.item())}, but each of the {expected:,} rows needs a label",
            fix=f"{name} = np.full({expected}, {shown(values.item())}) if they all share it",
        )
    if expected is not None and len(values) != expected:
        what = "labels" if name.startswith("y") else "rows"
        raise DataError.of(
            f"x has {expected} rows but {name} has {len(values)} {what}",
            fix="give every row one label, with rows on the first axis of both",
        )
    if values.size == 0:
        lacks = "rows" if len(values) == 0 else "values in a row"
        raise DataError.of(
            f"{name} is empty: its shape is {values.shape}, with no {lacks}",
            fix="check the slice or filter that made it",
        )
