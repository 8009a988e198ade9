"""A list of Pillow's images that NumPy would misread. It is decoded once, at `load`."""

from dataclasses import replace
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, Fix
from nextbatch.core.options import ReadOptions
from nextbatch.core.schema import Column, Schema
from nextbatch.core.upgrades import Change
from nextbatch.sources.arrays import open_arrays
from nextbatch.sources.library_types import is_image
from nextbatch.sources.pixels import (
    PictureShape,
    as_labels,
    as_own_image,
    is_grey,
    pixels_of,
    resized_mask,
    sizes_differ,
)
from nextbatch.sources.source import Source

_AS_PICTURES = Change("Pillow's images are converted as picture files are", Fix("pass np.array(images)"))


def need_converting(given: Any, options: ReadOptions) -> bool:
    """Images that are alike and hold their own colours are plain arrays, unless `shape=` says otherwise."""
    if not _are_images(given):
        return False
    if options.follows_recipe:
        return "picture" in options.trained
    kinds = {(image.size, image.mode) for image in given}
    return len(kinds) > 1 or given[0].mode == "P" or len(options.shape or ()) > 1


def open_images(images: list[Any], y: Any, options: ReadOptions) -> Source:
    asked = PictureShape.of(options.trained.get("picture", options.shape))
    shape = asked._replace(channels=asked.channels or (1 if all(map(is_grey, images)) else 3))
    rows = [pixels_of(as_own_image(image), shape) for image in images]
    for row, pixels in enumerate(rows):
        if pixels.shape != rows[0].shape:
            cause = f"it has shape {pixels.shape}, but the first picture has {rows[0].shape}"
            raise DataError.of(cause, where=f"row {row}", fix=sizes_differ(shape))
    if shape.size and _are_images(y) and [mask.size for mask in y] == [image.size for image in images]:
        y = np.stack([as_labels(resized_mask(mask, shape.size)) for mask in y])
    source = open_arrays(np.stack(rows), y, options)
    pictures, *labels = source.schema.entries
    assert isinstance(pictures, Column)
    source.schema = Schema([replace(pictures, channel_axis=shape.axis_of_channels), *labels])
    source.name, source.inferred = "a list of pictures", {"picture": list(rows[0].shape)}
    source.changes = [*source.changes, _AS_PICTURES]
    return source


def _are_images(given: Any) -> bool:
    return isinstance(given, list) and bool(given) and all(map(is_image, given))
