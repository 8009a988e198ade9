"""Two Ray Train workers share each epoch of one CSV file, and count the rows that they see."""

import os
import site
import socket
import tempfile
from pathlib import Path

# Ray reads these on import. Without the second it finds its address by routing towards a public DNS
# server, and listens there; despite the name, it applies to Linux too.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import numpy as np
import ray
import ray.train
import torch
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from torch import distributed, nn

import nextbatch

ROWS, INPUTS, EPOCHS = 2_001, ["a", "b", "c", "d"], 3


def train_worker(config):
    folder, context = config["folder"], ray.train.get_context()
    data = nextbatch.load(folder / "points.csv", label="target", features={"inputs": INPUTS, "id": ["id"]})
    loader = data.batches(32, seed=0, shard=True, to="torch")  # the rank comes from Ray

    # On a cluster TorchTrainer does this, but with a TCP store that listens on every interface.
    store, rank = (folder / "store").as_uri(), context.get_world_rank()
    distributed.init_process_group("gloo", store, rank=rank, world_size=context.get_world_size())
    model = nn.parallel.DistributedDataParallel(nn.Linear(len(INPUTS), 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03)

    for epoch in range(EPOCHS):
        visits, squared_error = torch.zeros(len(data)), torch.zeros(())
        for x, y in loader:
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(x["inputs"])[:, 0], y)
            loss.backward()
            optimizer.step()
            visits += torch.bincount(x["id"][:, 0].long(), minlength=len(data))
            squared_error += loss.item() * len(y)

        own_rows = int(visits.sum())
        distributed.all_reduce(visits)
        distributed.all_reduce(squared_error)
        metrics = {"epoch": epoch, "loss": squared_error.item() / len(data), "own_rows": own_rows}
        metrics["rows_seen_once"] = int((visits == 1).sum())
        with tempfile.TemporaryDirectory() as saved:
            torch.save(
                {"model": model.module.state_dict(), "loader": loader.state_dict()}, f"{saved}/state.pt"
            )
            ray.train.report(metrics, ray.train.Checkpoint.from_directory(saved) if rank == 0 else None)


def write_points(path):
    x = np.random.default_rng(0).normal(size=(ROWS, len(INPUTS)))
    table = np.column_stack([np.arange(ROWS), x, x @ [1, -2, 3, 0.5]])
    np.savetxt(path, table, "%.6g", ",", header=",".join(["id", *INPUTS, "target"]), comments="")


def start_private_ray(folder):
    """A Ray of our own on loopback, which looks nothing up. On a cluster, `ray.init()` replaces this."""
    # Even with usage reports off, Ray asks three clouds' metadata servers where it runs, unless it finds
    # a cluster configuration in the home folder. So its processes get a home with an empty one.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(folder))
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    return ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=2,
        num_gpus=0,
        resources={"TPU": 0},  # a TPU that Ray detects is looked up in Google's metadata server
        object_store_memory=100_000_000,
        _system_config={"enable_metrics_collection": False},
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, start_private_ray(Path(folder)):
        write_points(Path(folder, "points.csv"))
        result = DataParallelTrainer(
            train_worker,
            train_loop_config={"folder": Path(folder)},
            scaling_config=ray.train.ScalingConfig(num_workers=2),
            run_config=ray.train.RunConfig(storage_path=folder),
        ).fit()
    for _, metrics in result.best_checkpoints:
        print(
            "epoch {epoch}: loss {loss:.4f}, {rows_seen_once} rows seen once, {own_rows} by rank 0".format(
                **metrics
            )
        )
