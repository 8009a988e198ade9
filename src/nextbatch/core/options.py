"""The options that decide how a source is read, and which of its columns are."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from nextbatch.core.errors import ColumnPositionError, DataError, Fix, listed, nearest, shown
from nextbatch.core.resources import Resources
from nextbatch.core.schema import Kind

Reference: TypeAlias = str | int  # a column's name or position

ROW_ID_NAMES = ("#", "Unnamed: 0", "")
# How pandas stores an index without a name. Polars knows nothing of that, and passes it on as a column.
INDEX_NAMES = frozenset(f"__index_level_{level}__" for level in range(8))


class IntegerName(str):
    """The name of a column that pandas knows by that integer, as in `frame[1]`, wherever it stands."""


@dataclass(frozen=True)
class ReadOptions:
    label: Sequence[Reference] = ()
    features: Sequence[Reference] | None = None
    drop: Sequence[Reference] = ()
    weight: Sequence[Reference] = ()  # the column of weights, which is read as a dropped one is
    tags: str | None = None  # what separates them in the label, which is then text
    # The columns of each array, where `label=` or `features=` was a dict.
    label_groups: Mapping[str, Sequence[Reference]] | None = None
    feature_groups: Mapping[str, Sequence[Reference]] | None = None
    # Columns that a wrapper puts after the source's own, unless it has them. Options may name them too.
    added_columns: Sequence[str] = ()
    optional: Sequence[str] = ()  # read like labels, if the source has them
    text: Sequence[Reference] = ()
    hash: Mapping[Reference, int] = field(default_factory=dict)
    kinds: Mapping[str, Kind] = field(default_factory=dict)  # settled already: infer nothing for these
    lenient: bool = False  # a column that is neither clean numbers, booleans nor dates is text, not an error
    sep: str | None = None
    header: int | bool | Literal["infer"] | None = "infer"
    skiprows: int | Sequence[int] = 0  # how many lines, or which
    skipfooter: int | None = None  # lines; 0 also says that a row which looks like totals is a row
    quotechar: str | None = "infer"  # None for no quoting
    escapechar: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    na_values: Sequence[str] = ()  # beside the usual markers
    dayfirst: bool | None = None
    read: Callable[[Any], Any] | None = None  # the user's own way from an item to a sample
    shape: Sequence[int] | None = None  # of one row of x; pictures are resized to it
    pad: float | None = None  # ragged rows are refused without it
    max_length: int | None = None
    classes: Sequence[Any] | Literal["sorted"] | None = None  # for a source that cannot look at all labels
    # From a recipe: what reading its data inferred, for where this data leaves it open.
    trained: Mapping[str, Any] = field(default_factory=dict)
    null_markers: Mapping[str, Sequence[str]] = field(default_factory=dict)  # missing in a hashed column
    known_letters: str = ""  # those beyond ASCII in its categories
    first_release: bool = False  # its codes and buckets were given by the rules of release 0.1.0
    values_unchanged: bool = False  # batches are likely to take the columns as they are read
    resources: Resources = field(default_factory=Resources)

    @property
    def chooses_columns(self) -> bool:
        return bool(self.label or self.drop or self.weight) or self.features is not None

    @property
    def follows_recipe(self) -> bool:
        """Whether `like=` has filled in the options for the columns."""
        return bool(self.kinds)

    def for_column(self, names: Sequence[str], position: int, as_text: bool) -> "ReadOptions":
        """For reading just one column, whatever it holds."""
        name = names[position]
        as_text = as_text or position in find(self.text, self.with_added(names), "text", "")
        return replace(
            self,
            features=[name],
            text=[name] if as_text else [],
            label=(),
            drop=(),
            weight=(),
            tags=None,
            optional=(),
            hash={},
            kinds={},
            lenient=True,
            values_unchanged=False,
        )

    def with_added(self, names: Sequence[str]) -> Sequence[str]:
        added = [name for name in self.added_columns if name not in names]
        return [*names, *added] if added else names

    def roles(self, names: Sequence[str], where: str) -> tuple[list[int], list[int]]:
        """The positions of the features and of the labels among a source's column names."""
        features, labels = self._all_roles(self.with_added(names), where)
        if not self.added_columns:
            return features, labels
        features = [position for position in features if position < len(names)]
        labels = [position for position in labels if position < len(names)]
        return features or labels or [0], labels  # a source has to read some column

    def _all_roles(self, names: Sequence[str], where: str) -> tuple[list[int], list[int]]:
        if self.follows_recipe:
            _require(self.features or (), names, where)
        labels = find(self.label, names, "label", where)
        labels += find([name for name in self.optional if name in names], names, "label", where)
        dropped = set(find(self.drop, names, "drop", where))
        weight = find(self.weight, names, "weight", where)
        if self.features is None:
            row_id = {0} if len(names) > 1 and names[0] in ROW_ID_NAMES else set()
            index = {names.index(name) for name in INDEX_NAMES.intersection(names)}
            left_out = dropped | row_id | index | {*labels, *weight}
            features = [position for position in range(len(names)) if position not in left_out]
        else:
            features = [at for at in find(self.features, names, "features", where) if at not in dropped]
        if both := [names[position] for position in labels if position in dropped]:
            raise DataError.of(
                f"{listed(both)} is in both label= and drop=", where=where, fix="take it out of drop="
            )
        if not features:
            raise DataError.of(
                f"no column is left as a feature; the columns are {listed(names) or 'none'}",
                where=where,
                fix="check label=, features= and drop=",
            )
        return features, labels

    def used(self, names: Sequence[str], where: str) -> list[int]:
        """The positions of the columns to read, in order. All others are unread, and are not checked."""
        features, labels = self.roles(names, where)
        return sorted({*features, *labels})

    def forced(self, names: Sequence[str], where: str) -> dict[int, tuple[Kind, int]]:
        """The kind, and the number of buckets, of each column whose kind is not to be inferred."""
        names = self.with_added(names)
        forced: dict[int, tuple[Kind, int]] = {
            at: (self.kinds[name], 0) for at, name in enumerate(names) if name in self.kinds
        }
        forced |= dict.fromkeys(find(self.text, names, "text", where), ("text", 0))
        if self.tags is not None:
            forced |= dict.fromkeys(find(self.label, names, "label", where), ("text", 0))
        hashed = zip(find(self.hash, names, "hash", where), self.hash.values(), strict=True)
        return forced | {at: ("hash", buckets) for at, buckets in hashed}

    def match(self, names: Sequence[str], first: str, others: Sequence[str], other: str) -> list[int]:
        """Where each used column of the file `first` is among the columns of a further file."""
        wanted = [names[position] for position in self.used(names, first)]
        if list(others) == list(names):
            return self.used(names, first)
        known = {*names, *ROW_ID_NAMES, *INDEX_NAMES}
        extra = [name for name in others if name not in known] if self.features is None else []
        present = {name: position for position, name in enumerate(others)}
        absent = [name for name in wanted if name not in present]
        if not absent and not extra:
            return [present[name] for name in wanted]
        differences = []
        if absent:
            differences.append(f"lacks {listed(absent)}")
        if extra:
            differences.append(f"adds {listed(extra)}")
        fix = Fix("give the files the same header")
        features, _ = self.roles(names, first)
        if shared := [names[position] for position in features if names[position] in present]:
            fix = Fix(fix, ", or name shared columns: ", {"features": shared if len(shared) <= 8 else [...]})
        cause = f"its columns differ from those of {first}: it {' and '.join(differences)}"
        raise DataError.of(cause, where=other, fix=fix)


