"""Which of the named arrays in an .npz or HDF5 file are x, and which are y."""

from typing import NamedTuple

from nextbatch.core.errors import DataError, Fix, listed, shown
from nextbatch.core.options import ReadOptions
from nextbatch.sources.arrays import ArraySource
from nextbatch.sources.roles import both_give_labels

_USUAL_MEMBERS = [(("x", "X"), ("y", "Y")), (("arr_0",), ("arr_1",))]


class Members(NamedTuple):
    features: list[str]
    labels: list[str]
    by_options: bool  # `features=`, `label=` and `drop=` name arrays of the file, and so no columns

    def others(self, members: list[str]) -> list[str]:
        """Those that options may name as they would a column. The usual x and y are columns already."""
        own = self.features + (["y"] if self.labels == ["y"] else [])
        return [name for name in members if name not in own]

    def note_in(self, source: ArraySource) -> None:
        source.options_name_columns = not self.by_options
        named = {"features": self.features, "labels": self.labels}
        source.inferred = {"arrays": named if self.by_options else {}}  # for `like=`


def choose_members(members: list[str], where: str, options: ReadOptions, has_y: bool) -> Members:
    """With a y from elsewhere, none of them are labels."""
    trained = options.trained.get("arrays")
    if trained and all(name in members for name in trained["features"]):
        chosen = Members(trained["features"], [name for name in trained["labels"] if name in members], True)
    else:
        chosen = _by_options_or_usual_names(members, where, options)
    if has_y and options.label and chosen.by_options:
        raise both_give_labels(where)
    return chosen._replace(labels=[]) if has_y else chosen


def lacks_member(name: str, where: str, first: str) -> DataError:
    cause = f"it has no array {shown(name)}, as {first} has"
    return DataError.of(cause, where=where, fix="save the same arrays in every file")


def _by_options_or_usual_names(members: list[str], where: str, options: ReadOptions) -> Members:
    asked = [] if options.follows_recipe else [*(options.features or ()), *options.label, *options.drop]
    by_options = any(isinstance(name, str) and (name in members or not name.isdigit()) for name in asked)
    labels: list[str] = []
    rest = [name for name in members if name not in options.weight]
    if by_options:
        if strangers := [name for name in asked if name not in members]:
            raise _unclear(f"it has no array {listed(strangers)}", members, where)
        labels = list(map(str, options.label))
        if options.features:
            return Members(list(map(str, options.features)), labels, by_options)
        rest = [name for name in rest if name not in asked]
    for x_names, y_names in _USUAL_MEMBERS:
        if usual := [name for name in x_names if name in rest]:
            if not options.label:
                labels = [name for name in y_names if name in rest][:1]
            return Members(usual[:1], labels, by_options)
    if len(rest) != 1:
        raise _unclear("it is not clear which array is x", members, where)
    return Members(rest, labels, by_options)


def _unclear(cause: str, members: list[str], where: str) -> DataError:
    x = next((name for name in members if name.lower().startswith("x")), members[0])
    y = next((name for name in members if name.lower() == f"y{x.lower()[1:]}"), members[-1])
    fix = Fix("name them: ", {"features": x} if y == x else {"features": x, "label": y}, quote="'")
    return DataError.of(f"{cause}; its arrays are {listed(members, 20)}", where=where, fix=fix)
