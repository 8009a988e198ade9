"""Formats that are not read are named, whatever their suffix, and their fixes work."""

import gzip
import io
import json
import pickle
import re
import sqlite3
import struct
import zipfile
from contextlib import closing
from pathlib import Path

import duckdb
import h5py
import joblib
import numpy as np
import pandas
import polars
import pytest
import scipy.io
import scipy.io.arff
import scipy.io.wavfile
from support import read, run_python, same

import nextbatch
from nextbatch import DataError

X = np.array([[1.0, 0, 3], [4, 5, 0], [0, 8, 9], [2, 0, 0]])
FRAME = pandas.DataFrame(X, columns=["a", "b", "c"])
LIBRARIES = {library.__name__: library for library in (duckdb, h5py, joblib, pandas, polars, scipy)}
LIBRARIES |= {"np": np, "sqlite3": sqlite3}


def sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        FRAME.to_sql("my_table", connection, index=False)


def duck(path):
    with duckdb.connect(f"{path}.duckdb") as connection:
        connection.from_df(FRAME).create("my_table")
    Path(f"{path}.duckdb").rename(path)


def matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["x"] = X.T
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file, Platform: GLNXA64")


def netcdf(path):
    with scipy.io.netcdf_file(path, "w") as file:
        file.createDimension("row", 4)
        file.createDimension("column", 3)
        file.createVariable("x", "d", ("row", "column"))[:] = X


def by_stream(save):
    def write(path):
        with open(path, "wb") as stream:
            save(stream)

    return write


WRITERS = [
    ("JSON", FRAME.to_json),
    ("JSON", lambda path: FRAME.to_json(path, orient="records", indent=2)),
    ("JSON", lambda path: Path(path).write_text(json.dumps(X.tolist()), "utf-8-sig")),
    ("XML", lambda path: FRAME.to_xml(path, index=False, parser="etree")),
    ("XML", lambda path: FRAME.to_xml(path, index=False, parser="etree", xml_declaration=False)),
    ("a Stata file", lambda path: FRAME.to_stata(path, write_index=False, version=114)),
    ("a Stata file", lambda path: FRAME.to_stata(path, write_index=False, version=118)),
    ("an SQLite database", sqlite),
    ("a DuckDB database", duck),
    ("an Avro file", polars.from_pandas(FRAME).write_avro),
    ("an ORC file", FRAME.to_orc),
    ("a MATLAB file", by_stream(lambda out: scipy.io.savemat(out, {"x": X}))),
    ("a MATLAB 7.3 file", matlab_73),
    ("a NetCDF file", netcdf),
    ("a joblib file", lambda path: joblib.dump(X, path)),
    ("a joblib file", lambda path: joblib.dump(FRAME, path, compress=3)),
    ("a pickle", FRAME.to_pickle),
    *[
        ("a pickle", by_stream(lambda out, protocol=protocol: pickle.dump(X, out, protocol)))
        for protocol in (0, 1, 2)
    ],
]


def refusal(path, name):
    with pytest.raises(DataError, match=f"this is {name}") as caught:
        nextbatch.load(path)
    return caught.value


def apply_fix(error, **names):
    """Run the code that a fix ends with."""
    *steps, call = re.split(r"(?<!lambda path): ", error.fix)[-1].split("; ")
    scope = LIBRARIES | {"load": read} | names
    exec("\n".join(steps), scope)
    return eval(call, scope)


@pytest.mark.parametrize(("name", "save"), WRITERS, ids=[name for name, _ in WRITERS])
def test_a_format_is_named_by_its_content_and_its_fix_gives_the_data(name, save, tmp_path):
    path = str(tmp_path / "data.bin")
    save(path)
    same(apply_fix(refusal(path, name), path=path)[0], X)


def test_audio(tmp_path):
    scipy.io.wavfile.write(tmp_path / "a", 8000, np.arange(9, dtype=np.int16))
    same(apply_fix(refusal(tmp_path / "a", "audio"), paths=[tmp_path / "a"])[0], [range(9)])


def test_files_of_the_frameworks(tmp_path):
    code = """
        import sys, torch, tensorflow as tf, nextbatch
        path = sys.argv[1]
        def refusal():
            try:
                nextbatch.load(path)
            except nextbatch.DataError as error:
                print(error.cause.partition(",")[0])
                return error
        for as_zip in (True, False):
            torch.save(torch.eye(2), path, _use_new_zipfile_serialization=as_zip)
            load = nextbatch.load
            print(eval(refusal().fix.rpartition(": ")[2])[:][0].tolist())
        example = tf.train.Example()
        example.features.feature["x"].float_list.value.append(1)
        with tf.io.TFRecordWriter(path) as writer:
            writer.write(example.SerializeToString())
        refusal()
    """
    lines = run_python(code, tmp_path / "data.bin").stdout.splitlines()
    assert lines == ["this is a PyTorch file", "[[1.0, 0.0], [0.0, 1.0]]"] * 2 + ["this is a TFRecord file"]


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "application/vnd.oasis.opendocument.text")
    return buffer.getvalue()


