import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock
from support import run_python, same, whole, write_numbered

import nextbatch
from nextbatch.cli.commands import convert_command
from nextbatch.core import progress

CALL = ["convert", "data.csv", "out.npy", "--label", "y"]


@pytest.fixture(autouse=True)
def x(tmp_path, monkeypatch):
    monkeypatch.setattr(convert_command, "_BATCH_BYTES", 1000)
    return write_numbered(tmp_path / "data.csv", 1000, labels=np.arange(1000) % 7)


def test_all_rows_arrive_in_order(cli, x):
    done = cli(*CALL, "--memory", "1KB")
    assert done.out == "Wrote out.npy: float32 (1000, 3)\nWrote out_y.npy: int64 (1000,)\n"
    same(np.load("out.npy"), x, np.float32)
    same(np.load("out_y.npy"), np.arange(1000) % 7, np.int64)
    assert sorted(os.listdir()) == ["data.csv", "out.npy", "out_y.npy"]


def test_a_cast_is_done_or_refused(cli, x):
    assert cli(*CALL, "--dtype", "uint8").status == 2
    assert os.listdir() == ["data.csv"]
    assert cli(*CALL, "--dtype", "int16", "--shape", "3,1").status == 0
    same(np.load("out.npy"), x[..., None], np.int16)


def test_a_recipe_prepares_other_data_alike(cli, write):
    write("a,y\n1,cat\n3,dog\n", "train.csv")
    write("a,y\n5,dog\n", "test.csv")
    done = cli("convert", "train.csv", "train.npy", "--label", "y", "--scale", "standard", "--recipe")
    assert "stand for 'cat', 'dog'" in done.out
    assert cli("convert", "test.csv", "test.npy", "--like", "train_recipe.json").status == 0
    x, y = whole(nextbatch.load("test.npy", "test_y.npy"))
    same(x, [[3]])
    same(y, [1])


def test_each_input_gets_a_file_in_the_same_folder(cli, x):
    assert cli(*CALL, "--features", "{'../a': [0, 1], 'b': [2]}").status == 0
    same(np.load("out_x_a.npy"), x[:, :2])
    same(np.load("out_x_b.npy"), x[:, 2:])
    assert "share a file name" in cli(*CALL, "--force", "--features", "{'a': [0], 'a!': [1]}").err


@pytest.mark.parametrize("name", ["out.npy", "out_y.npy"])
def test_nothing_is_replaced_unasked(cli, write, name):
    mine = write("mine", name)
    done = cli(*CALL)
    assert (done.status, mine.read_text(), sorted(os.listdir())) == (2, "mine", ["data.csv", name])
    assert "--force" in done.err
    assert cli(*CALL, "--force").status == 0
    assert len(np.load(name)) == 1000


def test_a_file_that_appears_meanwhile_is_kept(cli, write, monkeypatch):
    monkeypatch.setattr(convert_command, "require_space", lambda *_: write("mine", "out.npy"))
    assert cli(*CALL).status == 2
    assert Path("out.npy").read_text() == "mine"


def test_an_input_is_never_the_output(cli):
    np.save("a.npy", np.eye(3))
    assert "being read" in cli("convert", "*.npy", "a.npy", "--force", "--scale", 2).err
    assert "being read" in cli("convert", ".", "a.npy", "--force").err
    assert "must be a .npy file" in cli("convert", "a.npy", "data.csv", "--force").err
    same(np.load("a.npy"), np.eye(3))


@pytest.mark.filterwarnings("always::nextbatch.NextbatchWarning")
def test_labels_left_from_earlier_are_pointed_out(cli):
    cli(*CALL)
    assert cli("convert", "data.csv", "out.npy", "--force").err.startswith("Warning: out_y.npy is left from")


@pytest.mark.filterwarnings("always::nextbatch.NextbatchWarning")
def test_a_recipe_left_from_earlier_is_pointed_out(cli):
    cli(*CALL, "--recipe")
    assert cli(*CALL, "--force").err.startswith("Warning: out_recipe.json is left from")


def test_progress_goes_to_stderr(cli, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0)
    done = cli(*CALL, "--progress")
    assert "Writing out.npy" in done.err
    assert "Writing" not in done.out


def test_two_conversions_cannot_write_one_file(cli):
    os.mkdir(".out.npy.unfinished")
    with FileLock(".out.npy.unfinished/lock"):
        assert "another process" in cli(*CALL).err


def test_a_kill_loses_nothing_and_the_next_run_tidies_up(cli, write, x):
    old = write("old", "out.npy")
    code = """if True:
        import os, signal, sys
        from nextbatch.cli import main
        from nextbatch.core import progress
        def advance(bar, count):
            if bar._description.startswith("Writing"):
                os.kill(os.getpid(), signal.SIGKILL)
        progress._Bar.advance = advance
        main()
    """
    killed = subprocess.run([sys.executable, "-c", code, *CALL, "--force", "--progress"], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert (old.read_text(), sorted(os.listdir())) == ("old", [".out.npy.unfinished", "data.csv", "out.npy"])
    assert cli(*CALL, "--force").status == 0
    assert sorted(os.listdir()) == ["data.csv", "out.npy", "out_y.npy"]
    same(np.load("out.npy"), x)


def test_a_disk_too_small_is_refused_first(cli, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5000))
    assert "about 20 KB of space is needed, and 5 KB is free" in cli(*CALL).err
    assert os.listdir() == ["data.csv"]


def test_a_disk_that_fills_up_loses_nothing(cli, write):
    cli("inspect", "data.csv", "--label", "y")  # so that the limit meets only the conversion
    old = write("old", "out.npy")
    code = """
        import resource
        from nextbatch.cli import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        assert main() == 2
    """
    assert "out.npy: it cannot be written" in run_python(code, *CALL, "--force").stderr
    assert (old.read_text(), sorted(os.listdir())) == ("old", ["data.csv", "out.npy"])


def test_weights_get_a_file_of_their_own(cli, table):
    path = table({"a": [1, 2], "w": [0.5, 3]})
    assert cli("convert", path, "out.npy", "--weight", "w").status == 0
    assert (np.load("out.npy").tolist(), np.load("out_weight.npy").tolist()) == ([[1], [2]], [0.5, 3])
