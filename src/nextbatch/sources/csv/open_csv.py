"""From files to a source: find each one's dialect, scan it unless that is cached, and settle the columns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from nextbatch.core.errors import DataError, Fix
from nextbatch.core.options import ReadOptions
from nextbatch.core.progress import progress
from nextbatch.core.resources import Resources
from nextbatch.core.schema import WIDE_CELLS, Kind
from nextbatch.core.trees import Array
from nextbatch.sources.csv import scan
from nextbatch.sources.csv.csv_source import CsvSource
from nextbatch.sources.csv.dialect import Dialect, sniff
from nextbatch.sources.csv.faults import LateCell, WrongList
from nextbatch.sources.csv.footers import FileEnd, Footer, footer_behind, without_footer
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.kernels.compiling import announcing_compilation
from nextbatch.sources.csv.padded_source import PASSED_OVER, PaddedCsvSource, padded_in
from nextbatch.sources.csv.parser import ParseSettings
from nextbatch.sources.csv.rewriting import with_short_separator, without_final_semicolons
from nextbatch.sources.csv.scan import JOINS, TINY_FILE, ScannedFile, Scanner
from nextbatch.sources.csv.scanned_columns import ScannedColumns, ScanPlan
from nextbatch.sources.csv.scanned_rows import ScannedRows
from nextbatch.sources.csv.separators import check_quoting
from nextbatch.sources.csv.small_files import SmallFilesScanner
from nextbatch.sources.csv.suspect_rows import refuse_shift_into_nameless_column
from nextbatch.sources.csv.totals import refuse_totals_and_notes
from nextbatch.sources.selection import Selection
from nextbatch.storage.cache import Cache, NotesAndArrays
from nextbatch.storage.divided_work import in_turns
from nextbatch.storage.local import LocalFile
from nextbatch.storage.locks import Busy

_FEW_FILES = 32  # with more, the scans of tiny ones are not cached
_MOST_FOOTERS = 5  # one above the other, each of which costs a scan to find
_INDEX_ENTRIES = 1 << 19  # about as many, until the step between them reaches its largest
_SMALLEST_STEP, _LARGEST_STEP = 128, 4096  # bytes; reading a row parses up to one step of others


def open_csv(files: Sequence[LocalFile], options: ReadOptions) -> CsvSource:
    check_quoting(options)
    files, options = with_short_separator(list(files), options)
    try:
        source = _open_above_footers(files, options)
    except Footer as footer:
        raise _topmost(footer, files, options).error from None
    Cache(options.resources).remember_contents(files)  # those with a footer, which the scan has not hashed
    return source


def _topmost(footer: Footer, files: Sequence[LocalFile], options: ReadOptions) -> Footer:
    """A note may hide totals above it. The fix is to leave out both at once."""
    for _ in range(_MOST_FOOTERS):
        if not footer.in_every_file:
            break
        try:
            _open_above_footers(files, replace(options, skipfooter=footer.count))
        except Footer as higher:
            footer = higher
            continue
        except DataError:
            pass  # it is about something else, and has its turn later
        break
    return footer


def _open_above_footers(files: Sequence[LocalFile], options: ReadOptions) -> CsvSource:
    """A bad cell far down may show that a dialect was wrong. It is then found again with that in view."""
    files, changes = without_final_semicolons([without_footer(file, options) for file in files], options)
    late_cells: list[tuple[int, str]] = []
    errors: dict[object, DataError] = {}
    while True:
        dialects = _dialects(files, options, late_cells)
        ends = [FileEnd(file, dialect, options) for file, dialect in zip(files, dialects, strict=True)]
        attempt = tuple(dialect.open_to_late_cells for dialect in dialects)
        if attempt in errors:
            raise footer_behind(errors[attempt], ends) or errors[attempt]
        try:
            source = _open(files, dialects, options)
        except LateCell as late:
            errors[attempt] = late.error
            late_cells.append(late.cell)
            continue
        except DataError as error:
            raise footer_behind(error, ends) or error from None
        _refuse_odd_rows(source, ends, options)
        changes += [change for dialect in dict.fromkeys(dialects) for change in dialect.changes]
        source.changes = [*source.changes, *changes]
        return source


def _refuse_odd_rows(source: CsvSource, ends: Sequence[FileEnd], options: ReadOptions) -> None:
    """That there are none is cached, since the search may take a pass, or text that has to be unpacked."""

    def search() -> NotesAndArrays:
        refuse_totals_and_notes(source, ends, options)
        refuse_shift_into_nameless_column(Selection(source, options.resources))
        return {}, {}

    values = source.cache_key
    if values is None:
        search()
        return
    numbers = source.schema.positions_of_kind("number").tolist()
    key = ["no odd rows", values.reading, options.skipfooter, source.schema.names, numbers]
    Cache(options.resources).arrays(key, source.name, search, made_from=values.files)


def _open_again(files: Sequence[LocalFile], dialects: Sequence[Dialect], options: ReadOptions) -> CsvSource:
    """In the same dialects, since other options could lead to another header and so to other rows."""
    try:
        return _open(files, dialects, options)
    except LateCell as late:
        raise late.error from None


def _open(files: Sequence[LocalFile], dialects: Sequence[Dialect], options: ReadOptions) -> CsvSource:
    names, first_name = dialects[0].names, files[0].name
    forced = options.forced(names, first_name)
    lists = []
    if options.pad is not None:
        guessed = {dialect.names[position] for dialect in dialects for position in dialect.paddable}
        for position in options.used(names, first_name):
            if forced[position][0] == "sequence" if position in forced else names[position] in guessed:
                lists.append(position)
                forced.pop(position, None)
    source = _scanned(files, dialects, options, forced | dict.fromkeys(lists, PASSED_OVER))
    if lists:
        padded = padded_in(source, lists)
        if len(padded) < len(lists):  # the others have lists of one length
            source = _scanned(files, dialects, options, forced | dict.fromkeys(padded, PASSED_OVER))
        source = PaddedCsvSource(source, padded)
    source.open_again = partial(_open_again, files, dialects)
    return source


def _scanned(
    files: Sequence[LocalFile],
    dialects: Sequence[Dialect],
    options: ReadOptions,
    forced: Mapping[int, tuple[Kind, int]],
) -> CsvSource:
    names, first_name, size = dialects[0].names, files[0].name, sum(file.size for file in files)
    used = options.used(names, first_name)
    roles = [np.searchsorted(used, role) for role in options.roles(names, first_name) if role]
    positions: dict[Dialect, list[int]] = {}
    for file, dialect in zip(files, dialects, strict=True):
        if dialect not in positions:
            positions[dialect] = options.match(names, first_name, dialect.names, file.name)
    kinds = {number: forced[position] for number, position in enumerate(used) if position in forced}
    plan = ScanPlan(positions, kinds, size, options)
    with announcing_compilation(options):
        # The first lines can mislead about a column; it is then scanned again as what it is.
        while True:
            settings = {
                dialect: ParseSettings(dialect, plan.wanted(dialect), options, _index_step(size, dialect))
                for dialect in positions
            }
            of_each_file = [settings[dialect] for dialect in dialects]
            scanned_rows = None
            if len(settings) == 1:
                scanned_rows = ScannedRows.worth_trying(of_each_file[0], roles, size, scan.PIECE)
            try:
                scanned, statistics = _scan_all(files, of_each_file, options.resources, scanned_rows)
            except WrongList as fault:
                plan.doubt_lists(fault)
                continue
            source = ScannedColumns(scanned, statistics, used, plan, options).source()
            if source is not None:
                source.scanned_rows = scanned_rows
                return source


def _dialects(
    files: Sequence[LocalFile], options: ReadOptions, late_cells: Sequence[tuple[int, str]]
) -> list[Dialect]:
    """A file that starts exactly as the first does, header included, is written like it."""
    first = sniff(files[0], options, late_cells)
    preamble = files[0].head(first.data_start) if first.header_line and len(files) > 1 else None
    dialects = [first]
    for file in files[1:]:
        starts_alike = preamble is not None and file.head(len(preamble)) == preamble
        dialects.append(first if starts_alike else sniff(file, options, late_cells))
    # A last column that is empty in some files is still a column.
    widths = {len(dialect.names) for dialect in dialects if not dialect.header_line}
    if len(widths) > 1:
        last_cell = max(widths) - 1, "0"
        if last_cell not in late_cells:
            return _dialects(files, options, [*late_cells, last_cell])
    return dialects


def _index_step(size: int, dialect: Dialect) -> int:
    """The bytes between index entries. Wide rows get an entry each."""
    if len(dialect.names) >= WIDE_CELLS:
        return 0
    power_of_two = 1 << (size // _INDEX_ENTRIES).bit_length()
    return min(max(power_of_two, _SMALLEST_STEP), _LARGEST_STEP)


def _scan_all(
    files: Sequence[LocalFile],
    all_settings: Sequence[ParseSettings],
    resources: Resources,
    scanned_rows: ScannedRows | None,
) -> tuple[list[ScannedFile], dict[str, Array]]:
    """Each file's index, and the statistics of them all."""
    size = sum(file.size for file in files)
    are_tiny = size / len(files) <= TINY_FILE and all(file.size < scan.PIECE for file in files)
    with progress(f"Scanning {files[0].name}", size, resources) as advance:
        found = None
        if len(files) > _FEW_FILES and are_tiny and len(set(all_settings)) == 1:
            found = SmallFilesScanner(files, all_settings[0], scanned_rows).run(advance)
        scanned, statistics = found or _scan_each(files, all_settings, resources, scanned_rows, advance)
    for each in scanned:
        each.file.note_content_hash(each.notes["digest"])
    _check_row_counts(scanned)
    return scanned, statistics


