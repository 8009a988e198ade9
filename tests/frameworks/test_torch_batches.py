import numpy as np
import pytest
import torch
from fitting_helpers import assert_fresh_epochs, numbered_rows, numbers
from torch.utils.data import DataLoader

import nextbatch
from nextbatch import DataError, frameworks


def rows_of(batches):
    rows = []
    for x, y in batches:
        assert torch.equal(x, y)
        rows += x[:, 0].int().tolist()
    return rows


def test_a_tensor_shares_the_batchs_memory():
    array = numbers(4, 3)
    assert frameworks.converter("torch", None)(array).data_ptr() == array.ctypes.data


def test_a_transform_may_give_any_view():
    loader = nextbatch.load(numbers(4, 3)).batches(
        4, shuffle=False, to="torch", device="cpu", transform=lambda x, y: (x[:, ::-1], np.broadcast_to(1, 4))
    )
    ((x, y),) = loader
    assert (x[0].tolist(), y.tolist()) == ([2, 1, 0], [1] * 4)


@pytest.mark.parametrize("options", [{"to": "pytorch"}, {"device": "cpu"}, {"to": "torch", "device": "gpu"}])
def test_a_wrong_destination_is_refused_at_once(options):
    with pytest.raises(DataError, match="Fix"):
        numbered_rows().batches(4, **options)


@pytest.mark.filterwarnings("error", "ignore:This DataLoader will create", "ignore:.*fork")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2, "multiprocessing_context": "fork"},
        {"num_workers": 3, "multiprocessing_context": "fork", "persistent_workers": True},
        {"num_workers": 2, "multiprocessing_context": "spawn"},
        {"num_workers": 2, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
    ids=str,
)
def test_workers_deliver_the_loaders_own_epochs(options):
    batches = DataLoader(numbered_rows().batches(8, seed=1).to_torch(), batch_size=None, **options)
    assert len(batches) == 7
    epochs = []
    for _ in range(2):
        torch.manual_seed(0)
        epochs.append(rows_of(batches))
    assert_fresh_epochs(epochs)
    plain = numbered_rows().batches(8, seed=1, to="torch")
    assert epochs == [rows_of(plain), rows_of(plain)]


def test_epochs_go_on_after_a_break_and_across_ways_of_reading():
    dataset = numbered_rows().batches(8).to_torch()
    two, one = (DataLoader(dataset, batch_size=None, num_workers=count) for count in (2, 1))
    next(iter(two))
    assert_fresh_epochs([rows_of(each) for each in (two, one, two, dataset, two)])


def test_options_give_a_dataloader_that_serves_unlabelled_dicts():
    batches = nextbatch.load({"a": numbers(9, 2)}).batches(4).to_torch(num_workers=1)
    assert [(len(x["a"]), y) for x, y in batches] == [(4, None), (4, None), (1, None)]
    with pytest.raises(DataError, match="batch_size"):
        numbered_rows().batches(4).to_torch(batch_size=4)


def test_workers_are_refused_beside_a_device_that_they_cannot_reach():
    loader = numbered_rows().batches(8, to="torch", device="meta")
    with pytest.raises(DataError, match="leave out num_workers="):
        loader.to_torch(num_workers=2)
    with pytest.raises(DataError, match="leave out num_workers="):
        list(DataLoader(loader.to_torch(), batch_size=None, num_workers=1))
    for batches in (loader.to_torch(), loader.to_torch(num_workers=0)):
        assert [(x.device.type, y.device.type) for x, y in batches] == [("meta", "meta")] * 7
    for device in (None, "cpu"):
        batches = numbered_rows().batches(8, to="torch", device=device).to_torch(num_workers=1)
        assert sorted(rows_of(batches)) == list(range(50))


class OwnLoaders(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield numbered_rows().batches(8).seed


def test_forked_workers_that_make_their_own_loaders_draw_different_seeds():
    np.random.seed(0)
    seeds = DataLoader(OwnLoaders(), batch_size=None, num_workers=2, multiprocessing_context="fork")
    assert len({*seeds, *seeds}) == 4
