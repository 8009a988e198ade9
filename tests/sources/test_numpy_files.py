import os
import pickle
import re

import numpy as np
import pytest
from support import read, same

import nextbatch
from nextbatch import DataError

X, Y = np.arange(120, dtype=np.int16).reshape(10, 3, 4), np.arange(10) % 3


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(pair):
    np.testing.assert_array_equal(pair[0], X, strict=True)
    same(pair[1], Y)


def test_npy_files_for_x_and_y():
    np.save("x.npy", np.asfortranarray(X))
    np.save("y.npy", Y)
    for x, y in [("x.npy", "y.npy"), ("x.npy", Y), (X, "y.npy")]:
        check(read(x, y))
        check(pickle.loads(pickle.dumps(nextbatch.load(x, y)))[:])


def test_several_npy_files_are_one_dataset():
    for number, rows in enumerate([slice(0, 7), slice(7, 7), slice(7, 10)]):
        np.save(f"x{number}.npy", X[rows])
        np.save(f"y{number}.npy", Y[rows])
    check(read("x*.npy", "y*.npy"))
    check(read(["x0.npy", "x2.npy"], ["y0.npy", "y2.npy"]))
    np.save("x3.npy", X[:, :2])
    with pytest.raises(DataError, match=r"x3\.npy: it holds int16 \(10, 2, 4\)"):
        nextbatch.load("x*.npy")


def test_a_mapped_file_is_not_copied_by_pickle_and_may_not_change():
    np.save("x.npy", np.zeros((1000, 100)))
    data = nextbatch.load("x.npy")
    assert len(pickle.dumps(data)) < 50_000
    with open("x.npy", "ab") as stream:
        stream.write(b"more")
    with pytest.raises(DataError, match="appended"):
        data[:]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("names", [("x", "y"), ("X", "Y"), ("X", "y"), ("arr_0", "arr_1")])
def test_the_usual_npz_members(save, names):
    save("data.npz", **dict(zip(names, (X, Y), strict=True)))
    check(read("data.npz"))


def test_other_npz_members_are_listed_and_can_be_named():
    np.savez("data.npz", x_train=X, x_test=X[:2], y_train=Y, y_test=Y[:2])
    with pytest.raises(DataError, match=r"(?s)'y_test'.*features='x_train', label='y_train'"):
        nextbatch.load("data.npz")
    check(read("data.npz", features="x_train", label="y_train"))
    assert list(read("data.npz", features=["x_test", "y_test"])[0]) == ["x_test", "y_test"]
    with pytest.raises(DataError, match="no array 'labels'"):
        nextbatch.load("data.npz", features="x_train", label="labels")


def test_positions_name_the_columns_of_a_lone_array():
    np.savez("data.npz", table=[[1, 2, 0], [3, 4, 1]])
    x, y = read("data.npz", label=-1)
    assert (x.tolist(), y.tolist()) == ([[1, 2], [3, 4]], [0, 1])


def test_pickles_and_damage_are_refused():
    objects = np.array([{}, []], object)
    np.save("objects.npy", objects)
    np.savez("objects.npz", x=objects)
    np.save("cut.npy", X)
    os.truncate("cut.npy", 200)
    for path, message in [("objects.npy", "pickled"), ("objects.npz", "pickled"), ("cut.npy", "cut short")]:
        with pytest.raises(DataError, match=message):
            nextbatch.load(path)


def test_files_in_class_folders_are_not_joined_unasked(tmp_path):
    for name in "no", "yes":
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "1.npy", np.ones((5, 3)))
    with pytest.raises(DataError, match="each may be one sample") as refusal:
        nextbatch.load(tmp_path)
    calls = re.findall(r"load\(.*?\)", refusal.value.fix)
    samples, rows = (eval(call, {"load": nextbatch.load, "np": np}) for call in calls)
    assert (len(samples), samples.classes, len(rows)) == (2, ["no", "yes"], 10)
