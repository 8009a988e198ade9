"""The Loader: one epoch for each loop."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakSet

from nextbatch import frameworks
from nextbatch.contract import Report
from nextbatch.core.options import whole_number
from nextbatch.loader.batch_options import Cutting
from nextbatch.loader.delivery import Batch, Delivery, Transform
from nextbatch.loader.schedule import Schedule, Span
from nextbatch.loader.state import Identity
from nextbatch.order.steps import Steps


@dataclass(slots=True)
class _Place:
    """How far one epoch has been handed over."""

    epoch: int
    steps: Steps
    taken: int = 0
    running: bool = False


class Loader:
    """Batches of one size. Each `for` loop over it is the next epoch, in a new order."""

    def __init__(
        self,
        delivery: Delivery,
        schedule: Schedule,
        identity: Identity,
        cutting: Cutting,
        epoch: int,
        transform: Transform | None,
        model: Any,
        served: set[Any],
    ) -> None:
        self._delivery, self._schedule, self._identity, self._cutting = delivery, schedule, identity, cutting
        self._transform, self._served, self.model = transform, served, model
        self._steps = cutting.steps(0, schedule.count, delivery.fit.min_rows)
        self._place = _Place(epoch, self._steps)
        self._loops: WeakSet[Generator[Batch, None, None]] = WeakSet()

    def __len__(self) -> int:
        """The batches in a whole epoch, on this rank."""
        return self._steps.count

    def __iter__(self) -> Iterator[Batch]:
        self._loops.add(loop := self._loop())
        return loop

    @property
    def epoch(self) -> int:
        """The epoch that the running loop serves, or else the next one will."""
        place = self._place
        return place.epoch + (place.taken > 0 and not place.running)

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._place = _Place(whole_number(epoch, "epoch", 0), self._steps)

    @property
    def sampler(self) -> Self:
        """Lightning gives the epoch to `loader.sampler.set_epoch`, also after it has loaded a checkpoint."""
        return self

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:  # else a restored position would be lost
            self.epoch = epoch

    @property
    def seed(self) -> int:
        """The seed of the order: the one given, or the one drawn for `seed=None`."""
        return self._schedule.seed

    @property
    def shuffled(self) -> bool:
        return self._schedule.shuffled

    @property
    def resumed(self) -> bool:
        """Whether the next loop finishes an epoch that a state had begun."""
        return self._place.steps.start > 0 and not self._place.taken

    @property
    def report(self) -> Report:
        """What was adapted to suit the model or dtype, and what was noticed."""
        return self._delivery.fit.report

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed over, as small JSON that is the same on every rank."""
        place = self._place
        finished = place.taken == place.steps.count
        return self._identity.save(
            place.epoch, self._schedule.count if finished else place.steps.position(place.taken)
        )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loop finishes the saved epoch, or starts the one after if nothing remains."""
        epoch, position = self._identity.restore(state)
        self.close()
        steps = self._cutting.steps(position, self._schedule.count, self._delivery.fit.min_rows)
        self._place = _Place(epoch, steps) if steps.count else _Place(epoch + 1, self._steps)

    def close(self) -> None:
        """End any running loop and its threads. The loader can still start another."""
        for loop in list(self._loops):
            if not loop.gi_running:  # type: ignore[attr-defined]
                loop.close()

    def to_keras(self) -> Any:
        """A PyDataset for Keras's `fit`, `evaluate` and `predict`."""
        return frameworks.to_keras(self)

    def to_tf(self) -> Any:
        """A `tf.data.Dataset` with a length."""
        return frameworks.to_tf(self)

    def to_torch(self, **dataloader_options: Any) -> Any:
        """An IterableDataset of batches; with options such as `num_workers=2`, a DataLoader over it."""
        return frameworks.to_torch(self, **dataloader_options)

    def stream(self, epoch: int, start: int = 0, step: int = 1) -> Generator[Batch, None, None]:
        """NumPy batches `start`, `start + step`, ... of what remains of an epoch. The position stays."""
        steps = self._place.steps if self.resumed and epoch == self._place.epoch else self._steps
        chosen = range(start, steps.count, step)
        with closing(self._chunks(self._delivery.as_numpy(), epoch, steps, chosen)) as chunks:
            for _, batches in chunks:
                yield from batches

    def batch(self, epoch: int, index: int) -> Batch:
        """One NumPy batch of any epoch. The loader's position stays."""
        index = range(len(self))[index]
        positions = self._steps.positions(range(index, index + 1), self.shuffled)
        delivery = self._delivery.as_numpy()
        return delivery.pair(
            delivery.host.read(self._schedule.epoch(epoch).samples(positions)), self._transform
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        order = f"shuffled with seed {self.seed}" if self.shuffled else "in order"
        return f"<Loader: {len(self):,} batches of {self._cutting.size:,}, {order}, at epoch {self.epoch}>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"model": None, "_loops": None, "_place": replace(self._place, running=False)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _loops=WeakSet())

    def _loop(self) -> Generator[Batch, None, None]:
        place = self._place
        if place.taken or place.running:
            place = _Place(place.epoch + 1, self._steps)
        place.running = True
        try:
            with closing(
                self._chunks(self._delivery, place.epoch, place.steps, range(place.steps.count))
            ) as chunks:
                for steps, batches in chunks:
                    if not steps.start:
                        self._place = place
                    for place.taken, batch in enumerate(batches, steps.start + 1):
                        yield batch
            if not place.steps.start:
                self._served.add(served_key(self._schedule, place.epoch, self._cutting))
        finally:
            place.running = False

    def _chunks(
        self, delivery: Delivery, number: int, steps: Steps, chosen: range
    ) -> Generator[tuple[range, Iterator[Batch]], None, None]:
        epoch, together = self._schedule.epoch(number), delivery.feed.batches_a_chunk(steps.size)
        groups = (chosen[start : start + together] for start in range(0, len(chosen), together))
        spans: Iterator[tuple[range, Span]] = (
            (group, [(epoch, steps.positions(group, self.shuffled))]) for group in groups
        )
        with closing(delivery.feed.chunks(spans, steps.world)) as chunks:
            for group, arrays in chunks:
                # Only an epoch's last two steps can differ in size.
                odd_sizes = [steps.rows(step) for step in group[-2:] if step >= steps.count - 2]
                yield (
                    group,
                    delivery.batches(
                        arrays, steps.size, len(group) - len(odd_sizes), odd_sizes, self._transform
                    ),
                )


def served_key(schedule: Schedule, epoch: int, cutting: Cutting) -> tuple[Any, ...]:
    return (
        schedule.seed,
        epoch,
        schedule.shuffled,
        cutting.shard,
        schedule.balance and schedule.balance[1].tobytes(),
    )
