"""Every source keeps the same promises. To add one, add an entry to SOURCES.

Each source holds the same rows: 12 values, of which the first is the row's number, and one of three classes.
"""

import gzip
import json
import os
import pickle
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
import scipy.io
import scipy.sparse
import sklearn.datasets
import torch
import zarr
from PIL import Image
from support import same

import nextbatch
from nextbatch import DataError, ShapeError, Spec
from nextbatch.cli import main

ROWS, WIDTH = 60, 12
X = (np.arange(ROWS)[:, None] * np.arange(1, WIDTH + 1) % 251).astype(np.uint8)
Y = np.repeat([0, 1, 2], [30, 20, 10])
SMALL = {"memory": 100}


@dataclass(frozen=True)
class Kind:
    """`make(folder, x, y)` gives the first arguments of `load`."""

    make: Callable
    options: dict = field(default_factory=dict)  # that say how the data is prepared, which like= settles
    reading: dict = field(default_factory=dict)  # that like= needs too
    has_path: bool = True
    scaled_as: tuple = (ROWS, WIDTH)  # each value on the last axis is scaled by itself


def frame(x, y):
    return pandas.DataFrame(x, columns=[f"c{column}" for column in range(WIDTH)]).assign(label=y)


def table_file(save):
    def make(folder, x, y):
        save(frame(x, y), folder / "table")
        return (folder / "table",)

    return make


def lists_file(save):
    def make(folder, x, y):
        save(pandas.DataFrame({"values": x.tolist(), "kind": y}), folder / "table")
        return (folder / "table",)

    return make


def npy_files(folder, x, y):
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    return folder / "x.npy", folder / "y.npy"


def picture_folder(folder, x, y):
    for pixels, label in zip(x, y, strict=True):
        (folder / str(label)).mkdir(exist_ok=True)
        Image.fromarray(pixels.reshape(2, 2, 3)).save(folder / str(label) / f"{pixels[0]}.png")
    return (folder,)


def zipped_pictures(folder, x, y):
    paths = list(picture_folder(folder, x, y)[0].glob("*/*"))
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        for path in paths:
            archive.write(path, path.relative_to(folder))
    return (folder / "a.zip",)


def hdf5_file(folder, x, y, **layout):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("values", data=x, **layout)
        file["kind"] = y
    return (folder / "a.h5",)


def idx_files(folder, x, y):
    for name, array in (("x.gz", x), ("y.gz", y.astype(np.uint8))):
        header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
        (folder / name).write_bytes(gzip.compress(header + array.tobytes()))
    return folder / "x.gz", folder / "y.gz"


def libsvm_file(folder, x, y):
    sklearn.datasets.dump_svmlight_file(x.astype(float), y, str(folder / "a.svm"))
    return (folder / "a.svm",)


def matrix_market_file(folder, x, y):
    scipy.io.mmwrite(folder / "a.mtx", scipy.sparse.coo_array(x.astype(int)))
    return folder / "a.mtx", npy_files(folder, x, y)[1]


class Records:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return {"values": self.x[row], "kind": self.y[row]}


def in_memory(make, **more):
    return Kind(lambda _, x, y: make(x, y), has_path=False, **more)


BY_LABEL, BY_NAMES = {"label": "label"}, {"features": "values", "label": "kind"}
AS_PIXELS = (ROWS * 4, 3)
TO_PAD = {"options": {"label": "kind", "pad": 0}, "scaled_as": (ROWS * WIDTH, 1)}
CSV = table_file(lambda table, path: table.to_csv(path, index=False))
PARQUET = table_file(pandas.DataFrame.to_parquet)
GZIP_HDF5 = partial(hdf5_file, chunks=(7, 5), compression="gzip")
SOURCES = {
    "arrays": in_memory(lambda x, y: (x, y)),
    "npy": Kind(npy_files),
    "frame": in_memory(lambda x, y: (frame(x, y),), options=BY_LABEL),
    "csv": Kind(CSV, BY_LABEL),
    "csv beyond memory": Kind(CSV, BY_LABEL, SMALL),
    "parquet": Kind(PARQUET, BY_LABEL),
    "parquet beyond memory": Kind(PARQUET, BY_LABEL, SMALL),
    "json lines": Kind(table_file(partial(pandas.DataFrame.to_json, orient="records", lines=True)), BY_LABEL),
    "pictures": Kind(picture_folder, scaled_as=AS_PIXELS),
    "pictures beyond memory": Kind(picture_folder, reading=SMALL, scaled_as=AS_PIXELS),
    "zipped pictures": Kind(zipped_pictures, scaled_as=AS_PIXELS),
    "read": in_memory(
        lambda x, y: ([row.tobytes().hex() for row in x], y), reading={"read": bytearray.fromhex}
    ),
    "dataset of pairs": in_memory(lambda x, y: (torch.utils.data.TensorDataset(*map(torch.tensor, (x, y))),)),
    "dataset of dicts": in_memory(lambda x, y: (Records(x, y),), options={"label": "kind"}),
    "hdf5": Kind(GZIP_HDF5, BY_NAMES),
    "hdf5 beyond memory": Kind(GZIP_HDF5, BY_NAMES, SMALL),
    "plain hdf5 beyond memory": Kind(hdf5_file, BY_NAMES, SMALL),
    "zarr beyond memory": in_memory(lambda x, y: (zarr.array(x), y), reading=SMALL),
    "idx": Kind(idx_files),
    "lists to pad": in_memory(lambda x, y: (x.tolist(), y), options={"pad": 0}, scaled_as=(ROWS * WIDTH, 1)),
    "parquet lists to pad": Kind(lists_file(pandas.DataFrame.to_parquet), **TO_PAD),
    "csv lists to pad": Kind(
        lists_file(partial(pandas.DataFrame.to_csv, index=False)), reading=SMALL, **TO_PAD
    ),
    "dataset to pad": in_memory(lambda x, y: (Records(x, y),), **TO_PAD),
    "sparse": in_memory(lambda x, y: (scipy.sparse.csr_array(x), y)),
    "libsvm": Kind(libsvm_file),
    "matrix market": Kind(matrix_market_file),
}


