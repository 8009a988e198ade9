"""Blocks that are mapped from files, and that a pickle names instead of copying."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.sources.matrix import Block
from nextbatch.storage.local import LocalFile


@dataclass(frozen=True)
class MappedBlock(Block):
    file: LocalFile

    def __reduce__(self) -> tuple[Any, ...]:
        values: Any = self.values
        order = "C" if values.flags.c_contiguous else "F"
        return map_block, (self.file, self.slots, values.dtype, values.offset, values.shape, order)


def map_block(
    file: LocalFile, slots: Array, dtype: Any, offset: int, shape: tuple[int, ...], order: Any = "C"
) -> Block:
    os.close(file.open())
    return MappedBlock(np.memmap(file.path, dtype, "r", offset, shape, order), slots, file)
