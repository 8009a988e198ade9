"""A click model from a folder for each day. It validates on the last days, and weights undo a thinning."""

import csv
import tempfile
from pathlib import Path

import numpy as np
import torch

import nextbatch

SITES, KEPT_SHARE = 30, 0.2


def write_made_up_log(folder, days=10, views=10_000):
    """As in many logs, every click is kept but only a fifth of the other views. Gives the true click rate."""
    rng, rates = np.random.default_rng(0), []
    for day in range(1, days + 1):
        site, seen = rng.integers(0, SITES, views), rng.lognormal(2, 1, views).astype(int)
        chance = 1 / (1 + np.exp(2 + np.sin(site) + 0.5 * np.log1p(seen)))
        clicked = rng.random(views) < chance
        kept = clicked | (rng.random(views) < KEPT_SHARE)
        weight = np.where(clicked, 1, 1 / KEPT_SHARE)
        rows = zip(np.char.add("site", site.astype(str)), seen, weight, clicked.astype(int), strict=True)
        path = folder / f"day=2026-03-{day:02}" / "log.csv"
        path.parent.mkdir()
        with path.open("w", newline="") as file:
            kept_rows = (row for row, is_kept in zip(rows, kept, strict=True) if is_kept)
            csv.writer(file).writerows([("site", "seen", "weight", "clicked"), *kept_rows])
        rates.append(clicked.mean())
    return np.mean(rates)


with tempfile.TemporaryDirectory() as temporary:
    true_rate = write_made_up_log(Path(temporary))
    data = nextbatch.load(
        temporary, label="clicked", weight="weight", drop="day", one_hot=True, scale=["log1p", "standard"]
    )
    train, validation = data.split(0.8, 0.2, time="day")
    print(train)

    torch.manual_seed(0)
    model, loss = torch.nn.Linear(len(train.features), 1), torch.nn.BCEWithLogitsLoss(reduction="none")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    batches = train.batches(512, seed=0, model=model, loss=loss, to="torch")
    for _ in range(10):
        for x, y, weight in batches:
            optimizer.zero_grad()
            (loss(model(x), y).flatten() * weight).mean().backward()
            optimizer.step()

    x, y, weight = validation.arrays(model=model, loss=loss, to="torch")
    predicted_rate = np.average(model(x).sigmoid().detach().flatten(), weights=weight)
    print(f"click rate: {predicted_rate:.2%} predicted, {true_rate:.2%} true, {y.mean():.2%} in the log")
