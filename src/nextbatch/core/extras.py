"""Libraries that only some formats need."""

import importlib
from typing import Any

from nextbatch.core.errors import DataError


def extra(module: str, name: str, where: str) -> Any:
    """Import a module that the extra `name` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        found = f"reading it needs {module.partition('.')[0]}, which cannot be imported ({error})"
        raise DataError.of(found, where=where, fix=f'pip install "nextbatch[{name}]"') from error
