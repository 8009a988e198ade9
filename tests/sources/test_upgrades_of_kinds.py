"""States of release 0.1.0, which copied datasets and h5py's arrays whole.

Run as a script with that release on the path, this file prints what is pinned in stored/kinds-1.json.
"""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import nextbatch

PINNED = Path(__file__).resolve().parents[1] / "stored" / "kinds-1.json"
X = np.arange(8000).reshape(4000, 2)
BEYOND_MEMORY = {"memory": 1000}


class Rows:
    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row]


def in_hdf5():
    file = h5py.File("in memory", "w", driver="core", backing_store=False)
    return file, file.create_dataset("x", data=X, compression="gzip")


def next_rows(data, state):
    loader = data.batches(4)
    loader.load_state_dict(state)
    return next(iter(loader))[0].tolist()


@pytest.fixture
def chunked():
    file, array = in_hdf5()
    with file:
        yield array


def test_an_h5py_array_that_fits_in_memory_goes_on(chunked):
    pinned = json.loads(PINNED.read_text())["h5py"]
    assert next_rows(nextbatch.load(chunked), pinned["state"]) == pinned["next"]


@pytest.mark.parametrize("name", ["dataset", "h5py beyond memory"])
def test_the_step_that_a_refusal_names_lets_the_state_go_on(name, chunked):
    pinned = json.loads(PINNED.read_text())[name]
    given, options = (Rows(), {}) if name == "dataset" else (chunked, BEYOND_MEMORY)
    with pytest.raises(nextbatch.DataError, match="since this state was saved") as caught:
        next_rows(nextbatch.load(given, **options), pinned["state"])
    step = caught.value.fix.partition(";")[0].removeprefix("pass ").removesuffix(" for each")
    arrays = eval(step, {"np": np, "dataset": given, "x": given})
    assert next_rows(nextbatch.load(arrays, **options), pinned["state"]) == pinned["next"]


def pin(given, **options):
    loader = nextbatch.load(given, **options).batches(4, seed=3)
    batches = iter(loader)
    next(batches)
    return {"state": loader.state_dict(), "next": next(batches)[0].tolist()}


if __name__ == "__main__":
    _, array = in_hdf5()
    cases = {"dataset": pin(Rows()), "h5py": pin(array), "h5py beyond memory": pin(array, **BEYOND_MEMORY)}
    print(json.dumps(cases))
