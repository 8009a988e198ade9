"""Lightning on two processes, started by its own launcher. It runs this script again for the second."""

import os

import outcomes
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import DDPStrategy
from lightning_helpers import OTHER_ROWS, SIZE, TRAINING_ROWS, Recorder, new_trainer, numbered
from torch import distributed

from nextbatch.frameworks import local_ranks

RANK = int(os.environ.get("LOCAL_RANK", "0"))
# As a shell from `srun --pty bash` has them, and a RANK that some other program has exported.
os.environ.update(SLURM_PROCID="0", SLURM_STEP_NUM_TASKS="1", SLURM_PTY_PORT="1", RANK="0")
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="1")  # unused, but Lightning would bind a free one


class MeetingInAFile(DDPStrategy):
    def setup_distributed(self):
        if not distributed.is_initialized():
            distributed.init_process_group("gloo", outcomes.STORE, rank=RANK, world_size=2)
        super().setup_distributed()


def two_ranks(*callbacks):
    return new_trainer(callbacks, devices=2, strategy=MeetingInAFile(process_group_backend="gloo"))


def training():
    return numbered(TRAINING_ROWS).batches(SIZE, seed=0, shard=True, to="torch")


def in_order(labelled=True, **options):
    return numbered(OTHER_ROWS, labelled).batches(SIZE, shuffle=False, to="torch", **options)


def rows_of(method, *loaders, callbacks=(), **options):
    model = Recorder()
    getattr(two_ranks(*callbacks), method)(model, *loaders, **options)
    return model.rows


# All of these are made before there is a job.
early, early_validation, early_resumed = training(), in_order(shard=True), training()
early_for_workers = training().to_torch(num_workers=2, multiprocessing_context="fork")
undecided = numbered(TRAINING_ROWS).batches(SIZE, to="torch")
saving = ModelCheckpoint(outcomes.NOTES, "{step}", every_n_train_steps=8, save_top_k=-1)

outcomes.run(
    RANK,
    {
        "fit": lambda: rows_of("fit", early, early_validation, callbacks=[saving]),
        "resume": lambda: rows_of("fit", early_resumed, ckpt_path=outcomes.NOTES / "step=8.ckpt"),
        "made in the job": lambda: rows_of("fit", training()),
        "to_torch": lambda: rows_of("fit", training().to_torch()),
        "workers": lambda: rows_of("fit", early_for_workers),
        "validate": lambda: rows_of("validate", in_order(shard=True), verbose=False),
        "test": lambda: rows_of("test", in_order(shard=True), verbose=False),
        "predict": lambda: rows_of("predict", in_order(labelled=False, shard=True)),
        "predict all": lambda: rows_of("predict", in_order(labelled=False)),
        "undecided before the job": lambda: rows_of("fit", undecided),
        "undecided in the job": lambda: numbered(TRAINING_ROWS).batches(SIZE),
        "all rows": lambda: rows_of("fit", numbered(TRAINING_ROWS).batches(SIZE, shard=False, to="torch")),
        "local ranks": local_ranks,
    },
)
distributed.barrier()
outcomes.finish()
