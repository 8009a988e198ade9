"""The Python blocks of each page run, in order, as one script."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from support import run_python

import nextbatch

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def write_samples(write):
    rng = np.random.default_rng(0)

    def table(name, header, rows):
        write("\n".join([header, *(",".join(map(str, row)) for row in rows), ""]), name)

    passengers = [(n, f"T-{n}", n % 60 or "", n * 0.5, "CQS"[n % 3], n % 2) for n in range(300)]
    table("train.csv", "id,ticket,age,fare,port,survived", passengers)
    table("test.csv", "id,ticket,age,fare,port", [row[:-1] for row in passengers[:50]])
    table("sensors.csv", "sensor,heat,wind,load", [("ab"[n % 2], *rng.random(3)) for n in range(400)])
    areas = rng.integers(30, 200, 300)
    table(
        "houses.csv",
        "area,rooms,price",
        [(area, area // 25 if area % 9 else "", area * 3000) for area in areas],
    )
    table("survey.csv", "age,people,hours", rng.integers(1, 60, (100, 3)))
    table("pixels.csv", "label," + ",".join(f"p{n}" for n in range(784)), rng.integers(0, 10, (200, 785)))
    table("wide.csv", "#," + ",".join(f"c{n}" for n in range(6100)), rng.integers(0, 10**9, (20, 6101)))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, write, tmp_path, monkeypatch):
    write_samples(write)
    monkeypatch.chdir(tmp_path)
    assert "Warning" not in run_python("\n".join(blocks(page))).stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
        ]


def test_the_reference_names_every_option():
    reference = (ROOT / "docs" / "reference.md").read_text()
    options = {
        *inspect.signature(nextbatch.load).parameters,
        *inspect.signature(nextbatch.Dataset.batches).parameters,
    }
    assert [name for name in options - {"self", "size"} if f"`{name}`" not in reference] == []
