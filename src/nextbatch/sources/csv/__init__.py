"""The one reader of delimited text."""

from nextbatch.sources.csv.opening import open_csv

__all__ = ["open_csv"]
