"""What is in a Dataset, measured once for the terminal, the page and JSON."""

from nextbatch.cli.inspection.inspecting import Inspection, inspect

__all__ = ["Inspection", "inspect"]
