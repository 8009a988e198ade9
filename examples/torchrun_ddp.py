"""Two torchrun processes train one model. Kill the job at any time and start it again: it ends the same.

python examples/torchrun_ddp.py FOLDER
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import distributed, nn

import nextbatch

ROWS, FEATURES = 5_001, 8
EPOCHS, BATCH, SAVE_EVERY = 3, 32, 50


def train(folder, store):
    torch.manual_seed(0)
    model, loss = nn.Sequential(nn.Linear(FEATURES, 16), nn.ReLU(), nn.Linear(16, 2)), nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    # After the optimizer, whose imports would keep the group's threads alive and abort the exit at times.
    distributed.init_process_group(
        "gloo", store.as_uri(), rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"])
    )
    leads = distributed.get_rank() == 0

    # One rank scans the file, and the other finds the result in the cache.
    data = nextbatch.load(folder / "points.csv", label="label", scale="standard")
    loader = data.batches(BATCH, seed=0, shard=True, model=model, loss=loss, to="torch")

    # The loader's state is the same on every rank, so one checkpoint serves them all.
    parts, checkpoint = {"model": model, "optimizer": optimizer, "loader": loader}, folder / "checkpoint.pt"
    step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    if leads:
        print(f"starting after step {step}, in epoch {loader.epoch}", flush=True)

    parallel = nn.parallel.DistributedDataParallel(model)
    while loader.epoch < EPOCHS:
        for x, y in loader:
            optimizer.zero_grad()
            error = loss(parallel(x), y)
            error.backward()
            optimizer.step()
            step += 1
            if leads and step % SAVE_EVERY == 0:
                draft = folder / f"step-{step}.draft"  # a kill must not leave half a checkpoint
                torch.save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, draft)
                draft.replace(checkpoint)
                print(f"saved step {step}, loss {error.item():.3f}", flush=True)
    if leads:
        torch.save(model.state_dict(), folder / "weights.pt")


def write_points(path):
    x = np.random.default_rng(0).normal(size=(ROWS, FEATURES))
    header = ",".join([*(f"x{feature}" for feature in range(FEATURES)), "label"])
    draft = path.with_suffix(".draft")
    np.savetxt(draft, np.column_stack([x, x[:, 0] * x[:, 1] > 0]), "%.5g", ",", header=header, comments="")
    draft.replace(path)


def launch(folder):
    """Run this file under torchrun, out of reach of other machines.

    torch's TCP store listens on every interface whatever address it is given, so the processes meet in
    files. On a cluster, use torchrun's usual options and a plain `init_process_group()`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "points.csv").exists():
        write_points(folder / "points.csv")
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    with tempfile.TemporaryDirectory(dir=folder) as stores:
        torchrun = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            "--local-addr=127.0.0.1",
        ]
        meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={stores}/agent"]
        subprocess.run(
            [*torchrun, *meeting, __file__, folder, f"{stores}/ranks"], env=os.environ | loopback, check=True
        )


if __name__ == "__main__":
    paths = [Path(argument).resolve() for argument in sys.argv[1:]]
    if "TORCHELASTIC_RUN_ID" in os.environ:
        train(*paths)
        # Only now that the DDP wrapper is gone: as the group's last owner it can deadlock with gloo.
        distributed.destroy_process_group()
    elif len(paths) == 1:
        launch(*paths)
    else:
        sys.exit(__doc__)
