"""Arrays, memmaps, tensors and lists that the user passed in, as a source."""

import math
import numbers
import os
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import chain, compress
from typing import Any, NoReturn

import numpy as np
import xxhash

from nextbatch.cells import categories
from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.projection import Projection
from nextbatch.core.ranges import FLOAT64_EXACT
from nextbatch.core.schema import Column, ColumnRun, Entry, Kind, NumberedNames, Schema
from nextbatch.core.trees import Array, Tree, leaves, named_leaves, rebuild
from nextbatch.core.upgrades import KEEP_CODES, Change
from nextbatch.sources.roles import ColumnGroup, Roles, both_give_labels, roles_by_name
from nextbatch.sources.row_store import RowStore, StoredArray
from nextbatch.sources.sequences import StoredSequences, narrowest
from nextbatch.sources.stored_source import StoredSource
from nextbatch.storage.local import LocalFile

_BYTES_HASHED_AT_ONCE = 1 << 20
_ROWS_JOINED_AT_ONCE = 512  # their steps stay in the CPU's cache until they are narrowed
_STRINGS = frozenset([str, bytes, np.str_])


class ArraySource(StoredSource):
    """Each array is an entry of the schema, and lies in the store as it is. So it may change."""

    options_name_columns = True  # unless they named the arrays of an .npz file

    def __init__(self, schema: Schema, stored_arrays: Sequence[StoredArray], as_given: Roles) -> None:
        is_mapped = any(
            isinstance(stored.values, np.memmap) and stored.values.filename for stored in stored_arrays
        )
        super().__init__("arrays", schema, RowStore(stored_arrays), in_memory=not is_mapped)
        self.as_given = as_given
        self._checksums: dict[int, Hashable] = {}  # of the entries that something was learnt from

    def read(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        self.store.verify()
        return [self.store.arrays[entry].take(rows) for entry in entries]

    def roles(self, options: ReadOptions) -> Roles:
        """x and y as they were given, unless options choose among the columns of a 2-D x."""
        x, y = self.as_given
        if not (self.options_name_columns and options.chooses_columns):
            return self.as_given
        if y is not None and options.label:
            raise both_give_labels(self.name)
        if not isinstance(x, ColumnGroup) or len(x.array_shape or ()) != 1:
            cause = "label=, features= and drop= choose among columns, but x is not one 2-D array"
            raise DataError.of(cause, fix="slice the array yourself, and pass the labels as y")
        chosen, y = roles_by_name(self.schema.names[: len(x.positions)], options, self.name, y)
        if isinstance(chosen, ColumnGroup):
            chosen = ColumnGroup(chosen.positions, (len(chosen.positions),))
        return Roles(chosen, y)

    def watch(self, slots: Array) -> None:
        for entry in self.schema.entries_at(slots):
            if entry not in self._checksums:
                self._checksums[entry] = self.checksum(entry)

    def checksum(self, entry: int) -> Hashable:
        return _checksum(self.store.arrays[entry])

    def look_for_changes(self) -> None:
        """Comparing checksums is many times quicker than measuring again."""
        watched = list(self._checksums.items())
        if any(self.checksum(entry) != checksum for entry, checksum in watched):
            self._forget_measurements()
            self._checksums = {}
            self.revision += 1


def open_arrays(
    x: Any, y: Any, options: ReadOptions, mapped: Sequence[tuple[Array, LocalFile]] = ()
) -> ArraySource:
    """`mapped` has the file behind each array that nextbatch has mapped itself."""
    x, y = as_trees(x, y)
    if not leaves(x):
        raise DataError.of("there is no x", fix="load(x, y) with the samples in x")
    entries: list[Entry] = []
    stored_arrays: list[StoredArray] = []
    groups: list[ColumnGroup] = []
    changes: list[Change] = []
    columns = slots = 0
    named = dict([*named_leaves(x, "x"), *named_leaves(y, "y")])
    ragged = _ragged_names(named, options)
    for name, given in named.items():
        if name in ragged:
            sequences = as_sequences(given, name, options)
            given = np.arange(len(sequences))
        values, texts = _as_numbers(as_array(given, name), name)
        if name not in options.kinds:  # a recipe may hold labels that differ only in their padding
            if categories.cleaned(texts) != texts:
                changes.append(Change(f"the spaces round the labels in {name} no longer count", KEEP_CODES))
            values, texts = categories.without_padding(values, texts)
            if name.startswith("y") and _is_categorical(given):
                before = texts
                values, texts = _as_classes(values, texts, _order_of(given))
                if texts != before:
                    step = Fix(f"pass np.asarray({name})")
                    changes.append(Change(f"{name} keeps the categories that its type gives it", step))
        if _has_masked_rows(given):
            step = Fix(f"pass [np.ma.getdata(row) for row in {name}]")
            changes.append(Change(f"the masked values in the rows of {name} are read as missing", step))
        _check_rows(values, name, len(stored_arrays[0].values) if stored_arrays else None)
        entry = _entry_for(name, values, texts)
        if name in ragged:
            entry = Column(name, "sequence", dtype=values.dtype, shape=(), sequences=sequences)
        count = entry.width if isinstance(entry, ColumnRun) else 1
        file = next((file for array, file in mapped if array is values), None)
        entries.append(entry)
        stored_arrays.append(
            StoredArray(values, Projection(np.arange(slots, slots + entry.width), values.dtype), file)
        )
        groups.append(ColumnGroup(np.arange(columns, columns + count), values.shape[1:]))
        columns, slots = columns + count, slots + entry.width
    if not options.follows_recipe:
        _refuse_text_options(options)
    in_order = iter(groups)
    source = ArraySource(Schema(entries), stored_arrays, Roles(rebuild(x, in_order), rebuild(y, in_order)))
    source.changes = changes
    return source


def _ragged_names(named: Mapping[str, Any], options: ReadOptions) -> Collection[str]:
    """The arrays to pad. Lists whose rows happen to be equally long count if no others do."""
    if options.pad is None:
        return ()
    if options.follows_recipe:
        return [name for name in named if options.kinds.get(name) == "sequence"]
    return ragged_among({name: given for name, given in named.items() if _is_list_of_lists(given)})


def ragged_among(lists: Mapping[str, Any]) -> list[str]:
    """Those whose rows differ in length. If none do, the first of x, and all whose rows are as long."""
    firsts = {name: len(next(iter(rows))) for name, rows in lists.items()}
    uneven = [
        name
        for name, rows in lists.items()
        if any(not _has_steps(row) or len(row) != firsts[name] for row in rows)
    ]
    of_x = [length for name, length in firsts.items() if not name.startswith("y")]
    return uneven or [name for name, length in firsts.items() if length in of_x[:1]]


def _is_list_of_lists(given: Any) -> bool:
    """Or a Series or an array of objects, which may hold lists too."""
    if not isinstance(given, list) and len(getattr(given, "shape", ())) != 1:
        return False
    return _has_steps(next(iter(given), None))


def _has_steps(row: Any) -> bool:
    return isinstance(row, list | tuple | range) or bool(getattr(row, "shape", ()))


def as_sequences(given: Any, name: str, options: ReadOptions) -> StoredSequences:
    """A copy of a list of rows, each cut to `max_length` steps."""
    rows = list(given) if _has_steps(given) else [given]
    lengths: list[int] = []
    parts: list[Array] = []
    dtypes = set()
    for start in range(0, len(rows), _ROWS_JOINED_AT_ONCE):
        try:
            counts, part = _joined_steps(rows[start : start + _ROWS_JOINED_AT_ONCE], name, options.max_length)
        except (TypeError, ValueError, IndexError, DataError):
            raise _unlike_rows(rows, name) from None
        lengths += counts
        if part is None:
            continue
        if parts and part.shape[1:] != parts[0].shape[1:]:
            raise _unlike_rows(rows, name)
        dtypes.add(part.dtype)
        parts.append(narrowest(part))
    if not rows or not (parts or options.follows_recipe):
        raise DataError.of(f"{name} is empty: no row has a step", fix="check the code that made it")
    texts: list[str] = []
    if any(dtype.kind not in "biufc" for dtype in dtypes):
        values, texts = _steps_as_numbers(rows, np.concatenate([part.astype(object) for part in parts]), name)
        parts, dtypes = [values], {values.dtype}
    parts = parts or [np.zeros(0, np.uint8)]
    dtype, shape = np.result_type(*dtypes or [np.int64]).newbyteorder("="), parts[0].shape[1:]
    kind: Kind = "boolean" if dtype.kind == "b" else "number"
    step = Column(name, "text" if texts else kind, math.prod(shape), texts, dtype=dtype, shape=shape)
    return StoredSequences.of(step, parts, np.array(lengths, np.int64))


def _joined_steps(rows: list[Any], name: str, max_length: int | None) -> tuple[list[int], Array | None]:
    """The length of each row, and all their steps in one array; None if there are none."""
    types = set(map(type, rows))
    are_lists = types <= {list, tuple, range}
    if not are_lists and types != {np.ndarray}:
        rows = [as_array(row, name) for row in rows]  # a text or None gets no length by this
    if max_length is not None:
        rows = [row[:max_length] for row in rows]
    lengths = list(map(len, rows))
    filled = list(compress(rows, lengths))  # an empty list has neither a dtype nor the shape of a step
    if not filled:
        return lengths, None
    return lengths, as_array(list(chain.from_iterable(filled)), name) if are_lists else np.concatenate(filled)


def _steps_as_numbers(rows: list[Any], steps: Array, name: str) -> tuple[Array, list[str]]:
    try:
        values, texts = _as_numbers(steps, name)
    except DataError:
        for number, row in enumerate(rows):  # so that the error names the row
            _as_numbers(as_array(list(row), name), f"{name}[{number}]")
        raise
    return categories.without_padding(values, texts)


def _unlike_rows(rows: list[Any], name: str) -> DataError:
    for number, row in enumerate(rows):
        if not _has_steps(row):
            fix = "give each row as a list of numbers, and an empty list if it has none"
            if isinstance(row, str):
                fix = "turn each text into a list of token ids first, with your model's tokenizer"
            cause = f"{name}[{number}] is {shown(row)}, not a list of steps"
            return DataError.of(cause, where=f"row {number}", fix=fix)
    first_row: dict[tuple[int, ...], int] = {}
    for number, row in enumerate(rows):
        for step in row[:1] if hasattr(row, "shape") else row:
            first_row.setdefault(_nested_shape(step), number)
    examples = ", ".join(
        f"row {row} has steps of shape {shape}" for shape, row in list(first_row.items())[:4]
    )
    return DataError.of(
        f"pad= fills up the first axis of each row, but those of {name} differ in another: {examples}",
        fix=f"if time is their last axis, put it first: [np.transpose(row) for row in {name}]",
    )


def _nested_shape(row: Any) -> tuple[int, ...]:
    """As far as its items agree."""
    if not isinstance(row, list | tuple):
        return tuple(np.shape(row))
    inner = set(map(_nested_shape, row))
    return (len(row), *(inner.pop() if len(inner) == 1 else ()))


def _entry_for(name: str, values: Array, texts: list[str]) -> Entry:
    """The columns of a lone 2-D x are named "0", "1", ...; any other array is one wide column."""
    dtype, shape = values.dtype.newbyteorder("="), values.shape[1:]
    if name == "x" and values.ndim == 2:
        return ColumnRun(NumberedNames(range(shape[0])), dtype=dtype)
    kind: Kind = "boolean" if values.dtype == bool else "number"
    return Column(name, "text" if texts else kind, math.prod(shape), texts, dtype=dtype, shape=shape)


def _refuse_text_options(options: ReadOptions) -> None:
    if options.na_values:
        raise DataError.of("na_values= is for files and tables", fix="x = np.where(x == marker, np.nan, x)")
    if options.text or options.hash:
        raise DataError.of("text= and hash= are for files and tables", fix="load(pandas.DataFrame(x), ...)")


def _checksum(stored: StoredArray) -> Hashable:
    """Something that changes whenever the array's values do."""
    values = stored.values
    if stored.file is not None:  # reading it would be refused
        return None
    if isinstance(values, np.memmap) and values.mode == "r" and os.path.isfile(values.filename or ""):
        status = os.stat(str(values.filename))  # it may be far too large to read for each loader
        return status.st_size, status.st_mtime_ns
    digest = xxhash.xxh3_64()
    step = max(1, _BYTES_HASHED_AT_ONCE // values[:1].nbytes)
    for start in range(0, len(values), step):
        digest.update(np.ascontiguousarray(values[start : start + step]).reshape(-1).view(np.uint8).data)
    return digest.intdigest()


def as_trees(x: Any, y: Any) -> tuple[Tree[Any], Tree[Any]]:
    """A list is rows, unless the other side suits only Keras's reading of it: several inputs or outputs."""
    x, y = _as_tree(x), _as_tree(y)
    x_rows, y_rows = _rows_as_given(x), _rows_as_given(y)
    if y is None or (x_rows == y_rows and not isinstance(y, list)):
        return x, y
    x_parts, y_parts = _rows_of_each_part(x), _rows_of_each_part(y)
    if x_parts is not None and x_rows != y_rows and x_parts == y_rows:
        return _as_parts(x), y
    if y_parts is not None and x_rows != y_rows and y_parts == x_rows:
        return x, _as_parts(y)
    if x_parts is not None and x_parts == y_parts and (x_rows != y_rows or not _are_alike(x)):
        return _as_parts(x), _as_parts(y)
    return x, y


def _rows_of_each_part(given: Any) -> int | None:
    """For a list of arrays that are all equally long, that length."""
    if not isinstance(given, list) or not given or not getattr(given[0], "shape", ()):
        return None
    rows: int = given[0].shape[0]
    return rows if all(tuple(getattr(item, "shape", ()))[:1] == (rows,) for item in given) else None


def _rows_as_given(tree: Tree[Any]) -> int | None:
    first = next(iter(leaves(tree)), None)
    if isinstance(first, list):
        return len(first)
    return next(iter(getattr(first, "shape", ())), None)


def _are_alike(arrays: Any) -> bool:
    return len({tuple(array.shape) for array in arrays}) == 1


def _as_parts(arrays: Any) -> Tree[Any]:
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


def _as_tree(given: Any) -> Tree[Any]:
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
    holds_tensors = isinstance(given, list) and given and hasattr(given[0], "detach")
    if holds_tensors or _has_masked_rows(given):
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


def _has_masked_rows(given: Any) -> bool:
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
    return first is not given[0] and isinstance(first, np.ndarray) and any(map(_has_masked_rows, given))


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


def _is_categorical(given: Any) -> bool:
    return type(getattr(given, "dtype", None)).__name__ in ("CategoricalDtype", "Categorical", "Enum")


def _order_of(categorical: Any) -> list[str]:
    """The categories of pandas' ordered Categorical or Polars' Enum; none if they have no order."""
    dtype = categorical.dtype
    if type(dtype).__name__ != "Enum" and not getattr(dtype, "ordered", False):
        return []
    return categories.cleaned([_class_name(category) for category in dtype.categories])


def _class_name(category: Any) -> str:
    return category if isinstance(category, str) else categories.as_id(str(category))


def _as_classes(values: Array, texts: list[str], order: list[str]) -> tuple[Array, list[str]]:
    """Categorical labels, from `_as_numbers`, as codes that follow `order`."""
    is_filled = values == values
    distinct, codes = np.unique(values[is_filled], return_inverse=True)
    names = [texts[int(value)] if texts else _class_name(value) for value in distinct.tolist()]
    ranks = {name: rank for rank, name in enumerate(order)}
    places = np.argsort([ranks.get(name, 0) for name in names], kind="stable")
    classes = np.full(values.shape, np.nan)
    classes[is_filled] = places.argsort()[codes]
    return classes, [names[place] for place in places.tolist()]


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
        and _nested_shape(first[0]) != _nested_shape(first[1])
    ):
        found = f"{name} is a list of pairs, whose two parts differ in shape"
        return DataError.of(
            found, fix="load(*map(np.stack, zip(*pairs))) for pairs of a sample and its label"
        )
    first_row: dict[tuple[int, ...], int] = {}
    for position, row in enumerate(rows):
        first_row.setdefault(_nested_shape(row), position)
    examples = ", ".join(f"row {row} has shape {found}" for found, row in list(first_row.items())[:4])
    lengths = [found[0] if found else 1 for found in first_row]
    span = f" ({min(lengths)} to {max(lengths)})" if min(lengths) < max(lengths) else " at some depth"
    fix = Fix("fill them up for each batch: load(..., ", {"pad": 0}, ")")
    if _rows_of_each_part(rows) is not None:
        fix = Fix(f"if they are a model's several inputs or outputs, pass tuple({name}); if not, ", fix)
    return DataError.of(f"{name} is ragged: its rows differ in length{span}; {examples}", fix=fix)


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
