"""Lightning takes a loader as it is, saves its position in each checkpoint, and resumes in mid-epoch."""

import tempfile
from collections import defaultdict

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

import nextbatch

ROWS, FEATURES, EPOCHS, BATCH, SAVE_EVERY = 1_000, 4, 3, 32, 45


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(FEATURES, 1)
        self.rows_seen = defaultdict(list)

    def training_step(self, batch):
        x, y = batch
        self.rows_seen[self.current_epoch] += x["id"].tolist()
        return nn.functional.mse_loss(self.layer(x["inputs"])[:, 0], y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.02, momentum=0.5)


def fit(callbacks=None, resume_from=None):
    """Start from nothing, as a new process would."""
    inputs = np.random.default_rng(0).normal(size=(ROWS, FEATURES)).astype(np.float32)
    data = nextbatch.load({"inputs": inputs, "id": np.arange(ROWS)}, inputs.sum(axis=1))
    torch.manual_seed(0)
    model = Regression()
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        callbacks=callbacks,
        enable_checkpointing=bool(callbacks),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, data.batches(BATCH, seed=0, to="torch"), ckpt_path=resume_from)
    return model


with tempfile.TemporaryDirectory() as folder:
    by_step = ModelCheckpoint(folder, "{step}", every_n_train_steps=SAVE_EVERY, save_top_k=-1)
    by_epoch = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    unbroken = fit([by_step, by_epoch])
    resumed = {name: fit(resume_from=f"{folder}/{name}.ckpt") for name in (f"step={SAVE_EVERY}", "epoch=0")}

for name, model in resumed.items():
    rows = {epoch: len(seen) for epoch, seen in model.rows_seen.items()}
    same = torch.equal(model.layer.weight, unbroken.layer.weight)
    print(f"resumed from {name}: rows by epoch {rows}; same weights as the unbroken run: {same}")
