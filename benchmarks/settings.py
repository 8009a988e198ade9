"""What the command line chose, as a case sees it."""

import gc
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contents import Content
from benchmarks.files import Table, rows_in, write_csv
from benchmarks.results import Result


@dataclass(frozen=True)
class Settings:
    megabytes: float
    repeats: int
    peers: list[str]
    device: str
    folder: Path  # generated files, kept between runs
    scratch: Path  # deleted after each case

    def csv(self, content: Content, megabytes: float | None = None) -> Table:
        return write_csv(content, rows_in(content, megabytes or self.megabytes), self.folder)

    def empty_folder(self) -> str:
        return tempfile.mkdtemp(dir=self.scratch)

    def empty_scratch(self) -> None:
        """Or the system would be writing one contender's files to disk during the next one's turn."""
        gc.collect()
        for folder in self.scratch.iterdir():
            shutil.rmtree(folder)


@dataclass(frozen=True)
class Suite:
    name: str
    about: str
    megabytes: float  # unless --size says otherwise
    cases: dict[str, Callable[[Settings], Iterable[Result]]]
