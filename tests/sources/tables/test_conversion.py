"""Ranks divide the conversion of Parquet files. Here threads stand for the other ranks."""

import errno
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from support import same

from nextbatch import DataError, load
from nextbatch.core.resources import Resources
from nextbatch.dataset import encoder_of
from nextbatch.sources import row_store
from nextbatch.sources.tables.conversion import Conversion
from nextbatch.storage import divided_work
from nextbatch.storage.cache import Cache

PATIENCE = 60  # seconds
SIZES = [9000, 0, 7000, 11_000, 1, 8000, 9000, 0]
OPTIONS = {"label": "kind", "memory": "1MB", "pad": 0, "threads": 1}
FEATURES = {"rest": ["level", "count", "town", "id"], "tokens": ["tokens"]}


@pytest.fixture
def frame():
    rows = np.arange(sum(SIZES))
    return pd.DataFrame(
        {
            "level": np.where(rows % 7, rows / 8, np.nan),
            "count": rows,
            "town": [f"town {row // 4000}" for row in rows],
            "id": 2**24 + 1 + rows // 40_000,
            "tokens": [[row] * (row % 3) for row in rows],
            "kind": rows % 3,
        }
    )


@pytest.fixture
def opened(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(divided_work, "SMALLEST_SEGMENT", 1)
    paths = [tmp_path / f"{number}.parquet" for number in range(len(SIZES))]
    for path, size, stop in zip(paths, SIZES, np.cumsum(SIZES), strict=True):
        frame[stop - size : stop].to_parquet(path, index=False)
    return lambda **more: load(paths, features=FEATURES, **OPTIONS, **more)


@pytest.fixture
def with_helper(opened, monkeypatch):
    """The first rank pauses in its first file, until a second has done what it can."""

    def with_helper(leader_dies=False):
        has_begun, has_helped, by_helper = threading.Event(), threading.Event(), []
        pack, help_leader = Conversion._pack, Conversion._help

        def paused_pack(conversion, segment, *arguments):
            if not has_begun.is_set():
                has_begun.set()
                assert has_helped.wait(PATIENCE)
                if leader_dies:
                    raise SystemExit
            elif not has_helped.is_set():
                by_helper.append(segment.start)
            return pack(conversion, segment, *arguments)

        monkeypatch.setattr(Conversion, "_pack", paused_pack)
        monkeypatch.setattr(Conversion, "_help", lambda one: (help_leader(one), has_helped.set()))
        with ThreadPoolExecutor(1) as pool:
            leader = pool.submit(opened)
            assert has_begun.wait(PATIENCE)
            helper = opened()
        return leader, helper, by_helper

    return with_helper


def assert_alike(found, expected):
    (x, y), (expected_x, expected_y) = found.arrays(), expected.arrays()
    for key in FEATURES:
        same(x[key], expected_x[key], expected_x[key].dtype)
    same(y, expected_y)
    one, other = (encoder_of(data).samples.source for data in (found, expected))
    assert one.fingerprint == other.fingerprint
    slots = np.arange(one.schema.slot_count)
    np.testing.assert_equal(vars(one.ranges(slots)), vars(other.ranges(slots)))


def test_two_ranks_give_what_one_gives(frame, opened, with_helper, tmp_path):
    alone = opened(cache_dir=tmp_path / "alone")
    same(alone.arrays()[0]["tokens"][:, 0], np.where(frame["count"] % 3, frame["count"], 0))
    leader, helper, by_helper = with_helper()
    assert by_helper == [6, 5, 4, 3, 2]
    assert_alike(leader.result(), alone)
    assert_alike(helper, alone)
    sizes = [
        sorted(entry.size for entry in Cache(Resources(cache_dir=folder)).entries())
        for folder in (None, tmp_path / "alone")
    ]
    assert sizes[0] == sizes[1]  # no segment is left behind


def test_a_helper_finishes_if_the_first_rank_dies(opened, with_helper, tmp_path):
    alone = opened(cache_dir=tmp_path / "alone")
    leader, helper, _ = with_helper(leader_dies=True)
    assert isinstance(leader.exception(), SystemExit)
    assert_alike(helper, alone)


def test_a_cache_that_is_full_after_the_survey_gives_way_to_another_folder(opened, tmp_path, monkeypatch):
    alone, require_space = opened(cache_dir=tmp_path / "alone"), row_store.require_space

    def full(place, size):
        if "full" in str(place).removeprefix(str(tmp_path)):
            raise OSError(errno.ENOSPC, "No space left on device")
        require_space(place, size)

    monkeypatch.setattr(row_store, "require_space", full)
    assert_alike(opened(cache_dir=tmp_path / "full"), alone)


def test_all_ranks_name_the_same_bad_file(frame, opened, tmp_path):
    for number in (3, 6):
        frame[:5].assign(count="many").to_parquet(tmp_path / f"{number}.parquet", index=False)
    with ThreadPoolExecutor(3) as pool:
        errors = [rank.exception() for rank in [pool.submit(opened) for _ in range(3)]]
    assert all(isinstance(error, DataError) and "3.parquet" in error.where for error in errors)


def test_a_categorical_of_floats_is_categories_beyond_memory_too(tmp_path):
    frame = pd.DataFrame({"size": pd.Categorical([0.5, 1.5, 10.5] * 50_000), "level": 0.25})
    frame.to_parquet(tmp_path / "sizes.parquet")
    same(load(tmp_path / "sizes.parquet", memory="1MB")[:3][0], load(frame)[:3][0])
