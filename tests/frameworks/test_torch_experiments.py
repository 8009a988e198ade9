"""What running a torch model, and its loss, on a few rows finds out."""

import numpy as np
import pandas as pd
import pytest
import torch
from fitting_helpers import delivered, numbers, refusal
from torch import nn
from torch.nn import functional
from torch_helpers import Net

import nextbatch

RNG = np.random.default_rng(0)
THREE, TWO = np.arange(12) % 3, np.arange(12) % 2
CROSS_ENTROPY = nn.CrossEntropyLoss()


def floats(*shape):
    return RNG.random(shape, "float32")


def attention(**options):
    return nn.TransformerEncoderLayer(4, 2, 8, **options)


# The data as it is.


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = attention(batch_first=True)

    def forward(self, values, pad):
        return self.attend(values, src_key_padding_mask=pad)[:, 0]


@pytest.mark.parametrize("dtype", [bool, np.int64, np.uint8])
def test_a_mask_reaches_attention_as_booleans(dtype):
    pad = (np.arange(6) > THREE[:, None] + 2).astype(dtype)
    x, _ = nextbatch.load({"values": RNG.random((12, 6, 4)), "pad": pad}).next_batch(4, model=Masked())
    assert (x["values"].dtype, x["pad"].dtype) == (np.float32, bool)


@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (Net(lambda x, head: head(x / 255), nn.Linear(5, 3)), "uint8"),
        (Net(lambda x, head: head(x.float()), nn.Linear(5, 3)), "float64"),
        (nn.Sequential(nn.Embedding(60, 2), nn.Flatten()), "int32"),
    ],
)
def test_a_dtype_that_the_model_takes_is_kept(model, dtype):
    assert delivered(numbers(12, 5).astype(dtype), model=model)[0].dtype == dtype


def test_any_number_of_inputs_is_cast():
    model = Net(lambda x, head: sum(head(each) for each in x), nn.Linear(2, 3))
    x, _ = nextbatch.load(tuple(numbers(12, 2) for _ in range(6))).next_batch(4, model=model)
    assert [each.dtype for each in x] == [np.float32] * 6


# Custom losses.


def squeezing(out, y):
    return ((out.squeeze(-1) - y) ** 2).mean()


def plain(out, y):
    return ((out - y) ** 2).mean()


@pytest.mark.parametrize("row", [(), (1,)])
@pytest.mark.parametrize(
    ("loss", "becomes"), [(squeezing, ()), (plain, (1,)), (lambda out, y: (out - y).abs(), (1,))]
)
@pytest.mark.parametrize("offset", [0, 1e6])
def test_labels_get_the_shape_on_which_a_custom_loss_does_not_broadcast(loss, becomes, row, offset):
    _, y = delivered(floats(12, 5), floats(12, *row) + offset, model=nn.Linear(5, 1), loss=loss)
    assert y.shape[1:] == becomes


def test_without_a_loss_the_labels_are_left_alone_and_called_unchecked():
    data = nextbatch.load(floats(12, 5), TWO)
    with pytest.warns(nextbatch.NextbatchWarning, match="broadcast.*loss="):
        loader = data.batches(12, shuffle=False, model=nn.Linear(5, 1))
    np.testing.assert_array_equal(next(iter(loader))[1], TWO, strict=True)
    assert str(loader.report).startswith("Not checked: y against the loss")
    assert "broadcast" in loader.report.notes[1]


@pytest.mark.parametrize(
    ("units", "y", "loss"),
    [
        (3, THREE.astype("float32"), lambda out, y: functional.cross_entropy(out, y)),
        (3, THREE[:, None].astype("int32"), lambda out, y: functional.cross_entropy(out, y)),
        (1, TWO, lambda out, y: functional.binary_cross_entropy_with_logits(out, y)),
        (2, RNG.random(12), lambda out, y: functional.gaussian_nll_loss(out[:, 0], y, out[:, 1].exp())),
    ],
)
def test_labels_get_a_form_on_which_a_custom_loss_trains(units, y, loss):
    model = nn.Linear(5, units)
    x, y = nextbatch.load(floats(12, 5), y).next_batch(4, model=model, loss=loss, to="torch")
    loss(model(x), y).backward()
    assert model.weight.grad.isfinite().all()


