"""A child that is forked while another thread is in the middle of something."""

import os
import pickle

import pytest
from support import run_python

from nextbatch.core.forks import Lock

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# `stuck` runs on a thread, and calls `hold` at the point where it is to stay. `in_child` has to get through.
FORK_BESIDE = """
import os, signal, sys, threading
import numpy as np
from nextbatch import load

is_held, may_go_on = threading.Event(), threading.Event()

def hold(*values):
    if threading.current_thread() is not threading.main_thread():
        is_held.set()
        may_go_on.wait()
    return values

{setup}

thread = threading.Thread(target=stuck)
thread.start()
is_held.wait()
if {fork_waits}:
    threading.Timer(0.2, may_go_on.set).start()
child = os.fork()
if not child:
    signal.alarm(60)
    in_child()
    os._exit(0)
may_go_on.set()
assert os.waitpid(child, 0)[1] == 0
"""

IN_A_TRANSFORM = """
data = load(np.arange(400_000).reshape(-1, 40))
data.next_batch(5, shuffle=False)
stuck = lambda: data.next_batch(5, transform=lambda x, y: hold(x, y))
def in_child():
    assert data.next_batch(5)[0][0, 0] == 200
"""
IN_A_STREAM = """
from nextbatch.loader import prefetch
data = load(np.arange(400_000).reshape(-1, 40))
received = prefetch._received
prefetch._received = lambda *values: received(*hold(*values))
stuck = lambda: data.next_batch(5, shuffle=False)
def in_child():
    assert data.next_batch(5)[0][0, 0] == 0
"""
IN_A_CACHED_PROPERTY = """
from nextbatch.sources.statistics import Statistics
measure = Statistics.of
Statistics.of = lambda *values: measure(*hold(*values))
def stuck():
    return load(np.array([[1.0], [3.0]]), scale="standard")[:][0].tolist()
def in_child():
    assert stuck() == [[-1], [1]]
"""
AT_THE_START_OF_A_LOOP = """
from nextbatch.loader.loops import Loops
following = Loops._following
Loops._following = lambda *values: following(*hold(*values))
loader = load(np.zeros((10, 1))).batches(5)
stuck = lambda: list(loader)
def in_child():
    assert len(stuck()) == 2
"""
IN_THE_COMPILER = """
from numba.core.compiler_lock import global_compiler_lock
def stuck():
    with global_compiler_lock:
        hold()
in_child = stuck
"""
IN_AN_IMPORT = """
import importlib, nextbatch.storage
nextbatch.storage.__path__.append(sys.argv[1])
with open(sys.argv[1] + "/slow.py", "w") as module:
    module.write("import __main__; __main__.hold(); is_whole = True")
def stuck():
    assert importlib.import_module("nextbatch.storage.slow").is_whole
in_child = stuck
"""


@pytest.mark.parametrize(
    ("setup", "fork_waits"),
    [
        pytest.param(IN_A_TRANSFORM, False, id="transform"),
        pytest.param(IN_A_STREAM, False, id="stream"),
        pytest.param(IN_A_CACHED_PROPERTY, False, id="cached property"),
        pytest.param(AT_THE_START_OF_A_LOOP, False, id="loop"),
        pytest.param(IN_THE_COMPILER, True, id="compiler"),
        pytest.param(IN_AN_IMPORT, True, id="import"),
    ],
)
def test_a_child_does_not_wait_for_a_thread_that_it_lacks(setup, fork_waits, tmp_path):
    done = run_python(FORK_BESIDE.format(setup=setup, fork_waits=fork_waits), tmp_path)
    assert "Traceback" not in done.stderr


def test_the_copy_of_a_held_lock_is_free():
    with (lock := Lock()), pickle.loads(pickle.dumps(lock)):
        assert lock._lock.locked()
