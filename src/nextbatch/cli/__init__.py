"""The command line. NumPy and Rich are imported only once a command runs, so `--help` answers at once."""

from nextbatch.cli.running import main

__all__ = ["main"]
