import pytest
import torch
from fitting_helpers import assert_fresh_epochs, run_example


@pytest.fixture(scope="module")
def example():
    return run_example("lightning_resume.py")


def test_each_epoch_is_every_row_once_in_a_new_order(example):
    epochs = list(example["unbroken"].rows_seen.values())
    assert len(epochs) == example["EPOCHS"]
    assert_fresh_epochs(epochs, example["ROWS"])


@pytest.mark.parametrize(("checkpoint", "rows_done_of_epoch_1"), [("step=45", 13 * 32), ("epoch=0", 0)])
def test_a_resumed_run_sees_exactly_the_remaining_rows(example, checkpoint, rows_done_of_epoch_1):
    unbroken, resumed = example["unbroken"], example["resumed"][checkpoint]
    assert resumed.rows_seen == {1: unbroken.rows_seen[1][rows_done_of_epoch_1:], 2: unbroken.rows_seen[2]}
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)
