import pickle

import numpy as np
import pytest

import nextbatch
from nextbatch import DataError, NextbatchWarning, ShapeError, Spec

SPARSE = "sparse_categorical_crossentropy"
GAPS, FROM_ONE = np.full((6, 4), np.nan), [1, 2, 3] * 2


def test_a_finding_is_a_text_with_its_parts_that_survives_pickling():
    report = nextbatch.check(np.zeros((6, 4)), FROM_ONE, model=Spec((None, 4), (None, 3), SPARSE))
    copy = pickle.loads(pickle.dumps(report))
    assert copy == report
    (problem,), (adaptation,) = copy.problems, copy.adaptations
    assert problem == f"{problem.cause}\n  Fix: {problem.fix}"
    assert (problem.where, problem.fix.options) == (None, ({"classes": "sorted"},))
    assert (adaptation.cause, adaptation.fix, adaptation.fix.options) == (adaptation, "", ())


def test_an_error_of_load_keeps_its_parts_as_a_finding(write):
    path = write("")
    with pytest.raises(DataError) as caught:
        nextbatch.load(path)
    report = nextbatch.check(path, model=Spec((None, 4)))
    (problem,) = report.problems
    assert problem == str(caught.value)
    assert (problem.where, problem.cause, problem.fix) == (str(path), "the file is empty", caught.value.fix)
    assert f"{path}: the file is empty" in report._repr_html_()


def test_all_problems_become_one_error_with_all_their_options():
    model = Spec((None, 4), (None, 3), SPARSE)
    report = nextbatch.check(GAPS, FROM_ONE, model=model)
    with pytest.raises(ShapeError) as caught:
        nextbatch.load(GAPS, FROM_ONE).batches(2, model=model)
    assert str(caught.value) == str(report)
    assert caught.value.cause == f"{report.problems[0].cause}. {report.problems[1].cause}"
    assert caught.value.fix.options == ({"missing": "mean"}, {"missing": "drop"}, {"classes": "sorted"})


def test_without_a_model_a_problem_is_a_data_error():
    with pytest.raises(DataError) as caught:
        nextbatch.load(GAPS).batches(2, dtype="int32")
    assert str(caught.value) == f"{caught.value.cause}\n  Fix: {caught.value.fix}"
    assert caught.value.fix.options == ({"missing": 0},)


def test_all_warnings_become_one_that_gives_a_shared_fix_once():
    x = {"a": np.full((6, 1), 1e6), "b": np.full((6, 1), 2e6)}
    with pytest.warns(NextbatchWarning) as caught:
        loader = nextbatch.load(x).batches(2, model=Spec({"a": (None, 1), "b": (None, 1)}))
    (warning,) = [each.message for each in caught]
    first, second = loader.report.notes
    assert str(warning) == f"{first.cause}. {second.cause}. Fix: `load(..., scale='standard')`"
    assert warning.fix.options == ({"scale": "standard"},)


def test_a_report_shows_only_what_the_docs_do():
    report = nextbatch.check(np.zeros((6, 4)), model=Spec((None, 4)))
    assert [name for name in dir(report) if not name.startswith("_")] == [
        "adaptations",
        "notes",
        "ok",
        "problems",
    ]


@pytest.mark.parametrize(
    ("y", "model", "first_line"),
    [
        ([0, 1] * 3, Spec((None, 4), (None, 2), SPARSE), "The data fits."),
        (None, Spec((None, 4)), "The data fits."),
        ([0, 1] * 3, Spec((None, 4)), "Not checked: y against the loss. No problem was found in the rest."),
        (None, Spec(None), "Not checked: the shape of x. No problem was found in the rest."),
        (None, None, "Not checked: the fit to a model. No problem was found in the rest."),
    ],
)
def test_a_report_says_that_the_data_fits_only_if_all_was_checked(y, model, first_line):
    report = nextbatch.load(np.zeros((6, 4)), y).batches(2, model=model).report
    assert report.ok
    assert str(pickle.loads(pickle.dumps(report))).splitlines()[0] == first_line
