"""Your own data in, right mini-batches out."""

from nextbatch.errors import DataError, NextbatchError, NextbatchWarning, ShapeError

__all__ = ["DataError", "NextbatchError", "NextbatchWarning", "ShapeError"]
