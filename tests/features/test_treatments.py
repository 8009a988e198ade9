"""Scaling and filling by column, held against scikit-learn on the training part alone."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)
from support import joined, same

from nextbatch import DataError, Recipe, ShapeError, Spec, check, load
from nextbatch.core.projection import Projection
from nextbatch.dataset import encoder_of
from nextbatch.features import order_statistics

ROWS = 1501
STEPS = {
    "standard": StandardScaler,
    "minmax": MinMaxScaler,
    "robust": RobustScaler,
    "log1p": lambda: FunctionTransformer(np.log1p),
    -4: lambda: FunctionTransformer(lambda values: values / -4),
}
FILLS = {"mean": "mean", "median": "median", "mode": "most_frequent"}


def houses():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "area": rng.lognormal(5, 1, ROWS).round(1),
            "rooms": rng.integers(1, 7, ROWS).astype(float),
            "pool": np.where(rng.random(ROWS) < 0.9, 0, rng.integers(10, 90, ROWS)).astype(float),
            "price": rng.lognormal(12, 0.5, ROWS).round(),
        }
    )
    for name in ("area", "rooms", "pool"):
        frame.loc[rng.random(ROWS) < 0.1, name] = np.nan
    return frame.assign(row=range(ROWS))


@pytest.fixture
def in_several_passes(monkeypatch):
    monkeypatch.setattr(order_statistics, "_LEAST_BYTES", 8000)


def opened(frame, route, folder, **options):
    if route == "frame":
        return load(frame, **options)
    frame.to_csv(folder / "a.csv", index=False)
    return load(folder / "a.csv", memory="1GB" if route == "file" else "10KB", **options)


def by_scikit_learn(scale, missing):
    steps = [STEPS[step]() for step in (scale if isinstance(scale, list) else [scale]) if step is not None]
    if missing is not None:
        steps.insert(
            0,
            SimpleImputer(
                strategy=FILLS.get(missing, "constant"), fill_value=missing if missing == 3 else None
            ),
        )
    return make_pipeline(*steps)


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.usefixtures("in_several_passes")
@pytest.mark.parametrize("route", ["frame", "file", "beyond memory"])
@pytest.mark.parametrize(
    ("scale", "missing"),
    [
        (None, "median"),
        ("robust", None),
        ("robust", "mean"),
        ("log1p", 3),
        (["log1p", "standard"], "median"),
        (["log1p", "robust"], None),
        (["minmax", "log1p", "minmax"], "median"),
        ([-4, "robust"], 3),
        (["robust", "standard"], None),
    ],
)
def test_each_way_agrees_with_scikit_learn_on_the_training_part(route, scale, missing, tmp_path):
    frame = houses()
    data = opened(frame, route, tmp_path, label="price", drop="row", scale=scale, missing=missing)
    train, validation = data.split(0.7, 0.3)
    values = frame[["area", "rooms", "pool"]].to_numpy()
    pipeline = by_scikit_learn(scale, missing).fit(values[train.column("row")])
    x, _ = validation[:]
    close(x, pipeline.transform(values[validation.column("row")]))
    loader = validation.batches(100)
    for _ in range(3):  # read, and then kept or cached
        same(joined(loader)[0], x)
    train.recipe.save(tmp_path / "recipe.json")
    same(load(frame.iloc[validation.column("row")], like=tmp_path / "recipe.json")[:][0], x)
    if missing is None:
        np.testing.assert_allclose(
            train.recipe.inverse(x), values[validation.column("row")], rtol=1e-4, atol=1e-3
        )


@pytest.mark.parametrize("route", ["frame", "beyond memory"])
def test_a_dict_gives_each_column_its_own_way(route, tmp_path):
    frame = houses()
    scale, missing = {"x": "standard", "area": ["log1p", "robust"], 2: None}, {"rooms": "mode", "x": "median"}
    x, _ = opened(frame, route, tmp_path, label="price", drop="row", scale=scale, missing=missing)[:]
    for place, way in enumerate([(["log1p", "robust"], "median"), ("standard", "mode"), (None, "median")]):
        close(x[:, [place]], by_scikit_learn(*way).fit_transform(frame.iloc[:, [place]].to_numpy()))


@settings(deadline=None, max_examples=60)
@given(
    arrays(
        np.float64,
        st.tuples(st.integers(1, 400), st.integers(1, 4)),
        elements=st.floats(-1e300, 1e300) | st.sampled_from([np.nan, 0.0, -0.0, 1.0, 5e-324]),
    ),
    st.integers(1, 3),
)
@pytest.mark.filterwarnings("ignore:All-NaN")
def test_quantiles_are_exact_with_any_room_and_threads(values, threads):
    projection, shares = Projection(np.arange(values.shape[1]), values.dtype), [0, 0.25, 0.5, 0.75, 1]
    at_once = order_statistics.quantiles(encoder_of(load(values)).samples, projection, shares)
    np.testing.assert_allclose(
        at_once,
        np.nanquantile(values, shares, axis=0),
        rtol=1e-9,
        atol=1e-300 + 1e-15 * np.nanmax(np.abs(values), initial=0),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(order_statistics, "_LEAST_BYTES", 256)
        rows = encoder_of(load(values, memory=0, threads=threads)).samples
        assert order_statistics.quantiles(rows, projection, shares).tobytes() == at_once.tobytes()


def test_infinities_move_no_median():
    x, _ = load([[1.0], [np.inf], [2], [np.nan], [-np.inf], [3]], missing="median")[:]
    assert x[3] == 2
    with pytest.raises(DataError, match="holds inf"):
        load([[1.0], [np.inf], [np.inf]], scale="robust")[:]


def test_an_input_is_named_by_its_key_and_others_keep_their_dtypes():
    x = {"dense": np.array([[0.0], [4]]), "ids": np.array([7, 9], np.int16)}
    found, _ = load(x, scale={"dense": "minmax"})[:]
    same(found["dense"], [[0], [1]], np.float32)
    same(found["ids"], [7, 9], np.int16)
    frame = pd.DataFrame({"a": [0, 4], "b": [2**30 + 1, 3]})
    found, _ = load(frame, features={"wide": ["a", "b"], "deep": ["a"]}, scale={"deep": 2})[:]
    same(found["wide"], frame, np.int32)
    same(found["deep"], [[0], [2]], np.float32)


def test_positions_count_within_x_and_within_a_y_beside_it():
    x, y = np.array([[2.0, 4]]), pd.DataFrame({"p": [6.0], "q": [8.0]})
    assert load(x, [8], scale={-1: 2})[:][0].tolist() == [[2, 2]]
    assert load(pd.DataFrame(x), y, scale_label={0: 2})[:][1].tolist() == [[3, 8]]


def test_a_column_that_is_not_scaled_keeps_every_digit():
    frame = pd.DataFrame({"a": [0, 4], "when": [1_700_000_001, 1_700_000_002]})
    same(load(frame, scale={"a": "minmax"})[:][0], [[0, 1_700_000_001], [1, 1_700_000_002]], np.float64)


def test_rows_without_a_label_are_dropped_while_features_are_filled():
    frame = pd.DataFrame({"a": [1, None, 100, 3], "b": [None, 1, 1, 1], "price": [5, 6, None, 7]})
    with pytest.raises(DataError, match="'price' is missing") as refusal:
        load(frame, label="price", missing="median")
    for missing in (refusal.value.fix.options[0]["missing"], {"x": "median", "y": "drop"}):
        train = load(frame, label="price", missing=missing)
        assert [part.tolist() for part in train[:]] == [[[1, 1], [2, 1], [3, 1]], [5, 6, 7]]
    assert len(load(frame, label="price", missing={"a": "drop", "price": "drop"})) == 2
    same(load(frame, like=train, missing={"price": "drop"})[:][0], train[:][0])


@pytest.mark.parametrize("options", [{}, {"one_hot": ["town", "zone"]}, {"hash": {"town": 50}}])
def test_the_mode_of_a_category_comes_from_the_training_part(options):
    frame = pd.DataFrame({"town": ["q", "q", "p", None, "p", "p", None], "zone": [4, 4, 2, None, 2, 2, None]})
    train, rest = load(frame, missing="mode", **options).split(4, 3, shuffle=False)
    same(train[3][0], train[0][0])
    same(rest[2][0], train[0][0])
    same(train.recipe.transform({"town": None, "zone": None})[0], train[0][0])
    assert all(None not in values for values in train.categories.values())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scale": {"town": "standard"}}, "never scaled"),
        ({"scale": {"price": "standard"}}, "which is a label"),
        ({"scale_label": {"a": "standard"}}, "which is a feature"),
        ({"scale": {"b": "standard"}, "drop": "b"}, "neither a feature"),
        ({"scale": {"A": "standard"}}, "not a column"),
        ({"scale": {"a": 2, 0: 3}}, "twice"),
        ({"scale": {("a", "b"): 2}}, "single columns"),
        ({"scale": {}}, "not a way"),
        ({"missing": {"y": "drop"}, "label": None}, "neither a feature"),
        ({"scale": ["standard", "log1p"]}, "steps before it"),
        ({"scale": [255, 100]}, "in turn"),
        ({"scale": ["log1p", "log1p"]}, "twice"),
        ({"scale": {"ids": 2}, "features": {"ids": ["town"], "rest": ["a"]}}, "never scaled"),
        ({"scale": {"a": 2}, "features": {"a": ["a", "b"]}}, "both a column and an array"),
        ({"missing": {"price": 0}}, "made-up"),
        ({"missing": ["mean"]}, "not a way"),
        ({"scale": "log1p"}, r"(?s)row 1.*'b' holds -1"),
        ({"scale_label": "standard", "classes": "sorted"}, "never scaled"),
        ({"scale_label": "standard", "label": None}, "no labels"),
        ({"min_count": 2, "drop": "town"}, "no effect"),
        ({"min_count": 3}, "no value of column 'town'"),
    ],
)
def test_what_cannot_be_meant_is_refused(options, cause):
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [0, -1, 5], "town": ["p", "p", "q"], "price": [5, 6, 7]})
    with pytest.raises(DataError, match=cause):
        load(frame, **{"label": "price"} | options)[:]


def test_a_value_without_a_logarithm_is_refused_in_other_data_too():
    train, validation = load(pd.DataFrame({"a": [1, 2, -5]}), scale="log1p").split(2, 1, shuffle=False)
    served = (
        validation.arrays,
        lambda: load(pd.DataFrame({"a": [-5]}), like=train),
        lambda: train.recipe.transform({"a": -5}),
    )
    for serve in served:
        with pytest.raises(DataError, match="holds -5"):
            serve()


def test_pictures_are_treated_by_channel(tmp_path):
    pixels = np.random.default_rng(0).integers(0, [40, 130, 256], (9, 5, 5, 3), np.uint8)
    for number, picture in enumerate(pixels):
        Image.fromarray(picture).save(tmp_path / f"{number}.png")
    for scale in ("robust", ["log1p", "standard"], [-4, "minmax"]):
        expected = by_scikit_learn(scale, None).fit_transform(pixels.reshape(-1, 3).astype(float))
        close(load(tmp_path, scale=scale)[:][0], expected.reshape(pixels.shape))


def test_the_padding_of_ragged_rows_is_left_alone():
    x, _ = load([[0.0, np.nan, 3], [8]], pad=-1, missing="median", scale="log1p")[:]
    close(x, [np.log1p([0, 3, 3]), [np.log1p(8), -1, -1]])


# Labels


@pytest.mark.parametrize("route", ["frame", "beyond memory"])
@pytest.mark.parametrize("scale", ["minmax", ["log1p", "standard"], "robust"])
def test_a_label_is_scaled_by_the_training_part_and_decoded(route, scale, tmp_path):
    frame = houses()
    data = opened(frame, route, tmp_path, label="price", drop="row", scale_label=scale)
    prices = frame[["price"]].to_numpy()
    for train, validation in data.folds(2):
        pipeline = by_scikit_learn(scale, None).fit(prices[train.column("row")])
        y = joined(validation.batches(64))[1]
        assert y.dtype == np.float32
        close(y, pipeline.transform(prices[validation.column("row")])[:, 0])
        train.recipe.save(tmp_path / "recipe.json")
        for predictions in (y, y[:, None]):
            close(Recipe.load(tmp_path / "recipe.json").decode(predictions), validation.column("price"))
        same(load(frame.iloc[validation.column("row")], like=train)[:][1], y)


def test_scaling_the_label_changes_no_split():
    x, y = np.arange(60)[:, None], np.arange(60) % 3 * 10
    same(load(x, y, scale_label="standard").split(0.5, 0.5)[0][:][0], load(x, y).split(0.5, 0.5)[0][:][0])


def test_several_labels_and_outputs_are_decoded():
    frame = pd.DataFrame({"a": [1, 2], "b": [10, 30], "c": [0, 500], "kind": ["p", "q"]})
    data = load(frame, label=["b", "c"], scale_label={"b": "minmax", "c": 100})
    assert (data[:][1].tolist(), data.recipe.decode([[0.5, 1]]).tolist()) == ([[0, 0], [1, 5]], [[20, 100]])
    data = load(frame, label={"amount": "b", "class": "kind"}, scale_label={"amount": "minmax"})
    assert data.recipe.decode({"amount": [[0.5]]})["amount"].tolist() == [[20]]
    same(data[:][1]["class"], [0, 1], np.int64)


@pytest.mark.parametrize("scale", [None, "standard"])
@pytest.mark.parametrize("amounts", [np.arange(30) % 3, np.arange(30) * 7, np.arange(30) / 4])
def test_a_forecast_of_several_steps_is_not_taken_for_scores(amounts, scale):
    windows = load(np.zeros((30, 1)), amounts, scale_label=scale).windows(2, horizon=range(1, 5))
    close(windows.recipe.decode(windows[:1][1].astype("float32")), [amounts[2:6]])


def test_check_notes_targets_that_need_scaling():
    x, model = np.zeros((3, 1)), Spec((None, 1), (None, 1), "mse")
    (note,) = check(x, [40_000, 90_000, 700_000], model=model).notes
    assert [list(options) for options in note.fix.options] == [["scale_label"]] * 2
    for options in note.fix.options:
        assert not check(load(x, [40_000, 90_000, 700_000], **options), model=model).notes
    assert not check(x, [1, 2, 30], model=model).notes
    assert check(load(x, [40_000, 90_000, 700_000], scale_label=2), model=model).notes
    centred = load(x, [40_000, 90_000, 700_000], scale_label="standard")
    assert "0 or more" in str(check(centred, model=Spec((None, 1), (None, 1), "msle")))
    assert not check(x, [40_000, 90_000, 700_000], model=Spec((None, 1), (None, 1), "msle")).notes


def test_inverse_takes_what_a_model_gives_and_leaves_codes_alone():
    frame = pd.DataFrame({"a": [0, 8], "town": ["p", "q"], "b": [10, 30], "shop": ["s", "t"]})
    data = load(frame, scale={"a": "log1p", "b": "minmax"}, one_hot=["town"])
    close(data.recipe.inverse(data[:][0]), [[0, 1, 0, 10, 0], [8, 0, 1, 30, 1]])
    close(data.recipe.inverse(data[1][0]), [8, 0, 1, 30, 1])
    values = np.arange(24.0).reshape(2, 4, 3) ** 2
    data = load(values, scale="standard")
    close(data.recipe.inverse(data[:][0].reshape(2, 12)), values.reshape(2, 12))
    with pytest.raises(DataError, match="has shape"):
        data.recipe.inverse(data[:][0].reshape(2, 6, 2))


@pytest.mark.parametrize(
    ("row", "laid_out"),
    [
        ((5, 4, 3), lambda x: np.moveaxis(x, -1, 1)),
        ((3, 5, 4), lambda x: np.moveaxis(x, 1, -1)),
        ((16,), lambda x: x.reshape(-1, 4, 4, 1)),
        ((6, 6), lambda x: x),
    ],
)
def test_inverse_keeps_the_layout_that_a_model_has(row, laid_out):
    values = np.random.default_rng(0).lognormal(3, 1, (9, *row))
    data = load(values, scale="standard")
    np.testing.assert_allclose(data.recipe.inverse(laid_out(data[:][0])), laid_out(values), rtol=1e-4)


def test_inverse_finds_the_steps_of_windows_or_says_that_it_cannot():
    values = np.random.default_rng(0).normal([0, 100, 10_000], [1, 5, 500], (30, 3))
    data = load(values, scale="standard")
    x, _ = data.windows(5)[:1]
    np.testing.assert_allclose(data.recipe.inverse(x.swapaxes(1, 2))[0], values[:5].T, rtol=1e-4)
    x, _ = data.windows(3)[:1]
    with pytest.raises(DataError, match=r"which axis is which.*\n.*x.reshape\(-1, 3\)"):
        data.recipe.inverse(x)
    np.testing.assert_allclose(data.recipe.inverse(x.reshape(-1, 3)), values[:3], rtol=1e-4)


@pytest.mark.parametrize(
    ("labels", "horizon"),
    [(["a"], [2]), (["a"], range(1, 4)), (["a", "b"], range(1, 4)), (["a", "b"], [1, 2])],
)
def test_flat_forecasts_are_decoded_to_a_row_for_each_window(labels, horizon):
    pytest.importorskip("sklearn", minversion="1.6")  # older estimators are not read
    frame = pd.DataFrame({"a": np.arange(30.0) ** 2, "b": np.arange(30.0)})
    windows = load(frame, label=labels, features=["a", "b"], scale_label="standard").windows(4, horizon)
    _, y = windows.arrays(model=Ridge())
    expected = np.stack([windows.column(name) for name in labels], axis=-1)
    same(windows.recipe.decode(y).round(), expected if len(labels) > 1 else expected[..., 0])


def test_a_one_hot_column_with_no_value_cannot_be_all_of_x():
    with pytest.raises(DataError, match="leaves no feature"):
        load(pd.DataFrame({"c": [np.nan] * 3}), one_hot="c")


# Rare categories


@pytest.mark.parametrize("route", ["frame", "file", "beyond memory"])
def test_rare_categories_are_those_of_the_training_part(route, tmp_path):
    towns = np.char.add("t", np.random.default_rng(0).zipf(1.5, ROWS).astype(str))
    frame = pd.DataFrame({"town": towns, "row": range(ROWS)})
    train, validation = opened(frame, route, tmp_path, drop="row", min_count=4).split(0.5, 0.5)
    coder = OrdinalEncoder(min_frequency=4, handle_unknown="use_encoded_value", unknown_value=-1)
    coder.fit(frame[["town"]].iloc[train.column("row")])
    common = sorted(set(coder.categories_[0]) - set(coder.infrequent_categories_[0]))
    assert (validation.categories, train.cardinalities) == ({"town": common}, {"town": len(common) + 1})
    for part in (train, validation):
        expected = coder.transform(frame[["town"]].iloc[part.column("row")])
        same(joined(part.batches(99, shuffle=False))[0], np.where(expected < 0, len(common), expected))


def test_rare_categories_get_no_one_hot_feature():
    frame = pd.DataFrame({"town": ["p", "q", "p", None, None], "zone": [7, 7, 8, 9, None]})
    data = load(frame, one_hot=["town", "zone"], min_count=2, missing=0)
    assert data.features == ["town=p", "town=<missing>", "zone=7"]
    same(data[:][0], [[1, 0, 1], [0, 0, 1], [1, 0, 0], [0, 1, 0], [0, 1, 0]])


@pytest.mark.parametrize("gap", ["p", ""])
def test_a_rare_marker_is_a_rare_category(gap, write):
    train = load(write(f"n,town\n1,p\n2,p\n3,NA\n4,{gap}\n"), min_count=2)
    assert train[2][0][1] == train.recipe.transform({"n": 1, "town": "NA"})[0, 1] == 1


@pytest.mark.parametrize("options", [{}, {"min_count": 2}, {"hash": {"town": 5}}])
@pytest.mark.parametrize("missing", ["median", "mode"])
@pytest.mark.parametrize("towns", [["p", "p", "q"], ["p", "p", "q", None, None]])
def test_cardinalities_have_room_for_every_code_of_other_data(towns, missing, options):
    train = load(pd.DataFrame({"town": towns}), missing=missing, **options)
    codes, _ = load(pd.DataFrame({"town": [*"pqrstuvwxyz", None]}), like=train)[:]
    assert train.cardinalities == {"town": codes.max() + 1}


# Tags


@pytest.mark.parametrize("route", ["frame", "file", "beyond memory"])
def test_tags_become_a_row_of_zeros_and_ones(route, tmp_path):
    frame = pd.DataFrame({"a": range(400), "genres": ["2,10", "10, 1,10", None, "2"] * 100})
    data = opened(frame, route, tmp_path, label="genres", tags=",")
    assert data.classes == ["1", "2", "10"]
    y = joined(data.batches(7, shuffle=False, model=Spec((None, 1), (None, 3), "binary_crossentropy")))[1]
    same(y, [[0, 1, 1], [1, 0, 1], [0, 0, 0], [0, 1, 0]] * 100, np.float32)
    assert data.recipe.decode(y[:4] * 0.8 + 0.1).tolist() == ["2,10", "1,10", "", "2"]
    assert data.recipe.decode([[-2, 0.2, 3]], logits=True).tolist() == ["2,10"]
    data.recipe.save(tmp_path / "recipe.json")
    same(load(frame[3:5], like=tmp_path / "recipe.json")[:][1], y[3:5])
    with pytest.raises(DataError, match=r"(?s)row 1.*tag '7'"):
        load(pd.DataFrame({"a": [1, 2], "genres": ["2", "1,7"]}), like=data)


def test_tags_may_come_as_lists():
    x, y = np.zeros((3, 1)), [["b", "a"], {"b"}, []]
    data = load(x, y, tags="|", missing="drop")
    for found in (data, load(x, y, like=data)):
        same(found[:][1], [[1, 1], [0, 1], [0, 0]])
    with pytest.raises(DataError, match="ragged"):
        load(x, [["b", "a"], ["b"], []])
    with pytest.raises(DataError, match="not one text a row"):
        load(x, [0, 1, 1], like=data)
    with pytest.raises(DataError, match=r"'a\|b' has"):
        load(x, [["a|b"], [], []], tags="|")


def test_tags_are_decoded_for_each_horizon():
    windows = load(np.zeros((4, 1)), ["a", "a|b", "b", "a"], tags="|").windows(1, horizon=range(1, 3))
    assert windows.recipe.decode(windows[:][1]).tolist() == [["a|b", "b"], ["b", "a"]]


def test_classes_put_the_tags_in_order():
    same(
        load(np.zeros((2, 1)), ["a|b", "b"], tags="|", classes=["c", "b", "a"])[:][1], [[0, 1, 1], [0, 1, 0]]
    )


@pytest.mark.parametrize(
    ("labels", "mark"),
    [
        (["a|b", "b|c", "a"], "|"),
        (["x, y", "y", "z"], ","),
        (["dry", "dry road", "road", "dry sun", "sun"], " "),
    ],
)
@pytest.mark.parametrize("by_class", [True, False])
def test_joined_labels_are_refused_for_a_sigmoid_for_each(labels, mark, by_class):
    x = np.zeros((len(labels), 1))
    model = Spec((None, 1), (None, len(labels) if by_class else 3), "binary_crossentropy")
    with pytest.raises(ShapeError, match="several tags") as refusal:
        load(x, labels).batches(2, model=model)
    assert refusal.value.fix.options == ({"tags": mark},)
    if by_class:
        assert load(x, labels).batches(2, model=model, one_hot=True).report.ok
        assert check(x, labels, model=Spec((None, 1), (None, len(labels)), "categorical_crossentropy")).ok


def test_names_that_share_a_word_are_no_tags():
    assert check(np.zeros((3, 1)), ["York", "New York", "Oslo"], model=Spec((None, 1), (None, 3), "bce")).ok


# States


@pytest.mark.parametrize(
    "other",
    [
        {"scale": {0: "robust"}},
        {"scale_label": 2},
        {"min_count": 3},
        {"missing": {"a": "mode"}},
        {"weight": [1, 2, 3]},
    ],
)
def test_a_state_knows_how_the_data_was_prepared(other):
    frame = pd.DataFrame({"a": [1, 2, None], "town": ["p"] * 3, "y": [1.5, 2, 3]})
    options = {
        "scale": {0: ("log1p", 2)},
        "scale_label": "robust",
        "min_count": 2,
        "missing": {"a": 0},
        "weight": [1, 1, 2],
    }
    loader = load(frame, label="y", **options).batches(2)
    state = json.loads(json.dumps(loader.state_dict()))
    pickle.loads(pickle.dumps(loader)).load_state_dict(state)
    with pytest.raises(DataError, match=f"{next(iter(other))}="):
        load(frame, label="y", **options | other).batches(2).load_state_dict(state)
