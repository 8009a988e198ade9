"""The helper that most tests compare with must be able to fail."""

import numpy as np
import pytest
from support import same


@pytest.mark.parametrize(
    ("found", "expected", "dtype"),
    [
        (np.array([2]), [2.5], None),
        (np.float32([0.1]), [0.1], None),
        (np.array([2.0**53]), [2**53 + 1], None),
        (np.array([1, 1]), 1, None),
        (np.array([[1], [1]]), [1, 1], None),
        (np.array([np.nan]), [0], None),
        (np.array([1.0]), [1], np.float32),
    ],
)
def test_same_tells_arrays_apart(found, expected, dtype):
    with pytest.raises(AssertionError):
        same(found, expected, dtype)
