"""Writes a content to disk, once, and describes the result to its readers."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
from xopen import xopen

from benchmarks.contents import ROW_COUNTER, Content

CELLS_IN_BLOCK = 2_000_000
MB = 1_000_000


@dataclass(frozen=True)
class Table:
    """Files of one layout, and all that a peer is told about them."""

    paths: list[Path]
    rows: int
    types: dict[str, str]  # of every column, in file order: a NumPy name or "text"
    features: list[str]
    label: str | None
    dtype: str
    separator: str = ","
    has_header: bool = True
    categories: dict[str, list[str]] | None = None  # known only after a first epoch

    @property
    def used(self) -> list[str]:
        return [*self.features, self.label] if self.label else self.features

    @property
    def text(self) -> list[str]:
        return [name for name, kind in self.types.items() if kind == "text"]

    @property
    def feature_positions(self) -> list[int]:
        wanted = set(self.features)
        return [position for position, name in enumerate(self.types) if name in wanted]

    @property
    def is_plain(self) -> bool:
        return self.paths[0].suffix in (".csv", ".txt")

    @property
    def is_parquet(self) -> bool:
        return self.paths[0].suffix == ".parquet"

    @property
    def megabytes(self) -> float:
        return sum(path.stat().st_size for path in self.paths) / MB

    @property
    def parsed_bytes(self) -> int:
        return self.rows * len(self.features) * np.dtype(self.dtype).itemsize


def blocks(content: Content, rows: int) -> Iterator[pl.DataFrame]:
    """The same blocks whatever `rows` is, so that a short file is the leading part of a long one."""
    block_rows = CELLS_IN_BLOCK // content.draw(np.random.default_rng(0), 1).width
    for start in range(0, rows, block_rows):
        block = content.draw(np.random.default_rng(start), block_rows).head(rows - start)
        yield block.with_row_index(ROW_COUNTER, start) if content.counts_rows else block


def rows_in(content: Content, megabytes: float) -> int:
    sample = content.draw(np.random.default_rng(0), 32)
    return max(2, round(megabytes * MB * len(sample) / len(sample.write_csv(include_header=False))))


def write_once(path: Path, write: Callable[[BinaryIO], object]) -> Path:
    if not path.exists():
        unfinished = path.with_name(f"unfinished-{path.name}")
        with xopen(unfinished, "wb") as file:
            write(file)
        unfinished.replace(path)
    return path


def write_csv(content: Content, rows: int, folder: Path) -> Table:
    def write(file: BinaryIO) -> None:
        for number, block in enumerate(blocks(content, rows)):
            block.write_csv(file, include_header=number == 0)

    path = write_once(folder / f"{content.name}-{rows}.csv", write)
    schema = content.draw(np.random.default_rng(0), 1).schema
    types = {name: "text" if kind == pl.String else content.dtype for name, kind in schema.items()}
    features = [name for name in types if name != content.label]
    if content.counts_rows:
        types = {ROW_COUNTER: "int32", **types}
    return Table([path], rows, types, features, content.label, content.dtype)


def converted(table: Table, suffix: str, convert: Callable[[BinaryIO, BinaryIO], object]) -> Table:
    with table.paths[0].open("rb") as source:
        path = write_once(table.paths[0].with_suffix(suffix), lambda file: convert(source, file))
    return replace(table, paths=[path])


def as_gzip(table: Table) -> Table:
    return converted(table, ".csv.gz", shutil.copyfileobj)


def as_parquet(table: Table) -> Table:
    def convert(source: BinaryIO, file: BinaryIO) -> None:
        pl.read_csv(source, schema_overrides=dict.fromkeys(table.text, pl.String)).write_parquet(file)

    return converted(table, ".parquet", convert)


def as_crlf(table: Table) -> Table:
    return converted(
        table, ".crlf.csv", lambda source, file: file.writelines(line[:-1] + b"\r\n" for line in source)
    )


def as_savetxt(table: Table) -> Table:
    saved = converted(table, ".txt", lambda source, file: np.savetxt(file, pl.read_csv(source).to_numpy()))
    return replace(saved, separator=" ", has_header=False)


def as_many_files(table: Table, count: int) -> Table:
    header, *lines = table.paths[0].read_bytes().splitlines(keepends=True)
    count = min(count, len(lines))
    folder = table.paths[0].with_suffix(f".{count}-parts")
    folder.mkdir(exist_ok=True)

    def write_part(number: int) -> Path:
        part = [header, *lines[number::count]]
        return write_once(folder / f"{number:04}.csv", lambda file: file.writelines(part))

    return replace(table, paths=[write_part(number) for number in range(count)])
