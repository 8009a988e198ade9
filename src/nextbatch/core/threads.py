"""Threads that work ahead of the caller by a bounded amount, and are gone when it stops."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self, TypeVar

T = TypeVar("T")

_NAME = "nextbatch"


class Workers:
    """Jobs start in the order given, so one may wait for any that came before it."""

    _is_finalizing = staticmethod(sys.is_finalizing)  # by then the threads, and our globals, are gone

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, _NAME)
        self._process = os.getpid()

    @property
    def forked(self) -> bool:
        """A forked child has the queue but none of the threads."""
        return os.getpid() != self._process

    def submit(self, job: Callable[[], T]) -> Future[T]:
        return self._pool.submit(job)

    def close(self) -> None:
        if not self._is_finalizing() and not self.forked:
            # The garbage collector may close us from one of our own threads, which cannot wait for itself.
            on_worker = threading.current_thread().name.startswith(_NAME)
            self._pool.shutdown(wait=not on_worker, cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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
