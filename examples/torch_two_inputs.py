"""A torch model with dense features and an embedding trains from one table."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import nextbatch


class Buyer(nn.Module):
    def __init__(self, cities):
        super().__init__()
        self.city = nn.Embedding(cities, 4)
        self.head = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, dense, ids):
        return self.head(torch.cat([dense, self.city(ids[:, 0])], dim=1))


def write_table(path):
    rng, lines = np.random.default_rng(0), ["age,income,city,bought"]
    for _ in range(1000):
        age, income, city = (
            rng.integers(18, 80),
            rng.integers(10_000, 200_000),
            rng.choice(["Lima", "Oslo", "Pune"]),
        )
        lines.append(f"{age},{income},{city},{'yes' if (income > 100_000) != (city == 'Oslo') else 'no'}")
    path.write_text("\n".join(lines))


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "buyers.csv")
    write_table(path)
    features = {"dense": ["age", "income"], "ids": ["city"]}
    data = nextbatch.load(path, label="bought", features=features, scale="standard")
    train, validation = data.split(0.8, 0.2)

    model, loss = Buyer(len(data.categories["city"])), nn.BCEWithLogitsLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    batches = train.batches(32, model=model, loss=loss, to="torch")
    print(batches.report, end="\n\n")  # int64 ids, and labels as a float column

    for _ in range(10):
        for x, y in batches:
            optimizer.zero_grad()
            loss(model(**x), y).backward()
            optimizer.step()

    model.eval()
    x, y = validation.next_batch(len(validation), model=model, loss=loss, to="torch")
    accuracy = ((model(**x) > 0) == y).float().mean().item()
    print(f"accuracy {accuracy:.3f}")
