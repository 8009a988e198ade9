import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from fitting_helpers import run_example
from sklearn.datasets import dump_svmlight_file
from support import joined, same

import nextbatch
from nextbatch import DataError, ShapeError, Spec
from nextbatch.core.schema import NumberedNames

RNG = np.random.default_rng(0)
DENSE = np.where(RNG.random((60, 7)) < 0.3, RNG.integers(-40, 40, (60, 7)) / 4, 0).astype("float32")
DENSE[:, 2], DENSE[:, 5] = 0, RNG.integers(1, 9, 60)
LABELS = np.arange(60) % 3


@pytest.mark.parametrize(
    "form", ["csr_matrix", "csr_array", "csc_array", "coo_matrix", "lil_array", "dok_array"]
)
def test_any_form_gives_the_batches_of_the_dense_array(form):
    sparse, dense = (nextbatch.load(x, LABELS) for x in (getattr(scipy.sparse, form)(DENSE), DENSE))
    for got, expected in zip(
        joined(sparse.batches(8, seed=1)), joined(dense.batches(8, seed=1)), strict=True
    ):
        np.testing.assert_array_equal(got, expected, strict=True)
    assert sparse.state_dict() == nextbatch.load(scipy.sparse.csr_array(DENSE), LABELS).state_dict()


@pytest.mark.parametrize(
    "options",
    [
        {"scale": "standard", "missing": "mean"},
        {"scale": "minmax", "missing": 3},
        {"missing": "drop"},
        {"label": 5, "features": [6, 0], "missing": 0},
        {"one_hot": [5], "missing": 0},
    ],
    ids=str,
)
def test_it_is_prepared_as_the_dense_array_is(options):
    values = DENSE.copy()
    values[[3, 50], [0, 4]] = np.nan
    sparse, dense = (
        nextbatch.load(x, **options).split(0.7, 0.3) for x in (scipy.sparse.csr_array(values), values)
    )
    for got, expected in zip(sparse, dense, strict=True):
        (x, _), (dense_x, _) = got.arrays(), expected.arrays()
        assert (x.shape, x.dtype) == (dense_x.shape, dense_x.dtype)
        np.testing.assert_allclose(x, dense_x, atol=1e-6)
        np.testing.assert_array_equal(got.arrays()[1], expected.arrays()[1])


def test_cells_that_are_stored_twice_add_up_and_the_matrix_is_left_as_it_is():
    matrix = scipy.sparse.csr_array(([1, 2, 0, 4], [1, 1, 0, 0], [0, 3, 4]), shape=(2, 2))
    assert nextbatch.load(matrix)[:][0].tolist() == [[0, 3], [4, 0]]
    assert matrix.nnz == 4


def test_it_may_be_one_input_of_several_or_the_labels():
    matrix = scipy.sparse.csr_array(DENSE)
    x, y = nextbatch.load({"words": matrix, "age": LABELS}, matrix > 0).arrays()
    assert (x["words"].tolist(), x["age"].tolist()) == (DENSE.tolist(), LABELS.tolist())
    np.testing.assert_array_equal(y, DENSE > 0, strict=True)


def test_a_wrong_value_is_named():
    matrix = scipy.sparse.csr_array([[0, 1], [np.nan, 0]])
    with pytest.raises(ShapeError, match="row 1, column 0"):
        nextbatch.load(matrix).batches(1, model=Spec((None, 2)))
    with pytest.raises(DataError, match="would cut the fraction"):
        nextbatch.load(scipy.sparse.csr_array([[0, 0.5]])).batches(1, dtype="int32")


def test_a_change_to_the_matrix_is_measured_again():
    matrix = scipy.sparse.csr_array([[0.0], [2.0]])
    data = nextbatch.load(matrix, scale="minmax")
    assert data.arrays()[0].tolist() == [[0], [1]]
    matrix.data *= -3
    assert data.arrays()[0].tolist() == [[1], [0]]


def test_a_million_columns_take_no_python_object_each(tmp_path, monkeypatch):
    monkeypatch.setattr(NumberedNames, "__iter__", None)  # which would make a name for each
    rows, width = 3000, 10**6
    cells = np.ones(rows, "float32"), (np.arange(rows), np.arange(rows) * 333)
    matrix = scipy.sparse.csr_array(cells, (rows, width))
    tracemalloc.start()
    train, _ = nextbatch.load(matrix, np.arange(rows) % 2).split(0.5, 0.5)
    train.recipe.save(tmp_path / "recipe.json")
    test = nextbatch.load(matrix[:3], like=tmp_path / "recipe.json")
    assert "(n, 1000000)" in repr(test)
    objects = len(tracemalloc.take_snapshot().traces)
    tracemalloc.stop()
    assert (tmp_path / "recipe.json").stat().st_size < 2000
    assert objects < width / 10
    model = Spec((None, width), (None, 1), "binary_crossentropy")
    assert train.next_batch(4, model=model)[0].sum(axis=1).tolist() == [1] * 4
    assert pickle.loads(pickle.dumps(test))[:][0].argmax(axis=1).tolist() == [0, 333, 666]


