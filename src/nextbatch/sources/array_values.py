"""From tensors, masked arrays, lists and arrays of objects to one NumPy array of numbers."""

import math
import numbers
from typing import Any, NoReturn

import numpy as np

from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.ranges import FLOAT64_EXACT
from nextbatch.core.trees import Array
from nextbatch.sources.library_types import is_image

_STRINGS = frozenset([str, bytes, np.str_])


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
        if "sparse" in str(getattr(given, "layout", "")):
            fix = "pass a matrix of SciPy, which becomes dense a batch at a time; or call to_dense() on it"
            raise DataError.of(f"{name} is a sparse tensor", fix=fix)
        given = given.detach().cpu()
        given = given.float() if "bfloat16" in str(given.dtype) else given
    holds_tensors = isinstance(given, list) and given and hasattr(given[0], "detach")
    # Older versions of NumPy convert an image by itself, but not inside a list.
    holds_images = isinstance(given, list) and any(map(is_image, _first_cells(given)[:1]))
    if holds_tensors or holds_images or has_masked_rows(given):
        given = [as_array(row, name) for row in given]
    if isinstance(given, list) and not _STRINGS.isdisjoint(map(type, _first_cells(given))):
        return np.array(given, dtype=object)  # NumPy would make every text as long as the longest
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


def _first_cells(rows: list[Any]) -> list[Any]:
    """A flat list itself, or else its first row, since all cells are far too many to look at."""
    return _first_cells(rows[0]) if rows and isinstance(rows[0], list) else rows


def has_masked_rows(given: Any) -> bool:
    """NumPy drops the masks of arrays that it finds in a list, at any depth."""
    is_object_array = isinstance(given, np.ndarray) and given.dtype == object and given.ndim == 1
    if not (is_object_array or isinstance(given, list | tuple)) or not len(given):
        return False
    types = set(map(type, given))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in types):
        return any(map(np.ma.is_masked, given))
    first = given[0]
    while isinstance(first, list | tuple) and first:
        first = first[0]
    # Lists of plain numbers are the usual case, and far too many to look into.
    return first is not given[0] and isinstance(first, np.ndarray) and any(map(has_masked_rows, given))


def as_numbers(values: Array, name: str) -> tuple[Array, list[str]]:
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
        if values.ndim > 1:
            _refuse_cell(values, name)
        nested = as_array(values.tolist(), name)
        if nested.ndim == 1:  # rows of texts stay objects
            raise _ragged(values.tolist(), name)
        return as_numbers(nested, name)
    if any(issubclass(kind, str | bytes) or kind.__name__ == "Interval" for kind in types):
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
    if (
        isinstance(first := next(iter(rows)), tuple)
        and len(first) == 2
        and nested_shape(first[0]) != nested_shape(first[1])
    ):
        found = f"{name} is a list of pairs, whose two parts differ in shape"
        return DataError.of(
            found, fix="load(*map(np.stack, zip(*pairs))) for pairs of a sample and its label"
        )
    first_row: dict[tuple[int, ...], int] = {}
    for position, row in enumerate(rows):
        first_row.setdefault(nested_shape(row), position)
    examples = ", ".join(f"row {row} has shape {found}" for found, row in list(first_row.items())[:4])
    lengths = [found[0] if found else 1 for found in first_row]
    span = f" ({min(lengths)} to {max(lengths)})" if min(lengths) < max(lengths) else " at some depth"
    fix = Fix("fill them up for each batch: load(..., ", {"pad": 0}, ")")
    if len(rows) == 2 and () in first_row:
        fix = Fix("if it is a sample and its label, give them as a tuple, and not as a list")
    elif rows_of_each_part(rows) is not None:
        fix = Fix(f"if they are a model's several inputs or outputs, pass tuple({name}); if not, ", fix)
    return DataError.of(f"{name} is ragged: its rows differ in length{span}; {examples}", fix=fix)


def nested_shape(row: Any) -> tuple[int, ...]:
    """As far as its items agree."""
    if not isinstance(row, list | tuple):
        return tuple(np.shape(row))
    inner = set(map(nested_shape, row))
    return (len(row), *(inner.pop() if len(inner) == 1 else ()))


def rows_of_each_part(given: Any) -> int | None:
    """For a list of arrays that are all equally long, that length."""
    if not isinstance(given, list) or not given or not getattr(given[0], "shape", ()):
        return None
    rows: int = given[0].shape[0]
    return rows if all(tuple(getattr(item, "shape", ()))[:1] == (rows,) for item in given) else None
