"""Takes a file out of its compression or archive, which its content tells."""

import re
import zipfile
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import IO, BinaryIO

from nextbatch.core.errors import DataError, listed
from nextbatch.core.progress import progress
from nextbatch.core.resources import Resources
from nextbatch.storage.copies import CachedCopy
from nextbatch.storage.copying import check_unpacked_size, copy, damaged, explained
from nextbatch.storage.divided_work import in_turns
from nextbatch.storage.listing import in_numeric_order
from nextbatch.storage.local import LocalFile

MAX_LAYERS = 3
_MOST_EXPECTED_RATIO = 20  # a .gz file that states more is taken to be cut short, and gets no room for it

_COMPRESSIONS = {
    "gz": re.compile(rb"\x1f\x8b"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "zst": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
}
_ZIP = re.compile(rb"PK(\x03\x04|\x05\x06)")
_NOT_DATA = re.compile(
    r"(^|/)(__MACOSX/|\.[^/.]|(readme|licen[cs]e)[^/]*$)|\.(names|md|pdf)$|/$", re.IGNORECASE
)


def unpack_all(
    files: Sequence[LocalFile], resources: Resources, is_one_document: Callable[[Collection[str]], bool]
) -> Generator[tuple[LocalFile, Collection[str]], None, None]:
    """`unpack` for each. Processes that share the cache divide the files between them."""
    return in_turns([partial(unpack, file, resources, is_one_document) for file in files])


def unpack(
    file: LocalFile,
    resources: Resources,
    is_one_document: Callable[[Collection[str]], bool],
    wait: bool = True,
) -> tuple[LocalFile, Collection[str]]:
    """The file that holds the data bare: `file` itself, or a copy in the cache.

    A zip archive that `is_one_document` knows by its members is left as it is, and comes with their names.
    """
    for _ in range(MAX_LAYERS + 1):
        head = file.head(16)
        compression = next((name for name, magic in _COMPRESSIONS.items() if magic.match(head)), None)
        if compression:
            file = _decompress(file, compression, resources, wait)
        elif _ZIP.match(head):
            members = zip_members(file)
            if is_one_document(members):
                return file, members
            member = _only_member(file, list(members))
            file = _unzipped(file, member, members[member], resources, wait)
        else:
            return file, ()
    cause = f"it is packed more than {MAX_LAYERS} times over"
    raise DataError.of(cause, where=file.name, fix="unpack it yourself and load the result")


def zip_members(file: LocalFile) -> dict[str, int]:
    """The unpacked size of each."""
    with file.stream() as stream:
        infos = explained(lambda: zipfile.ZipFile(stream).infolist(), damaged(file.name, "a zip archive"))
    members = {info.filename: info.file_size for info in infos}
    check_unpacked_size(file.name, file.size, sum(members.values()))
    return members


@contextmanager
def zip_member(stream: BinaryIO, member: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(stream) as archive, archive.open(member) as unpacked:
        yield unpacked


def unzip(file: LocalFile, member: str, size: int, resources: Resources) -> LocalFile:
    return _unzipped(file, member, size, resources, wait=True).whole()


def _unzipped(file: LocalFile, member: str, size: int, resources: Resources, wait: bool) -> CachedCopy:
    write = partial(_write_unpacked, file, partial(zip_member, member=member), "a zip archive", resources)
    return CachedCopy(file, ["zip", member], write, size, resources, wait)


def _decompress(file: LocalFile, compression: str, resources: Resources, wait: bool) -> CachedCopy:
    size = file.size
    if compression == "gz":
        # The last four bytes are the unpacked size modulo 4 GiB, or anything in a file that is cut short.
        stated = int.from_bytes(file.read(max(size - 4, 0), size), "little")
        size = max(size, min(stated, _MOST_EXPECTED_RATIO * size))
    opener = partial(_decompressing, compression=compression)
    write = partial(_write_unpacked, file, opener, f"a .{compression} file", resources)
    return CachedCopy(file, [compression], write, size, resources, wait)


def _decompressing(stream: BinaryIO, compression: str) -> AbstractContextManager[IO[bytes]]:
    from xopen import xopen

    # With threads=0 xopen starts no other program, and still takes its fastest library.
    return xopen(stream, "rb", threads=0, format=compression)


def _write_unpacked(
    file: LocalFile,
    opener: Callable[[BinaryIO], AbstractContextManager[IO[bytes]]],
    what: str,
    resources: Resources,
    out: BinaryIO,
) -> None:
    read = written = 0

    def on_block(count: int) -> None:
        nonlocal read, written
        written += count
        check_unpacked_size(file.name, file.size, written)
        advance(max(0, stream.tell() - read))
        read = stream.tell()

    with file.stream() as stream, progress(f"Unpacking {file.name}", file.size, resources) as advance:
        copy(partial(opener, stream), out, damaged(file.name, what), on_block)


def _only_member(file: LocalFile, members: list[str]) -> str:
    data = in_numeric_order(member for member in members if not _NOT_DATA.search(member))
    if len(data) == 1:
        return data[0]
    if not data:
        raise DataError.of("the archive holds no data file", where=file.name, fix="check how it was made")
    raise DataError.of(
        f"the archive holds {len(data)} files, {listed(data)}, and it is not clear which to read",
        where=file.name,
        fix=f"name one, or several with *: load({f'zip://{data[0]}::{file.name}'!r})",
    )
