"""`scale=`, `scale_label=` and `missing=`: their values, and which columns each value is for."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from nextbatch.core.errors import DataError, Fix, listed, shown
from nextbatch.core.options import Reference, find
from nextbatch.core.schema import Schema
from nextbatch.core.trees import Array, Tree, leaves, rebuild
from nextbatch.sources.roles import ColumnGroup, Roles

ScaleStep: TypeAlias = Literal["standard", "minmax", "robust", "log1p"] | float
ColumnScale: TypeAlias = ScaleStep | Sequence[ScaleStep] | None
ColumnMissing: TypeAlias = Literal["mean", "median", "mode", "drop"] | float | None
Scale: TypeAlias = ColumnScale | Mapping[Reference, ColumnScale]
Missing: TypeAlias = ColumnMissing | Mapping[Reference, ColumnMissing]

_SCALES = ("standard", "minmax", "robust", "log1p")
_FILLS = ("mean", "median", "mode")


class Treatment(NamedTuple):
    """What is done to a column: its missing cells are filled or dropped, and it is then scaled in steps."""

    missing: ColumnMissing = None
    scale: tuple[ScaleStep, ...] = ()

    @property
    def fills(self) -> bool:
        return self.missing not in (None, "drop")

    @property
    def changes_values(self) -> bool:
        return self.fills or bool(self.scale)


@dataclass(frozen=True)
class Treatments:
    """Those of one array's columns."""

    usual: Treatment = field(default_factory=Treatment)
    by_name: Mapping[str, Treatment] = field(default_factory=dict)

    def of(self, name: str) -> Treatment:
        return self.by_name.get(name, self.usual)

    @property
    def all(self) -> list[Treatment]:
        return list(dict.fromkeys([self.usual, *self.by_name.values()]))

    @property
    def change_values(self) -> bool:
        return any(treatment.changes_values for treatment in self.all)

    def groups(self, columns: Schema) -> Iterator[tuple[Treatment, Array]]:
        """Each treatment that is in use, with the positions of its columns among these."""
        treatments, chosen = self.all, np.zeros(len(columns), np.int64)
        if self.by_name:
            chosen[:] = [treatments.index(self.of(name)) for name in columns.names]
        for number, treatment in enumerate(treatments):
            if len(positions := np.flatnonzero(chosen == number)):
                yield treatment, positions


def checked_scale(scale: Any, option: str) -> Scale:
    """As JSON would give it back."""
    if isinstance(scale, Mapping) and scale:
        return {_key(key, option): _checked_steps(steps, option) for key, steps in scale.items()}
    return _checked_steps(scale, option)


def checked_missing(missing: Any) -> Missing:
    if isinstance(missing, Mapping) and missing:
        return {_key(key, "missing"): _checked_fill(fill) for key, fill in missing.items()}
    return _checked_fill(missing)


def only_drops(missing: Missing) -> bool:
    """Whether it leaves rows out, and does nothing else."""
    return _ways(missing) == {"drop"}


def fills_any(missing: Missing) -> bool:
    return any(Treatment(way).fills for way in _ways(missing))


def _ways(missing: Missing) -> set[ColumnMissing]:
    return set(missing.values()) if isinstance(missing, Mapping) else {missing}


def also_dropping(missing: Missing, key: str) -> Missing:
    """For a fix: what was asked for, and the rows that lack this are left out."""
    if missing is None:
        return "drop"
    return {**(missing if isinstance(missing, Mapping) else {"x": missing}), key: "drop"}


def with_text_keys(value: Scale | Missing) -> Any:
    """For JSON, which would turn positions into text by itself."""
    return {str(key): own for key, own in value.items()} if isinstance(value, Mapping) else value


