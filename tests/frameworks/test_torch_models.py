import copy
import random
import threading
from functools import partial

import numpy as np
import pytest
import torch
from fitting_helpers import delivered, numbers, refusal, run_example
from torch import nn
from torch.nn import functional
from torch_helpers import Net

import nextbatch
from nextbatch import ShapeError

THREE, TWO = np.arange(12) % 3, np.arange(12) % 2
CROSS_ENTROPY = nn.CrossEntropyLoss()


def convolutional(channels, axes=2):
    convolution, pool = (nn.Conv1d, nn.AdaptiveAvgPool1d) if axes == 1 else (nn.Conv2d, nn.AdaptiveAvgPool2d)
    return nn.Sequential(convolution(channels, 4, 3), pool(1), nn.Flatten(), nn.Linear(4, 3))


def recurrent(features, batch_first=True):
    lstm = nn.LSTM(features, 4, batch_first=batch_first)
    return Net(lambda x, lstm, head: head(lstm(x)[0][..., -1, :]), lstm, nn.Linear(4, 3))


def embedding(size):
    return nn.Sequential(nn.Embedding(size, 2), nn.Flatten(), nn.Linear(10, 3))


@pytest.mark.parametrize(
    ("model", "row", "becomes", "dtype"),
    [
        (nn.Linear(5, 3), (5,), (5,), "float32"),
        (nn.Linear(5, 3).double(), (5,), (5,), "float64"),
        (nn.Linear(1, 3), (), (1,), "float32"),
        (nn.Linear(5, 3), (1, 5), (5,), "float32"),
        (nn.Linear(30, 3), (5, 6), (30,), "float32"),
        (convolutional(1), (6, 5), (1, 6, 5), "float32"),
        (convolutional(1), (36,), (1, 6, 6), "float32"),
        (convolutional(3), (6, 5, 3), (3, 6, 5), "float32"),
        (convolutional(1, axes=1), (36,), (1, 36), "float32"),
        (convolutional(6, axes=1), (9, 6), (6, 9), "float32"),
        (recurrent(6), (9, 6), (9, 6), "float32"),
        (recurrent(1), (9,), (9, 1), "float32"),
        (embedding(60), (5,), (5,), "int64"),
        (nn.LazyLinear(3), (5,), (5,), "float32"),
        (nn.DataParallel(nn.Linear(5, 3)), (5,), (5,), "float32"),
        (torch.jit.script(nn.Linear(5, 3)), (5,), (5,), "float32"),
    ],
)
def test_the_delivered_batch_trains(model, row, becomes, dtype):
    x, y = delivered(numbers(12, *row), np.eye(3)[THREE], model=model, loss=CROSS_ENTROPY)
    assert (x.shape[1:], x.dtype) == (becomes, dtype)
    np.testing.assert_array_equal(y, THREE, strict=True)
    assert CROSS_ENTROPY(model(torch.from_numpy(x)), torch.from_numpy(y)).isfinite()


@pytest.mark.parametrize(
    ("model", "row", "words"),
    [
        (nn.Linear(7, 3), (5,), ["takes 7", "Linear(5, ...)"]),
        (nn.Linear(1, 3), (5,), ["takes 1"]),
        (nn.Linear(9, 3), (9, 4), ["fails on x with rows of shape (9, 4)"]),
        (convolutional(1), (6, 6, 3), ["3 colour channels", "Conv2d(3, ...)"]),
        (convolutional(3), (48,), ["shape="]),
        (recurrent(6), (6,), ["windows("]),
        (recurrent(6, batch_first=False), (9, 6), ["batch_first=True"]),
        (embedding(59), (5,), ["id 59 (row 11", "Embedding(60, ...)"]),
        (Net(lambda x, head: head(x.view(-1, 4)), nn.Linear(4, 3)), (2, 4), ["mixes rows"]),
        (nn.Sequential(nn.Linear(5, 3), nn.Softmax(dim=1)), (5,), ["probabilities", "takes logits"]),
        (Net(lambda x, head: head(x).softmax(-1), nn.Linear(5, 3)).requires_grad_(False), (5,), ["softmax"]),
        (nn.Linear(5, 2), (5,), ["3 output units"]),
    ],
)
def test_a_model_that_cannot_fit_is_refused(model, row, words):
    message = refusal(numbers(12, *row), THREE, model=model, loss=CROSS_ENTROPY)
    assert [word for word in words if word not in message] == []


@pytest.mark.parametrize(
    ("ending", "loss", "y"),
    [
        (nn.Identity(), nn.BCELoss(), TWO),
        (nn.Sigmoid(), nn.BCEWithLogitsLoss(), TWO),
        (nn.Identity(), functional.nll_loss, THREE),
    ],
)
def test_the_loss_that_a_fix_names_is_accepted(ending, loss, y):
    model = nn.Sequential(nn.Linear(5, 1 if y is TWO else 3), ending)
    (problem,) = nextbatch.check(numbers(12, 5), y, model=model, loss=loss).problems
    better = eval(problem.fix.split("`")[1].removeprefix("loss="))
    x, y = nextbatch.load(numbers(12, 5), y).next_batch(4, model=model, loss=better, to="torch")
    assert better(model(x), y).isfinite()


def test_softmax_on_one_unit_is_refused():
    model = nn.Sequential(nn.Linear(5, 1), nn.Softmax(dim=1), nn.Flatten(0))
    assert "softmax on 1 unit" in refusal(numbers(12, 5), TWO, model=model, loss=nn.BCELoss())


