"""What millions of distinct texts cost."""

import numpy as np
import pytest
from peaks import extra_megabytes

import nextbatch
from nextbatch.sources.csv import dictionaries


@pytest.mark.parametrize("pattern", ["{:x}u", "customer-{:09d}"])
def test_dictionaries_that_overlap_are_counted_together(pattern):
    def of(numbers):
        return dictionaries.of([], {0: (list(map(pattern.format, numbers)), np.zeros(len(numbers)))})

    estimate = dictionaries.estimated_texts([of(range(200_000)), of(range(100_000, 300_000))])
    assert estimate == pytest.approx(300_000, rel=0.1)


@pytest.mark.parametrize("count", [3, 1000, 1001])
def test_a_tight_table_of_any_size_finds_each_text(count, write, monkeypatch):
    monkeypatch.setattr(dictionaries, "_ROOMY_PLACES", 0)
    numbers = np.random.default_rng(0).permutation(count)
    path = write("id,n\n" + "".join(f"customer-{number:05d},1\n" for number in numbers))
    x, _ = nextbatch.load(path, text=["id"], memory=0)[:]
    assert x[:, 0].tolist() == numbers.tolist()


def test_an_id_in_a_file_takes_under_100_bytes_beyond_its_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in (("few.csv", 20_000), ("ids.csv", 2_000_000)):
        (tmp_path / name).write_text("id,n\n" + "".join(f"user{n:08d},1\n" for n in range(count)))
    work = "nextbatch.load('{}.csv', text=['id'], threads=2).next_batch(32)"
    nextbatch.load("few.csv").next_batch(32)  # compiles, if that is still to do
    assert extra_megabytes(work.format("few"), work.format("ids")) / 2 < 100 + len("user00000000")
