"""Numeric CSV files."""

from collections.abc import Iterator

from benchmarks import contents
from benchmarks.epochs import WARM_UP_MB, Epochs
from benchmarks.peers import PEERS
from benchmarks.processes import first_batch_code, seconds_to_run
from benchmarks.results import Cost
from benchmarks.settings import Settings, Suite


def compilation(settings: Settings) -> Cost:
    code = first_batch_code(repr(str(settings.csv(contents.DECIMALS, WARM_UP_MB).paths[0])))
    compiled = settings.empty_folder()
    cold, warm = (
        seconds_to_run(code, NUMBA_CACHE_DIR=compiled, NEXTBATCH_CACHE_DIR=settings.empty_folder())
        for _ in range(2)
    )
    return Cost("nextbatch's one-time compilation", "s", cold - warm, limit=10)


def imports(settings: Settings) -> Iterator[Cost]:
    """What the epochs leave out."""
    for library in ("nextbatch", *(PEERS[peer][1] for peer in settings.peers)):
        yield Cost(f"a new process imports {library}", "s", seconds_to_run(f"import {library}"))
    yield compilation(settings)


SUITE = Suite(
    "csv",
    "MB of text a second, from the page cache, into batches of 256. Peers are given the types and shuffle "
    "inside a chunk; nextbatch shuffles the whole file. First: `load` with an empty cache, plus an epoch. "
    "Later: a further epoch, parsed from the file again, as where the cache has no room.",
    400,
    {
        "wide": Epochs("6,100 integers", contents.WIDE, 5, 10),
        "mixed": Epochs("3,000 signed integers", contents.MIXED, 5, 10),
        "pixels": Epochs("785 pixel values", contents.PIXELS, 3, 6, show_kept=True),
        "floats": Epochs("29 long floats", contents.FLOATS, 2, 3, show_kept=True),
        "decimals": Epochs("11 short decimals", contents.DECIMALS, 2, 3, show_kept=True),
        "imports": imports,
    },
)
