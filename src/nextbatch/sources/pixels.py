"""One picture's pixels, through Pillow: upright, in 8 bits, and with the size and channels asked for."""

import io
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np

from nextbatch.core.errors import DataError, Fix
from nextbatch.core.trees import Array

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by the number of channels
_GREY_MODES = ("1", "L", "LA", "La", "I", "F")
_ORIENTATION = 0x0112  # the EXIF tag
# For each of its values, the member of Pillow's Transpose that puts the picture upright.
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_ON_ITS_SIDE = (5, 6, 7, 8)
_MOST_IN_12_BITS, _MOST_IN_16_BITS = 4095, 65535
_AS_IT_IS = "read the files yourself: load(paths, y, read=lambda path: np.asarray(PIL.Image.open(path)))"


class PictureShape(NamedTuple):
    """None is as the pictures have it."""

    size: tuple[int, int] | None = None  # height and width
    channels: int | None = None
    channel_axis: int | None = 2  # None for grey pictures that have only two axes

    @classmethod
    def of(cls, shape: Sequence[int] | None) -> "PictureShape":
        """From `shape=`. One that gives no height and width only rearranges the values."""
        if shape is None or len(shape) < 2:
            return cls()
        if len(shape) == 2:
            return cls(_size(*shape), 1, None)
        if len(shape) == 3 and (shape[2] in _MODES or shape[2] == -1):
            return cls(_size(*shape[:2]), None if shape[2] == -1 else shape[2])
        if len(shape) == 3 and shape[0] in _MODES:
            return cls(_size(*shape[1:]), shape[0], 0)
        raise DataError.of(
            f"shape={tuple(shape)} is not that of a picture, which has 1 to 4 channels",
            fix=Fix("give the height, the width and the channels: ", {"shape": (96, 96, 3)}),
        )

    @property
    def axis_of_channels(self) -> int:
        """A picture with two axes has one channel, on an axis after its last."""
        return 2 if self.channel_axis is None else self.channel_axis

    @property
    def axes(self) -> tuple[int, ...]:
        assert self.size is not None
        assert self.channels is not None
        if self.channel_axis is None:
            return self.size
        return (self.channels, *self.size) if self.channel_axis == 0 else (*self.size, self.channels)


def _size(height: int, width: int) -> tuple[int, int] | None:
    return (height, width) if min(height, width) > 0 else None


def sizes_differ(shape: PictureShape) -> Fix:
    return Fix("give them all one height and width, such as ", {"shape": (96, 96, shape.channels)})


def is_grey(image: Any) -> bool:
    return bool(image.mode in _GREY_MODES or image.mode.startswith("I;16"))


def refuse_unused_upper_bits(brightest: Iterable[int | None], where: str) -> None:
    """Cameras and scanners store 10 or 12 bits in 16, whose upper 8 are then nearly all zeros."""
    highest = 0
    for value in brightest:
        if value is None or value > _MOST_IN_12_BITS:
            return
        highest = max(highest, value)
    if highest:
        raise DataError.of(
            f"the pictures have 16 bits, but their values reach only {highest:,} of {_MOST_IN_16_BITS:,}, "
            "so in 8 bits they would be black",
            where=where,
            fix=_AS_IT_IS,
        )


def brightest_of_16_bits(image: Any) -> int | None:
    """None for a picture of another depth."""
    if not image.mode.startswith("I"):
        return None
    _refuse_unsuitable(image)
    return int(np.asarray(image).max())


