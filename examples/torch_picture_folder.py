"""A convolutional network trains from a folder of pictures, with random flips and shifts."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

import nextbatch


def draw(path, kind, rng):
    """Stands in for your own pictures, which differ in size too."""
    width, height = rng.integers(60, 100, 2).tolist()
    picture = Image.new("RGB", (width, height), tuple(rng.integers(0, 100, 3).tolist()))
    left, top = rng.integers(5, 15, 2).tolist()
    box, colour = (left, top, width - 10, height - 10), tuple(rng.integers(150, 256, 3).tolist())
    pen = ImageDraw.Draw(picture)
    {"box": pen.rectangle, "line": pen.line, "ring": pen.ellipse}[kind](box, colour, width=5)
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def augment(x, y, rng):
    """x is (rows, height, width, channels). Numbers from `rng` come again with the seed, and on resuming."""
    mirrored = rng.random(len(x)) < 0.5
    x[mirrored] = x[mirrored, :, ::-1]
    return np.roll(x, rng.integers(-2, 3, size=2), axis=(1, 2)), y


torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 8, 3),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(8, 16, 3),
    nn.ReLU(),
    nn.AdaptiveMaxPool2d(2),
    nn.Flatten(),
    nn.Linear(64, 3),
)
loss, optimizer = nn.CrossEntropyLoss(), torch.optim.Adam(model.parameters(), lr=0.01)
for_model = {"model": model, "loss": loss, "to": "torch"}

with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    for kind in ("box", "line", "ring"):
        for number in range(80):
            draw(Path(folder, "shapes", kind, f"{number}.jpg"), kind, rng)
    draw(Path(folder, "new.jpg"), "ring", rng)

    data = nextbatch.load(Path(folder, "shapes"), shape=(24, 24, 3), scale="standard")
    train, validation = data.split(0.8, 0.2)
    new = nextbatch.load(Path(folder, "new.jpg"), like=train)

batches = train.batches(32, seed=0, transform=augment, **for_model)
print(train, batches.report, sep="\n\n", end="\n\n")  # the channels are moved to the front, as torch has them
for _ in range(8):
    for x, y in batches:
        optimizer.zero_grad()
        loss(model(x), y).backward()
        optimizer.step()

x, y = validation.arrays(**for_model)
accuracy = (model(x).argmax(dim=1) == y).float().mean().item()
x, _ = new.arrays(model=model, to="torch")
(prediction,) = train.recipe.decode(model(x))
print(f"accuracy {accuracy:.3f}; new.jpg is a {prediction}")
