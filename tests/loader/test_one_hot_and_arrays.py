"""What the MNIST tutorial's script needs: one-hot labels, all rows at once, and its names explained."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from support import load_route, same

import nextbatch
from nextbatch import DataError, ShapeError, Spec

X = np.arange(24, dtype="float32").reshape(12, 2)
THREE = np.arange(12) % 3
ROWS = np.eye(3)[THREE]


@pytest.mark.parametrize(
    "labels",
    [THREE, THREE.astype("uint8"), THREE.astype(float), THREE[:, None], np.array(list("abc"))[THREE]],
    ids=["int64", "uint8", "floats", "a column", "words"],
)
def test_labels_become_one_hot_in_every_call(labels):
    data = nextbatch.load(X, labels)
    (whole,) = data.batches(12, shuffle=False, one_hot=True)
    for x, y in (whole, data.next_batch(12, shuffle=False, one_hot=True), data.arrays(one_hot=True)):
        same(x, X)
        same(y, ROWS, "float32")
    assert data.next_batch(12)[1].size == 12


@pytest.mark.parametrize(("cells", "expected"), [(["2", "0"], [2, 0]), (["true", "false"], [1, 0])])
def test_a_files_labels_become_one_hot(write, cells, expected):
    data = nextbatch.load(write(f"a,y\n1,{cells[0]}\n2,{cells[1]}\n"), label="y")
    same(data.arrays(one_hot=True)[1], np.eye(max(expected) + 1)[expected], "float32")


def test_rows_that_are_one_hot_stay_so():
    same(nextbatch.load(X, ROWS).arrays(one_hot=True)[1], ROWS)


def test_parts_and_served_data_get_the_width_of_training(tmp_path):
    data = nextbatch.load(X, np.sort(THREE))
    first, _ = data.split(4, 8, shuffle=False)
    data.recipe.save(tmp_path / "recipe.json")
    served = nextbatch.load(X[:4], [0, 0, 0, 0], like=tmp_path / "recipe.json")
    for part in (first, served):
        assert part.arrays(one_hot=True)[1].tolist() == [[1, 0, 0]] * 4
    with pytest.raises(DataError, match="the label 3, but the labels of training end at 2"):
        nextbatch.load(X[:1], [3], like=data).arrays(one_hot=True)
    served = nextbatch.load(X[:1], [3], like=nextbatch.load(X, THREE, classes=range(4)))
    assert served.arrays(one_hot=True)[1].tolist() == [[0, 0, 0, 1]]


def test_windows_balancing_and_states_work_with_one_hot():
    windows = nextbatch.load(X, THREE).windows(2)
    same(windows.arrays(one_hot=True)[1], ROWS[2:], "float32")
    data, resumed = (nextbatch.load(X, [0] * 10 + [1, 2]) for _ in range(2))
    data.next_batch(5, balance=True, one_hot=True)
    resumed.load_state_dict(data.state_dict())
    expected = data.next_batch(20, one_hot=True)[1].argmax(axis=1)
    assert resumed.next_batch(20, balance=True)[1].tolist() == expected.tolist()


@pytest.mark.parametrize("labels", [THREE - 1, THREE / 2, THREE * 10**6])
def test_labels_that_are_no_class_numbers_are_refused_with_a_fix_that_works(labels):
    with pytest.raises(DataError, match="one_hot=True") as caught:
        nextbatch.load(X, labels).next_batch(4, one_hot=True)
    same(nextbatch.load(X, labels, **caught.value.fix.options[0]).arrays(one_hot=True)[1], ROWS, "float32")


@pytest.mark.parametrize(
    ("labels", "options", "words"),
    [
        (None, {}, "the data has none"),
        (X, {}, "several labels a row"),
        ({"a": THREE, "b": THREE}, {}, "several labels a row"),
        (THREE, {"one_hot": 3}, "neither True nor False"),
        (THREE, {"model": Spec((None, 2), (None, 3), "sparse_categorical_crossentropy")}, "no effect"),
    ],
)
def test_one_hot_that_cannot_be_done_is_refused(labels, options, words):
    with pytest.raises(DataError, match=words):
        nextbatch.load(X, labels).batches(4, **{"one_hot": True} | options)


def test_one_hot_goes_with_a_model_that_takes_it():
    options = {"model": torch.nn.Linear(2, 3).double(), "loss": torch.nn.MSELoss(), "to": "torch"}
    x, y = nextbatch.load(X, THREE).arrays(one_hot=True, **options)
    assert options["loss"](options["model"](x), y).item() > 0
    assert y.tolist() == ROWS.tolist()


@pytest.mark.parametrize("route", ["arrays", "wide", "blocks"])
def test_arrays_are_the_unshuffled_batches_joined(route, tmp_path):
    train, _ = load_route(route, tmp_path, scale="standard").split(0.7, 0.3)
    model = Spec((None, 1, len(train.features)), (None, 3), "categorical_crossentropy", "float16")
    batches = list(train.batches(100, shuffle=False, model=model))
    for part, whole in enumerate(train.arrays(model=model)):
        same(whole, np.concatenate([batch[part] for batch in batches]))
        assert whole.flags.writeable
    assert train.state_dict()["position"] == 0


def test_arrays_keep_the_form_of_x_and_are_copies():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    x, y = nextbatch.load(frame, features={"left": ["a"], "right": ["b"]}).arrays(to="torch")
    assert {name: part.tolist() for name, part in x.items()} == {"left": [[1], [2]], "right": [[3], [4]]}
    assert y is None
    assert not np.shares_memory(nextbatch.load(X).arrays()[0], X)
    with pytest.raises(ShapeError):
        nextbatch.load(X).arrays(model=Spec((None, 5)))


@pytest.mark.parametrize(
    ("call", "fix"),
    [
        (lambda: nextbatch.load(X).next_batch(batch_size=100), r"data\.next_batch\(100\)"),
        (lambda: nextbatch.load(X).batches(batch_size=100, seed=0), r"data\.batches\(100\)"),
        (lambda: nextbatch.load(X, batch_size=100), r"load\(\.\.\.\)\.batches\(100\)"),
    ],
)
def test_batch_size_is_explained(call, fix):
    with pytest.raises(TypeError, match=fix):
        call()


@pytest.mark.parametrize(
    ("name", "fix"), [("images", "arrays"), ("labels", "arrays"), ("num_examples", "len"), ("train", "split")]
)
def test_the_tutorials_attributes_are_explained(name, fix):
    data = nextbatch.load(X)
    with pytest.raises(AttributeError, match=rf"Fix: .*{fix}\("):
        getattr(data, name)
    with pytest.raises(AttributeError, match="no attribute 'clases'"):
        _ = data.clases
    assert len(pickle.loads(pickle.dumps(data))) == len(copy.deepcopy(data)) == 12
