"""HDF5 files, and the arrays of h5py and Zarr."""

import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
import zarr
from support import same, whole

from nextbatch import DataError, load
from nextbatch.sources import chunked_arrays

X = np.random.default_rng(0).random((103, 5, 7), np.float32)
Y = np.arange(103) % 3
LAYOUTS = [
    {},
    {"chunks": (10, 2, 3)},
    {"chunks": (103, 1, 1), "compression": "gzip"},
    {"chunks": (10, 2, 3), "compression": "gzip"},
    {"chunks": (10, 5, 7), "compression": "gzip", "shuffle": True},
    {"chunks": (10, 2, 3), "compression": "gzip", "shuffle": True, "dtype": ">f4"},
    {"compression": "gzip", "fletcher32": True},
    {"compression": "lzf"},
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def save(path, layout=None, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **(layout or {}) if np.ndim(array) > 1 else {})
    return path


@pytest.mark.parametrize("memory", ["1GB", 1000])
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_each_layout_gives_the_arrays(layout, memory, path, monkeypatch):
    monkeypatch.setattr(chunked_arrays, "_BYTES_PER_JOB", 3000)
    monkeypatch.setattr(chunked_arrays, "_MOST_BYTES_PER_JOB", 5000)
    save(path, layout, x=X, y=Y)
    with h5py.File(path) as file:
        loaded = [load(path, memory=memory), load(file["x"], file["y"], memory=memory)]
    for data in loaded:
        x, y = whole(pickle.loads(pickle.dumps(data)))
        same(x, X, np.float32)
        same(y, Y)
        assert data.batches(5).state_dict()["of"] == load(X, Y).batches(5).state_dict()["of"]


def test_many_threads_read_chunks_at_once(path, monkeypatch):
    monkeypatch.setattr(chunked_arrays, "_BYTES_PER_JOB", 1)
    x = np.random.default_rng(0).random((3000, 100), np.float32)
    same(load(save(path, {"chunks": (2, 100), "compression": "gzip"}, x=x), threads=8)[:][0], x)


def test_chunks_that_were_never_written_hold_the_fill_value(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (20, 2), "i2", chunks=(5, 2), compression="gzip", fillvalue=7)[:5] = 1
    assert load(path)[:][0][:, 0].tolist() == [1] * 5 + [7] * 15


def test_options_name_arrays_at_any_depth_and_like_remembers_them(path, tmp_path):
    save(
        path, **{"train/pixels": X, "train/kind": np.array([b"cat", b"dog", b"eel"])[Y], "ids": Y, "rate": 3}
    )
    with pytest.raises(DataError, match="its arrays are 'ids', 'train/kind', 'train/pixels'"):
        load(path)
    train = load(path, features="train/pixels", label="train/kind")
    assert train.classes == ["cat", "dog", "eel"]
    same(load(path, like=train)[:][1], Y)
    assert load(save(tmp_path / "b.h5", **{"train/pixels": X, "ids": Y}), like=train)[:][1] is None
    with h5py.File(path) as file:
        same(load(file["train"], features="pixels", label="kind")[:][0], X)


@pytest.mark.parametrize("memory", ["1GB", 1000])
def test_several_files_are_joined(memory, tmp_path):
    layout = {"chunks": (10, 2, 3), "compression": "gzip"}
    save(tmp_path / "1.h5", layout, x=X[:33], y=Y[:33])
    save(tmp_path / "2.h5", layout, x=X[33:], y=Y[33:])
    x, y = load(tmp_path, memory=memory)[:]
    same(x, X)
    same(y, Y)
    save(tmp_path / "3.h5", x=X[:, :2], y=Y)
    with pytest.raises(DataError, match=r"3\.h5: it holds float32 \(103, 2, 7\)"):
        load(tmp_path, memory=memory)


def test_damage_is_named(path):
    save(path, {"chunks": (103, 5, 7), "compression": "gzip"}, x=X)
    with h5py.File(path) as file:
        start = file["x"].id.get_chunk_info(0).byte_offset
    content = bytearray(path.read_bytes())
    content[start + 500] ^= 1
    for damaged in (content, content[:2000]):
        path.write_bytes(damaged)
        with pytest.raises(DataError, match=r"a\.h5: it cannot be read"):
            load(path)


def test_tables_are_refused_with_a_way_to_read_them(path):
    with pytest.raises(DataError, match="named fields"):
        load(save(path, x=np.zeros(3, [("a", "f4"), ("b", "i4")])))
    with h5py.File(path, "w") as file:
        file.create_group("df").attrs["pandas_type"] = "frame"
    with pytest.raises(DataError, match=r"read_hdf\(path, 'df'\)"):
        load(path)


@pytest.mark.parametrize("library", ["h5py", "zarr", "zarr in memory"])
def test_the_cache_never_serves_rows_that_have_changed(library, path):
    with h5py.File(path, "w") as file:
        if library == "h5py":
            array = file.create_dataset("x", data=X, compression="gzip")
        else:
            array = zarr.array(X, store=None if "memory" in library else str(path.with_suffix(".zarr")))
        before = load(array, memory=1000)
        array[0] = 5
        assert load(array, memory=1000)[0][0].min() == 5
    same(before[:][0], X)


def test_nor_those_of_a_file_that_a_virtual_array_points_to(path, tmp_path):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource(str(tmp_path / "b.h5"), "x", X.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)
    for values in (X, X + 1):
        save(tmp_path / "b.h5", x=values)
        same(load(path, memory=1000)[:][0], values)


def test_a_zarr_group_and_its_folder(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group["x"], group["y"] = X, Y
    with pytest.raises(DataError, match="Zarr store") as caught:
        load(tmp_path / "a.zarr")
    x, y = eval(caught.value.fix.partition(": ")[2])[:]
    same(x, X)
    same(y, Y)


@pytest.mark.parametrize("library", ["h5py", "zarr"])
def test_an_array_beyond_memory_is_never_held_whole(library, path):
    shape, chunks = (16_000, 1000), (250, 1000)
    with h5py.File(path, "w") as file:
        if library == "h5py":
            array = file.create_dataset("x", shape, "f4", chunks=chunks, fillvalue=1)
        else:
            array = zarr.full(shape, 1, chunks=chunks, dtype="f4")
        tracemalloc.start()
        data = load(array, memory="10MB", threads=2)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 32e6
    assert data[-1][0].sum() == 1000
