"""Which parts of a sample from the user's own code are x, and which are y."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError
from nextbatch.core.options import ReadOptions
from nextbatch.core.trees import Tree, leaves, map_tree, named_leaves
from nextbatch.sources.roles import both_give_labels


class SampleForm:
    """How a sample comes apart: a dict is named columns, a 2-tuple is `(x, y)`, and anything else is x."""

    def __init__(self, first: Any, has_y: bool, options: ReadOptions, where: str) -> None:
        self.is_named = isinstance(first, Mapping)
        self.x, self.y = (map_tree(lambda _: True, side) for side in _sides(first))
        names = list(self.parts_of(first))
        if self.is_named:
            if has_y and options.label:
                raise both_give_labels(where)
            features, labels = options.roles(names, where)
            self.labels = [names[position] for position in labels]
            self.used = {*self.labels, *(names[position] for position in features)}
        else:
            self._refuse_unclear(first, has_y, options, where)
            self.labels = names[len(leaves(self.x)) :]
            self.used = set(names)
        if (options.text or options.hash) and not options.follows_recipe:
            fix = "load a table: load(pandas.DataFrame(list_of_the_samples), ...)"
            raise DataError.of("text= and hash= are for files and tables", fix=fix)

    def parts_of(self, sample: Any) -> dict[str, Any]:
        if self.is_named and isinstance(sample, Mapping):
            return {str(name): value for name, value in sample.items()}
        x, y = _sides(sample)
        return dict(named_leaves(x, "x") + named_leaves(y, "y")) if x is not None else {"x": None}

    def _refuse_unclear(self, first: Any, has_y: bool, options: ReadOptions, where: str) -> None:
        if isinstance(first, tuple) and isinstance(self.x, tuple) and len(first) > 2:
            raise DataError.of(
                f"the sample is a tuple of {len(first)} parts, so it is not clear which are x and which y",
                where=where,
                fix="return a pair, such as ((a, b), y), or a dict of named columns; "
                "load(dataset, read=function) can rearrange a dataset's items",
            )
        if has_y and self.y is not None:
            raise DataError.of(
                "the sample is a pair, which stands for (x, y), but y is given too",
                where=where,
                fix="leave out y; or return x alone, and several inputs as a dict",
            )
        if options.chooses_columns and not options.follows_recipe:
            raise DataError.of(
                "label=, features= and drop= choose among named columns, but the sample is no dict",
                where=where,
                fix="leave it out; return (x, y), or pass the labels second, as y",
            )


def _sides(sample: Any) -> tuple[Tree[Any], Tree[Any]]:
    if isinstance(sample, tuple) and len(sample) == 2:
        return _as_tree(sample[0]), _as_tree(sample[1])
    if isinstance(sample, tuple) and len(sample) == 1:
        return _as_tree(sample[0]), None
    return _as_tree(sample), None


def _as_tree(side: Any) -> Tree[Any]:
    if isinstance(side, Mapping):
        return dict(side)
    if isinstance(side, tuple) and all(isinstance(part, int | float | np.number) for part in side):
        return list(side)  # one row of numbers, not several inputs
    return side
