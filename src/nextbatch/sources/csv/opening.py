"""From files to a source: find each one's dialect, scan it unless that is cached, and settle the columns."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nextbatch.errors import DataError
from nextbatch.sources.cache.entries import Cache
from nextbatch.sources.csv.columns import Findings
from nextbatch.sources.csv.dialect import Dialect, sniff
from nextbatch.sources.csv.forms import Form, ScannedFile
from nextbatch.sources.csv.kernels import shapes
from nextbatch.sources.csv.parser import WANTED, announcing_compilation
from nextbatch.sources.csv.scan import PIECE, Scanner
from nextbatch.sources.csv.source import CsvSource
from nextbatch.sources.files.local import LocalFile
from nextbatch.sources.options import ReadOptions
from nextbatch.sources.progress import progress
from nextbatch.sources.workers import in_order

# Such a file is scanned sooner than it is looked up, which matters once there are many.
_TINY_FILE, _FEW_FILES = 256 << 10, 32


def open_csv(files: Sequence[LocalFile], options: ReadOptions) -> CsvSource:
    dialects = _dialects(files, options)
    names = dialects[0].names
    used, forced = options.used(names, files[0].name), options.forced(names, files[0].name)
    positions = {
        dialect: options.match(names, files[0].name, dialect.names, file.name)
        for dialect, file in dict(zip(dialects[::-1], files[::-1], strict=True)).items()
    }
    kinds = {number: forced[at] for number, at in enumerate(used) if at in forced}
    worded = {
        number for dialect, own in positions.items() for number, at in enumerate(own) if at in dialect.worded
    }
    lengths: dict[int, int] = {}
    for dialect, own in positions.items():
        lists = dict(dialect.lists)
        lengths = {number: lists[at] for number, at in enumerate(own) if at in lists} | lengths

    def form(dialect: Dialect) -> Form:
        wanted = np.zeros(len(used), WANTED)
        wanted["position"], wanted["kind"], wanted["number"] = (
            positions[dialect],
            shapes.NUMBER,
            range(len(used)),
        )
        for number in {*worded, *lengths, *kinds}:
            kind, buckets = kinds.get(number, ("number" if number in lengths else "text", 0))
            if kind == "number":
                wanted["length"][number] = lengths.get(number, 0)
            else:
                wanted["kind"][number], wanted["buckets"][number] = (
                    shapes.HASH if buckets else shapes.TEXT,
                    buckets,
                )
        return Form(dialect, wanted, options)

    with announcing_compilation(options):
        while True:
            forms = {dialect: form(dialect) for dialect in positions}
            findings = Findings(
                _scanned(files, [forms[dialect] for dialect in dialects], options), used, kinds, options
            )
            # The first lines can mislead about a column; it is then scanned again as what it is.
            if not (misjudged := findings.misjudged()):
                return findings.source()
            worded ^= misjudged


def _dialects(files: Sequence[LocalFile], options: ReadOptions) -> list[Dialect]:
    """A file that starts exactly as the first does, header included, is written like it."""
    first = sniff(files[0], options)
    top = files[0].head(first.data_start) if first.header_line and len(files) > 1 else None
    return [
        first,
        *(first if top and file.head(len(top)) == top else sniff(file, options) for file in files[1:]),
    ]


def _scanned(files: Sequence[LocalFile], forms: Sequence[Form], options: ReadOptions) -> list[ScannedFile]:
    cache, resources = Cache(options.resources), options.resources
    total = sum(file.size for file in files)
    # Small files are scanned side by side, and large ones each by all threads.
    together = _TINY_FILE * len(files) < total < 2 * resources.threads * PIECE * len(files) and len(files) > 1

    def scan(file: LocalFile, form: Form, advance: Callable[[int], None]) -> ScannedFile:
        run = partial(Scanner(file, form, 1 if together else resources.threads).run, advance)
        if len(files) > _FEW_FILES and file.size <= _TINY_FILE:
            scanned = ScannedFile(file, form, *run())
        else:
            scanned = ScannedFile(
                file, form, *cache.arrays(["csv", file.identity(), form.key], file.name, run)
            )
        if form.dialect.promised_rows not in (None, scanned.rows):
            raise DataError.of(
                f"this line is too short to be a row, and as a count it is wrong: {scanned.rows:,} rows "
                f"follow, not {form.dialect.promised_rows:,}",
                where=f"{file.name}, line {form.dialect.lines_above}",
                fix=f"complete the row, or skiprows={form.dialect.lines_above}",
            )
        return scanned

    with progress(f"Scanning {files[0].name}", total, resources) as advance:
        jobs = [partial(scan, file, form, advance) for file, form in zip(files, forms, strict=True)]
        scanned = list(in_order(jobs, resources.threads)) if together else [job() for job in jobs]
    if not any(file.rows for file in scanned):
        has = "a header but no rows" if forms[0].dialect.header_line else "no rows"
        raise DataError.of(
            f"the file is empty: it has {has}", where=files[0].name, fix="header=None if that line is a row"
        )
    return scanned