@pytest.mark.parametrize(
    ("units", "y", "loss", "word"),
    [
        (1, floats(12), lambda out, y: ((out - y.view(-1)) ** 2).mean(), "broadcasts"),
        (3, THREE + 1, lambda out, y: functional.cross_entropy(out, y), "classes="),
        (3, np.where(TWO, np.nan, 0.5), lambda out, y: (out[:, 0] - y).abs().mean(), "NaN"),
        (3, THREE, plain, "one_hot=True"),
        (3, floats(12, 2), plain, "shape of the model's output"),
    ],
)
def test_a_custom_loss_that_cannot_work_is_refused(units, y, loss, word):
    assert word in refusal(floats(12, 5), y, model=nn.Linear(5, units), loss=loss)


def test_a_loss_with_more_arguments_is_unchecked():
    report = nextbatch.check(floats(12, 5), THREE, model=nn.Linear(5, 3), loss=nn.TripletMarginLoss())
    assert report.ok
    assert str(report).startswith("Not checked: y against the loss")


# Rows that mix.


@pytest.mark.parametrize("steps", [3, 4, 6, 128])
@pytest.mark.parametrize(
    "model",
    [
        Net(lambda x, lstm: lstm(x)[0][:, -1], nn.LSTM(4, 3)),
        Net(lambda x, gru: gru(x)[1][-1], nn.GRU(4, 3)),
        Net(lambda x, layer: layer(x).mean(1), attention()),
        Net(lambda x, layer: layer(x, x, x)[0][:, 0], nn.MultiheadAttention(4, 2)),
    ],
    ids=["outputs", "state", "transformer", "attention"],
)
def test_a_forgotten_batch_first_is_found(model, steps):
    assert "batch_first=True" in refusal(floats(12, steps, 4), model=model)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, head: head(x).softmax(dim=0),
        lambda x, head: head(x).log_softmax(dim=0),
        lambda x, head: head(functional.normalize(x, dim=0)),
        lambda x, head: head(x.cumsum(0)),
        lambda x, head: head(x.T.reshape(x.shape)),
        lambda x, head: head(x).mean(0),
    ],
)
def test_other_ways_to_mix_rows_are_found(function):
    assert "mixes rows" in refusal(floats(12, 5), model=Net(function, nn.Linear(5, 4)))


def test_an_output_that_is_only_by_chance_as_long_as_the_trial_is_found():
    assert "mixes rows" in refusal(floats(12, 5), model=Net(lambda x, head: head(x).mean(0), nn.Linear(5, 3)))


def test_a_model_of_one_row_at_a_time_passes_in_batches_of_one():
    model = Net(lambda x, head: head(x.squeeze(0)).mean(0, keepdim=True), nn.Linear(4, 3))
    data = nextbatch.load(floats(12, 6, 4), THREE)
    x, y = data.next_batch(1, model=model, loss=CROSS_ENTROPY, to="torch")
    assert CROSS_ENTROPY(model(x), y).isfinite()
    with pytest.raises(nextbatch.ShapeError):
        data.batches(4, model=model, loss=CROSS_ENTROPY)


def test_a_statistic_of_the_batch_draws_only_a_warning():
    model = Net(lambda x, head: head((x - x.mean(0)) / x.std(0)), nn.Linear(5, 4))
    with pytest.warns(nextbatch.NextbatchWarning, match="other rows"):
        nextbatch.load(floats(12, 5), THREE).batches(4, model=model)


@pytest.mark.parametrize(
    "model",
    [
        Net(lambda x, lstm: lstm(x.transpose(0, 1))[0], nn.LSTM(4, 3)),
        Net(lambda x, layer: layer(x.transpose(0, 1)).mean(0), attention()),
        Net(lambda x, head: head(torch.cat([x, x + 0.1])), nn.Linear(4, 3)),
        Net(lambda x, head: torch.stack([head(x)] * 3), nn.Linear(4, 3)),
        Net(lambda x, head: head(x).flatten(0, 1), nn.Linear(4, 3)),
        Net(lambda x, head: head(x + torch.randn_like(x)), nn.Linear(4, 3)),
        nn.BatchNorm1d(6, track_running_stats=False),
        nn.Sequential(nn.Dropout(), nn.BatchNorm1d(6), nn.LazyLinear(2)),
    ],
    ids=["time first", "attention", "two views", "ensemble", "each step", "noise", "no statistics", "lazy"],
)
def test_rows_that_stay_apart_pass_wherever_they_lie(model):
    assert str(nextbatch.check(floats(12, 6, 4), model=model)) == "The data fits."


