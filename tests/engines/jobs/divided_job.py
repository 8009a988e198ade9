"""Two ranks of a torch.distributed job open the same data, and count the bytes that each reads."""

import gzip
import os
import time
from functools import partial

import numpy as np
import outcomes
import psutil

import nextbatch
from nextbatch.sources import source
from nextbatch.sources.csv import csv_source, scan
from nextbatch.sources.selection import Selection
from nextbatch.storage import archives, divided_work

ROWS, COLUMNS = 16_000, 50
FOLDER = outcomes.NOTES


def write_files():
    rng = np.random.default_rng(0)
    header = ",".join([*(f"c{column}x" for column in range(COLUMNS)), "y"]) + "\n"
    rows = [
        ",".join(map(str, [*row, row[0] > 0])) + "\n" for row in rng.normal(size=(ROWS, COLUMNS)).tolist()
    ]
    (FOLDER / "one.csv").write_text("".join([header, *rows]))
    for number in range(8):
        text = "".join([header, *rows[number::8]])
        (FOLDER / f"{number}.part.csv").write_text(text)
        (FOLDER / f"{number}.csv.gz").write_bytes(gzip.compress(text.encode(), 1))


def slowed(function, seconds):
    def slow(*arguments):
        time.sleep(seconds)
        return function(*arguments)

    return slow


def make_it_like_large_data():
    """Many pieces, each so slow that the machine's other work does not decide who gets it."""
    scan.PIECE, source.CELLS_PER_JOB = 1 << 18, 1 << 13
    divided_work.SMALLEST_SEGMENT = csv_source.SMALLEST_SEGMENT = 1 << 19
    scan.PieceScanner.scan = slowed(scan.PieceScanner.scan, 0.01)
    Selection._job = slowed(Selection._job, 0.005)
    archives.copy = slowed(archives.copy, 0.05)


def opened(pattern, cache):
    """The bytes that it reads to load, split and scale, and the scaling."""
    before = psutil.Process().io_counters().read_chars
    data = nextbatch.load(FOLDER / pattern, label="y", scale="standard", threads=1, cache_dir=FOLDER / cache)
    train, _ = data.split(0.8, 0.2, seed=0)
    scaling = train.recipe.x.scaling
    read = psutil.Process().io_counters().read_chars - before
    return {"read": read, "scaling": [scaling.shift.tolist(), scaling.divisor.tolist()]}


def main(rank):
    import torch.distributed as distributed

    distributed.init_process_group("gloo", outcomes.STORE, rank=rank, world_size=2)
    opened("0.csv.gz", f"imports-{rank}")
    make_it_like_large_data()

    def alone_together_and_later(pattern):
        alone = opened(pattern, f"alone-{rank}")
        distributed.barrier()
        together = opened(pattern, "shared")
        return {"alone": alone, "together": together, "later": opened(pattern, "shared")}

    def with_a_rank_that_dies():
        distributed.barrier()
        if rank == 1:
            scan_piece, calls = scan.PieceScanner.scan, iter(range(5, -1, -1))
            scan.PieceScanner.scan = lambda *given: scan_piece(*given) if next(calls) else os._exit(0)
        return opened("one.csv", "deserted")

    patterns = {"one file": "one.csv", "eight files": "*.part.csv", "eight .gz files": "*.csv.gz"}
    outcomes.run(rank, {name: partial(alone_together_and_later, each) for name, each in patterns.items()})
    if rank == 1:
        outcomes.run(rank, {"deserted": lambda: "dies"})
    outcomes.run(rank, {"deserted": with_a_rank_that_dies})
    outcomes.finish()


if "RANK" in os.environ:
    main(int(os.environ["RANK"]))
else:
    write_files()
    outcomes.launch_two()
