import threading

import pytest
from support import run_python

from nextbatch.core.threads import Workers, in_order


def test_a_training_thread_outlives_the_main_script():
    code = """
        import threading, numpy as np, nextbatch
        data = nextbatch.load(np.zeros((6000, 600), "f4"))
        begun = iter(data.batches(64))
        first, _ = next(begun)

        def train():
            threading.main_thread().join()
            later = nextbatch.load(np.zeros((6000, 600), "f4"), scale="minmax").batches(64)
            print(len(first) + sum(len(x) for x, _ in begun), sum(len(x) for x, _ in later))

        threading.Thread(target=train).start()
    """
    assert run_python(code).stdout == "6000 6000\n"


@pytest.mark.parametrize("at_the_top", ["import nextbatch", ""])
def test_a_thread_may_first_load_after_the_main_script_has_ended(at_the_top, write):
    code = f"""
        import sys, threading
        {at_the_top}

        def train():
            threading.main_thread().join()
            import nextbatch
            print(sum(len(x) for x, _ in nextbatch.load(sys.argv[1]).batches(8)))

        threading.Thread(target=train).start()
    """
    done = run_python(code, write("a,b\n" + "1,2\n" * 50))
    assert done.stdout == "50\n", done.stderr


def test_at_exit_no_thread_is_left_and_a_late_loop_still_works():
    code = """
        import atexit, threading
        atexit.register(lambda: print(threading.active_count(), sum(len(x) for x, _ in unfinished)))
        import numpy as np, nextbatch
        unfinished = iter(nextbatch.load(np.zeros((20_000, 600), "f4")).batches(100))
        next(unfinished)
    """
    assert run_python(code).stdout == "1 19900\n"


def test_jobs_are_done_even_where_no_thread_can_be_started(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert list(in_order([lambda number=number: number for number in range(9)], 2)) == list(range(9))


def test_closing_waits_for_the_running_job_and_cancels_the_others():
    has_begun, may_end = threading.Event(), threading.Event()
    with Workers(1) as workers:
        failed = workers.submit(lambda: 1 / 0)
        running = workers.submit(lambda: (has_begun.set(), may_end.wait()))
        waiting = workers.submit(lambda: "done")
        has_begun.wait()
        threading.Timer(0.2, may_end.set).start()
    assert running.done()
    assert waiting.cancelled()
    with pytest.raises(ZeroDivisionError):
        failed.result()
