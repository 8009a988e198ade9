import json
from types import SimpleNamespace

import pytest

from nextbatch.cli import main


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run a command in this process, from the test's folder, 80 columns wide."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run(*words):
        try:
            status = main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def inspected(cli):
    def run(*words):
        done = cli("inspect", *words, "--json")
        assert (done.status, done.err) == (0, "")
        return json.loads(done.out, parse_constant=pytest.fail)

    return run


@pytest.fixture
def table(write):
    """Write a dict of columns as a CSV with every text quoted."""

    def cell(value):
        return '"' + value.replace('"', '""') + '"' if isinstance(value, str) else str(value)

    def table(columns, name="data.csv"):
        rows = [columns, *zip(*columns.values(), strict=True)]
        return write("".join(",".join(map(cell, row)) + "\n" for row in rows), name)

    return table
