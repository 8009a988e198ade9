import json
import shlex

import numpy as np
import pytest
from support import run_python

import nextbatch

LOSS = "categorical_crossentropy"


@pytest.fixture(autouse=True)
def pixels(table):
    """Pictures of 4 x 4, labelled 1 to 3."""
    return table({f"p{at}": np.arange(12) + at for at in range(16)} | {"y": np.arange(12) % 3 + 1})


@pytest.mark.parametrize("shape", ["4,4,1", "None,4,4,1", "(None, 4, 4, 1)", "-1,4,4,1", "4x4x1"])
def test_data_that_fits_prints_the_report(cli, pixels, shape):
    done = cli("check", pixels, "--label", "y", "--input", shape, "--output", 4, "--loss", LOSS)
    model = nextbatch.Spec((None, 4, 4, 1), (None, 4), LOSS)
    assert (done.status, done.out) == (
        0,
        f"{nextbatch.check(nextbatch.load(pixels, label='y'), model=model)}\n",
    )


def test_a_misfit_exits_with_1_and_its_flag_mends_it(cli, pixels):
    call = ["check", pixels, "--label", "y", "--input", 16, "--output", 3, "--loss", LOSS]
    done = cli(*call)
    assert done.status == 1
    assert "--classes sorted" in done.out
    report = json.loads(cli(*call, "--json").out)
    assert not report["ok"]
    assert cli(*call, *shlex.split(report["problems"][0]["flags"][0])).status == 0


def test_several_inputs(cli, pixels):
    call = ["check", pixels, "--features", "{'a': [0, 1], 'b': [2]}", "--input"]
    assert [cli(*call, f"{{'a': {size}, 'b': 1}}").status for size in (2, 3)] == [0, 1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--model --input is required"),
        ("--input 16 --model a.keras", "not allowed with"),
        ("--input 0", "not a shape"),
        ("--input 16 --loss categorical_crosentropy", LOSS),
        ("--input 16 --label z", "not a column"),
        ("--model a.keras", "no such file"),
        ("--model a.keras --output 3", "its own shapes"),
        ("--model data.csv", "not a .keras file"),
    ],
)
def test_a_wrong_call_exits_with_2(cli, flags, message):
    done = cli("check", "data.csv", *flags.split())
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_a_saved_model_is_checked_and_its_code_never_run(pixels, tmp_path):
    code = """
        import os, sys
        import keras
        from nextbatch.cli import main

        os.chdir(sys.argv[1])
        plain = keras.Sequential([keras.Input((16,)), keras.layers.Dense(3, "softmax")])
        plain.compile(loss="categorical_crossentropy")
        plain.save("plain.keras")
        keras.Sequential([keras.Input((16,)), keras.layers.Lambda(lambda x: x + 1)]).save("code.keras")
        call = ["check", "data.csv", "--label", "y", "--model"]
        endings = ["plain.keras"], ["plain.keras", "--classes", "sorted"], ["code.keras"]
        print([main(call + ending) for ending in endings])
    """
    done = run_python(code, tmp_path, KERAS_BACKEND="jax")
    assert done.stdout.endswith("[1, 0, 2]\n")
    assert "safe mode" in done.stderr
