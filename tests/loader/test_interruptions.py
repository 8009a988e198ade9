"""Loaders that are pickled, forked, interrupted or given a transform that fails."""

import pickle
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from support import ROUTES, ids, load_route, run_python, same

import nextbatch

pytestmark = pytest.mark.filterwarnings("ignore:epoch .* has been served")


@pytest.mark.parametrize("route", ROUTES)
def test_datasets_and_loaders_can_be_pickled_midway(route, tmp_path):
    data = load_route(route, tmp_path, scale=1).split(0.8, 0.2)[0]
    data.next_batch(10)
    loader = data.batches(10)
    running = iter(loader)
    next(running)
    data_copy, loader_copy = pickle.loads(pickle.dumps((data, loader)))
    assert ids([data_copy.next_batch(500)]) == ids([data.next_batch(500)])
    assert loader_copy.state_dict() == loader.state_dict()
    assert ids(loader_copy) == ids(loader)


def test_a_pickle_names_a_memmap_instead_of_copying_it(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(300_000).reshape(-1, 3))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")[1000:]
    pickled = pickle.dumps(nextbatch.load(x))
    assert len(pickled) < 10_000
    same(pickle.loads(pickled)[:][0], x)


@pytest.mark.parametrize("route", ["threaded arrays", "wide", "blocks"])
def test_a_forked_child_goes_on_where_its_parent_stood(route, tmp_path):
    code = """
        import os, sys
        from pathlib import Path
        from support import ids, load_route
        from nextbatch.loader import prefetch

        prefetch._CHUNK_BYTES = prefetch._LARGE_CHUNKS_BYTES = 20_000
        data = load_route(sys.argv[1], Path(sys.argv[2]))
        running = iter(data.batches(10))
        first = ids([next(running)]), ids([data.next_batch(10)])
        child = os.fork()
        rest = ids(running), ids([data.next_batch(len(data) - 10)])
        assert all(sorted(head + tail) == list(range(len(data))) for head, tail in zip(first, rest))
        if child:
            assert os.waitpid(child, 0)[1] == 0
    """
    done = run_python(code, route, tmp_path, PYTHONPATH=Path(__file__).parents[1])
    assert "Traceback" not in done.stderr


def test_ctrl_c_stops_the_threads(tmp_path):
    """In a process of its own, where the signal can reach no other test."""
    code = """
        import pathlib, signal, sys, threading
        import pytest
        from support import load_route

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
        data = load_route("blocks", pathlib.Path(sys.argv[1]))
        before = set(threading.enumerate())
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
            while True:
                for _ in data.batches(8):
                    pass
        # The signal may have cut short the wait for a thread that was starting, or already leaving.
        for thread in set(threading.enumerate()) - before:
            thread._started.wait(10)
            thread.join(10)
        assert set(threading.enumerate()) <= before
    """
    run_python(code, tmp_path, PYTHONPATH=Path(__file__).parents[1])


def test_an_error_in_a_transform_loses_no_row(tmp_path):
    data = load_route("threaded arrays", tmp_path)
    first = ids([data.next_batch(10, seed=0)])
    with pytest.raises(ZeroDivisionError):
        data.next_batch(10, transform=lambda x, y: 1 / 0)
    assert first + ids([data.next_batch(10)]) == ids(islice(data.batches(10, seed=0), 2))


def test_a_transform_cannot_end_an_epoch_silently():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(nextbatch.load(np.zeros((9, 1))).batches(2, transform=lambda x, y: next(iter(()))))
