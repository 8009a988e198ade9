"""Rows that the user's own code gives: a `read=` function over items, or a dataset's `__getitem__`.

That code may be slow or random. So nothing that it returns is kept, and a few rows stand for all in checks.
"""

import math
import os
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xxhash

from nextbatch.core.counting import pieces
from nextbatch.core.errors import DataError, Fix, listed, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.progress import progress
from nextbatch.core.projection import Projection
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Column, ColumnRun, Entry, NumberedNames, Schema
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array, Tree, map_tree, rebuild
from nextbatch.sources.array_values import as_array
from nextbatch.sources.arrays import open_arrays
from nextbatch.sources.library_types import is_hugging_face, is_image
from nextbatch.sources.one_column import column_source
from nextbatch.sources.pixels import (
    PictureShape,
    as_labels,
    brightest_of_16_bits,
    pixels_of,
    refuse_unused_upper_bits,
    resized_mask,
)
from nextbatch.sources.ragged_lists import has_steps, names_to_pad
from nextbatch.sources.roles import ColumnGroup, Roles, roles_by_name
from nextbatch.sources.row_store import Job, RowStore, StoredArray
from nextbatch.sources.sample_files import Labels, below_shared_folder
from nextbatch.sources.sample_form import SampleForm
from nextbatch.sources.sequences import OnDemandSequences, shape_of_no_steps
from nextbatch.sources.source import Source, hash_content, refuse_complex
from nextbatch.storage.local import LocalFile

_ROWS_LOOKED_AT = 8  # at `load`; enough to see that rows are ragged, and few enough for slow code
_ROWS_PER_JOB = 32  # in a pass, so that the threads share slow code evenly


@dataclass(frozen=True)
class Items:
    """`read(items[row])` is a sample. With no `read`, `items[row]` is one already."""

    name: str
    items: Any
    count: int
    read: Callable[[Any], Any] | None = None
    files: Sequence[LocalFile] = ()  # held, so that downloads stay in the cache

    def sample(self, row: int) -> Any:
        try:
            item = self.items[row]
            return item if self.read is None else self.read(item)
        except Exception as error:
            raise self._failure(row, error) from error

    def where(self, row: int) -> str:
        if self.read is None or not isinstance(self.items, list | tuple | range | np.ndarray):
            return f"{self.name}, row {row}"
        item = self.items[row]
        if isinstance(item, str | os.PathLike):
            return f"row {row}, item {str(item)!r}"
        return f"row {row}, item {reprlib.repr(item.item() if isinstance(item, np.generic) else item)}"

    def digest(self) -> str:
        """Of items that are names or numbers, without the folder that they share, which may be moved."""
        items = self.items
        if isinstance(items, np.ndarray) and items.ndim == 1:
            items = items.tolist()
        if self.read is None or not isinstance(items, list | tuple | range):
            return self.name
        names = [str(item) for item in items if isinstance(item, str | os.PathLike | int | np.integer)]
        joined = "\0".join(below_shared_folder(names))
        return xxhash.xxh3_128_hexdigest(joined.encode(errors="surrogatepass"))

    def _failure(self, row: int, error: Exception) -> DataError:
        code = "__getitem__" if self.read is None else "read="
        fix = f"correct {code}, whose traceback is above, or leave this item out"
        if self.read is None and isinstance(error, KeyError | IndexError | NotImplementedError):
            fix = (
                f"let it take each row number from 0 to {self.count - 1:,}; "
                "if it has other keys, load(keys, read=dataset.__getitem__)"
            )
        return DataError.of(f"{code} raised {type(error).__name__}: {error}", where=self.where(row), fix=fix)


