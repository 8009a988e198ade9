"""Accelerate on two processes."""

import os
import sys
from itertools import islice

import outcomes

if "RANK" not in os.environ:
    outcomes.launch_two(LOCAL_WORLD_SIZE="2", OMP_NUM_THREADS="1")
    sys.exit()

import numpy as np
from accelerate import Accelerator, DataLoaderConfiguration
from torch import distributed
from torch.utils.data import DataLoader

import nextbatch

RANK, EVEN, ODD = int(os.environ["RANK"]), 46, 45


def numbered(rows, labelled=True):
    column = np.arange(rows, dtype=np.float32)[:, None]
    return nextbatch.load(column, column.copy() if labelled else None)


def rows_of(batches):
    return [int(row) for x, _ in batches for row in x[:, 0]]


def prepared_epochs(batches, **configuration):
    prepared = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**configuration)).prepare(
        batches
    )
    return [rows_of(prepared), rows_of(prepared)]


def own_share(labelled=True):
    device = Accelerator(cpu=True).device
    return numbered(ODD, labelled).batches(4, shard=True, seed=0, to="torch", device=device)


def dataloader(rows, labelled=True, workers=0, **options):
    return DataLoader(numbered(rows, labelled).batches(4, **options).to_torch(), None, num_workers=workers)


def resume():
    accelerator, loader = Accelerator(cpu=True), own_share()
    accelerator.register_for_checkpointing(loader)
    before = rows_of(islice(loader, 2))
    accelerator.save_state(outcomes.NOTES / "saved")
    accelerator.wait_for_everyone()
    accelerator, loader = Accelerator(cpu=True), own_share()
    accelerator.register_for_checkpointing(loader)
    accelerator.load_state(outcomes.NOTES / "saved")
    return [before + rows_of(loader), rows_of(loader)]


def next_batches(**options):
    data = numbered(48)
    return [rows_of(data.next_batch(4, **options) for _ in range(6)) for _ in range(2)]


undecided, undecided_dataloader = numbered(ODD).batches(4), dataloader(EVEN)
distributed.init_process_group("gloo", outcomes.STORE, rank=RANK, world_size=2)

SCENARIOS = {
    "loader": lambda: prepared_epochs(own_share()),
    "unlabelled loader": lambda: prepared_epochs(own_share(labelled=False)),
    "to_torch": lambda: prepared_epochs(own_share().to_torch()),
    "resume": resume,
    "DataLoader": lambda: prepared_epochs(dataloader(EVEN, shard=False)),
    "DataLoader with workers": lambda: prepared_epochs(dataloader(EVEN, workers=2, shard=False)),
    "DataLoader in order": lambda: prepared_epochs(dataloader(EVEN, shuffle=False)),
    "sharded DataLoader": lambda: prepared_epochs(dataloader(EVEN, shard=True, seed=0)),
    "sharded DataLoader with workers": lambda: prepared_epochs(own_share().to_torch(num_workers=1)),
    "odd DataLoader": lambda: prepared_epochs(dataloader(ODD, shard=False)),
    "unlabelled DataLoader": lambda: prepared_epochs(dataloader(EVEN, labelled=False, shard=False)),
    "undispatched DataLoader": lambda: prepared_epochs(dataloader(EVEN, shard=False), dispatch_batches=False),
    "undecided loader": lambda: prepared_epochs(undecided),
    "undecided to_torch": lambda: prepared_epochs(undecided.to_torch()),
    "undecided DataLoader": lambda: prepared_epochs(undecided_dataloader),
    "undecided next_batch": next_batches,
    "next_batch": lambda: next_batches(shard=True, seed=0),
}
outcomes.run(RANK, SCENARIOS)
distributed.barrier()
outcomes.finish()
