import pickle

import pytest

from nextbatch import DataError, NextbatchWarning
from nextbatch.core.errors import Fix, warn


def test_a_fix_writes_its_options_into_its_text():
    fix = Fix({"drop": ["id"]}, " or ", {"sep": ";", "header": None})
    assert fix == """drop=['id'] or sep=";", header=None"""
    assert fix.options == ({"drop": ["id"]}, {"sep": ";", "header": None})


@pytest.mark.parametrize(
    ("value", "quote", "text"),
    [
        ("mean", '"', '"mean"'),
        ("mean", "'", "'mean'"),
        ('5"', '"', """'5"'"""),
        ("it's", "'", '''"it's"'''),
        ("\t", '"', r"'\t'"),
        (..., '"', "..."),
        ({"ids": [...], "rest": ["a"]}, '"', "{'ids': [...], 'rest': ['a']}"),
    ],
)
def test_a_value_is_written_as_python_reads_it(value, quote, text):
    assert Fix({"label": value}, quote=quote) == f"label={text}"


def test_nesting_and_joining_keep_the_options():
    fix = Fix.joined(
        "; ", [Fix("try ", Fix({"scale": 255})), "pray", Fix.described("or reshape", {"shape": ...})]
    )
    assert fix == "try scale=255; pray; or reshape"
    assert fix.options == ({"scale": 255}, {"shape": ...})


def test_text_that_looks_like_an_option_is_none():
    assert DataError.of("a cell says drop=['a']", fix="remove sep=';' from it").fix.options == ()


def test_an_error_keeps_its_parts_through_a_pickle():
    error = DataError.of("bad \x1b[2J", where="a.csv, line 3", fix=Fix({"drop": [...]}))
    copy = pickle.loads(pickle.dumps(error))
    assert str(copy) == "a.csv, line 3: bad \\x1b[2J\n  Fix: drop=[...]"
    assert (copy.where, copy.cause, copy.fix.options) == ("a.csv, line 3", "bad \\x1b[2J", ({"drop": [...]},))


def test_a_warning_has_the_same_parts_and_points_at_the_caller():
    with pytest.warns(NextbatchWarning) as caught:
        warn("odd", where="row 3", fix=Fix({"scale": 255}))
    (record,) = caught
    assert str(record.message) == "row 3: odd. Fix: scale=255"
    assert (record.filename, record.message.fix.options) == (__file__, ({"scale": 255},))


def test_a_fix_can_lose_the_clauses_of_some_options():
    as_text = Fix({"text": ["a; b"]}, " reads it as categories")
    fix = Fix(
        as_text, "; correct it; or ", {"na_values": ["x, or y"]}, " reads it, and ", {"drop": ["a"]}, " not"
    )
    kept = pickle.loads(pickle.dumps(fix)).adjusted(
        lambda options: options if "na_values" in options else None
    )
    assert (kept, kept.options) == (
        "correct it; or na_values=['x, or y'] reads it",
        ({"na_values": ["x, or y"]},),
    )
    assert as_text.adjusted(lambda _: None) == ""
    assert fix.adjusted(dict) == fix
    assert as_text.adjusted(lambda _: {"text": [0]}) == "text=[0] reads it as categories"
