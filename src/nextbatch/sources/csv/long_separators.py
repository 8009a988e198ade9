"""Files whose separator has several characters, such as MovieLens's `::`, are rewritten with one."""

from dataclasses import replace
from typing import BinaryIO

from nextbatch.core.options import ReadOptions
from nextbatch.sources.csv.separators import SPELLINGS
from nextbatch.storage.cache import Cache
from nextbatch.storage.local import LocalFile

STAND_IN = "\x1e"

_HEAD, _BLOCK = 4096, 1 << 20


def with_short_separator(files: list[LocalFile], options: ReadOptions) -> tuple[list[LocalFile], ReadOptions]:
    separator = _double_colons(files[0]) if options.sep is None else options.sep
    if not isinstance(separator, str) or len(separator.strip(" ")) < 2 or separator in SPELLINGS:
        return files, options
    cache = Cache(options.resources)

    def rewritten(file: LocalFile) -> LocalFile:
        def write(out: BinaryIO) -> None:
            with file.stream() as stream:
                while block := stream.read(_BLOCK) + stream.readline(_BLOCK):
                    out.write(block.replace(separator.encode(), STAND_IN.encode()))

        return cache.file(["separator", separator, file.identity()], file.name, write, file.size)

    return list(map(rewritten, files)), replace(options, sep=STAND_IN)


def _double_colons(file: LocalFile) -> str | None:
    lines = [line for line in file.head(_HEAD).splitlines()[: -1 if file.size > _HEAD else None] if line]
    counts = {line.count(b"::") for line in lines}
    # One pair in a line may as well be part of a name or an address.
    return (
        "::"
        if len(counts) == 1 and counts.pop() > 1 and not any(b"," in line.split(b"::")[0] for line in lines)
        else None
    )
