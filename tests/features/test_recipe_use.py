"""A recipe of other rows than the model was given is refused, and no other."""

import pickle

import numpy as np
import pandas as pd
import pytest

import nextbatch
from nextbatch import DataError

ROWS = pd.DataFrame({"size": np.arange(40.0), "town": [*"aaaabbbb" * 4, *"0" * 8], "price": np.arange(40.0)})
OTHER_ROWS = "statistics of the data before its split"
WITH_STATISTICS = [
    {"scale": "minmax"},
    {"scale": {"size": ["log1p", "robust"]}},
    {"missing": "mean"},
    {"min_count": 3},
]
WAYS_TO_TRAIN = [
    lambda data: data.arrays(),
    lambda data: data.batches(4),
    lambda data: data.next_batch(4),
    lambda data: data[:],
    lambda data: data.subset(range(8)).arrays(),
    lambda data: data.windows(2).arrays(),
]


def loaded(**options):
    return nextbatch.load(ROWS, label="price", **options)


def first_half(data):
    return data.split(0.5, 0.5, shuffle=False)[0]


@pytest.mark.parametrize("options", WITH_STATISTICS)
@pytest.mark.parametrize("train_on", WAYS_TO_TRAIN)
def test_the_recipe_of_all_rows_is_refused_until_those_train(options, train_on, tmp_path):
    data = loaded(**options)
    test, recipe = nextbatch.load(ROWS, like=data), data.recipe
    uses = [
        test.arrays,
        lambda: test.next_batch(2),
        lambda: test.batches(2),
        lambda: test[0],
        lambda: test.split(0.5, 0.5)[1].arrays(),
        lambda: recipe.save(tmp_path / "recipe.json"),
        lambda: recipe.transform({"size": 1, "town": "a"}),
        lambda: recipe.inverse([[0.5, 0]]),
    ]
    train = first_half(data)
    train_on(train)
    for use in uses:
        with pytest.raises(DataError, match=OTHER_ROWS):
            use()
    np.testing.assert_array_equal(nextbatch.load(ROWS, like=train)[:20][0], train[:][0])
    train_on(data)
    for use in uses:
        use()
    np.testing.assert_array_equal(test[:][0], data[:][0])


@pytest.mark.parametrize(
    "options", [{}, {"scale": 255}, {"scale": "log1p"}, {"missing": 0}, {"missing": "drop"}]
)
def test_a_recipe_without_statistics_is_that_of_any_rows(options):
    data = loaded(**options)
    x, _ = first_half(data).arrays()
    np.testing.assert_array_equal(nextbatch.load(ROWS, like=data)[:20][0], x)


def test_only_scaled_labels_keep_it_from_decoding():
    data = nextbatch.load(ROWS, label="town", scale="standard")
    first_half(data).arrays()
    assert data.recipe.decode([1, 2]).tolist() == ["a", "b"]

    data = loaded(scale_label="minmax")
    train = first_half(data)
    train.arrays()
    with pytest.raises(DataError, match=OTHER_ROWS):
        data.recipe.decode([1.0])
    assert train.recipe.decode([1.0]).tolist() == [19]
    assert data.recipe.transform({"size": 3, "town": "a"}).tolist() == [[3, 1]]


def test_a_model_of_all_rows_may_be_judged_on_parts():
    data = loaded(scale="minmax")
    data.arrays()
    first_half(data).arrays()
    assert data.recipe.transform({"size": 39, "town": "a"}).tolist() == [[1, 1]]


def test_equal_statistics_are_no_reason_to_refuse():
    data = nextbatch.load(
        ROWS[:32].assign(size=np.arange(32) % 4), label="price", scale="standard", min_count=2
    )
    x, _ = first_half(data).arrays()
    np.testing.assert_array_equal(data.recipe.transform({"size": 0, "town": "a"}), x[:1])


def test_the_last_windows_of_all_rows_are_refused():
    data = loaded(scale="minmax")
    train, validation = data.windows(3).split(0.5, 0.5)
    train.arrays()
    with pytest.raises(DataError, match=r"validation\.last_windows"):
        data.last_windows(3).arrays()
    assert validation.last_windows()[0][0][-1, 0] == pytest.approx(39 / 19)


def test_folds_and_a_second_split_may_differ_by_chance():
    x = np.random.default_rng(0).normal(size=(500, 5))
    data = nextbatch.load(x, scale="standard")
    for train, _ in data.folds(5):
        train.arrays()
    np.testing.assert_allclose(data.recipe.transform(x), (x - x.mean(0)) / x.std(0), atol=1e-6)
    outer, test = data.split(0.8, 0.2)
    outer.split(0.9, 0.1)[0].arrays()
    np.testing.assert_allclose(test.recipe.inverse(test.arrays()[0])[:, 0], test.column(0), atol=1e-6)


@pytest.mark.parametrize("options", [{"min_count": 3}, {"scale": "minmax"}, {"scale_label": "standard"}])
def test_they_may_not_differ_by_more(options):
    outer, test = loaded(**options).split(0.9, 0.1, shuffle=False)
    train, validation = outer.split(0.5, 0.5, shuffle=False)
    train.arrays(), validation.arrays()
    with pytest.raises(DataError, match="split once"):
        test.arrays()
    outer.batches(4)
    assert len(test.arrays()[0]) == 4

    data = loaded(**options)
    train, _ = data.folds(2, shuffle=False)[1]
    train.arrays()
    with pytest.raises(DataError, match=OTHER_ROWS):
        nextbatch.load(ROWS, like=data).arrays()


def test_a_pickled_recipe_holds_no_doubt_that_it_could_never_lose():
    data = loaded(scale="minmax")
    first_half(data).arrays()
    assert pickle.loads(pickle.dumps(data.recipe)).transform({"size": 39, "town": "a"}).tolist() == [[1, 1]]
