"""A Flax network trains on labels that count from 1, which JAX would take without a word."""

import numpy as np
import optax
from flax import nnx

import nextbatch

rng = np.random.default_rng(0)
grades = rng.integers(1, 4, size=960)
points = rng.normal(size=(960, 5)) + 4 * np.eye(5)[grades]

model = nnx.Sequential(nnx.Linear(5, 16, rngs=nnx.Rngs(0)), nnx.relu, nnx.Linear(16, 3, rngs=nnx.Rngs(1)))
optimizer = nnx.Optimizer(model, optax.adam(0.02), wrt=nnx.Param)
loss = optax.softmax_cross_entropy_with_integer_labels


@nnx.jit
def step(model, optimizer, x, y):
    optimizer.update(model, nnx.grad(lambda model: loss(model(x), y).mean())(model))


print(nextbatch.check(points, grades, model=model, loss=loss), end="\n\n")  # the fix is classes="sorted"

data = nextbatch.load(points, grades, classes="sorted")
batches = data.batches(64, model=model, loss=loss, to="jax")
for _ in range(5):
    for x, y in batches:
        step(model, optimizer, x, y)

accuracy = np.mean(np.array(data.classes)[model(points).argmax(axis=1)] == grades)
print(f"accuracy {accuracy:.3f}")
