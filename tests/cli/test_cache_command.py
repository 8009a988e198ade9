import gzip

import nextbatch


def test_it_lists_and_clears_only_its_own(cli, write, cache_dir):
    assert cli("cache").out.endswith("is empty.\n")
    cli("inspect", write("a,b\n1,2\n", "odd\x1b[2J.csv").name)
    others = [cache_dir / "notes.txt", cache_dir / "entries" / "thesis.data"]
    for other in others:
        other.write_text("mine")
    listing = cli("cache").out
    assert "holds 1 entry" in listing
    assert r"odd\x1b[2J.csv" in listing
    assert cli("cache", "clear").out.endswith("is empty.\n")
    assert [other.read_text() for other in others] == ["mine", "mine"]


def test_what_is_in_use_stays(cli, write):
    data = nextbatch.load(write(gzip.compress(b"a,b\n1,2\n"), "data.csv.gz"), cache_dir="own")
    assert "data.csv.gz (in use)" in cli("cache", "clear", "--cache-dir", "own").out
    assert data[0][0].tolist() == [1, 2]
