"""Which files are pictures, and whether a folder or an archive is one of pictures."""

import os
import re
from collections.abc import Collection, Sequence

from nextbatch.core.options import ReadOptions
from nextbatch.sources.file_format import HEAD_BYTES
from nextbatch.storage.listing import Listing, is_hidden
from nextbatch.storage.local import LocalFile

# Pillow knows more, but for some of those it would start another program.
PILLOW_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "AVIF", "HEIF", "JPEG2000")
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".jp2"),
)
_BINARY = rb"(?=[^\0]*+\0)"  # follows a signature that a text could start with too
SIGNATURE = b"|".join(
    [
        rb"\x89PNG\r\n",
        rb"\xff\xd8\xff" + _BINARY,  # JPEG
        rb"GIF8[79]a" + _BINARY,
        rb"BM.{4}\0{4}",
        rb"II[*+]\0|MM\0[*+]",  # TIFF
        rb"RIFF.{4}WEBP",
        rb"\0.{3}ftyp(heic|heix|mif1|avif)",
        rb"P[1-6]\n(#[^\n]*\n)*\d+ \d+\n",  # PGM and its kin
    ]
)
_PATTERN = re.compile(SIGNATURE, re.DOTALL)


def has_picture_suffix(name: str) -> bool:
    return name.partition("::")[0].lower().endswith(_SUFFIXES)


def are_mostly_pictures(pictures: int, others: int) -> bool:
    """Each picture may have a file of notes beside it. One plot beside one table is no such case."""
    return pictures > others or (pictures == others and pictures > 1)


def holds_pictures(members: Collection[str]) -> bool:
    """For the members of a zip archive."""
    files = [name for name in members if not name.endswith("/") and not any(map(is_hidden, name.split("/")))]
    pictures = sum(map(has_picture_suffix, files))
    return are_mostly_pictures(pictures, len(files) - pictures)


def pictures_among(
    listings: Sequence[Listing], options: ReadOptions
) -> tuple[list[Listing], list[str]] | None:
    """The listings with their pictures alone, and the names of the other files. None for other data."""
    files = [file for listing in listings for file in listing.files]
    if _is_picture(files[0]):
        count = sum(map(_is_picture, files))
    else:  # which spares other data a look into each file
        count = sum(has_picture_suffix(file.name) for file in files)
    asks_for_pictures = "picture" in options.trained or (
        len(options.shape or ()) > 1 and not options.chooses_columns
    )
    if not are_mostly_pictures(count, len(files) - count) and not (count and asks_for_pictures):
        return None
    chosen, others = [], []
    for listing in listings:
        was_named_by_itself = len(listing.files) == 1 and not listing.is_folder
        pictures = []
        for file in listing.files:
            if was_named_by_itself or _is_picture(file):
                pictures.append(file)
            else:
                others.append(os.path.basename(file.name))
        if pictures:
            chosen.append(listing._replace(files=pictures))
    return chosen, others


def _is_picture(file: LocalFile) -> bool:
    """One that is named so counts even if it is broken, so that it is not left out unseen."""
    return has_picture_suffix(file.name) or _PATTERN.match(file.head(HEAD_BYTES)) is not None
