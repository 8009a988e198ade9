"""Arrays in memory, and handing their batches to each framework."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

import nextbatch
from benchmarks.epochs import epoch_of, hand_written_loop
from benchmarks.files import MB
from benchmarks.results import Comparison
from benchmarks.settings import Settings, Suite
from benchmarks.timing import Run, compare, count_rows

HAND_OVER_STEPS = 2000  # the frameworks' own ways are too slow for more


@dataclass(frozen=True)
class Shape:
    columns: int
    batch_size: int
    loop_target: float
    torch_target: float
    jax_target: float | None = None

    def __str__(self) -> str:
        return f"{self.columns} columns by {self.batch_size}"


SHAPES = (
    Shape(10, 32, loop_target=2, torch_target=10, jax_target=5),
    Shape(784, 128, loop_target=1.3, torch_target=5),
)
Case = Callable[[Shape, np.ndarray, np.ndarray, int], list[Comparison]]


def random_arrays(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.random((rows, columns), dtype=np.float32), rng.integers(0, 10, rows)


def rows_of_floats(megabytes: float, columns: int) -> int:
    return max(1, round(megabytes * MB / (4 * columns)))


def on_each_shape(case: Case, settings: Settings, steps: float = HAND_OVER_STEPS) -> Iterator[Comparison]:
    for shape in SHAPES:
        rows = min(rows_of_floats(settings.megabytes, shape.columns), steps * shape.batch_size)
        yield from case(shape, *random_arrays(rows, shape.columns), settings.repeats)


def with_numpy(shape: Shape, x: np.ndarray, y: np.ndarray, repeats: int) -> list[Comparison]:
    data, size = nextbatch.load(x, y), shape.batch_size
    ours = {
        "`batches`": epoch_of(data.batches(size)),
        "`next_batch`": lambda: count_rows(data.next_batch(size) for _ in range(0, len(x), size)),
    }
    peers = {"`x[order[i:j]]` loop": lambda: count_rows(hand_written_loop(x, y, size))}
    return compare(str(shape), ours, peers, repeats, shape.loop_target)


def with_torch(shape: Shape, x: np.ndarray, y: np.ndarray, repeats: int) -> list[Comparison]:
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    batches = partial(nextbatch.load(x, y).batches, shape.batch_size)
    tensors = TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    peers = {"DataLoader": epoch_of(DataLoader(tensors, shape.batch_size, shuffle=True))}
    return [
        *compare(
            str(shape), {'`to="torch"`': epoch_of(batches(to="torch"))}, peers, repeats, shape.torch_target
        ),
        *compare(str(shape), {"`to_torch()`": epoch_of(batches().to_torch())}, peers, repeats),
    ]


def with_jax(shape: Shape, x: np.ndarray, y: np.ndarray, repeats: int) -> list[Comparison]:
    import jax

    def finished(batches: Iterator) -> int:
        return count_rows(map(jax.block_until_ready, batches))

    loader = nextbatch.load(x, y).batches(shape.batch_size, to="jax")
    loop = partial(hand_written_loop, x, y, shape.batch_size)
    peers = {"loop with `device_put`": lambda: finished(map(jax.device_put, loop()))}
    return compare(str(shape), {'`to="jax"`': partial(finished, loader)}, peers, repeats, shape.jax_target)


def with_tf(shape: Shape, x: np.ndarray, y: np.ndarray, repeats: int) -> list[Comparison]:
    import tensorflow as tf

    batches = partial(nextbatch.load(x, y).batches, shape.batch_size)
    ours = {'`to="tf"`': epoch_of(batches(to="tf")), "`to_tf()`": epoch_of(batches().to_tf())}
    usual = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x)).batch(shape.batch_size)
    return compare(
        str(shape), ours, {"`from_tensor_slices`": epoch_of(usual.prefetch(tf.data.AUTOTUNE))}, repeats
    )


def with_keras(shape: Shape, x: np.ndarray, y: np.ndarray, repeats: int) -> list[Comparison]:
    import keras

    def fit(*data: object, **options: object) -> Run:
        model = keras.Sequential([keras.Input((shape.columns,)), keras.layers.Dense(10, "softmax")])
        model.compile("sgd", "sparse_categorical_crossentropy")

        def run() -> int:
            model.fit(*data, verbose=0, **options)
            return len(x)

        return run

    ours = {"`fit` on `to_keras()`": fit(nextbatch.load(x, y).batches(shape.batch_size).to_keras())}
    return compare(str(shape), ours, {"`fit(x, y)`": fit(x, y, batch_size=shape.batch_size)}, repeats, 1)


SUITE = Suite(
    "arrays",
    f"Shuffled epochs of float32 rows with labels. Hand-overs run at most {HAND_OVER_STEPS:,} batches; "
    "Keras trains one dense layer.",
    100,
    {
        "numpy": partial(on_each_shape, with_numpy, steps=float("inf")),
        "torch": partial(on_each_shape, with_torch),
        "jax": partial(on_each_shape, with_jax),
        "tf": partial(on_each_shape, with_tf),
        "keras": partial(on_each_shape, with_keras),
    },
)