OLE = b"\xd0\xcf\x11\xe0".ljust(30, b"\0") + b"\x09\0".ljust(482, b"\0")
STARTS = [
    ("a web page", '<?xml version="1.0"?>\n<!-- hi -->\n<!DOCTYPE html PUBLIC "-//W3C">\n<html>'),
    ("a web page", "<HTML>\n<BODY>Moved, sorry\n</BODY>\n</HTML>\n"),
    ("a web page", "<!DOCTYPE html>\n<p>a,b\n".encode("utf-16")),
    ("a web page", FRAME.to_html()),
    ("XML", '<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>'),
    ("XML", "<rows><row>1</row></rows>".encode("utf-16")),
    ("JSON", '{"error": "not found", "status": 404}'),
    ("JSON", json.dumps([{"a": row, "b": "word"} for row in range(60_000)])),
    ("JSON Lines", '["a", "b"]\n[1, 2]\n'),
    ("a Git LFS pointer", f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12\n"),
    (
        "a sparse ARFF file",
        "% words\n@RELATION r\n@attribute a numeric\n@DATA\n% rows\n{0 1, 2 3}\n{1 1, 2 4}\n",
    ),
    ("an ARFF file", "@relation r\n@attribute a real\n@data\n"),
    ("an ARFF file", "@relation r\n@attribute a relational\n@attribute b real\n@end a\n@data\n'1\\n2'\n"),
    ("a 7z archive", b"7z\xbc\xaf\x27\x1c\0\x04"),
    ("a rar archive", b"Rar!\x1a\x07\x01\0"),
    ("a PDF", b"%PDF-1.7\n1 0 obj\n"),
    ("a Word document", zipped("[Content_Types].xml", "word/document.xml")),
    ("a Word document", OLE + "Root Entry\0WordDocument".encode("utf-16-le")),
    ("a text document", zipped("mimetype", "META-INF/manifest.xml")),
    ("a SAS file", bytes(12) + bytes.fromhex("c2ea8160b31411cf")),
    ("a SAS transport file", b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!"),
    ("an SPSS file", b"$FL2@(#) IBM SPSS STATISTICS"),
    ("an R data file", gzip.compress(b"RDX3\nX\n\0\0\0\x03")),
    ("an R data file", gzip.compress(b"X\n\0\0\0\x03\0\x04")),
    ("a safetensors file", struct.pack("<Q", 16) + b'{"x":{"dtype":1}'),
    ("audio", b"ID3\x04\0\0\0\0\0\x23"),
    ("a video", b"\0\0\0\x20ftypisom"),
]


@pytest.mark.parametrize(("name", "content"), STARTS, ids=[name for name, _ in STARTS])
def test_a_format_is_named_though_it_is_saved_as_csv(name, content, write):
    assert refusal(write(content), name).fix


def test_the_name_of_the_format_comes_before_a_word_on_y(write):
    with pytest.raises(DataError, match="a PDF"):
        nextbatch.load(write(b"%PDF-1.7\n"), [1, 2, 3, 4])


def test_no_fix_maps_an_unknown_binary_file(write):
    assert "memmap" not in refusal(write(np.arange(500).tobytes()), "a binary file").fix


@pytest.mark.parametrize(
    "first_cell",
    [
        *["<DATE>", "<TITLE>", "<b>bold</b>", "<div>a</div>", "<html><body>spam</body></html>", "<0.5"],
        *["[id]", "[1]", "{}", '{"a": 1}', '["a"]', "version"],
        *[
            "ORC",
            "BM",
            "ID3",
            "RIFF",
            "GIF89a",
            "OggS",
            "fLaC",
            "P1",
            "CDF",
            "Obj",
            "x^2",
            "MM",
            "RDX2",
            "7z",
        ],
        *["1 2:30", "MATLAB", "class", "(dp", "Rar!", "X"],
    ],
)
def test_no_csv_file_is_caught_by_its_first_cell(first_cell, write):
    data = nextbatch.load(write(f"{first_cell}\t1\nb\t2\n", "a.json.csv"), sep="\t", header=None, drop=0)
    same(data[:][0], [[1], [2]])


@pytest.mark.parametrize(
    "lines",
    [
        ["[1, 2]", "[3, 4]"],
        ["<unk>", "<s>", "</s>"],
        ["<p>a</p>,<p>b</p>", "<p>c</p>,<p>d</p>"],
        ["1 9:30 11:45", "2 10:15 12:00"],
        ["1 10:30:00", "2 11:00:00"],
        ["%PDF,1", "%,2"],
        ["@relation x,1", "@data,2"],
        ["P1 3 4", "P2 5 6"],
        ["x" * 254 + ",1,ustar 2", "y,2,b"],
    ],
    ids=lambda lines: lines[0][:20],
)
def test_no_csv_file_is_caught_by_its_lines(lines, write):
    path = write("".join(f"{line}\n" for line in lines))
    assert len(nextbatch.load(path, header=None, text=0)) == len(lines)


@pytest.mark.parametrize("classes", ["{x,y}", "{x,y,z}", "{x, y, z, w}"])
def test_an_arff_file_gives_its_rows_or_is_named(classes, write):
    header = "% one, two, three\n@relation r\n\n@attribute a real\n@attribute b real\n"
    text = header + f"@attribute c {classes}\n\n@data\n1,2,x\n3,?,y\n5,6,x\n"
    rows = [[1, 2, 0], [3, np.nan, 1], [5, 6, 0]]
    same(read(write(text))[0], rows)
    path = write(text + "% the end, at last, here\n")
    same(apply_fix(refusal(path, "an ARFF file"), path=path)[0], rows)
