"""The peak memory of some work, measured in a process of its own."""

import sys
import textwrap

import pytest
from support import run_python

_START = """
import numpy as np, nextbatch
def kilobytes(field): return int(open('/proc/self/status').read().split(field + ':')[1].split()[0])
"""
_RESET = "open('/proc/self/clear_refs', 'w').write('5')\nresident = kilobytes('VmRSS')"
_REPORT = "print(kilobytes('VmHWM') - resident)"


def extra_megabytes(before, work):
    """How far the peak during `work` lies above what the process took after `before`."""
    if sys.platform != "linux":
        pytest.skip("only Linux can start a peak afresh")
    steps = [_START, textwrap.dedent(before), _RESET, textwrap.dedent(work), _REPORT]
    return int(run_python("\n".join(steps)).stdout.split()[-1]) * 1024 / 1e6
