import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextbatch import DataError
from nextbatch.order.balance import Balance
from nextbatch.order.permutation import Permutation, derive
from nextbatch.order.shuffle import LANES, Mixing, Order
from nextbatch.order.steps import Steps

seeded = settings(derandomize=True, deadline=None)


@pytest.mark.parametrize("count", [1, 2, 3, 100, 2**14, 2**14 + 1, 2**16, 2**17 - 1, 300_007])
def test_a_permutation_has_every_number_once(count):
    assert np.array_equal(np.sort(Permutation(count, 5)(np.arange(count))), np.arange(count))


def test_a_permutation_of_a_trillion_needs_no_table():
    drawn = Permutation(10**12, 1)(np.arange(10_000))
    assert len(set(drawn.tolist())) == 10_000
    assert abs(drawn.mean() / 10**12 - 0.5) < 0.02


@pytest.mark.parametrize("count", [10, 20_000])
def test_every_row_is_as_likely_at_a_position_and_neighbours_are_unrelated(count):
    pairs = np.array([Permutation(count, derive(seed))(np.array([0, 1])) for seed in range(3000)])
    cells = np.bincount(pairs[:, 0] * 5 // count * 5 + pairs[:, 1] * 5 // count, minlength=25).reshape(5, 5)
    size = count / 5
    expected = 3000 * size * (size - np.eye(5)) / (count * (count - 1))
    assert ((cells - expected) ** 2 / expected).sum() < 52  # chi-squared, 24 degrees, p = 0.001


def test_orders_never_change_since_stored_states_depend_on_them():
    assert derive(0, 0) != derive(0, 1) != derive(1, 0)
    assert Order(10, derive(0, 0), None)(np.arange(10)).tolist() == [9, 2, 5, 3, 7, 1, 8, 4, 6, 0]
    assert Order(10**6, derive(0, 0), None)(np.arange(4)).tolist() == [217001, 667359, 167095, 962425]
    assert Mixing.choose(10**8, 11, 10**9) == Mixing(rounds=350, pools=38)
    assert Order(10**6, derive(0, 0), Mixing(12, 3))(np.array([0, 1, 768, 999_999])).tolist() == [
        943128,
        162616,
        943150,
        990672,
    ]


@seeded
@given(st.integers(4 * LANES, 60_000), st.integers(1, 4), st.integers(1, 4), st.integers(0, 9))
def test_blocks_give_every_row_once(count, rounds, pools, seed):
    order = Order(count, derive(seed), Mixing(rounds, min(pools, rounds)))
    assert np.array_equal(np.sort(order(np.arange(count))), np.arange(count))


@seeded
@given(st.integers(1, 200), st.integers(1, 9), st.integers(1, 6), st.booleans(), st.booleans())
def test_ranks_take_equal_steps_and_every_position_once(count, size, world, drop_last, in_turn):
    def ranks():
        return [Steps(0, count, size, (rank, world), drop_last, 1) for rank in range(world)]

    if not drop_last and (count < world or (size == 1 and count % world)):
        with pytest.raises(DataError, match="drop_last=True"):
            ranks()
        return
    taken = []
    for steps in ranks():
        assert steps.count == (count // (size * world) if drop_last else -(-count // (size * world)))
        for step in range(steps.count):
            positions = steps.positions(range(step, step + 1), in_turn)
            assert 1 <= len(positions) == steps.rows(step) <= size
            taken += positions.tolist()
    assert sorted(taken) == list(range(count - count % (size * world) * drop_last))


@seeded
@given(st.lists(st.integers(1, 300), min_size=1, max_size=5), st.integers(0, 9))
def test_balance_spreads_a_class_evenly_over_its_rows(sizes, key):
    sizes = np.array(sizes)
    drawn = Balance(sizes, np.ones(len(sizes)), key)(np.arange(sizes.sum()))
    per_class = np.split(np.bincount(drawn, minlength=sizes.sum()), sizes.cumsum()[:-1])
    assert np.ptp([counts.sum() for counts in per_class]) <= 1
    assert all(np.ptp(counts) <= 1 for counts in per_class)
