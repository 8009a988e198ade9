"""Gives each loop over a loader its epoch, and knows which loop the loader's state follows.

Usually one loop runs at a time. But a training step may peek with `next(iter(loader))`, a notebook may keep
an iterator that it never touches again, and several threads may loop at once.
"""

import threading
from dataclasses import dataclass
from typing import Any

from nextbatch.core.forks import Lock
from nextbatch.order.steps import Steps


@dataclass(slots=True, eq=False)
class Loop:
    """How far one epoch has been handed over."""

    epoch: int
    steps: Steps
    taken: int = 0
    running: bool = False
    finished: bool = False  # it was asked for a batch after its last
    thread: int = 0
    nesting: "_Nesting | None" = None

    @property
    def has_begun(self) -> bool:
        return self.running or self.taken > 0

    @property
    def requests(self) -> int:
        """How often it was asked for a batch."""
        return self.taken + 1 if self.finished else self.taken


@dataclass(slots=True)
class _Nesting:
    """A loop began while `outer`, on the same thread, was waiting between two batches."""

    outer: Loop
    outer_requests: int  # at that moment
    taken_before: int = 0  # by earlier loops during the same wait
    ended_in_the_wait: bool = False

    @property
    def outer_requests_since(self) -> int:
        return self.outer.requests - self.outer_requests

    @property
    def still_waits(self) -> bool:
        return self.outer.running and self.outer_requests_since == 0


class Loops:
    """Nothing here runs for a batch: a loop only counts, and the counts are compared when someone asks."""

    def __init__(self, epoch: int, steps: Steps) -> None:
        self._lock = Lock()
        self._latest = self._before_latest = Loop(epoch, steps)

    @property
    def current(self) -> Loop:
        """The loop that the state follows: the latest that is no peek."""
        current = loop = self._latest
        while nesting := loop.nesting:
            if _is_peek(loop, nesting):
                current = nesting.outer
            loop = nesting.outer
        return current

    def go_to(self, epoch: int, steps: Steps) -> None:
        """The next loop takes these steps of this epoch."""
        self._latest = Loop(epoch, steps)

    def begin(self, whole_epoch: Steps) -> Loop:
        with self._lock:
            loop = self._following(whole_epoch)
            loop.running, loop.thread = True, threading.get_ident()
            self._before_latest, self._latest = self._latest, loop
        return loop

    def end(self, loop: Loop) -> None:
        loop.running = False
        if loop.nesting:
            loop.nesting.ended_in_the_wait = loop.nesting.outer_requests_since == 0
        if not loop.taken and self._latest is loop:  # it failed before its first batch
            self._latest = self._before_latest

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no running loop."""
        loop = self.current
        return {"loop": Loop(loop.epoch, loop.steps, loop.taken)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._lock = Lock()
        self._latest = self._before_latest = state["loop"]

    def _following(self, steps: Steps) -> Loop:
        current, latest = self.current, self._latest
        if not current.has_begun:
            return current
        while latest.nesting and not latest.nesting.still_waits and latest is not current:
            latest = latest.nesting.outer  # a peek that is over uses up no epoch
        wait = latest.nesting
        if wait and wait.still_waits and not latest.running and latest.thread == threading.get_ident():
            # The outer loop may never go on, so the loops in its wait must not repeat one another's order.
            nesting = _Nesting(wait.outer, wait.outer_requests, wait.taken_before + latest.taken)
            return Loop(latest.epoch + 1, steps, nesting=nesting)
        if current.running and current.thread == threading.get_ident():
            if current.nesting and not current.nesting.outer.running:
                current.nesting = None  # or loops that overlap would form an endless chain
            return Loop(current.epoch + 1, steps, nesting=_Nesting(current, current.requests))
        return Loop(current.epoch + 1, steps)


def _is_peek(loop: Loop, nesting: _Nesting) -> bool:
    """Whether the outer loop is the one that trains."""
    if nesting.outer_requests_since:
        # In `zip(loader, loader)` the two keep pace, and both train.
        keeps_pace = loop.taken > 1 and loop.requests >= nesting.outer_requests_since
        return nesting.ended_in_the_wait or not keeps_pace
    if loop.running:
        return False
    # The outer loop has not gone on yet, and may be an iterator that was left behind. It is taken for one if
    # it gave a single batch and the others gave more, or if they gave more than an epoch.
    most_of_a_peek = 1 if nesting.outer.taken == 1 else loop.steps.count
    return nesting.taken_before + loop.taken <= most_of_a_peek
