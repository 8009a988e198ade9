import pickle
from datetime import UTC, datetime

import numpy as np
import pytest
from support import same

from nextbatch.cells.categories import bucket, cleaned, encode
from nextbatch.cells.inference import RULES, infer, rule_for
from nextbatch.cells.numerals import infer_marks
from nextbatch.cells.text_column import CellError, TextColumn
from nextbatch.core.options import ReadOptions

DAY = datetime(2021, 3, 14, tzinfo=UTC).timestamp()


def column_of(name, cells, options):
    """The rules need no source: a list will do."""
    cells = cleaned(list(cells), options.na_values)
    texts, codes = encode(cells)
    return TextColumn(
        name=name,
        texts=texts,
        count_cells=lambda: np.bincount(codes[codes >= 0]),
        find_first=lambda wanted: next(
            (f"row {row}", cell) for row, cell in enumerate(cells) if cell in wanted
        ),
        has_gaps="" in cells,
        marks=infer_marks(cells, options),
        options=options,
    )


def meaning(cells, kind=None, **options):
    """The kind of a column with these cells and, unless it is text, the value of each."""
    column = column_of("c", cells, ReadOptions(**options))
    verdict = infer(column, kind)
    if verdict.kind == "text":
        return "text", None
    return verdict.kind, verdict.values[[column.texts.index(cell) for cell in cells]]


def refusal(cells, kind=None, **options):
    with pytest.raises(CellError) as caught:
        meaning(cells, kind, **options)
    return pickle.loads(pickle.dumps(caught.value))


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_each_rule_decides_its_example(rule):
    assert rule_for(column_of("n", rule.example, ReadOptions())) is rule


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1,500", "2,5"], {}, [1.5, 2.5]),
        (["1.234,5", "1.500"], {}, [1234.5, 1500]),
        (["1\u00a0234", "\u22122", "'3'", "1.0D+02"], {}, [1234, -2, 3, 100]),
        (["12,34,567"], {"thousands": ","}, [1234567]),
        (["-999.0", "1"], {"na_values": ["-999"]}, [np.nan, 1]),
        (["[[1, 2], [3, NA]]", "{5;6;7;8}", "?"], {}, [[1, 2, 3, np.nan], [5, 6, 7, 8], [np.nan] * 4]),
        (["1,5 2,5"], {"decimal": ","}, [[1.5, 2.5]]),
        (["9007199254740993", "1.0"], {}, np.array([2**53 + 1, 1])),
    ],
)
def test_numbers_and_lists(cells, options, values):
    kind, found = meaning(cells, **options)
    assert kind == "number"
    same(found, values)


def test_shares_are_of_cells_and_not_of_distinct_texts():
    words = [f"word {number}" for number in range(300)]
    assert "and 299 more such cells" in refusal(["0"] * 6000 + words).error.cause
    assert meaning(["0"] * 300 + words) == ("text", None)
    assert refusal(["[1, 2]"] * 20 + ["none"]).text == "none"


def test_booleans_in_any_case_with_gaps():
    kind, values = meaning(["FALSE", "NA", "True", "true"])
    assert kind == "boolean"
    np.testing.assert_array_equal(values, [0, np.nan, 1, 1])


@pytest.mark.parametrize(
    "texts",
    [
        ["no", "yes"],
        ["false", "maybe", "true"],
        ["null", "void"],
        ["1.2.10", "1.3.11"],
        ["10.0.0.1", "10.0.0.2"],
        ["+", "-"],
        ["1", "2", "3+"],
        ["$10-$20", "$20-$30"],
        ["12-34-56", "98-76-54"],
        ["now", "today"],
        [f"{number * 2654435761 % 2**32:08x}" for number in range(5000)],
    ],
)
def test_words_stay_words(texts):
    assert meaning(texts) == ("text", None)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2021-03-14", 0),
        ("2021-03-14T01:02:03.25Z", 3723.25),
        ("2021-03-14 03:00:00+02:00", 3600),
        ("2021-03-14 01:00:00 UTC", 3600),
        ("2021/3/14", 0),
        ("14.03.2021 1:30", 5400),
        ("3/14/21 1:00 PM", 46800),
        ("14-Mar-2021", 0),
        ("14MAR2021", 0),
        ("March 14, 2021", 0),
        ("Sun, 14 Mar 2021 00:01:00 -0100", 3660),
    ],
)
def test_dates_are_seconds_since_1970(text, seconds):
    kind, values = meaning(["N/A", text])
    assert kind == "date"
    np.testing.assert_array_equal(values, [np.nan, DAY + seconds])


def test_day_and_month_are_settled_by_the_column_or_the_option():
    assert meaning(["01/03/2021", "14/03/2021"])[1].tolist() == [DAY - 13 * 86400, DAY]
    assert meaning(["01/03/2021"], dayfirst=True)[1] == meaning(["03/01/2021"], dayfirst=False)[1]
    ambiguous = refusal(["01/01/2021", "01/03/2021"]).error
    assert "ambiguous" in ambiguous.cause
    assert ambiguous.fix.options == ({"dayfirst": True}, {"dayfirst": False})
    assert refusal(["14/03/2021"], dayfirst=False).error.fix == "dayfirst=True"


@pytest.mark.parametrize(
    ("texts", "culprit", "fix"),
    [
        (["2021-01-01", "2021-01-02", "2021-02-30"], "2021-02-30", "na_values="),
        (["2021-01-01", "2021-01-02", "soon"], "soon", "na_values=['soon']"),
        (["14/03/2021", "2021-01-01", "2021-01-02"], "14/03/2021", "text=['c']"),
        (["1,234,567", "12"], "1,234,567", 'thousands=","'),
        (["1,500", "2,5"], "2,5", 'decimal=","'),
        (["1.234,5"], "1.234,5", 'thousands=".", decimal=","'),
        (["1\u00a0234"], "1\u00a0234", "thousands='\\xa0'"),
        (["$5", "7"], "$5", "plain numbers"),
        (["12.5%", "$3"], "$3", "plain numbers"),
        (["3", "\u20134"], "\u20134", "plain numbers"),
        (["(4.50)", "3"], "(4.50)", "plain numbers"),
        (["#DIV/0!", "3"], "#DIV/0!", "na_values=['#DIV/0!']"),
        (["-", "3"], "-", "na_values=['-']"),
    ],
)
def test_what_would_be_nonsense_as_codes_is_refused(texts, culprit, fix):
    refused = refusal(texts, decimal=".")  # given, so that no mark is inferred
    assert refused.text == culprit
    assert refused.error.where == f"row {texts.index(culprit)}"
    assert fix in refused.error.fix
    assert {"drop": ["c"]} in refused.error.fix.options
    assert meaning(texts, decimal=".", lenient=True) == ("text", None)


@pytest.mark.parametrize("kind", ["boolean", "date", "number"])
def test_a_settled_kind_refuses_what_does_not_fit(kind):
    assert np.isnan(meaning(["NA"], kind)[1]).all()
    assert "'other'" in refusal(["other"], kind).error.cause


def test_buckets_are_the_standard_crc32():
    assert bucket("123456789", 2**32) == 0xCBF43926
