"""Batches as torch tensors, and a loader as an IterableDataset."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch

from nextbatch.core.errors import DataError
from nextbatch.core.trees import Array, leaves, map_tree, rebuild
from nextbatch.frameworks import accelerate_loaders
from nextbatch.frameworks.callers import refuse_default_shuffle
from nextbatch.frameworks.handover import Batches
from nextbatch.frameworks.worker_epochs import WorkerEpochs


def converter(device: Any) -> Callable[[Array], Any]:
    if device is None:
        return _tensor
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise DataError.of(f"torch cannot use device={device!r}: {reason}", fix="device='cpu'") from error
    return partial(_moved, torch.device(device))


def to_bfloat16(tensor: Any) -> Any:
    return tensor.bfloat16() if tensor.is_floating_point() else tensor


def lacks_float64(device: Any) -> bool:
    try:
        torch.empty(0, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return True
    return False


def _tensor(array: Any) -> Any:
    if type(array) is np.ndarray and array.flags.carray:
        return torch.from_numpy(array)
    # A transform may give a flipped or read-only view, which torch cannot share.
    return array if isinstance(array, torch.Tensor) else torch.from_numpy(np.array(array, order="C"))


def _moved(device: Any, array: Array) -> Any:
    return _tensor(array).to(device)


def dataset_of(loader: Batches, options: dict[str, Any]) -> Any:
    if taken := [name for name in ("batch_size", "shuffle", "sampler", "drop_last") if options.get(name)]:
        raise DataError.of(
            f"to_torch() does not take {taken[0]}=, since the loader makes the batches",
            fix="give the size, shuffle= and drop_last= to batches(...)",
        )
    if options.get("num_workers"):
        _refuse_device_for_workers(loader)
    dataset = TorchBatches(loader)
    return torch.utils.data.DataLoader(dataset, **{**options, "batch_size": None}) if options else dataset


class TorchBatches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """Whole batches, for a loop or for `DataLoader(..., batch_size=None)` with any number of workers."""

    def __init__(self, loader: Batches) -> None:
        self.loader = loader
        self._epochs = WorkerEpochs()
        self._loops = 0

    def __len__(self) -> int:
        refuse_default_shuffle(self.loader)  # here, since a DataLoader's workers cannot see who reads
        return len(self.loader)

    def state_dict(self) -> dict[str, Any]:
        if self._epochs.served(self.loader.epoch):
            raise DataError.of(
                "DataLoader workers read ahead, so the position that training has reached is not known",
                fix="to_torch() with no workers, or the loader itself: it reads ahead on threads",
            )
        accelerate_loaders.refuse_state_while_read_ahead(self)
        return self.loader.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loader.load_state_dict(state)

    @property
    def set_epoch(self) -> Callable[[int], None]:
        """Only for Accelerate, which calls it on every rank as a prepared DataLoader starts a loop.

        Its count is not taken, for that starts at 0 whatever state was restored, and stays after a `break`.
        """
        prepared = accelerate_loaders.reading(self)
        if prepared is None:
            raise AttributeError("to_torch() needs no set_epoch: each loop is the next epoch")
        return lambda _: accelerate_loaders.refuse_lost_or_repeated_rows(prepared, self.loader)

    def __getstate__(self) -> dict[str, Any]:
        self.loader.follow_job()  # a spawned worker cannot see the job that its parent belongs to
        return self.__dict__

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        worker = torch.utils.data.get_worker_info()
        if worker is None:
            if served := self._epochs.served(self.loader.epoch):
                self.loader.epoch += served
            return _tensors(self.loader)
        _refuse_device_for_workers(self.loader)
        # The workers of one loop share a base seed, and persistent ones have all run as many loops.
        self._loops += 1
        epoch = self._epochs.claim(f"{worker.seed - worker.id} {self._loops}", worker.id, self.loader.epoch)
        return self._share(epoch, worker.id, worker.num_workers)

    def _share(self, epoch: int, worker: int, workers: int) -> Iterator[tuple[Any, ...]]:
        with closing(self.loader.stream(epoch, worker, workers)) as batches:
            for x, y, *weights in _tensors(batches):
                tensors = leaves(x) + leaves(y)
                for position in self.loader.bfloat16:
                    tensors[position] = to_bfloat16(tensors[position])
                in_order = iter(tensors)
                yield rebuild(x, in_order), rebuild(y, in_order), *weights


def _refuse_device_for_workers(loader: Batches) -> None:
    device = loader.torch_device
    if device is not None and torch.device(device).type != "cpu":
        raise DataError.of(
            f"DataLoader workers give tensors on the CPU, so device={device!r} would have no effect",
            fix="leave out num_workers=, since the loader reads ahead on threads; or leave out device=, and "
            f"move each batch with x.to({str(device)!r})",
        )


def _tensors(batches: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        yield tuple(map_tree(_tensor, part) for part in batch)
