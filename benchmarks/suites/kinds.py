"""Data that is no table: JPEG files, and a compressed HDF5 array beyond `memory`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import nextbatch
from benchmarks.files import MB
from benchmarks.results import Comparison
from benchmarks.settings import Settings, Suite
from benchmarks.timing import compare, count_rows

BATCH_SIZE = 64
SIDE = 96
STORED_SIZE = (400, 300)
CLASSES = 10
COLUMNS = 1000
CHUNK_ROWS = 256

# Does all that comes before the first epoch, and gives something that is looped over for each epoch.
Start = Callable[[], Iterable]


def first_and_later(
    work: str, ours: Start, peers: dict[str, Start], targets: tuple[float, float], settings: Settings
) -> Iterator[Comparison]:
    def first_epoch(start: Start) -> Callable[[], int]:
        return lambda: count_rows(start())

    def later_epoch(start: Start) -> Callable[[], int]:
        return partial(count_rows, start())  # `compare` runs an epoch before it times any

    for name, run, target, between in (
        ("first epoch", first_epoch, targets[0], settings.empty_scratch),
        ("later epochs", later_epoch, targets[1], None),
    ):
        theirs = {peer: run(start) for peer, start in peers.items()}
        yield from compare(work, {name: run(ours)}, theirs, settings.repeats, target, between=between)


# Pictures


def write_jpegs(count: int, parent: Path) -> Path:
    """Smooth patches with some grain, which compress about as photographs do."""
    from PIL import Image

    folder = parent / f"jpegs-{count}"
    rng = np.random.default_rng(0)
    for number in range(count):
        path = folder / str(number % CLASSES) / f"{number}.jpg"
        if not path.exists():
            patches = Image.fromarray(rng.integers(20, 236, (15, 20, 3), np.uint8)).resize(STORED_SIZE)
            grain = rng.integers(0, 16, (*STORED_SIZE[::-1], 1), np.uint8)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.asarray(patches) + grain).save(path, quality=85)
    return folder


def labelled_paths(folder: Path) -> tuple[list[str], list[int]]:
    paths = sorted(folder.glob("*/*.jpg"))
    return list(map(str, paths)), [int(path.parent.name) for path in paths]


class PictureFolder:
    """What torchvision's ImageFolder does with Resize and PILToTensor."""

    def __init__(self, folder: Path) -> None:
        self.paths, self.labels = labelled_paths(folder)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[np.ndarray, int]:
        from PIL import Image

        with Image.open(self.paths[row]) as picture:
            resized = picture.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        return np.array(resized), self.labels[row]


def with_dataloader(folder: Path) -> Iterable:
    import torch
    from torch.utils.data import DataLoader

    workers = torch.get_num_threads()
    return DataLoader(
        PictureFolder(folder), BATCH_SIZE, shuffle=True, num_workers=workers, persistent_workers=True
    )


def with_tfdata(folder: Path) -> Iterable:
    import tensorflow as tf

    def decoded(path: object, label: object) -> tuple:
        picture = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        return tf.cast(tf.image.resize(picture, (SIDE, SIDE)), tf.uint8), label

    paths, labels = labelled_paths(folder)
    rows = tf.data.Dataset.from_tensor_slices((paths, labels)).map(decoded, tf.data.AUTOTUNE).cache()
    return rows.shuffle(len(paths)).batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE)


def picture_batches(folder: Path, settings: Settings) -> Iterable:
    data = nextbatch.load(folder, shape=(SIDE, SIDE, 3), cache_dir=settings.empty_folder())
    return data.batches(BATCH_SIZE)


def jpegs(settings: Settings) -> Iterator[Comparison]:
    folder = write_jpegs(max(CLASSES, round(settings.megabytes * MB / (SIDE * SIDE * 3))), settings.folder)
    peers = {
        "DataLoader with workers": partial(with_dataloader, folder),
        "tf.data with `cache()`": partial(with_tfdata, folder),
    }
    work = f"JPEGs of {STORED_SIZE[0]}x{STORED_SIZE[1]} to {SIDE}x{SIDE}"
    yield from first_and_later(work, partial(picture_batches, folder, settings), peers, (1.5, 2), settings)


# HDF5


def write_hdf5(rows: int, parent: Path) -> Path:
    import h5py

    path, unfinished = parent / f"gzip-{rows}.h5", parent / "unfinished.h5"
    if not path.exists():
        rng = np.random.default_rng(0)
        with h5py.File(unfinished, "w") as file:
            chunks = (min(CHUNK_ROWS, rows), COLUMNS)
            x = file.create_dataset("x", (rows, COLUMNS), "f4", chunks=chunks, compression="gzip")
            for start in range(0, rows, CHUNK_ROWS):
                x[start : start + CHUNK_ROWS] = rng.random(
                    (min(CHUNK_ROWS, rows - start), COLUMNS), np.float32
                )
            file["y"] = rng.integers(0, CLASSES, rows)
        unfinished.rename(path)
    return path


class WholeChunks:
    """The quickest way with h5py alone. Rows are shuffled only within their chunk."""

    def __init__(self, path: Path) -> None:
        self._path, self._rng = path, np.random.default_rng(0)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        import h5py

        with h5py.File(self._path, "r") as file:
            all_x, all_y = file["x"], file["y"][:]
            for start in self._rng.permutation(range(0, len(all_y), CHUNK_ROWS)):
                x, y = all_x[start : start + CHUNK_ROWS], all_y[start : start + CHUNK_ROWS]
                order = self._rng.permutation(len(y))
                for first in range(0, len(y), BATCH_SIZE):
                    rows = order[first : first + BATCH_SIZE]
                    yield x[rows], y[rows]


def hdf5_batches(path: Path, settings: Settings) -> Iterable:
    data = nextbatch.load(path, memory=settings.megabytes * MB / 4, cache_dir=settings.empty_folder())
    return data.batches(BATCH_SIZE)


def gzip_hdf5(settings: Settings) -> Iterator[Comparison]:
    path = write_hdf5(max(1, round(settings.megabytes * MB / (4 * COLUMNS))), settings.folder)
    peers = {"h5py, whole chunks in random order": partial(WholeChunks, path)}
    work = f"gzip HDF5, {COLUMNS:,} columns, 4 times `memory`"
    yield from first_and_later(work, partial(hdf5_batches, path, settings), peers, (0.8, 10), settings)


SUITE = Suite(
    "kinds",
    f"Shuffled batches of {BATCH_SIZE}. The size is that of the decoded rows. A first epoch includes opening "
    "the data, with an empty cache.",
    100,
    {"jpeg": jpegs, "hdf5": gzip_hdf5},
)
