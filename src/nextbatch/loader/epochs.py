"""The epochs behind a Loader: which one comes next, how far it has been served, and its batches."""

from collections.abc import Generator, Hashable, Iterator, Mapping
from contextlib import closing
from itertools import repeat
from typing import Any
from weakref import WeakSet

from nextbatch import frameworks
from nextbatch.core.errors import DataError, warn
from nextbatch.core.options import whole_number
from nextbatch.core.trees import Array
from nextbatch.features.encoder import Encoder
from nextbatch.loader.batch_options import (
    Batch,
    OrderOptions,
    OutputOptions,
    Transform,
    rank_and_world,
    refuse_undecided_shard,
)
from nextbatch.loader.collation import Collator
from nextbatch.loader.loops import Loops
from nextbatch.loader.schedule import Schedule
from nextbatch.loader.state import StateCodec
from nextbatch.loader.transform_calls import for_batches
from nextbatch.order.steps import Steps, resumable_position


def _found_rank() -> tuple[int, int] | None:
    return frameworks.running_rank() or frameworks.launched_rank()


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
        self._order, self._drop_last = order, bool(drop_last)
        # Under shard=True the job may start only later, as in Lightning's `fit`.
        shard = _found_rank() if order.shard is True else rank_and_world(order.shard)
        self._knows_rank, self._shard = shard is not None, shard or (0, 1)
        self._job_has_run = False
        self.has_labels = encoder.has_labels
        self.torch_device = output.device if output.to == "torch" else None
        self._transform, self._served = output.transform, served
        self.model_packages = frameworks.packages_of(output.model)
        first_epoch = whole_number(order.epoch, "epoch", 0)
        self.schedule = Schedule(encoder, order, trains=trains, sharded=order.shard not in (None, False))
        refuse_undecided_shard(order.shard, self.shuffled)
        self._codec = StateCodec(encoder, self.schedule)
        self._has_own_dtype = output.dtype is not None
        steps = self._steps_from(0, self._shard, min_rows=1)
        short_batch = steps.has_short_batch if self._knows_rank else not drop_last
        sharded = steps.world > 1 or not self._knows_rank
        self.collator = Collator.of(encoder, output, size=self.size, short_batch=short_batch, sharded=sharded)
        self._steps = self._steps_from(0, self._shard, self.collator.fit.min_rows)
        self._loops = Loops(first_epoch, self._steps)
        self._generators: WeakSet[Generator[Batch, None, None]] = WeakSet()
        self.follow_job()
        if self.shuffled and self._key(first_epoch) in served:
            seed = f"seed={order.seed}" if self.has_own_seed else "the seed that np.random.seed leads to"
            warn(
                f"epoch {first_epoch} of {seed} has been served already, and this loader repeats its order",
                fix=f"make one loader and loop over it for each epoch, or pass epoch={first_epoch + 1}",
            )

    def __len__(self) -> int:
        return self.steps.count

    def __str__(self) -> str:
        batches = f"{self._steps.count:,} batches" if self._knows_rank else "a rank's batches"
        order = f"shuffled with seed {self.schedule.seed}" if self.shuffled else "in order"
        return f"{batches} of {self.size:,}, {order}, at epoch {self.epoch}"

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
    def has_own_seed(self) -> bool:
        return self.schedule.has_own_seed

    @property
    def is_shuffled_by_default(self) -> bool:
        return self.shuffled and self._order.shuffle is None

    @property
    def may_be_shuffled_by_mistake(self) -> bool:
        """Unlabelled rows are often for predictions, unless a transform makes labels for them."""
        return self.is_shuffled_by_default and not self.has_labels and self._transform is None

    @property
    def steps(self) -> Steps:
        """Those of a whole epoch, on this rank of the job as it is now."""
        self.follow_job()
        if self._order.shard is True and not self._job_has_run:
            self._move_to_rank(frameworks.current_rank())
        return self._steps

    def follow_job(self) -> None:
        """Look for a running job. Its rank holds on once it has ended, and in a spawned worker."""
        refuse_undecided_shard(self._order.shard, self.shuffled)
        if self._order.shard is True and (running := frameworks.running_rank()):
            self._move_to_rank(running)
            self._job_has_run = True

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
        self.follow_job()
        self._go_to(epoch, position)

    def close(self) -> None:
        for generator in list(self._generators):
            if not generator.gi_running:  # type: ignore[attr-defined]
                generator.close()

    @property
    def varies_in_length(self) -> bool:
        return self.collator.varies_in_length

    @property
    def bfloat16(self) -> tuple[int, ...]:
        """The positions, among the arrays of x and y, of those that `stream` gives as float32 instead."""
        return tuple(self.collator.casts)

    def stream(self, epoch: int, start: int = 0, step: int = 1) -> Generator[Batch, None, None]:
        """NumPy batches `start`, `start + step`, ... of what remains of an epoch. The position stays."""
        steps = self.steps
        if epoch > self.epoch:  # other processes may have served those, as a DataLoader's earlier workers do
            self.collator.encoder.samples.note_epochs(epoch - self.epoch)
        if self.resumed and epoch == self._loops.current.epoch:
            steps = self._loops.current.steps
        chosen = range(start, steps.count, step)
        with closing(self._chunks(self.collator.as_numpy(), epoch, steps, chosen)) as chunks:
            for _, batches in chunks:
                yield from batches

    def batch(self, epoch: int, index: int) -> Batch:
        """One NumPy batch of any epoch. The position stays."""
        return self.collator.as_numpy().batch(*self._read_step(epoch, range(self._steps.count)[index]))

    def examples(self) -> list[Batch]:
        """The first NumPy batch. If batches differ in length, it comes at two lengths."""
        return self.collator.as_numpy().examples(*self._read_step(self.epoch, 0))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_generators": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _generators=WeakSet())

    def _read_step(self, epoch: int, step: int) -> tuple[list[Array], Transform | None]:
        """Its arrays, and the transform for them."""
        positions = self._steps.positions(range(step, step + 1), self.shuffled)
        arrays = self.collator.host.read(self.schedule.epoch(epoch).samples(positions))
        starts = repeat(self._steps.position(step))
        return arrays, self._transform_at(epoch, self._steps.rank, starts)

    def _transform_at(self, epoch: int, rank: int, starts: Iterator[int]) -> Transform | None:
        return for_batches(
            self._transform, self.collator.is_weighted, self.schedule.seed, epoch, rank, starts
        )

    def _move_to_rank(self, shard: tuple[int, int]) -> None:
        if shard != self._shard:
            self._steps = self._steps_from(0, shard, self.collator.fit.min_rows)
            self._shard, upcoming = shard, self._loops.current
            if not upcoming.has_begun:
                self._go_to(upcoming.epoch, upcoming.steps.start)
        self._knows_rank = True

    def _go_to(self, epoch: int, position: int) -> None:
        (_, world), min_rows = self._shard, self.collator.fit.min_rows
        if not self._drop_last:
            position = resumable_position(position, self.schedule.count, self.size, world, min_rows)
        steps = self._steps_from(position, self._shard, min_rows)
        if steps.count:
            self._loops.go_to(epoch, steps)
        else:
            self._loops.go_to(epoch + 1, self._steps)

    def _steps_from(self, position: int, shard: tuple[int, int], min_rows: int) -> Steps:
        count = self.schedule.count
        steps = Steps(position, count, self.size, shard, self._drop_last, min_rows)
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
        frameworks.refuse_default_shuffle(self)
        loop = self._loops.begin(self.steps)
        try:
            steps = loop.steps
            with closing(self._chunks(self.collator, loop.epoch, steps, range(steps.count))) as chunks:
                for _, batches in chunks:
                    for batch in batches:
                        loop.taken += 1
                        yield batch
            loop.finished = True
            if steps.start == 0:
                self._served.add(self._key(loop.epoch))
        finally:
            self._loops.end(loop)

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
                starts = map(steps.position, group)
                transform = self._transform_at(number, steps.rank, starts)
                yield group, collator.batches(arrays, steps.size, full, odd_sizes, transform)
