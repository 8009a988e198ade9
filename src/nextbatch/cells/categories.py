"""Text as categories."""

import zlib

MOST_TEXTS = 10_000_000


def bucket(text: str, buckets: int) -> int:
    """The definition of `hash=`. Trained models depend on it, so it must never change."""
    return zlib.crc32(text.encode()) % buckets
