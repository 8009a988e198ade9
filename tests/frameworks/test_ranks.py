import os

import pytest

from nextbatch import DataError
from nextbatch.frameworks import current_rank


@pytest.fixture
def launch(monkeypatch):
    for name in list(os.environ):
        if any(word in name for word in ("RANK", "WORLD_SIZE", "SLURM", "PMI_")):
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
    ["", "SLURM_PROCID=0 SLURM_NTASKS=8", "NODE_RANK=1 LOCAL_RANK=1 WORLD_SIZE=8", "RANK=a WORLD_SIZE=2"],
)
def test_a_rank_is_never_guessed(launch, variables):
    launch(variables)
    with pytest.raises(DataError, match=r"shard=\(rank, world_size\)"):
        current_rank()
