"""Lets a DataLoader's worker processes agree on the epoch, which none of them can remember."""

import json
import multiprocessing
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from nextbatch.storage.leases import when_dropped

_LOOPS_REMEMBERED = 16  # the workers of one loop start together, so older loops are never asked for


class WorkerEpochs:
    """A ledger of loops in a temporary file: unlike shared memory and locks, a path survives any pickling."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="nextbatch-"))
        when_dropped(self, partial(shutil.rmtree, self._folder, ignore_errors=True))

    def claim(self, loop: str, worker: int, first: int) -> int:
        """In a worker: the epoch of the loop that it is starting. `first` is where its loader stands."""
        parent = multiprocessing.parent_process()
        path = self._folder / f"{parent.pid if parent else 0}-{first}"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            loops = _read(path)
            entry = next((entry for entry in reversed(loops) if entry["loop"] == loop), None)
            # A script that seeds torch before each epoch gives its loops the same name.
            if entry is None or worker in entry["workers"]:
                epoch = loops[-1]["epoch"] + 1 if loops else first
                entry = {"loop": loop, "epoch": epoch, "workers": []}
                loops.append(entry)
            entry["workers"].append(worker)
            draft = path.with_suffix(".draft")
            draft.write_text(json.dumps(loops[-_LOOPS_REMEMBERED:]))
            draft.replace(path)
        return int(entry["epoch"])

    def served(self, first: int) -> int:
        """In the workers' parent: how many epochs they have served from `first` on."""
        loops = _read(self._folder / f"{os.getpid()}-{first}")
        return int(loops[-1]["epoch"]) + 1 - first if loops else 0


def _read(path: Path) -> list[dict[str, Any]]:
    return list(json.loads(path.read_text())) if path.exists() else []
