"""Settles the form of a loader's batches before the first, and cuts each chunk into such `(x, y)` pairs."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Self

import numpy as np

from nextbatch import frameworks
from nextbatch.contract import DataSignature, Fit, examine, raise_problems, raise_warnings
from nextbatch.contract.float32_devices import without_float64
from nextbatch.contract.signatures import ModelSignature
from nextbatch.core.errors import DataError, listed, shown
from nextbatch.core.trees import leaves, map_tree, rebuild
from nextbatch.features.encoder import Encoder
from nextbatch.loader.batch_options import Batch, OutputOptions, Transform
from nextbatch.loader.devices import DevicePrefetcher
from nextbatch.loader.prefetch import Prefetcher
from nextbatch.loader.transforms import ResultFit, as_pair, fit_result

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

    @classmethod
    def of(
        cls, encoder: Encoder, options: OutputOptions, *, size: int | None, short_batch: bool, sharded: bool
    ) -> Self:
        """Fit the data to the model, dtype and framework, or raise one error with every reason why not."""
        convert = frameworks.converter(options.to, options.device)
        if size is not None:
            frameworks.refuse_size(options.to, options.device, size)
        _refuse_label_among_features(encoder)
        delivering = encoder.with_one_hot_labels if _is_asked(options.one_hot) else encoder
        data = signature_of(delivering, size, short_batch)
        has_model = options.model is not None or options.loss is not None
        # A transform gets what it would get without a model, and it is its result that is fitted.
        fits_result = has_model and options.transform is not None
        model = None
        if has_model and not fits_result:
            model = frameworks.describe(options.model, options.loss, data)
        narrow = frameworks.narrows(options.to)
        if model is not None:
            _note_sampled(data, model)
        fit = examine(data, model, dtype=options.dtype, narrow=narrow, has_bfloat16=options.to != "numpy")
        if frameworks.lacks_float64(options.to, options.device):
            fit = without_float64(fit, data, options.dtype)
        result_fit, bfloat16 = None, fit.bfloat16
        if fits_result:
            result_fit = fit_result(delivering, data, fit, options)
            fit = replace(fit, report=result_fit.report, min_rows=result_fit.min_rows)
            bfloat16 = result_fit.bfloat16 or bfloat16
        raise_problems(fit.report, has_model=has_model)
        raise_warnings(fit.report)
        host = Prefetcher(delivering, fit)
        if options.one_hot and has_model and options.transform is None:
            _refuse_undone_one_hot(host)
        casts = {position: frameworks.bfloat16_caster(options.to) for position in bfloat16}
        # A transform works on NumPy batches, which then have to be moved one by one.
        if options.transform is None and (device := frameworks.accelerator(options.to, options.device)):
            return cls(encoder, host, DevicePrefetcher(host, device, sharded), fit, None, casts, None)
        unstack = frameworks.unstacker(options.to, options.device)
        return cls(encoder, host, host, fit, convert, casts, result_fit, unstack)

    @cached_property
    def reads(self) -> Hashable:
        """Equal for collators that can cut their batches from the same chunks."""
        if self.fit.adapt is None and self.prefetcher is self.host:
            return self.host.encoder, *map(str, self.fit.dtypes)
        return self.prefetcher

    def as_numpy(self) -> "Collator":
        return replace(self, prefetcher=self.host, convert=None, casts={})

    def batches(
        self, arrays: list[Any], size: int, full: int, odd_sizes: Sequence[int], transform: Transform | None
    ) -> Iterator[Batch]:
        """`full` batches of `size` rows and then the odd ones, which share no row.

        Only built-in iterators take part, so that no Python code runs for a plain batch.
        """
        cut = self.prefetcher.cut if transform is not None else self._tensors
        views = [cut(array, size, full, odd_sizes) for array in arrays]
        if transform is None:
            for position, cast in self.casts.items():
                views[position] = map(cast, views[position])
        batches: Iterator[Batch]
        if self._is_nested:
            batches = map(self._arranged, zip(*views, strict=True))
        else:
            batches = zip(views[0], repeat(None) if self.fit.y is None else views[1], strict=False)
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
        return self._batch_of(arrays, transform)

    def whole(self) -> Batch:
        """All samples in order as one batch."""
        return self._batch_of(self.prefetcher.whole(), None)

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
            x, y = self._arranged(arrays)
        else:
            x, y = arrays[0], None if self.fit.y is None else arrays[1]
        return (x, y) if transform is None else self._converted(transform(x, y))

    @cached_property
    def _is_nested(self) -> bool:
        return isinstance(self.fit.x, dict | tuple) or isinstance(self.fit.y, dict | tuple)

    def _arranged(self, arrays: Sequence[Any]) -> Batch:
        in_order = iter(arrays)
        return rebuild(self.fit.x, in_order), rebuild(self.fit.y, in_order)

    def _converted(self, batch: Batch) -> Batch:
        """What a transform returned, handed over."""
        x, y = as_pair(batch)
        if self.result_fit is not None:
            x, y = self.result_fit(x, y)
        if self.convert is None:
            return x, y
        if not self.casts:
            return map_tree(self.convert, x), map_tree(self.convert, y)
        tensors = iter(self._cast([self.convert(array) for array in leaves(x) + leaves(y)]))
        return rebuild(x, tensors), rebuild(y, tensors)

    def _cast(self, tensors: list[Any]) -> list[Any]:
        if not self.casts:
            return tensors
        return [self.casts[at](tensor) if at in self.casts else tensor for at, tensor in enumerate(tensors)]


def signature_of(encoder: Encoder, size: int | None = None, short_batch: bool = False) -> DataSignature:
    """The data as the checks against a model see it."""
    x, y = encoder.x_fields(for_checks=True), encoder.y_fields(for_checks=True)
    return DataSignature(x, y, len(encoder.samples), encoder.some_samples, size, short_batch)


def _note_sampled(data: DataSignature, model: ModelSignature) -> None:
    for field in leaves(data.x) + leaves(data.y):
        if field.is_sample:
            cause = "your own code gives them, so they were checked on only a few rows"
            model.remarks.unchecked(f"most values of {field.key}", cause)


def _is_asked(one_hot: Any) -> bool:
    if not isinstance(one_hot, bool | np.bool_):
        raise DataError.of(
            f"one_hot={shown(one_hot)} is neither True nor False; here it is for the labels",
            fix="batches(..., one_hot=True); in load, one_hot= encodes features, and classes= fixes the "
            "number of classes",
        )
    return bool(one_hot)


def _refuse_undone_one_hot(host: Prefetcher) -> None:
    *_, labels = host.read(np.arange(1))
    if labels.size < leaves(host.encoder.y)[0].recipe.size:
        cause = "one_hot=True would have no effect, since the model's loss takes one number a row"
        raise DataError.of(cause, fix="leave it out, or use a loss such as 'categorical_crossentropy'")


def _refuse_label_among_features(encoder: Encoder) -> None:
    if not encoder.has_labels or not encoder.samples.label_row_is_in_x:
        return
    schema = encoder.samples.schema
    is_label = np.zeros(len(schema), bool)
    for array in leaves(encoder.y):
        is_label[array.positions] = True
    features = np.concatenate([array.positions for array in leaves(encoder.x)])
    if both := [schema[position].name for position in features[is_label[features]]]:
        raise DataError.of(
            f"{listed(both)} is in both label= and features=, so the model would be given its answer",
            fix="take it out of features=; or, to forecast it from its own past, data.windows(length)",
        )
