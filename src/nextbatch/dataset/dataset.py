"""The Dataset's public face."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, warn
from nextbatch.core.options import Reference, whole_number
from nextbatch.core.schema import Field
from nextbatch.core.trees import Array, Tree, leaves, map_tree, rebuild
from nextbatch.dataset import summary
from nextbatch.dataset.classes import MOST_STRATA, label_classes, required
from nextbatch.dataset.next_batch import NextBatch
from nextbatch.dataset.splitting import Parts, deal
from nextbatch.dataset.view import View
from nextbatch.dataset.windowing import Windowing
from nextbatch.features.recipe import Recipe
from nextbatch.features.statistics import Statistics
from nextbatch.loader.batch_options import Cutting, Shard, Weights, rank_and_world
from nextbatch.loader.delivery import Batch, Transform
from nextbatch.loader.epochs import Loader, served_key
from nextbatch.order.windows import WindowShape
from nextbatch.sources.selection import Selection


class Dataset:
    """Rows that are ready to be batched. `nextbatch.load` makes one."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._next_batch = NextBatch(view)
        self._served: set[Any] = set()

    def __len__(self) -> int:
        return self._view.samples.count

    def __repr__(self) -> str:
        return summary.as_text(self._view)

    def _repr_html_(self) -> str:
        return summary.as_html(self._view)

    def __getitem__(self, rows: Any) -> Batch:
        """`(x, y)` for a row number, a slice, a list of row numbers or a mask."""
        chosen = _row_numbers(rows, len(self))
        arrays = self._view.feed.read(chosen.reshape(-1))
        shaped = (array.reshape((*chosen.shape, *array.shape[1:]))[()] for array in arrays)
        return rebuild(self._view.prepared.x, shaped), rebuild(self._view.prepared.y, shaped)

    @property
    def features(self) -> Any:
        """The name of each value in a row of x; for a dict x, a dict of such lists."""
        return map_tree(lambda output: output.names, self._view.prepared.outline.x)

    @property
    def classes(self) -> list[Any] | None:
        """`classes[i]` is what label i stands for. None for numbers that are left as they are."""
        return self._view.prepared.outline.classes

    @property
    def categories(self) -> dict[str, list[Any]]:
        """For each column that is delivered as codes or one-hot, the value behind each code."""
        outline = self._view.prepared.outline
        outputs = leaves(outline.x) + (leaves(outline.y) if outline.classes is None else [])
        return {name: list(values) for output in outputs for name, values in output.categories.items()}

    @property
    def class_weights(self) -> dict[int, float]:
        """Label to a loss weight under which all classes count alike. A class with no rows here gets 1."""
        classes = required(self._view.classes, self._view.prepared.y, "class_weights")
        weights = len(self) / (len(classes.sizes) * classes.sizes)
        absent = dict.fromkeys(range(len(self.classes or ())), 1.0)
        return absent | dict(zip(classes.values.tolist(), weights.tolist(), strict=True))

    @property
    def recipe(self) -> Recipe:
        """What was learnt from the training rows: `save` it, `decode` with it, or pass it as `like=`."""
        return self._view.prepared.recipe

    def column(self, name: Reference) -> Array:
        """Any column's original values, dropped ones too, in the order of unshuffled batches."""
        return self._view.origin.column(self._view.samples.label_rows, name)

    def fields(self) -> tuple[Tree[Field], Tree[Field]]:
        """x and y as the checks against a model see them."""
        return self._view.x_fields(), self._view.y_fields()

    def sample(self) -> list[Array]:
        """The first two rows of each array of `fields`."""
        return self._view.sample()

    def batches(
        self,
        size: int,
        *,
        shuffle: bool | None = None,
        seed: int | None = None,
        epoch: int = 0,
        drop_last: bool = False,
        dtype: Any = None,
        model: Any = None,
        loss: Any = None,
        to: str = "numpy",
        device: Any = None,
        balance: Weights = None,
        shard: Shard = None,
        transform: Transform | None = None,
    ) -> Loader:
        """A Loader whose every `for` loop is one epoch of `(x, y)` pairs, fitted to any `model`."""
        cutting = Cutting(whole_number(size, "the batch size", 1), rank_and_world(shard), bool(drop_last))
        epoch = whole_number(epoch, "epoch", 0)
        schedule, identity = self._view.order(shuffle, seed, balance, sharded=shard not in (None, False))
        short = cutting.steps(0, len(self)).has_short_batch
        delivery = self._view.delivery(
            cutting.size,
            short,
            cutting.shard[1] > 1,
            transform,
            to,
            device,
            model=model,
            loss=loss,
            dtype=dtype,
        )
        if schedule.shuffled and served_key(schedule, epoch, cutting) in self._served:
            warn(
                f"epoch {epoch} of seed={seed} has been served already, and this loader repeats its order. "
                f"Fix: make one loader and loop over it for each epoch, or pass epoch={epoch + 1}"
            )
        return Loader(delivery, schedule, identity, cutting, epoch, transform, model, self._served)

    def next_batch(self, size: int, **options: Any) -> Batch:
        """The next `size` rows, reshuffling at each epoch's end. It takes the options of `batches`."""
        return self._next_batch(size, options)

    @property
    def epochs_completed(self) -> int:
        """How many whole epochs `next_batch` has handed over."""
        return self._next_batch.epochs_completed

    def state_dict(self) -> dict[str, Any]:
        """The position of `next_batch`, as small JSON."""
        return self._next_batch.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make `next_batch` go on from a saved position."""
        self._next_batch.load_state_dict(state)

    def split(
        self, *sizes: float, seed: int = 0, shuffle: bool = True, stratify: Any = None, group: Any = None
    ) -> tuple["Dataset", ...]:
        """Disjoint parts, by fractions or counts. The first trains, and alone gives the statistics."""
        if self._view.windowing and all(isinstance(size, int) for size in sizes) and sum(sizes) == len(self):
            sizes = tuple(size / len(self) for size in sizes)
        parts, scattered = self._deal(sizes, seed, shuffle, stratify, group)
        return self._datasets([parts.only(part) for part in range(len(sizes))], scattered)

    def folds(
        self, k: int, *, seed: int = 0, shuffle: bool = True, stratify: Any = None, group: Any = None
    ) -> list[tuple["Dataset", ...]]:
        """`k` pairs `(train, validation)` for cross-validation, each with its own statistics."""
        k = whole_number(k, "the number of folds", 2)
        parts, scattered = self._deal([1 / k] * k, seed, shuffle, stratify, group)
        return [self._datasets([parts.without(fold), parts.only(fold)], scattered) for fold in range(k)]

    def windows(self, length: int, horizon: int = 1, stride: int = 1, *, group: Any = None) -> "Dataset":
        """Samples of `length` consecutive rows, each with the label `horizon` rows after its last."""
        view = self._view
        if view.windowing or view.scattered:
            what = "are windows already" if view.windowing else "were drawn at random by a split"
            raise DataError.of(
                f"windows need consecutive rows, but these {what}",
                fix=f"make them once, and split them afterwards: data.windows({length}).split(0.8, 0.2)",
            )
        horizon = whole_number(horizon, "horizon", 0) if view.prepared.has_labels else 0
        shape = WindowShape(whole_number(length, "length", 1), horizon, whole_number(stride, "stride", 1))
        return _checked(replace(view, windowing=Windowing.of(view.origin, view.rows, shape, group)))

    def _deal(
        self, sizes: Sequence[float], seed: int, shuffle: bool, stratify: Any, group: Any
    ) -> tuple[Parts, bool]:
        view = self._view
        groups = None if group is None else view.origin.groups(view.rows, group, "group")
        drawn = bool(shuffle) and (view.windowing is None or groups is not None)
        if stratify is not None and stratify is not False and (not drawn or view.windowing):
            raise DataError.of(
                "a split by position, as any of windows is, cannot be stratified", fix="stratify=None"
            )
        if not drawn or view.windowing or stratify is False:
            strata = view.windowing.series_of(view.rows) if view.windowing and groups is None else None
        elif stratify is None:
            strata = label_classes(view.y_fields(), MOST_STRATA)
        elif stratify is True:
            strata = required(view.classes, view.prepared.y, "stratify=True")
        else:
            strata = view.origin.groups(view.rows, stratify, "stratify")
        parts = deal(view.rows, sizes, whole_number(seed, "seed") if drawn else None, strata, groups)
        return parts, view.scattered or (drawn and groups is None)

    def _datasets(self, parts: Sequence[Selection], scattered: bool) -> tuple["Dataset", ...]:
        view, statistics = self._view, [Statistics(rows) for rows in parts]
        prepared = view.prepared.refitted(statistics[0]) if view.trains else view.prepared
        return tuple(
            _checked(
                replace(
                    view,
                    statistics=own,
                    prepared=prepared,
                    trains=view.trains and not part,
                    scattered=scattered,
                )
            )
            for part, own in enumerate(statistics)
        )


def _checked(view: View) -> Dataset:
    _ = view.samples  # rows too few for a window are refused now
    return Dataset(view)


def _row_numbers(rows: Any, count: int) -> Array:
    if isinstance(rows, slice):
        return np.arange(*rows.indices(count))
    chosen = np.asarray(rows)
    if chosen.dtype == bool and chosen.shape == (count,):
        return np.flatnonzero(chosen)
    if isinstance(rows, tuple) or (chosen.size and chosen.dtype.kind not in "iu"):
        raise TypeError(
            "data[...] takes a row number, a slice, a list of them or a mask; data.column() takes a name"
        )
    if chosen.size and not (-count <= chosen.min() and chosen.max() < count):
        raise IndexError(f"row {max(chosen.min(), chosen.max(), key=abs)} is beyond the {count:,} rows")
    return chosen.astype(np.int64) % count
