"""The commands on pictures and on sequences, which are summed up and not shown value by value."""

import re

import numpy as np
import pytest
from PIL import Image
from support import same

import nextbatch
from nextbatch.cli.commands import convert_command
from nextbatch.cli.display import page, terminal
from nextbatch.cli.inspection import inspect

ROWS = [[1.0], [2, np.nan], [4, 5, 6], [7]] * 3


@pytest.mark.parametrize(
    ("shape", "names"),
    [("8,8,3", "red green blue"), ("3,8,8", "red green blue"), ("8,8", "grey"), ("8,8,2", "grey alpha")],
)
def test_pictures_are_shown_and_summed_up_by_channel(shape, names, cli, inspected, tmp_path):
    for row in range(10):
        folder = tmp_path / "pets" / ("cat", "dog")[row % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 9), (row, 0, 200)).save(folder / f"{row}.png")
    found = inspected("pets", "--shape", shape)
    assert [column["name"] for column in found["columns"]] == [
        *(f"mean {name}" for name in names.split()),
        "y",
    ]
    if "red" in names:
        assert [(column["min"], column["max"]) for column in found["columns"][:3]] == [
            (0, 9),
            (0, 0),
            (200, 200),
        ]
    assert [finding["kind"] for finding in found["findings"]] == ["sorted_by_label"]
    assert cli("inspect", "pets", "--shape", shape, "--html", "pets.html").status == 0
    assert len(re.findall(r"<figcaption[^>]*>cat<", (tmp_path / "pets.html").read_text())) == 5


@pytest.mark.parametrize("y", [[0, 1] * 6, [[1] * len(row) for row in ROWS]])
def test_sequences_are_summed_up_by_their_lengths(y, capsys):
    found = inspect(nextbatch.load(ROWS, y, pad=0), {"source": "rows"})
    assert (found.columns.names[0], found.columns.ranges.high[0]) == ("x: length", 3)
    assert [finding.cause[:32] for finding in found.findings] == ["The steps of x have 3 missing va"]
    terminal.show(found, every_column=False)
    assert "(32, None)" in capsys.readouterr().out
    assert "x: length" in page.render(found)


def test_convert_pads_every_row_to_the_longest(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(convert_command, "_BATCH_BYTES", 1)
    monkeypatch.setattr(convert_command, "open_data", lambda _: nextbatch.load(ROWS[:4], pad=-1))
    assert cli("convert", "rows.jsonl", "out.npy").status == 0
    same(np.load(tmp_path / "out.npy"), [[1, -1, -1], [2, np.nan, -1], [4, 5, 6], [7, -1, -1]])
