from itertools import islice

import pytest
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState
from fitting_helpers import assert_fresh_epochs, numbered_rows
from support import ids
from torch.utils.data import DataLoader

import nextbatch
from nextbatch import DataError

EVEN, ODD = 46, 45  # the rows in jobs/accelerate_job.py
FORMS = {
    "loader": lambda loader: loader,
    "to_torch": lambda loader: loader.to_torch(),
    "DataLoader": lambda loader: DataLoader(loader.to_torch(), batch_size=None),
    "workers": lambda loader: loader.to_torch(num_workers=2, multiprocessing_context="fork"),
}


@pytest.fixture
def accelerator():
    yield Accelerator(cpu=True)
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.mark.parametrize("shard", [None, True, False])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_one_process_gets_each_row_once(accelerator, form, shard):
    prepared = accelerator.prepare(form(numbered_rows().batches(8, seed=0, shard=shard, to="torch")))
    assert_fresh_epochs([ids(prepared), ids(prepared)])


def test_one_process_predicts_on_unlabelled_rows(accelerator):
    loader = nextbatch.load(numbered_rows()[:][0]).batches(8, shuffle=False)
    assert ids(accelerator.prepare(FORMS["DataLoader"](loader))) == list(range(50))


def test_a_prepared_dataloader_keeps_to_the_loaders_epochs(accelerator):
    plain, loader = numbered_rows().batches(8, seed=0), numbered_rows().batches(8, seed=0)
    list(plain), list(islice(plain, 2))
    loader.load_state_dict(plain.state_dict())
    dataset = loader.to_torch()
    prepared = accelerator.prepare(DataLoader(dataset, batch_size=None))
    assert ids(prepared) == ids(numbered_rows().batches(8, seed=0, epoch=1))[16:]
    assert dataset.state_dict()["position"] == 50
    assert not hasattr(dataset, "set_epoch")
    running = iter(prepared)
    next(running)
    with pytest.raises(DataError, match="reads ahead"):
        dataset.state_dict()


@pytest.fixture(scope="module")
def two_ranks(outcomes_of):
    return outcomes_of("accelerate_job.py")


def of_both(ranks):
    return [first + second for first, second in zip(*ranks, strict=True)]


@pytest.mark.parametrize(
    ("scenario", "rows"),
    [
        ("loader", ODD),
        ("unlabelled loader", ODD),
        ("to_torch", ODD),
        ("resume", ODD),
        ("DataLoader", EVEN),
        ("DataLoader with workers", EVEN),
        ("next_batch", 48),
    ],
)
def test_two_processes_share_each_epoch(two_ranks, scenario, rows):
    assert_fresh_epochs(of_both(two_ranks[scenario]), rows)


def test_two_processes_share_rows_that_are_in_order(two_ranks):
    assert list(map(sorted, of_both(two_ranks["DataLoader in order"]))) == [list(range(EVEN))] * 2


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        ("sharded DataLoader", "rows would be left out"),
        ("sharded DataLoader with workers", "rows would be left out"),
        ("odd DataLoader", "would repeat rows"),
        ("unlabelled DataLoader", "y is None"),
        ("undispatched DataLoader", "dispatch_batches=False"),
    ],
)
def test_what_accelerate_cannot_share_is_refused_on_both(two_ranks, scenario, cause):
    for refusal in two_ranks[scenario]:
        assert cause in refusal["cause"]
        # The scenarios "loader" and "unlabelled loader" do just this.
        assert "shard=True, seed=0, to='torch', device=accelerator.device" in refusal["fix"]


@pytest.mark.parametrize("form", ["loader", "to_torch", "DataLoader", "next_batch"])
def test_shuffled_rows_are_refused_until_shard_is_given(two_ranks, form):
    for refusal in two_ranks[f"undecided {form}"]:
        assert "one of 2 in a running job" in refusal["cause"]
