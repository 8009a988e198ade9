"""A progress bar for work that turns out to be long."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from nextbatch.core.errors import printable
from nextbatch.core.resources import Resources

if TYPE_CHECKING:
    from rich.progress import Progress

DELAY = 0.5  # seconds of work before the bar appears
REDRAW = 0.1


@contextmanager
def progress(description: str, total: int | None, resources: Resources) -> Iterator[Callable[[int], None]]:
    """Give a function that any thread may call with the number of bytes that it has just finished."""
    if not (_watched() if resources.progress is None else resources.progress):
        yield lambda _: None
        return
    bar = _Bar(printable(description), total)
    try:
        yield bar.advance
    finally:
        bar.close()


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class _Bar:
    """Drawn by whichever thread reports progress, so it needs no thread of its own."""

    def __init__(self, description: str, total: int | None) -> None:
        self._description, self._total = description, total
        self._done = 0
        self._next_draw = time.monotonic() + DELAY
        self._display: Progress | None = None
        self._lock = threading.Lock()

    def advance(self, count: int) -> None:
        with self._lock:
            self._done += count
            if time.monotonic() >= self._next_draw:
                self._display = self._display or self._start()
                self._draw(self._display)
                self._next_draw = time.monotonic() + REDRAW

    def close(self) -> None:
        with self._lock:
            self._next_draw = float("inf")
            if self._display:
                self._draw(self._display)
                self._display.stop()

    def _draw(self, display: "Progress") -> None:
        display.update(display.task_ids[0], completed=self._done, refresh=True)

    def _start(self) -> "Progress":
        from rich import progress as parts
        from rich.console import Console

        console = Console(stderr=True)
        display = parts.Progress(
            parts.TextColumn("{task.description}", markup=False),
            parts.BarColumn(),
            parts.DownloadColumn(),
            parts.TransferSpeedColumn(),
            parts.TimeRemainingColumn(),
            console=console,
            auto_refresh=False,
            transient=console.is_terminal,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        display.add_task(self._description, total=self._total, completed=self._done)
        display.start()
        return display
