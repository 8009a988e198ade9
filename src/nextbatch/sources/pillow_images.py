"""A list of Pillow's images that NumPy would misread. It is decoded once, at `load`."""

from dataclasses import replace
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, Fix, listed
from nextbatch.core.options import ReadOptions
from nextbatch.core.schema import Column, Schema
from nextbatch.core.upgrades import Change
from nextbatch.sources.arrays import open_arrays
from nextbatch.sources.library_types import is_from, is_image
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


def as_list_of_images(given: Any) -> Any:
    """For a tuple or a Series of them. Anything else stays as it is."""
    is_a_column = isinstance(given, tuple) or is_from(given, "pandas", named=("Series",))
    return list(given) if is_a_column and len(given) and all(map(is_image, given)) else given


def modes_of_plain_images(x: Any, options: ReadOptions) -> list[str]:
    """Of the images that NumPy is about to read. It gives a palette's indices, and 1 for a 1-bit white."""
    inputs = x.values() if isinstance(x, dict) else x if isinstance(x, tuple) else [x]
    modes = {image.mode for images in inputs if _are_images(images) for image in images}
    trained = options.trained.get("modes")
    strangers = modes - set(trained) if trained else modes & ({"P", "1"} if options.follows_recipe else {"P"})
    if strangers and not options.first_release:
        cause = f"NumPy would not read pictures of mode {min(strangers)!r} as colours from 0 to 255"
        if trained:
            cause = (
                f"these pictures have mode {min(strangers)!r}, but those of training had {listed(trained)}"
            )
        mode = repr(trained[0]) if trained else "'RGB'"
        raise DataError.of(cause, fix=f"convert each first, such as image.convert({mode})")
    return sorted(modes)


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
