import numpy as np
import pytest


@pytest.fixture(scope="module")
def two_ranks(outcomes_of):
    return outcomes_of("keras_job.py")


@pytest.mark.parametrize(
    ("scenario", "rows"), [("by Keras", 48), ("by Keras in order", 48), ("by shard", 46), ("one model", 45)]
)
def test_the_joint_model_trains_on_each_row_once_an_epoch(two_ranks, scenario, rows):
    for outcome in two_ranks[scenario]:
        assert outcome["visits"] == [[1] * rows, [2] * rows, [3] * rows]
        assert outcome["epoch"] == 3


def test_batches_that_keras_shares_out_are_mixed_anew_for_each_epoch(two_ranks):
    latest = [tuple(batch) for outcome in two_ranks["by Keras"] for batch in outcome["latest"]]
    assert len(set(latest)) == 6


def test_drop_last_leaves_out_less_than_a_step(two_ranks):
    for outcome in two_ranks["by shard with drop_last"]:
        visits = np.diff(outcome["visits"], axis=0, prepend=0)
        assert np.sort(visits).tolist() == [[0] * 5 + [1] * 40] * 3


# Each fix is what one of the scenarios above does.
@pytest.mark.parametrize(
    ("scenario", "fix"),
    [
        ("undecided", "shard=True, seed=0"),
        ("twice", "distribution.auto_shard_dataset = False"),
        ("no seed", "seed=0"),
        ("one model with no seed", "seed=0"),
        ("short batch by Keras", "shard=True), with distribution.auto_shard_dataset = False"),
        ("odd batches by Keras", "shard=True), with distribution.auto_shard_dataset = False"),
        ("odd rows by Keras", "shard=True, drop_last=True), with distribution.auto_shard_dataset = False"),
        ("odd rows by shard", "drop_last=True"),
        ("one model by shard", "shard=(distribution.data_shard_id, distribution.num_data_shards)"),
    ],
)
def test_what_would_lose_rows_or_hang_is_refused_on_both(two_ranks, scenario, fix):
    for refusal in two_ranks[scenario]:
        assert fix in refusal["fix"]
