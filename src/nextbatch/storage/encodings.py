"""From text in any encoding to plain UTF-8."""

import codecs
import re
from typing import BinaryIO

from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.progress import progress
from nextbatch.storage.cache import Cache
from nextbatch.storage.copying import BLOCK
from nextbatch.storage.local import LocalFile

UTF8 = "utf-8"

_HEAD_BYTES = 1 << 20  # a file's encoding is that of its start, so that a huge one is not read twice
_FIRST_BYTES = 4096  # enough to tell text from binary data
_UNICODE = (UTF8, "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# What spreadsheets save in. Each further candidate would make short Western files likelier to be mistaken.
_CODE_PAGES = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "cp949", "gb18030", "mac-roman"),
)
_CONTROLS = re.compile(r"[\0\x02-\x08\x0e-\x19]")  # the others serve as separators and line ends


def as_utf8(file: LocalFile, options: ReadOptions) -> tuple[LocalFile, str]:
    """The file itself if it is UTF-8, or else a converted copy; and the encoding that it has."""
    head = file.head(_HEAD_BYTES)
    encoding: str | None
    if options.encoding:
        encoding = _known(options.encoding, file.name)
    elif _is_utf8(head, is_whole_file=len(head) == file.size):
        encoding = UTF8
    else:
        encoding = _detect(head, options.trained.get("encoding"), options.known_letters)
    if encoding is None or _is_binary(head[:_FIRST_BYTES].decode(encoding, "replace")):
        raise DataError.of(
            f"this is a binary file in no format that nextbatch reads; it starts with {head[:8]!r}",
            where=file.name,
            fix="have the program that wrote it save CSV, Parquet or .npy; if it is text, give its encoding=",
        )
    if encoding in (UTF8, "utf-8-sig"):
        return file, UTF8

    def write(out: BinaryIO) -> None:
        _convert(file, encoding, out, options)

    key = ["decoded", encoding, file.identity()]
    return Cache(options.resources).file(key, file.name, write, file.size), encoding


def _known(encoding: str, where: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError:
        cause = f"encoding={shown(encoding)} is not an encoding that Python knows"
        raise DataError.of(
            cause, where=where, fix='use a name such as "utf-8", "cp1252" or "utf-16"'
        ) from None
    return codecs.lookup(encoding).name


def _is_utf8(head: bytes, is_whole_file: bool) -> bool:
    """Such a file needs no detection, which could only mistake it: chardet obeys a <meta> tag in a cell."""
    if b"\0" in head[:_FIRST_BYTES]:  # UTF-16 would pass the test below
        return False
    if head.isascii():
        return True
    try:
        codecs.getincrementaldecoder(UTF8)().decode(head, final=is_whole_file)
    except UnicodeDecodeError:
        return False
    return True


def _detect(head: bytes, trained: str | None, letters: str) -> str | None:
    """None if it is no text.

    A short file fits many code pages. Under `like=` it is that of the training data, or else one that has the
    letters of its categories.
    """
    import chardet
    from chardet.registry import lookup_encoding

    trained_page = lookup_encoding(trained) if trained and trained not in _UNICODE else None
    with_letters = [page for page in _CODE_PAGES if letters.encode(page, "ignore").decode(page) == letters]
    code_pages = [trained_page] if trained_page else with_letters or _CODE_PAGES
    detected = chardet.detect(
        head,
        max_bytes=_HEAD_BYTES,
        include_encodings=[*_UNICODE, *code_pages],
        no_match_encoding=trained_page,
        compat_names=False,
    )["encoding"]
    if detected is None:
        return None
    if detected == trained_page:
        return trained  # chardet's name for it may stand for a superset
    return codecs.lookup(detected).name


def _is_binary(text: str) -> bool:
    """More than one control character in a hundred is no slip in a text."""
    return len(_CONTROLS.findall(text)) > 1 + len(text) / 100


def _convert(file: LocalFile, encoding: str, out: BinaryIO, options: ReadOptions) -> None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    with file.stream() as stream, progress(f"Decoding {file.name}", file.size, options.resources) as advance:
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
