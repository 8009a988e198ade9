"""`tags=`: a label that holds several tags becomes a row with a 1 for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nextbatch.cells.categories import as_seen
from nextbatch.cells.ragged_lists import printed_items
from nextbatch.core.counting import expand
from nextbatch.core.errors import DataError, shown
from nextbatch.core.schema import Column
from nextbatch.core.trees import Array


def tags_in(text: str, separator: str) -> list[str]:
    """Spaces round a tag do not count. A table saves a list of tags as Python prints it."""
    text = as_seen(text)
    tags = printed_items(text, may_be_bare=separator == ",")
    return list(filter(None, map(str.strip, text.split(separator) if tags is None else tags)))


def has_several(text: str, separator: str) -> bool:
    """Whether it is written as several tags are."""
    return separator in text or printed_items(text, may_be_bare=False) is not None


def joined(y: Any, separator: str | None) -> Any:
    """A list with a list of tags for each row becomes one text a row."""
    if (
        separator is None
        or not isinstance(y, list)
        or not all(isinstance(tags, list | tuple | set) for tags in y)
    ):
        return y
    for row, tags in enumerate(y):
        if cut := [tag for tag in map(str, tags) if separator in tag]:
            cause = f"the tag {shown(cut[0])} has the {shown(separator)} of tags= in it"
            raise DataError.of(cause, where=f"row {row}", fix="give tags= a mark that no tag has")
    # A row without tags is not a missing one.
    return [separator.join(sorted(map(str, tags))) or separator for tags in y]


def refuse_other_than_text(label: Column, separator: str, where: str) -> None:
    if label.kind != "text" or label.width != 1:
        cause = f"tags= cuts up texts, but the label {shown(label.name)} is not one text a row"
        fix = f"give each row a list of its tags, or one text such as {shown(f'a{separator}b')}"
        raise DataError.of(cause, where=where, fix=fix)


def refuse_multi_hot(texts: Sequence[str], separator: str, where: str) -> None:
    lengths = set()
    for text in texts:
        tags = tags_in(text, separator)
        lengths.add(len(tags))
        if len(lengths) > 1 or len(tags) < 2 or not set(tags) <= {"0", "1"}:
            return
    raise DataError.of("each label has a 0 or 1 for each tag already", where=where, fix="leave out tags=")


def all_tags(texts: Sequence[str], separator: str) -> list[str]:
    """Sorted; as numbers if all are, so that tag 10 is column 10."""
    tags = sorted({tag for text in texts for tag in tags_in(text, separator)})
    return sorted(tags, key=int) if all(map(str.isdecimal, tags)) else tags


class MultiHot:
    """From the numbers of a column's texts to rows of zeros and ones. A missing cell has no tags."""

    def __init__(self, texts: Sequence[str], separator: str, tags: Sequence[Any]) -> None:
        self._width = len(tags)
        place_of = {str(tag): place for place, tag in enumerate(tags)}
        self.strangers: dict[int, str] = {}  # for each text with a tag that is not among them, one such
        places, counts = [], []
        for number, text in enumerate(texts):
            own = tags_in(text, separator)
            known = [place_of[tag] for tag in own if tag in place_of]
            if len(known) < len(own):
                self.strangers[number] = next(tag for tag in own if tag not in place_of)
            places += known
            counts.append(len(known))
        self._places, self._counts = np.array(places, np.int64), np.array([*counts, 0])
        self._starts = self._counts.cumsum() - self._counts

    def __call__(self, numbers: Array, dtype: np.dtype[Any]) -> Array:
        numbers = np.fmin(numbers, len(self._counts) - 1).astype(np.int64)
        if len(numbers) > len(self._counts):  # copying a row is quicker than marking its tags
            return self._marked(np.arange(len(self._counts)), dtype).take(numbers, axis=0)
        return self._marked(numbers, dtype)

    def _marked(self, numbers: Array, dtype: np.dtype[Any]) -> Array:
        rows, counts = np.zeros((len(numbers), self._width), dtype), self._counts[numbers]
        rows[
            np.repeat(np.arange(len(numbers)), counts), self._places[expand(self._starts[numbers], counts)]
        ] = 1
        return rows
