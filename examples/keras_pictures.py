"""A Keras network trains on flat pixel rows with text labels, on any backend."""

import keras
import numpy as np

import nextbatch

rng = np.random.default_rng(0)
names = rng.choice(["left", "right", "top"], size=900)
pictures = rng.integers(100, size=(900, 8, 8), dtype=np.uint8)
pictures[names == "left", :, :2] += 150
pictures[names == "right", :, -2:] += 150
pictures[names == "top", :2] += 150

train, validation = nextbatch.load(pictures.reshape(900, 64), names, scale=255).split(0.8, 0.2)

model = keras.Sequential(
    [
        keras.Input((8, 8, 1)),
        keras.layers.Conv2D(8, 3, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(3, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "categorical_crossentropy", metrics=["accuracy"])

batches = train.batches(32, model=model)
print(batches.report, end="\n\n")  # rows become 8 x 8 x 1 pictures, and names become one-hot rows
model.fit(batches.to_keras(), epochs=3, verbose=0)

_, accuracy = model.evaluate(validation.batches(64, model=model).to_keras(), verbose=0)
print(f"accuracy {accuracy:.3f}")
