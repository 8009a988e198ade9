"""Cuts chunks into the `(x, y)` pairs that the caller gets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, pairwise, repeat
from typing import Any, TypeAlias

from nextbatch.contract import Fit
from nextbatch.core.errors import DataError
from nextbatch.core.trees import map_tree, rebuild
from nextbatch.loader.devices import DeviceFeed
from nextbatch.loader.prefetch import Feed

Batch: TypeAlias = tuple[Any, Any]
Transform: TypeAlias = Callable[[Any, Any], Batch]


@dataclass(frozen=True, eq=False)
class Delivery:
    host: Feed
    feed: Feed | DeviceFeed
    fit: Fit
    convert: Callable[[Any], Any] | None

    def as_numpy(self) -> "Delivery":
        return Delivery(self.host, self.host, self.fit, None)

    def batches(
        self, arrays: list[Any], size: int, full: int, odd_sizes: Sequence[int], transform: Transform | None
    ) -> Iterator[Batch]:
        """`full` batches of `size` rows and then the odd ones, all as views that share no row."""
        cut = full * size
        tail = list(pairwise(accumulate(odd_sizes, initial=cut)))
        views = [
            chain(
                array[:cut].reshape(full, size, *array.shape[1:]), [array[start:stop] for start, stop in tail]
            )
            for array in arrays
        ]
        if transform is None and self.convert is not None:
            views = [map(self.convert, view) for view in views]  # type: ignore[misc]
        if self._nested:
            batches: Iterator[Batch] = map(self._arranged, zip(*views, strict=True))
        else:
            batches = zip(views[0], repeat(None) if self.fit.y is None else views[1], strict=False)
        # In a generator, a StopIteration from the transform is an error rather than the end of the chunk.
        return batches if transform is None else (self._converted(transform(*batch)) for batch in batches)

    def pair(self, arrays: list[Any], transform: Transform | None) -> Batch:
        """One batch."""
        if transform is None and self.convert is not None:
            arrays = [self.convert(array) for array in arrays]
        batch = (
            self._arranged(arrays) if self._nested else (arrays[0], arrays[1] if len(arrays) > 1 else None)
        )
        return batch if transform is None else self._converted(transform(*batch))

    @cached_property
    def _nested(self) -> bool:
        return isinstance(self.fit.x, dict | tuple) or isinstance(self.fit.y, dict | tuple)

    def _converted(self, batch: Batch) -> Batch:
        """What a transform returned, handed over."""
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            found = f"transform= must return the pair (x, y), but it returned {type(batch).__name__}"
            raise DataError.of(found, fix="transform=lambda x, y: (x, y)")
        if self.convert is None:
            return batch[0], batch[1]
        return map_tree(self.convert, batch[0]), map_tree(self.convert, batch[1])

    def _arranged(self, arrays: Sequence[Any]) -> Batch:
        in_order = iter(arrays)
        return rebuild(self.fit.x, in_order), rebuild(self.fit.y, in_order)
