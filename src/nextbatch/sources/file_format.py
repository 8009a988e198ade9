"""A row of the table of file formats: how a format is recognised, and how it is opened."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nextbatch.core.options import ReadOptions
from nextbatch.sources.source import Source
from nextbatch.storage.local import LocalFile

HEAD_BYTES = 1024  # that a signature is looked for in; a web page may start with empty lines or a comment


@dataclass(frozen=True, eq=False)
class FileFormat:
    """It is known by its first bytes, or by the members of a zip archive."""

    name: str
    open: Callable[[list[LocalFile], Any, ReadOptions], Source]  # from the files, and y
    signature: bytes | None = None  # a regular expression, without back-references
    has_members: Callable[[Collection[str]], bool] | None = None
    confirm: Callable[[LocalFile], bool] | None = None  # a closer look, where other files may start alike
    takes_y: bool = False
    is_refused: bool = False  # `open` only says what it is, and how else to load it
    # Options that would have no effect on it, each with what the user probably meant.
    useless_options: Mapping[str, str] = field(default_factory=dict)

    def matches(self, file: LocalFile, head: bytes, members: Collection[str]) -> bool:
        if members and self.has_members and self.has_members(members):
            return True
        if self.signature is None or not self._pattern.match(head):
            return False
        return self.confirm is None or self.confirm(file)

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        return re.compile(self.signature or b"", re.DOTALL)