def _scan_each(
    files: Sequence[LocalFile],
    all_settings: Sequence[ParseSettings],
    resources: Resources,
    scanned_rows: ScannedRows | None,
    advance: Callable[[int], None],
) -> tuple[list[ScannedFile], dict[str, Array]]:
    cache, size = Cache(resources), sum(file.size for file in files)
    # Small files are scanned side by side, and large ones each by all threads.
    side_by_side = len(files) > 1 and TINY_FILE < size / len(files) < 2 * resources.threads * scan.PIECE
    threads = 1 if side_by_side else resources.threads
    # The scanned rows take pieces only in order, and each file numbers its texts in its own way.
    has_texts = (all_settings[0].wanted["kind"] == interface.TEXT).any()
    keeping = None if side_by_side or (len(files) > 1 and has_texts) else scanned_rows
    if keeping:
        keeping.start()

    def scan_one(file: LocalFile, settings: ParseSettings, wait: bool) -> NotesAndArrays:
        nonlocal keeping
        scanner = Scanner(file, settings, threads, advance, keeping)
        if len(files) > _FEW_FILES and file.size <= TINY_FILE:
            return scanner.run()
        try:
            return scanner.cached(cache, wait)
        except Busy:
            keeping = None  # the files are now scanned out of order
            raise

    scanned: list[ScannedFile] = []
    statistics: dict[str, Array] = {}
    tasks = [partial(scan_one, file, settings) for file, settings in zip(files, all_settings, strict=True)]
    results = in_turns(tasks, resources.threads if side_by_side else 1)
    with closing(results):
        for file, settings, (notes, arrays) in zip(files, all_settings, results, strict=True):
            own = {name: arrays.pop(name) for name in JOINS}
            for name, join in JOINS.items():
                statistics[name] = join(statistics[name], own[name]) if scanned else own[name]
            with_words = np.flatnonzero(own["counts"][:, interface.IS_WORD])
            first_words = dict(zip(with_words.tolist(), own["first_word"][with_words].tolist(), strict=True))
            scanned.append(ScannedFile(file, settings, notes, arrays, first_words))
    if scanned_rows and (not keeping or keeping.rows != sum(file.rows for file in scanned)):
        scanned_rows.give_up()  # such as where a file's scan came from the cache
    return scanned, statistics


def _check_row_counts(files: Sequence[ScannedFile]) -> None:
    for scanned in files:
        dialect = scanned.settings.dialect
        if dialect.promised_rows not in (None, scanned.rows):
            raise DataError.of(
                f"this line is too short to be a row, and as a count it is wrong: {scanned.rows:,} rows "
                f"follow, not {dialect.promised_rows:,}",
                where=f"{scanned.file.name}, line {dialect.lines_above}",
                fix=Fix("complete the row, or ", {"skiprows": dialect.lines_above}),
            )
    if not any(scanned.rows for scanned in files):
        has = "a header but no rows" if files[0].settings.dialect.header_line else "no rows"
        fix = Fix({"header": None}, " if that line is a row")
        raise DataError.of(f"the file is empty: it has {has}", where=files[0].file.name, fix=fix)
