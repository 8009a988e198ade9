"""The progress bar."""

import threading

import pytest

from nextbatch.core import progress as bars
from nextbatch.core.resources import Resources


@pytest.mark.parametrize(
    ("wanted", "delay", "shown"), [(True, 0, True), (True, 3600, False), (False, 0, False), (None, 0, False)]
)
def test_progress_shows_only_long_work_where_it_is_wanted(monkeypatch, capsys, wanted, delay, shown):
    monkeypatch.setattr(bars, "DELAY", delay)
    threads = threading.active_count()
    with bars.progress("[bold]a\x1b[2J", 10, Resources(progress=wanted)) as advance:
        advance(10)
    out, err = capsys.readouterr()
    assert "[bold]a\\x1b[2J" in err if shown else not err
    assert not out
    assert threading.active_count() == threads
