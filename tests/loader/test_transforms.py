"""A transform together with a model."""

import pickle

import numpy as np
import pytest
import torch
from fitting_helpers import delivered, numbers

import nextbatch
from nextbatch import NextbatchWarning, ShapeError, Spec

THREE = np.arange(12) % 3
ONE_HOT = Spec((None, 4), (None, 3), "categorical_crossentropy")
SPARSE = Spec((None, 4), (None, 3), "sparse_categorical_crossentropy")


def test_it_gets_what_it_would_without_a_model_and_its_result_is_fitted():
    def read(rows, y):
        assert (rows.dtype, rows.ndim, y.ndim) == (np.int64, 1, 1)
        return numbers(12, 2, 2)[rows], y

    x, y = delivered(np.arange(12), THREE, model=ONE_HOT, transform=read)
    np.testing.assert_array_equal(x, numbers(12, 4).astype("float32"), strict=True)
    np.testing.assert_array_equal(y, np.eye(3, dtype="float32")[THREE], strict=True)


def test_a_result_that_does_not_fit_is_refused():
    with pytest.raises(ShapeError, match=r"rows of shape \(3,\)"):
        nextbatch.load(numbers(12, 4)).batches(4, model=SPARSE, transform=lambda x, y: (x[:, :3], y))


@pytest.mark.parametrize("model", [ONE_HOT, SPARSE])
@pytest.mark.parametrize("wrong", [-1, 3, 0.5])
def test_labels_that_it_changes_are_checked_in_every_batch(model, wrong):
    y = np.zeros(400)
    y[1] = wrong
    loader = nextbatch.load(numbers(400, 4), y).batches(4, model=model, transform=lambda x, y: (x, y + 0))
    assert str(loader.report).startswith("Not checked: most values of y")
    with pytest.raises(ShapeError, match=f"the transform returned .*{wrong}"):
        list(loader)


def test_lengths_may_vary_from_batch_to_batch():
    loader = nextbatch.load(numbers(12, 9)).batches(
        5, shuffle=False, model=Spec((None, None, 1)), transform=lambda x, y: (x[:, : len(x) + 1], y)
    )
    assert [x.shape for x, _ in loader] == [(5, 6, 1), (5, 6, 1), (2, 3, 1)]


def test_tensors_that_it_returns_stay_tensors():
    data, model = nextbatch.load(numbers(12, 4), THREE), torch.nn.Linear(4, 3)
    x, _ = data.next_batch(4, model=model, transform=lambda x, y: (torch.from_numpy(x), y))
    assert model(x).shape == (4, 3)


def test_a_result_with_time_first_is_only_cast():
    model, data = torch.nn.GRU(2, 3), nextbatch.load(numbers(12, 6, 2), THREE)
    x, y = data.next_batch(4, model=model, to="torch", transform=lambda x, y: (x.swapaxes(0, 1), y))
    assert (model(x)[0].shape, y.shape) == ((6, 4, 3), (4,))


def test_what_is_no_array_is_passed_on_and_called_unchecked():
    loader = nextbatch.load(numbers(12, 4), THREE).batches(
        4, model=SPARSE, transform=lambda x, y: (x, [y, 0.3])
    )
    x, y = next(iter(loader))
    assert (x.dtype, y[1]) == (np.float32, 0.3)
    assert str(loader.report).startswith("Not checked: what the transform returns")


def test_a_transform_that_expects_an_adapted_batch_is_told_how_to_get_it():
    def smoothed(x, y):
        return x, y[:, :] * 0.7 + 0.1

    data = nextbatch.load(numbers(12, 4), THREE)
    with pytest.warns(NextbatchWarning, match="one_hot=True"):
        data.batches(4, model=ONE_HOT, transform=smoothed)
    assert data.next_batch(4, model=ONE_HOT, transform=smoothed, one_hot=True)[1].shape == (4, 3)


def test_next_batch_fits_each_transform_once():
    data, calls = nextbatch.load(numbers(12, 2, 2), THREE), []
    for _ in range(5):
        x, _ = data.next_batch(4, model=SPARSE, transform=lambda x, y: (calls.append(0) or x, y))
    assert (x.shape, len(calls)) == ((4, 4), 5 + 1)
    with pytest.raises(ShapeError):
        data.next_batch(4, model=SPARSE, transform=lambda x, y: (x[:, 0], y))


def noisy(x, y):
    return x + torch.rand(1).item(), y


def test_the_trial_leaves_torchs_random_state_alone_and_the_loader_can_be_pickled():
    before = torch.get_rng_state()
    loader = nextbatch.load(numbers(12, 2, 2), THREE).batches(4, model=ONE_HOT, transform=noisy)
    assert torch.equal(torch.get_rng_state(), before)
    x, y = next(iter(pickle.loads(pickle.dumps(loader))))
    assert (x.shape, y.shape) == ((4, 4), (4, 3))


def test_bytes_that_wrap_round_in_it_draw_a_warning():
    def centred(x, y):
        return (x - 128) / 128, y

    pixels = numbers(12, 4).astype(np.uint8)
    with pytest.warns(NextbatchWarning, match="wrap round.*dtype='float32'"):
        delivered(pixels, THREE, model=SPARSE, transform=centred)
    x, _ = delivered(pixels, THREE, model=SPARSE, transform=centred, dtype="float32")
    np.testing.assert_array_equal(x, (numbers(12, 4) - 128) / 128)


@pytest.mark.parametrize(
    "change",
    [
        lambda x, rng: (255 - x) // 2,
        lambda x, rng: x / 255 if x.dtype == np.uint8 else x,
        lambda x, rng: x + rng.normal(size=x.shape),
    ],
)
def test_sound_arithmetic_on_bytes_draws_none(change):
    rng = np.random.default_rng(0)
    data = nextbatch.load(numbers(12, 4).astype(np.uint8), THREE)
    report = data.batches(4, model=SPARSE, transform=lambda x, y: (change(x, rng), y)).report
    assert report.ok
    assert "wrap" not in str(report)


@pytest.mark.parametrize("transform", [lambda x: x, torch.nn.Dropout()])
def test_a_function_of_x_alone_is_refused_with_the_call_to_write(transform):
    with pytest.raises(nextbatch.DataError, match=r"lambda x, y: \(function\(x\), y\)"):
        nextbatch.load(np.zeros((4, 2))).batches(2, transform=transform)
