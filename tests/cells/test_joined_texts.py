"""Joined texts stand for the list of them."""

import pickle
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import same, whole

import nextbatch
from nextbatch.cells.joined_texts import JoinedTexts, distinct, split
from nextbatch.sources.tables import table_source

IDS = [f"u{number:x}" for number in range(20_000)]


def split_again(texts):
    return split(np.frombuffer("\0".join(texts).encode(), np.uint8))


@pytest.mark.parametrize(
    "place", [0, 77, -1, np.int64(5), slice(1, None), slice(5, 9), slice(3, 3), slice(None, None, -7)]
)
def test_they_are_indexed_as_a_list_is(place):
    texts = ["", *IDS]
    joined = split_again(texts)
    assert isinstance(joined, JoinedTexts)
    assert joined[place] == texts[place]
    assert joined[2:-2][place] == texts[2:-2][place]


def test_they_are_searched_compared_and_pickled_as_a_list_is():
    joined = pickle.loads(pickle.dumps(split_again(IDS)))
    assert joined == IDS
    assert joined != IDS[1:]
    assert joined.index("uff") == 255
    assert "uff" in joined
    assert "ff" not in joined
    with pytest.raises(IndexError):
        joined[len(IDS)]


@pytest.mark.parametrize("odd", [" u1", "u1\x1f", "u1\xa0", "e\u0301"])
def test_texts_that_may_need_trimming_or_have_twins_are_not_plain(odd):
    texts = split_again([*IDS, odd])
    assert split_again(IDS).are_plain
    assert not texts.are_plain
    assert texts == [*IDS, odd]
    assert texts.index(odd) == len(IDS)


@pytest.mark.parametrize("prefix", ["", "é", "12345678", "a long shared start of more than 24 bytes "])
@pytest.mark.parametrize("count", [1, 5, 300, 40_000])
def test_distinct_texts_are_sorted_as_python_sorts_them(prefix, count):
    draw = random.Random(count)
    letters = ["a", "b", "\x01", "é", "\U0001f600", "\ud800", "aaaaaaaa"]
    texts = [prefix + "".join(draw.choices(letters, k=draw.randrange(7))) for _ in range(count)]
    found, ranks = distinct([texts[:3], texts[3:]])
    assert found == sorted(set(texts))
    assert [found[rank] for rank in ranks] == texts


def sources_of(texts, folder):
    frame = pd.DataFrame({"id": pd.Series(texts, dtype=object)})
    halves = [frame[:70_000], frame[70_000:]]
    for number, half in enumerate(halves):
        half.assign(n=1).to_csv(folder / f"{number}.csv", index=False)
    frame.assign(n=1).to_csv(folder / "all.txt", index=False)
    frame.to_parquet(folder / "ids.parquet", row_group_size=50_000)
    yield frame, {}
    yield halves, {}
    yield pa.table({"id": pa.chunked_array([texts[:9], pa.array(texts).slice(9)])}), {}
    yield folder / "all.txt", {"drop": "n"}
    yield folder / "*.csv", {"drop": "n"}
    for memory in ("1GB", "3MB", "100KB"):
        yield folder / "ids.parquet", {"memory": memory}


@pytest.mark.parametrize("pattern", ["customer-{}", "José {} ", "https://example.org/a/long/path/{}/page"])
def test_every_source_gives_many_texts_the_same_codes(pattern, tmp_path, monkeypatch):
    monkeypatch.setattr(table_source, "_TEXT_MARGIN", 0)
    numbers = np.random.default_rng(0).permutation(140_000) % 135_000
    texts = [None if number % 1000 == 7 else pattern.format(number) for number in numbers.tolist()]
    expected = sorted({text.strip() for text in texts if text})
    code_of = {text: code for code, text in enumerate(expected)}
    codes = [code_of[text.strip()] if text else len(expected) for text in texts]
    for source, options in sources_of(texts, tmp_path):
        data = nextbatch.load(source, missing=0, **options)
        assert data.categories["id"] == [*expected, None]
        same(data[:][0][:, 0], codes)


def test_many_texts_of_which_one_holds_a_zero_are_kept_apart():
    texts = [*(f"id{number}" for number in range(100_000)), "id1\0", "id1\0", "id1"]
    data = nextbatch.load(pd.DataFrame({"id": pd.Series(texts, dtype=object)}))
    assert data.categories["id"] == sorted(set(texts))
    assert data.column("id").tolist() == texts


@pytest.mark.parametrize("memory", ["1GB", "100KB"])
@pytest.mark.parametrize("last", ["z", "z\0z"])
def test_many_ids_in_parquet_get_their_sorted_codes(tmp_path, memory, last):
    ids = [*IDS, last]
    pq.write_table(pa.table({"id": [*ids, *ids, None]}), path := tmp_path / "ids.parquet")
    data = nextbatch.load(path, memory=memory)
    assert data.categories["id"] == sorted(ids)
    same(whole(data)[0][: len(ids), 0], np.argsort(np.argsort(np.array(ids, object))))