def _require(needed: Iterable[Reference], names: Sequence[str], where: str) -> None:
    present = set(names)
    if absent := [str(name) for name in needed if name not in present and str(name).strip() not in present]:
        close = nearest(absent[0], names)
        raise DataError.of(
            f"the recipe needs {listed(absent)}, but the columns are {listed(names, 20)}",
            where=where,
            fix=f"rename {close[0]!r} to {absent[0]!r}"
            if close
            else "give it the columns that the training data had",
        )


def find(references: Iterable[Reference], names: Sequence[str], option: str, where: str) -> list[int]:
    """The position of each column that `option` names."""
    references = list(references)
    by_name = {name: position for position, name in enumerate(names)} if references else {}
    positions = []
    for reference in references:
        if isinstance(reference, int) and -len(names) <= reference < len(names):
            _refuse_name_or_position(reference, names, by_name.get(str(reference)), option, where)
            positions.append(reference % len(names))
        elif isinstance(reference, int):
            cause = f"{option}= names column {reference}, but the positions are 0 to {len(names) - 1}"
            error = ColumnPositionError.of(cause, where=where, fix=Fix({option: -1}, " is the last column"))
            error.option, error.position = option, reference
            raise error
        elif reference in by_name:
            positions.append(by_name[reference])
        elif reference.strip() in by_name:
            positions.append(by_name[reference.strip()])
        else:
            close = nearest(reference, names)
            known = (
                f"the nearest names are {listed(close)}" if close else f"the columns are {listed(names, 20)}"
            )
            raise DataError.of(
                f"{option}= names {shown(reference)}, which is not a column; {known}",
                where=where,
                fix=f"write {close[0]!r}" if close else "use one of those names, or a position",
            )
    return positions


def _refuse_name_or_position(
    number: int, names: Sequence[str], named: int | None, option: str, where: str
) -> None:
    if named is not None and named != number % len(names) and isinstance(names[named], IntegerName):
        raise DataError.of(
            f"{option}= has {number}, which is the name of one column and the position of another",
            where=where,
            fix=f"write the name as text: '{number}'; or {names[number]!r} for the one in that position",
        )


def whole_number(value: Any, what: str, least: int | None = None) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or (least is not None and value < least)
    ):
        bound = "" if least is None else f" of at least {least}"
        raise DataError.of(f"{what} must be a whole number{bound}, not {shown(value)}")
    return int(value)
