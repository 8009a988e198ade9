"""A state of release 0.1.0 is refused where a file's lines are now read otherwise, with a step that works."""

import json
from pathlib import Path

import pytest

import nextbatch
from nextbatch import DataError

# For each kind of file: its text, a state after one batch, and the x of the batches that followed.
PINNED = json.loads((Path(__file__).parents[2] / "stored" / "rows-1.json").read_text())


@pytest.mark.parametrize("kind", PINNED)
def test_the_step_lets_a_state_go_on_with_its_old_batches(write, kind):
    pinned = PINNED[kind]
    path = write(pinned["text"])
    with pytest.raises(DataError) as refusal:
        nextbatch.load(path).batches(2, seed=7).load_state_dict(pinned["state"])
    loader = nextbatch.load(path, **refusal.value.fix.options[0]).batches(2, seed=7)
    loader.load_state_dict(pinned["state"])
    assert [x.tolist() for x, _ in loader] == pinned["batches"]
