"""The datasets of Hugging Face, all made in memory."""

import datasets
import numpy as np
import pandas
import pytest
from PIL import Image
from support import same_batch

from nextbatch import DataError, load

ROWS = 60
COLUMNS = {
    "size": [None if row % 7 == 0 else row / 2 for row in range(ROWS)],
    "rooms": [None if row == 33 else row % 5 for row in range(ROWS)],
    "town": [["Bonn", "Graz", "Bern"][row % 3] for row in range(ROWS)],
    "label": [row % 2 for row in range(ROWS)],
}


@pytest.fixture
def houses():
    return datasets.Dataset.from_dict(COLUMNS).cast_column("label", datasets.ClassLabel(names=["no", "yes"]))


@pytest.mark.parametrize("form", [None, "numpy", "torch", "pandas", "arrow"])
def test_plain_columns_are_a_table(houses, form):
    options = {"label": "label", "missing": "mean", "one_hot": True}
    same_batch(
        load(houses.with_format(form), **options).arrays(),
        load(pandas.DataFrame(COLUMNS), **options).arrays(),
    )


def test_chosen_rows_and_columns_count(houses):
    some = houses.select([5, 3, 8]).with_format("numpy", columns=["size", "label"])
    x, y = load(some, label="label").arrays()
    assert (x.tolist(), y.tolist()) == ([[2.5], [1.5], [4]], [1, 1, 0])


def test_a_transform_runs_in_each_epoch(houses):
    rng = np.random.default_rng(0)
    noisy = houses.with_transform(lambda rows: {"x": rng.random(len(rows["label"])), "label": rows["label"]})
    data = load(noisy, label="label", threads=1)
    assert (data.arrays()[0] != data.arrays()[0]).all()


def test_beyond_memory_its_rows_come_on_demand_and_match_the_table():
    numbers = datasets.Dataset.from_dict(
        {"a": np.arange(99_000) / 4, "b": range(99_000), "label": [0, 1] * 49_500}
    )
    small = numbers.select(range(50)).flatten_indices()
    large, table = load(numbers, label="label", memory="1MB", scale=4), load(small, label="label", scale=4)
    assert "on demand" in repr(large)
    assert "on demand" not in repr(table)
    same_batch(large[:50], table.arrays())
    same_batch(load(small, like=large).arrays(), table.arrays())
    same_batch(load(numbers, like=table, memory="1MB")[:50], table.arrays())


def test_tokens_are_padded():
    tokens = datasets.Dataset.from_dict(
        {"text": ["a b", "c"], "input_ids": [[7, 8], [9]], "attention_mask": [[1, 1], [1]], "label": [1, 0]}
    )
    with pytest.raises(DataError, match=r"drop=\['text'\].*dataset.to_parquet"):
        load(tokens, label="label", pad=0)
    x, y = load(tokens, label="label", drop="text", pad=0).arrays()
    assert (x["input_ids"].tolist(), x["attention_mask"].tolist()) == ([[7, 8], [9, 0]], [[1, 1], [1, 0]])
    assert y.tolist() == [1, 0]


def test_pictures_are_resized():
    pictures = [Image.new("RGB", (20 + row, 20), (row, 0, 9)) for row in range(4)]
    data = load(
        datasets.Dataset.from_dict({"image": pictures, "label": [0, 1] * 2}), label="label", shape=(5, 5, 3)
    )
    assert data.arrays()[0][:, 2, 2].tolist() == [[row, 0, 9] for row in range(4)]