@pytest.mark.parametrize("suffix", ["npz", "mtx"])
def test_files_of_a_matrix(tmp_path, suffix):
    write = scipy.sparse.save_npz if suffix == "npz" else scipy.io.mmwrite
    for part in (0, 1):
        write(tmp_path / f"{part}.{suffix}", scipy.sparse.coo_array(DENSE[30 * part : 30 * part + 30]))
    x, y = nextbatch.load(tmp_path / f"*.{suffix}", LABELS)[:]
    assert (x.tolist(), y.tolist()) == (DENSE.tolist(), LABELS.tolist())
    write(tmp_path / f"2.{suffix}", scipy.sparse.coo_array(DENSE[:, :4]))
    with pytest.raises(DataError, match="4 columns, but"):
        nextbatch.load(tmp_path / f"*.{suffix}")


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_data_that_is_read_like_training_has_its_columns(tmp_path, write, zero_based):
    dump_svmlight_file(DENSE, LABELS, str(tmp_path / "train.svm"), zero_based=zero_based)
    train = nextbatch.load(tmp_path / "train.svm")
    np.testing.assert_array_equal(train[:][0], DENSE, strict=True)
    np.testing.assert_array_equal(train[:][1], LABELS, strict=True)
    train.recipe.save(tmp_path / "recipe.json")
    x, _ = nextbatch.load(write("1 3:0.5\n0 3:2.5\n", "test.svm"), like=tmp_path / "recipe.json")[0]
    assert (len(x), x.argmax()) == (7, 3 if zero_based else 2)
    with pytest.raises(DataError, match=r"row 1.*index 8"):
        nextbatch.load(write("1 3:0.5\n0 8:2.5\n", "wide.svm"), like=train)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2 1:0.5 3:1\n0 2:1\n", "one label a line"),
        ("1 1:0.5 2000000000:1\n", "too many for a dense batch"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 0.5\n", "cannot be read as"),
    ],
)
def test_a_bad_file_is_refused(write, content, message):
    with pytest.raises(DataError, match=message):
        nextbatch.load(write(content, "data.txt"))


def test_the_example_learns_from_tf_idf():
    assert run_example("tfidf_linear.py")["accuracy"] > 0.9


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": "float16", "drop_last": True},
        {"model": Spec((None, 50, 100), (None, 3), "categorical_crossentropy"), "balance": True},
        {"transform": lambda x, y, weight: (2 * x, y, weight), "shard": (1, 2)},
    ],
)
def test_large_batches_that_become_dense_one_by_one_are_those_of_the_dense_array(options):
    values = np.random.default_rng(0).random((300, 5000))
    matrix = scipy.sparse.csr_array(values * (values < 0.0005))
    labels, weights = np.arange(300) % 3, np.arange(300) / 100
    sparse, dense = (
        nextbatch.load(x, labels, weight=weights, shape=(50, 100)).split(0.9, 0.1)[0]
        for x in (matrix, matrix.toarray())
    )
    loaders = [data.batches(64, seed=1, **options) for data in (sparse, dense)]
    assert loaders[0]._epochs.collator.expander is not None
    pairs = list(
        zip(pickle.loads(pickle.dumps(sparse)).batches(64, seed=1, **options), loaders[1], strict=True)
    )
    for size in (64, 3, 500):
        pairs.append([data.next_batch(size, seed=1, **options) for data in (sparse, dense)])
    for batch, expected in pairs:
        for array, other in zip(batch, expected, strict=True):
            same(array, other, other.dtype)


@pytest.mark.parametrize(
    ("line", "row"), [("1 0:4 1:5", [4, 5, 0]), ("1 2:5 3:4", [0, 5, 4]), ("1 1:5", None)]
)
def test_a_libsvm_file_like_a_matrix_has_to_show_where_its_indices_start(line, row, tmp_path):
    (tmp_path / "a.svm").write_text(f"{line}\n")
    train = nextbatch.load(np.eye(3), [0, 1, 0])
    if row is None:
        with pytest.raises(DataError, match="from 0 or from 1"):
            nextbatch.load(tmp_path / "a.svm", like=train)
    else:
        assert nextbatch.load(tmp_path / "a.svm", like=train)[0][0].tolist() == row
