"""Text that is not UTF-8."""

import json

import pytest

import nextbatch
from nextbatch import DataError


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *[(wide, ["Zürich", "東京"]) for wide in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")],
        ("cp1252", ["café", "tea"]),
        ("cp1252", ["A Coruña", "Cádiz", "León", "Logroño"]),
        ("cp1252", ["São Paulo", "Zürich", "Åre"]),
        ("cp1252", ["°C", "µg"]),
        ("cp1252", ["père", "très"]),
        ("cp1252", ["5 € net", "Größe"]),
        ("cp1251", ["Москва", "Новосибирск", "Санкт-Петербург"]),
        ("cp932", ["こんにちは", "大阪", "東京"]),
        ("cp1250", ["Gdańsk", "Kraków", "Wrocław", "Łódź"]),
        ("cp1250", ["Plzeň", "Ústí", "České Budějovice"]),
        ("cp1253", ["Αθήνα", "Θεσσαλονίκη"]),
        ("cp1254", ["Eskişehir", "Muğla", "İstanbul"]),
        ("cp1255", ["חיפה", "ירושלים"]),
        ("cp1256", ["الرياض", "القاهرة"]),
        ("cp874", ["กรุงเทพ", "เชียงใหม่"]),
        ("cp949", ["부산", "서울", "인천"]),
        ("gb18030", ["上海", "北京", "广州"]),
        ("mac-roman", ["Düsseldorf", "Köln", "Müller"]),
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


@pytest.mark.parametrize("words", [["Logroño", "Málaga"], ["à", "è"]])
def test_encoding_settles_a_file_too_short_to_tell(write, words):
    path = write("\n".join(["word", *words]).encode("cp1252"))
    assert list(nextbatch.load(path, encoding="cp1252", header=0).categories["word"]) == words


@pytest.mark.parametrize(
    "text",
    ["word,n\n<meta charset=cp1251>,1\né,2\n", "word\x01n\na\x011\nb\x012\n", "word,n\n+AOk-,1\n~{0!~},2\n"],
)
def test_utf8_is_never_taken_for_something_else(write, text):
    words = [line[:-2] for line in text.splitlines()[1:]]
    data = nextbatch.load(write(text), sep=text[4])
    assert list(data.categories["word"]) == words


@pytest.mark.parametrize("start", ["tea", "\x1b[0m", "a\x0cb", "a\x01b", "<meta charset=iso-8859-1>"])
@pytest.mark.parametrize("offset", [(1 << 14) - 3, (1 << 14) - 2, (1 << 14) - 1, 1 << 14, 1 << 15])
def test_utf8_is_kept_wherever_its_first_accent_comes(write, start, offset):
    top = f"word,n\n{start},1\n" + "tea,1\n" * 2000
    path = write(top + "x" * (offset - len(top) - 3) + ",1\n" + "𝄞é,2\n")
    assert nextbatch.load(path).column("word")[-1] == "𝄞é"


@pytest.mark.parametrize(
    ("encoding", "options", "short"),
    [
        ("cp1252", {}, "Logroño"),
        ("cp1252", {}, "à"),
        ("iso8859-2", {"encoding": "latin2"}, "Śląsk"),
        ("shift_jis", {"encoding": "sjis"}, "男~"),
    ],
)
def test_a_short_file_is_decoded_as_training_was(write, tmp_path, encoding, options, short):
    others = ["tea"] if options else ["Besançon", "Nîmes", "Orléans", "São Paulo", "très tôt"]
    text = "word,n\n" + "".join(f"{word},1\n" for word in [short, *others])
    train = nextbatch.load(write(text.encode(encoding), "train.csv"), **options)
    train.recipe.save(tmp_path / "recipe.json")
    assert json.loads((tmp_path / "recipe.json").read_text())["inferred"]["encoding"] == encoding
    for served_in in (encoding, "utf-8", "utf-16"):
        served = nextbatch.load(
            write(f"word,n\n{short},1\n".encode(served_in)), like=tmp_path / "recipe.json"
        )
        assert served[:][0].tolist() == train[:1][0].tolist()


def test_training_in_utf8_rules_out_no_code_page(write):
    text = "word,n\n" + "Москва,1\n" + "Новосибирск,2\n"
    train = nextbatch.load(write(text, "train.csv"))
    assert nextbatch.load(write(text.encode("cp1251")), like=train)[:][0].tolist() == [[0, 1], [1, 2]]


def test_a_byte_beyond_the_start_is_refused_with_a_fix_that_works(write):
    path = write(("word,n\n" + "tea,1\n" * 5000 + "café,2\n").encode("cp1252"))
    with pytest.raises(DataError, match=r"line 5,?002") as caught:
        nextbatch.load(path)
    assert list(nextbatch.load(path, **caught.value.fix.options[0]).categories["word"]) == ["café", "tea"]


@pytest.mark.parametrize(
    ("towns", "encoding"), [(["Logroño", "Málaga"], "cp1252"), (["Łódź", "Toruń"], "cp1250")]
)
def test_a_short_file_is_read_in_a_code_page_that_has_the_categories_of_training(towns, encoding, write):
    text = f"town,n\n{towns[0]},1\n{towns[1]},2\n"
    train = nextbatch.load(write(text, "train.csv"))
    assert nextbatch.load(write(text.encode(encoding)), like=train).column("town").tolist() == towns
