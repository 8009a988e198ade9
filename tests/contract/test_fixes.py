"""Each fix is taken out of the message, run as it is written, and must make the data fit."""

import ast
import re
from dataclasses import replace

import numpy as np
import pytest
from fitting_helpers import numbers

import nextbatch
from nextbatch import Spec

THREE, TWO = np.arange(12) % 3, np.arange(12) % 2
SPARSE = "sparse_categorical_crossentropy"


def with_value(array, value):
    array = array.astype(float)
    array[5] = value
    return array


class Script:
    """A user's script, into which fixes are pasted."""

    def __init__(self, x, y, model):
        self.names = {"x": x, "y": y, "np": np}
        self.model, self.options, self.windows = model, {}, None

    def paste(self, code):
        if code.startswith("load(..., "):
            self.options |= eval(code.replace("load(..., ", "dict("))
        elif code.startswith("data."):
            self.windows = code
        elif code.startswith("loss="):
            self.model = replace(self.model, loss=ast.literal_eval(code.removeprefix("loss=")))
        elif code.startswith("(None"):
            self.model = replace(self.model, input=ast.literal_eval(code))
        elif code.endswith(("unit", "units")):
            self.model = replace(self.model, output=(None, int(code.split()[0])))
        else:
            exec(code, self.names)

    def data(self):
        data = nextbatch.load(self.names["x"], self.names["y"], **self.options)
        return eval(self.windows, {"data": data}) if self.windows else data


def pieces(fix):
    return [code or units for code, units in re.findall(r"`([^`]+)`|(\d+ output units?)", fix)]


# x, y, the model, and the alternatives in the fix: the positions of the pieces of code that make up each.
CASES = {
    "width": (numbers(12, 7), None, Spec((None, 9)), [[0]]),
    "one column too many": (numbers(12, 8), None, Spec((None, 7)), [[0], [1], [2]]),
    "no batch axis": (numbers(12, 7), None, Spec((7,)), [[0]]),
    "batch size in the shape": (numbers(12, 6, 5), None, Spec((None, 4, 6, 5)), [[0], [1]]),
    "row count in the shape": (numbers(12, 7), None, Spec((None, 12, 7)), [[0], [1], [2]]),
    "both in the shape": (numbers(4, 9), None, Spec((None, 32, 4, 9, 1)), [[0], [1, 2]]),
    "table for sequences": (numbers(12, 7), None, Spec((None, 5, 7)), [[0], [1]]),
    "flat sequences": (numbers(12, 21), None, Spec((None, None, 7)), [[0]]),
    "flat colour": (numbers(12, 75), None, Spec((None, 5, 5, 3)), [[0], [1], [2]]),
    "on its side": (numbers(12, 7, 6, 3), None, Spec((None, 6, 7, 3)), [[0], [1]]),
    "colour for grey": (numbers(12, 6, 6, 3), None, Spec((None, 1, 6, 6)), [[0]]),
    "grey for colour": (numbers(12, 6, 6), None, Spec((None, 3, 6, 6)), [[0]]),
    "alpha": (numbers(12, 6, 6, 4), None, Spec((None, 6, 6, 3)), [[0]]),
    "NaN in x": (with_value(numbers(12, 2), np.nan), None, Spec((None, 2)), [[0], [1]]),
    "inf in x": (with_value(numbers(12, 2), np.inf), None, Spec((None, 2)), [[0, 1], [0, 2]]),
    "NaN in y": (numbers(12, 2), with_value(TWO, np.nan), Spec((None, 2), (None, 1), "mse"), [[0, 1]]),
    "scalar y": (numbers(12, 2), 1, Spec((None, 2), (None, 1), "mse"), [[0]]),
    "one sample": (numbers(2), 1, Spec(None, (None, 1), "mse"), [[1]]),
    "y on its side": (numbers(12, 2), numbers(3, 12), Spec((None, 2), (None, 3), "mse"), [[0]]),
    "labels from 1": (numbers(12, 2), THREE + 1, Spec((None, 2), (None, 3), SPARSE), [[0]]),
    "signs": (numbers(12, 2), 2 * TWO - 1, Spec((None, 2), (None, 1), "binary_crossentropy"), [[0]]),
    "rows of signs": (numbers(12, 2), 2 * np.eye(2)[TWO] - 1, Spec((None, 2), (None, 2), "bce"), [[0]]),
    "fractions": (numbers(12, 2), THREE / 2, Spec((None, 2), (None, 3), SPARSE), [[0, 1], [2]]),
    "too few units": (numbers(12, 2), THREE * 5, Spec((None, 2), (None, 2), SPARSE), [[0, 1]]),
    "classes for a sigmoid": (numbers(12, 2), THREE + 1, Spec((None, 2), (None, 1), "bce"), [[0, 1, 2], [3]]),
    "narrow one-hot": (numbers(12, 2), np.eye(3)[THREE], Spec((None, 2), (None, 5), "kld"), [[0], [1]]),
    "soft for sparse": (
        numbers(12, 2),
        np.full((12, 2), 0.5),
        Spec((None, 2), (None, 2), SPARSE),
        [[0], [1]],
    ),
    "one target": (numbers(12, 2), THREE, Spec((None, 2), (None, 3), "mse"), [[0], [2]]),
}


@pytest.mark.parametrize(("x", "y", "model", "alternatives"), CASES.values(), ids=CASES)
def test_the_fix_works(x, y, model, alternatives):
    (problem,) = nextbatch.check(x, y, model=model).problems
    for alternative in alternatives:
        script = Script(x, y, model)
        for position in alternative:
            script.paste(pieces(problem.fix)[position])
        batch, _ = next(iter(script.data().batches(4, model=script.model)))
        assert np.isfinite(batch).all()


@pytest.mark.parametrize(
    ("text", "width", "alternatives"),
    [
        ("id,a,b\n" + "".join(f"{n},{n % 3},{n % 2}\n" for n in range(9)), 2, [[0], [1]]),
        ("name,a\n" + "".join(f"it's {n},{n % 3}\n" for n in range(200)), None, [[0], [1]]),
        ("a,b\n1.5,2\ninf,3\n2.5,4\n", 2, [[0, 1], [0, 2]]),
    ],
    ids=["one column too many", "names", "inf"],
)
def test_the_fix_works_on_a_file(write, text, width, alternatives):
    path, model = write(text), Spec((None, width))
    (problem,) = nextbatch.check(path, model=model).problems
    for alternative in alternatives:
        script = Script(path, None, model)
        for position in alternative:
            script.paste(pieces(problem.fix)[position])
        assert nextbatch.check(script.data(), model=model).ok


def test_the_fix_for_large_features_leaves_nothing_to_note():
    script = Script(893745698 + np.arange(12)[:, None], None, Spec((None, 1)))
    for note in nextbatch.check(script.data(), model=script.model).notes:
        script.paste(pieces(note.fix)[0])
    loader = script.data().batches(12, model=script.model)
    assert loader.report.notes == []
    assert len(np.unique(next(iter(loader))[0])) == 12
