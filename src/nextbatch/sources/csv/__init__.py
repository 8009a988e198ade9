"""The one reader of delimited text."""
