"""How one array of x or y is made from named columns, whatever source they come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nextbatch.core.schema import Column, Scaling
from nextbatch.core.trees import Array


@dataclass(frozen=True, eq=False)
class Output:
    columns: Sequence[Column]
    shape: tuple[int, ...]  # of one row
    dtype: np.dtype[Any]
    # For each column that is delivered as codes, the value of each code. None stands for a missing cell.
    categories: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    one_hot: frozenset[str] = frozenset()
    scaling: Scaling | None = None
    array_shape: tuple[int, ...] | None = None  # of a row, where the user passed an array

    @property
    def widths(self) -> list[int]:
        """How many values each column delivers."""
        return [
            len(self.categories[column.name]) if column.name in self.one_hot else column.width
            for column in self.columns
        ]

    @property
    def names(self) -> list[str]:
        names = []
        for column in self.columns:
            if column.name in self.one_hot:
                values = self.categories[column.name]
                names += [f"{column.name}={'<missing>' if value is None else value}" for value in values]
            else:
                names += column.slot_names
        return names

    def is_coded(self, column: Column) -> bool:
        return column.kind == "hash" or column.name in self.categories

    @property
    def coded_slots(self) -> Array:
        """For each value of the columns, whether it is a code, which is never scaled."""
        coded = np.array([self.is_coded(column) for column in self.columns])
        return coded.repeat([column.width for column in self.columns])
