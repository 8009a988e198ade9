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

_SAMPLES, _SAMPLE_BYTES = 16, 1 << 16
_HEAD = 4096
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_WINDOWS = ["cp1252", "cp1250", "cp1251", "cp932", "cp949", "gb18030"]
_CONTROLS = re.compile(r"[\0\x02-\x08\x0e-\x19]")  # the others serve as separators and line ends


def as_utf8(file: LocalFile, options: ReadOptions) -> tuple[LocalFile, str | None]:
    """The file itself if it is UTF-8; otherwise a converted copy, and the encoding it had."""
    blocks = file.samples(_SAMPLES, _SAMPLE_BYTES)
    encoding = _known(options.encoding, file.name) if options.encoding else _detect(blocks)
    head = blocks[0][:_HEAD].decode(encoding, "replace") if encoding else ""
    if not encoding or len(_CONTROLS.findall(head)) > 1 + len(head) / 100:
        raise DataError.of(
            f"this is a binary file in no format that nextbatch reads; it starts with {blocks[0][:8]!r}",
            where=file.name,
            fix='for raw numbers, load(np.memmap(path, dtype, "r", shape=...)); for text, give its encoding=',
        )
    if encoding in ("utf-8", "utf-8-sig"):
        return file, None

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


def _detect(blocks: list[bytes]) -> str | None:
    wide = blocks[0][:_HEAD].count(0) > 1  # separators, digits and line ends have zero bytes in UTF-16
    if not wide and (blocks[0].startswith(codecs.BOM_UTF8) or all(map(bytes.isascii, blocks))):
        return "utf-8"
    # Only lines beyond ASCII are evidence, and only whole ones: a block may end inside a character.
    lines = [
        line
        for block in blocks
        for line in block.splitlines()[slice(None) if len(blocks) == 1 else slice(1, -1)]
    ]
    sample = blocks[0][:_SAMPLE_BYTES] if wide else b"\n".join(line for line in lines if not line.isascii())
    if not wide and sample.decode(errors="ignore").encode() == sample:
        return "utf-8"
    from charset_normalizer import from_bytes

    matches = from_bytes(
        sample, cp_isolation=_WIDE if wide else _WINDOWS, threshold=0.5, enable_fallback=False
    )
    # A few accents fit many code pages equally well, and the Western one is by far the likeliest.
    best = matches.best()
    if best and any(
        "cp1252" in match.could_be_from_charset and not best.coherence > match.coherence + 0.2
        for match in matches
    ):
        return "cp1252"
    return codecs.lookup(best.encoding).name if best else None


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
