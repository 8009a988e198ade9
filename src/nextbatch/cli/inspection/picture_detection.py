"""Whether rows are pictures: a layout counts if neighbouring values are alike, both across and down."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextbatch.cli.inspection.column_profile import ColumnProfile
from nextbatch.cli.inspection.label_profile import LabelProfile
from nextbatch.cli.inspection.summaries import channels_last
from nextbatch.core.trees import Array
from nextbatch.features.array_encoder import ArrayEncoder
from nextbatch.features.encoder import Encoder

_JUDGED = 100  # rows that decide the layout
_SHOWN = 24  # of those, on the page
_SHORTEST_SIDE = 8  # that of the smallest usual pictures, scikit-learn's digits
_LONGEST_SIDE_SHOWN = 128  # larger pictures are thinned out, to keep the page small
_CHANNELS = (1, 3, 4)  # grey, colour, and colour with alpha
_ROUGHEST = 0.7  # the difference between neighbours, against that between any two values of a row


@dataclass(frozen=True)
class Pictures:
    shape: tuple[int, ...]  # of a row, as shape= takes it
    pixels: Array  # uint8 (pictures, height, width, channels)
    classes: list[Any]  # of each picture; empty without classes


def find_pictures(encoder: Encoder, columns: ColumnProfile, labels: LabelProfile | None) -> Pictures | None:
    array = encoder.x
    if not isinstance(array, ArrayEncoder) or array.recipe.one_hot:
        return None
    random = np.random.default_rng(0)
    chosen = random.permutation(len(columns.sample))[:_JUDGED]
    shown_rows = columns.sampled_rows[chosen[:_SHOWN]]
    classes = []
    if labels and labels.groups:
        classes = [labels.classes[code] for code in labels.groups.codes_at(shown_rows)]
    column = encoder.samples.schema[array.positions[0]]
    if column.channel_axis is not None:
        (values,) = encoder.samples.read(shown_rows, encoder.samples.schema.entries_at(array.slots))
        pixels = channels_last(column, values)
        if pixels.shape[-1] not in _CHANNELS:  # grey with alpha
            pixels = pixels[..., :1]
        return Pictures(array.recipe.shape, _thinned(pixels), classes)
    slots = columns.rows.schema.slots(array.positions)
    if not (columns.is_number & ~columns.is_summary)[slots].all():
        return None
    rows = np.nan_to_num(columns.sample[np.ix_(chosen, slots)], posinf=0, neginf=0)
    rows /= np.abs(rows).max() or 1
    apart = np.abs(rows - rows[:, random.permutation(rows.shape[1])]).mean()  # any two values of a row
    if apart == 0:
        return None
    roughness = {shape: _roughness(_laid_out(rows, shape)) / apart for shape in _layouts(array.recipe.shape)}
    shape = min(roughness, key=roughness.__getitem__, default=None)
    if shape is None or roughness[shape] > _ROUGHEST:
        return None
    shown = _thinned(_laid_out((rows[:_SHOWN] - rows.min()) / np.ptp(rows), shape))
    return Pictures(shape, np.rint(255 * shown).astype(np.uint8), classes)


def _thinned(pictures: Array) -> Array:
    step = math.ceil(max(pictures.shape[1:]) / _LONGEST_SIDE_SHOWN)
    return pictures[:, ::step, ::step]


def _layouts(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """The shapes, each with a channel axis first or last, in which such a row could be a picture."""
    if len(shape) == 1:
        for channels in (1, 3):
            side = math.isqrt(shape[0] // channels)
            if channels * side * side == shape[0]:
                yield from _layouts((side, side, channels))
                yield from _layouts((channels, side, side))
    elif len(shape) == 2:
        yield from _layouts((*shape, 1))
    elif len(shape) == 3:
        channels, *sides = sorted(shape)
        if channels in _CHANNELS and channels != shape[1] and min(sides) >= _SHORTEST_SIDE:
            yield shape


def _laid_out(rows: Array, shape: tuple[int, ...]) -> Array:
    pictures = rows.reshape(len(rows), *shape)
    return pictures if shape[-1] in _CHANNELS else np.moveaxis(pictures, 1, -1)


def _roughness(pictures: Array) -> float:
    return max(float(np.abs(np.diff(pictures, axis=axis)).mean()) for axis in (1, 2))
