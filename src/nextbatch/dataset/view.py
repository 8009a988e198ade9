"""A source, a selection of its rows and a recipe: all that batches are made from."""

import secrets
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from nextbatch import fitting, frameworks
from nextbatch.core.errors import DataError, listed
from nextbatch.core.options import whole_number
from nextbatch.core.schema import Field
from nextbatch.core.trees import Array, Tree, leaves, map_tree
from nextbatch.dataset.classes import draw_weights, label_classes, required
from nextbatch.dataset.origin import Origin
from nextbatch.dataset.windowing import Windowing
from nextbatch.features.output import Output
from nextbatch.features.prepared import Prepared
from nextbatch.features.statistics import Statistics
from nextbatch.loader.batch_options import Weights
from nextbatch.loader.delivery import Delivery, Transform
from nextbatch.loader.devices import DeviceFeed
from nextbatch.loader.prefetch import Feed
from nextbatch.loader.schedule import Schedule
from nextbatch.loader.state import Identity, digest
from nextbatch.sources.samples import Groups, Samples
from nextbatch.sources.selection import Selection, pieces


@dataclass(frozen=True, eq=False)
class View:
    origin: Origin
    statistics: Statistics  # of its rows
    prepared: Prepared
    trains: bool  # shuffled by default, and the first part of its splits gives the statistics
    scattered: bool = False  # its rows were drawn at random
    windowing: Windowing | None = None

    @property
    def rows(self) -> Selection:
        return self.statistics.rows

    @cached_property
    def samples(self) -> Samples:
        return Samples(self.rows) if self.windowing is None else self.windowing.over(self.rows)

    @cached_property
    def feed(self) -> Feed:
        """In the data's own dtypes."""
        return Feed(self.samples, leaves(self.prepared.x), leaves(self.prepared.y), self.origin.kept)

    @cached_property
    def classes(self) -> Groups | None:
        return label_classes(self.y_fields())

    def x_fields(self) -> Tree[Field]:
        fields = self.prepared.fields("x", self.prepared.x, lambda: self.statistics)
        if (windowing := self.windowing) is None:
            return fields
        return map_tree(lambda field: replace(field, shape=(windowing.shape.length, *field.shape)), fields)

    def y_fields(self) -> Tree[Field]:
        return self.prepared.fields("y", self.prepared.y, lambda: self._label_statistics)

    def sample(self) -> list[Array]:
        return self.feed.read(np.arange(min(2, self.samples.count)))

    def order(
        self, shuffle: bool | None, seed: int | None, balance: Weights, sharded: bool
    ) -> tuple[Schedule, Identity]:
        balanced = balance is not None and balance is not False
        shuffled = (self.trains or balanced) if shuffle is None else bool(shuffle)
        if balanced and not shuffled:
            raise DataError.of(
                "balance= draws rows at random, so it cannot keep their order", fix="shuffle=True"
            )
        if sharded and shuffled and seed is None:
            found = "shard= needs a seed: every rank must shuffle alike, or rows are lost and repeated"
            raise DataError.of(found, fix="seed=0, the same on every rank")
        weights = None
        if balanced:
            classes = required(self.classes, self.prepared.y, "balance=")
            weights = classes, draw_weights(balance, classes, self.prepared.outline.classes)
        drawn = secrets.randbits(48) if shuffled else 0  # 48 bits survive any JSON reader
        schedule = Schedule(
            self.samples, shuffled, drawn if seed is None else whole_number(seed, "seed"), weights
        )
        return schedule, Identity(self.described, schedule, seed is not None)

    def delivery(
        self,
        size: int,
        short_batch: bool,
        sharded: bool,
        transform: Transform | None,
        to: str,
        device: Any,
        **wishes: Any,
    ) -> Delivery:
        convert = frameworks.converter(to, device)
        self._refuse_label_among_features()
        fit = fitting.fit(
            self.x_fields(),
            self.y_fields(),
            rows=self.samples.count,
            batch_size=size,
            short_batch=short_batch,
            to=to,
            transform=transform,
            sample=self.sample,
            **wishes,
        )
        feed = Feed(self.samples, leaves(self.prepared.x), leaves(self.prepared.y), self.origin.kept, fit)
        # A transform works on NumPy batches, which then have to be moved one by one.
        if transform is None and (accelerator := frameworks.accelerator(to, device)):
            return Delivery(feed, DeviceFeed(feed, accelerator, sharded), fit, None)
        return Delivery(feed, feed, fit, convert)

    def described(self) -> dict[str, Any]:
        """What a loader state records of the data."""
        return dict(self._described)

    def _refuse_label_among_features(self) -> None:
        """Only a window that ends before its label may hold the label's column."""
        outline = self.prepared.outline
        labels = {column.name for output in leaves(outline.y) for column in output.columns}
        both = [
            column.name for output in leaves(outline.x) for column in output.columns if column.name in labels
        ]
        if both and not (self.windowing and self.windowing.shape.horizon):
            raise DataError.of(
                f"{listed(both)} is in both label= and features=, so the model would be given its answer",
                fix="take it out of features=; or, to forecast it from its own past, data.windows(length)",
            )

    @cached_property
    def _described(self) -> dict[str, Any]:
        outline, rows, windows = self.prepared.outline, self.samples.rows, self.samples.windows
        chosen = xxhash.xxh3_64()
        for piece in () if rows.is_whole else pieces(rows.count):
            chosen.update(rows.rows(piece).astype("<i8").data)
        labels = leaves(outline.y) if self.prepared.has_labels else []
        return {
            "data": rows.source.fingerprint(),
            "rows": self.samples.count,
            "split": "all" if rows.is_whole else chosen.hexdigest(),
            "features": digest(
                [[[c.name, c.kind, c.buckets] for c in output.columns] for output in leaves(outline.x)]
            ),
            "label": digest([[column.name for column in output.columns] for output in labels]),
            "classes": digest(outline.classes),
            "one_hot": digest([sorted(output.one_hot) for output in leaves(outline.x)]),
            "scale": outline.scale,
            "missing": outline.missing,
            "shape": digest([output.shape for output in leaves(outline.x)]),
            "like": digest(list(map(_learnt, leaves(outline.x)))) if self.prepared.is_borrowed else None,
            "windows": windows and [*vars(windows.shape).values(), digest(windows.first_starts.tolist())],
        }

    @cached_property
    def _label_statistics(self) -> Statistics:
        return self.statistics if self.windowing is None else Statistics(self.samples.label_rows)


def _learnt(output: Output) -> list[Any]:
    """Statistics are rounded, since their last bits may differ between machines."""
    statistics = vars(output.scaling).values() if output.scaling else ()
    return [
        list(map(list, output.categories.values())),
        [[f"{value:.6g}" for value in values.tolist()] for values in statistics],
    ]
