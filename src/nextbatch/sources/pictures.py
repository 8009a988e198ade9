"""Picture files as a source, in folders or in a zip archive. Each is decoded once, at `load`."""

import io
import math
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xxhash

from nextbatch.core.errors import DataError, listed, plural, shown
from nextbatch.core.extras import extra
from nextbatch.core.options import ReadOptions
from nextbatch.core.schema import Column, Schema
from nextbatch.core.trees import Array
from nextbatch.sources.arrays import ArraySource, open_arrays
from nextbatch.sources.decoding import Decoder, Encoded
from nextbatch.sources.one_column import column_source
from nextbatch.sources.picture_formats import PILLOW_FORMATS, has_picture_suffix
from nextbatch.sources.pixels import (
    PictureShape,
    brightest_of_16_bits,
    is_grey,
    pixels_of,
    refuse_unused_upper_bits,
    sizes_differ,
    too_large,
)
from nextbatch.sources.sample_files import SampleFiles, labels_of, refuse_columns
from nextbatch.sources.source import Source
from nextbatch.storage.archives import zip_members
from nextbatch.storage.listing import Listing, data_files
from nextbatch.storage.local import LocalFile

_MOST_IN_A_JOB = 32  # pictures; so few that the threads share even a small folder evenly
_BYTES_IN_A_JOB = 4 << 20
_MOST_LOOKED_AT = 100  # pictures, to see which of 16 bits are in use
_FILE_COLUMN = Column("file", "unread", 0, dtype=np.dtype(object))


@dataclass(frozen=True)
class _PictureFiles:
    """Where the pictures are, whether on disk or in an archive."""

    files: SampleFiles
    names: Sequence[str]  # for messages, and for `data.column("file")`
    content: Callable[[int], bytes]  # of the file in this row
    key: Callable[[], object]  # with `first`, it stands for all of their content
    others: Sequence[str]  # the files beside them that are no pictures
    first: LocalFile  # the first picture, or the archive; the cache drops the pixels once that is gone


class PictureSource(ArraySource):
    """The pixels and the labels are arrays. The name of each row's file is a column that is left out."""

    def __init__(self, arrays: ArraySource, schema: Schema, names: Sequence[str]) -> None:
        super().__init__(schema, arrays.store.arrays, arrays.roles(ReadOptions()))
        self.options_name_columns = False
        self._names = names

    def where(self, row: int) -> str:
        return self._names[row]

    def watch(self, slots: Array) -> None:
        """Only the labels can be the user's own array."""
        super().watch(slots[slots >= self.schema[0].width])

    def with_column(self, position: int, as_text: bool) -> Source:
        if self.schema[position] != _FILE_COLUMN:
            return self
        return column_source(_FILE_COLUMN.name, self._names, as_text=True)


def open_pictures(listings: Sequence[Listing], others: Sequence[str], y: Any, options: ReadOptions) -> Source:
    files = [file for listing in listings for file in listing.files]

    def content(row: int) -> bytes:
        with files[row].stream() as stream:
            return stream.read()

    def key() -> str:
        stamps = [(file.path, file.stamp.size, file.stamp.mtime, file.stamp.ctime) for file in files]
        return xxhash.xxh3_128_hexdigest(repr(stamps).encode())

    names = [file.name for file in files]
    return _open(_PictureFiles(SampleFiles.of(listings), names, content, key, others, files[0]), y, options)


def open_zipped_pictures(archives: Sequence[LocalFile], y: Any, options: ReadOptions) -> Source:
    file = archives[0]
    if len(archives) > 1:
        cause = "the pictures of several archives cannot be joined"
        raise DataError.of(cause, where=file.name, fix="unpack them into one folder, and load that")
    members = data_files([name for name in zip_members(file) if not name.endswith("/")], file.name)
    paths = list(filter(has_picture_suffix, members))
    others = [member for member in members if not has_picture_suffix(member)]
    template = "zip://{}::" + file.name.replace("{", "{{").replace("}", "}}")
    with file.stream() as stream, zipfile.ZipFile(stream) as archive:
        pictures = _PictureFiles(
            SampleFiles(file.name, paths, True, template),
            [f"{file.name}/{path}" for path in paths],
            lambda row: archive.read(paths[row]),
            lambda: None,
            others,
            file,
        )
        return _open(pictures, y, options)


