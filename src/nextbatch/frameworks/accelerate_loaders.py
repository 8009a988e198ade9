"""Checks a DataLoader over `to_torch()` that has been through Accelerate's `prepare`.

By default its first process then reads all batches. It joins one for each process, cuts them up again, and
fills an uneven last step with rows from the first. `prepare` leaves a Loader and a bare `to_torch()` alone.
"""

import sys
from typing import Any

from nextbatch.core.errors import DataError
from nextbatch.frameworks.handover import Batches

_OWN_SHARE = (
    "loop over the loader itself, with no DataLoader: "
    "batches(..., shard=True, seed=0, to='torch', device=accelerator.device)"
)


def reading(dataset: Any) -> Any:
    """The prepared DataLoader that is in a loop over this dataset, or None."""
    accelerate = sys.modules.get("accelerate.state")
    if accelerate is None:
        return None
    for prepared in reversed(accelerate.GradientState().dataloader_references):
        own = getattr(prepared, "dataset", None)
        # Under dispatch_batches=False the dataset is wrapped once more.
        if own is dataset or getattr(own, "dataset", None) is dataset:
            return prepared
    return None


def refuse_lost_or_repeated_rows(prepared: Any, loader: Batches) -> None:
    processes, steps = sys.modules["accelerate.state"].PartialState().num_processes, loader.steps
    if processes == 1:
        return
    if steps.world > 1:
        cause = "would share out batches that shard= has shared out already, so that rows would be left out"
    elif not isinstance(prepared, sys.modules["accelerate.data_loader"].DataLoaderDispatcher):
        cause = "cannot share out whole batches under dispatch_batches=False"
    elif not loader.has_labels:
        cause = "cannot share out batches whose y is None"
    elif steps.stop % processes:
        cause = f"would repeat rows to share out {steps.stop:,} between {processes} processes"
    else:
        return
    raise DataError.of(f"accelerator.prepare {cause}", fix=_OWN_SHARE)


def refuse_state_while_read_ahead(dataset: Any) -> None:
    prepared = reading(dataset)
    if prepared is not None and not prepared.end_of_dataloader:
        raise DataError.of(
            "a DataLoader from accelerator.prepare reads ahead, so the position that training has reached is "
            "not known",
            fix=_OWN_SHARE,
        )
