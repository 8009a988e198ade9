"""The files in which MNIST comes."""

import gzip
import struct

import numpy as np
import pytest
from support import same

from nextbatch import DataError, load

X = np.arange(5 * 4 * 3, dtype=np.uint8).reshape(5, 4, 3)
Y = np.array([3, 1, 4, 1, 5], np.uint8)


def idx(array, code=0x08):
    return bytes([0, 0, code, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_pictures_with_their_labels(pack, write, tmp_path):
    pictures, labels = write(pack(idx(X)), "images-idx3-ubyte"), write(pack(idx(Y)), "labels-idx1-ubyte")
    np.save(tmp_path / "x.npy", X)
    for source in (pictures, X, tmp_path / "x.npy"):
        x, y = load(source, str(labels))[:]
        same(x, X, np.uint8)
        same(y, Y, np.int64)
    same(load([pictures, pictures], np.tile(Y, 2))[:][0], np.tile(X, (2, 1, 1)))


@pytest.mark.parametrize(
    ("code", "dtype"), [(0x09, "i1"), (0x0B, "i2"), (0x0C, "i4"), (0x0D, "f4"), (0x0E, "f8")]
)
def test_other_types_arrive_in_the_machines_byte_order(code, dtype, write):
    same(load(write(idx(X.astype(f">{dtype}"), code))).next_batch(5, shuffle=False)[0], X, np.dtype(dtype))


def test_a_file_that_is_cut_short(write):
    with pytest.raises(DataError, match="takes 76 bytes, but the file has 75"):
        load(write(idx(X)[:-1]))


def test_the_folder_of_all_four_files(write, tmp_path):
    for part, rows in (("t10k", 2), ("train", 5)):
        write(idx(X[:rows]), f"{part}-images")
        write(idx(Y[:rows]), f"{part}-labels")
    with pytest.raises(DataError, match="others their labels") as caught:
        load(tmp_path)
    same(eval(caught.value.fix.partition(": ")[2])[:][1], Y)