@dataclass(frozen=True)
class Made:
    kind: Kind
    arguments: tuple
    other_arguments: tuple  # for every fourth row

    def load(self, **options):
        return nextbatch.load(*self.arguments, **self.kind.options, **self.kind.reading, **options)

    def load_other(self, like):
        return nextbatch.load(*self.other_arguments, **self.kind.reading, like=like)


def made_in(new_folder, kind):
    return Made(kind, kind.make(new_folder(), X, Y), kind.make(new_folder(), X[::4], Y[::4]))


@pytest.fixture(scope="module", params=SOURCES)
def source(request, tmp_path_factory):
    return made_in(partial(tmp_path_factory.mktemp, "source"), SOURCES[request.param])


def flat(x):
    return np.asarray(x).reshape(len(x), -1)


def rows_in(batches):
    """The rows' numbers, once each batch has been seen to hold their values and labels."""
    numbers = []
    for x, y in batches:
        own = flat(x)[:, 0].astype(int)
        same(flat(x), X[own])
        same(y, Y[own])
        numbers += own.tolist()
    return numbers


def test_each_epoch_has_every_row_once_in_the_order_that_arrays_get(source):
    loader, of_arrays = source.load().batches(8, seed=1), nextbatch.load(X, Y).batches(8, seed=1)
    first, second = rows_in(loader), rows_in(loader)
    assert sorted(first) == sorted(second) == list(range(ROWS))
    assert [first, second] == [rows_in(of_arrays), rows_in(of_arrays)]
    assert rows_in([source.load()[:], source.load().arrays()]) == list(range(ROWS)) * 2


def test_a_split_shares_no_row_and_keeps_the_classes_in_proportion(source):
    train, test = (rows_in(part.batches(8)) for part in source.load().split(0.8, 0.2))
    assert sorted(train + test) == list(range(ROWS))
    assert np.bincount(Y[test]).tolist() == [6, 4, 2]


def test_balancing(source):
    data = source.load()
    assert np.bincount(Y[rows_in(data.batches(8, balance=True))]).tolist() == [20, 20, 20]
    assert data.class_weights[2] == 2


