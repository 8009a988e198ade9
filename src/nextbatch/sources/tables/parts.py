"""One DataFrame, or one Parquet or Arrow file, as a part of a table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from nextbatch.sources.tables.cells import Cells

# The number of rows, and for each column asked for a job, for any thread, that gives its cells.
Chunk: TypeAlias = tuple[int, Sequence[Callable[[], Cells]]]


class Part(ABC):
    name: str  # for messages
    names: list[str]  # of its columns
    rows: int

    @abstractmethod
    def chunks(self, positions: Sequence[int], rows: int) -> Iterator[Chunk]:
        """Some columns, about `rows` rows at a time if they have to be read; never an empty chunk."""

    def float_size(self, position: int) -> int:
        """The bytes of each value, if the column is known to be plain floats without reading it; else 0."""
        return 0