def test_what_the_experiment_cannot_show_is_unchecked():
    pairs = Net(lambda x, head: head(x) @ head(x).T, nn.Linear(5, 4))
    assert str(nextbatch.check(floats(12, 5), model=pairs)).startswith("Not checked: whether the model keeps")


def test_a_prediction_for_each_step_is_held_against_the_labels():
    model = Net(lambda x, head: head(x).flatten(0, 1), nn.Linear(4, 3))
    labels = np.arange(72).reshape(12, 6) % 3
    assert nextbatch.check(floats(12, 6, 4), labels, model=model, loss=CROSS_ENTROPY).ok
    assert "classes=" in refusal(floats(12, 6, 4), labels + 1, model=model, loss=CROSS_ENTROPY)


def test_labels_do_not_broadcast_against_an_output_with_an_axis_before_the_rows():
    model = Net(lambda x, gru: gru(x)[1], nn.GRU(4, 1, batch_first=True))
    x, y = nextbatch.load(floats(12, 6, 4), floats(12)).next_batch(
        5, model=model, loss=nn.MSELoss(), to="torch"
    )
    assert (model(x) - y).shape == (1, 5, 1)


# Windows.


def test_time_never_becomes_a_recurrent_layers_features():
    model = Net(lambda x, lstm: lstm(x)[0][:, -1], nn.LSTM(24, 1, batch_first=True))
    (problem,) = nextbatch.check(nextbatch.load(floats(99, 3)).windows(24), model=model).problems
    assert "number of steps" in problem.cause
    assert "LSTM(3, ...)" in problem.fix


@pytest.mark.parametrize("length", [5, 24])
def test_a_convolution_gets_time_last_even_if_the_axes_are_equally_long(length):
    data = nextbatch.load(floats(99, 5)).windows(length)
    x, _ = data.next_batch(4, shuffle=False, model=nn.Conv1d(5, 2, 3))
    np.testing.assert_array_equal(x, data[:4][0].transpose(0, 2, 1))


# Labels against the last layer and the loss.


@pytest.mark.parametrize(
    ("ending", "y"), [(nn.Sigmoid(), numbers(12)), (nn.Tanh(), numbers(12)), (nn.ReLU(), numbers(12) - 6)]
)
def test_targets_out_of_reach_are_refused_and_the_fix_works(ending, y):
    options = {"model": nn.Sequential(nn.Linear(5, 1), ending), "loss": nn.MSELoss()}
    (problem,) = nextbatch.check(floats(12, 5), y, **options).problems
    assert "never reach" in problem.cause
    (choice,) = problem.fix.options
    assert nextbatch.check(nextbatch.load(floats(12, 5), y, **choice), **options).ok


def test_noise_round_a_limit_is_only_a_note():
    model = nn.Sequential(nn.Linear(5, 1), nn.Sigmoid())
    report = nextbatch.check(floats(12, 5), np.linspace(-0.03, 1.04, 12), model=model, loss=nn.MSELoss())
    assert report.ok
    assert "never reach" in report.notes[0]


def test_multi_hot_labels_are_refused_for_a_softmax_loss_in_torchs_words():
    y = np.eye(3)[THREE]
    y[7] = 1
    message = refusal(floats(12, 5), y, model=nn.Linear(5, 3), loss=CROSS_ENTROPY)
    assert "row 7 has 3 labels" in message
    assert "BCEWithLogitsLoss" in message
    assert "crossentropy'" not in message


def test_soft_margin_loss_takes_only_signs():
    options = {"model": nn.Linear(5, 1), "loss": nn.SoftMarginLoss()}
    (problem,) = nextbatch.check(floats(12, 5), TWO, **options).problems
    mended = eval(problem.fix.split("`")[1].removeprefix("y = "), {"np": np, "y": TWO})
    np.testing.assert_array_equal(delivered(floats(12, 5), mended, **options)[1][:, 0], 2 * TWO - 1)


# Embeddings.


def two_tables(offset=0):
    def look_up(x, first, second):
        return first(x[:, 1].long()) + second(x[:, 2].long() + offset) * x[:, :1]

    return Net(look_up, nn.Embedding(3, 1), nn.Embedding(2 + offset, 1))


