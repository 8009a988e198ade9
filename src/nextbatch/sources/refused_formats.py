"""Well-known formats that nextbatch does not read. Each is named, with a way to load it all the same.

Without its row, a format that is text would pass for a CSV file. No row may catch a real one, so a signature
either has a byte that no text has, or comes with a closer look.
"""

import json
import re
import zlib
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any, NoReturn

from nextbatch.core.errors import DataError
from nextbatch.sources.file_format import HEAD_BYTES, FileFormat
from nextbatch.sources.picture_formats import has_picture_suffix
from nextbatch.storage.local import LocalFile, name_of_all

_BINARY = rb"(?=[^\0]*+\0)"  # follows a signature that a text could start with too
TEXT_START = rb"(?:\xef\xbb\xbf)?\s*"
_MARKUP_START = TEXT_START + rb"(?:<\?xml[^>]*>\s*)?(?:<!--(?:(?!-->).)*-->\s*)*"
_PICKLE = rb"\x80[\x02-\x05]"
_LOOKED_AT = 1 << 20  # bytes of a text; more than one row of a wide file
_TAR_BLOCK = 512
_TAR_BYTES_LOOKED_AT = 16 << 10  # enough for some folders and the first file
_LINES_LOOKED_AT = 100


def _refused(
    name: str,
    fix: str | Callable[[LocalFile], str],
    signature: bytes | None = None,
    *,
    confirm: Callable[[LocalFile], bool] | None = None,
    has_members: Callable[[Collection[str]], bool] | None = None,
    why: str = "which nextbatch does not read",
) -> FileFormat:
    """`name` continues "this is ..."."""

    def refuse(files: list[LocalFile], *_: Any) -> NoReturn:
        own_fix = fix if isinstance(fix, str) else fix(files[0])
        raise DataError.of(f"this is {name}, {why}", where=name_of_all(files), fix=own_fix)

    return FileFormat(name, refuse, signature, has_members, confirm, is_refused=True)


def _start_of(file: LocalFile) -> str:
    return file.head(_LOOKED_AT).decode("utf-8-sig", "replace").lstrip()


def _end_of(file: LocalFile) -> bytes:
    return file.samples(2, HEAD_BYTES)[-1]


def _has_suffix(file: LocalFile, *suffixes: str) -> bool:
    return file.name.lower().endswith(suffixes)


# Markup. A CSV file may have a piece of it in its first cell, or names such as <DATE>.


def _is_html(file: LocalFile) -> bool:
    if re.match(_MARKUP_START + rb"<!doctype", file.head(HEAD_BYTES), re.DOTALL | re.IGNORECASE):
        return True
    return re.search(rb"</(html|body|table|div|script|center)>\s*\Z", _end_of(file).lower()) is not None


def _is_xml(file: LocalFile) -> bool:
    """Without a declaration, the first element must hold others, and end where the file does."""
    start = _start_of(file)
    if start.startswith(("<?xml", "<!DOCTYPE")):
        return True
    root = re.match(r"(?:<!--.*?-->\s*)?<([\w:.-]+)[^<>]*>\s*<", start, re.DOTALL)
    return root is not None and _end_of(file).rstrip().endswith(f"</{root[1]}>".encode())


# JSON. A CSV file may have a list in its first cell, or be nothing but one list of numbers a line.


def _first_json_value(file: LocalFile) -> tuple[str, str] | None:
    """The text of the value that the file starts with, and what follows it. None if it starts with none."""
    text = _start_of(file)
    try:
        _, end = json.JSONDecoder().raw_decode(text)
    except json.JSONDecodeError as error:
        ran_out = error.msg.startswith("Unterminated") or error.pos > len(text) - HEAD_BYTES
        return (text, "") if ran_out and file.size > _LOOKED_AT else None
    except (RecursionError, ValueError):  # nested too deeply, or an integer too long for Python
        return None
    return text[:end], text[end:]


def is_json_lines(file: LocalFile) -> bool:
    if _has_suffix(file, ".jsonl", ".ndjson"):
        return True
    first = _first_json_value(file)
    if first is None:
        return False
    value, rest = first
    is_alone_on_its_line = re.match(r"[ \t]*[\r\n]\s*[\[{]", rest) is not None
    return is_alone_on_its_line and (value.startswith("{") or '"' in value)


