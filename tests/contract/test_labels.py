import numpy as np
import pytest
from fitting_helpers import delivered, numbers, refusal

import nextbatch
from nextbatch import Spec

SPARSE, CATEGORICAL, BINARY = (
    "sparse_categorical_crossentropy",
    "categorical_crossentropy",
    "binary_crossentropy",
)
X = numbers(12, 2)
THREE, TWO = np.arange(12) % 3, np.arange(12) % 2
SOFT = np.tile([0.75, 0.25, 0], (12, 1))
SEVERAL = np.tile([[1, 1, 0], [0, 0, 0]], (6, 1))
STEPS = np.arange(48).reshape(12, 4) % 3


def model(output, loss):
    return Spec((None, 2), (None, *output), loss)


def floats(values):
    return np.asarray(values, np.float32)


@pytest.mark.parametrize(
    ("y", "output", "loss", "expected"),
    [
        (THREE, (3,), SPARSE, THREE),
        (floats(THREE)[:, None], (3,), SPARSE, THREE),
        (np.array(["b", "c", "a"])[THREE], (3,), SPARSE, (THREE + 1) % 3),
        (np.eye(3)[THREE], (3,), SPARSE, THREE),
        (np.eye(3, dtype=bool)[THREE], (3,), "SparseCategoricalCrossentropy", THREE),
        (STEPS, (4, 3), SPARSE, STEPS),
        (np.eye(3)[STEPS], (None, 3), SPARSE, STEPS),
        (THREE, (5,), CATEGORICAL, floats(np.eye(5)[THREE])),
        (TWO.astype(bool), (2,), CATEGORICAL, floats(np.eye(2)[TWO])),
        (STEPS, (4, 3), CATEGORICAL, floats(np.eye(3)[STEPS])),
        (SOFT, (3,), CATEGORICAL, floats(SOFT)),
        (SEVERAL, (3,), BINARY, floats(SEVERAL)),
        (SOFT[:, 0], (1,), BINARY, floats(SOFT[:, :1])),
        (np.array(["no", "yes"])[TWO], (1,), BINARY, floats(TWO[:, None])),
        (np.eye(2)[TWO], (1,), BINARY, floats(TWO[:, None])),
        (TWO, (2,), BINARY, floats(np.eye(2)[TWO])),
        (2 * TWO - 1, (1,), "hinge", floats(2 * TWO[:, None] - 1)),
        (THREE, (1,), "mse", floats(THREE[:, None])),
        (THREE[:, None], (), "mae", floats(THREE)),
        (numbers(12, 3, 3), (9,), "mse", floats(numbers(12, 9))),
        (TWO, (2,), None, floats(np.eye(2)[TWO])),
        (THREE - 7, (1,), None, floats(THREE[:, None] - 7)),
        (THREE.astype(object), (1,), "mse", floats(THREE[:, None])),
        (THREE - 7, (9,), lambda y, prediction: 0, THREE - 7),
        (THREE, (1,), lambda y, prediction: 0, THREE),
        (THREE, (1,), lambda y, prediction: (prediction - y) ** 2, THREE[:, None]),
        (THREE[:, None], (1,), lambda y, prediction: (prediction[:, 0] - y) ** 2, THREE),
        (THREE[:, None], (), lambda prediction, y: np.abs(prediction - y).mean(), THREE),
    ],
)
def test_labels_take_the_form_of_the_loss(y, output, loss, expected):
    np.testing.assert_array_equal(delivered(X, y, model=model(output, loss))[1], expected, strict=True)


@pytest.mark.parametrize(
    ("y", "output", "loss", "words"),
    [
        (THREE + 1, (3,), SPARSE, ["3 distinct labels, from 1 to 3", "0 to 2", "classes="]),
        (THREE + 1, (3,), None, ["from 1 to 3", "classes="]),
        (2 * TWO - 1, (2,), CATEGORICAL, ["from -1 to 1", "classes="]),
        (2 * TWO - 1, (1,), BINARY, ["from -1 to 1", "classes="]),
        (TWO + 1, (1,), "hinge", ["from 1 to 2", "classes="]),
        (THREE, (1,), BINARY, ["3 output units"]),
        (THREE / 2, (3,), SPARSE, ["fractional", "from 0 to 1", "classes=", "mse"]),
        (THREE, (2,), SPARSE, ["3 distinct", "3 output units"]),
        (np.array(list("abc"))[THREE], (2,), CATEGORICAL, ["3 classes ('a', 'b', 'c')"]),
        (np.eye(3)[THREE], (4,), CATEGORICAL, ["one-hot for 3 classes", "(None, 4)"]),
        (np.eye(3)[THREE], (2,), SPARSE, ["one-hot for 3 classes"]),
        (SOFT, (3,), SPARSE, ["not one-hot", CATEGORICAL]),
        (2 * np.eye(3)[THREE] - 1, (3,), CATEGORICAL, ["negative value -1"]),
        (THREE, (3,), "mse", ["1 target a row", "3 outputs"]),
        (TWO, (5,), BINARY, ["1 target a row"]),
        (numbers(12, 4), (3,), "mse", ["4 target values"]),
        (THREE, (7, 3), SPARSE, ["return_sequences=False"]),
        (TWO, (1,), CATEGORICAL, ["1 output unit", "sigmoid"]),
        (TWO, (1,), SPARSE, ["1 output unit"]),
        (np.where(np.arange(12) == 7, np.nan, THREE), (3,), SPARSE, ["NaN", "row 7"]),
        (np.where(np.arange(12) == 9, -np.inf, THREE), (1,), "mse", ["-inf", "row 9"]),
        (THREE * 1e300, (1,), "mse", ["overflow"]),
    ],
)
def test_labels_that_cannot_fit_are_refused(y, output, loss, words):
    message = refusal(X, y, model=model(output, loss))
    assert [word for word in words if word not in message] == []


def test_unused_units_are_a_note():
    report = nextbatch.check(X, 2 * TWO, model=model((4,), SPARSE))
    assert report.ok
    assert "no label uses units 1, 3" in report.notes[0]


def test_a_custom_loss_may_mask_missing_labels():
    y = np.where(TWO, np.nan, 1.5)
    assert np.isnan(delivered(X, y, model=model((1,), lambda y, prediction: 0))[1]).sum() == 6


def test_without_labels_only_x_is_checked():
    assert delivered(X, model=model((1,), CATEGORICAL))[1] is None


def test_every_row_is_checked_and_only_the_datasets_own():
    y = np.zeros(300_000, np.int64)
    y[-1] = 2
    first, last = nextbatch.load(np.zeros((len(y), 2)), y).split(0.5, 0.5, shuffle=False)
    assert nextbatch.check(first, model=model((2,), SPARSE)).ok
    assert not nextbatch.check(last, model=model((2,), SPARSE)).ok
