"""Whether float32 is exact enough depends on the values alone, not on how they were cut or stored."""

import random
from functools import reduce
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from support import same

import nextbatch
from nextbatch.core.ranges import Ranges

FLOATS = [0.5, 3.0, 16777217.0, -16777219.0, 2.0**30, 2.0**53, 2.0**60, 1e39, np.inf, np.nan]
INTEGERS = [0, -7, 2**24 + 1, 2**30, 2**53 + 1]


@pytest.mark.parametrize("choices", [FLOATS, INTEGERS])
def test_ranges_merged_from_pieces_equal_those_measured_at_once(choices):
    rng = random.Random(0)
    for _ in range(300):
        values = np.array([rng.choices(choices, k=8) for _ in range(4)])
        cuts = [0, *sorted(rng.sample([1, 2, 3], rng.randint(1, 3))), 4]
        merged = reduce(Ranges.merged, (Ranges.of(values[start:stop]) for start, stop in pairwise(cuts)))
        for name, expected in vars(Ranges.of(values)).items():
            if name != "released32":  # it records how the first release's result did depend on the pieces
                same(getattr(merged, name), expected)


@pytest.mark.parametrize("seed", range(40))
def test_files_of_floats_and_of_integers_give_the_dtype_of_their_csv(tmp_path, seed):
    rng = random.Random(seed)
    parts = [rng.choices(rng.choice([FLOATS[:5], FLOATS, INTEGERS[:4]]), k=2) for _ in range(3)]
    frames = [pd.DataFrame({"a": values, "k": 1}) for values in parts]
    for number, frame in enumerate(frames):
        frame.to_csv(tmp_path / f"{number}.csv", index=False)
        frame.to_parquet(tmp_path / f"{number}.parquet")
    expected = nextbatch.load(tmp_path / "*.csv")[:][0]
    for source, memory in [(frames, "1GB"), (tmp_path / "*.parquet", "1GB"), (tmp_path / "*.parquet", 1)]:
        same(nextbatch.load(source, memory=memory)[:][0], expected, expected.dtype)


def test_a_long_table_has_the_dtype_of_its_first_rows():
    values = np.full(1_200_000, 16777219.0)
    values[0] = 0.25
    assert nextbatch.load(pd.DataFrame({"a": values}))[:1][0].dtype == np.float32
    assert nextbatch.load(pd.DataFrame({"a": values[1:]}))[:1][0].dtype == np.int32


@pytest.mark.parametrize(("value", "fill"), [(0.5, -99999999), (16777217.0, 0.5)])
def test_a_fill_is_exact_and_leaves_the_other_cells_exact(value, fill):
    same(nextbatch.load(pd.DataFrame({"a": [value, None]}), missing=fill)[:][0], [[value], [fill]], "float64")


@pytest.mark.parametrize("as_file", [False, True])
def test_dropped_ids_that_no_dtype_holds_stay_distinct(tmp_path, as_file):
    ids = [str(10**21 + row // 2) for row in range(20)]
    frame = pd.DataFrame({"id": ids, "n": range(20)})
    frame.to_csv(tmp_path / "a.csv", index=False)
    data = nextbatch.load(tmp_path / "a.csv" if as_file else frame, drop="id")
    assert data.column("id").tolist() == ids
    assert list(map(len, data.split(0.5, 0.5, group="id"))) == [10, 10]
