"""Joined texts stand for the list of them."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import same, whole

import nextbatch
from nextbatch.cells.joined_texts import JoinedTexts, split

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
def test_texts_that_may_need_trimming_or_have_twins_are_a_list(odd):
    texts = split_again([*IDS, odd])
    assert isinstance(texts, list)
    assert texts == [*IDS, odd]


@pytest.mark.parametrize("memory", ["1GB", "100KB"])
@pytest.mark.parametrize("last", ["z", "z\0z"])
def test_many_ids_in_parquet_get_their_sorted_codes(tmp_path, memory, last):
    ids = [*IDS, last]
    pq.write_table(pa.table({"id": [*ids, *ids, None]}), path := tmp_path / "ids.parquet")
    data = nextbatch.load(path, memory=memory)
    assert data.categories["id"] == sorted(ids)
    same(whole(data)[0][: len(ids), 0], np.argsort(np.argsort(np.array(ids, object))))
