"""A loader as the dataset that Keras 3 and tf-keras train from."""

import importlib
import os
import sys
from collections.abc import Generator
from functools import cache
from typing import Any

from nextbatch.core.errors import DataError
from nextbatch.core.forks import Lock
from nextbatch.core.trees import map_tree
from nextbatch.frameworks import keras_ranks
from nextbatch.frameworks.callers import refuse_default_shuffle
from nextbatch.frameworks.handover import Batches, for_keras, refuse_resumed


def sequence_of(loader: Batches, packages: tuple[str, ...], owner: int | None = None) -> Any:
    refuse_resumed(loader)
    return _class_for(packages)(loader, packages, owner or os.getpid())


@cache
def _class_for(packages: tuple[str, ...]) -> type:
    # Each Keras accepts only subclasses of its own base.
    bases = [importlib.import_module(package).utils.Sequence for package in packages]
    return type("KerasBatches", (_Sequence, *bases), {})


class _Sequence:
    """Serves Keras's requests by index from one prefetching stream.

    Keras asks in a permuted order. To a shuffled loader all orders are alike, so each new index gets the
    stream's next batch and keeps it until the epoch ends. Keras's peeks therefore lose no batch.

    Where Keras shares the indices out between processes, each must mean the same batch in all of them.
    """

    def __init__(self, loader: Batches, packages: tuple[str, ...], owner: int) -> None:
        super().__init__()
        self._loader, self._packages, self._owner = loader, packages, owner
        self._lock = Lock()
        self._stream: Generator[tuple[Any, ...], None, None] | None = None
        self._ends_early = False
        self._backend = sys.modules["keras"].backend.backend() if "keras" in packages else "tensorflow"
        self._count = len(loader)
        self._shards = keras_ranks.automatic_shards(self._distribution())
        self._begin()

    def __len__(self) -> int:
        # Keras asks before it starts. An error after that would cost a model on JAX its weights.
        refuse_default_shuffle(self._loader)
        return self._count

    @property
    def num_batches(self) -> int:
        """Only Keras 3 asks: whenever it starts a pass.

        It also calls on_epoch_end after a peek and after `steps_per_epoch` steps, so that there an epoch ends
        only once one pass has asked for every batch.
        """
        if self._distribution() is not None:  # a peek comes with no on_epoch_begin
            self.on_epoch_begin()
        if getattr(self, "workers", 1) > 1 or getattr(self, "use_multiprocessing", False):
            # Keras serves what they had queued for a peek, or beyond `steps_per_epoch`, in the next epoch.
            raise DataError.of(
                "Keras's workers carry batches over from one epoch into the next, so that rows would be lost "
                "and repeated",
                fix="leave `workers` at 1 and `use_multiprocessing` off; the loader reads ahead by itself",
            )
        self._ends_early = True
        self.on_epoch_end()
        self._asked.clear()
        return len(self)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        index = range(self._count)[index]
        refuse_resumed(self._loader)
        if os.getpid() == self._owner:
            with self._lock:
                batch = self._take(index)
        else:  # worker processes cannot agree on who asked first
            batch = self._loader.batch(self._loader.epoch, index)
        parts = list(for_keras(batch))
        if self._backend == "jax":
            from nextbatch.frameworks.jax_batches import unwrapped

            parts = [map_tree(unwrapped, part) for part in parts]
        return tuple(parts)

    def on_epoch_begin(self) -> None:
        """Keras 3 calls it before each pass, on the thread that has the distribution."""
        self._count = len(self._loader)
        distribution = self._distribution()
        if distribution is not None:
            keras_ranks.refuse_lost_or_repeated_rows(distribution, self._loader)
        self._shards = keras_ranks.automatic_shards(distribution)

    def on_epoch_end(self) -> None:
        with self._lock:
            if len(self._asked) * self._shards >= self._count or not self._ends_early:
                self._loader.epoch += 1
                self._begin()

    def __reduce__(self) -> tuple[Any, ...]:
        return sequence_of, (self._loader, self._packages, self._owner)

    def _distribution(self) -> Any:
        return keras_ranks.current_distribution() if "keras" in self._packages else None

    def _begin(self) -> None:
        if self._stream:
            self._stream.close()
        self._epoch, self._stream, self._streamed = self._loader.epoch, None, 0
        self._places: dict[int, int] = {}
        self._asked: set[int] = set()

    def _take(self, index: int) -> tuple[Any, ...]:
        if self._epoch != self._loader.epoch:
            self._begin()
        self._asked.add(index)
        if self._shards > 1:
            return self._loader.batch(self._epoch, index)
        place = self._places.setdefault(index, len(self._places) if self._loader.shuffled else index)
        if place != self._streamed:
            return self._loader.batch(self._epoch, place)
        # Taken out meanwhile, so that a stream that has raised is not used again.
        stream, self._stream = self._stream or self._loader.stream(self._epoch, place), None
        batch = next(stream)
        self._streamed += 1
        if self._streamed < self._count:
            self._stream = stream
        else:
            stream.close()
        return batch
