import numpy as np
import pytest
from fitting_helpers import delivered, numbers, refusal

import nextbatch
from nextbatch import DataError, NextbatchWarning, Spec


def column(*values, dtype=None):
    return np.array(values, dtype)[:, None]


@pytest.mark.parametrize(
    ("x", "dtype", "message"),
    [
        (column(1, 256), "uint8", r"256 \(row 1\).*wrap"),
        (column(0, -1), "uint64", "wrap"),
        (column(0, 2**63, dtype="uint64"), "int64", "wrap"),
        (column(0, 2.0**63), "int64", "wrap"),
        (column(0, 2.0**31, dtype="float32"), "int32", "wrap"),
        (column(0, np.inf), "int64", "inf"),
        (column(0, 2), "bool", "wrap"),
        (column(1, 2.5), "int32", r"fraction off 2.5 \(row 1\)"),
        (column(1, np.nan), "int32", "missing value"),
        (column(np.inf, 1e39), "float32", "overflow"),
        (column(1, 70_000), "float16", "overflow"),
        (column(1, 2), "str", "real number types"),
    ],
)
def test_a_cast_that_would_spoil_a_value_is_refused(x, dtype, message):
    with pytest.raises(DataError, match=message):
        nextbatch.load(x).batches(2, dtype=dtype)


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (column(0, 255), "uint8"),
        (column(0, 2**63 - 1, dtype="uint64"), "int64"),
        (column(-(2.0**31), 5), "int32"),
        (column(0, 1e18), "int64"),
        (column(0, 1), "bool"),
        (column(0.1, np.nan, np.inf), "float32"),
        (column(2**30, 3), "float32"),
        (column(0.1, 2048), "float16"),
    ],
)
def test_any_other_cast_is_done_in_silence(x, dtype):
    np.testing.assert_array_equal(delivered(x, dtype=dtype)[0], x.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype"), [(893745698, "float32"), (2049, "float16"), (2**53 + 1, "float64")]
)
def test_rounded_integers_are_delivered_with_a_warning(value, dtype):
    with pytest.warns(NextbatchWarning, match=f"rounds.*{value}"):
        assert delivered(column(0, value), dtype=dtype)[0].dtype == dtype


def test_category_codes_are_never_merged(write):
    data = nextbatch.load(write("word\n" + "".join(f"w{n}\n" for n in range(2100))), text=["word"], header=0)
    with pytest.raises(DataError, match="merge category codes in column 'word'"):
        data.batches(4, dtype="float16")


def test_large_rounded_features_raise_one_warning_at_the_callers_line():
    with pytest.warns(NextbatchWarning, match="scale='standard'") as caught:
        loader = nextbatch.load(column(893745698, 3)).batches(2, model=Spec((None, 1)))
    assert [warning.filename for warning in caught] == [__file__]
    assert len(loader.report.notes) == 2


def test_check_does_not_warn():
    assert len(nextbatch.check(column(893745698, 3), model=Spec((None, 1))).notes) == 2


def test_missing_features_are_located_in_the_file(write):
    path = write("a,b\n1,2\n3,4\n5,\n7,\n")
    message = refusal(path, model=Spec((None, 2)))
    assert all(word in message for word in ["2 missing values", "line 4", "column 'b'"])


def test_infinite_features_are_located_in_the_array():
    x = numbers(9, 3)
    x[6, 2] = np.inf
    assert "inf (row 6, column" in refusal(x, model=Spec((None, 3)))


def test_a_model_is_refused_text_that_differs_in_most_rows(write):
    path = write("name,age\n" + "".join(f"person {n},{n % 9}\n" for n in range(200)))
    assert "drop=['name']" in refusal(path, model=Spec((None, 2)))
    assert nextbatch.check(nextbatch.load(path, text=["name"]), model=Spec((None, 2))).ok
