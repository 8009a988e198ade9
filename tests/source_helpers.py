import numpy as np

import nextbatch


def read(source, y=None, **options):
    """All of x and y, in order."""
    return nextbatch.load(source, y, **options)[:]


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
