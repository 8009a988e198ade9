"""Batches as TensorFlow tensors, and a loader as a tf.data.Dataset."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from nextbatch.frameworks.handover import Batches, refuse_resumed
from nextbatch.schema import Array


def converter(device: Any) -> Callable[[Array], Any]:
    return partial(_tensor, device)


def _tensor(device: Any, array: Array) -> Any:
    if device is None:
        return tf.convert_to_tensor(array)
    with tf.device(device):
        return tf.identity(array)


def dataset_of(loader: Batches) -> Any:
    def epoch() -> Iterator[Any]:
        refuse_resumed(loader)
        number = loader.epoch
        loader.epoch = number + 1
        with closing(loader.stream(number)) as batches:
            yield from map(_element, batches)

    refuse_resumed(loader)
    signature = tf.nest.map_structure(
        lambda array: tf.TensorSpec((None, *np.shape(array)[1:]), np.asarray(array).dtype),
        _element(loader.batch(loader.epoch, 0)),
    )
    dataset = tf.data.Dataset.from_generator(epoch, output_signature=signature)
    return dataset.apply(tf.data.experimental.assert_cardinality(len(loader)))


def _element(batch: tuple[Any, Any]) -> Any:
    x, y = batch
    if y is not None:
        return x, y
    # Keras would take a bare tuple of inputs for (x, y).
    return (x,) if isinstance(x, tuple) else x
