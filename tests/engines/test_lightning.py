import pytest
import torch
from fitting_helpers import assert_fresh_epochs, run_example
from lightning.pytorch.callbacks import Callback, ModelCheckpoint
from lightning_helpers import OTHER_ROWS, SIZE, TRAINING_ROWS, Recorder, new_trainer, numbered

from nextbatch import DataError

IN_ORDER = list(range(OTHER_ROWS))
FORMS = {
    "loader": lambda loader: loader,
    "to_torch": lambda loader: loader.to_torch(),
    "DataLoader": lambda loader: loader.to_torch(num_workers=2, multiprocessing_context="fork"),
}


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


def training(**options):
    return numbered(TRAINING_ROWS).batches(SIZE, to="torch", **options)


def in_order(labelled=True):
    return numbered(OTHER_ROWS, labelled).batches(SIZE, shuffle=False, to="torch")


def passes(rows, name):
    return [rows[f"{name} {epoch}"] for epoch in range(3)]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_fit_validate_test_and_predict_get_each_row_once(form):
    model, trainer = Recorder(), new_trainer()
    trainer.fit(model, form(training()), form(in_order()))
    assert model.rows["sanity"] == IN_ORDER[: 2 * SIZE]
    assert_fresh_epochs(passes(model.rows, "train"), TRAINING_ROWS)
    assert passes(model.rows, "validate") == [IN_ORDER] * 3

    model.rows.clear()
    trainer.validate(model, form(in_order()), verbose=False)
    trainer.test(model, form(in_order()), verbose=False)
    predictions = trainer.predict(model, form(in_order(labelled=False)))
    assert list(model.rows.values()) == [IN_ORDER] * 3
    assert torch.cat(predictions)[:, 0].tolist() == IN_ORDER


@pytest.mark.parametrize("form", [lambda loader: loader, lambda loader: loader.to_torch(num_workers=1)])
def test_predicting_on_a_loader_that_is_shuffled_by_default_is_refused(form):
    loader = numbered(OTHER_ROWS).batches(4, to="torch")
    with pytest.raises(DataError, match=r"(?s)Lightning's predictions.*shuffle=False"):
        new_trainer().predict(Recorder(), form(loader))


def test_one_loader_may_train_and_validate():
    model, loader = Recorder(), training()
    new_trainer().fit(model, loader, loader)
    assert_fresh_epochs(passes(model.rows, "train"), TRAINING_ROWS)
    assert_fresh_epochs(passes(model.rows, "validate"), TRAINING_ROWS)


def test_an_iterator_from_before_fit_repeats_no_epoch():
    model, loader = Recorder(), training()
    left_behind = iter(loader)
    next(left_behind)
    new_trainer().fit(model, loader)
    assert_fresh_epochs(passes(model.rows, "train"), TRAINING_ROWS)


class Peeking(Callback):
    def __init__(self, loader):
        self.loader = loader

    def on_train_batch_start(self, *_):
        next(iter(self.loader))


@pytest.mark.parametrize(
    "saving",
    [{"every_n_train_steps": 4}, {"save_on_train_epoch_end": False}, {"save_on_train_epoch_end": True}],
    ids=["by step", "after validation", "after the epoch"],
)
@pytest.mark.parametrize("validate_every", [1.0, 5])
def test_every_checkpoint_of_a_validated_run_goes_on_with_the_remaining_rows(
    saving, validate_every, tmp_path
):
    def trained_rows(model):
        return [row for epoch in range(3) for row in model.rows.get(f"train {epoch}", [])]

    unbroken, loader = Recorder(), training(seed=0)
    callbacks = [Peeking(loader), ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **saving)]
    new_trainer(callbacks, val_check_interval=validate_every).fit(unbroken, loader, in_order())
    assert len(trained_rows(unbroken)) == 3 * TRAINING_ROWS
    checkpoints = list(tmp_path.iterdir())
    assert len(checkpoints) >= 3
    for path in checkpoints:
        epochs, steps = divmod(int(path.stem.removeprefix("step=")), len(loader))
        resumed = Recorder()
        trainer = new_trainer(val_check_interval=validate_every)
        trainer.fit(resumed, training(seed=0), in_order(), ckpt_path=path)
        assert trained_rows(resumed) == trained_rows(unbroken)[epochs * TRAINING_ROWS + steps * SIZE :], path


def test_shard_true_on_one_process_is_refused_with_a_fix():
    with pytest.raises(DataError, match="in a single process, shard=False"):
        new_trainer().fit(Recorder(), training(seed=0, shard=True))
    model = Recorder()
    new_trainer().fit(model, training(seed=0, shard=False))
    assert_fresh_epochs(passes(model.rows, "train"), TRAINING_ROWS)


@pytest.fixture(scope="module")
def two_ranks(outcomes_of):
    return outcomes_of("lightning_job.py")


def of_both(ranks):
    """The rows of each pass, over both ranks."""
    return {name: ranks[0][name] + ranks[1][name] for name in ranks[0]}


@pytest.mark.parametrize("scenario", ["fit", "made in the job", "to_torch", "workers"])
def test_two_ranks_share_each_epoch(two_ranks, scenario):
    assert_fresh_epochs(passes(of_both(two_ranks[scenario]), "train"), TRAINING_ROWS)


def test_two_ranks_share_validation_and_its_sanity_check(two_ranks):
    rows = of_both(two_ranks["fit"])
    assert sorted(rows["sanity"]) == IN_ORDER[: 2 * 2 * SIZE]
    assert list(map(sorted, passes(rows, "validate"))) == [IN_ORDER] * 3


@pytest.mark.parametrize("scenario", ["validate", "test", "predict"])
def test_two_ranks_share_an_evaluation(two_ranks, scenario):
    assert list(map(sorted, of_both(two_ranks[scenario]).values())) == [IN_ORDER]


def test_two_ranks_resume_in_mid_epoch(two_ranks):
    for unbroken, resumed in zip(two_ranks["fit"], two_ranks["resume"], strict=True):
        # Step 8 is the second of epoch 1.
        assert resumed == {"train 1": unbroken["train 1"][2 * SIZE :], "train 2": unbroken["train 2"]}


@pytest.mark.parametrize("scenario", ["undecided before the job", "undecided in the job"])
def test_a_shuffled_loader_must_say_whether_ranks_share_it(two_ranks, scenario):
    for refusal in two_ranks[scenario]:
        assert "shard=True, seed=0" in refusal["fix"]
        assert "shard=False" in refusal["fix"]


def test_each_rank_may_have_all_rows(two_ranks):
    for rows in two_ranks["all rows"]:
        assert_fresh_epochs(passes(rows, "train"), TRAINING_ROWS)
    assert two_ranks["predict all"] == [{"predict": IN_ORDER}] * 2


def test_lightnings_ranks_know_that_they_share_the_machine(two_ranks):
    assert two_ranks["local ranks"] == [2, 2]