def _is_json(file: LocalFile) -> bool:
    if _has_suffix(file, ".json"):  # even if it is damaged
        return True
    first = _first_json_value(file)
    return first is not None and not first[1].strip()


# Sparse rows as text


def is_libsvm(file: LocalFile) -> bool:
    """Each line is a label and `index:value` pairs with rising indices, and they are not all times of day."""
    lines = _start_of(file).splitlines()
    if file.size > _LOOKED_AT:
        lines = lines[:-1]
    is_proven = False
    for line in lines[:_LINES_LOOKED_AT]:
        words = [word for word in line.partition("#")[0].split() if not word.startswith("qid:")]
        if words and re.fullmatch(r"[-+\d.,eE]+", words[0]):
            words = words[1:]
        pairs = [re.fullmatch(r"(0|[1-9]\d{0,17}):([-+\d.eE]+)", word) for word in words]
        indices = [int(pair[1]) for pair in pairs if pair]
        if len(indices) < len(pairs) or any(left >= right for left, right in pairwise(indices)):
            return False
        if not all(re.fullmatch(r"([12]?\d):[0-5]\d", word) for word in words):
            is_proven = True
    return is_proven


# ARFF. Plain rows are those of a CSV file, and the lines above them are skipped like its comments.


def _arff_rows(file: LocalFile) -> str:
    """The first of them; none if it is no ARFF file."""
    rows = re.search(r"(?ims)^@data\s*(?:^%[^\n]*\s*)*(.*)", _start_of(file))
    return rows[1] if rows else ""


def _is_sparse_arff(file: LocalFile) -> bool:
    return _arff_rows(file).startswith("{")


def _is_irregular_arff(file: LocalFile) -> bool:
    """With tables in its cells, comments among its rows, or no rows."""
    start, rows = _start_of(file), _arff_rows(file)
    if not re.search(r"(?im)^@attribute\s", start) or not re.search(r"(?im)^@data\s*$", start):
        return False
    if not rows or re.search(r"(?im)^@attribute\s.*\srelational\s*$", start):
        return True
    if file.size > _LOOKED_AT:
        rows += _end_of(file).decode(errors="replace")
    return "\n%" in rows


# Binary formats whose signatures are short, or shared


def _is_compressed_pickle(file: LocalFile) -> bool:
    try:
        start = zlib.decompressobj().decompress(file.head(HEAD_BYTES), 2)
    except zlib.error:
        return False
    return re.match(_PICKLE, start) is not None


def _is_joblib(file: LocalFile) -> bool:
    if _is_compressed_pickle(file):
        return True
    head = file.head(_LOOKED_AT)
    return re.match(_PICKLE, head) is not None and b"joblib.numpy_pickle" in head


def _is_word_97(file: LocalFile) -> bool:
    """It has the container of an .xls file, whose directory names what is inside."""
    header = file.head(52)
    sector_bytes = 512 if header[30:32] == b"\x09\0" else 4096  # the header has its logarithm
    directory_sector = int.from_bytes(header[48:52], "little")
    with file.stream() as stream:
        stream.seek((directory_sector + 1) * sector_bytes)
        names = stream.read(2 * sector_bytes).decode("utf-16-le", "replace")
    return "WordDocument" in names and "Workbook" not in names


def _is_orc(file: LocalFile) -> bool:
    """Its name comes again, with its length in front, just before the last byte."""
    return _end_of(file)[:-1].endswith(b"\x03ORC")


def _is_newer_netcdf(file: LocalFile) -> bool:
    """NetCDF-4 is HDF5, but h5py would give its values without their scale and their gaps."""
    return file.head(3) == b"CDF" or _has_suffix(file, ".nc", ".nc4")


def _are_torch_members(members: Collection[str]) -> bool:
    names = {member.partition("/")[2] for member in members}
    return {"data.pkl", "version"} <= names


def _is_tfrecord(file: LocalFile) -> bool:
    """A record is its length, a checksum, the content and another checksum."""
    return 0 < int.from_bytes(file.head(8), "little") <= file.size - 16


def _tar_fix(file: LocalFile) -> str:
    head = file.head(_TAR_BYTES_LOOKED_AT)
    blocks = (head[start : start + _TAR_BLOCK] for start in range(0, len(head), _TAR_BLOCK))
    names = (block.partition(b"\0")[0].decode("latin-1") for block in blocks)  # a header starts with one
    if any(map(has_picture_suffix, names)):
        return "unpack it, and load the folder of pictures"
    return f"name the files in it: load({f'tar://**/*.csv::{file.name}'!r})"


