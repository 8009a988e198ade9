"""Plain data that every layer shares."""

from nextbatch.schema.columns import WIDE_CELLS, Column, Field, Pick, Scaling, Stored
from nextbatch.schema.ranges import Ranges
from nextbatch.schema.trees import Array, Tree, leaves, map_tree, named_leaves, rebuild

__all__ = [
    "WIDE_CELLS",
    "Array",
    "Column",
    "Field",
    "Pick",
    "Ranges",
    "Scaling",
    "Stored",
    "Tree",
    "leaves",
    "map_tree",
    "named_leaves",
    "rebuild",
]
