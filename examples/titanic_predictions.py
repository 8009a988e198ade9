"""From a made-up, Titanic-like train.csv and test.csv to predictions beside their passengers' ids."""

import csv
import tempfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import SGDClassifier

import nextbatch


def write_csv(path, columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def made_up_passengers(ids, ports, rng):
    """Columns of numbers and text with empty cells, and each passenger's outcome."""
    count = len(ids)
    deck, sex, age = (
        rng.integers(1, 4, count),
        rng.choice(["female", "male"], count),
        rng.integers(1, 75, count),
    )
    luck = 3 + 4 * (sex == "female") - 1.7 * deck - 0.06 * age + rng.normal(size=count)
    columns = {
        "PassengerId": ids,
        "Pclass": deck,
        "Sex": sex,
        "Age": np.where(rng.random(count) < 0.2, "", age.astype(str)),
        "Ticket": [f"PC {number}, berth {number % 40}" for number in rng.integers(10_000, 99_999, count)],
        "Fare": (rng.lognormal(4, 0.4, count) / deck).round(2),
        "Embarked": rng.choice([*ports, ""], count),
    }
    return columns, np.where(luck > 0, "survived", "died")


with tempfile.TemporaryDirectory() as temporary:
    folder, rng = Path(temporary), np.random.default_rng(0)
    ids = rng.permutation(1300) + 1
    known, outcomes = made_up_passengers(ids[:900], "CS", rng)
    write_csv(folder / "train.csv", known | {"Outcome": outcomes})
    # The test file has no labels, and a port that the training file lacks.
    unknown, withheld_outcomes = made_up_passengers(ids[900:], "CQS", rng)
    write_csv(folder / "test.csv", unknown)

    data = nextbatch.load(
        folder / "train.csv",
        label="Outcome",
        drop=["PassengerId", "Ticket"],
        scale="standard",
        missing="mean",
        one_hot=["Pclass", "Sex", "Embarked"],
    )
    train, validation = data.split(0.8, 0.2)  # means and spreads come from train alone
    train.recipe.save(folder / "recipe.json")
    print(train, end="\n\n")

    model = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.02, random_state=0)
    batches = train.batches(64, seed=0)
    for _ in range(10):
        for x, y in batches:
            model.partial_fit(x, y, classes=range(len(train.classes)))
    accuracy = model.score(*validation[:])
    print(f"validation accuracy {accuracy:.3f}", end="\n\n")

    # From here on, the model and recipe.json are all that is needed. like= keeps the file's order.
    test = nextbatch.load(folder / "test.csv", like=folder / "recipe.json")
    probabilities = np.concatenate([model.predict_proba(x) for x, _ in test.batches(128)])
    predictions = {"PassengerId": test.column("PassengerId"), "Outcome": test.recipe.decode(probabilities)}
    write_csv(folder / "predictions.csv", predictions)

    lines = (folder / "predictions.csv").read_text().splitlines()
    print(*lines[:6], f"... {len(test)} predictions in all", sep="\n")