def _open(pictures: _PictureFiles, y: Any, options: ReadOptions) -> Source:
    name, count = pictures.files.name, len(pictures.names)
    refuse_columns(options, "pictures", name)
    labels = labels_of(pictures.files, y, options)
    # Bad labels are refused before the long work.
    open_arrays(np.empty((count, 1, 1), np.uint8), labels.y, options)
    reader = _PictureReader(pictures, PictureShape.of(options.trained.get("picture", options.shape)))
    shape = reader.shape
    if not options.follows_recipe:  # one new picture may well be dark
        refuse_unused_upper_bits(map(reader.brightest, range(0, count, 1 + count // _MOST_LOOKED_AT)), name)
    encoded = Encoded(
        name,
        (count, *shape.axes),
        np.dtype(np.uint8),
        reader.decode,
        rows_per_job=min(_MOST_IN_A_JOB, 1 + _BYTES_IN_A_JOB // math.prod(shape.axes)),
        key=lambda: [pictures.key(), reader.resizes, reader.pillow.__version__],
        place=["pictures", os.path.abspath(name), shape.axes],
        made_from=[pictures.first],
    )
    decoder = Decoder(options.resources)
    arrays = open_arrays(decoder.array(encoded), labels.y, options, decoder.files)
    pixels, *label_entries = labels.with_classes(arrays.schema.entries)
    assert isinstance(pixels, Column)
    schema = Schema([replace(pixels, channel_axis=shape.axis_of_channels), *label_entries, _FILE_COLUMN])
    source = PictureSource(arrays, schema, pictures.names)
    source.name, source.inferred = name, {"picture": list(shape.axes)}
    source.row_keys = pictures.files
    source.understood = _in_words(shape, pictures.others, has_class_folders=bool(labels.classes))
    return source


def _in_words(shape: PictureShape, others: Sequence[str], has_class_folders: bool) -> list[str]:
    assert shape.size is not None
    kind = "grey" if shape.channels in (1, 2) else "colour"
    phrases = [f"{kind} pictures of {shape.size[0]} x {shape.size[1]}"]
    if has_class_folders:
        phrases.append("a folder for each class")
    if others:
        phrases.append(f"without {len(others):,} other {plural('file', len(others))} ({listed(others, 3)})")
    return phrases


class _PictureReader:
    """What `shape=` leaves open is settled from the pictures themselves."""

    def __init__(self, pictures: _PictureFiles, asked: PictureShape) -> None:
        self._pictures = pictures
        self.pillow = extra("PIL.Image", "pictures", pictures.files.name)
        self.pillow.init()
        self._formats = [name for name in PILLOW_FORMATS if name in self.pillow.OPEN]
        self.resizes = asked.size is not None
        self._asked = asked._replace(channels=asked.channels or self._own_channels())
        self.shape = self._asked
        if not self.resizes:
            with self._opened(0) as image:
                height, width = pixels_of(image, PictureShape()).shape[:2]
            self.shape = self._asked._replace(size=(height, width))

    def decode(self, first_row: int, out: Array) -> None:
        for row, target in enumerate(out, first_row):
            with self._opened(row) as image:
                pixels = pixels_of(image, self._asked)
                if pixels.shape != target.shape:
                    raise self._other_size(pixels)
            target[:] = pixels

    def brightest(self, row: int) -> int | None:
        with self._opened(row) as image:
            return brightest_of_16_bits(image)

    def _own_channels(self) -> int:
        for row in range(len(self._pictures.names)):
            with self._opened(row) as image:
                if not is_grey(image):
                    return 3
        return 1

    @contextmanager
    def _opened(self, row: int) -> Iterator[Any]:
        """Any error is given the picture's name."""
        name = self._pictures.names[row]
        try:
            yield self.pillow.open(io.BytesIO(self._pictures.content(row)), formats=self._formats)
        except MemoryError:
            raise
        except Exception as error:
            refusal = self._explained(error, name)
            raise DataError.of(refusal.cause, where=name, fix=refusal.fix) from None

    def _explained(self, error: Exception, name: str) -> DataError:
        if isinstance(error, DataError):
            return error
        if isinstance(error, self.pillow.DecompressionBombError | self.pillow.DecompressionBombWarning):
            return too_large(f"more than {self.pillow.MAX_IMAGE_PIXELS:,} pixels")
        fix = "remove it, or download it again"
        if not isinstance(error, self.pillow.UnidentifiedImageError):
            return DataError.of(f"the picture is damaged or cut short: {error}", fix=fix)
        if name.lower().endswith((".heic", ".heif")) and "HEIF" not in self._formats:
            fix = "pip install pillow-heif, and call pillow_heif.register_heif_opener() before load"
        return DataError.of("its content is not a picture that Pillow can open", fix=fix)

    def _other_size(self, pixels: Array) -> DataError:
        assert self.shape.size is not None
        height, width = self.shape.size
        own = pixels.shape[1:] if self.shape.channel_axis == 0 else pixels.shape
        return DataError.of(
            f"it has {own[0]} x {own[1]} pixels, but {shown(self._pictures.names[0])} has {height} x {width}",
            fix=sizes_differ(self.shape),
        )
