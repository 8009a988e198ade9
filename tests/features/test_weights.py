"""Each row's weight stays with it, whichever way the batch is made."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import ROUTES, load_route, same

from nextbatch import DataError, Spec, load

FRAME = pd.DataFrame({"n": range(12), "w": np.arange(12) / 2, "y": [0, 0, 0, 1] * 3})


def assert_own(batches, count):
    """Each weight is half of its row's first feature."""
    x, _, weights = zip(*batches, strict=True)
    same(np.concatenate(weights), np.concatenate([np.asarray(rows)[:, 0] for rows in x]) / 2, np.float32)
    assert sum(map(len, weights)) == count


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("options", [{}, {"balance": True}, {"one_hot": True}, {"shard": (1, 2), "seed": 0}])
def test_weights_follow_their_rows(route, options, tmp_path):
    train, _ = load_route(route, tmp_path, weight=np.arange(ROUTES[route][1]) / 2).split(0.8, 0.2)
    loader = train.batches(50, **options)
    for _ in range(2):
        assert_own(loader, len(train) // (2 if "shard" in options else 1))
    assert_own([train.next_batch(70, **options) for _ in range(5)], 350)
    assert_own([train.arrays(), train[2:5]], len(train) + 3)


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet", "array", "folders"])
def test_a_column_of_weights_is_no_feature(kind, tmp_path):
    source = {"frame": FRAME, "array": FRAME.to_numpy()}.get(kind, tmp_path / "a")
    if kind == "csv":
        FRAME.to_csv(source, index=False)
    elif kind in ("parquet", "folders"):
        FRAME.to_parquet(source, partition_cols=["w"] if kind == "folders" else None)
    data = load(source, **{"label": 2, "weight": 1} if kind == "array" else {"label": "y", "weight": "w"})
    assert len(data.features) == 1
    assert "weight  float32 (n,) from" in repr(data).replace("   ", "  ")
    assert_own(data.batches(5), 12)
    assert_own(load(source, like=data, weight=1 if kind == "array" else "w").batches(5), 12)
    assert len(load(source, like=data)[0]) == 2


def test_weights_come_last_beside_any_x_and_y():
    weights = [0, 0.5, 1]
    x, y, found = load({"a": np.arange(3), "b": np.ones(3)}, weight=weights).next_batch(3, shuffle=False)
    assert (list(x), y, found.tolist()) == (["a", "b"], None, weights)
    ragged = load([[0], [1, 5], [2]], [0, 1, 0], pad=0, weight=weights)
    (_, lengths), _, found = next(iter(ragged.batches(3, shuffle=False, lengths=True)))
    assert (lengths.tolist(), found.tolist()) == ([1, 2, 1], weights)
    assert_own(ragged.batches(2, model=Spec((None, None), (None, 2), "categorical_crossentropy")), 3)


def test_a_window_has_the_weight_of_its_label():
    _, y, weights = load(FRAME, label="n", weight="w").windows(3, horizon=2).arrays()
    same(weights, y / 2)


@pytest.mark.parametrize(
    "transform",
    [
        lambda x, y: (x, y),
        lambda x, y, rng: (x + 0 * rng.random(), y),
        lambda x, y, noise=0: (x + noise, y),
        lambda x, y, weight: (x[::-1] * 2, y[::-1], weight[::-1] * 2),
        lambda x, y, w, rng: (x[::-1], y[::-1], w[::-1]),
        lambda *batch: batch,
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"to": "torch", "model": torch.nn.Linear(1, 2), "loss": torch.nn.CrossEntropyLoss(reduction="none")},
    ],
)
def test_a_transform_may_take_the_weights_or_leave_them(transform, options):
    data = load(FRAME, label="y", weight="w")
    assert_own(data.batches(5, transform=transform, **options), 12)
    assert_own([data.next_batch(5, transform=transform, **options)], 5)


def test_a_transform_that_drops_rows_has_to_take_the_weights():
    with pytest.raises(DataError, match="x, y, weight"):
        load(FRAME, label="y", weight="w").next_batch(4, transform=lambda x, y: (x[1:], y[1:]))


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}])
def test_torch_gets_them_as_tensors(options):
    batches = list(load(FRAME, label="y", weight="w").batches(5).to_torch(**options))
    assert isinstance(batches[0][2], torch.Tensor)
    assert_own(batches, 12)


def test_a_loss_that_averages_by_itself_is_noted():
    loader = load(FRAME, label="y", weight="w").batches(
        5, model=torch.nn.Linear(1, 2), loss=torch.nn.CrossEntropyLoss()
    )
    assert "reduction='none'" in str(loader.report)


@pytest.mark.parametrize("missing", ["drop", {"x": "mean", "w": "drop"}, {1: "drop"}, {"weight": "drop"}])
def test_rows_without_a_weight_are_dropped_on_request(missing):
    frame = FRAME.assign(w=FRAME.w.where(FRAME.n != 4))
    with pytest.raises(DataError, match=r"(?s)row 4.*weight is missing"):
        load(frame, label="y", weight="w")
    assert_own(load(frame, label="y", weight="w", missing=missing).batches(5), 11)


def test_the_fix_for_a_missing_weight_goes_on_filling_the_features():
    x, weights = [[np.nan], [2], [4]], [1, 1, np.nan]
    with pytest.raises(DataError) as refusal:
        load(x, weight=weights, missing="mean")
    assert load(x, weight=weights, **refusal.value.fix.options[0])[:][0].tolist() == [[2], [2]]


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        (FRAME.w - 1, r"(?s)row 0.*is -1"),
        (FRAME.w * 1e300, "is inf"),
        (np.zeros(12), "no row has a weight"),
        (np.ones(11), "each of the 12 rows"),
        ({0: 1, 1: 3}, "each class"),
        (FRAME.w[::-1], "different orders"),
        ("text", "one number a row"),
        ("W", "not a column"),
    ],
)
def test_bad_weights_are_refused(weight, cause):
    with pytest.raises(DataError, match=cause):
        load(FRAME.assign(text="a"), label="y", weight=weight)
