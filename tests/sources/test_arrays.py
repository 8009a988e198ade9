import numpy as np
import pytest
from support import ids, joined, same, whole

import nextbatch
from nextbatch import DataError


@pytest.mark.parametrize("shape", [(9,), (9, 1), (9, 4), (9, 2, 3, 4)])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64", "int64", "bool", "complex64"])
def test_arrays_keep_their_shape_and_dtype(shape, dtype):
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    found, y = whole(nextbatch.load(x, np.arange(9, dtype="int16")))
    same(found, x, dtype)
    same(y, range(9), "int16")


@pytest.mark.parametrize("view", [np.asfortranarray, lambda x: x[::-1, ::2], lambda x: x.astype(">f4")])
def test_batches_are_plain_writable_arrays_of_their_own(view):
    x = view(np.arange(600, dtype="float32").reshape(100, 6))
    before = x.copy()
    loader = nextbatch.load(x).batches(7, shuffle=False)
    for batch, y in loader:
        assert y is None
        assert type(batch) is np.ndarray
        assert (batch.flags.c_contiguous, batch.flags.writeable, batch.dtype.isnative) == (True, True, True)
        batch[:] = -1
    assert np.array_equal(x, before)
    assert np.array_equal(joined(loader)[0], before)


def test_a_memmap_beyond_memory_gives_every_row_once(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(30_000_000, dtype="int32").reshape(-1, 100) // 100)
    data = nextbatch.load(np.load(tmp_path / "x.npy", mmap_mode="r"), memory="10MB")
    assert sorted(ids(data.batches(4096))) == list(range(300_000))


def test_lists_objects_and_masks_become_numbers():
    same(whole(nextbatch.load([[1, 2], [3, 4]]))[0], [[1, 2], [3, 4]], "int64")
    same(whole(nextbatch.load(((1.5, None), (3, 4))))[0], [[1.5, np.nan], [3, 4]], "float64")
    same(whole(nextbatch.load(np.array([[2**62 + 1]], object)))[0], [[2**62 + 1]], "int64")
    same(whole(nextbatch.load(np.ma.masked_equal([[1, 9]], 9)))[0], [[1, np.nan]], "float64")


def test_text_labels_are_numbered_in_sorted_order_or_as_given():
    x, labels = np.zeros((3, 1)), ["pear", "fig", "pear"]
    data = nextbatch.load(x, labels)
    assert data.classes == ["fig", "pear"]
    same(whole(data)[1], [1, 0, 1], "int64")
    same(whole(nextbatch.load(x, labels, classes=["pear", "plum", "fig"]))[1], [0, 2, 0], "int64")
    assert nextbatch.load(x, [7, -1, 7]).classes is None
    same(whole(nextbatch.load(x, [7, -1, 7], classes="sorted"))[1], [1, 0, 1], "int64")


def test_dicts_and_tuples_keep_their_form():
    a, b = np.arange(6).reshape(3, 2), np.ones((3, 4, 4), "uint8")
    x, y = nextbatch.load({"a": a, "b": b}, (np.arange(3), a)).next_batch(3)
    same(x["a"], a[y[0]])
    same(x["b"], b, "uint8")
    same(y[1], x["a"])


def test_columns_of_an_array_can_be_chosen_and_reshaped():
    data = nextbatch.load(np.arange(12.0).reshape(2, 6), label=0, drop=[-1], shape=(2, 2))
    same(whole(data)[0], [[[1, 2], [3, 4]], [[7, 8], [9, 10]]], "float64")
    same(whole(data)[1], [0, 6], "int64")


def test_rows_can_be_indexed():
    x = np.arange(20).reshape(10, 2)
    data = nextbatch.load(x, np.arange(10))
    for rows in (3, -1, slice(8, 2, -2), [5, 5, 0], x[:, 0] > 9, slice(0, 0)):
        assert np.array_equal(data[rows][0], x[rows])
        assert np.array_equal(data[rows][1], np.arange(10)[rows])
    with pytest.raises(IndexError):
        data[10]


@pytest.mark.parametrize(
    ("x", "y", "words"),
    [
        (np.zeros((5, 2)), [0, 1], "5 rows but y has 2"),
        (np.zeros((5, 2)), 1, "scalar"),
        ([[1, 2], [3]], None, "ragged.*row 1"),
        (np.array([np.zeros(2), np.zeros(3)], object), None, "ragged"),
        ([], None, "empty"),
        (np.zeros((3, 0)), None, "empty"),
        ([[1, 2], [3, "x"]], None, "row 1.*'x'"),
        ([[0.5, 2**53 + 1]], None, "float64 would change"),
        (np.zeros((2, 1)), ["a", None], "row 1.*missing"),
        (iter([1]), None, "not an array"),
    ],
)
def test_bad_arrays_are_refused(x, y, words):
    with pytest.raises(DataError, match=words):
        nextbatch.load(x, y)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"size": 0}, "batch size"),
        ({"size": 2.5}, "batch size"),
        ({"size": 11, "drop_last": True}, "no batch"),
        ({"size": 2, "shard": (0, 2)}, "needs a seed"),
        ({"size": 2, "shard": (2, 2), "seed": 0}, "rank"),
        ({"size": 2, "balance": True}, "no labels"),
    ],
)
def test_bad_batch_options_are_refused(options, words):
    with pytest.raises(DataError, match=words):
        nextbatch.load(np.zeros((10, 2))).batches(**options)


def test_labels_that_differ_only_in_spelling_are_refused():
    x, labels = np.zeros((3, 1)), ["yes", "no", "Yes."]
    with pytest.raises(DataError, match=r"both 'Yes\.' and 'yes'"):
        nextbatch.load(x, labels)
    assert nextbatch.load(x, labels, classes=labels).classes == labels


AMOUNTS = [["2.5", "10.5"], ["1,5", "2"], ["$5", "NA"], [str(age) for age in range(18, 80)]]
AMOUNTS += [[*map(str, range(-60, 0))], ["price", *(str(half / 2) for half in range(30))]]


@pytest.mark.parametrize("labels", AMOUNTS)
def test_amounts_as_text_do_not_become_their_places_in_the_alphabet(labels):
    x = np.zeros((len(labels), 1))
    with pytest.raises(DataError, match="numbers as text"):
        nextbatch.load(x, labels)
    assert nextbatch.load(x, labels, classes="sorted").classes == sorted(labels)


@pytest.mark.parametrize(
    "labels", [["3", "9"], ["2.5", "low"], [*map(str, range(1, 101))], [f"0{7 * n}" for n in range(50)]]
)
def test_numbers_as_text_that_name_classes_are_classes(labels):
    assert nextbatch.load(np.zeros((len(labels), 1)), labels).classes == sorted(labels)
