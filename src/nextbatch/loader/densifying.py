"""Makes sparse rows dense for each batch. A chunk then holds only their numbers.

Dense chunks would hold few rows each, and their zeros would have left the CPU's cache before they are used.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from nextbatch.contract import Fit
from nextbatch.core.projection import Projection, RowNumbers
from nextbatch.core.trees import Array
from nextbatch.features.array_encoder import ArrayEncoder
from nextbatch.features.encoder import Encoder
from nextbatch.sources.source import BatchReader

_LARGE_BATCH = 256 << 10  # bytes; smaller ones are not worth Python steps of their own
_BATCHES_AT_ONCE = 32  # of which the rows are looked up
_INT64 = np.dtype(np.int64)


class _RowNumberEncoder(ArrayEncoder):
    @property
    def values_in_a_chunk(self) -> int:
        return 1

    def projection(self, dtype: np.dtype[Any]) -> Projection:
        return RowNumbers(self.slots[:1], _INT64)

    def finish(self, values: Array, dtype: np.dtype[Any]) -> Array:
        return values.reshape(len(values))


@dataclass(frozen=True, eq=False)
class Densifier:
    """As a Padder, it turns one batch of a chunk's arrays into the arrays to deliver."""

    encoder: Encoder
    fit: Fit
    readers: Mapping[int, BatchReader]  # by the places of the sparse arrays

    @classmethod
    def of(cls, encoder: Encoder, fit: Fit, size: int | None) -> "Densifier | None":
        """None if no array gains by it."""
        if size is None or encoder.samples.steps or encoder.ragged:
            return None
        readers = {}
        for place, (array, dtype) in enumerate(zip(encoder.arrays, fit.dtypes, strict=True)):
            is_large = size * array.recipe.size * dtype.itemsize >= _LARGE_BATCH
            if is_large and (read := encoder.samples.source.batch_reader(array.projection(dtype))):
                readers[place] = read
        return cls(encoder, fit, readers) if readers else None

    @property
    def encoder_of_chunks(self) -> Encoder:
        arrays, source = list(self.encoder.arrays), self.encoder.samples.source
        for place in self.readers:
            arrays[place] = _RowNumberEncoder(arrays[place].recipe, source)
        return self.encoder.with_arrays(arrays)

    @property
    def dtypes_of_chunks(self) -> list[np.dtype[Any]]:
        return [_INT64 if place in self.readers else dtype for place, dtype in enumerate(self.fit.dtypes)]

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return next(self.each(iter([arrays])))

    def each(self, batches: Iterator[Sequence[Array]]) -> Iterator[list[Array]]:
        count, adapt = len(self.fit.dtypes), self.fit.adapt
        while group := list(islice(batches, _BATCHES_AT_ONCE)):
            values = {place: read([batch[place] for batch in group]) for place, read in self.readers.items()}
            for batch in group:
                arrays, weights = list(batch[:count]), batch[count:]
                for place, dense in values.items():
                    arrays[place] = self.encoder.arrays[place].finish(next(dense), self.fit.dtypes[place])
                yield [*(arrays if adapt is None else adapt(arrays)), *weights]
