"""Learns a recipe from a source: the codes, shape and dtype of each array of x and y."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from nextbatch.cells import markers
from nextbatch.core.counting import tally
from nextbatch.core.errors import DataError, Fix, listed, shown
from nextbatch.core.options import ReadOptions, Reference, find
from nextbatch.core.projection import exact_dtype, holds
from nextbatch.core.trees import Array, Tree, leaves, rebuild
from nextbatch.features.array_encoder import plain_number
from nextbatch.features.dtypes import Dtypes
from nextbatch.features.encoder import Encoder
from nextbatch.features.one_hot_labels import count_classes
from nextbatch.features.rare_categories import refuse_wide_one_hot
from nextbatch.features.recipe import ArrayRecipe, Padding
from nextbatch.features.sequence_encoder import rows_for
from nextbatch.features.serving import Recipe
from nextbatch.features.tags import all_tags, has_several, joined, refuse_multi_hot, refuse_other_than_text
from nextbatch.features.treatments import (
    Missing,
    Scale,
    Treatments,
    assign,
    dropping,
    fills_any,
    with_text_keys,
)
from nextbatch.features.value_checks import (
    check_labels,
    complete_rows,
    refuse_twin_classes,
    warn_of_twin_categories,
)
from nextbatch.features.weights import apart_from_weight, with_weights
from nextbatch.sources.data_kinds import open_source
from nextbatch.sources.roles import ColumnGroup
from nextbatch.sources.selection import Selection
from nextbatch.sources.sequences import forget_other_lengths, steps_of
from nextbatch.sources.source import Source

_CELL_OPTIONS = ("decimal", "thousands", "na_values", "dayfirst")
_FEWEST_IDS = 8  # fewer distinct texts than this say nothing, however short the table
# What a tokenizer gives beside its ids. Filled with the id of padding, a mask would not hide those steps.
_BESIDE_TOKEN_IDS = re.compile(r"(attention_|attn_|input_|\b)masks?\b|token_type_ids|segment_ids")
_LARGEST_FACTOR, _ABOUT_1 = 0.1, (0.25, 2)  # dark pictures reach a quarter, and 1/127.5 gives 2
_COLOUR_COUNTS = (3, 4)
_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class RecipeOptions:
    """The options of `load` that turn columns into features, checked."""

    classes: Sequence[Any] | Literal["sorted"] | None = None
    shape: Sequence[int] | None = None
    scale: Scale = None
    scale_label: Scale = None
    missing: Missing = None
    one_hot: bool | Sequence[Reference] = False
    min_count: int | None = None
    weight: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.classes, list | None) and str(self.classes) != "sorted":
            in_order = Fix("the labels in the order to number them: ", {"classes": ["no", "yes"]})
            fix = Fix({"classes": "sorted"}, ", or ", in_order)
            raise DataError.of(f"classes={shown(self.classes)} is not a list of classes", fix=fix)


def learn_recipe(given: Any, y: Any, options: ReadOptions, asked: RecipeOptions) -> Encoder:
    """The statistics are left for later, when it is known which rows train."""
    values_unchanged = asked.scale is None and not fills_any(asked.missing) and not options.feature_groups
    source = open_source(given, joined(y, options.tags), replace(options, values_unchanged=values_unchanged))
    roles = source.roles(options)
    _refuse_unused_hash(source, options)
    missing = apart_from_weight(asked.missing, asked.weight, source)
    of_x, of_y = assign(
        source.schema,
        roles,
        source.name,
        y is not None,
        scale=asked.scale,
        scale_label=asked.scale_label,
        missing=missing,
    )
    rows = Selection(source, options.resources)
    dropped = np.concatenate([dropping(source.schema, roles.x, of_x), dropping(source.schema, roles.y, of_y)])
    if len(dropped):
        rows = complete_rows(rows, dropped)
    rows, weights = with_weights(rows, asked.weight, asked.missing)
    forget_other_lengths(rows)
    _refuse_unused_padding(source, options)
    # Under min_count=, a text that few rows have gets no code of its own.
    learner = _Learner(rows, asked, options, _id_like(source, options) if asked.min_count is None else set())
    labels = learner.labels(roles.y, of_y)
    as_text = find(options.text, source.schema.names, "text", source.name) if options.text else []
    vouched_for = {source.schema[position].name for position in as_text}
    for array, group in zip(leaves(labels), leaves(roles.y), strict=True):
        are_an_array = group.array_shape is not None or array.padding is not None
        check_labels(rows_for(array, rows), array, are_an_array, asked.missing)
        if asked.classes is None:
            refuse_twin_classes(array, vouched_for, array is labels and len(array.columns) == 1)
    recipe = Recipe(
        x=learner.features(roles.x, of_x),
        y=labels,
        scale=with_text_keys(asked.scale),
        missing=with_text_keys(asked.missing),
        scale_label=with_text_keys(asked.scale_label),
        min_count=asked.min_count,
        class_count=_class_count(rows, labels) if asked.scale_label is None else None,
        unnamed_columns=source.schema.count_unnamed(),
        cell_options={name: getattr(options, name) for name in _CELL_OPTIONS},
        inferred=_inferred(source),
    )
    _refuse_a_factor(asked.scale, source, roles.x)
    for array in leaves(recipe.x):
        warn_of_twin_categories(array, vouched_for)
    return Encoder(
        rows,
        recipe,
        training=rows,
        has_labels=labels is not None,
        id_like=learner.id_like,
        changes=learner.dtypes.changes,
        weights=weights,
    )


class _Learner:
    """Makes each array's recipe from the rows that `load` kept."""

    def __init__(
        self, rows: Selection, asked: RecipeOptions, options: ReadOptions, id_like: set[str]
    ) -> None:
        self._rows, self._source, self._schema = rows, rows.source, rows.schema
        self._asked, self._options, self.id_like = asked, options, id_like
        self.dtypes = Dtypes(rows.source)

    def features(self, groups: Tree[ColumnGroup], treatments: Tree[Treatments]) -> Tree[ArrayRecipe]:
        one_hot = self._one_hot_columns(_positions(groups))
        pairs = zip(leaves(groups), leaves(treatments), strict=True)
        arrays = rebuild(groups, (self._feature_array(group, own, one_hot) for group, own in pairs))
        if self._asked.min_count is not None and not any(array.categories for array in leaves(arrays)):
            raise DataError.of(
                "min_count= has no effect, since no feature has categories",
                where=self._source.name,
                fix=Fix("leave it out; or read numbers that stand for categories as such: ", {"text": [...]}),
            )
        if isinstance(self._asked.scale, Mapping):
            for key, array in (
                arrays.items() if isinstance(arrays, dict) else [("x", one) for one in leaves(arrays)]
            ):
                _refuse_scaled_codes(array, "scale", is_named=key != "x" and key in self._asked.scale)
        return arrays if self._asked.shape is None else _reshaped(arrays, self._asked.shape)

    def labels(self, groups: Tree[ColumnGroup], treatments: Tree[Treatments]) -> Tree[ArrayRecipe]:
        if self._options.tags is not None:
            return self._tag_array(groups, treatments, self._options.tags)
        arrays = rebuild(groups, map(self._label_array, leaves(groups), leaves(treatments)))
        for array in leaves(arrays):
            _refuse_scaled_codes(array, "scale_label", is_named=True)
        has_one_label = isinstance(arrays, ArrayRecipe) and arrays.size == 1
        if self._asked.classes is not None and not has_one_label:
            has = "no labels" if arrays is None else "more than one label a row"
            cause = f"classes= numbers one column of labels, but the data has {has}"
            raise DataError.of(cause, fix=Fix({"label": -1}))
        return arrays

    def _feature_array(self, group: ColumnGroup, treatments: Treatments, one_hot: Array) -> ArrayRecipe:
        if steps := self._steps_in(group, "features"):
            return self._padded(steps._feature_array(steps._whole_step, treatments, one_hot[:0]), group)
        positions = np.asarray(group.positions)
        columns = self._schema.select(positions)
        is_one_hot = self._are_among(positions, one_hot)
        if repeated := [at for at, count in Counter(positions[is_one_hot].tolist()).items() if count > 1]:
            cause = f"features= names the one-hot column {shown(self._schema[repeated[0]].name)} twice"
            raise DataError.of(cause, where=self._source.name, fix="name it once")
        is_text = self._are_among(positions, self._schema.positions_of_kind("text"))
        categories = {}
        for position in positions[is_one_hot | is_text].tolist():
            name = self._schema[position].name
            with_missing = treatments.of(name).fills and treatments.of(name).missing != "mode"
            categories[name] = self._categories(position, with_missing)
        coded = [*categories, *(column.name for _, column in columns.single_columns() if column.buckets)]
        array = ArrayRecipe(
            columns,
            shape=(),
            dtype=_FLOAT32,
            categories=categories,
            one_hot=frozenset(self._schema[position].name for position in positions[is_one_hot].tolist()),
            array_shape=group.array_shape,
            nulls=self._nulls(positions, treatments),
            filled=dict.fromkeys(name for name in coded if treatments.of(name).fills),
            treatments=treatments,
        )
        if not array.size:
            cause = f"one_hot= leaves no feature, since {listed(columns.names)} holds no value"
            raise DataError.of(cause, where=self._source.name, fix="check the step that made the data")
        if self._asked.min_count is None:
            refuse_wide_one_hot(array, self._source.name)
        shape = (array.size,) if group.array_shape is None or array.one_hot else group.array_shape
        return replace(array, shape=shape, dtype=self.dtypes.of_features(group, array, is_one_hot))

    def _steps_in(self, group: ColumnGroup, option: str) -> "_Learner | None":
        """If the group is a ragged column, a learner for its steps."""
        positions = np.asarray(group.positions)
        is_ragged = self._are_among(positions, self._schema.positions_of_kind("sequence"))
        if not is_ragged.any():
            return None
        names = [self._schema[position].name for position in positions[is_ragged]]
        if len(positions) > 1:
            groups = {name: [name] for name in names}
            if not is_ragged.all():
                groups["rest"] = self._schema.select(positions[~is_ragged]).names
            raise DataError.of(
                f"the rows of {shown(names[0])} differ in length, so it cannot share an array with others",
                where=self._source.name,
                fix=Fix("give it an array of its own, ", {option: groups}, ", or ", {option: names[:1]}),
            )
        return _Learner(steps_of(self._rows, names[0]), self._asked, self._options, set())

    @property
    def _whole_step(self) -> ColumnGroup:
        return ColumnGroup([0], self._schema[0].shape)

    def _padded(self, step: ArrayRecipe, group: ColumnGroup, is_label: bool = False) -> ArrayRecipe:
        value, sequences = self._options.pad, self._schema[group.positions[0]].sequences
        assert value is not None
        assert sequences is not None
        is_one_of_several = len(self._schema.positions_of_kind("sequence")) > 1
        if not is_label and is_one_of_several and _BESIDE_TOKEN_IDS.search(step.columns[0].name):
            value = 0
        if not holds(step.dtype, value):
            cause = f"{shown(step.columns[0].name)} is {step.dtype}, which cannot hold pad={value}"
            raise DataError.of(cause, where=self._source.name, fix=Fix({"pad": 0}))
        return replace(step, padding=Padding(value, self._options.max_length, sequences.longest))

    def _are_among(self, positions: Array, chosen: Array) -> Array:
        """As `np.isin`, which would take a good part of the time to load a small table."""
        is_chosen = np.zeros(len(self._schema), bool)
        is_chosen[chosen] = True
        return is_chosen[positions]

    def _tag_array(
        self, groups: Tree[ColumnGroup], treatments: Tree[Treatments], separator: str
    ) -> ArrayRecipe:
        if not isinstance(groups, ColumnGroup) or len(groups.positions) != 1:
            has = "no labels" if groups is None else "several"
            raise DataError.of(
                f"tags= cuts up one column of labels, but the data has {has}", fix=Fix({"label": -1})
            )
        assert isinstance(treatments, Treatments)
        columns, where = self._schema.select(groups.positions), self._source.name
        name, texts, classes = columns[0].name, columns[0].texts, self._asked.classes
        refuse_other_than_text(columns[0], separator, where)
        if not isinstance(classes, list) and not any(has_several(text, separator) for text in texts):
            raise DataError.of(
                f"no label has {shown(separator)} in it; they are {listed(texts)}",
                where=where,
                fix="give tags= the mark between them; or leave it out, if each row has one class",
            )
        refuse_multi_hot(texts, separator, where)
        tags = _checked_classes(classes) if isinstance(classes, list) else all_tags(texts, separator)
        array = ArrayRecipe(
            columns,
            (len(tags),),
            _FLOAT32,
            {name: tags},
            frozenset([name]),
            tags=separator,
            treatments=treatments,
        )
        _refuse_scaled_codes(array, "scale_label", is_named=True)
        return array

    def _label_array(self, group: ColumnGroup, treatments: Treatments) -> ArrayRecipe:
        if steps := self._steps_in(group, "label"):
            return self._padded(steps._label_array(steps._whole_step, treatments), group, is_label=True)
        columns = self._schema.select(group.positions)
        first, classes, is_one_value = columns[0], self._asked.classes, columns.slot_count == 1
        categories: dict[str, Sequence[Any]] = {
            column.name: column.categories for _, column in columns.single_columns() if column.kind == "text"
        }
        if is_one_value and classes is not None:
            if isinstance(classes, str):
                classes = categories.get(first.name) or self._categories(
                    group.positions[0], with_missing=False
                )
            categories = {first.name: _checked_classes(classes)}
        elif is_one_value and first.kind == "boolean" and group.array_shape is None:
            categories = {first.name: [False, True]}
        shape = group.array_shape
        if shape is None:
            shape = () if is_one_value else (columns.slot_count,)
        nulls = self._nulls(np.asarray(group.positions), treatments)
        array = ArrayRecipe(columns, shape, _FLOAT32, categories, nulls=nulls, treatments=treatments)
        return replace(array, dtype=self.dtypes.of_labels(group, array))

    def _nulls(self, positions: Array, treatments: Treatments) -> dict[str, list[str | None]]:
        of_text = np.concatenate([self._schema.positions_of_kind(kind) for kind in ("text", "hash")])
        nulls = {}
        for position in positions[self._are_among(positions, of_text)].tolist():
            column = self._schema[position]
            found: list[str | None] = [*markers.among(column.texts), *column.markers]
            has_gaps = self._source.ranges(self._schema.slots([position])).missing[0] > 0
            if has_gaps and treatments.of(column.name).missing == "drop":
                continue  # the model has seen no null, so a null stays one
            if has_gaps:
                found.append(None)
            if found:
                nulls[column.name] = found
        return nulls

    def _categories(self, position: int, with_missing: bool) -> Sequence[Any]:
        column, slots = self._schema[position], self._schema.slots([position])
        ranges = self._source.ranges(slots)
        values: Sequence[Any]
        if column.kind == "text":
            values = column.texts
        elif column.kind == "hash":
            values = range(column.buckets)
        else:
            distinct, _ = tally(
                piece[piece == piece] for piece in self._rows.values(slots, exact_dtype(ranges))
            )
            number = float if ranges.fractional[0] else int
            values = list(map(bool if column.kind == "boolean" else number, distinct.tolist()))
        return [*values, None] if with_missing and ranges.missing[0] else values

    def _one_hot_columns(self, features: Array) -> Array:
        asked, where = self._asked.one_hot, self._source.name
        if asked is False:
            return np.empty(0, np.int64)
        if asked is True:
            chosen = np.intersect1d(features, self._schema.positions_of_kind("text"))
            names = [self._schema[position].name for position in chosen]
            if not names:
                raise self._nothing_to_one_hot()
            if ids := [name for name in names if name in self.id_like]:
                raise DataError.of(
                    f"one_hot=True would give nearly every row a feature of its own: {listed(ids)} "
                    "differs in most rows, like a name or an id",
                    where=where,
                    fix=Fix({"drop": ids}, ", or ", {"text": ids}, " if they are categories"),
                )
            return chosen
        chosen = np.array(find(asked, self._schema.names, "one_hot", where), np.int64)
        for position, is_feature in zip(chosen, np.isin(chosen, features), strict=True):
            column = self._schema[position]
            if not is_feature or column.width > 1 or column.kind == "sequence":
                cause = f"one_hot= names {shown(column.name)}, which is not a feature with one value a row"
                raise DataError.of(
                    cause, where=where, fix="take it out; labels become one-hot through model="
                )
        return chosen

    def _nothing_to_one_hot(self) -> DataError:
        for_numbers = Fix({"one_hot": [...]}, " names columns whose numbers are categories")
        fix = Fix("leave it out; labels become one-hot through batches(..., model=), and ", for_numbers)
        return DataError.of(
            "one_hot=True encodes the text among the features, and they have none",
            where=self._source.name,
            fix=fix,
        )


