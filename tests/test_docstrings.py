"""`help()` is enough to use any public call: it names each parameter, and its example runs."""

import doctest
import inspect
from pathlib import Path

import numpy as np
import pytest
from reference_page import PAGE, entries_of, page_text, parameters_of, public_objects, sections_of
from support import run_python

import nextbatch
from nextbatch.core.errors import Fix

PETS = """\
id,weight,colour,kind
101,4.2,black,cat
102,21.0,brown,dog
103,3.6,white,cat
104,30.5,black,dog
105,5.1,brown,cat
106,12.4,white,dog
107,4.8,black,cat
108,18.9,brown,dog
"""
# Importing TensorFlow would change the process for the tests that follow.
IN_A_NEW_PROCESS = {"Loader.to_keras", "Loader.to_tf"}


PUBLIC = public_objects()
CALLS = [name for name, thing in PUBLIC.items() if parameters_of(thing) is not None]


def run_example(name):
    thing = Fix if name == "Fix" else PUBLIC[name]
    Path("pets.csv").write_text(PETS)
    test = doctest.DocTestParser().get_doctest(
        thing.__doc__, {"nextbatch": nextbatch, "np": np}, name, None, 0
    )
    test.globs["Fix"] = Fix
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted
    assert not failed


@pytest.mark.parametrize("name", [*PUBLIC, "Fix"])
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if name in IN_A_NEW_PROCESS:
        code = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import test_docstrings as t"
        run_python(f"{code}; t.run_example({name!r})")
    else:
        run_example(name)


@pytest.mark.parametrize("name", CALLS)
def test_each_parameter_is_described(name):
    _, sections = sections_of(PUBLIC[name])
    assert list(entries_of(sections.get("Args", ""))) == list(parameters_of(PUBLIC[name]))


def test_next_batch_takes_the_options_of_batches():
    calls = nextbatch.Dataset.batches, nextbatch.Dataset.next_batch
    batches, next_batch = (list(inspect.signature(call).parameters) for call in calls)
    assert next_batch == batches


def test_the_reference_is_what_the_docstrings_say():
    assert PAGE.read_text() == page_text(), "run `python tests/reference_page.py`"


def test_public_objects_show_only_what_the_reference_lists():
    data = nextbatch.load(np.zeros((4, 2)))
    members = [f"{type(thing).__name__}.{name}" for thing in (data, data.batches(2)) for name in dir(thing)]
    assert [name for name in members if "._" not in name and name not in PUBLIC] == []
