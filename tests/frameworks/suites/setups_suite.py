"""Runs the table in tests/setups/: `model=` harms no valid set-up, and names the mistakes."""

import re

import numpy as np
import pytest
from setups import jax_setups, keras_setups, torch_setups

from nextbatch import NextbatchError, NextbatchWarning

# The mistakes that nextbatch is known not to name, such as "torch-labels_from_one".
NOT_NAMED = []

# Each of these modules has a `table`, and `built`, `our_batch` and `train` to run its entries.
FRAMEWORKS = {"torch": torch_setups, "keras": keras_setups, "jax": jax_setups}
VALID = {
    f"{prefix}-{name}": (framework, build)
    for prefix, framework in FRAMEWORKS.items()
    for name, build in framework.table.valid_setups.items()
}
MISTAKES = {
    f"{prefix}-{name}": (framework, mistake)
    for prefix, framework in FRAMEWORKS.items()
    for name, mistake in framework.table.mistakes.items()
}


def test_the_table_is_large_and_nine_in_ten_mistakes_are_named():
    assert len(VALID) >= 80
    assert len(MISTAKES) >= 50
    assert set(NOT_NAMED) <= set(MISTAKES)
    assert len(NOT_NAMED) <= len(MISTAKES) / 10


@pytest.mark.parametrize("name", VALID)
def test_a_valid_setup_trains_as_on_a_batch_made_by_hand(name):
    framework, build = VALID[name]
    setup = framework.built(build)
    by_hand = framework.train(setup, *setup.batch_by_hand())
    assert np.isfinite(by_hand.loss), "the entry itself does not train"
    assert np.isfinite(by_hand.after).all(), "the entry itself does not train"
    assert (by_hand.after != by_hand.before).any(), "the entry itself does not train"

    # Built anew from the same seed, so any change to the weights or the random state shows too.
    # A NextbatchWarning is an error in these tests, so a false alarm fails as a refusal does.
    setup = framework.built(build)
    ours = framework.train(setup, *framework.our_batch(setup))
    assert ours.loss == pytest.approx(by_hand.loss, rel=1e-5)
    np.testing.assert_allclose(ours.after, by_hand.after, rtol=1e-4, atol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")  # the frameworks' own
@pytest.mark.parametrize("name", MISTAKES)
def test_without_nextbatch_a_mistake_raises_or_trains_on(name):
    framework, mistake = MISTAKES[name]
    setup = framework.built(mistake.build)
    x, y = setup.batch_by_hand()
    if mistake.raises:
        with pytest.raises(Exception, match=mistake.raises):
            framework.train(setup, x, y)
    else:
        framework.train(setup, x, y)
        assert mistake.build.__doc__, "an entry that raises nothing must say why it trains wrongly"


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named(name, request):
    if name in NOT_NAMED:
        request.applymarker(pytest.mark.xfail(strict=True, reason="known not to be named"))
    framework, mistake = MISTAKES[name]
    setup = framework.built(mistake.build)
    with pytest.raises((NextbatchError, NextbatchWarning)) as caught:
        framework.our_batch(setup)
    # Not the whole message, whose list of adaptations could hold the words by chance.
    said = f"{caught.value.cause}\n{caught.value.fix}"
    for pattern in mistake.words:
        assert re.search(pattern, said, re.IGNORECASE), f"no {pattern!r} in: {said}"
