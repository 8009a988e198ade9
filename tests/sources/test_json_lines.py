"""JSON Lines give what the same records give as a table."""

import gzip
import json

import numpy as np
import pandas
import pytest
from support import same

from nextbatch import DataError, load
from nextbatch.sources import json_lines

RECORDS = [
    {
        "a": row,
        "day": f"2020-01-{row + 1:02}",
        "town": "pq"[row % 2],
        "ok": row < 5,
        "v": [row, 0.5],
        "y": "no",
    }
    for row in range(20)
]


@pytest.fixture(params=["one block", "many blocks"], autouse=True)
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 40)


def lines(records, end="\n"):
    return "".join(json.dumps(record) + end for record in records)


@pytest.mark.parametrize(
    "content",
    [
        lines(RECORDS),
        lines(RECORDS).rstrip(),
        lines(RECORDS, "\r\n\r\n"),
        lines(RECORDS).encode("utf-8-sig"),
        lines(RECORDS).encode("utf-16"),
        gzip.compress(lines(RECORDS).encode()),
    ],
    ids=range(6),
)
def test_the_records_are_a_table(content, write):
    data, table = load(write(content, "a.txt"), label="y"), load(pandas.DataFrame(RECORDS), label="y")
    assert (data.features, data.classes, data.categories) == (table.features, ["no"], table.categories)
    same(data[:][0], table[:][0])
    assert "JSON Lines" in repr(data)


def test_keys_and_types_may_come_late(write):
    records = [{"a": 1, "b": None}] * 9 + [{"c": {"d": 7}, "b": 3, "a": 0.5}, {"a": "NA", "c": None}]
    data = load(write(lines(records)))
    assert data.features == ["a", "b", "c.d"]
    same(data[8:][0], [[1, np.nan, np.nan], [0.5, 3, 7], [np.nan] * 3])


def test_texts_and_large_integers_stay_as_they_are_written(write):
    ids = [2**64 + row for row in range(9)]
    data = load(write(lines({"id": id, "day": "2020-01-01", "a": 1} for id in ids)), text="day", drop="id")
    assert data.categories == {"day": ["2020-01-01"]}
    assert data.column("id").tolist() == list(map(str, ids))


@pytest.mark.parametrize("bad", [b'{"a": 1', b"[1]", b"7", b'{"a": "\xe9"}'])
def test_a_bad_line_is_named(bad, write):
    with pytest.raises(DataError, match=r"a\.jsonl, line 10: "):
        load(write(b'{"a": "b"}\n' * 9 + bad + b'\n{"a": "c"}\n', "a.jsonl"))


def test_a_column_that_is_no_feature_can_be_dropped(write):
    path = write(
        lines({"a": row, "tags": ["x", row] if row else "none", "more": [{"b": 1}]} for row in range(9))
    )
    assert load(path, drop=["tags", "more"])[:][0].ravel().tolist() == list(range(9))


def test_pythons_nan_among_texts_is_a_gap(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"a": 1, "y": "cat"}\n{"a": 2, "y": NaN}\n{"a": 3, "y": "dog"}\n')
    data = load(path, label="y", missing="drop")
    assert (data.column("a").tolist(), data.classes) == ([1, 3], ["cat", "dog"])


def test_a_list_of_only_nulls_has_missing_steps(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"s": [null, null]}\n')
    train = load(pandas.DataFrame({"s": [[1.0, 2.0], [3.0]]}), pad=0, missing="mean")
    assert load(tmp_path / "a.jsonl", like=train)[:][0].tolist() == [[2, 2]]