def _with_pandas(call: str) -> str:
    return f"read it into a table first: load(pandas.{call})"


_ONLY_IF_TRUSTED = "opening it can run any code, so only if you trust it"
HDF5_SIGNATURE = rb"\x89HDF\r\n\x1a\n"
_BY_NAME = "read the arrays that you need by their names"
_COPY_THE_TABLE = "copy its table into a spreadsheet, and load that"
_UNPACK = "unpack it, and load what it holds"
_SOUNDS = (
    rb"(RIFF|RIFX|RF64).{4}WAVE",
    rb"FORM.{4}AIF[FC]",
    rb"fLaC[\0\x80]",
    rb"OggS\0",
    rb"ID3[\x02-\x04]\0",  # MP3 with tags
    rb"\xff[\xf2\xf3\xfa\xfb]" + _BINARY,  # MP3 without
    rb"\0.{3}ftypM4A",
)
# A label, and a pair on the first line or the second: the first row may be all zeros.
LIBSVM_SIGNATURE = rb"(#[^\n]*\n)*[-+\d.,eE]+([ \t]+qid:\d+)?\s+([-+\d.,eE]+[ \t]+)?\d+:[-+\d.]"
_ARFF = TEXT_START + rb"(%|(?i:@relation)\s)"
_HTML_TAGS = rb"(?i:<(!doctype\s+html|html|head|body|meta|title|link|script|style|table|div|center)[\s>])"