def test_scaling_comes_from_the_training_part_and_like_repeats_it(source, tmp_path):
    train, test = source.load(scale="standard").split(45, 15, shuffle=False)
    values = X.reshape(source.kind.scaled_as).astype(float)
    trained = values[: len(values) * 45 // ROWS]
    expected = ((values - trained.mean(axis=0)) / trained.std(axis=0)).reshape(X.shape)
    np.testing.assert_allclose(flat(test[:][0]), expected[45:], atol=1e-5)
    train.recipe.save(tmp_path / "recipe.json")
    for like in (train, tmp_path / "recipe.json"):
        x, y = source.load_other(like).arrays()
        np.testing.assert_allclose(flat(x), expected[::4], atol=1e-5)
        same(y, Y[::4])


def test_resuming_is_exact_and_other_data_is_refused(source):
    def noisy(x, y, rng):
        return x + rng.random(x.shape), y

    loader, resumed = (source.load().batches(8, seed=1, transform=noisy) for _ in range(2))
    batches = iter(loader)
    next(batches)
    state = json.loads(json.dumps(loader.state_dict()))
    resumed.load_state_dict(state)
    for (x, _), (again, _) in zip([*batches, *loader], [*resumed, *resumed], strict=True):
        same(again, x)
    other = nextbatch.load(*source.other_arguments, **source.kind.options, **source.kind.reading)
    with pytest.raises(DataError, match="other data"):
        other.batches(8, seed=1).load_state_dict(state)


def test_next_batch_goes_on_from_its_state(source):
    data, resumed = source.load(), source.load()
    data.next_batch(50)
    resumed.load_state_dict(data.state_dict())
    assert rows_in([resumed.next_batch(30)]) == rows_in([data.next_batch(30)])


def test_ranks_share_the_rows_out(source):
    shares = [rows_in(source.load().batches(8, seed=1, shard=(rank, 3))) for rank in range(3)]
    assert list(map(len, shares)) == [20, 20, 20]
    assert sorted(np.concatenate(shares)) == list(range(ROWS))


def test_a_model_gets_its_form_or_says_why_not(source):
    data = source.load()
    x, y = data.next_batch(8, shuffle=False, model=Spec((None, WIDTH), (None, 3), "categorical_crossentropy"))
    same(x, X[:8], np.float32)
    same(y, np.eye(3)[Y[:8]])
    with pytest.raises(ShapeError, match="2 outputs"):
        data.batches(8, model=Spec((None, WIDTH), (None, 2), "sparse_categorical_crossentropy"))


def test_a_pickled_dataset_and_loader_go_on_alike(source):
    data = source.load()
    loader = data.batches(8, seed=1)
    rows_in(loader)
    assert rows_in(pickle.loads(pickle.dumps(loader))) == rows_in(loader)
    assert rows_in([pickle.loads(pickle.dumps(data))[:]]) == list(range(ROWS))


@pytest.mark.filterwarnings("ignore:.*fork")  # JAX warns of it once another test has imported it
def test_the_hand_overs_to_torch(source):
    batches = partial(source.load().batches, 8, seed=1)
    tensors, dataset, with_workers = (
        batches(to="torch"),
        batches().to_torch(),
        batches().to_torch(num_workers=2),
    )
    expected = rows_in(nextbatch.load(X, Y).batches(8, seed=1))
    assert isinstance(next(iter(source.load().batches(8, to="torch")))[0], torch.Tensor)
    assert rows_in(tensors) == rows_in(dataset) == rows_in(with_workers) == expected


def test_repr(source):
    data = source.load()
    assert f"Dataset of {ROWS} rows" in repr(data)
    assert f"{data[:][0].dtype} (n, " in repr(data)
    assert "int64 (n,)" in data._repr_html_()


@pytest.mark.parametrize("source", [name for name, kind in SOURCES.items() if kind.has_path], indirect=True)
def test_inspect(source, capsys, tmp_path):
    path, *labels = source.arguments
    options = source.kind.options | source.kind.reading | dict(zip(["y"], labels, strict=False))
    command = ["inspect", str(path), *(f"--{name}={value}" for name, value in options.items())]
    assert main([*command, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [line["rows"] for line in found["classes"]] == [30, 20, 10]
    same(found["batch"]["x"]["first_rows"], X[:5])
    assert main([*command, "--html", str(tmp_path / "page.html")]) == 0
    assert f"{ROWS} rows" in capsys.readouterr().out


def test_the_hand_overs_to_tensorflow_keras_and_jax(tmp_path):
    """In a process of their own, since JAX does not survive the forks of other tests."""
    done = subprocess.run(
        [sys.executable, __file__, tmp_path], capture_output=True, text=True, env=_with_tests()
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.splitlines() == list(SOURCES)


def _with_tests():
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def hand_over_each_source(folder):
    def noted(x, y, rng):
        draws.add(rng.random())
        return x, y

    draws = set()
    expected = rows_in(nextbatch.load(X, Y).batches(8, seed=1, transform=noted))
    for name, kind in SOURCES.items():
        load = made_in(lambda: Path(tempfile.mkdtemp(dir=folder)), kind).load
        for to in ("tf", "jax"):
            assert rows_in(load().batches(8, seed=1, to=to)) == expected, (name, to)
        assert rows_in(load().batches(8, seed=1, transform=noted).to_tf()) == expected, name
        for_keras = load().batches(8, seed=1, transform=noted).to_keras()
        is_indexed = hasattr(for_keras, "__getitem__")  # padded rows come as a tf.data.Dataset
        batches = map(for_keras.__getitem__, range(len(for_keras))) if is_indexed else for_keras
        assert rows_in(batches) == expected, name
        assert len(draws) == len(for_keras), f"{name}: a hand-over gave the transform another rng"
        print(name)


if __name__ == "__main__":
    hand_over_each_source(sys.argv[1])