def pixels_of(image: Any, shape: PictureShape) -> Array:
    """From a picture that Pillow has opened, and perhaps not yet decoded."""
    from PIL import Image

    mode = _MODES[shape.channels or (1 if is_grey(image) else 3)]
    if shape.size is not None:
        # A JPEG file can be decoded at a half, a quarter or an eighth of its size, in far less time.
        side = max(shape.size)
        image.draft(mode, (side, side))
    _refuse_unsuitable(image)
    image.load()
    orientation = image.getexif().get(_ORIENTATION)  # only now, since loading a TIFF file turns it
    image = _converted(image, mode)
    if shape.size is not None:
        height, width = shape.size
        stored_size = (height, width) if orientation in _ON_ITS_SIDE else (width, height)
        if image.size != stored_size:
            image = image.resize(stored_size, Image.Resampling.BILINEAR)
    if orientation in _TURNS:
        image = image.transpose(Image.Transpose[_TURNS[orientation]])
    pixels = np.asarray(image)
    if shape.channel_axis is None:
        return pixels
    pixels = pixels.reshape(image.height, image.width, -1)
    return pixels.transpose(2, 0, 1) if shape.channel_axis == 0 else pixels


def as_own_image(given: Any) -> Any:
    """From an open file, or from the user's own image, which `pixels_of` would otherwise shrink."""
    from PIL import Image

    if isinstance(given, io.IOBase):
        return Image.open(cast(BinaryIO, given))
    is_unread_jpeg = given.format in ("JPEG", "MPO") and given.tile and given.fp and not given.tell()
    return Image.open(given.fp) if is_unread_jpeg else given


def resized_mask(image: Any, size: tuple[int, int]) -> Any:
    """Blending neighbours would give classes that it does not have."""
    from PIL import Image, ImageOps

    _refuse_unsuitable(image)
    return ImageOps.exif_transpose(image).resize(size[::-1], Image.Resampling.NEAREST)


def as_labels(image: Any) -> Any:
    """A mask or a depth map holds numbers, which a palette only colours. A colour picture stays one."""
    from PIL import ImageOps

    if len(image.getbands()) > 1:
        return image
    _refuse_unsuitable(image)
    values = np.asarray(ImageOps.exif_transpose(image))[..., None]
    return np.where(values, 1, 0).astype(np.uint8) if image.mode == "1" else values


def _refuse_unsuitable(image: Any) -> None:
    from PIL import Image

    most_pixels = Image.MAX_IMAGE_PIXELS
    if most_pixels is not None and image.width * image.height > most_pixels:
        raise too_large(f"{image.height:,} x {image.width:,} pixels")
    if image.format == "TIFF" and image.is_animated:
        raise DataError.of(f"it holds {image.n_frames} pictures, and a row is one", fix=_AS_IT_IS)


def too_large(size: str) -> DataError:
    return DataError.of(
        f"it claims {size}, so it may be a decompression bomb, made to fill the memory",
        fix="remove it; or, if you trust it, first set PIL.Image.MAX_IMAGE_PIXELS = None",
    )


def _converted(image: Any, mode: str) -> Any:
    if image.mode == mode:
        return image
    if image.mode == "F" or image.mode.startswith("I"):
        image = _in_8_bits(image)
    if "transparency" in image.info:  # a palette's, or one colour that stands for it
        image = image.convert("RGBA")
    if image.mode in ("LA", "RGBA") and not mode.endswith("A"):
        image = _with_drawing_visible(image)
    return image.convert(mode)


def _in_8_bits(image: Any) -> Any:
    """Pillow itself would make every value above 255 white."""
    from PIL import Image

    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > _MOST_IN_16_BITS:
        raise DataError.of(f"its pixels are {values.dtype} values, which 8 bits cannot hold", fix=_AS_IT_IS)
    return Image.fromarray((values >> 8).astype(np.uint8))


def _with_drawing_visible(image: Any) -> Any:
    """A drawing in one ink on a clear ground has its shape in alpha alone, so it is put on a plain ground."""
    from PIL import Image

    *colours, (least_alpha, most_alpha) = image.getextrema()
    if least_alpha == most_alpha or any(low < high for low, high in colours):
        return image
    is_light = all(low > 127 for low, _ in colours)
    ground = Image.new("RGBA", image.size, "black" if is_light else "white")
    return Image.alpha_composite(ground, image.convert("RGBA"))
