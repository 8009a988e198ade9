import numpy as np
import pytest
from fitting_helpers import delivered, numbers, refusal

import nextbatch
from nextbatch import ShapeError, Spec


@pytest.mark.parametrize(
    ("row", "wanted", "becomes"),
    [
        ((7,), (7,), (7,)),
        ((), (1,), (1,)),
        ((1,), (), ()),
        ((9, 5), (9, 5, 1), (9, 5, 1)),
        ((9, 5), (1, 9, 5), (1, 9, 5)),
        ((9, 5, 1), (1, 9, 5), (1, 9, 5)),
        ((9, 5), (None, None, 1), (9, 5, 1)),
        ((40,), (None, 1), (40, 1)),
        ((40,), (1, 40), (1, 40)),
        ((9, 5), (45,), (45,)),
        ((4, 4, 3), (48,), (48,)),
        ((36,), (6, 6, 1), (6, 6, 1)),
        ((36,), (1, 6, 6), (1, 6, 6)),
        ((36,), (None, None, 1), (6, 6, 1)),
        ((8, 3), (None, 3), (8, 3)),
    ],
)
def test_a_reshape_with_one_reading_is_done(row, wanted, becomes):
    x = numbers(11, *row)
    got, _ = delivered(x, model=Spec((None, *wanted)))
    np.testing.assert_array_equal(got, x.reshape(11, *becomes).astype("float32"), strict=True)


@pytest.mark.parametrize(
    ("row", "wanted", "axes"),
    [
        ((6, 5, 3), (3, 6, 5), (0, 3, 1, 2)),
        ((3, 6, 5), (6, 5, 3), (0, 2, 3, 1)),
        ((3, 6, 5), (None, None, 3), (0, 2, 3, 1)),
        ((6, 5, 7, 2), (2, 6, 5, 7), (0, 4, 1, 2, 3)),
        ((50, 6), (6, 50), (0, 2, 1)),
        ((6, 50), (None, 6), (0, 2, 1)),
    ],
)
def test_channels_are_moved_and_not_reshaped(row, wanted, axes):
    x = numbers(11, *row)
    loader = nextbatch.load(x).batches(11, shuffle=False, model=Spec((None, *wanted)))
    ((got, _),) = loader
    np.testing.assert_array_equal(got, x.transpose(axes))
    assert got.flags.c_contiguous
    assert got.flags.writeable
    assert "channels" in str(loader.report)


@pytest.mark.parametrize(
    ("row", "shape", "words"),
    [
        ((7,), (None, 9), ["7 values", "takes 9", "(None, 7)"]),
        ((8,), (None, 7), ["label or an id column"]),
        ((75,), (None, 25), ["colour"]),
        ((6, 6, 3), (None, 6, 6, 1), ["3 colour channels", "takes 1"]),
        ((6, 6), (None, 3, None, None), ["1 colour channel", "takes 3"]),
        ((30,), (None, 5, 6, 1), ["more than one reading", "shape=(5, 6, 1)"]),
        ((48,), (None, 4, 4, 3), ["shape=(4, 4, 3)", "shape=(3, 4, 4)"]),
        ((28, 20), (None, 20, 28), ["another order", "transpose(0, 2, 1)"]),
        ((7,), (None, 20, 7), ["windows(20)", "batch size"]),
        ((7,), (None, None, 7), ["windows("]),
        ((1,), (None, None, 1), []),
        ((50, 3), (None, None, 50), ["features or channels"]),
        ((10, 3), (None, 30, 1), ["shape="]),
        ((7,), (None, 11, 7), ["row count", "11 samples"]),
        ((6, 5), (None, 32, 6, 5, 1), ["32 looks like a batch size", "(None, 6, 5, 1)"]),
        ((7,), (7,), ["lacks the batch axis", "(None, 7)"]),
    ],
)
def test_any_other_shape_is_refused_with_its_cause(row, shape, words):
    message = refusal(numbers(11, *row), model=Spec(shape))
    assert str(row) in message
    assert str(shape) in message
    assert [word for word in words if word not in message] == []


def test_a_fixed_batch_size_binds_a_loader_and_is_a_note_in_check():
    x, model = numbers(11, 3), Spec((4, 3))
    report = nextbatch.check(x, model=model)
    assert report.ok
    assert "drop_last=True" in report.notes[0].fix
    data = nextbatch.load(x)
    with pytest.raises(ShapeError, match="short last batch"):
        data.batches(4, model=model)
    with pytest.raises(ShapeError, match="fixes the batch size at 4, but the batches have 5"):
        data.batches(5, model=model, drop_last=True)
    with pytest.raises(ShapeError, match="is the row count"):
        data.batches(4, model=Spec((11, 3)))
    assert [len(x) for x, _ in data.batches(4, model=model, drop_last=True)] == [4, 4]
    assert [len(data.next_batch(4, model=model)[0]) for _ in range(5)] == [4] * 5


def test_several_inputs_and_outputs_are_fitted_each_on_its_own():
    model = Spec(
        {"picture": (None, 3, 3, 1), "ids": (None, 2)},
        ((None, 3), (None, 1)),
        ("categorical_crossentropy", "mse"),
        {"picture": "float32", "ids": "int32"},
    )
    data = nextbatch.load({"ids": numbers(6, 2), "picture": numbers(6, 9)}, (np.arange(6) % 3, numbers(6)))
    x, y = data.next_batch(6, model=model, shuffle=False)
    np.testing.assert_array_equal(x["ids"], numbers(6, 2).astype("int32"), strict=True)
    np.testing.assert_array_equal(x["picture"], numbers(6, 3, 3, 1).astype("float32"), strict=True)
    np.testing.assert_array_equal(y[0], np.eye(3)[np.arange(6) % 3])
    assert y[1].shape == (6, 1)


def test_a_table_feeds_several_inputs(write):
    path = write("age,city\n" + "".join(f"{age}.5,{'ab'[age % 2]}\n" for age in range(8)))
    data = nextbatch.load(path, features={"dense": ["age"], "ids": ["city"]})
    model = Spec({"dense": (None, 1), "ids": (None,)}, dtype={"dense": "float32", "ids": "int64"})
    x, _ = data.next_batch(4, model=model, shuffle=False)
    np.testing.assert_array_equal(x["ids"], np.array([0, 1, 0, 1]), strict=True)
    assert x["dense"].dtype == np.float32


@pytest.mark.parametrize(
    "x", [numbers(5, 2), (numbers(5, 2), numbers(5, 2)), {"a": numbers(5, 2), "c": numbers(5, 2)}]
)
def test_inputs_that_cannot_be_paired_are_refused(x):
    assert "{'a': ..., 'b': ...}" in refusal(x, model=Spec({"a": (None, 2), "b": (None, 2)}))


@pytest.mark.parametrize("shape", [10, (), (None, 0), (None, 2.5), "28,28"])
def test_a_spec_refuses_what_is_no_shape(shape):
    with pytest.raises(ShapeError, match="not a shape"):
        Spec(shape)


def test_a_spec_refuses_a_misspelt_loss():
    with pytest.raises(ShapeError, match="loss='categorical_crossentropy'"):
        Spec((None, 3), (None, 2), "catagorical_crossentropy")