def _refuse_scaled_codes(array: ArrayRecipe, option: str, is_named: bool) -> None:
    """`is_named` says that scaling was asked for this very array, and not for all there are."""
    coded = [array.columns[position].name for position in array.coded_columns]
    usual, by_name = array.treatments.usual, array.treatments.by_name
    named = [name for name in coded if name in by_name and by_name[name].scale not in ((), usual.scale)]
    if named or (is_named and usual.scale and len(coded) == len(array.columns)):
        raise DataError.of(
            f"{option}= is for {listed(named or coded)}, but codes and classes are never scaled",
            fix="leave it out; a dict from column to way scales only the columns that it names",
        )


def _positions(groups: Tree[ColumnGroup]) -> Array:
    return np.concatenate([np.empty(0, np.int64), *(group.positions for group in leaves(groups))])


def _class_count(rows: Selection, labels: Tree[ArrayRecipe]) -> int | None:
    if len(leaves(labels)) != 1:
        return None
    (array,) = leaves(labels)
    source = rows_for(array, rows).source
    return count_classes(source, source.schema.slots(source.schema.positions(array.columns)))


def _refuse_a_factor(scale: Scale, source: Source, x: Tree[ColumnGroup]) -> None:
    """Keras's `rescale=1/255` multiplies. It is meant if multiplying would bring the values to about 1."""
    if not isinstance(scale, float) or not 0 < scale <= _LARGEST_FACTOR:
        return
    largest = source.ranges(source.schema.slots(_positions(x))).largest.max()
    if _ABOUT_1[0] <= largest * scale <= _ABOUT_1[1]:
        raise DataError.of(
            f"scale= divides, so {scale:.3g} would turn the value {largest:g} into {largest / scale:g}",
            fix=Fix({"scale": plain_number(round(1 / scale, 6))}),
        )


