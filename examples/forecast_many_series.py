"""A week of sales is forecast for each of many stores, from a file in no order and with days missing."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import nextbatch

STORES, DAYS, FIRST_DAY = 30, 400, np.datetime64("2024-01-01")
LOOK_BACK, AHEAD = 28, 7

# Each store has its own size and its own busy weekdays. The last week is kept out of the file.
rng = np.random.default_rng(0)
weeks = rng.uniform(50, 500, (STORES, 1)) * rng.uniform(0.6, 1.4, (STORES, 7))
sales = weeks[:, np.arange(DAYS + AHEAD) % 7] * rng.lognormal(0, 0.15, (STORES, DAYS + AHEAD))
lines = [
    f"{FIRST_DAY + day},store {store:02},{sales[store, day]:.0f}"
    for store in range(STORES)
    for day in range(DAYS)
    if not (store % 5 == 0 and 100 <= day < 130)  # closed for a month
]

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "sales.csv")
    path.write_text("\n".join(["date,store,sales", *rng.permutation(lines), ""]))

    scaling = ["log1p", "standard"]
    data = nextbatch.load(path, label="sales", features="sales", scale=scaling, scale_label=scaling)
    windows = data.windows(LOOK_BACK, horizon=range(1, AHEAD + 1), group="store", time="date", freq="1D")
    train, validation = windows.split(0.8, 0.2)
    print(train, end="\n\n")

    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(LOOK_BACK, 64), nn.ReLU(), nn.Linear(64, AHEAD))
    loss, optimizer = nn.MSELoss(), torch.optim.Adam(model.parameters(), lr=0.003)
    batches = train.batches(128, model=model, loss=loss, to="torch", seed=0)
    for _ in range(20):
        for x, y in batches:
            optimizer.zero_grad()
            loss(model(x), y).backward()
            optimizer.step()

    def forecast(part):
        """In units sold, with a row for each window and a column for each day ahead."""
        x, _ = part.arrays(model=model, to="torch")
        with torch.no_grad():
            return train.recipe.decode(model(x))

    # The naive forecast says that next week will be like the last.
    actual = validation.column("sales")
    last_week = train.recipe.inverse(validation.arrays()[0])[:, -AHEAD:, 0]
    error, naive_error = abs(forecast(validation) - actual).mean(), abs(last_week - actual).mean()
    print(f"mean error {error:.1f} units a day, against {naive_error:.1f} for the naive forecast\n")

    latest = validation.last_windows()
    stores, last_days, future = latest.column("store"), latest.column("date"), forecast(latest)
    for store, last_day, week in zip(stores, last_days, future, strict=True):
        print(f"{store}, the week after {last_day.astype('datetime64[D]')}:", week.round().astype(int))
