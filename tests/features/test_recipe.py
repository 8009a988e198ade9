"""Recipes: `like=`, saving and decoding."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import same, whole

import nextbatch
from nextbatch import DataError

NAN = np.nan

TRAIN = "id,age,port,grade,y\n1,10,S,1,no\n2,,C,2,yes\n3,30,,10,no\n4,20,S,1,no\n"

TEST = "grade,port,id,age\n2,Q,5,40\n3,,6,\n10,S,7,20\n"


@pytest.fixture(params=["dataset", "file"])
def like(request, write, tmp_path):
    def like(text=TRAIN, **options):
        train = nextbatch.load(write(text, "train.csv"), **{"label": "y", "drop": "id"} | options)
        train.recipe.save(tmp_path / "recipe.json")
        return train if request.param == "dataset" else tmp_path / "recipe.json"

    return like


def test_like_applies_the_codes_and_statistics_and_keeps_the_order(like, write):
    test = nextbatch.load(write(TEST), like=like(scale="minmax", missing="mean"))
    x, y = next(iter(test.batches(10)))
    same(x, [[1.5, 3, 1 / 9], [0.5, 2, 2 / 9], [0.5, 1, 1]], "float32")
    assert (y, test.column("id").tolist(), test.classes) == (None, [5, 6, 7], ["no", "yes"])
    same(whole(nextbatch.load(write(TEST), like=like()))[0], [[40, 2, 2], [NAN, NAN, 3], [20, 1, 10]])
    hot = whole(nextbatch.load(write(TEST), like=like(one_hot=["port", "grade"])))[0]
    same(hot[:, 1:], [[0, 0, 0, 1, 0], [0, 0, 0, 0, 0], [0, 1, 0, 0, 1]])


def test_like_infers_nothing(like, write):
    recipe = like("id,t,day,y\n1,7,25/01/2020,b\n2,x,26/01/2020,1\n3,z,27/01/2020,b\n")
    x, y = whole(nextbatch.load(write("t,day,y\n7,01/02/2020,1\n"), like=recipe), dtype="float64")
    assert (x.tolist(), y.tolist()) == ([[0, 1580515200]], [0])
    assert whole(nextbatch.load(write("t,day,y\n7,01/02/2020,\n"), like=recipe))[1] is None


@pytest.mark.parametrize(
    ("train", "test", "words"),
    [
        (TRAIN, "age,port,grade,y\n1,S,1,no\n1,S,1,Yes\n", "line 3.*'Yes'.*'yes'"),
        (TRAIN, "age,grade\n1,1\n", "'port'"),
        (TRAIN, "age,port,grade\n1,S,1\nold,S,1\n", "line 3.*'old'"),
        ("id,a,y\n1,893745698,0\n", "a,y\n0.5,1\n", "line 2.*int32"),
    ],
)
def test_like_refuses_what_the_recipe_cannot_take(like, write, train, test, words):
    with pytest.raises(DataError, match=words):
        nextbatch.load(write(test), like=like(train))


def test_like_takes_arrays_of_the_same_width_only():
    train = nextbatch.load(np.array([[0.0, 10], [2, 30]]), ["a", "b"], scale="minmax")
    same(whole(nextbatch.load([[1, 15]], like=train))[0], [[0.5, 0.25]], "float32")
    with pytest.raises(DataError, match="2 columns"):
        nextbatch.load([[1, 15, 3]], like=train)


def test_decode_takes_indices_scores_and_probabilities():
    two, three = (
        nextbatch.load(np.zeros((3, 1)), labels).recipe for labels in (["n", "y", "n"], list("abc"))
    )
    assert three.decode([2, 0]).tolist() == three.decode([[-1, 0, 3], [0.6, 0.3, 0.1]]).tolist() == ["c", "a"]
    assert two.decode([[0.9], [0.2]]).tolist() == two.decode([0.2, -2.0], logits=True).tolist() == ["y", "n"]
    with pytest.raises(DataError, match=r"(?s)row 1.*-2.*logits=True"):
        two.decode([0.2, -2.0])
    assert two.decode([0.2], logits=True).tolist() == ["y"]
    assert nextbatch.load(np.zeros((2, 1)), [0, 1]).recipe.decode([0.7, 0.1]).tolist() == [1, 0]
    with pytest.raises(DataError, match="not the index"):
        three.decode([0.2, 0.3, 0.5])


def test_a_recipe_of_format_1_still_opens(write):
    stored = Path(__file__).parents[1] / "stored" / "recipe-1.json"
    x, _ = whole(nextbatch.load(write(TEST), like=stored))
    same(x, [[1.5, 0, 0, 0, 1 / 9], [0.5, 0, 0, 1, 2 / 9], [0.5, 0, 1, 0, 1]], "float32")
    for content, words in [
        ("[1]", "not a recipe"),
        (json.dumps(json.loads(stored.read_text()) | {"version": 9}), "upgrade"),
    ]:
        with pytest.raises(DataError, match=words):
            nextbatch.load(write(TEST), like=write(content, "other.json"))


@pytest.mark.parametrize(
    ("train", "test", "words"),
    [
        ((np.zeros((2, 4, 4, 3)),), (np.zeros((2, 3, 4, 4)),), r"shape \(3, 4, 4\)"),
        ((np.zeros((2, 1)), [7, 9]), (np.zeros((2, 1)), ["7", "9"]), "holds text"),
        ((np.zeros((2, 1), "float32"),), ([[1e300]],), "float32 cannot"),
    ],
)
def test_like_refuses_arrays_that_would_be_misread(train, test, words):
    with pytest.raises(DataError, match=words):
        nextbatch.load(*test, like=nextbatch.load(*train))


def test_like_fills_integers_and_takes_fractional_amounts(like, write):
    recipe = like("id,a,y\n1,893745698,10\n2,893745702,20\n", missing="mean")
    x, y = whole(nextbatch.load(write("a,y\n,2.5\n7,1\n"), like=recipe))
    same(x, [[893745700], [7]], "int32")
    same(y, [2.5, 1], "float32")
    assert len(nextbatch.load(write("a,y\n1,\n7,1\n"), like=recipe, missing="drop")) == 1
