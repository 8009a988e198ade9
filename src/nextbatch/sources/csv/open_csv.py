"""From files to a source: find each one's dialect, scan it unless that is cached, and settle the columns."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError
from nextbatch.core.options import ReadOptions
from nextbatch.core.progress import progress
from nextbatch.core.resources import Resources
from nextbatch.core.schema import WIDE_CELLS
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.sources.csv import scan
from nextbatch.sources.csv.csv_source import CsvSource
from nextbatch.sources.csv.dialect import Dialect, sniff
from nextbatch.sources.csv.faults import LateCell, WrongList
from nextbatch.sources.csv.harvest import Harvest
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.kernels.compiling import announcing_compilation
from nextbatch.sources.csv.parser import ParseSettings
from nextbatch.sources.csv.scan import JOINS, ScannedFile, Scanner
from nextbatch.sources.csv.scanned_columns import ScannedColumns, ScanPlan
from nextbatch.sources.csv.separators import with_short_separator
from nextbatch.storage.cache import Cache
from nextbatch.storage.local import LocalFile

# Such a file is scanned sooner than it is looked up, which matters once there are many.
_TINY_FILE, _FEW_FILES = 256 << 10, 32


def open_csv(files: Sequence[LocalFile], options: ReadOptions) -> CsvSource:
    files, options = with_short_separator(list(files), options)
    late_cells: list[tuple[int, str]] = []
    errors: dict[object, DataError] = {}
    while True:
        dialects = _dialects(files, options, late_cells)
        if (reading := tuple(dialect.reading for dialect in dialects)) in errors:
            raise errors[reading]
        try:
            return _open(files, dialects, options)
        except LateCell as late:
            errors[reading] = late.error
            late_cells.append(late.cell)


def _open(files: Sequence[LocalFile], dialects: Sequence[Dialect], options: ReadOptions) -> CsvSource:
    names = dialects[0].names
    used, forced = options.used(names, files[0].name), options.forced(names, files[0].name)
    roles = [np.searchsorted(used, role) for role in options.roles(names, files[0].name) if role]
    positions = {
        dialect: options.match(names, files[0].name, dialect.names, file.name)
        for dialect, file in dict(zip(dialects[::-1], files[::-1], strict=True)).items()
    }
    kinds = {number: forced[at] for number, at in enumerate(used) if at in forced}
    plan = ScanPlan(positions, kinds, sum(file.size for file in files), options)

    def settings(dialect: Dialect) -> ParseSettings:
        return ParseSettings(dialect, plan.wanted(dialect), options, _spacing(files, dialect))

    with announcing_compilation(options):
        # The first lines can mislead about a column; it is then scanned again as what it is.
        while True:
            all_settings = {dialect: settings(dialect) for dialect in positions}
            harvest = (
                Harvest.worth_trying(all_settings[dialects[0]], roles, files[0].size, scan.PIECE)
                if len(files) == 1
                else None
            )
            try:
                scanned = _scanned(
                    files, [all_settings[dialect] for dialect in dialects], options.resources, harvest
                )
            except WrongList as fault:
                plan.doubt_lists(fault)
                continue
            source = ScannedColumns(*scanned, used, plan, options).source()
            if source is not None:
                source.harvest = harvest
                return source


def _dialects(
    files: Sequence[LocalFile], options: ReadOptions, late_cells: Sequence[tuple[int, str]]
) -> list[Dialect]:
    """A file that starts exactly as the first does, header included, is written like it."""
    first = sniff(files[0], options, late_cells)
    top = files[0].head(first.data_start) if first.header_line and len(files) > 1 else None
    dialects = [first]
    dialects += [
        first if top and file.head(len(top)) == top else sniff(file, options, late_cells)
        for file in files[1:]
    ]
    # A last column that is empty in some files is still a column.
    widths = {len(dialect.names) for dialect in dialects if not dialect.header_line}
    if len(widths) > 1 and (last := (max(widths) - 1, "0")) not in late_cells:
        return _dialects(files, options, [*late_cells, last])
    return dialects


def _spacing(files: Sequence[LocalFile], dialect: Dialect) -> int:
    """Wide rows get an index entry each. For narrow ones the step grows with the data, to bound the index."""
    if len(dialect.names) >= WIDE_CELLS:
        return 0
    return min(max(1 << (sum(file.size for file in files) >> 19).bit_length(), 128), 4096)


def _scanned(
    files: Sequence[LocalFile],
    all_settings: Sequence[ParseSettings],
    resources: Resources,
    harvest: Harvest | None,
) -> tuple[list[ScannedFile], dict[str, Array]]:
    """Each file's index, and the statistics of them all."""
    cache, total = Cache(resources), sum(file.size for file in files)
    # Small files are scanned side by side, and large ones each by all threads.
    together = len(files) > 1 and _TINY_FILE < total / len(files) < 2 * resources.threads * scan.PIECE

    def scan_one(file: LocalFile, settings: ParseSettings) -> tuple[dict[str, Any], dict[str, Array]]:
        run = partial(Scanner(file, settings, 1 if together else resources.threads, harvest).run, advance)
        if len(files) > _FEW_FILES and file.size <= _TINY_FILE:
            return run()
        return cache.arrays(["csv", file.identity(), settings.key], file.name, run)

    scanned: list[ScannedFile] = []
    statistics: dict[str, Array] = {}
    with progress(f"Scanning {files[0].name}", total, resources) as advance:
        jobs = [partial(scan_one, file, settings) for file, settings in zip(files, all_settings, strict=True)]
        with closing(in_order(jobs, resources.threads) if together else (job() for job in jobs)) as results:
            for file, settings, (notes, arrays) in zip(files, all_settings, results, strict=True):
                own = {name: arrays.pop(name) for name in JOINS}
                statistics = (
                    {name: join(statistics[name], own[name]) for name, join in JOINS.items()}
                    if statistics
                    else own
                )
                strays = np.flatnonzero(own["counts"][:, interface.IS_WORD])
                first_words = dict(zip(strays.tolist(), own["first_word"][strays].tolist(), strict=True))
                scanned.append(ScannedFile(file, settings, notes, arrays, first_words))
    _check_rows(scanned)
    return scanned, statistics


def _check_rows(scanned: Sequence[ScannedFile]) -> None:
    for one in scanned:
        if (dialect := one.settings.dialect).promised_rows not in (None, one.rows):
            raise DataError.of(
                f"this line is too short to be a row, and as a count it is wrong: {one.rows:,} rows "
                f"follow, not {dialect.promised_rows:,}",
                where=f"{one.file.name}, line {dialect.lines_above}",
                fix=f"complete the row, or skiprows={dialect.lines_above}",
            )
    if not any(one.rows for one in scanned):
        has = "a header but no rows" if scanned[0].settings.dialect.header_line else "no rows"
        fix = "header=None if that line is a row"
        raise DataError.of(f"the file is empty: it has {has}", where=scanned[0].file.name, fix=fix)
