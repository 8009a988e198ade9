import base64
import io
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nextbatch

MARKUP = '"><script>alert(1)</script>{{7*7}}'


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]


@pytest.fixture
def page(cli):
    def page(*words):
        assert cli("inspect", *words, "--html", "page.html").status == 0
        return Page(Path("page.html").read_text(encoding="utf-8"))

    return page


def gradients(shape):
    """Smooth pictures (40, height, width, channels) that span 0 to 255."""
    slopes = np.random.default_rng(0).uniform(-1, 1, (2, 40, 1, 1, shape[2]))
    down, across = np.indices((*shape[:2], 1))[:2]
    values = slopes[0] * down + slopes[1] * across
    return np.rint(255 * (values - values.min()) / np.ptp(values)).astype(np.uint8)


def test_the_page_stands_alone_and_text_stays_text(page, table):
    columns = {MARKUP: [MARKUP, "\x1b[2J"] * 10, MARKUP + "gap": ["", 1] * 10, "y": [MARKUP] * 15 + ["b"] * 5}
    shown = page(table(columns, "<img src=x>.csv"), "--label", "y")
    for part in ("Class balance", "along the file", "Missing cells", "75.0%", "<img src=x>.csv", MARKUP):
        assert part in shown.text
    assert "\x1b" not in shown.text
    assert not {"script", "img", "link", "a"} & {tag for tag, _ in shown.tags}
    assert not {"src", "href"} & {name for _, attributes in shown.tags for name in attributes}


def test_the_label_along_the_file_shows_its_order(page, table):
    table({"a": range(30), "y": [0] * 10 + [1] * 20})
    first_class = page("data.csv", "--label", "y").all("path")[-1]["d"]
    assert first_class == "M0 0.0h1" + "V0.0h1" * 9 + "V100.0h1" * 20 + "V100H0z"


@pytest.mark.parametrize(
    ("shape", "stored"),
    [
        ((12, 12, 1), lambda x: x.reshape(40, -1)),
        ((12, 12, 3), lambda x: x.reshape(40, -1)),
        ((12, 12, 3), lambda x: x.transpose(0, 3, 1, 2).reshape(40, -1)),
        ((10, 16, 1), lambda x: x[..., 0] / 255),
    ],
)
def test_pictures_are_shown_as_they_are_with_their_labels(page, shape, stored):
    pictures = gradients(shape)
    np.save("x.npy", stored(pictures))
    np.save("y.npy", np.arange(40))
    shown = page("x.npy", "--y", "y.npy", "--classes", "sorted")
    labels = shown.text.partition("Sample pictures")[2].partition("Class balance")[0].split()[5:]
    assert len(labels) == 24
    for image, label in zip(shown.all("img"), labels, strict=True):
        pixels = np.array(Image.open(io.BytesIO(base64.b64decode(image["src"].partition(",")[2]))))
        np.testing.assert_array_equal(pixels.reshape(shape), pictures[int(label)])


def test_a_square_number_of_columns_makes_no_picture(page):
    np.save("x.npy", np.random.default_rng(0).integers(0, 256, (40, 144)))
    assert page("x.npy").all("img") == []


def test_only_an_earlier_report_is_replaced_unasked(cli, write):
    data, notes = write("a,b\n1,2\n"), write("mine", "notes.html")
    assert [cli("inspect", data, "--html", "page.html").status for _ in range(2)] == [0, 0]
    assert cli("inspect", data, "--html", notes).status == 2
    assert cli("inspect", data, "--html", data, "--force").status == 2
    assert (data.read_text(), notes.read_text()) == ("a,b\n1,2\n", "mine")
    assert cli("inspect", data, "--html", notes, "--force").status == 0
    assert notes.read_text(encoding="utf-8").startswith("<!DOCTYPE html>")


def test_a_notebook_shows_dataset_and_report_as_tables(table):
    data = nextbatch.load(table({MARKUP: ["", 1, 2], "y": [0, 1, 0]}), label="y")
    for thing in (data, nextbatch.check(data, model=nextbatch.Spec((None, 1)))):
        shown = Page(thing._repr_html_())
        assert shown.tags[0][0] == "table"
        assert shown.all("script") == []
        assert MARKUP in shown.text