def _refuse_unused_padding(source: Source, options: ReadOptions) -> None:
    if options.pad is None and options.max_length is not None:
        raise DataError.of("max_length= cuts the rows that pad= fills up", fix=Fix({"pad": 0}, " as well"))
    if options.pad is not None and not len(source.schema.positions_of_kind("sequence")):
        raise DataError.of(
            "pad= has no effect, since no row is a list whose length could differ",
            where=source.name,
            fix="leave it out; or pass rows that are not padded yet, as a list of lists",
        )


def _refuse_unused_hash(source: Source, options: ReadOptions) -> None:
    for position in find(options.hash, source.schema.names, "hash", source.name) if options.hash else ():
        column = source.schema[position]
        if column.kind == "unread":
            cause = f"hash= names {shown(column.name)}, which is left out"
            fix = "take it out of hash=; or, to use its buckets, let features= and drop= keep it"
            raise DataError.of(cause, where=source.name, fix=fix)


def _id_like(source: Source, options: ReadOptions) -> set[str]:
    """The text columns that differ in most rows, unless the user asked for their codes."""
    many = max(_FEWEST_IDS, len(source) // 2 + 1)
    columns = source.schema.single_columns()
    suspects = {position: column.name for position, column in columns if len(column.texts) >= many}
    if not suspects:
        return set()
    asked = options.forced(source.schema.names, source.name)
    return {name for position, name in suspects.items() if position not in asked}


def _checked_classes(classes: Sequence[Any]) -> list[Any]:
    plain = [value.item() if isinstance(value, np.generic) else value for value in classes]
    are_names = all(isinstance(value, str | int | float) for value in plain)
    if not plain or not are_names or len(set(plain)) < len(plain):
        cause = f"classes=[{listed(plain)}] must name each class once, as text or a number"
        raise DataError.of(cause, fix=Fix({"classes": "sorted"}))
    return plain


def _reshaped(x: Tree[ArrayRecipe], shape: Sequence[int]) -> ArrayRecipe:
    if not isinstance(x, ArrayRecipe):
        raise DataError.of("shape= describes one array, but x has several", fix="reshape them in transform=")
    if x.padding is not None:
        cause = "shape= fixes the size of a row, but these differ in length"
        raise DataError.of(cause, fix="leave it out; model= pads the rows to a length that the model fixes")
    known = math.prod(axis for axis in shape if axis != -1)
    full = tuple(x.size // max(known, 1) if axis == -1 else int(axis) for axis in shape)
    if math.prod(full) != x.size or min(full, default=1) < 1 or list(shape).count(-1) > 1:
        raise DataError.of(
            f"shape={tuple(shape)} holds {known} values, but a row has {x.size}",
            fix="give the shape of one row, without the batch axis; label= and drop= take out other columns",
        )
    own = x.array_shape or ()
    if _moves_colours(own, full) or _moves_colours(full, own):
        raise DataError.of(
            f"shape={full} has the colours of a row, {own}, at the other end, and would jumble the pixels",
            fix="move them yourself, as np.moveaxis(x, -1, 1) does; or leave that to model=",
        )
    return replace(x, shape=full)


def _moves_colours(last: tuple[int, ...], first: tuple[int, ...]) -> bool:
    return len(last) == 3 and last[2] in _COLOUR_COUNTS and last != first == (last[2], *last[:2])


def _inferred(source: Source) -> dict[str, Any]:
    hashed = map(source.schema.__getitem__, source.schema.positions_of_kind("hash").tolist())
    widths = {column.name: column.id_width for column in hashed if column.id_width}
    return dict(source.inferred) | ({"id_widths": widths} if widths else {})
