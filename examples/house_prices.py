"""A skewed regression with embeddings, cross-validated, and served from one record in its own units."""

import csv
import tempfile
from pathlib import Path

import numpy as np
import torch

import nextbatch


def write_made_up_houses(path, count=3000):
    """A few districts have most houses, some cells are empty, and some houses have not been sold."""
    rng = np.random.default_rng(0)
    area, year = rng.lognormal(4.7, 0.5, count).round(), rng.integers(1900, 2020, count)
    district, kind = rng.zipf(1.6, count), rng.integers(0, 3, count)
    worth = 7 + np.log(area) + (year - 1960) / 200 + 0.3 * np.sin(district) + 0.2 * kind
    price = np.exp(worth + rng.normal(0, 0.08, count)).round().astype(int)
    columns = {
        "area": area,
        "year": np.where(rng.random(count) < 0.1, "", year.astype(str)),
        "district": [f"D{number}" for number in district],
        "kind": np.array(["flat", "terrace", "villa"])[kind],
        "price": np.where(rng.random(count) < 0.03, "", price.astype(str)),
    }
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


class PriceModel(torch.nn.Module):
    def __init__(self, cardinalities):
        super().__init__()
        self.embeddings = torch.nn.ModuleList(torch.nn.Embedding(size, 4) for size in cardinalities)
        width = 2 + 4 * len(self.embeddings)
        self.layers = torch.nn.Sequential(torch.nn.Linear(width, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))

    def forward(self, x):
        codes = x["codes"].long()
        vectors = [embedding(codes[:, place]) for place, embedding in enumerate(self.embeddings)]
        return self.layers(torch.cat([x["numbers"], *vectors], dim=1))


def trained(train):
    model, loss = PriceModel(train.cardinalities.values()), torch.nn.MSELoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    batches = train.batches(64, seed=0, model=model, loss=loss, to="torch")
    for _ in range(8):
        for x, y in batches:
            optimizer.zero_grad()
            loss(model(x), y).backward()
            optimizer.step()
    return model


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    write_made_up_houses(folder / "houses.csv")
    torch.manual_seed(0)
    data = nextbatch.load(
        folder / "houses.csv",
        label="price",
        features={"numbers": ["area", "year"], "codes": ["district", "kind"]},
        missing={"x": "median", "price": "drop"},
        scale={"area": ["log1p", "standard"], "year": "robust"},
        scale_label=["log1p", "standard"],
        min_count=5,  # rarer districts teach the model what to do with a new one
    )

    errors = []
    for train, validation in data.folds(3):  # each fold has its own medians, spreads and categories
        x, _ = validation.arrays(to="torch")
        prices = train.recipe.decode(trained(train)(x))
        errors.append(np.log1p(prices) - np.log1p(validation.column("price")))
    rmsle = np.sqrt(np.mean(np.concatenate(errors) ** 2))
    print(f"cross-validated RMSLE {rmsle:.3f}")

    model = trained(data)
    data.recipe.save(folder / "recipe.json")

    # A server needs only the model and recipe.json.
    recipe = nextbatch.Recipe.load(folder / "recipe.json")
    x = recipe.transform({"area": 120, "year": None, "district": "a new one", "kind": "villa"})
    (estimate,) = recipe.decode(model({name: torch.from_numpy(array) for name, array in x.items()}))
    print(f"a villa of 120 square metres: {estimate:,.0f}")