@pytest.mark.parametrize("offset", [0, 5])
def test_the_column_that_feeds_the_embedding_is_blamed(offset):
    frame = pd.DataFrame({"size": THREE / 1, "shop": THREE, "day": THREE})
    (problem,) = nextbatch.check(frame, model=two_tables(offset)).problems
    assert "'day'" in problem
    assert f"nn.Embedding({3 + offset}, ...)" in problem


@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_scaled_ids_are_refused_and_the_fix_works(scale):
    frame = pd.DataFrame({"size": floats(12), "shop": THREE, "day": [*"ab"] * 6})
    (problem,) = nextbatch.check(nextbatch.load(frame, scale=scale), model=two_tables()).problems
    assert problem.fix.options[0] == {"text": ["shop"]}
    assert nextbatch.check(nextbatch.load(frame, scale=scale, text=["shop"]), model=two_tables()).ok


@pytest.mark.parametrize("row", [0, 5], ids=["in the trial", "elsewhere"])
@pytest.mark.parametrize("look_up", [lambda x: functional.one_hot(x, 3) / 1, lambda x: torch.eye(3)[x]])
def test_an_id_beyond_a_look_up_that_is_no_layer_is_refused(look_up, row):
    ids = np.column_stack([THREE, THREE])
    assert nextbatch.check(ids, model=Net(look_up)).ok
    ids[row, 1] = 3
    assert "from 0 to 3" in refusal(ids, model=Net(look_up))


def test_ids_that_the_model_brings_into_range_pass():
    model = Net(lambda x, table: table(x % 7), nn.Embedding(7, 2))
    assert nextbatch.check(numbers(12, 5).astype(int), model=model).ok


# Hooks, and bfloat16.


def test_no_hook_fires_and_none_is_lost():
    fired = []
    model, loss = nn.Sequential(nn.Linear(5, 3)), nn.TripletMarginLoss()
    model[0].register_forward_hook(lambda *_: fired.append("after"))
    model.register_forward_pre_hook(lambda *_: fired.append("before"))
    loss.register_forward_pre_hook(lambda *_: fired.append("loss"))
    with nn.modules.module.register_module_forward_hook(lambda *_: fired.append("global")):
        x, _ = nextbatch.load(numbers(12, 5), THREE).next_batch(4, model=model, loss=loss, to="torch")
    assert fired == []
    model(x)
    assert fired == ["before", "after"]


def test_a_hook_that_reshapes_x_is_not_second_guessed():
    model = nn.Conv2d(3, 2, 1)
    model.register_forward_pre_hook(lambda _, given: given[0].permute(0, 3, 1, 2))
    x, _ = nextbatch.load(numbers(12, 5, 6, 3)).next_batch(4, model=model, to="torch")
    assert model(x).shape == (4, 2, 5, 6)


@pytest.mark.parametrize("transform", [None, lambda x, y: (x * 2, y)])
@pytest.mark.parametrize("loss", [nn.BCELoss(), nn.MSELoss()])
def test_a_bfloat16_model_trains(loss, transform):
    model = nn.Sequential(nn.Linear(5, 1), nn.Sigmoid()).bfloat16()
    options = {"model": model, "loss": loss, "to": "torch", "transform": transform}
    data = nextbatch.load(RNG.random((12, 5)), TWO)
    through_a_worker = data.batches(5, **options).to_torch(num_workers=1)
    for x, y in [*data.batches(5, **options), *through_a_worker, data.next_batch(5, **options)]:
        assert x.dtype == torch.bfloat16
        loss(model(x), y).backward()


def test_bfloat16_needs_a_framework():
    data = nextbatch.load(floats(12, 5))
    assert data.next_batch(4, dtype=torch.bfloat16, to="torch")[0].dtype == torch.bfloat16
    assert "to='torch'" in data.batches(4, model=nn.Linear(5, 1).bfloat16()).report.notes[0].fix
    with pytest.raises(nextbatch.DataError, match="to='torch'"):
        data.batches(4, dtype="bfloat16")


def test_classes_that_the_loop_must_move_are_not_said_to_fit():
    y = np.arange(60).reshape(12, 5) % 3
    report = nextbatch.check(floats(12, 5, 4), y, model=nn.Linear(4, 3), loss=CROSS_ENTROPY)
    assert report.ok
    assert str(report).startswith("Not checked")
    assert "movedim(-1, 1)" in str(report)
