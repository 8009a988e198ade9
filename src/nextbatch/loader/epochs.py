"""The epochs behind a Loader: which one comes next, how far it has been served, and its batches."""

from collections.abc import Generator, Hashable, Iterator, Mapping
from contextlib import closing
from typing import Any
from weakref import WeakSet

from nextbatch import frameworks
from nextbatch.core.errors import DataError, warn
from nextbatch.core.options import whole_number
from nextbatch.features.encoder import Encoder
from nextbatch.loader.batch_options import Batch, OrderOptions, OutputOptions, rank_and_world
from nextbatch.loader.collation import Collator
from nextbatch.loader.loops import Loops
from nextbatch.loader.schedule import Schedule
from nextbatch.loader.state import StateCodec
from nextbatch.order.steps import Steps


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
        self._loops = Loops(first_epoch, self._steps)
        self._generators: WeakSet[Generator[Batch, None, None]] = WeakSet()
        if self.shuffled and self._key(first_epoch) in served:
            warn(
                f"epoch {first_epoch} of seed={order.seed} has been served already, and this loader repeats "
                "its order",
                fix=f"make one loader and loop over it for each epoch, or pass epoch={first_epoch + 1}",
            )

    def __len__(self) -> int:
        return self._steps.count

    def __iter__(self) -> Iterator[Batch]:
        generator = self._next_epoch()
        self._generators.add(generator)
        return generator

    @property
    def epoch(self) -> int:
        """The epoch that the running loop serves, or else the next one will."""
        loop = self._loops.current
        is_over = loop.taken > 0 and not loop.running
        return loop.epoch + 1 if is_over else loop.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._loops.go_to(whole_number(epoch, "epoch", 0), self._steps)

    @property
    def shuffled(self) -> bool:
        return self.schedule.shuffled

    @property
    def resumed(self) -> bool:
        """Whether the next loop finishes an epoch that a state had begun."""
        loop = self._loops.current
        return loop.steps.start > 0 and not loop.taken

    def state_dict(self) -> dict[str, Any]:
        loop = self._loops.current
        if loop.taken == loop.steps.count:  # rows that `drop_last` leaves out count as served
            return self._codec.save(loop.epoch, self.schedule.count)
        return self._codec.save(loop.epoch, loop.steps.position(loop.taken))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        epoch, position = self._codec.restore(state, self._has_own_dtype)
        self.close()
        self._go_to(epoch, position)

    def close(self) -> None:
        for generator in list(self._generators):
            if not generator.gi_running:  # type: ignore[attr-defined]
                generator.close()

    def stream(self, epoch: int, start: int = 0, step: int = 1) -> Generator[Batch, None, None]:
        """NumPy batches `start`, `start + step`, ... of what remains of an epoch. The position stays."""
        loop = self._loops.current
        steps = loop.steps if self.resumed and epoch == loop.epoch else self._steps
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
        return vars(self) | {"_generators": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _generators=WeakSet())

    def _go_to(self, epoch: int, position: int) -> None:
        steps = self._steps_from(position, self.collator.fit.min_rows)
        if steps.count:
            self._loops.go_to(epoch, steps)
        else:
            self._loops.go_to(epoch + 1, self._steps)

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

    def _next_epoch(self) -> Generator[Batch, None, None]:
        with self._loops.begin(self._steps) as loop:
            steps = loop.steps
            with closing(self._chunks(self.collator, loop.epoch, steps, range(steps.count))) as chunks:
                for _, batches in chunks:
                    for batch in batches:
                        loop.taken += 1
                        yield batch
            loop.finished = True
            if steps.start == 0:
                self._served.add(self._key(loop.epoch))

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
