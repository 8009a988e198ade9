"""Copy a stream into the cache, keeping the stream's errors apart from the disk's."""

from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import IO, BinaryIO, TypeVar

from nextbatch.core.errors import DataError, NextbatchError, amount
from nextbatch.core.threads import Workers

T = TypeVar("T")

BLOCK = 1 << 20
# Against decompression bombs. Real tables shrink 3 to 10 times, and very sparse ones a few hundred times.
ALWAYS_UNPACKED = 2 * 10**9  # bytes
MAX_RATIO = 1000


def explained(attempt: Callable[[], T], explain: Callable[[Exception], DataError]) -> T:
    """Replace a library's error, and keep no link to it, since it may quote a URL's credentials."""
    try:
        return attempt()
    except (NextbatchError, MemoryError):
        raise
    except Exception as error:
        refusal = explain(error)
    raise refusal


def damaged(name: str, form: str) -> Callable[[Exception], DataError]:
    return lambda error: DataError.of(
        f"it cannot be read as {form}: {error}",
        where=name,
        fix="if it is damaged or cut short, download or write it again",
    )


def check_unpacked_size(name: str, packed: int, unpacked: int) -> None:
    limit = max(ALWAYS_UNPACKED, MAX_RATIO * packed)
    if unpacked > limit:
        raise DataError.of(
            f"its {amount(packed)} unpack to more than {amount(limit)}, the limit for a file of its size",
            where=name,
            fix="if that is as it should be, unpack it yourself and load the result",
        )


def copy(
    opener: Callable[[], AbstractContextManager[IO[bytes]]],
    out: BinaryIO,
    explain: Callable[[Exception], DataError],
    on_block: Callable[[int], None],
) -> None:
    """`on_block` hears the size of each block. One block is written while the next is read."""

    def blocks() -> Generator[bytes, None, None]:
        with opener() as stream:
            yield from iter(partial(stream.read, BLOCK), b"")

    writing: Future[int] | None = None
    with closing(blocks()) as source, Workers(1) as writer:
        while block := explained(lambda: next(source, b""), explain):
            on_block(len(block))
            if writing:
                writing.result()
            writing = writer.submit(partial(out.write, block))
        if writing:
            writing.result()
