"""Every rule of header and separator detection, on its own example."""

from contextlib import suppress

import pytest

from nextbatch import DataError
from nextbatch.core.options import ReadOptions
from nextbatch.sources.csv import header, preamble, rewriting, separators
from nextbatch.sources.csv.dialect import sniff
from nextbatch.sources.csv.rule_tables import RuleTable, otherwise
from nextbatch.storage.local import LocalFile

TABLES = {
    name: table
    for module in (header, preamble, rewriting, separators)
    for name, table in vars(module).items()
    if isinstance(table, RuleTable)
}


def each_rule(rules_of):
    cases = [
        pytest.param(table, rule, id=f"{name}: {rule.name}")
        for name, table in TABLES.items()
        for rule in rules_of(table)
    ]
    return pytest.mark.parametrize(("table", "rule"), cases)


def is_read_as_it_says(example, folder):
    path = folder / "example.csv"
    path.write_bytes(example.text.encode() + b"\n")
    try:
        files, options = rewriting.with_short_separator([LocalFile(path)], ReadOptions(**example.options))
        (file,), _ = rewriting.without_final_semicolons(files, options)
        dialect = sniff(file, options)
    except DataError as error:
        is_refusal = example.read_as.startswith("refused: ")
        return is_refusal and example.read_as.removeprefix("refused: ") in error.cause
    facts = [*dialect.in_words(), f"last column {dialect.names[-1]!r}"]
    if len(dialect.names) - 1 not in dialect.text_columns:
        facts.append("last column of numbers")
    if dialect.quoting.quote == '"':
        facts.append("double quotes")
    if not dialect.header_line:
        lines_above = example.text[: dialect.data_start].count("\n")
        facts.append(f"rows from line {lines_above + 1}")
    return example.read_as in facts


@each_rule(lambda table: table.rules)
def test_a_rule_decides_its_example(table, rule, tmp_path, monkeypatch):
    deciding = []

    def recording(case):
        deciding.append(RuleTable.first_match(table, case))
        return deciding[-1]

    monkeypatch.setattr(table, "first_match", recording)
    assert is_read_as_it_says(rule.example, tmp_path)
    assert rule.name in [decided.name for decided in deciding]


@each_rule(lambda table: table.rules[:-1])
def test_without_a_rule_its_example_is_misread(table, rule, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "rules", [other for other in table.rules if other is not rule])
    with suppress(ZeroDivisionError, IndexError):  # a separator that gives no rows cannot even be scored
        assert not is_read_as_it_says(rule.example, tmp_path)


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_table_has_distinct_names_and_ends_with_a_rule_for_all_other_cases(table):
    assert len({rule.name for rule in table.rules}) == len(table.rules)
    assert [rule for rule in table.rules if rule.when is otherwise] == [table.rules[-1]]


@pytest.mark.parametrize(
    ("text", "options", "offered"),
    [
        ("age,2\n31,4\n45,7\n", {}, ({"header": 0}, {"header": None})),
        (
            "Survey\nage,2\n31,4\n45,7\n",
            {},
            ({"skiprows": 1, "header": 0}, {"skiprows": 1, "header": None}),
        ),
        ("age,size\nyears,cm\n31,2\n45,7\n", {}, ({"skiprows": [1]}, {"skiprows": 1})),
        ("age,size\n31,2\n", {"header": 5}, ({"header": 0}, {"header": None})),
        ("age,size\n31,2\n", {"sep": "."}, ({"sep": ";"}, {"sep": " "})),
    ],
)
def test_a_refusal_holds_the_options_that_it_offers(text, options, offered, tmp_path):
    path = tmp_path / "refused.csv"
    path.write_text(text)
    with pytest.raises(DataError) as caught:
        sniff(LocalFile(path), ReadOptions(**options))
    assert caught.value.fix.options == offered
