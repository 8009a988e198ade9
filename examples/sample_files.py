"""Writes the made-up files that the manual's examples read, into the current folder. None is overwritten."""

from pathlib import Path

import numpy as np


def passengers(count, rng):
    """Who paid more, or was younger, more often survived. Some ages are unknown."""
    age, fare = rng.integers(1, 70, count), rng.lognormal(3, 0.7, count).round(2)
    return {
        "id": np.arange(count),
        "ticket": [f"T-{number}" for number in rng.permutation(count)],
        "age": np.where(rng.random(count) < 0.1, "", age.astype(str)),
        "fare": fare,
        "port": rng.choice(["C", "Q", "S"], count),
        "survived": (3 * np.log(fare) - age / 20 + rng.normal(size=count) > 8).astype(int),
    }


def digits(rng):
    """Noisy copies of ten random pictures of 28 x 28 pixels."""
    labels = np.arange(500) % 10
    pixels = rng.integers(0, 156, (10, 784))[labels] + rng.integers(0, 100, (500, 784))
    return {"label": labels} | {f"p{number}": column for number, column in enumerate(pixels.T)}


def wide(rng):
    """A row counter, and 6,000 columns of nine-digit integers that depend on four hidden causes."""
    values = 5e8 + 1e7 * (
        rng.normal(size=(6000, 4)) @ rng.normal(size=(4, 200)) + rng.normal(0, 0.2, (6000, 200))
    )
    return {"#": np.arange(200)} | {f"c{number}": column for number, column in enumerate(values.astype(int))}


def houses(rng):
    area = rng.integers(30, 200, 300)
    return {
        "area": area,
        "rooms": np.where(rng.random(300) < 0.1, "", (area // 25).astype(str)),
        "price": (3000 * area * rng.lognormal(0, 0.05, 300)).round(-2).astype(int),
    }


def sales(rng):
    """Three stores over 200 days, each with a weekly rhythm. The newest rows come first."""
    day, store = np.divmod(np.arange(600)[::-1], 3)
    promotion = rng.integers(0, 2, 600)
    return {
        "date": np.datetime64("2024-01-01") + day,
        "store": np.array(["north", "south", "west"])[store],
        "promotion": promotion,
        "sales": (100 + 10 * (day % 7)) * (store + 1) + 5 * promotion + rng.integers(-5, 6, 600),
    }


def write(name, columns):
    if not Path(name).exists():
        rows = zip(*(np.asarray(column).astype(str).tolist() for column in columns.values()), strict=True)
        Path(name).write_text("".join(",".join(row) + "\n" for row in [columns, *rows]))
        print("wrote", name)


rng = np.random.default_rng(0)
everyone = passengers(350, rng)
write("train.csv", {name: column[:300] for name, column in everyone.items()})
write("test.csv", {name: column[300:] for name, column in everyone.items() if name != "survived"})
write("pixels.csv", digits(rng))
write("wide.csv", wide(rng))
write("houses.csv", houses(rng))
write("sales.csv", sales(rng))
write("survey.csv", dict(zip(["age", "people", "hours"], rng.integers(1, 60, (3, 100)), strict=True)))
