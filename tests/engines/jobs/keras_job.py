"""Keras on two JAX processes, under keras.distribution."""

import os
import socket
import sys

import outcomes

if "RANK" not in os.environ:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    # On the CPU platform JAX asks no metadata server for TPUs.
    outcomes.launch_two(COORDINATOR=address, KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
    sys.exit()

import jax
import numpy as np
from jax._src import distributed, xla_bridge
from jax._src.lib import _jax

RANK, SIZE = int(os.environ["RANK"]), 4


def cpu_client_on_loopback():
    """JAX's own lets gloo listen on whichever address the machine's name stands for."""
    collectives = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname="127.0.0.1")
    return xla_bridge.make_cpu_client(collectives)


xla_bridge.register_backend_factory("cpu", cpu_client_on_loopback, priority=0, fail_quietly=False)
jax.distributed.initialize(
    os.environ["COORDINATOR"],
    num_processes=2,
    process_id=RANK,
    coordinator_bind_address=os.environ["COORDINATOR"],
    cluster_detection_method="deactivate",
)

import keras  # noqa: E402

import nextbatch  # noqa: E402


def data_parallel(auto_shard):
    return keras.distribution.DataParallel(auto_shard_dataset=auto_shard)


def one_model_on_both(auto_shard=True):
    mesh = keras.distribution.DeviceMesh((1, 2), ["batch", "model"], keras.distribution.list_devices())
    layouts = keras.distribution.LayoutMap(mesh)
    return keras.distribution.ModelParallel(layout_map=layouts, auto_shard_dataset=auto_shard)


def fit(distribution, rows, **options):
    """After each epoch: how often the joint model has seen each row, and this process's latest batch."""
    column = np.arange(rows, dtype=np.float32)[:, None]
    loader = nextbatch.load(column, column.copy()).batches(SIZE, **options)
    dataset, given, visits, latest = loader.to_keras(), [], [], []

    class Recording(type(dataset)):
        def __getitem__(self, index):
            batch = super().__getitem__(index)
            given.append(batch[0][:, 0].astype(int).tolist())
            return batch

    def note(*_):
        visits.append((-model.get_weights()[0][:, 0]).tolist())
        latest.append(given[-1])

    dataset.__class__ = Recording
    with distribution.scope():
        # Each row has a weight of its own, which falls by one whenever the row is trained on.
        table = keras.layers.Embedding(rows, 1, embeddings_initializer="zeros")
        model = keras.Sequential([keras.Input((1,)), table, keras.layers.Flatten()])
        model.compile(keras.optimizers.SGD(1.0), Sum(reduction="sum"))
        callback = keras.callbacks.LambdaCallback(on_epoch_end=note)
        model.fit(dataset, epochs=3, callbacks=[callback], verbose=0)
    return {"visits": visits, "latest": latest, "epoch": loader.epoch}


class Sum(keras.losses.Loss):
    def call(self, y, output):
        return output[:, 0]


SCENARIOS = {
    "by Keras": lambda: fit(data_parallel(True), 48, shard=False, seed=0),
    "by Keras in order": lambda: fit(data_parallel(True), 48, shuffle=False),
    "by shard": lambda: fit(data_parallel(False), 46, shard=True, seed=0),
    "by shard with drop_last": lambda: fit(data_parallel(False), 45, shard=True, seed=0, drop_last=True),
    "one model": lambda: fit(one_model_on_both(), 45, shard=(0, 1), seed=0),
    "undecided": lambda: fit(data_parallel(True), 48, seed=0),
    "twice": lambda: fit(data_parallel(True), 48, shard=True, seed=0),
    "no seed": lambda: fit(data_parallel(True), 48, shard=False),
    "short batch by Keras": lambda: fit(data_parallel(True), 46, shard=False, seed=0),
    "odd batches by Keras": lambda: fit(data_parallel(True), 44, shard=False, seed=0),
    "odd rows by Keras": lambda: fit(data_parallel(True), 45, shard=False, seed=0),
    "odd rows by shard": lambda: fit(data_parallel(False), 45, shard=True, seed=0),
    "one model with no seed": lambda: fit(one_model_on_both(False), 48, shard=False),
    "one model by shard": lambda: fit(one_model_on_both(), 48, shard=True, seed=0),
}
outcomes.run(RANK, SCENARIOS)