@dataclass(frozen=True)
class _Part:
    """One array of a sample, in the form that the first rows gave it."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    picture: PictureShape | None = None  # if it comes as a Pillow image
    codes: Mapping[Any, int] | None = None  # if it is a label with named classes
    is_ragged: bool = False  # all of the above is then about one step


class OnDemandSource(Source):
    """The first entries come from the user's code. Any others are labels that came beside the items."""

    in_memory = True  # any row is as slow to get as any other
    on_demand = True

    def __init__(self, items: Items, labels: Labels, options: ReadOptions) -> None:
        self.name, self._items, self._resources = items.name, items, options.resources
        self.understood = ["rows on demand, from " + ("__getitem__" if items.read is None else "read=")]
        self._pad, self._max_length = options.pad, options.max_length
        self._shape = options.trained.get("picture", options.shape)
        first = items.sample(0)
        self._form = SampleForm(first, labels.y is not None, options, items.where(0))
        self._names = list(self._form.parts_of(first))
        looked_at = self._some_rows(first)
        self._parts = self._parts_like(looked_at, options)
        if items.read is not None:
            gives_pictures = any(part.picture is not None for part in self._parts.values())
            self.inferred = {**self.inferred, "read": "pictures" if gives_pictures else "numbers"}
        seen = {
            entry: [self._checked(part, values, row) for row, values in looked_at.items()]
            for entry, part in self._parts.items()
        }
        self._own_ranges = Ranges.side_by_side([_ranges_of(self._parts[at], seen[at]) for at in seen])
        entries = [self._entry(number, name, seen.get(number, [])) for number, name in enumerate(self._names)]
        self._own_slots = sum(entry.width for entry in entries)
        self._given_labels: list[Array] = []
        self._label_groups: Tree[ColumnGroup] = None
        if labels.y is not None:
            entries += self._add_labels(labels, len(Schema(entries)), options)
        self.schema = Schema(entries)

    def __len__(self) -> int:
        return self._items.count

    def read(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        """A ragged entry has objects: each row's own array."""
        arrays = {entry: _empty(self._parts[entry], len(rows)) for entry in entries if entry in self._parts}
        if arrays:
            for place, row in enumerate(rows.tolist()):
                values = self._values_at(row)
                for entry, out in arrays.items():
                    out[place] = self._checked(self._parts[entry], values, row)
        for entry, labels in enumerate(self._given_labels, len(self._names)):
            arrays[entry] = labels[rows]
        return [arrays[entry].reshape(len(rows), self.schema.entries[entry].width) for entry in entries]

    def reader(self, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
        entries_of = [self.schema.entries_at(projection.slots) for projection in projections]
        entries = sorted({entry for own in entries_of for entry in own})

        def job() -> list[Array]:
            arrays = dict(zip(entries, self.read(rows, entries), strict=True))
            for projection, own in zip(projections, entries_of, strict=True):
                for entry in self._parts.keys() & own:
                    if not self._parts[entry].is_ragged:
                        self._check_cast(entry, arrays[entry], projection, rows)
                    elif not projection.dtype.hasobject:  # a pass over all slots, which has no use for these
                        arrays[entry] = np.zeros((len(rows), 1))
            stored_arrays = [
                StoredArray(values, Projection(self.schema.entry_slots(entry), values.dtype))
                for entry, values in arrays.items()
            ]
            return RowStore(stored_arrays).reader(np.arange(len(rows)), projections, into)()

        return job

    def is_sampled(self, slots: Array) -> bool:
        return bool((slots < self._own_slots).any())

    def ranges(self, slots: Array) -> Ranges:
        if not self.is_sampled(slots):
            return super().ranges(slots)
        if (slots < self._own_slots).all():
            return self._own_ranges[slots]
        of_labels = super().ranges(np.arange(self._own_slots, self.schema.slot_count))
        return Ranges.side_by_side([self._own_ranges, of_labels])[slots]

    @cached_property
    def fingerprint(self) -> str:
        """Of the items and the labels, since what the code makes of them may differ each time."""
        forms = [(part.name, part.shape, part.dtype.name) for part in self._parts.values()]
        labels = hash_content(self._given_labels, self.schema)
        return xxhash.xxh3_128_hexdigest(repr([self._items.digest(), forms, labels]).encode())

    @property
    def rows_per_job(self) -> int:
        return min(_ROWS_PER_JOB, super().rows_per_job)

    def where(self, row: int) -> str:
        return self._items.where(row)

    def roles(self, options: ReadOptions) -> Roles:
        if not self._form.is_named:
            groups = iter(self._group_of_entry(entry) for entry in self._parts)
            x, y = rebuild(self._form.x, groups), rebuild(self._form.y, groups)
            return Roles(x, self._label_groups if y is None else y)
        x, y = roles_by_name(self._names, options, self.name, self._label_groups)
        if self._label_groups is None:
            y = self._kept_apart(y, are_labels=True)
        return Roles(self._kept_apart(x, are_labels=False), y)

    def with_column(self, position: int, as_text: bool) -> Source:
        column = self.schema[position]
        if column.kind != "unread":
            return self
        return column_source(column.name, self._of_all_rows(column.name), as_text)

    # Settling the schema

    def _some_rows(self, first: Any) -> dict[int, dict[str, Any]]:
        rows = np.unique(np.linspace(0, len(self) - 1, _ROWS_LOOKED_AT).astype(np.int64)).tolist()
        others = in_order((partial(self._values_at, row) for row in rows[1:]), self._resources.threads)
        return dict(zip(rows, [self._values_of(first), *others], strict=True))

    def _parts_like(self, rows: Mapping[int, Mapping[str, Any]], options: ReadOptions) -> dict[int, _Part]:
        """By their entries."""
        of_rows = {
            name: [self._value(name, values, row) for row, values in rows.items()]
            for name in self._names
            if name in self._form.used
        }
        ragged, parts = names_to_pad(of_rows, self._form.labels, options), {}
        for name, values in of_rows.items():
            if all(map(is_image, values)) and not options.follows_recipe:
                refuse_unused_upper_bits(map(brightest_of_16_bits, values), self.name)
            if name in ragged:
                part = self._ragged_part(name, dict(zip(rows, values, strict=True)), options)
            else:
                part = self._part_like(name, _typical(values), options)
            parts[self._names.index(name)] = part
        return parts

    def _ragged_part(self, name: str, values: Mapping[int, Any], options: ReadOptions) -> _Part:
        """An empty list has neither a dtype nor the shape of a step, and one of floats may be all whole."""
        rows = [steps for row, value in values.items() if len(steps := self._steps_of(value, name, row))]
        if not rows:
            shape = shape_of_no_steps(options, name in self._form.labels)
            return _Part(name, shape, np.dtype(np.int64), is_ragged=True)
        with_floats = next((steps for steps in rows if steps.dtype.kind == "f"), rows[0])
        return replace(self._part_like(name, with_floats[0], options), is_ragged=True)

    def _part_like(self, name: str, value: Any, options: ReadOptions) -> _Part:
        picture = None
        if is_image(value):
            resizes = name not in self._form.labels
            picture = PictureShape.of(self._shape if resizes else None)
            value = pixels_of(value, picture)
            if resizes and picture.size is not None:
                self.inferred = {"picture": list(value.shape)}
        array = self._as_array(value, name, 0)
        if self._form.labels == [name] and array.size == 1:
            classes = self._classes(name, array, options)
            if classes is not None:
                codes = {label: code for code, label in enumerate(classes)}
                return _Part(name, array.shape, np.dtype(np.int64), codes=codes)
        if array.dtype.kind not in "biufc" or not array.size:
            raise self._not_numbers(name, value, 0)
        refuse_complex(array.dtype)
        return _Part(name, array.shape, array.dtype.newbyteorder("="), picture)

    def _classes(self, name: str, first: Array, options: ReadOptions) -> Sequence[Any] | None:
        """With these, each label is checked as it is read, and no pass over the rows is needed."""
        if options.kinds.get(name, "text") != "text":
            return None
        if options.classes is not None and not isinstance(options.classes, str):
            return options.classes
        if not isinstance(first.item(), str):
            return None
        if options.classes == "sorted":
            return self._sorted_classes(name)
        named = Fix.described(f"classes=[{shown(first.item())}, ...]", {"classes": ...})
        raise DataError.of(
            f"the label is the text {shown(first.item())}, and only reading every row would tell the classes",
            where=self.where(0),
            fix=Fix("name them all: ", named, "; or ", {"classes": "sorted"}, " reads every row once"),
        )

    def _sorted_classes(self, name: str) -> list[str]:
        classes: set[str] = set()
        for row, labels in enumerate(self._of_all_rows(name)):
            own = np.array(labels, object).ravel().tolist()
            if any(label is None or label != label for label in own):
                fix = "give it one, or leave this item out"
                raise DataError.of("the label is missing", where=self.where(row), fix=fix)
            classes.update(map(str, own))
        return sorted(classes)

    def _entry(self, number: int, name: str, seen: Sequence[Array]) -> Entry:
        """As for arrays, so that each can be loaded `like=` the other."""
        part = self._parts.get(number)
        if part is None:
            return Column(name, "unread", 0, dtype=np.dtype(object))
        if part.is_ragged:
            sequences = OnDemandSequences(_column_of(part), seen, self._max_length)
            return Column(name, "sequence", dtype=sequences.reference_dtype, shape=(), sequences=sequences)
        if name == "x" and len(part.shape) == 1 and not self._form.is_named:
            return ColumnRun(NumberedNames(range(part.shape[0])), dtype=part.dtype)
        return _column_of(part)

    def _add_labels(self, labels: Labels, first_position: int, options: ReadOptions) -> list[Entry]:
        arrays = open_arrays(np.empty((len(self), 1, 1), np.uint8), labels.y, options)
        self._given_labels = [np.array(stored.values) for stored in arrays.store.arrays[1:]]
        self._label_groups = map_tree(
            lambda group: replace(group, positions=[first_position + group.positions[0] - 1]),
            arrays.roles(ReadOptions()).y,
        )
        return labels.with_classes(arrays.schema.entries)[1:]

    def _group_of_entry(self, entry: int) -> ColumnGroup:
        columns = len(Schema(self.schema.entries[:entry]))
        own = len(Schema([self.schema.entries[entry]]))
        return ColumnGroup(np.arange(columns, columns + own), self._parts[entry].shape)

    def _kept_apart(self, groups: Tree[ColumnGroup], are_labels: bool) -> Tree[ColumnGroup]:
        """Named numbers lie side by side, as in a table. An array by itself keeps its shape and dtype."""

        def shaped(group: ColumnGroup) -> ColumnGroup:
            parts = [self._parts[position] for position in group.positions]
            if len(parts) == 1 and (are_labels or parts[0].shape):
                return replace(group, array_shape=parts[0].shape)
            if are_labels and len({part.dtype for part in parts}) == 1:
                return replace(group, array_shape=(sum(math.prod(part.shape) for part in parts),))
            return group

        if isinstance(groups, ColumnGroup) and len(groups.positions) > 1:
            parts = [self._parts[position] for position in groups.positions]
            differ = are_labels and len({part.dtype for part in parts}) > 1
            if differ or any(len(part.shape) > 1 or part.is_ragged for part in parts):
                groups = {self._names[position]: ColumnGroup([position]) for position in groups.positions}
        return map_tree(shaped, groups)

    # Reading a row

    def _values_at(self, row: int) -> dict[str, Any]:
        return self._values_of(self._items.sample(row))

    def _values_of(self, sample: Any) -> dict[str, Any]:
        """A label that is a picture of the same size as x, such as its mask, is resized with it."""
        values, labels = self._form.parts_of(sample), self._form.labels
        masks = [name for name in labels if is_image(values.get(name))] if self._shape else []
        if masks and (size := PictureShape.of(self._shape).size):
            sizes = [value.size for name, value in values.items() if name not in labels and is_image(value)]
            values |= {name: resized_mask(values[name], size) for name in masks if values[name].size in sizes}
        return values

    def _of_all_rows(self, name: str) -> list[Any]:
        def job(rows: Array) -> list[Any]:
            return [self._value(name, self._values_at(row), row) for row in rows.tolist()]

        values: list[Any] = []
        jobs = (partial(job, rows) for rows in pieces(len(self), _ROWS_PER_JOB))
        with progress(f"Reading {self.name}", len(self), self._resources) as advance:
            for piece in in_order(jobs, self._resources.threads):
                values += piece
                advance(len(piece))
        return values

    def _value(self, name: str, values: Mapping[str, Any], row: int) -> Any:
        has_other_parts = not self._form.is_named and len(values) != len(self._names)
        if name not in values or has_other_parts:
            raise DataError.of(
                f"this sample has {listed(list(values))}, but the first has {listed(self._names)}",
                where=self.where(row),
                fix="return every sample in the same form",
            )
        value = values[name]
        return as_labels(value) if name in self._form.labels and is_image(value) else value

    def _checked(self, part: _Part, values: Mapping[str, Any], row: int) -> Any:
        value = self._value(part.name, values, row)
        if part.is_ragged:
            return self._checked_steps(part, value, row)
        if part.picture is not None and is_image(value):
            value = pixels_of(value, part.picture)
        if not part.shape and part.dtype == np.float64 and (value is None or type(value) is int):
            return np.nan if value is None else value  # Python and JSON write 1.0 as 1, and a gap as None
        array = self._as_array(value, part.name, row)
        if array.shape != part.shape:
            raise self._other_shape(part, array.shape, value, row)
        if part.codes is not None:
            return self._code(part.codes, array.item(), row)
        return self._in_its_dtype(part, array, value, row)

    def _checked_steps(self, part: _Part, value: Any, row: int) -> Array:
        """A copy, since the code may fill the same array again before the batch is padded."""
        steps = self._steps_of(value, part.name, row)[: self._max_length]
        if not len(steps):
            return np.empty((0, *part.shape), part.dtype)
        if steps.shape[1:] != part.shape:
            raise DataError.of(
                f"pad= fills up the first axis of {part.name}, but its steps have shape {steps.shape[1:]} "
                f"here, and {part.shape} in another row",
                where=self.where(row),
                fix="if time is its last axis, put that first, as np.transpose does",
            )
        if part.codes is not None:
            codes = [self._code(part.codes, label, row) for label in steps.ravel().tolist()]
            return np.array(codes, part.dtype).reshape(steps.shape)
        return self._in_its_dtype(part, steps, value, row).astype(part.dtype)

    def _steps_of(self, value: Any, name: str, row: int) -> Array:
        if value is None:  # as in a table
            return np.empty(0)
        if not has_steps(value):
            fix = "return an array or a list; turn a text into token ids first, with your model's tokenizer"
            cause = f"{name} is {reprlib.repr(value)}, not a list of steps"
            raise DataError.of(cause, where=self.where(row), fix=fix)
        return self._as_array(list(value) if isinstance(value, tuple) else value, name, row)

    def _in_its_dtype(self, part: _Part, array: Array, value: Any, row: int) -> Array:
        if isinstance(value, list) and array.dtype.kind == "i" and part.dtype == np.float64:
            return array  # JSON writes 1.0 as 1
        if array.dtype != part.dtype and array.dtype.newbyteorder("=") != part.dtype:
            if array.dtype.kind not in "biufc":
                raise self._not_numbers(part.name, value, row)
            wider = np.promote_types(array.dtype, part.dtype)
            raise DataError.of(
                f"{part.name} is {array.dtype} here, but {part.dtype} in the first row",
                where=self.where(row),
                fix=f"return one dtype for every row: np.asarray(value, '{wider}')",
            )
        return array

    def _code(self, codes: Mapping[Any, int], label: Any, row: int) -> int:
        code = codes.get(label, codes.get(str(label)))
        if code is None:
            raise DataError.of(
                f"the label {shown(label)} is not among the classes {listed(list(codes), 20)}",
                where=self.where(row),
                fix="correct the label, or name every class in classes= where the training data is loaded",
            )
        return code

    def _as_array(self, value: Any, name: str, row: int) -> Array:
        if type(value) is np.ndarray:
            return value
        try:
            return as_array(value, name)
        except DataError as error:
            raise DataError.of(error.cause, where=self.where(row), fix=error.fix) from None

    def _check_cast(self, entry: int, values: Array, projection: Projection, rows: Array) -> None:
        """A cast was checked on only a few rows. Named integers are float32 if those rows allowed it."""
        part, dtype = self._parts[entry], projection.dtype
        if projection.scaling is not None or np.can_cast(values.dtype, dtype):
            return
        fix = f"correct it, or ask for a dtype or a model that takes {values.dtype}"
        if dtype.kind == "f":
            is_named_integer = self._form.is_named and not part.shape and values.dtype.kind in "iu"
            is_known = self._own_ranges.rounds32[self.schema.entry_slots(entry)].any()
            if dtype != np.float32 or not is_named_integer or is_known:
                return
            fix = "scale it, which comes before the rounding; or ask for batches(dtype='float64')"
        with np.errstate(invalid="ignore"):
            changed = values.astype(dtype) != values
        if changed.any():
            where = self.where(int(rows[changed.any(axis=1)][0]))
            raise DataError.of(
                f"{part.name} holds {values[changed][0]}, which {dtype} cannot", where=where, fix=fix
            )

    def _not_numbers(self, name: str, value: Any, row: int) -> DataError:
        fix = Fix("return an array, a tensor or a number")
        if self._form.is_named:
            as_table = "load(pandas.DataFrame(list_of_the_samples))"
            if is_hugging_face(self._items.items) and self._items.read is None:
                as_table = "dataset.to_parquet('data.parquet'), and then load('data.parquet')"
            fix = Fix({"drop": [name]}, f" leaves it out; or, for texts and gaps, load a table: {as_table}")
        cause = f"{name} is {reprlib.repr(value)}, which is not numbers"
        return DataError.of(cause, where=self.where(row), fix=fix)

    def _other_shape(self, part: _Part, shape: tuple[int, ...], value: Any, row: int) -> DataError:
        if value is None or isinstance(value, str):
            return self._not_numbers(part.name, value, row)
        fix = Fix("return one shape for every row")
        if part.picture is not None:
            fix = Fix("give them all one size and number of channels, such as ", {"shape": (96, 96, 3)})
        elif self._pad is None and len(shape) == len(part.shape) and shape[1:] == part.shape[1:]:
            fix = Fix({"pad": 0}, " pads sequences to one length; or ", fix)
        cause = f"{part.name} has shape {shape} here, but {part.shape} in the first row"
        return DataError.of(cause, where=self.where(row), fix=fix)


def _typical(values: Sequence[Any]) -> Any:
    """The first; or a float, where Python's own numbers come with fractions or gaps."""
    kinds = set(map(type, values))
    return 0.0 if len(kinds) > 1 and kinds <= {int, float, type(None)} else values[0]


def _empty(part: _Part, rows: int) -> Array:
    return np.empty(rows, object) if part.is_ragged else np.empty((rows, *part.shape), part.dtype)


def _ranges_of(part: _Part, seen: Sequence[Any]) -> Ranges:
    if part.is_ragged:  # its steps are measured as a source of their own
        return Ranges.of(np.zeros((1, 1), np.int64))
    return Ranges.of_sample(np.array([np.ravel(value) for value in seen], part.dtype))


def _column_of(part: _Part) -> Column:
    if part.codes is not None:
        return Column(part.name, "text", 1, list(map(str, part.codes)), dtype=part.dtype, shape=part.shape)
    return Column(
        part.name,
        "boolean" if part.dtype == bool else "number",
        math.prod(part.shape),
        dtype=part.dtype,
        shape=part.shape,
        channel_axis=None if part.picture is None else part.picture.axis_of_channels,
    )
