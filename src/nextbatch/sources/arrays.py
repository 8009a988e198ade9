"""Arrays, memmaps, tensors and lists that the user passed in, as a source."""

import math
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import numpy as np
import xxhash

from nextbatch.cells import categories, markers, numerals
from nextbatch.cells.numerals import NumberMarks
from nextbatch.core.errors import DataError, Fix, listed, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.projection import Projection
from nextbatch.core.schema import Column, ColumnRun, Entry, Kind, NumberedNames, Schema
from nextbatch.core.trees import Array, Tree, leaves, named_leaves, rebuild
from nextbatch.core.upgrades import KEEP_CODES, Change
from nextbatch.sources.array_values import as_array, as_numbers, has_masked_rows, rows_of_each_part
from nextbatch.sources.library_types import is_from
from nextbatch.sources.ragged_lists import as_sequences, as_several_inputs, names_to_pad
from nextbatch.sources.roles import ColumnGroup, Roles, both_give_labels, roles_by_name
from nextbatch.sources.row_store import RowStore, StoredArray
from nextbatch.sources.stored_source import StoredSource
from nextbatch.storage.local import LocalFile

_BYTES_HASHED_AT_ONCE = 1 << 20
_FEW_CLASSES = 20  # more whole numbers are taken for classes only if they count up from 0 or 1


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
        options = replace(options, weight=[name for name in options.weight if name not in self.named_arrays])
        if not (self.options_name_columns and options.chooses_columns):
            return self.as_given
        if y is not None and options.label:
            raise both_give_labels(self.name)
        if not isinstance(x, ColumnGroup) or len(x.array_shape or ()) != 1:
            cause = "label=, features= and drop= choose among columns, but x is not one 2-D array"
            fix = "slice the array yourself, and pass the labels as y"
            if isinstance(x, dict):
                fix = (
                    "pass the labels second, as in load(x, x.pop('label')); or load(pandas.DataFrame(x), ...)"
                )
            raise DataError.of(cause, fix=fix)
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
    if options.pad is not None:
        x, y = as_several_inputs(x), as_several_inputs(y)
    x, y = as_trees(x, y)
    if not leaves(x):
        raise DataError.of("there is no x", fix="load(x, y) with the samples in x")
    entries: list[Entry] = []
    stored_arrays: list[StoredArray] = []
    groups: list[ColumnGroup] = []
    changes: list[Change] = []
    columns = slots = 0
    named = dict([*named_leaves(x, "x"), *named_leaves(y, "y")])
    ragged = names_to_pad(named, dict(named_leaves(y, "y")), options)
    for name, given in named.items():
        if name in ragged:
            sequences = as_sequences(given, name, options)
            given = np.arange(len(sequences))
        values, texts = as_numbers(as_array(given, name), name)
        texts_spell: Kind = "text"
        if name not in options.kinds:  # a recipe may hold labels that differ only in their padding
            if categories.cleaned(texts) != texts:
                changes.append(Change(f"the spaces round the labels in {name} no longer count", KEEP_CODES))
            values, texts = categories.without_padding(values, texts)
            if name.startswith("y") and _is_categorical(given):
                before, texts_spell = texts, "text" if texts else _kind_of(values)
                values, texts = _as_classes(values, texts, _order_of(given))
                if texts != before:
                    step = Fix(f"pass np.asarray({name})")
                    changes.append(Change(f"{name} keeps the categories that its type gives it", step))
            elif name.startswith("y") and options.classes is None and options.tags is None:
                _refuse_amounts_as_text(texts, name)
        if has_masked_rows(given):
            step = Fix(f"pass [np.ma.getdata(row) for row in {name}]")
            changes.append(Change(f"the masked values in the rows of {name} are read as missing", step))
        _check_rows(values, name, len(stored_arrays[0].values) if stored_arrays else None)
        entry = _entry_for(name, values, texts, texts_spell)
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


def _entry_for(name: str, values: Array, texts: list[str], texts_spell: Kind) -> Entry:
    """The columns of a lone 2-D x are named "0", "1", ...; any other array is one wide column."""
    dtype, shape = values.dtype.newbyteorder("="), values.shape[1:]
    if name == "x" and values.ndim == 2:
        return ColumnRun(NumberedNames(range(shape[0])), dtype=dtype)
    kind: Kind = "text" if texts else _kind_of(values)
    return Column(name, kind, math.prod(shape), texts, dtype=dtype, shape=shape, texts_spell=texts_spell)


def _kind_of(values: Array) -> Kind:
    return "boolean" if values.dtype == bool else "number"


def _refuse_amounts_as_text(texts: list[str], name: str) -> None:
    """As `csv.reader` gives them. As classes they would become their places in the alphabet."""
    numbers, has_header = [], False
    for text in filterfalse(markers.is_marker, texts):
        number = numerals.plain(text, NumberMarks())
        if number is not None or numerals.formatted(text):
            numbers.append(number or text)
        elif has_header or len(texts) <= _FEW_CLASSES:
            return
        else:
            has_header = True
    if all(map(numerals.is_integer, numbers)):
        whole = sorted(map(int, numbers))
        are_codes = any(len(number) > 1 and number[0] == "0" for number in numbers)
        if len(whole) <= _FEW_CLASSES or are_codes or (whole[0] >= 0 and whole[-1] <= len(whole)):
            return
    as_amounts = f"pass numbers: np.array({name}, float)"
    if has_header:
        as_amounts = f"take out the one that is a word, and {as_amounts}"
    elif not all(numerals.plain(text, NumberMarks()) for text in texts):
        as_amounts = "load them beside a table, which reads such cells: load(pandas.DataFrame(x), y)"
    as_classes = Fix({"classes": "sorted"} if name == "y" else f"pandas.Categorical({name})")
    raise DataError.of(
        f"{name} holds numbers as text, such as {listed(texts, 3)}, and each would become a class",
        fix=Fix(f"if they are amounts, {as_amounts}; if classes, ", as_classes),
    )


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
    x_parts, y_parts = rows_of_each_part(x), rows_of_each_part(y)
    if x_parts is not None and x_rows != y_rows and x_parts == y_rows:
        return _as_parts(x), y
    if y_parts is not None and x_rows != y_rows and y_parts == x_rows:
        return x, _as_parts(y)
    if x_parts is not None and x_parts == y_parts and (x_rows != y_rows or not _are_alike(x)):
        return _as_parts(x), _as_parts(y)
    return x, y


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
    if is_from(given, "torch", named=("Tensor",)) and given.is_nested:
        return list(given.unbind())
    if is_from(given, "pyarrow", named=("ListArray", "LargeListArray", "ChunkedArray")):
        return np.asarray(given)
    if isinstance(given, tuple) and not (given and all(getattr(item, "shape", ()) for item in given)):
        return list(given)  # rows, not several inputs
    return given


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
    """Categorical labels, from `as_numbers`, as codes that follow `order`."""
    is_filled = values == values
    distinct, codes = np.unique(values[is_filled], return_inverse=True)
    names = [texts[int(value)] if texts else _class_name(value) for value in distinct.tolist()]
    ranks = {name: rank for rank, name in enumerate(order)}
    places = np.argsort([ranks.get(name, 0) for name in names], kind="stable")
    classes = np.full(values.shape, np.nan)
    classes[is_filled] = places.argsort()[codes]
    return classes, [names[place] for place in places.tolist()]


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
