"""Decide, once for a source, which columns make which arrays, and with which codes and dtype."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nextbatch.core.counting import tally
from nextbatch.core.errors import DataError, listed, shown
from nextbatch.core.options import ReadOptions, Reference, find
from nextbatch.core.ranges import FLOAT32_EXACT, Ranges
from nextbatch.core.schema import Stored
from nextbatch.core.trees import Tree, leaves, map_tree
from nextbatch.features.dtypes import exact_dtype, label_dtype, table_dtype
from nextbatch.features.output import Output
from nextbatch.features.preparation import Preparation
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import Source

_FEWEST_IDS = 8  # fewer distinct texts than this say nothing, however short the table
_MOST_ONE_HOT = 100_000


@dataclass(frozen=True)
class Group:
    """The columns of one array of x or y."""

    columns: Sequence[int]
    stored: Stored | None = None  # if the user passed it as an array, whose shape and dtype it keeps


def assign(source: Source, options: ReadOptions, preparation: Preparation) -> tuple[Tree[Group], Tree[Group]]:
    """The columns of each array of x and of y."""
    x: Tree[Group] = None
    y: Tree[Group] = Group(source.labels) if source.labels else None
    if source.stored:
        x, y = (map_tree(lambda stored: Group(stored.columns, stored), tree) for tree in source.stored)
        if source.chosen or not (options.label or options.drop or options.features is not None):
            return x, y
    if y is not None and options.label:
        raise DataError.of(
            "both y and label= give the labels", where=source.name, fix="pass only one of them"
        )
    array = x.stored if isinstance(x, Group) else None
    if source.stored and (array is None or len(array.shape) != 1):
        found = "label=, features= and drop= choose among columns, but x is not one 2-D array"
        raise DataError.of(found, fix="slice the array yourself, and pass the labels as y")
    names = [column.name for column in source.columns[: len(source.columns) - len(_positions(y))]]
    features, labels = options.roles(names, source.name)

    def grouped(groups: Mapping[str, Sequence[Reference]], chosen: set[int], option: str) -> dict[str, Group]:
        found = {
            key: [at for at in find(group, names, option, source.name) if at in chosen]
            for key, group in groups.items()
        }
        if empty := [key for key, group in found.items() if not group]:
            raise DataError.of(
                f"{option}= gives {listed(empty)} no columns", fix="name some, or leave it out"
            )
        return {key: Group(group) for key, group in found.items()}

    if labels:
        y = (
            grouped(preparation.label_groups, set(labels), "label")
            if preparation.label_groups
            else Group(labels)
        )
    if preparation.feature_groups:
        return grouped(preparation.feature_groups, set(features), "features"), y
    return Group(features, array and replace(array, shape=(len(features),))), y


def _positions(groups: Tree[Group]) -> list[int]:
    return [position for group in leaves(groups) for position in group.columns]


def id_like(source: Source, options: ReadOptions) -> set[str]:
    """The text columns that differ in most rows, unless the user asked for their codes."""
    many = max(_FEWEST_IDS, source.rows // 2 + 1)
    suspects = [at for at, column in enumerate(source.columns) if len(column.texts) >= many]
    asked = options.forced([column.name for column in source.columns], source.name) if suspects else {}
    return {source.columns[at].name for at in suspects if at not in asked}


class Outputs:
    """Builds each array's Output from the rows that `load` kept."""

    def __init__(self, rows: Selection, options: ReadOptions, preparation: Preparation) -> None:
        self._rows, self._source, self._options, self._preparation = rows, rows.source, options, preparation

    def features(self, groups: Tree[Group]) -> Tree[Output]:
        one_hot = self._one_hot(set(_positions(groups)))
        outputs = map_tree(lambda group: self._features(group, one_hot), groups)
        return outputs if self._preparation.shape is None else _reshaped(outputs, self._preparation.shape)

    def labels(self, groups: Tree[Group]) -> Tree[Output]:
        outputs = map_tree(self._labels, groups)
        if self._preparation.classes is not None and (
            not isinstance(outputs, Output) or sum(outputs.widths) > 1
        ):
            has = "no labels" if outputs is None else "more than one label a row"
            raise DataError.of(
                f"classes= numbers one column of labels, but the data has {has}", fix="label=-1"
            )
        return outputs

    def is_binary(self, groups: Tree[Group]) -> bool:
        """Whether there is one label a row, and it is always 0 or 1."""
        slots = self._source.slots(_positions(groups))
        if len(slots) != 1 or any(
            group.stored and group.stored.dtype.kind == "c" for group in leaves(groups)
        ):
            return False
        ranges = self._source.ranges_of(slots)
        return bool(ranges.low[0] >= 0 and ranges.high[0] <= 1 and not ranges.fractional[0])

    def _features(self, group: Group, one_hot: set[int]) -> Output:
        positions = group.columns
        coded = [at for at in positions if at in one_hot or self._source.columns[at].kind == "text"]
        output = Output(
            [self._source.columns[at] for at in positions],
            (),
            np.dtype(np.float32),
            {self._source.columns[at].name: self._categories(at, self._preparation.fills) for at in coded},
            frozenset(self._source.columns[at].name for at in coded if at in one_hot),
        )
        for name in output.one_hot:
            if (count := len(output.categories[name])) > _MOST_ONE_HOT:
                found = f"one-hot rows for the {count:,} values of column {shown(name)} would be too wide"
                raise DataError.of(
                    found, where=self._source.name, fix=f"hash={{{name!r}: 1000}}, or keep codes"
                )
        scaled = self._preparation.scale is not None
        output = replace(output, array_shape=group.stored.shape if group.stored else None)
        if group.stored and not output.one_hot:
            return replace(
                output, shape=group.stored.shape, dtype=output.dtype if scaled else group.stored.dtype
            )
        output = replace(output, shape=(sum(output.widths),))
        if scaled:
            large_codes = any(column.buckets >= FLOAT32_EXACT for column in output.columns)
            return replace(output, dtype=np.dtype(np.float64)) if large_codes else output
        if group.stored:
            return replace(output, dtype=group.stored.dtype)
        # A one-hot column delivers only 0 and 1, whatever it held.
        plain = [at for at in positions if at not in one_hot]
        return replace(output, dtype=self._dtype(table_dtype, plain)) if plain else output

    def _labels(self, group: Group) -> Output:
        positions = group.columns
        columns = [self._source.columns[at] for at in positions]
        width = sum(column.width for column in columns)
        categories: dict[str, Sequence[Any]] = {c.name: c.texts for c in columns if c.kind == "text"}
        classes = self._preparation.classes
        if width == 1 and classes is not None:
            chosen = self._categories(positions[0], False) if isinstance(classes, str) else classes
            categories = {columns[0].name: _checked_classes(chosen)}
        elif width == 1 and columns[0].kind == "boolean" and not group.stored:
            categories = {columns[0].name: [False, True]}
        if group.stored:
            return Output(
                columns,
                group.stored.shape,
                np.dtype(np.int64) if categories else group.stored.dtype,
                categories,
            )
        dtype = np.dtype(np.int64) if width == 1 and categories else self._dtype(label_dtype, positions)
        if dtype.kind == "f" and self._source.stored:  # columns of an array, which keeps its dtype
            dtype = leaves(self._source.stored[0])[0].dtype
        return Output(columns, () if width == 1 else (width,), dtype, categories)

    def _dtype(self, rule: Callable[..., np.dtype[Any]], positions: Sequence[int]) -> np.dtype[Any]:
        slots = self._source.slots(positions)
        ranges: Ranges = self._source.ranges_of(slots)
        # Fractions of a second do not make it fine to round a date by minutes.
        is_date = np.isin(
            slots, self._source.slots([at for at in positions if self._source.columns[at].kind == "date"])
        )
        ranges = replace(
            ranges,
            rounds32=ranges.rounds32 | (is_date & ranges.fractional & (ranges.largest > FLOAT32_EXACT)),
        )
        missing = self._preparation.missing
        if missing == "drop" or rule is label_dtype:  # a missing label is refused
            ranges = replace(ranges, missing=np.zeros_like(ranges.missing))
        elif isinstance(missing, int | float):
            filled = ranges.with_fill(np.where(ranges.missing > 0, float(missing), np.nan))
            ranges = replace(ranges, rounds32=filled.rounds32, overflows32=filled.overflows32)
        return rule(ranges, lambda place: self._source.column_at(int(slots[place])).name, self._source.name)

    def _categories(self, position: int, with_missing: bool) -> Sequence[Any]:
        column, slots = self._source.columns[position], self._source.slots([position])
        ranges = self._source.ranges_of(slots)
        values: Sequence[Any] = range(column.buckets) if column.kind == "hash" else column.texts
        if column.kind not in ("text", "hash"):
            pieces = self._rows.values(slots, exact_dtype(ranges))
            found = tally(piece[piece == piece] for piece in pieces)[0]
            kind = bool if column.kind == "boolean" else float if ranges.fractional[0] else int
            values = [kind(value) for value in found.tolist()]
        return [*values, None] if with_missing and ranges.missing[0] else values

    def _one_hot(self, features: set[int]) -> set[int]:
        asked, source = self._preparation.one_hot, self._source
        if asked is False:
            return set()
        if asked is True:
            chosen = {at for at in features if source.columns[at].kind == "text"}
            ids = id_like(source, self._options)
            if names := [source.columns[at].name for at in sorted(chosen) if source.columns[at].name in ids]:
                raise DataError.of(
                    f"one_hot=True would give nearly every row a feature of its own: {listed(names)} "
                    "differs in most rows, like a name or an id",
                    where=source.name,
                    fix=f"drop={names!r}, or text={names!r} if they are categories",
                )
            return chosen
        chosen = set(find(asked, [column.name for column in source.columns], "one_hot", source.name))
        for at in chosen:
            if at not in features or source.columns[at].width > 1:
                name = shown(source.columns[at].name)
                found = f"one_hot= names {name}, which is not a feature with one value a row"
                raise DataError.of(
                    found, where=source.name, fix="take it out; labels become one-hot through model="
                )
        return chosen


def _checked_classes(classes: Sequence[Any]) -> list[Any]:
    plain = [value.item() if isinstance(value, np.generic) else value for value in classes]
    if (
        not plain
        or not all(isinstance(value, str | int | float) for value in plain)
        or len(set(plain)) < len(plain)
    ):
        raise DataError.of(
            f"classes=[{listed(plain)}] must name each class once, as text or a number",
            fix='classes="sorted"',
        )
    return plain


def _reshaped(outputs: Tree[Output], shape: Sequence[int]) -> Output:
    if not isinstance(outputs, Output):
        raise DataError.of("shape= describes one array, but x has several", fix="reshape them in transform=")
    size, known = math.prod(outputs.shape), math.prod(axis for axis in shape if axis != -1)
    full = tuple(size // max(known, 1) if axis == -1 else int(axis) for axis in shape)
    if math.prod(full) != size or min(full, default=1) < 1 or list(shape).count(-1) > 1:
        raise DataError.of(
            f"shape={tuple(shape)} holds {known} values, but a row has {size}",
            fix="give the shape of one row, without the batch axis; label= and drop= take out other columns",
        )
    return replace(outputs, shape=full)
