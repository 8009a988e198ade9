"""Which of the named arrays in an .npz or HDF5 file are x, and which are y."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from nextbatch.core.errors import DataError, Fix, listed, shown
from nextbatch.core.options import ReadOptions, Reference
from nextbatch.sources.arrays import ArraySource
from nextbatch.sources.roles import both_give_labels

_USUAL_MEMBERS = [(("x", "X"), ("y", "Y")), (("arr_0",), ("arr_1",))]

Names: TypeAlias = list[str] | dict[str, str]  # a dict has the keys that x or y is to have


class Members(NamedTuple):
    features: Names
    labels: Names
    by_options: bool  # `features=`, `label=` and `drop=` name arrays of the file, and so no columns
    has_y: bool = False  # from elsewhere

    @property
    def first(self) -> str:
        return _members_in(self.features)[0]

    def others(self, members: list[str]) -> list[str]:
        """Those that options may name as they would a column. The usual x and y are columns already."""
        own = _members_in(self.features) + (["y"] if self.has_y or self.labels == ["y"] else [])
        return [name for name in members if name not in own]

    def note_in(self, source: ArraySource) -> None:
        source.options_name_columns = not self.by_options
        named = {"features": self.features, "labels": self.labels}
        source.inferred = {"arrays": named if self.by_options else {}}  # for `like=`


def choose_members(members: list[str], where: str, options: ReadOptions, has_y: bool) -> Members:
    """With a y from elsewhere, none of them are labels."""
    trained = options.trained.get("arrays")
    if trained and set(members).issuperset(_members_in(trained["features"])):
        features, labels = trained["features"], trained["labels"]
        if not labels or not set(members).issuperset(_members_in(labels)):
            labels = _usual_labels(_members_in(features)[0], members)
        chosen = Members(features, labels, True)
    else:
        chosen = _by_options_or_usual_names(members, where, options)
    if has_y and options.label and chosen.by_options:
        raise both_give_labels(where)
    return chosen._replace(labels=[], has_y=True) if has_y else chosen


def arrays_of(names: Names, array: Callable[[str], Any]) -> Any:
    """One array, or a dict of them."""
    if isinstance(names, dict):
        return {key: array(name) for key, name in names.items()}
    return array(names[0]) if len(names) == 1 else {name: array(name) for name in names}


def _members_in(names: Names) -> list[str]:
    return list(names.values() if isinstance(names, dict) else names)


def _as_named(
    names: Sequence[Reference], groups: Mapping[str, Sequence[Reference]] | None, option: str
) -> Names:
    if not groups:
        return list(map(str, names))
    if several := [key for key, group in groups.items() if len(group) != 1]:
        raise DataError.of(
            f"{option}= has to give {listed(several)} one array", fix="give each a key of its own"
        )
    return {key: str(name) for key, (name,) in groups.items()}


def lacks_member(name: str, where: str, first: str) -> DataError:
    cause = f"it has no array {shown(name)}, as {first} has"
    return DataError.of(cause, where=where, fix="save the same arrays in every file")


def _by_options_or_usual_names(members: list[str], where: str, options: ReadOptions) -> Members:
    asked = [] if options.follows_recipe else [*(options.features or ()), *options.label, *options.drop]
    by_options = any(isinstance(name, str) and (name in members or not name.isdigit()) for name in asked)
    labels: Names = []
    rest = [name for name in members if name not in options.weight]
    if by_options:
        if strangers := [name for name in asked if name not in members]:
            raise _unclear(f"it has no array {listed(strangers)}", members, where)
        labels = _as_named(options.label, options.label_groups, "label")
        if options.features:
            return Members(
                _as_named(options.features, options.feature_groups, "features"), labels, by_options
            )
        rest = [name for name in rest if name not in asked]
    for x_names, _ in _USUAL_MEMBERS:
        if usual := [name for name in x_names if name in rest]:
            if not options.label:
                labels = _usual_labels(usual[0], rest)
            return Members(usual[:1], labels, by_options)
    if len(rest) != 1:
        raise _unclear("it is not clear which array is x", members, where)
    return Members(rest, labels, by_options)


def _usual_labels(x: str, members: list[str]) -> list[str]:
    return [y for x_names, y_names in _USUAL_MEMBERS if x in x_names for y in y_names if y in members][:1]


def _unclear(cause: str, members: list[str], where: str) -> DataError:
    x = next((name for name in members if name.lower().startswith("x")), members[0])
    y = next((name for name in members if name.lower() == f"y{x.lower()[1:]}"), members[-1])
    fix = Fix("name them: ", {"features": x} if y == x else {"features": x, "label": y}, quote="'")
    return DataError.of(f"{cause}; its arrays are {listed(members, 20)}", where=where, fix=fix)