def assign(
    schema: Schema,
    roles: Roles,
    where: str,
    y_is_apart: bool,
    *,
    scale: Scale = None,
    scale_label: Scale = None,
    missing: Missing = None,
) -> tuple[Tree[Treatments], Tree[Treatments]]:
    """The treatments of each array of x, and of y. `y_is_apart` says that it came beside the columns of x."""
    columns = range(len(schema))
    labels = sum(len(group.positions) for group in leaves(roles.y)) if y_is_apart else 0
    x = _Side(schema, roles.x, "x", columns[: len(schema) - labels])
    y = _Side(schema, roles.y, "y", columns[-labels:])
    if scale_label is not None and roles.y is None:
        cause = "scale_label= has no effect, since the data has no labels"
        raise DataError.of(cause, fix=Fix("name them: ", {"label": ...}))
    x_scale = x.choices(scale, _resolved(scale, "scale", [x], where, others=y))
    y_scale = y.choices(scale_label, _resolved(scale_label, "scale_label", [y], where, others=x))
    named = _resolved(missing, "missing", [x, y], where)
    ways = {target.name: way for target, way in named.items()}
    for target, way in named.items():
        if Treatment(way).fills and not x.has(target):
            raise DataError.of(
                f"missing= would fill the label {shown(target.name)}, so a model would learn made-up values",
                where=where,
                fix=Fix({"missing": ways | {target.name: "drop"}}, " leaves out those rows"),
            )
    return x.treatments(x_scale, x.choices(missing, named)), y.treatments(y_scale, y.choices(missing, named))


def dropping(schema: Schema, groups: Tree[ColumnGroup], treatments: Tree[Treatments]) -> Array:
    """The positions of the columns in which a missing cell leaves the row out."""
    found = [np.empty(0, np.int64)]
    for group, own in zip(leaves(groups), leaves(treatments), strict=True):
        if any(treatment.missing == "drop" for treatment in own.all):
            positions = np.asarray(group.positions)
            for treatment, chosen in own.groups(schema.select(positions)):
                if treatment.missing == "drop":
                    found.append(positions[chosen])
    return np.concatenate(found)


class _Target(NamedTuple):
    """What a key stands for: a column, one array of x or y, or all of x or y."""

    what: Literal["column", "array", "side"]
    name: str


_Choice: TypeAlias = tuple[Any, dict[str, Any]]  # for an array, and for those of its columns that are named


class _Side:
    """The arrays of x, or those of y."""

    def __init__(
        self, schema: Schema, groups: Tree[ColumnGroup], name: Literal["x", "y"], counted: range
    ) -> None:
        self.schema, self.name, self._groups = schema, name, groups
        self.counted = counted  # the columns among which a key's position counts
        self.keys: list[str] = list(groups) if isinstance(groups, dict) else []

    def has(self, target: _Target) -> bool:
        if target.what == "column":
            return any(self._holds(group, target.name) for group in leaves(self._groups))
        return (
            target.name in self.keys
            if target.what == "array"
            else target.name == self.name and bool(self._groups)
        )

    def choices(self, value: Any, named: Mapping[_Target, Any]) -> list[_Choice]:
        """A column's own value goes before its array's, and that before the one for the whole side."""
        of_side = named.get(_Target("side", self.name)) if isinstance(value, Mapping) else value
        columns = {target.name: own for target, own in named.items() if target.what == "column"}
        choices = []
        for number, group in enumerate(leaves(self._groups)):
            usual = named.get(_Target("array", self.keys[number]), of_side) if self.keys else of_side
            choices.append((usual, {name: own for name, own in columns.items() if self._holds(group, name)}))
        return choices

    def treatments(self, scales: Sequence[_Choice], missings: Sequence[_Choice]) -> Tree[Treatments]:
        def treatment(missing: ColumnMissing, scale: Any) -> Treatment:
            steps = tuple(scale) if isinstance(scale, list) else () if scale is None else (scale,)
            return Treatment(missing if self.name == "x" or missing == "drop" else None, steps)

        def of_array(scale: _Choice, missing: _Choice) -> Treatments:
            (usual_scale, own_scale), (usual_missing, own_missing) = scale, missing
            by_name = {
                name: treatment(own_missing.get(name, usual_missing), own_scale.get(name, usual_scale))
                for name in own_scale | own_missing
            }
            return Treatments(treatment(usual_missing, usual_scale), by_name)

        return rebuild(self._groups, map(of_array, scales, missings))

    def columns_of(self, key: str) -> list[str]:
        return list(self.schema.select(leaves(self._groups)[self.keys.index(key)].positions).names)

    def _holds(self, group: ColumnGroup, name: str) -> bool:
        return self.schema.position(name) in group.positions


