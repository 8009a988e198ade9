"""The epochs behind a Loader: which one comes next, how far it has been served, and its batches."""

from collections.abc import Generator, Hashable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakSet

from nextbatch import frameworks
from nextbatch.core.errors import DataError, warn
from nextbatch.core.options import whole_number
from nextbatch.features.encoder import Encoder
from nextbatch.loader.batch_options import Batch, OrderOptions, OutputOptions, rank_and_world
from nextbatch.loader.collation import Collator
from nextbatch.loader.schedule import Schedule
from nextbatch.loader.state import StateCodec
from nextbatch.order.steps import Steps


@dataclass(slots=True)
class _Progress:
    """How far one epoch has been handed over."""

    epoch: int
    steps: Steps
    taken: int = 0
    running: bool = False


class Epochs:
    """The frameworks' adapters read from this. `served` has the epochs that the Dataset has served whole."""

    def __init__(
        self,
        encoder: Encoder,
        size: int,
        order: OrderOptions,
        output: OutputOptions,
        *,
        drop_last: bool,
        trains: bool,
        served: set[Hashable],
    ) -> None:
        self.size = whole_number(size, "the batch size", 1)
        self._shard, self._drop_last = rank_and_world(order.shard), bool(drop_last)
        self._transform, self._served = output.transform, served
        self.model_packages = frameworks.packages_of(output.model)
        first_epoch = whole_number(order.epoch, "epoch", 0)
        self.schedule = Schedule(encoder, order, trains=trains, sharded=order.shard not in (None, False))
        self._codec = StateCodec(encoder, self.schedule)
        self._has_own_dtype = output.dtype is not None
        steps = self._steps_from(0, min_rows=1)
        self.collator = Collator.of(
            encoder, output, size=self.size, short_batch=steps.has_short_batch, sharded=steps.world > 1
        )
        self._steps = self._steps_from(0, self.collator.fit.min_rows)
        self._progress = _Progress(first_epoch, self._steps)
        self._loops: WeakSet[Generator[Batch, None, None]] = WeakSet()
        if self.shuffled and self._key(first_epoch) in served:
            warn(
                f"epoch {first_epoch} of seed={order.seed} has been served already, and this loader repeats "
                "its order",
                fix=f"make one loader and loop over it for each epoch, or pass epoch={first_epoch + 1}",
            )

    def __len__(self) -> int:
        return self._steps.count

    def __iter__(self) -> Iterator[Batch]:
        loop = self._loop()
        self._loops.add(loop)
        return loop

    @property
    def epoch(self) -> int:
        """The epoch that the running loop serves, or else the next one will."""
        progress = self._progress
        is_over = progress.taken > 0 and not progress.running
        return progress.epoch + 1 if is_over else progress.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._progress = _Progress(whole_number(epoch, "epoch", 0), self._steps)

    @property
    def shuffled(self) -> bool:
        return self.schedule.shuffled

    @property
    def resumed(self) -> bool:
        """Whether the next loop finishes an epoch that a state had begun."""
        return self._progress.steps.start > 0 and not self._progress.taken

    def state_dict(self) -> dict[str, Any]:
        progress = self._progress
        if progress.taken == progress.steps.count:  # rows that `drop_last` leaves out count as served
            return self._codec.save(progress.epoch, self.schedule.count)
        return self._codec.save(progress.epoch, progress.steps.position(progress.taken))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        epoch, position = self._codec.restore(state, self._has_own_dtype)
        self.close()
        steps = self._steps_from(position, self.collator.fit.min_rows)
        self._progress = _Progress(epoch, steps) if steps.count else _Progress(epoch + 1, self._steps)

    def close(self) -> None:
        for loop in list(self._loops):
            if not loop.gi_running:  # type: ignore[attr-defined]
                loop.close()

    def stream(self, epoch: int, start: int = 0, step: int = 1) -> Generator[Batch, None, None]:
        """NumPy batches `start`, `start + step`, ... of what remains of an epoch. The position stays."""
        steps = self._progress.steps if self.resumed and epoch == self._progress.epoch else self._steps
        chosen = range(start, steps.count, step)
        with closing(self._chunks(self.collator.as_numpy(), epoch, steps, chosen)) as chunks:
            for _, batches in chunks:
                yield from batches

    def batch(self, epoch: int, index: int) -> Batch:
        """One NumPy batch of any epoch. The position stays."""
        index = range(len(self))[index]
        positions = self._steps.positions(range(index, index + 1), self.shuffled)
        arrays = self.collator.host.read(self.schedule.epoch(epoch).samples(positions))
        return self.collator.as_numpy().batch(arrays, self._transform)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loops": None, "_progress": replace(self._progress, running=False)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _loops=WeakSet())

    def _steps_from(self, position: int, min_rows: int) -> Steps:
        count = self.schedule.count
        steps = Steps(position, count, self.size, self._shard, self._drop_last, min_rows)
        if steps.count or position:
            return steps
        cause = f"drop_last=True leaves no batch: {count:,} rows do not fill one of {self.size:,}"
        if steps.world > 1:
            cause += f" on each of {steps.world} ranks"
        fix = "drop_last=False"
        if count >= steps.world:
            fix += f", or a batch size of at most {count // steps.world}"
        raise DataError.of(cause, fix=fix)

    def _key(self, epoch: int) -> Hashable:
        return self.schedule.key(epoch), self._shard

    def _loop(self) -> Generator[Batch, None, None]:
        progress = self._progress
        if progress.taken or progress.running:
            progress = _Progress(progress.epoch + 1, self._steps)
        progress.running = True
        steps = progress.steps
        try:
            with closing(self._chunks(self.collator, progress.epoch, steps, range(steps.count))) as chunks:
                for group, batches in chunks:
                    if group.start == 0:  # a loop that fails before its first batch leaves the position alone
                        self._progress = progress
                    for batch in batches:
                        progress.taken += 1
                        yield batch
            if steps.start == 0:
                self._served.add(self._key(progress.epoch))
        finally:
            progress.running = False

    def _chunks(
        self, collator: Collator, number: int, steps: Steps, chosen: range
    ) -> Generator[tuple[range, Iterator[Batch]], None, None]:
        """The steps that each chunk holds, and their batches."""
        epoch, together = self.schedule.epoch(number), collator.prefetcher.batches_a_chunk(steps.size)
        groups = (chosen[start : start + together] for start in range(0, len(chosen), together))
        spans = ((group, [(epoch, steps.positions(group, self.shuffled))]) for group in groups)
        with closing(collator.prefetcher.chunks(spans, steps.world)) as chunks:
            for group, arrays in chunks:
                # Only an epoch's last two steps can differ in size.
                odd_sizes = [steps.rows(step) for step in group[-2:] if step >= steps.count - 2]
                full = len(group) - len(odd_sizes)
                yield group, collator.batches(arrays, steps.size, full, odd_sizes, self._transform)
