"""torch's DataLoader. It has no parser, so a worker for each core runs np.loadtxt on its own share."""

import os
from collections.abc import Iterator

import numpy as np
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from benchmarks.files import Table
from benchmarks.peers import Form, Pair, with_loadtxt


class Chunks(IterableDataset):
    def __init__(self, table: Table) -> None:
        self.table = table

    def __iter__(self) -> Iterator[np.ndarray]:
        worker = get_worker_info()
        return with_loadtxt.stretches(self.table, worker.id, worker.num_workers)


def read(table: Table) -> Iterator[Pair]:
    for x in DataLoader(Chunks(table), batch_size=None, num_workers=os.cpu_count()):
        yield x.numpy(), None


def forms(table: Table) -> dict[str, Form]:
    return {} if table.text else {"np.loadtxt in a worker for each core": read}
