"""A transform's `rng` depends on the seed, the epoch, the position and the rank, and on nothing else."""

import functools

import numpy as np
import pytest
import torch

import nextbatch

ROWS, SIZE = 40, 4


def jitter(x, y, rng):
    return x + rng.random(x.shape, np.float32), y


def data():
    return nextbatch.load(np.zeros((ROWS, 2), np.float32), np.zeros(ROWS, np.float32))


def loader(transform=jitter, seed=0, **options):
    return data().batches(SIZE, seed=seed, transform=transform, **options)


def draws(batches):
    return [float(x[0, 0]) for x, _ in batches]


def test_each_seed_epoch_position_and_rank_has_numbers_of_its_own():
    ranks = [loader(shard=(rank, 2)) for rank in range(2)]
    every = draws(ranks[0]) + draws(ranks[0]) + draws(ranks[1]) + draws(loader(seed=1))
    assert len(set(every)) == len(every)


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"shard": (1, 2)}])
def test_next_batch_and_resuming_give_the_numbers_of_a_loop(options):
    looped = loader(**options)
    expected = draws(looped) + draws(looped)
    first, second = data(), data()
    found = draws(first.next_batch(SIZE, seed=0, transform=jitter, **options) for _ in range(3))
    second.load_state_dict(first.state_dict())
    resumed = loader(**options)
    resumed.load_state_dict(first.state_dict())
    assert found + draws(resumed) + draws(resumed) == expected
    assert (
        found + draws(second.next_batch(SIZE, transform=jitter, **options) for _ in expected[3:]) == expected
    )


def test_a_model_and_torchs_workers_change_nothing():
    expected = draws(loader(epoch=1))
    assert (
        draws(loader(epoch=1, model=torch.nn.Linear(2, 1), loss=torch.nn.MSELoss(), to="torch")) == expected
    )
    assert draws(loader(epoch=1).to_torch()) == expected
    assert draws(loader(epoch=1).to_torch(num_workers=2)) == expected


class Jitter:
    def __call__(self, x, y, *, rng):
        return jitter(x, y, rng)


class JitterModule(torch.nn.Module):
    def forward(self, x, y, rng):
        return jitter(x, y, rng)


@pytest.mark.parametrize(
    "transform",
    [
        Jitter(),
        Jitter().__call__,
        JitterModule(),
        functools.partial(lambda x, y, rng, strength: jitter(x, y, rng), strength=1),
        functools.wraps(jitter)(lambda *given, **named: jitter(*given, **named)),
        lambda x, y, rng=None: jitter(x, y, rng),
    ],
)
def test_any_kind_of_callable_may_ask(transform):
    assert draws(loader(transform)) == draws(loader())


def test_a_generator_that_the_user_has_bound_is_kept():
    own = [np.random.default_rng(5) for _ in range(3)]
    expected = [float(own[0].random((SIZE, 2), np.float32)[0, 0]) for _ in range(ROWS // SIZE)]
    assert draws(loader(functools.partial(jitter, rng=own[1]))) == expected
    assert draws(loader(lambda x, y, rng=own[2]: jitter(x, y, rng))) == expected
