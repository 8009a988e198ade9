"""A state that is restored on other ranks, or over the same text read in another way."""

import json
from itertools import islice

import numpy as np
import pytest
from support import ids

import nextbatch

pytestmark = pytest.mark.filterwarnings("ignore:epoch .* has been served")


def state_after(loader, steps):
    list(islice(loader, steps))
    return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize(("size", "world"), [(1, 4), (2, 8), (10, 3), (10, 16)])
def test_a_state_resumes_on_more_ranks_from_any_position(size, world, shuffle):
    data, options = nextbatch.load(np.arange(48)[:, None]), {"seed": 0, "shuffle": shuffle}
    order = ids(data.batches(48, **options))
    for position in range(1, 48):
        state = state_after(data.batches(1, epoch=0, **options), position)
        ranks = [data.batches(size, shard=(rank, world), **options) for rank in range(world)]
        for loader in ranks:
            loader.load_state_dict(state)
        rests = [list(loader) for loader in ranks]
        assert len({len(rest) for rest in rests}) == 1
        assert all(1 <= len(x) <= size for rest in rests for x, _ in rest)
        served = [row for rest in rests for row in ids(rest)]
        repeated = len(served) - (48 - position)
        assert sorted(served) == sorted(order[position - repeated :])
        goes_round = position % world == 0 if size == 1 else 48 - position >= world
        assert repeated == 0 if goes_round else 0 < repeated < world
        assert {loader.epoch for loader in ranks} == {1}


def test_with_drop_last_rows_that_do_not_go_round_are_left_out():
    data = nextbatch.load(np.arange(48)[:, None])
    resumed = data.batches(2, seed=0, shard=(0, 8), drop_last=True)
    resumed.load_state_dict(state_after(data.batches(5, seed=0), 9))
    assert resumed.epoch == 1
    assert len(list(resumed)) == 3