# The first that matches names the file, so a format stands above any that it is a kind of.
REFUSED_FORMATS = (
    # What a download gave in place of the data
    _refused(
        "a web page (HTML)",
        "in a browser, sign in if need be and take the file from its Raw or Download link; "
        "for a table on the page: load(pandas.read_html(path)[0])",
        _MARKUP_START + _HTML_TAGS,
        confirm=_is_html,
        why="not a data file",
    ),
    _refused(
        "a Git LFS pointer",
        "fetch the file that it stands for: git lfs pull",
        rb"version https://git-lfs\.github\.com/spec/",
        why="not the data itself",
    ),
    # Archives
    _refused("a tar archive", _tar_fix, rb".{257}ustar[\0 ]" + _BINARY, why="which may hold many files"),
    _refused("a 7z archive", _UNPACK, rb"7z\xbc\xaf\x27\x1c"),
    _refused("a rar archive", _UNPACK, rb"Rar!\x1a\x07"),
    _refused("an LZ4 file", _UNPACK, rb"\x04\x22\x4d\x18"),
    # Tables of other programs
    _refused("a Stata file", _with_pandas("read_stata(path)"), rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\0"),
    _refused("a SAS file", _with_pandas("read_sas(path, format='sas7bdat')"), rb"\0{12}\xc2\xea\x81\x60"),
    _refused(
        "a SAS transport file", _with_pandas("read_sas(path, format='xport')"), rb"HEADER RECORD\*{7}LIB"
    ),
    _refused("an SPSS file", _with_pandas("read_spss(path)"), rb"\$FL[23]@\(#\)"),
    _refused(
        "an R data file",
        "save the table as CSV in R: write.csv(table, 'data.csv', row.names = FALSE)",
        rb"RD[ABX][23]\n[ABX]\n|X\n\0\0\0[\x02\x03]",
    ),
    _refused(
        "an SQLite database",
        _with_pandas("read_sql('SELECT * FROM my_table', sqlite3.connect(path))"),
        rb"SQLite format 3\0",
    ),
    _refused(
        "a DuckDB database",
        "read a table from it first: load(duckdb.connect(path).table('my_table').df())",
        rb".{8}DUCK" + _BINARY,
    ),
    _refused(
        "an Avro file",
        "read it into a table first: load(polars.read_avro(path))",
        rb"Obj\x01.*avro\.(schema|codec)",
    ),
    _refused("an ORC file", _with_pandas("read_orc(path)"), rb"ORC", confirm=_is_orc),
    _refused(
        "XML", _with_pandas("read_xml(path, parser='etree')"), TEXT_START + rb"<[\w?!]", confirm=_is_xml
    ),
    _refused(
        "JSON Lines of lists",
        _with_pandas("read_json(path, lines=True, encoding='utf-8-sig')"),
        TEXT_START + rb"\[",
        confirm=is_json_lines,
    ),
    _refused(
        "JSON",
        _with_pandas("read_json(path, encoding='utf-8-sig')"),
        TEXT_START + rb"[\[{]",
        confirm=_is_json,
    ),
    # Sparse rows
    _refused(
        "a sparse ARFF file",
        "make it dense with Weka's SparseToNonSparse filter, and save it as CSV",
        _ARFF,
        confirm=_is_sparse_arff,
    ),
    _refused(
        "an ARFF file that is not just plain rows",
        _with_pandas("DataFrame(scipy.io.arff.loadarff(path)[0])"),
        _ARFF,
        confirm=_is_irregular_arff,
    ),
    # Arrays
    _refused("a MATLAB 7.3 file", f"{_BY_NAME}: load(h5py.File(path)['x'][:].T)", rb"MATLAB 7\.3 MAT-file"),
    _refused(
        "a MATLAB file",
        f"{_BY_NAME}: load(scipy.io.loadmat(path)['x'])",
        rb"MATLAB 5\.0 MAT-file",
    ),
    _refused(
        "a NetCDF file",
        f"{_BY_NAME}: load(scipy.io.netcdf_file(path, mmap=False, maskandscale=True).variables['x'][:])",
        rb"CDF[\x01\x02]\0",
    ),
    _refused(
        "a NetCDF-4 or CDF-5 file",
        f"{_BY_NAME}: load(xarray.open_dataset(path)['x'].to_numpy())",
        HDF5_SIGNATURE + rb"|CDF\x05\0",
        confirm=_is_newer_netcdf,
    ),
    _refused(
        "a safetensors file",
        f"{_BY_NAME}: load(safetensors.numpy.load_file(path)['x'])",
        rb'.{4}\0{4}\{\s*"',
    ),
    _refused(
        "a TFRecord file",
        "parse its records with tf.data.TFRecordDataset and tf.io.parse_single_example, and pass the arrays",
        rb".{4}\0{4}.{4}\n",
        confirm=_is_tfrecord,
    ),
    # Python objects
    _refused(
        "a PyTorch file",
        "read its tensors first: load(torch.load(path))",
        rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
        has_members=_are_torch_members,
    ),
    _refused(
        "a joblib file",
        f"{_ONLY_IF_TRUSTED}: load(joblib.load(path))",
        _PICKLE + rb"|\x78[\x01\x5e\x9c\xda]",
        confirm=_is_joblib,
    ),
    _refused(
        "a pickle",
        f"{_ONLY_IF_TRUSTED}: load(pandas.read_pickle(path))",
        _PICKLE + rb"|\(+[dl]p[01]\n|\(?c[\w.]+\n\w+\n(p[01]\n\(|q[\0\x01])",
    ),
    # Pictures, sound and documents
    _refused(
        "a DICOM picture",
        "decode each file yourself: load(paths, read=lambda path: pydicom.dcmread(path).pixel_array)",
        rb".{128}DICM\x02\0",
    ),
    _refused(
        "audio",
        "decode each clip yourself; for WAV files: "
        "load(paths, read=lambda path: scipy.io.wavfile.read(path)[1])",
        b"|".join(_SOUNDS),
    ),
    _refused(
        "a video",
        "decode its frames yourself: load(paths, read=function)",
        rb"\0.{3}ftyp|RIFF.{4}AVI |\x1a\x45\xdf\xa3",
    ),
    _refused("a PDF document", _COPY_THE_TABLE, rb"%PDF-\d\.\d"),
    _refused(
        "a Word document",
        _COPY_THE_TABLE,
        rb"\xd0\xcf\x11\xe0",
        confirm=_is_word_97,
        has_members=lambda members: "word/document.xml" in members,
    ),
    _refused(
        "a text document",
        _COPY_THE_TABLE,
        rb"\{\\rtf1|PK\x03\x04.{26}mimetypeapplication/vnd\.oasis\.opendocument\.text",
    ),
    _refused(
        "a PowerPoint file", _COPY_THE_TABLE, has_members=lambda members: "ppt/presentation.xml" in members
    ),
)
