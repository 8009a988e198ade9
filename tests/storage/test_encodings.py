"""Text that is not UTF-8."""

import pytest

import nextbatch
from nextbatch import DataError


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *[(wide, ["Zürich", "東京"]) for wide in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")],
        ("cp1252", ["café", "tea"]),
        ("cp1252", ["Logroño", "Málaga"]),
        ("cp1252", ["São Paulo", "Zürich", "Åre"]),
        ("cp1252", ["°C", "µg"]),
        ("cp1252", ["à", "è"]),
        ("cp1252", ["5 € net", "Größe"]),
        ("cp1251", ["Москва", "Новосибирск", "Санкт-Петербург"]),
        ("cp932", ["こんにちは", "大阪", "東京"]),
    ],
)
def test_encodings_are_recognised(write, encoding, words):
    text = "word,n\r\n" + "".join(f"{word},1\r\n" for word in words)
    assert list(nextbatch.load(write(text.encode(encoding))).categories["word"]) == words


def test_encoding_settles_it_and_a_wrong_one_is_refused(write):
    path = write("word,n\nLodz,0\nŁódź,1\n".encode("cp1250"))
    assert list(nextbatch.load(path, encoding="cp1250").categories["word"]) == ["Lodz", "Łódź"]
    with pytest.raises(DataError, match="line 3: the text is not valid ascii"):
        nextbatch.load(path, encoding="ascii")
    with pytest.raises(DataError, match="not an encoding"):
        nextbatch.load(path, encoding="klingon")


def test_utf8_is_not_copied_wherever_the_samples_cut_it(write, cache_dir):
    path = write("word,n\n" + "東京都千代田区,1\n" * 60_000)
    assert list(nextbatch.load(path).categories["word"]) == ["東京都千代田区"]
    assert all(cached.stat().st_size != path.stat().st_size for cached in cache_dir.rglob("*.data"))
