import pickle

import numpy as np
import pytest
from fitting_helpers import delivered, numbers

import nextbatch
from nextbatch import ShapeError, Spec

MODEL = Spec((None, 4), (None, 3), "categorical_crossentropy")
THREE = np.arange(12) % 3


def test_one_error_lists_every_problem():
    x = numbers(12, 5)
    x[3, 1] = np.nan
    with pytest.raises(ShapeError, match="3 problems") as caught:
        nextbatch.load(x, THREE + 1).batches(4, model=MODEL)
    assert str(caught.value) == str(nextbatch.check(x, THREE + 1, model=MODEL))
    assert str(caught.value).count("\n  Fix: ") == 3


@pytest.mark.parametrize(
    ("x", "y", "words"),
    [
        (numbers(12, 4), THREE[:9], ["12 rows", "9 labels"]),
        (numbers(12, 6), THREE[:9] + 1, ["9 labels", "6 values", "classes="]),
        (numbers(12, 6), 1, ["scalar", "6 values"]),
        (numbers(12, 4), "cat", ["scalar", "'cat'"]),
        (numbers(0, 1), THREE[:0], ["no rows", "data[:i * batch_size]", "(1,)"]),
        ([], [], ["no rows"]),
        ([[1, 2], [1, 2, 3]], [5, 9], ["ragged", "from 5 to 9"]),
        (((1, 2, 3, 4),) * 2, (0, 1, 1), ["1 problem", "3 labels"]),
        (numbers(12, 4) * 1j, THREE, ["complex"]),
        (5, None, ["scalar"]),
        ("no such file.csv", None, ["no such file.csv"]),
    ],
)
def test_data_that_load_refuses_is_still_held_against_the_model(x, y, words):
    report = nextbatch.check(x, y, model=MODEL)
    assert not report.ok
    assert [word for word in words if word not in str(report)] == []


@pytest.mark.parametrize("options", [{"model": "resnet"}, {"model": MODEL, "loss": "binary_crosentropy"}])
def test_check_reports_a_wrong_model_instead_of_raising(options):
    assert not nextbatch.check(numbers(12, 4), THREE, **options)


def test_a_report_lists_what_was_adapted():
    report = nextbatch.load(numbers(12, 2, 2), THREE).batches(4, model=MODEL).report
    assert report.adaptations == [
        "x: rows of shape (2, 2) become (4,) (flattened)",
        "x: float64 becomes float32",
        "y: class labels become one-hot rows of width 3",
    ]
    assert pickle.loads(pickle.dumps(report)) == report


def test_the_datas_text_stays_text():
    names = np.array(["<script>", "\x1b[31m", "c", "d"] * 3)
    report = nextbatch.check(numbers(12, 4), names, model=MODEL)
    assert "\x1b" not in str(report)
    assert "&lt;script&gt;" in report._repr_html_()
    assert "<script>" not in report._repr_html_()


def test_a_transform_sees_the_adapted_batch():
    x, y = delivered(
        numbers(12, 2, 2), model=Spec((None, 4), (None, 4), "mse"), transform=lambda x, y: (x, x)
    )
    np.testing.assert_array_equal(x, y, strict=True)
    assert y.shape == (12, 4)


def shifted_in_place(x, y):
    y -= 1
    return x, y


def doubled_in_place(x, y):
    x *= 2
    return x, y


SPARSE = Spec((None, 4), (None, 3), "sparse_categorical_crossentropy")


@pytest.mark.parametrize("transform", [lambda x, y: (x, y - 1), shifted_in_place])
def test_a_transform_may_mend_the_labels(transform):
    np.testing.assert_array_equal(
        delivered(numbers(12, 4), THREE + 1, model=SPARSE, transform=transform)[1], THREE
    )


def test_a_transform_may_mend_the_shape():
    assert delivered(numbers(12, 6), THREE, model=SPARSE, transform=lambda x, y: (x[:, :4], y))[0].shape == (
        12,
        4,
    )


@pytest.mark.parametrize("transform", [lambda x, y: (x + np.random.rand(), y), doubled_in_place])
def test_what_a_transform_leaves_alone_is_still_refused(transform):
    before = np.random.get_state()[1:3]
    with pytest.raises(ShapeError, match="2 problems"):
        nextbatch.load(numbers(12, 6), THREE + 1).batches(4, seed=0, model=SPARSE, transform=transform)
    np.testing.assert_equal(np.random.get_state()[1:3], before)


def test_lists_of_arrays_are_several_inputs_and_outputs_only_where_the_counts_say_so():
    model = Spec(((None, 4), (None, 2)), ((None, 1), (None, 1)), "mse")
    x, y = nextbatch.load([numbers(12, 4), numbers(12, 2)], [THREE, THREE]).next_batch(5, model=model)
    assert [array.shape for array in (*x, *y)] == [(5, 4), (5, 2), (5, 1), (5, 1)]
    assert len(nextbatch.load([numbers(12, 4)] * 2, THREE)) == 12
    assert len(nextbatch.load([numbers(2, 4)] * 2, [0, 1]).next_batch(2)[0][0]) == 2
    assert nextbatch.load([numbers(12, 4)] * 3, [numbers(12)] * 3).next_batch(1)[0].shape == (1, 12, 4)


def test_a_table_the_wrong_way_round_is_told_of_transposing():
    (problem,) = nextbatch.check(numbers(4, 9), model=MODEL).problems
    assert "transpose it, `x = x.T`" in problem.fix
