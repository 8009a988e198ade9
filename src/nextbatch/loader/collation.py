"""Settles the form of a loader's batches before the first, and cuts each chunk into such `(x, y)` pairs."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Self

import numpy as np

from nextbatch import frameworks
from nextbatch.contract import DataSignature, Fit, raise_problems, raise_warnings
from nextbatch.core.errors import DataError, shown
from nextbatch.core.trees import Array, leaves, map_tree, rebuild
from nextbatch.features.encoder import Encoder
from nextbatch.loader.batch_options import Batch, OutputOptions, Transform
from nextbatch.loader.densifying import Densifier
from nextbatch.loader.devices import DevicePrefetcher
from nextbatch.loader.fitting import signature_of
from nextbatch.loader.padding import Padder, fit_and_pad
from nextbatch.loader.prefetch import Prefetcher
from nextbatch.loader.transform_calls import as_batch, refuse_function_of_x
from nextbatch.loader.transforms import ResultFit

_STACK = 64  # batches that are converted at once; always as many, since JAX compiles for each number
_SMALL_BATCH = 128 << 10  # bytes; for more, the copy that unstacking makes costs as much as it spares


@dataclass(frozen=True, eq=False)
class Collator:
    encoder: Encoder  # the Dataset's own, which `host` may have a variant of
    host: Prefetcher
    prefetcher: Prefetcher | DevicePrefetcher
    fit: Fit
    convert: Callable[[Any], Any] | None  # from one NumPy array to the framework's tensor
    casts: dict[int, Callable[[Any], Any]]  # by position, for the tensors whose dtype NumPy lacks
    result_fit: ResultFit | None  # for what a transform returns, if there is a model
    unstack: Callable[[Any], Sequence[Any]] | None = None  # as `convert`, for a stack of batches
    expander: Padder | Densifier | None = None  # if chunks hold references to ragged or sparse rows

    @classmethod
    def of(
        cls, encoder: Encoder, options: OutputOptions, *, size: int | None, short_batch: bool, sharded: bool
    ) -> Self:
        """Fit the data to the model, dtype and framework, or raise one error with every reason why not."""
        convert = frameworks.converter(options.to, options.device)
        if size is not None:
            frameworks.refuse_size(options.to, options.device, size)
        if options.transform is not None:
            refuse_function_of_x(options.transform)
        encoder.refuse_label_among_features()
        delivering = encoder.with_one_hot_labels if _is_asked(options.one_hot) else encoder
        data = signature_of(delivering, size, short_batch)
        fitted, padder = fit_and_pad(delivering, data, options)
        fit = fitted.fit
        raise_problems(fit.report, has_model=options.has_model)
        raise_warnings(fit.report)
        if options.one_hot:
            _refuse_undone_one_hot(data, fit)
        # A transform and padding work on NumPy batches, which then have to be moved one by one.
        moves_chunks = options.transform is None and padder is None
        device = frameworks.accelerator(options.to, options.device) if moves_chunks else None
        densifier = None if device else Densifier.of(delivering, fit, size)
        if densifier is not None:
            delivering = densifier.encoder_of_chunks
        expander, fit_of_chunks = padder or densifier, fit
        if expander is not None:  # they hold references, and are adapted only once they are batches
            fit_of_chunks = replace(fit, dtypes=expander.dtypes_of_chunks, adapt=None, row_bytes=0)
        host = Prefetcher(delivering, fit_of_chunks)
        casts = {position: frameworks.bfloat16_caster(options.to) for position in fitted.bfloat16}
        if device:
            return cls(encoder, host, DevicePrefetcher(host, device, sharded), fit, None, casts, None)
        unstack = frameworks.unstacker(options.to, options.device)
        return cls(encoder, host, host, fit, convert, casts, fitted.result_fit, unstack, expander)

    @cached_property
    def reads(self) -> Hashable:
        """Equal for collators that can cut their batches from the same chunks."""
        if self.fit.adapt is None and self.prefetcher is self.host and self.expander is None:
            return self.host.encoder, *map(str, self.fit.dtypes)
        return self.prefetcher

    @property
    def is_weighted(self) -> bool:
        return self.encoder.weights is not None

    @property
    def varies_in_length(self) -> bool:
        """Whether each batch is padded to its own longest row."""
        return isinstance(self.expander, Padder) and self.expander.lengths is None

    def as_numpy(self) -> "Collator":
        return replace(self, prefetcher=self.host, convert=None, casts={})

    def batches(
        self, arrays: list[Any], size: int, full: int, odd_sizes: Sequence[int], transform: Transform | None
    ) -> Iterator[Batch]:
        """`full` batches of `size` rows and then the odd ones, which share no row.

        Only built-in iterators take part, so that no Python code runs for a plain batch.
        """
        if self.expander is not None:
            references = zip(*(self.host.cut(array, size, full, odd_sizes) for array in arrays), strict=True)
            return (self._batch_of(batch, transform) for batch in self.expander.each(references))
        cut = self.prefetcher.cut if transform is not None else self._tensors
        views = [cut(array, size, full, odd_sizes) for array in arrays]
        if transform is None:
            for position, cast in self.casts.items():
                views[position] = map(cast, views[position])
        batches: Iterator[Batch]
        if self._is_nested:
            batches = map(self._arranged, zip(*views, strict=True))
        elif self.fit.y is None:
            batches = zip(views[0], repeat(None), *views[1:], strict=False)
        else:
            batches = zip(*views, strict=False)
        if transform is None:
            return batches
        # In a generator, a StopIteration from the transform is an error rather than the end of the chunk.
        return (self._converted(transform(*batch)) for batch in batches)

    def batch(self, arrays: list[Any], transform: Transform | None) -> Batch:
        """Some rows of a chunk as one batch."""
        if self.prefetcher is not self.host:
            arrays = [next(self.prefetcher.cut(array, len(array), 1, ())) for array in arrays]
        else:
            arrays = [self.host.detached(array) for array in arrays]
        return self._batch_of(self._expanded(arrays), transform)

    def whole(self) -> Batch:
        """All samples in order as one batch."""
        return self._batch_of(self._expanded(self.prefetcher.whole()), None)

    def examples(self, arrays: list[Array], transform: Transform | None) -> list[Batch]:
        """Some rows as a batch; and if batches differ in length, also as a longer one."""
        if not isinstance(self.expander, Padder) or not self.varies_in_length:
            return [self.batch(arrays, transform)]
        return [self._batch_of(padder(arrays), transform) for padder in self.expander.at_two_lengths()]

    def _expanded(self, arrays: list[Array]) -> list[Array]:
        return arrays if self.expander is None else self.expander(arrays)

    def _tensors(self, rows: Any, size: int, full: int, odd_sizes: Sequence[int]) -> Iterator[Any]:
        """As the prefetcher's `cut`, but converted."""
        if self.convert is None:
            return self.prefetcher.cut(rows, size, full, odd_sizes)
        if self.unstack is None or full < _STACK or rows[:size].nbytes > _SMALL_BATCH:
            return map(self.convert, self.host.cut(rows, size, full, odd_sizes))
        stacked = full - full % _STACK
        stacks = rows[: stacked * size].reshape(-1, _STACK, size, *rows.shape[1:])
        rest = self._tensors(rows[stacked * size :], size, full - stacked, odd_sizes)
        return chain(chain.from_iterable(map(self.unstack, stacks)), rest)

    def _batch_of(self, arrays: list[Any], transform: Transform | None) -> Batch:
        if transform is None and self.convert is not None:
            arrays = [self.convert(array) for array in arrays]
        if transform is None:
            arrays = self._cast(arrays)
        if self._is_nested:
            batch = self._arranged(arrays)
        else:
            batch = (arrays[0], None, *arrays[1:]) if self.fit.y is None else tuple(arrays)
        return batch if transform is None else self._converted(transform(*batch))

    @cached_property
    def _is_nested(self) -> bool:
        return isinstance(self.fit.x, dict | tuple) or isinstance(self.fit.y, dict | tuple)

    def _arranged(self, arrays: Sequence[Any]) -> Batch:
        in_order = iter(arrays)
        return rebuild(self.fit.x, in_order), rebuild(self.fit.y, in_order), *in_order

    def _converted(self, batch: Batch) -> Batch:
        """What a transform returned, handed over."""
        x, y, *weights = as_batch(batch, self.is_weighted)
        if self.result_fit is not None:
            x, y = self.result_fit(x, y)
        if self.convert is None:
            return x, y, *weights
        weights = [map_tree(self.convert, weight) for weight in weights]
        if not self.casts:
            return map_tree(self.convert, x), map_tree(self.convert, y), *weights
        tensors = iter(self._cast([self.convert(array) for array in leaves(x) + leaves(y)]))
        return rebuild(x, tensors), rebuild(y, tensors), *weights

    def _cast(self, tensors: list[Any]) -> list[Any]:
        if not self.casts:
            return tensors
        return [self.casts[at](tensor) if at in self.casts else tensor for at, tensor in enumerate(tensors)]


def _is_asked(one_hot: Any) -> bool:
    if not isinstance(one_hot, bool | np.bool_):
        raise DataError.of(
            f"one_hot={shown(one_hot)} is neither True nor False; here it is for the labels",
            fix="batches(..., one_hot=True); in load, one_hot= encodes features, and classes= fixes the "
            "number of classes",
        )
    return bool(one_hot)


def _refuse_undone_one_hot(data: DataSignature, fit: Fit) -> None:
    _, step = fit.steps[-1]
    if math.prod(step.shape) < math.prod(leaves(data.y)[0].shape):
        cause = "one_hot=True would have no effect, since the model's loss takes one number a row"
        raise DataError.of(cause, fix="leave it out, or use a loss such as 'categorical_crossentropy'")
