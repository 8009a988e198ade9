"""A state of release 0.1.0 is refused where a file's lines are now read otherwise, with a step that works."""

import json
from pathlib import Path

import pytest

import nextbatch
from nextbatch import DataError

# For each kind of file: its text, a state after one batch, and the x of the batches that followed.
STORED = Path(__file__).parents[2] / "stored"
PINNED = json.loads((STORED / "rows-1.json").read_text()) | json.loads((STORED / "titles-1.json").read_text())


@pytest.mark.parametrize("kind", PINNED)
def test_the_step_lets_a_state_go_on_with_its_old_batches(write, kind):
    pinned = PINNED[kind]
    path = write(pinned["text"])
    with pytest.raises(DataError) as refusal:
        nextbatch.load(path).batches(2, seed=7).load_state_dict(pinned["state"])
    loader = nextbatch.load(path, **refusal.value.fix.options[0]).batches(2, seed=7)
    loader.load_state_dict(pinned["state"])
    assert [x.tolist() for x, _ in loader] == pinned["batches"]


def test_a_recipe_that_has_a_title_as_a_name_still_finds_its_columns(write):
    pinned = PINNED["padded title above rows"]
    data = nextbatch.load(write(pinned["text"]), like=write(json.dumps(pinned["recipe"]), "recipe.json"))
    assert data.features == ["Readings", "Unnamed: 1", "Unnamed: 2"]
    assert data[:][0].tolist() == pinned["x"]
