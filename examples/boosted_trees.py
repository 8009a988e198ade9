"""XGBoost and LightGBM train on a CSV file with text and empty cells, which they read a batch at a time."""

import csv
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import xgboost

import nextbatch

ROWS, BATCH, TREES = 5_000, 1_000, 30


def write_made_up_loans(path):
    """A loan fails if it is large for the income, and sooner if it is for a boat."""
    rng = np.random.default_rng(0)
    income, amount = rng.integers(20, 120, ROWS), rng.integers(1, 100, ROWS)
    purpose = rng.choice(["boat", "car", "house"], ROWS)
    columns = {
        "income": np.where(rng.random(ROWS) < 0.05, "", income.astype(str)),
        "amount": amount,
        "purpose": purpose,
        "outcome": np.where(amount > income * np.where(purpose == "boat", 0.4, 0.9), "failed", "repaid"),
    }
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


class Batches(xgboost.DataIter):
    """XGBoost goes through these several times, and each pass must give the same batches."""

    def __init__(self, data):
        super().__init__()
        self.loader = data.batches(BATCH, shuffle=False)
        self.types = ["c" if name in data.categories else "q" for name in data.features]
        self.reset()

    def reset(self):
        self.batches = iter(self.loader)

    def next(self, input_data):
        batch = next(self.batches, None)
        if batch is not None:
            input_data(data=batch[0], label=batch[1], feature_types=self.types)
        return batch is not None


class Rows(lightgbm.Sequence):
    """LightGBM asks for x by row number: first for single rows, as float64, and then for slices."""

    def __init__(self, data):
        self.data = data

    def __len__(self):
        return len(self.data)

    def __getitem__(self, rows):
        return self.data[rows][0].astype(np.float64)


def train_xgboost(train):
    matrix = xgboost.QuantileDMatrix(Batches(train), enable_categorical=True)
    return xgboost.train({"objective": "binary:logistic"}, matrix, TREES)


def train_lightgbm(train):
    # The labels are given apart from x, so they must be in the rows' own order.
    labels = np.concatenate([y for _, y in train.batches(BATCH, shuffle=False)])
    codes = [train.features.index(name) for name in train.categories]
    rows = lightgbm.Dataset(Rows(train), labels, categorical_feature=codes)
    return lightgbm.train({"objective": "binary", "verbose": -1}, rows, TREES)


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "loans.csv")
    write_made_up_loans(path)
    train, validation = nextbatch.load(path, label="outcome").split(
        0.8, 0.2
    )  # trees need no scale= or missing=

    x, _ = validation.arrays()
    probabilities = {
        "XGBoost": train_xgboost(train).inplace_predict(x),
        "LightGBM": train_lightgbm(train).predict(x),
    }
    accuracies = {
        name: np.mean(train.recipe.decode(scores) == validation.column("outcome"))
        for name, scores in probabilities.items()
    }
    for name, accuracy in accuracies.items():
        print(f"{name}: accuracy {accuracy:.3f}")
