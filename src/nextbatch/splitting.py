"""What the options of `split` and `folds` mean: at random, by position, by group, by time or by a mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nextbatch.core.errors import DataError, Fix
from nextbatch.core.options import whole_number
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import Change
from nextbatch.features.classes import MOST_STRATA, label_classes, required
from nextbatch.features.encoder import Encoder
from nextbatch.order.split import growing_folds, part_sizes
from nextbatch.sources.date_order import refuse_split_against_dates
from nextbatch.sources.groups import Groups, groups_of, names_columns
from nextbatch.sources.row_choices import mask_of
from nextbatch.sources.row_keys import in_row_order
from nextbatch.sources.selection import Selection
from nextbatch.sources.series import SeriesOrder
from nextbatch.sources.splits import Split
from nextbatch.sources.times import Times
from nextbatch.sources.windows import Windows

_FOLDS_OF_WINDOWS = Change(
    "folds of windows have stopped training on the future", Fix("folds(k, time=False) gives the old folds")
)


@dataclass(frozen=True)
class SplitOptions:
    seed: int
    shuffle: bool
    stratify: Any
    group: Any
    time: Any

    @property
    def has_time(self) -> bool:
        return self.time is not None and self.time is not False

    @property
    def stratifies(self) -> bool:
        return self.stratify is not None and self.stratify is not False

    @property
    def as_code(self) -> dict[str, str]:
        """Those that keep rows apart, for a fix. An array is left to the user."""
        given = {"group": self.group, "time": self.time if self.has_time else None}
        code = {
            name: repr(by) if names_columns(by, 0) else "..." for name, by in given.items() if by is not None
        }
        return code if self.shuffle else code | {"shuffle": "False"}

    def refuse_all_but_time(self, because: str) -> None:
        given = {"group=": self.group is not None, "stratify=": self.stratifies, "seed=": self.seed != 0}
        if names := " and ".join(name for name, is_given in given.items() if is_given):
            raise DataError.of(f"{names} would have no effect, since {because}", fix=f"leave out {names}")


class Parts(NamedTuple):
    """The samples of each part. The first is the one to train on."""

    samples: Sequence[Selection]
    are_scattered: bool = False  # their rows were drawn at random
    rest_on_a_column: bool = False  # its values decided which rows they have
    changes: Sequence[Change] = ()
    options: SplitOptions | None = None  # None for a mask


class LaterPart(NamedTuple):
    """How a part came about that is larger than the first of its split."""

    other_sizes: Sequence[int]
    options: SplitOptions | None  # None for a mask

    def refusal(self, sizes: Sequence[float], options: SplitOptions) -> DataError:
        """Who cuts a test set off first, and splits the rest, would scale by the test set and not shuffle."""
        fix = "turn the mask round, so that the rows that train come first: data.split(~mask)"
        if self.options is not None:
            counts = [*sizes, *self.other_sizes]
            fractions = [float(f"{count / sum(counts):.3g}") for count in counts]
            fractions[0] = round(1 - sum(fractions[1:]), 9)
            named = [f"{name}={code}" for name, code in (self.options.as_code | options.as_code).items()]
            arguments = ", ".join([*map(str, fractions), *named])
            fix = f"split once, with the part that trains first: data.split({arguments})"
        return DataError.of(
            "this is a later part of a split, but larger than the first. Only the first part is shuffled and "
            "gives the statistics, so no piece of this one would be fit to train on",
            fix=fix,
        )


def own_rows(samples: Selection) -> Selection:
    """The rows that a split cuts, and that give the statistics."""
    return samples.own_rows if isinstance(samples, Windows) else samples


def split(encoder: Encoder, sizes: Sequence[float], options: SplitOptions) -> Parts:
    samples, rows = encoder.samples, own_rows(encoder.samples)
    counts_windows = all(isinstance(size, int) for size in sizes) and sum(sizes) == len(samples)
    if isinstance(samples, Windows) and counts_windows:
        sizes = [size / len(samples) for size in sizes]
    cutter = _Cutter(encoder, part_sizes(sizes, len(rows)), options)
    if not options.shuffle and options.time is None and options.group is None and samples is rows:
        refuse_split_against_dates(rows)
    return cutter.parts([cutter.only(part) for part in range(len(sizes))])


def folds(encoder: Encoder, k: int, options: SplitOptions) -> list[Parts]:
    count, are_windows = len(own_rows(encoder.samples)), isinstance(encoder.samples, Windows)
    if not options.has_time and not (are_windows and options.group is None and options.time is None):
        cutter = _Cutter(encoder, part_sizes([1 / k] * k, count), options)
        return [cutter.parts([cutter.without(fold), cutter.only(fold)]) for fold in range(k)]
    cutter = _Cutter(encoder, np.array(growing_folds(k, count)), options)
    pairs = (cutter.parts([cutter.before(part), cutter.only(part)]) for part in range(1, k + 1))
    return [pair._replace(changes=[_FOLDS_OF_WINDOWS] if are_windows else []) for pair in pairs]


def split_by_mask(samples: Selection, given: Any, options: SplitOptions) -> Parts:
    """A window whose labels the mask has on both sides is in neither part."""
    because = "the mask says where each row goes"
    options.refuse_all_but_time(because)
    if options.has_time:
        raise DataError.of(f"time= would have no effect, since {because}", fix="leave out time=")
    mask = mask_of(in_row_order(samples, given, "mask"), len(samples), samples.label_steps, "split")
    chosen, rest = np.flatnonzero(mask.all(axis=1)), np.flatnonzero(~mask.any(axis=1))
    if not len(chosen) or not len(rest):
        cause = f"part {2 if len(chosen) else 1} would be empty: the mask is {not len(rest)} for all samples"
        raise DataError.of(cause, fix="give a mask that has both True and False")
    if isinstance(samples, Windows):
        chosen = samples.blind_to(chosen, rest)
        if not len(chosen):
            raise DataError.of(
                "each chosen window holds a label of the others, so training would see the answers",
                fix="choose by date or by series, so that the chosen windows lie together",
            )
        return Parts([samples.narrowed([chosen]), samples.with_newest_rows(rest, chosen)])
    return Parts([samples.narrowed([chosen]), samples.narrowed([rest])])


class _Cutter:
    """It is the rows that are cut, also for windows, which then go with their rows."""

    def __init__(self, encoder: Encoder, counts: Array, options: SplitOptions) -> None:
        self._encoder, self._options, self._rows = encoder, options, own_rows(encoder.samples)
        self._windows = encoder.samples if isinstance(encoder.samples, Windows) else None
        self._are_scattered = False
        self._limits: list[Any] | None = None  # the moments between the parts, with None at both ends
        times = self._times()
        if times is None:
            self._split = self._dealt(counts)
            return
        options.refuse_all_but_time("time= cuts all rows at one moment")
        cuts = times.cuts(self._rows, counts)
        parts = (cuts.searchsorted(moments, side="right") for moments in times.within(self._rows))
        self._split, self._limits = Split(self._rows, parts, len(counts)), [None, *cuts, None]

    def only(self, part: int) -> Selection:
        return self._samples(self._split.only(part), part, part + 1)

    def before(self, part: int) -> Selection:
        return self._samples(self._split.before(part), 0, part)

    def without(self, part: int) -> Selection:
        return self._inside(self._split.without(part))

    def parts(self, samples: Sequence[Selection]) -> Parts:
        options, count = self._options, len(self._rows)
        by_column = names_columns(options.group, count) or (
            options.has_time and names_columns(options.time, count)
        )
        return Parts(samples, self._are_scattered, by_column, options=options)

    def _samples(self, rows: Selection, first_part: int, stop: int) -> Selection:
        if self._windows is not None and self._limits is not None:
            return self._windows.between(self._limits[first_part], self._limits[stop], rows)
        return self._inside(rows)

    def _inside(self, rows: Selection) -> Selection:
        windows = self._windows
        if windows is None:
            return rows
        if windows.is_picked or windows.order.times is not None:
            return windows.within(rows)
        return Windows.filling(SeriesOrder.by_position(rows, windows.order.series), windows.shape, rows)

    def _times(self) -> Times | None:
        """Those to cut by: the ones given, or else the ones that ordered the windows."""
        options, windows = self._options, self._windows
        if options.has_time:
            times = Times.of(self._rows, options.time)
            self._windows = None if windows is None else windows.cut_by(times)
            return times
        if windows is None or windows.order.times is None or options.group is not None:
            return None
        if options.time is False:
            raise DataError.of(
                "these windows follow time=, so they are cut by it too", fix="leave out time=False"
            )
        return windows.order.times

    def _dealt(self, counts: Array) -> Split:
        options, rows, windows = self._options, self._rows, self._windows
        groups = None if options.group is None else groups_of(rows, options.group, "group")
        is_random = bool(options.shuffle) and (windows is None or groups is not None)
        strata = None
        if is_random and windows is None:
            strata = self._strata()
        elif options.stratifies:
            cause = "a split by position, as any of windows is, cannot be stratified"
            raise DataError.of(cause, fix="stratify=None")
        elif windows is not None and windows.order.series is not None and groups is None:
            strata = windows.order.series.within(rows)  # each series is cut by itself
        self._are_scattered = is_random and groups is None
        return Split.dealt(
            rows, counts, whole_number(options.seed, "seed") if is_random else None, strata, groups
        )

    def _strata(self) -> Groups | None:
        encoder, stratify = self._encoder, self._options.stratify
        if stratify is None:
            return label_classes(encoder.plain_labels(), MOST_STRATA)
        if stratify is True:
            return required(encoder.classes, encoder.label_recipes, "stratify=True")
        if stratify is False:
            return None
        return groups_of(encoder.samples, stratify, "stratify")