@pytest.mark.parametrize(
    ("model", "row", "y", "loss"),
    [
        (nn.Linear(5, 3), (5,), np.full((12, 3), 1 / 3), CROSS_ENTROPY),
        (nn.Linear(5, 3), (5,), np.where(TWO, -100, THREE), CROSS_ENTROPY),
        (nn.Linear(5, 3), (5,), np.where(TWO, 255, THREE), nn.CrossEntropyLoss(ignore_index=255)),
        (nn.Linear(5, 3), (5,), THREE - 1, partial(functional.cross_entropy, ignore_index=-1)),
        (nn.Sequential(nn.Linear(5, 3), nn.LogSoftmax(1)), (5,), THREE, nn.NLLLoss()),
        (nn.Sequential(nn.Linear(5, 3), nn.LogSoftmax(1)), (5,), THREE, CROSS_ENTROPY),
        (nn.Conv2d(2, 3, 1), (2, 4, 5), numbers(12, 4, 5) % 3, CROSS_ENTROPY),
        (nn.Linear(5, 3), (5,), np.ones((12, 3), bool), nn.BCEWithLogitsLoss()),
        (nn.Linear(5, 1), (5,), THREE, nn.MSELoss()),
        (nn.Linear(5, 3), (5,), THREE / 7, lambda out, y: (out - y[:, None]).abs().mean()),
        (nn.Embedding(60, 3), (5,), numbers(12, 5) % 3, lambda out, y: out.mean()),
    ],
)
@pytest.mark.filterwarnings("error")
def test_valid_set_ups_pass(model, row, y, loss):
    x, y = nextbatch.load(numbers(12, *row), y).next_batch(12, model=model, loss=loss, to="torch")
    assert loss(model(x), y).isfinite()


def test_a_model_that_fills_missing_values_may_have_them():
    x = np.where(numbers(12, 5) == 33, np.nan, 1)
    assert "row 6" in refusal(x, model=nn.Linear(5, 3))
    assert nextbatch.check(x, model=Net(lambda x, head: head(x.nan_to_num()), nn.Linear(5, 3))).ok


def test_ids_among_other_columns_are_checked_alone():
    def model(size):
        return Net(lambda x, table: table(x[:, 0].long()) * x[:, 1:], nn.Embedding(size, 1))

    x = np.column_stack([THREE, numbers(12) + 100.5])
    assert nextbatch.check(x, model=model(3)).ok
    assert "id 2" in refusal(x, model=model(2))


def test_a_batch_size_written_into_the_model_needs_drop_last():
    model, data = Net(lambda x, head: head(x.view(8, 5)), nn.Linear(5, 3)), nextbatch.load(numbers(12, 5))
    with pytest.raises(ShapeError, match="drop_last=True"):
        data.batches(8, model=model)
    assert len(data.batches(8, model=model, drop_last=True)) == 1
    assert "drop_last=True" in nextbatch.check(data, model=model).notes[0].fix


def test_what_cannot_be_known_is_a_note():
    class NeedsMask(nn.Linear):
        def forward(self, x, mask):
            return super().forward(x * mask)

    report = nextbatch.check(numbers(12, 5), THREE, model=NeedsMask(5, 3), loss=CROSS_ENTROPY)
    assert report.ok
    assert "Spec(" in str(report)


def test_a_model_that_cannot_be_copied_draws_a_warning():
    model = nn.Linear(5, 3)
    model.lock = threading.Lock()
    with pytest.warns(nextbatch.NextbatchWarning, match="Spec"):
        nextbatch.load(numbers(12, 5)).batches(4, model=model)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_looking_changes_neither_the_model_nor_any_random_state():
    noise = Net(lambda x: x + torch.rand(1) + random.random() + np.random.rand())
    model = nn.Sequential(noise, nn.utils.weight_norm(nn.Linear(5, 4)), nn.BatchNorm1d(4), nn.LazyLinear(3))

    def state():
        weights = {name: value.numpy().copy() for name, value in model[:3].state_dict().items()}
        return weights, torch.get_rng_state().numpy(), random.getstate(), np.random.get_state()

    before = copy.deepcopy(state())
    assert "3 output units" in str(nextbatch.check(numbers(12, 5), TWO, model=model, loss=CROSS_ENTROPY))
    np.testing.assert_equal(state(), before)
    assert model.training
    assert model[3].has_uninitialized_params()


def test_a_last_row_joins_the_batch_before_it_for_batch_norm():
    model, data = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4)), nextbatch.load(numbers(9, 5))
    loader = data.batches(4, model=model, to="torch")
    assert [len(model(x)) for x, _ in loader] == [4, 5]
    assert "BatchNorm" in str(loader.report)
    with pytest.raises(ShapeError, match="BatchNorm"):
        data.batches(1, model=model)
    assert len(data.batches(1, model=model.eval())) == 9


def test_next_batch_looks_at_the_model_once():
    calls = []
    model, data = Net(lambda x: calls.append(len(x)) or x), nextbatch.load(numbers(12, 5))
    data.next_batch(4, model=model)
    looked = len(calls)
    for _ in range(9):
        data.next_batch(4, model=model)
    assert len(calls) == looked > 0


def test_the_example_learns():
    assert run_example("torch_two_inputs.py")["accuracy"] > 0.85


def test_one_of_several_outputs_that_could_broadcast_draws_a_warning():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.head = nn.GRU(2, 4, batch_first=True), nn.Linear(4, 1)

        def forward(self, x):
            steps, hidden = self.cell(x)
            return self.head(steps[:, -1]), hidden

    x, y = np.zeros((8, 5, 2), "float32"), np.linspace(0, 1, 8, dtype="float32")
    with pytest.warns(nextbatch.NextbatchWarning, match="broadcast"):
        nextbatch.load(x, y).batches(4, model=Recurrent(), loss=nn.MSELoss())
    assert nextbatch.load(x, y[:, None]).next_batch(4, model=Recurrent(), loss=nn.MSELoss())[1].shape == (
        4,
        1,
    )
