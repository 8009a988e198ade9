import numpy as np
import pytest
import xgboost

import nextbatch


class Batches(xgboost.DataIter):
    def __init__(self, loader):
        super().__init__()
        self.loader, self.batches = loader, iter(loader)

    def reset(self):
        self.batches = iter(self.loader)

    def next(self, input_data):
        batch = next(self.batches, None)
        if batch is not None:
            input_data(data=batch[0], label=batch[1])
        return batch is not None


def test_a_new_order_for_each_of_its_passes_is_refused():
    data = nextbatch.load(np.arange(40.0).reshape(20, 2), np.arange(20) % 2)
    with pytest.raises(nextbatch.DataError, match="shuffle=False"):
        xgboost.QuantileDMatrix(Batches(data.batches(5)), nthread=1)
    assert xgboost.QuantileDMatrix(Batches(data.batches(5, shuffle=False)), nthread=1).num_row() == 20
    assert len(list(data.batches(5))) == 4
