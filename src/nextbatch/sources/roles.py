"""Which columns of a source make the arrays of x, and which those of y."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nextbatch.core.errors import DataError, listed
from nextbatch.core.options import ReadOptions, Reference, find
from nextbatch.core.trees import Array, Tree


@dataclass(frozen=True)
class ColumnGroup:
    """The columns of one array of x or y."""

    positions: Sequence[int] | Array
    array_shape: tuple[int, ...] | None = None  # of a row, if it is delivered in the form that it came in


class Roles(NamedTuple):
    x: Tree[ColumnGroup]
    y: Tree[ColumnGroup]


def roles_by_name(
    names: Sequence[str], options: ReadOptions, where: str, y: Tree[ColumnGroup] = None
) -> Roles:
    """As `features=`, `label=` and `drop=` say. `y` is for labels that came beside these columns."""
    if y is not None and options.label:
        raise both_give_labels(where)
    features, labels = options.roles(names, where)

    def grouped(
        positions: list[int], groups: Mapping[str, Sequence[Reference]] | None, option: str
    ) -> Tree[ColumnGroup]:
        if not groups:
            return ColumnGroup(positions)
        chosen = set(positions)
        members = {
            key: [position for position in find(group, names, option, where) if position in chosen]
            for key, group in groups.items()
        }
        if empty := [key for key, group in members.items() if not group]:
            cause = f"{option}= gives {listed(empty)} no columns"
            raise DataError.of(cause, fix="name some, or leave it out")
        return {key: ColumnGroup(group) for key, group in members.items()}

    if labels:
        y = grouped(labels, options.label_groups, "label")
    return Roles(grouped(features, options.feature_groups, "features"), y)


def both_give_labels(where: str) -> DataError:
    return DataError.of("both y and label= give the labels", where=where, fix="pass only one of them")
