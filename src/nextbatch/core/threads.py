"""Threads that work ahead of the caller by a bounded amount, and are gone when it stops.

A ThreadPoolExecutor takes no more jobs once the main script has ended, though a thread may train on for days.
"""

import atexit
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, ClassVar, Self, TypeVar

T = TypeVar("T")

_NAME = "nextbatch"


class Workers:
    """Jobs start in the order given, so one may wait for any that came before it."""

    _is_finalizing = staticmethod(sys.is_finalizing)  # by then the threads, and our globals, are gone
    _with_threads: ClassVar[set["Workers"]] = set()
    _is_exiting = False

    def __init__(self, threads: int) -> None:
        self._most_threads = threads
        self._threads: list[threading.Thread] = []
        # None in the queue ends the threads. The lock keeps jobs from following it, and no child takes it.
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._has_ended = self._is_cancelled = False
        self._process = os.getpid()

    @property
    def forked(self) -> bool:
        """A forked child has the queue but none of the threads."""
        return os.getpid() != self._process

    def submit(self, job: Callable[[], T]) -> Future[T]:
        """Where no thread can be had, the job is done at once."""
        future: Future[T] = Future()
        if not self.forked:
            with self._lock:
                if not self._has_ended and len(self._threads) < self._most_threads:
                    self._add_thread()
                if not self._has_ended and self._threads:
                    self._jobs.put((job, future))
                    return future
        future.set_result(job())
        return future

    def close(self) -> None:
        """Jobs that have not begun are cancelled."""
        if not self._is_finalizing() and not self.forked:
            self._is_cancelled = True
            self._end_threads()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @classmethod
    def end_all(cls) -> None:
        """At exit. Python would stop them wherever they are, which inside C++ code aborts the process."""
        cls._is_exiting = True
        for workers in cls._with_threads.copy():
            if not workers.forked:
                workers._end_threads()

    def _add_thread(self) -> None:
        Workers._with_threads.add(self)
        if Workers._is_exiting:
            return
        # A daemon, since a loop that was left unfinished must not keep the process alive.
        thread = threading.Thread(target=self._work, name=f"{_NAME}_{len(self._threads)}", daemon=True)
        self._threads.append(thread)
        try:
            thread.start()
        except RuntimeError:  # the system's limit; or Python 3.12.0 to 3.12.2, after the main script
            self._threads.pop()
            self._most_threads = len(self._threads)

    def _work(self) -> None:
        while queued := self._jobs.get():
            if self._is_cancelled:
                queued[1].cancel()
            else:
                run_for(*queued)
            del queued  # it holds a chunk's memory
        self._jobs.put(None)  # for the next thread

    def _end_threads(self) -> None:
        with self._lock:
            self._has_ended = True
            self._jobs.put(None)
        # The garbage collector may close us from one of our own threads, which cannot wait for itself.
        if not threading.current_thread().name.startswith(_NAME):
            for thread in self._threads:
                if thread.is_alive():
                    thread.join()
        Workers._with_threads.discard(self)


def run_for(job: Callable[[], T], future: Future[T]) -> None:
    """Do the job, and give the future its result or its error."""
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(job())
    except BaseException as error:
        future.set_exception(error)
        del job, future  # or the error's traceback would keep them in a cycle


# The last to register runs first, and threads have to end before `weakref.finalize` closes their files.
weakref.finalize(Workers, int)  # the first one made registers them all
atexit.register(Workers.end_all)


def in_order(jobs: Iterable[Callable[[], T]], threads: int) -> Generator[T, None, None]:
    """The results of the jobs, which run on threads unless there is only one job."""
    jobs = iter(jobs)
    first, second = next(jobs, None), next(jobs, None)
    if first is None or second is None:
        yield from [first()] if first else []
        return
    with Workers(threads) as workers:
        pending = deque([workers.submit(first), workers.submit(second)])
        for job in jobs:
            pending.append(workers.submit(job))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
