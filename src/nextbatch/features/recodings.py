"""From the categories that a source has to the codes that a recipe gives them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash

from nextbatch.cells import markers
from nextbatch.cells.categories import as_id, as_seen, may_have_look_alikes
from nextbatch.core.counting import as_slice
from nextbatch.core.ranges import FLOAT32_EXACT
from nextbatch.core.trees import Array
from nextbatch.features.recipe import ArrayRecipe

_NUMBER = re.compile(r"[+-]?(\d{1,15}\.?\d*|\.\d+)")
_DAY, _MIDNIGHT = re.compile(r"\d{4}-\d\d-\d\d"), " 00:00:00"


@dataclass(frozen=True, eq=False)
class Recoding:
    """From the values that a source gives for one column to the recipe's codes."""

    place: int  # among the array's slots
    values: Array | None  # sorted; None for 0, 1, 2, ..., as texts are numbered
    codes: Array
    unseen_code: int
    missing_code: float

    @cached_property
    def digest(self) -> bytes:
        arrays = [np.array([self.place, self.unseen_code, self.missing_code]), self.codes]
        if self.values is not None:
            arrays.append(self.values)
        return xxhash.xxh3_128_digest(b"".join(array.tobytes() for array in arrays))

    def __call__(self, values: Array) -> None:
        _put(values, self.place, self.codes_of(values[:, self.place]))

    def codes_of(self, given: Array) -> Array:
        if self.values is None:
            return np.asarray(self.codes[given.astype(np.intp)])
        otherwise = np.where(given == given, self.unseen_code, self.missing_code)
        if not len(self.values):
            return otherwise
        nearest = np.minimum(self.values.searchsorted(given), len(self.values) - 1)
        return np.where(self.values[nearest] == given, self.codes[nearest], otherwise)


class TextRecodings:
    """Those of an array's texts, as one table. A pass for each column would take several times as long."""

    def __init__(self, recodings: Sequence[Recoding]) -> None:
        self.digest = b"".join(recoding.digest for recoding in recodings)
        self._places = as_slice(np.array([recoding.place for recoding in recodings]))
        table = np.concatenate([np.append(recoding.codes, recoding.missing_code) for recoding in recodings])
        counts = np.array([len(recoding.codes) for recoding in recodings])
        dtype = (
            np.float32
            if len(table) < FLOAT32_EXACT and np.nanmax(table, initial=0) < FLOAT32_EXACT
            else np.float64
        )
        self._table, self._counts = table.astype(dtype), counts.astype(dtype)
        self._starts = ((counts + 1).cumsum() - counts - 1).astype(dtype)

    def __call__(self, values: Array) -> None:
        numbers = np.fmin(values[:, self._places], self._counts)  # which sends a missing cell to the last
        numbers += self._starts
        _put(values, self._places, self._table.take(numbers.astype(np.intp), mode="clip"))


def _put(values: Array, places: int | Array | slice, codes: Array) -> None:
    values[:, places] = codes if values.dtype.kind == "f" else np.nan_to_num(codes, nan=-1)


@dataclass(frozen=True)
class NullBucket:
    """For a hashed column whose nulls stand for a marker of training."""

    place: int
    bucket: int

    @property
    def digest(self) -> bytes:
        return repr(self).encode()

    def __call__(self, values: Array) -> None:
        values[np.isnan(values[:, self.place]), self.place] = self.bucket


class CodeFinder:
    """The codes that a recipe gives to the texts of one column."""

    def __init__(self, recipe: ArrayRecipe, name: str) -> None:
        self._recipe, self._name = recipe, name
        categories = recipe.categories[name]
        self.exact = {str(value): code for code, value in enumerate(categories) if value is not None}
        self._unseen = len(categories)

    def codes_of(self, texts: Sequence[str]) -> Array:
        """A marker that training did not have is a missing cell, if training settled what those are."""
        recipe, name, codes = self._recipe, self._name, self.find(texts)
        if recipe.knows_null(name):
            for marker, position in markers.among(texts).items():
                if codes[position] == self._unseen and marker not in recipe.nulls[name]:
                    codes[position] = recipe.code_of_missing(name)
        return codes

    def find(self, texts: Sequence[str]) -> Array:
        unseen = self._unseen
        found = np.array([self.exact.get(text, unseen) for text in texts], np.float64)
        strangers = np.flatnonzero(found == unseen).tolist()
        # A text that is no category as it stands finds one that is only spelt otherwise.
        if strangers and (self._alike is not self.exact or _may_have_other_spellings(texts)):
            for place in strangers:
                trimmed = texts[place].strip()
                found[place] = self._alike.get(trimmed, self._alike.get(_usual_spelling(trimmed), unseen))
        if strangers and self._by_value:
            for place in np.flatnonzero(found == unseen).tolist():
                text = as_id(texts[place].strip())
                found[place] = self._by_value.get(text.removesuffix(_MIDNIGHT), unseen)
        return found

    @cached_property
    def _by_value(self) -> dict[str, int]:
        """pandas and Excel make 7 of 007, and True of true. That finds its category, if only one fits."""
        codes: dict[str, int] = {}
        for name, code in self.exact.items():
            if value := _as_value(name):
                codes[value] = self._unseen if value in codes else code
        return codes

    @cached_property
    def _alike(self) -> dict[str, int]:
        if not _may_have_other_spellings(self.exact):
            return self.exact
        return {_usual_spelling(name): code for name, code in self.exact.items()} | self.exact


def _as_value(text: str) -> str | None:
    """How Python prints what a library reads it as. None if that needs no looking up."""
    if text.isdecimal():
        return (text.lstrip("0") or "0") if text[0] == "0" else None
    if _NUMBER.fullmatch(text):
        return as_id(repr(float(text)))
    if text in ("true", "TRUE", "false", "FALSE"):
        return text.capitalize()
    return text if _DAY.fullmatch(text) else None


def _usual_spelling(text: str) -> str:
    return as_id(as_seen(text.strip()))


def _may_have_other_spellings(texts: Iterable[str]) -> bool:
    """Most ids have no white space, point or accent, which is quick to see."""
    joined = "".join(texts)
    return "." in joined or joined.split(maxsplit=1) != [joined] or may_have_look_alikes(joined)
