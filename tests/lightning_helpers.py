"""A LightningModule that notes the rows of every pass, for the tests on one process and on two."""

import lightning
import numpy as np
import torch

import nextbatch

TRAINING_ROWS, OTHER_ROWS, SIZE = 45, 21, 4


def numbered(rows, labelled=True):
    column = np.arange(rows, dtype=np.float32)[:, None]
    return nextbatch.load(column, column.copy() if labelled else None)


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.rows = {}

    def note(self, name, x):
        self.rows.setdefault(name, []).extend(x[:, 0].int().tolist())

    def training_step(self, batch):
        self.note(f"train {self.current_epoch}", batch[0])
        return self.layer(batch[0]).mean()

    def validation_step(self, batch):
        self.note("sanity" if self.trainer.sanity_checking else f"validate {self.current_epoch}", batch[0])
        self.log("rows", float(len(batch[0])), sync_dist=True)

    def test_step(self, batch):
        self.note("test", batch[0])

    def predict_step(self, batch):
        self.note("predict", batch[0])
        return batch[0]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.001)


def new_trainer(callbacks=(), **options):
    return lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
