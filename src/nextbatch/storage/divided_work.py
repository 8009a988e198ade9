"""Work that the processes of one cache divide between them, with no other way to talk.

A process takes a piece of work by locking its cache entry, and hands it over by writing that entry. Nobody
knows how many others there are. The work of one that never comes is not locked, and the system frees the
locks of one that dies, so whoever is left does it all.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial
from typing import TypeVar

from nextbatch.core.threads import in_order
from nextbatch.storage.cache import Cache, NotesAndArrays
from nextbatch.storage.local import LocalFile
from nextbatch.storage.locks import Busy

T = TypeVar("T")

SMALLEST_SEGMENT = 16 << 20  # bytes; they take some 20 ms to read, and a cache entry takes about one
_LARGEST_SEGMENT = 1 << 30  # about a second's work, which is what one rank may have to wait for another
_USUAL_SEGMENTS = 32  # so that two ranks' shares differ by a few percent
_MOST_CLAIMS = 100  # each holds a descriptor, of which macOS allows 256
_MOST_RESULTS_HELD = 8  # while an earlier one is missing; any more are read from the cache again


def cut(
    count: int, total_bytes: float, most_per_segment: int | None = None, least_per_segment: int = 1
) -> list[range]:
    """Segments of `count` like pieces. They depend on the data alone, so that all processes cut alike."""
    segment_bytes = min(max(total_bytes / _USUAL_SEGMENTS, SMALLEST_SEGMENT), _LARGEST_SEGMENT)
    size = math.ceil(count * segment_bytes / total_bytes)
    if most_per_segment is not None:
        size = min(size, most_per_segment)
    size = max(size, least_per_segment)
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def in_turns(tasks: Sequence[Callable[[bool], T]], threads: int = 1) -> Generator[T, None, None]:
    """The results of the tasks, in order. Rather than wait for another process, it does a later task.

    `task(wait)` finds or makes a cache entry. Unless it is to wait, it raises Busy if another is making that.
    """
    jobs = (partial(_unless_busy, task) for task in tasks)
    attempts = in_order(jobs, threads) if threads > 1 else (job() for job in jobs)
    held: dict[int, T] = {}
    due = 0  # the first task whose result has not been given
    with closing(attempts):
        for number in range(len(tasks)):
            try:
                result = next(attempts)
            except Exception:
                if number == due:
                    raise
                break  # all processes are to report the first error, so this one has its turn below
            if result is not None and len(held) < _MOST_RESULTS_HELD:
                held[number] = result
            while due <= number:
                result = held.pop(due) if due in held else _unless_busy(tasks[due])
                if result is None:
                    break
                yield result
                due += 1
    for number in range(due, len(tasks)):
        yield held.pop(number) if number in held else tasks[number](True)


def _unless_busy(task: Callable[[bool], T]) -> T | None:
    try:
        return task(False)
    except Busy:
        return None


class DividedEntry:
    """One cache entry, which is made from many segments of the data.

    The first process to come leads: it works from the front, and so keeps nothing but the whole entry. Any
    other helps: it works from the back, and leaves what `find` gives for each segment in the cache.
    """

    def __init__(
        self,
        cache: Cache,
        key: object,
        name: str,
        made_from: Sequence[LocalFile],
        segments: Sequence[range],
        find: Callable[[range], NotesAndArrays],
    ) -> None:
        self._cache, self._key, self._name, self._made_from = cache, key, name, made_from
        self._segments, self._find = segments, find
        self._claims = ExitStack()
        self._own = 1  # how many segments the leader has taken; no helper takes the first
        self._in_cache: set[range] = set()

    def get(self, lead: Callable[[], NotesAndArrays], wait: bool = True) -> NotesAndArrays:
        """The entry. `lead` makes it, from `own_pieces` and then `other_segments`."""
        try:
            whole = self._whole(lead, wait=False)
        except Busy:
            if not wait:
                raise
            whole = self._help(lead)
        for segment in self._in_cache:
            self._cache.discard_arrays(self._key_of(segment), made_from=self._made_from)
        return whole

    def own_pieces(self) -> Iterator[int]:
        """For the leader: the pieces from the front, until it meets a helper."""
        for number, segment in enumerate(self._segments[:_MOST_CLAIMS]):
            if number == self._own:
                try:
                    self._claims.enter_context(self._claim(segment))
                except Busy:
                    return
                self._own += 1
            yield from segment

    def other_segments(self) -> Generator[NotesAndArrays, None, None]:
        """For the leader: what was found in the remaining segments, in order."""
        return in_turns([partial(self._segment, segment) for segment in self._segments[self._own :]])

    def _whole(self, lead: Callable[[], NotesAndArrays], wait: bool) -> NotesAndArrays:
        with self._claims:
            return self._cache.arrays(self._key, self._name, lead, made_from=self._made_from, wait=wait)

    def _help(self, lead: Callable[[], NotesAndArrays]) -> NotesAndArrays:
        for segment in reversed(self._segments[1:]):
            with suppress(Busy):
                with self._claim(segment):
                    pass  # nobody has it; asking in this way spares reading those that are finished
                # A leader that has just finished lets go of its segments, which are then of no use.
                if self._cache.find_arrays(self._key, made_from=self._made_from) is None:
                    self._segment(segment, wait=False)
            with suppress(Busy):  # the leader may have finished, or died
                return self._whole(lead, wait=False)
        return self._whole(lead, wait=True)

    def _segment(self, segment: range, wait: bool) -> NotesAndArrays:
        find = partial(self._find, segment)
        found = self._cache.arrays(
            self._key_of(segment), self._name, find, made_from=self._made_from, wait=wait
        )
        self._in_cache.add(segment)
        return found

    def _claim(self, segment: range) -> AbstractContextManager[None]:
        return self._cache.claim(self._key_of(segment), made_from=self._made_from)

    def _key_of(self, segment: range) -> object:
        return ["segment", self._key, segment.start, segment.stop]
