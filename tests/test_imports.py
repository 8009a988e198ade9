"""What `import nextbatch` and arrays do not wait for."""

import pytest
from support import run_python

pytestmark = pytest.mark.filterwarnings("ignore:epoch .* has been served")


def test_arrays_need_neither_the_compiler_nor_a_framework(write):
    code = """
        import sys, numpy, nextbatch
        source = sys.argv[1] or numpy.ones((99, 2))
        nextbatch.load(source, scale="standard").split(0.5, 0.5)[0].next_batch(5)
        heavy = {"numba", "torch", "jax", "tensorflow", "keras", "sklearn", "pandas"}
        print(*sorted(heavy & set(sys.modules)))
    """
    assert run_python(code, "").stdout == "\n"
    assert run_python(code, write("a\n1\n2\n")).stdout == "numba\n"
