"""The options of `load` that turn columns into features, checked."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import Reference

Scale: TypeAlias = Literal["standard", "minmax"] | float | None
Missing: TypeAlias = Literal["mean", "drop"] | float | None


@dataclass(frozen=True)
class Preparation:
    feature_groups: Mapping[str, Sequence[Reference]] | None = None
    label_groups: Mapping[str, Sequence[Reference]] | None = None
    classes: Sequence[Any] | Literal["sorted"] | None = None
    shape: Sequence[int] | None = None
    scale: Scale = None
    missing: Missing = None
    one_hot: bool | Sequence[Reference] = False

    def __post_init__(self) -> None:
        if not _is_among(self.scale, "standard", "minmax") and not (_is_finite(self.scale) and self.scale):
            fix = 'scale="standard", scale="minmax", or a divisor such as scale=255'
            raise DataError.of(f"scale={shown(self.scale)} is not a way to scale", fix=fix)
        if not _is_among(self.missing, "mean", "drop") and not _is_finite(self.missing):
            fix = 'missing="mean", missing="drop", or a number such as missing=0'
            raise DataError.of(f"missing={shown(self.missing)} is not a way to treat missing cells", fix=fix)
        if not _is_among(self.classes, "sorted") and not isinstance(self.classes, list):
            fix = 'classes="sorted", or the labels in the order to number them: classes=["no", "yes"]'
            raise DataError.of(f"classes={shown(self.classes)} is not a list of classes", fix=fix)

    @property
    def fills(self) -> bool:
        return is_filling(self.missing)


def is_filling(missing: Missing) -> bool:
    return missing not in (None, "drop")


def _is_among(value: object, *words: str) -> bool:
    return value is None or (isinstance(value, str) and value in words)


def _is_finite(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
