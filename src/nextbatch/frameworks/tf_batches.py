"""Batches as TensorFlow tensors, and a loader as a tf.data.Dataset."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
import tensorflow as tf

from nextbatch.core.trees import Array
from nextbatch.frameworks.callers import refuse_default_shuffle
from nextbatch.frameworks.handover import Batches, for_keras, refuse_resumed

_BYTES_A_CALL = 1 << 20


def converter(device: Any) -> Callable[[Array], Any]:
    return partial(_tensor, device)


def to_bfloat16(tensor: Any) -> Any:
    if not tensor.dtype.is_floating:
        return tensor
    with tf.device(tensor.device):
        return tf.cast(tensor, tf.bfloat16)


def _tensor(device: Any, array: Array) -> Any:
    if device is None:
        return tf.convert_to_tensor(array)
    with tf.device(device):
        return tf.identity(array)


def dataset_of(loader: Batches) -> Any:
    def epoch() -> Iterator[Any]:
        refuse_resumed(loader)
        refuse_default_shuffle(loader, maker)
        number = loader.epoch
        loader.epoch = number + 1
        with closing(loader.stream(number)) as batches:
            yield from _stacked(map(_element, batches), together)

    refuse_resumed(loader)
    maker = threading.get_ident()  # tf.data calls `epoch` on a thread of its own
    first, *others = map(_element, loader.examples())
    # Each call into a generator costs tf.data far more than a batch does, so one call brings several.
    together = max(
        1, _BYTES_A_CALL // max(1, sum(np.asarray(array).nbytes for array in tf.nest.flatten(first)))
    )
    signature = tf.nest.map_structure(_spec_of_stack, first, *others)
    dataset = tf.data.Dataset.from_generator(epoch, output_signature=signature).unbatch()
    return dataset.apply(tf.data.experimental.assert_cardinality(len(loader)))


def _spec_of_stack(*examples: Any) -> Any:
    """For several batches like these. An axis in which they differ is free."""
    sizes = zip(*(np.shape(array)[1:] for array in examples), strict=True)
    row = [same[0] if len(set(same)) == 1 else None for same in sizes]
    return tf.TensorSpec((None, None, *row), np.asarray(examples[0]).dtype)


def _stacked(elements: Iterator[Any], together: int) -> Iterator[Any]:
    form = next(elements)
    flat = map(tf.nest.flatten, chain([form], elements))
    for _, alike in groupby(flat, lambda arrays: [np.shape(array) for array in arrays]):
        while group := list(islice(alike, together)):
            stacks = [
                np.stack(same) if len(same) > 1 else np.asarray(same[0])[None]
                for same in zip(*group, strict=True)
            ]
            yield tf.nest.pack_sequence_as(form, stacks)


def _element(batch: tuple[Any, ...]) -> Any:
    parts = for_keras(batch)
    # Keras would take a bare tuple of inputs for (x, y).
    return parts if len(parts) > 1 or isinstance(parts[0], tuple) else parts[0]
