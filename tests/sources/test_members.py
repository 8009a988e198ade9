"""The named arrays of .npz and HDF5 files: as x and y, and beside them."""

import pickle

import h5py
import numpy as np
import psutil
import pytest
from support import same, same_batch

from nextbatch import DataError, load

X = np.arange(40 * 6, dtype=np.float32).reshape(40, 2, 3)
Y = np.arange(40) % 2
SHARES = np.linspace(0.5, 2, 40)
PATIENTS = np.array([f"p{row % 10}" for row in range(40)], "S")


@pytest.fixture(params=["npz", "h5"])
def save(request, tmp_path):
    def save(stem="data", **arrays):
        path = tmp_path / f"{stem}.{request.param}"
        if request.param == "npz":
            np.savez(path, **arrays)
        else:
            with h5py.File(path, "w") as file:
                file.update(arrays)
        return path

    return save


@pytest.mark.parametrize("names", [{}, {"features": "x", "label": "y"}, {"label": "y"}])
def test_weight_names_an_array(save, names):
    x, y, weight = load(save(x=X, y=Y, share=SHARES), weight="share", **names).arrays()
    same_batch((x, y, weight), (X, Y, SHARES.astype(np.float32)))


def test_the_weights_are_no_candidate_for_x(save):
    x, _, weight = load(save(scans=X, kind=Y, share=SHARES), label="kind", weight="share").arrays()
    same_batch((x, weight), (X, SHARES.astype(np.float32)))


def test_columns_of_x_can_be_chosen_beside_an_array_of_weights(save):
    table = np.column_stack([X[:, 0], Y])
    x, y, weight = load(save(x=table, share=SHARES), label=-1, weight="share").arrays()
    assert (x.tolist(), y.tolist()) == (X[:, 0].tolist(), Y.tolist())
    same(weight, SHARES.astype(np.float32))


def test_rows_without_a_weight_can_be_left_out(save):
    path = save(x=X, y=Y, share=np.where(Y, SHARES, np.nan))
    same(load(path, weight="share", missing={"share": "drop"}).arrays()[0], X[1::2])


def test_arrays_of_several_files_are_joined(save):
    files = [
        save(str(start), x=X[start:][:20], y=Y[start:][:20], share=SHARES[start:][:20]) for start in (0, 20)
    ]
    same(load(files, weight="share").arrays()[2], SHARES.astype(np.float32))


def test_group_and_column_name_an_array(save):
    data = pickle.loads(pickle.dumps(load(save(x=X, y=Y, patient=PATIENTS))))
    train, test = data.split(0.7, 0.3, group="patient", stratify=False)
    for part in (train, test):
        rows = part.arrays()[0][:, 0, 0].astype(int) // 6
        assert part.column("patient").tolist() == PATIENTS[rows].astype(str).tolist()
    assert not set(train.column("patient")) & set(test.column("patient"))


def test_an_array_named_y_need_not_be_the_labels(save):
    data = load(save(x=X, y=SHARES, kind=Y), label="kind")
    same(data.column("y"), SHARES)
    same(data.column("kind"), Y)


def test_time_names_an_array_of_dates(tmp_path):
    np.savez(tmp_path / "days.npz", x=X, y=Y, day=np.datetime64("2024-03-01") - np.arange(40))
    _, later = load(tmp_path / "days.npz").split(0.75, 0.25, time="day")
    assert sorted(later.arrays()[0][:, 0, 0] // 6) == list(range(10))
    assert later.column("day").max() == np.datetime64("2024-03-01")


@pytest.mark.parametrize("other", [SHARES[:30], X])
def test_an_array_without_one_value_a_row_is_refused(save, other):
    with pytest.raises(DataError, match="not have one value for each of the 40 rows"):
        load(save(x=X, y=Y, other=other), weight="other")


def test_a_misspelt_array_is_told_the_nearest(save):
    with pytest.raises(DataError, match="write 'patient'"):
        load(save(x=X, y=Y, patient=PATIENTS)).split(0.5, 0.5, group="patients")


def test_an_array_is_not_read_from_a_file_that_has_changed(save):
    data = load(save(x=X, y=Y, patient=PATIENTS))
    save(x=X, y=Y, patient=PATIENTS[::-1])
    with pytest.raises(DataError, match="has changed"):
        data.column("patient")


def test_like_remembers_the_names(save):
    train = load(save(scans=X, kind=Y, share=SHARES), features="scans", label="kind")
    test = load(save("test", kind=Y[:4], share=SHARES[:4], scans=X[:4]), like=train, weight="share")
    same_batch(test.arrays(), (X[:4], Y[:4], SHARES[:4].astype(np.float32)))


def test_an_open_group_gives_its_weights(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.update(x=X, y=Y, share=SHARES)
        data = load(file, weight="share")
    same_batch(data.arrays(), (X, Y, SHARES.astype(np.float32)))


def test_a_dict_gives_the_arrays_its_keys(save):
    path = save(left=X, right=-X, kind=Y)
    data = load(path, features={"right": "left", "mirrored": "right"}, label={"out": "kind"})
    for x, y in data.arrays(), load(path, like=data).arrays():
        same_batch((x["right"], x["mirrored"], y["out"]), (X, -X, Y))
    with pytest.raises(DataError, match="give 'both' one array"):
        load(path, features={"both": ["left", "right"]})


def test_there_may_be_more_files_than_descriptors(save):
    resource = pytest.importorskip("resource")
    paths = [save(str(number), x=X[:2] + number, y=Y[:2], share=SHARES[:2]) for number in range(150)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 100, limits[1]))
    try:
        x, _, weight = load(paths, weight="share").arrays()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert x[::2, 0, 0].tolist() == list(range(150))
    same(weight, np.tile(SHARES[:2], 150), np.float32)


def test_like_finds_the_usual_labels_where_the_named_ones_are_absent(save):
    train = load(save(x=X, target=Y), label="target")
    same(load(save("test", x=X, y=Y), like=train).arrays()[1], Y)


def test_labels_from_elsewhere_are_the_column_y(save):
    same(load(save(x=X, y=Y), SHARES).column("y"), SHARES)
