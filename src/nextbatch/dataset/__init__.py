"""The Dataset: wiring between sources, order, features and loaders."""

from nextbatch.dataset.dataset import Dataset

__all__ = ["Dataset"]
