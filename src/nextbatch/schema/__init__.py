"""Plain data that every layer shares."""

from nextbatch.schema.columns import Column, Field, Pick, Scaling, Stored
from nextbatch.schema.ranges import Ranges
from nextbatch.schema.trees import Array, Tree, leaves, map_tree, named_leaves, rebuild

__all__ = [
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
