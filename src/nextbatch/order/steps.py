"""How the positions of an epoch are cut into batches and dealt to ranks."""

import numpy as np

from nextbatch.core.counting import expand
from nextbatch.core.errors import DataError
from nextbatch.core.trees import Array


def resumable_position(position: int, stop: int, size: int, world: int, min_rows: int) -> int:
    """`position`, or the nearest before it from which each rank gets as many batches, and none too short.

    On more ranks than a state was saved from, the last few rows of an epoch may not go round.
    """
    remaining = stop - position
    if 0 < remaining < world * min_rows:
        return max(0, stop - world * min_rows)
    if size == 1 and min_rows == 1:  # no batch has a row to spare for a last step
        lacking = -remaining % world
        return max(0, position - lacking)
    return position


class Steps:
    """The steps from position `start` to the end. All ranks agree on where each step begins."""

    def __init__(
        self, start: int, stop: int, size: int, shard: tuple[int, int], drop_last: bool, min_rows: int
    ) -> None:
        self.start, self.size, (self.rank, self.world) = start, size, shard
        self.stride = size * self.world
        self.count, tail = divmod(stop - start, self.stride)
        self.stop = stop - tail if drop_last else stop
        self.count += bool(tail) and not drop_last
        self._last_start = start + (self.count - 1) * self.stride
        if drop_last or not tail or tail >= self.world * min_rows:
            return
        if self.count > 1 and min_rows > 1:
            self.count -= 1
            self._last_start -= self.stride
        elif self.count > 1 and size > 1:
            self._last_start -= self.world  # each rank moves one row from its last full batch
        elif tail < self.world:
            raise DataError.of(
                f"{stop - start:,} rows cannot be dealt to {self.world} ranks in batches of at most {size} "
                "with the same number of steps and no empty batch",
                fix="drop_last=True, or " + ("a batch size above 1" if self.count > 1 else "fewer ranks"),
            )

    def position(self, step: int) -> int:
        """Where `step` begins, which is also the position after `step` steps."""
        if step >= self.count:
            return self.stop
        return self._last_start if step == self.count - 1 else self.start + step * self.stride

    def rows(self, step: int) -> int:
        return len(range(self.position(step) + self.rank, self.position(step + 1), self.world))

    @property
    def has_short_batch(self) -> bool:
        return (self.stop - self.start) % self.stride != 0

    def positions(self, steps: range, in_turn: bool) -> Array:
        """This rank's positions in some steps.

        Taking positions in turn keeps a rank to its own lanes of a shuffle. In the file's own order, a
        stretch of each step does the same for its reads.
        """
        if steps.step == 1 and (in_turn or self.world == 1):
            return np.arange(self.position(steps.start) + self.rank, self.position(steps.stop), self.world)
        firsts = np.array([self.position(step) for step in steps])
        shortest, longer = np.divmod(
            np.array([self.position(step + 1) for step in steps]) - firsts, self.world
        )
        sizes = shortest + (self.rank < longer)
        if in_turn:
            turns = expand(np.zeros_like(sizes), sizes)
            return np.asarray(turns * self.world + np.repeat(firsts + self.rank, sizes))
        return expand(firsts + self.rank * shortest + np.minimum(self.rank, longer), sizes)
