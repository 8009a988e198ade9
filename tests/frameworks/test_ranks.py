import os
import pickle
from contextlib import contextmanager
from itertools import islice

import numpy as np
import pytest
from fitting_helpers import numbered_rows
from support import ids
from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore

import nextbatch
from nextbatch import DataError
from nextbatch.frameworks import current_rank, local_ranks


@pytest.fixture
def launch(monkeypatch):
    for name in list(os.environ):
        if any(word in name for word in ("RANK", "WORLD_SIZE", "SLURM", "PMI_", "MASTER_")):
            monkeypatch.delenv(name)

    def launch(variables):
        for assignment in variables.split():
            monkeypatch.setenv(*assignment.split("="))

    return launch


@pytest.mark.parametrize(
    "variables",
    [
        "RANK=5 LOCAL_RANK=1 WORLD_SIZE=8",
        "RANK=5 WORLD_SIZE=8 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2",
        "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8",
        "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8",
        "NODE_RANK=0 LOCAL_RANK=5 WORLD_SIZE=8",
        "NODE_RANK=1 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 WORLD_SIZE=8",
    ],
)
def test_the_launcher_names_the_rank(launch, variables):
    launch(variables)
    assert current_rank() == (5, 8)


@pytest.mark.parametrize(
    "variables",
    [
        "",
        "SLURM_PROCID=0 SLURM_NTASKS=8",
        "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=40000",
        "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=8 SLURM_STEP_ID=4294967290",
        "NODE_RANK=1 LOCAL_RANK=1 WORLD_SIZE=8",
        "RANK=a WORLD_SIZE=2",
    ],
)
def test_a_rank_is_never_guessed(launch, variables):
    launch(variables)
    with pytest.raises(DataError, match=r"shard=\(rank, world_size\)"):
        current_rank()


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [
        ("", 1),
        ("LOCAL_RANK=0 LOCAL_WORLD_SIZE=4 WORLD_SIZE=8", 4),
        ("SLURM_PROCID=0 SLURM_NTASKS_PER_NODE=16", 1),  # a batch script
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=16 SLURM_NTASKS_PER_NODE=16 SLURM_PTY_PORT=40000", 1),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=16 SLURM_NTASKS_PER_NODE=8", 8),
        (
            "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=11 SLURM_STEP_TASKS_PER_NODE=4(x2),3",
            4,
        ),
        ("LOCAL_RANK=3 NODE_RANK=0 WORLD_SIZE=8 MASTER_ADDR=127.0.0.1", 8),  # Lightning
        ("LOCAL_RANK=3 WORLD_SIZE=8 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_TASKS_PER_NODE=1", 8),
    ],
)
def test_the_launcher_tells_how_many_ranks_share_the_machine(launch, variables, ranks):
    launch(variables)
    assert local_ranks() == ranks


@contextmanager
def job(rank, world):
    """A process group of torch's in which only this rank exists."""
    distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=world)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def share(rank, world, **options):
    return ids(numbered_rows().batches(4, seed=0, shard=(rank, world), **options))


@pytest.mark.parametrize("variables", ["", "RANK=0 WORLD_SIZE=2", "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1"])
def test_the_running_job_settles_the_rank_of_an_earlier_loader(launch, variables):
    launch(variables)
    loader = numbered_rows().batches(4, seed=0, shard=True, epoch=2)
    assert "of 4, shuffled with seed 0, at epoch 2" in repr(loader)
    with job(2, 3):
        assert (len(loader), ids(loader)) == (5, share(2, 3, epoch=2))
    assert ids(loader) == share(2, 3, epoch=3)


def test_a_loader_without_a_rank_is_refused_until_there_is_one(launch):
    loader = numbered_rows().batches(4, seed=0, shard=True)
    for use in (len, ids):
        with pytest.raises(DataError, match="found no rank"):
            use(loader)
    with job(1, 2):
        assert ids(loader) == share(1, 2)


@pytest.mark.parametrize(("steps", "drop_last"), [(3, False), (11, True)])
def test_a_state_may_be_restored_before_the_job_starts(launch, steps, drop_last):
    saving = numbered_rows().batches(4, seed=0)
    list(islice(saving, steps))
    early, known = (
        numbered_rows().batches(4, seed=0, shard=shard, drop_last=drop_last) for shard in (True, (1, 2))
    )
    for loader in (early, known):
        loader.load_state_dict(saving.state_dict())
    with job(1, 2):
        assert (ids(early), early.epoch) == (ids(known), known.epoch)


def test_a_pickled_dataset_takes_its_rank_to_a_worker(launch):
    dataset, undecided = (
        numbered_rows().batches(4, seed=0, shard=shard).to_torch() for shard in (True, None)
    )
    unstarted = pickle.dumps(dataset)
    with job(1, 2):
        pickled = pickle.dumps(dataset)
        assert ids(pickle.loads(unstarted)) == share(1, 2)
        with pytest.raises(DataError, match="shard=False"):
            pickle.dumps(undecided)
    assert ids(pickle.loads(pickled)) == share(1, 2)


def test_a_model_with_a_fixed_batch_size_needs_drop_last_while_the_rank_is_unknown(launch):
    data, model = numbered_rows(12), nextbatch.Spec((4, 1))
    with pytest.raises(nextbatch.ShapeError, match="drop_last=True"):
        data.batches(4, seed=0, shard=True, model=model)
    loader = data.batches(4, seed=0, shard=True, model=model, drop_last=True)
    with job(0, 2):
        assert [len(x) for x, _ in loader] == [4]


def test_only_shuffled_rows_in_a_running_job_of_several_need_shard(launch):
    everything = list(range(50))
    launch("RANK=0 WORLD_SIZE=2")
    assert sorted(ids(numbered_rows().batches(4))) == everything
    with job(0, 1):
        assert sorted(ids(numbered_rows().batches(4))) == everything
    with job(0, 2):
        assert ids(numbered_rows().batches(4, shuffle=False)) == everything
        assert ids([numbered_rows().next_batch(50, shuffle=False)]) == everything
        data = numbered_rows()
        for call in (data.batches, data.next_batch):
            with pytest.raises(DataError, match="one of 2 in a running job"):
                call(50)
        assert sorted(ids([data.next_batch(50, shard=False)])) == everything


def test_an_unsharded_state_goes_on_in_a_job_under_shard_false(launch):
    data, resumed = numbered_rows(), numbered_rows()
    data.next_batch(7)
    resumed.load_state_dict(data.state_dict())
    with job(1, 2):
        with pytest.raises(DataError, match="shard=False"):
            resumed.next_batch(7)
        assert np.array_equal(resumed.next_batch(7, shard=False)[0], data.next_batch(7)[0])
