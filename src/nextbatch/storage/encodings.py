"""From text in any encoding to plain UTF-8."""

import codecs
from functools import partial
from typing import BinaryIO

from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.progress import progress
from nextbatch.core.resources import Resources
from nextbatch.storage.copies import CachedCopy
from nextbatch.storage.copying import BLOCK
from nextbatch.storage.local import LocalFile

UTF8 = "utf-8"

# chardet tells code pages apart by no more than this. Shown a letter further on, it picks one blindly.
_HEAD_BYTES = 1 << 14
_WHOLE_BYTES = _HEAD_BYTES - 3  # the rest may be part of a character
_UNICODE = (UTF8, "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# What spreadsheets save in. Each further candidate would make short Western files likelier to be mistaken.
_CODE_PAGES = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "cp949", "gb18030", "mac-roman"),
)
_CONTROLS = bytes([0, *range(2, 9), *range(14, 26)])  # the others serve as separators and line ends


def as_utf8(file: LocalFile, options: ReadOptions) -> tuple[LocalFile, str]:
    """The file itself if it is UTF-8, or else a converted copy; and the encoding that it has."""
    head = file.head(_HEAD_BYTES)
    encoding = _known(options.encoding, file.name) if options.encoding else _detect(head, options)
    if _is_binary(head.decode(encoding, "replace")):
        raise DataError.of(
            f"this is a binary file in no format that nextbatch reads; it starts with {head[:8]!r}",
            where=file.name,
            fix="have the program that wrote it save CSV, Parquet or .npy; if it is text, give its encoding=",
        )
    if encoding in (UTF8, "utf-8-sig"):
        return file, UTF8
    write = partial(_convert, file, encoding, options.resources)
    return CachedCopy(file, ["decoded", encoding], write, file.size, options.resources), encoding


def _known(encoding: str, where: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError:
        cause = f"encoding={shown(encoding)} is not an encoding that Python knows"
        raise DataError.of(
            cause, where=where, fix='use a name such as "utf-8", "cp1252" or "utf-16"'
        ) from None
    return codecs.lookup(encoding).name


def _detect(head: bytes, options: ReadOptions) -> str:
    # ASCII fits every code page, of which chardet might name any. Its zero bytes give UTF-16 away.
    if head[:_WHOLE_BYTES].isascii() and b"\0" not in head:
        return UTF8
    import chardet

    # Under `like=`, what is not Unicode is in the code page of training.
    trained = options.trained.get("encoding", UTF8)
    candidates = [*_UNICODE, *_code_pages_with(options.known_letters)] if trained in _UNICODE else _UNICODE
    detected = chardet.detect(head, include_encodings=candidates, no_match_encoding=None, compat_names=False)
    return codecs.lookup(detected["encoding"] or trained).name


def _code_pages_with(letters: str) -> list[str]:
    return [page for page in _CODE_PAGES if letters.encode(page, "ignore").decode(page) == letters]


def _is_binary(text: str) -> bool:
    """More than one control character in a hundred is no slip in a text."""
    content = text.encode(errors="replace")
    return len(content) - len(content.translate(None, _CONTROLS)) > 1 + len(text) / 100


def _convert(file: LocalFile, encoding: str, resources: Resources, out: BinaryIO) -> None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    with file.stream() as stream, progress(f"Decoding {file.name}", file.size, resources) as advance:
        while True:
            block = stream.read(BLOCK)
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    # The single-byte encodings all call themselves "charmap".
                    codec = error.encoding.replace("charmap", encoding)
                    line += error.object[: error.start].decode(codec, "ignore").count("\n")
                raise DataError.of(
                    f"the text is not valid {encoding}",
                    where=f"{file.name}, line {line}",
                    fix=Fix(
                        "give its encoding, such as ",
                        {"encoding": "cp1252"},
                        ', "latin-1", "utf-8" or "utf-16-le"',
                    ),
                ) from None
            out.write(text.encode())
            line += text.count("\n")
            advance(len(block))
            if not block:
                return
