"""An epoch in which classes come up by weight rather than by their counts."""

import numpy as np

from nextbatch.core.counting import apportion
from nextbatch.core.trees import Array
from nextbatch.order.permutation import below, derive, noise


class Balance:
    """Maps an epoch's samples to places in the list of all samples sorted by class.

    A class that must fill m places from n rows gives each row m // n times, and the rest from one random
    row in each of m % n equal stretches. Neighbours stay neighbours, so blocks can still be read whole.
    """

    def __init__(self, class_sizes: Array, weights: Array, key: int) -> None:
        classes = np.arange(len(class_sizes))
        quotas = apportion(int(class_sizes.sum()), weights, noise(derive(key, "ties"), classes))
        self._key, self._sizes = derive(key, "stretches"), class_sizes
        self._ends, self._firsts = quotas.cumsum(), class_sizes.cumsum() - class_sizes
        self._stretches = quotas % class_sizes
        self._turns = below(derive(key, "turns"), classes, class_sizes)

    def __call__(self, samples: Array) -> Array:
        classes = self._ends.searchsorted(samples, side="right")
        sizes, stretches = self._sizes[classes], self._stretches[classes]
        # The last places of a class are its stretches; counting back keeps the full copies in step.
        places = samples - self._ends[classes] + stretches
        drawn = np.flatnonzero(places >= 0)
        length = sizes[drawn] / stretches[drawn]
        first = (places[drawn] * length).astype(np.int64)
        stop = np.minimum(((places[drawn] + 1) * length).astype(np.int64), sizes[drawn])
        places[drawn] = first + below(self._key, samples[drawn], np.maximum(stop - first, 1))
        return self._firsts[classes] + (places + self._turns[classes]) % sizes  # type: ignore[no-any-return]