def _resolved(
    value: Any, option: str, sides: Sequence[_Side], where: str, others: _Side | None = None
) -> dict[_Target, Any]:
    """A dict's values by what their keys stand for. `others` is the side that another option is for."""
    if not isinstance(value, Mapping):
        return {}
    named = {}
    for key, own in value.items():
        target = _target_of(key, option, [*sides, *filter(None, [others])], where)
        if not any(side.has(target) for side in sides):
            cause, fix = (
                f"{option}= names {shown(target.name)}, which is neither a feature nor a label",
                "take it out",
            )
            if others is not None and others.has(target):
                role, meant = ("label", "scale_label") if others.name == "y" else ("feature", "scale")
                cause = f"{option}= names {shown(target.name)}, which is a {role}"
                rest = {other: way for other, way in value.items() if other != key}
                fix = Fix({option: rest or None, meant: {key: own}})
            raise DataError.of(cause, where=where, fix=fix)
        if target in named:
            raise DataError.of(f"{option}= names {shown(target.name)} twice", where=where, fix="keep one")
        named[target] = own
    return named


def _target_of(key: Reference, option: str, sides: Sequence[_Side], where: str) -> _Target:
    schema = sides[0].schema
    if isinstance(key, str):
        column = _Target("column", key)
        is_column = any(side.has(column) for side in sides)
        for side in sides:
            if key in side.keys:
                if is_column and side.columns_of(key) != [key]:
                    raise DataError.of(
                        f"{option}= names {shown(key)}, which is both a column and an array of {side.name}",
                        where=where,
                        fix="give the array another name",
                    )
                return column if is_column else _Target("array", key)
        if key in ("x", "y") and not is_column:
            return _Target("side", key)
    counted = sides[0].counted
    names = schema.names if isinstance(key, str) else schema.names[counted.start : counted.stop]
    (position,) = find([key], names, option, where)
    return _Target("column", names[position])


def _key(key: Any, option: str) -> Reference:
    if isinstance(key, bool) or not isinstance(key, str | numbers.Integral):
        cause = f"the keys of {option}= are single columns or inputs, not {shown(key)}"
        raise DataError.of(cause, fix="for several columns, dict.fromkeys(names, ...)")
    return str(key) if isinstance(key, str) else int(key)


def _checked_steps(scale: Any, option: str) -> ColumnScale:
    if scale is None:
        return None
    if not isinstance(scale, list | tuple) or not scale:
        return _checked_step(scale, option)
    steps = [_checked_step(step, option) for step in scale]
    if steps.count("log1p") > 1:
        raise DataError.of(f'{option}= has "log1p" twice', fix=Fix({option: ["log1p", "standard"]}))
    if sum(not isinstance(step, str) for step in steps) > 1:
        cause = f"{option}=[{listed(steps)}] would divide by each number in turn"
        raise DataError.of(cause, fix="for a divisor for each column, pass a dict: {0: 255, 1: 100}")
    return steps


def _checked_step(step: Any, option: str) -> ScaleStep:
    step = step.item() if isinstance(step, np.generic) else step
    if (isinstance(step, str) and step in _SCALES) or (_is_finite(step) and step != 0):
        return step  # type: ignore[no-any-return]
    words: list[Any] = [part for word in _SCALES for part in ({option: word}, ", ")]
    fix = Fix(*words, "or a divisor such as ", {option: 255})
    raise DataError.of(f"{option}={shown(step)} is not a way to scale", fix=fix)


def _checked_fill(missing: Any) -> ColumnMissing:
    missing = missing.item() if isinstance(missing, np.generic) else missing
    if missing is None or _is_finite(missing) or (isinstance(missing, str) and missing in (*_FILLS, "drop")):
        return missing  # type: ignore[no-any-return]
    words: list[Any] = [part for word in (*_FILLS, "drop") for part in ({"missing": word}, ", ")]
    fix = Fix(*words, "or a number such as ", {"missing": 0})
    raise DataError.of(f"missing={shown(missing)} is not a way to treat missing cells", fix=fix)


def _is_finite(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
