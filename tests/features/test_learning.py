"""Scaling, filling, one-hot columns and dtypes, as they are learnt from the training rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from support import same, whole

import nextbatch
from nextbatch import DataError

NAN = np.nan

TRAIN = "id,age,port,grade,y\n1,10,S,1,no\n2,,C,2,yes\n3,30,,10,no\n4,20,S,1,no\n"


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("missing", [None, "mean", -3])
@pytest.mark.parametrize("scale", [None, "standard", "minmax"])
def test_results_equal_scikit_learn_fitted_on_the_training_part(scale, missing, as_file, tmp_path):
    rng = np.random.default_rng(0)
    table = rng.normal([0, 1e9, -5, 7], [1, 3, 1e-3, 0], (5000, 4))
    table[:, [0, 2]] += np.where(rng.random((5000, 2)) < 0.1, NAN, 0)
    np.savetxt(path := tmp_path / "table.csv", table)
    data = nextbatch.load(
        path if as_file else table, np.arange(5000) if not as_file else None, scale=scale, missing=missing
    )
    steps = [
        SimpleImputer() if missing == "mean" else SimpleImputer(strategy="constant", fill_value=missing)
    ] * bool(missing)
    pipeline = make_pipeline(
        *steps, {"standard": StandardScaler(), "minmax": MinMaxScaler(), None: "passthrough"}[scale]
    )
    parts = data.split(0.7, 0.3)
    rows = [whole(part)[1] for part in nextbatch.load(table, np.arange(5000)).split(0.7, 0.3)]
    pipeline.fit(table[rows[0]])
    for part, own in zip(parts, rows, strict=True):
        np.testing.assert_allclose(
            whole(part, dtype="float64")[0], pipeline.transform(table[own]), rtol=1e-9, atol=1e-6
        )


@settings(derandomize=True, deadline=None)
@given(st.floats(allow_infinity=False, width=32), st.sampled_from(["standard", "minmax"]), st.integers(0, 9))
def test_a_validation_row_never_changes_a_training_batch(value, scale, which):
    table = np.random.default_rng(0).normal(size=(50, 2))
    table[::7, 0] = NAN

    def split():
        return nextbatch.load(table.copy(), np.arange(50) + 0.5, scale=scale, missing="mean").split(0.8, 0.2)

    train, held = split()
    table[int(whole(held)[1][which])] = value
    same(whole(split()[0])[0], whole(train)[0])


def test_scaling_comes_before_the_cast(write):
    x, _ = whole(nextbatch.load(write("a,b,c\n893745698,5,x\n893745699,5,y\n"), scale="standard"))
    same(x, [[-1, 0, 0], [1, 0, 1]], "float32")
    pixels = np.arange(256, dtype="uint8").reshape(4, 8, 8)
    same(whole(nextbatch.load(pixels, scale=255))[0], pixels / 255, "float32")


def test_an_infinite_value_cannot_be_scaled(write):
    with pytest.raises(DataError, match="line 3: column 'a' holds inf"):
        nextbatch.load(write("a,b\n1,2\ninf,3\n"), scale="standard").batches(2)


def test_missing_rows_can_be_dropped(write):
    data = nextbatch.load(write("a,y\n893745698,1\n,0\n3,\n4,0\n"), label="y", missing="drop")
    same(whole(data)[0], [[893745698], [4]], "int32")
    same(whole(data)[1], [1, 0], "int64")


def test_missing_text_is_a_category_when_filling(write):
    data = nextbatch.load(write(TRAIN), label="y", drop="id", missing="mean")
    same(whole(data)[0], [[10, 1, 1], [20, 0, 2], [30, 2, 10], [20, 1, 1]], "float32")
    assert data.categories == {"port": ["C", "S", None]}


def test_one_hot_columns_are_named_and_not_scaled(write):
    data = nextbatch.load(
        write(TRAIN), label="y", drop="id", one_hot=["port", "grade"], scale="minmax", missing=10
    )
    assert data.features == ["age", "port=C", "port=S", "port=<missing>", "grade=1", "grade=2", "grade=10"]
    same(
        whole(data)[0],
        [[0, 0, 1, 0, 1, 0, 0], [0, 1, 0, 0, 0, 1, 0], [1, 0, 0, 1, 0, 0, 1], [0.5, 0, 1, 0, 1, 0, 0]],
        "float32",
    )


def test_one_hot_refuses_names_unless_they_are_asked_for(write):
    path = write("name,n\n" + "".join(f"n{row}x,1\n" for row in range(30)))
    with pytest.raises(DataError, match=r"drop=\['name'\]"):
        nextbatch.load(path, one_hot=True)
    assert len(nextbatch.load(path, one_hot=True, text="name").features) == 31


def test_features_can_be_a_dict_with_a_dtype_each(write):
    x, _ = nextbatch.load(
        write("a,b,id\n0.5,2,9007199254740993\n"), features={"dense": ["b", "a"], "ids": ["id"]}
    )[:]
    same(x["dense"], [[2, 0.5]], "float32")
    same(x["ids"], [[9007199254740993]], "int64")


@pytest.mark.parametrize(
    "options",
    [
        {"na_values": [-999]},
        {"hash": {0: 4}},
        {"classes": 3},
        {"classes": [[0], [1]]},
        {"scale": np.ones(2)},
        {"missing": np.ones(2)},
    ],
)
def test_options_that_cannot_apply_are_refused(options):
    with pytest.raises(DataError, match=f"{next(iter(options))}="):
        nextbatch.load(np.zeros((2, 2)), [0, 1], **options)


def test_columns_of_an_array_keep_its_dtype():
    x, y = whole(nextbatch.load(np.array([[0.1, 1, 0.3]]), label=2, one_hot=[1]))
    same(x, [[0.1, 1]], "float64")
    same(y, [0.3], "float64")


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda frame: nextbatch.load(frame, label="y", one_hot=True), "labels become one-hot"),
        (lambda frame: nextbatch.load(frame, drop="y", hash={"y": 9}), "left out"),
        (lambda frame: nextbatch.load(frame).windows(2, horizon=3), "label="),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(use, words):
    with pytest.raises(DataError, match=words):
        use(pd.DataFrame({"a": np.arange(9), "y": list("abcabcabc")}))
