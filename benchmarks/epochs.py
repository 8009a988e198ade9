"""Epochs over a file: nextbatch against each peer's fastest form."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from unittest import mock

import numpy as np

import nextbatch
from benchmarks.contents import Content
from benchmarks.files import Table
from benchmarks.peers import Form, Pair, forms_of, shuffled_batches, with_known_categories
from benchmarks.results import Comparison, Peer
from benchmarks.settings import Settings
from benchmarks.timing import Run, compare, count_rows, race

BATCH_SIZE = 256
WARM_UP_MB = 0.2
LEAST_LEADING_MB = 20


def load(table: Table, cache_dir: str, **options: object) -> nextbatch.Dataset:
    """Unlike the peers, nextbatch is not told the types."""
    source = [str(path) for path in table.paths]
    if len(table.used) < len(table.types) - 1:  # it leaves out a row counter unasked
        options["features"] = table.features
    return nextbatch.load(
        source if len(source) > 1 else source[0],
        label=table.label,
        cache_dir=cache_dir,
        progress=False,
        **options,
    )


def too_little_memory(table: Table) -> str:
    """A `memory` in which the parsed rows do not fit."""
    return f"{max(1, table.parsed_bytes // 3000)}KB"


def parsing_again(
    table: Table, settings: Settings, size: int = BATCH_SIZE, **options: object
) -> nextbatch.Loader:
    """A loader that has found no room for its rows in memory or in the cache, and so parses in each epoch."""
    loader = load(table, settings.empty_folder(), memory=too_little_memory(table)).batches(size, **options)
    with mock.patch.dict(os.environ, NEXTBATCH_CACHE_GB="0"):
        for _ in range(2):
            all_rows(table, loader)
    return loader


def epoch_of(batches: Iterable) -> Run:
    return partial(count_rows, batches)


def text_rate(table: Table) -> tuple[str, float]:
    return "MB/s", table.megabytes / table.rows


def hand_written_loop(x: np.ndarray, y: np.ndarray | None, size: int) -> Iterator[Pair]:
    order = np.random.default_rng().permutation(len(x))
    for start in range(0, len(x), size):
        rows = order[start : start + size]
        yield x[rows], None if y is None else y[rows]


def all_rows(table: Table, batches: Iterable[Pair]) -> int:
    rows = count_rows(batches)
    if rows != table.rows:
        raise RuntimeError(f"{table.paths[0].name} has {table.rows} rows, but {rows} were delivered")
    return rows


def promising(heats: dict[tuple[str, str], float]) -> list[tuple[str, str]]:
    """The three fastest forms and the best of each of the three fastest peers, unless far behind."""
    ranked = sorted(heats, key=heats.get, reverse=True)
    best_of_peer = {}
    for peer, form in ranked:
        best_of_peer.setdefault(peer, (peer, form))
    chosen = {*ranked[:3], *list(best_of_peer.values())[:3]}
    return [key for key in ranked if key in chosen and heats[key] >= heats[ranked[0]] / 2]


@dataclass(frozen=True)
class Epochs:
    """A case. The targets are ratios to the fastest peer."""

    title: str
    content: Content
    first_target: float | None = None
    later_target: float | None = None
    convert: Callable[[Table], Table] = lambda table: table
    peers_reread_plain: bool = False  # for a format that nextbatch unpacks once
    show_kept: bool = False
    batch_size: int = BATCH_SIZE

    def __call__(self, settings: Settings) -> Iterator[Comparison]:
        sizes = (WARM_UP_MB, max(LEAST_LEADING_MB, settings.megabytes / 10), settings.megabytes)
        plain = [settings.csv(self.content, min(size, settings.megabytes)) for size in sizes]
        files = [self.convert(table) for table in plain]
        table, unit = files[-1], text_rate(files[-1] if files[-1].is_plain else plain[-1])
        loader = parsing_again(table, settings, self.batch_size)

        def first(table: Table) -> int:
            return all_rows(table, load(table, settings.empty_folder()).batches(self.batch_size))

        first(files[0])
        first_epoch = {"first": (partial(first, table), self.first_target)}
        later_epoch = {"later": (partial(all_rows, table, loader), self.later_target)}
        if table.text:
            yield from self.against_peers(first_epoch, files, unit, settings)
            known = [with_known_categories(table) for table in (plain if self.peers_reread_plain else files)]
            yield from self.against_peers(later_epoch, known, unit, settings)
        else:  # a peer's epochs are all alike
            yield from self.against_peers(first_epoch | later_epoch, files, unit, settings)
        if self.show_kept:
            yield from self.kept(table, unit, settings)

    def peer_run(self, form: Form, table: Table) -> Run:
        return lambda: all_rows(table, shuffled_batches(form(table), self.batch_size))

    def against_peers(
        self,
        ours: dict[str, tuple[Run, float | None]],
        files: list[Table],
        unit: tuple[str, float],
        settings: Settings,
    ) -> Iterator[Comparison]:
        """Every form runs on a leading part; the promising ones go on to the whole file."""
        warm_up, leading, whole = files
        forms = forms_of(settings.peers, whole)
        if not forms:
            return
        for form in forms.values():
            self.peer_run(form, warm_up)()
        heats = race({key: self.peer_run(form, leading) for key, form in forms.items()}, 1)
        finalists = {key: self.peer_run(forms[key], whole) for key in promising(heats)}
        final = race({name: run for name, (run, _) in ours.items()} | finalists, settings.repeats)

        name, per_row = unit
        peers = {}
        for key in sorted(forms, key=lambda key: (key in final, final.get(key, heats[key]))):  # the best last
            on_leading_part = key not in final and leading.rows < whole.rows
            peers[key[0]] = Peer(final.get(key, heats[key]) * per_row, key[1], on_leading_part)
        for epoch, (_, target) in ours.items():
            yield Comparison(f"{self.title}, {epoch}", name, final[epoch] * per_row, peers, target)

    def kept(self, table: Table, unit: tuple[str, float], settings: Settings) -> list[Comparison]:
        """With the default `memory`. Any peer could keep its parsed rows too, and then it is NumPy."""
        data = load(table, settings.empty_folder())
        x, y = next(iter(data.batches(len(data), shuffle=False)))
        return compare(
            self.title,
            {"later, default memory": epoch_of(data.batches(self.batch_size))},
            {"NumPy loop over a kept array": lambda: count_rows(hand_written_loop(x, y, self.batch_size))},
            settings.repeats,
            unit=unit,
        )
