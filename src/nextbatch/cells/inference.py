"""Type inference: the one verdict on a column of text, whatever source it is from.

A source describes the column as a `TextColumn`. `infer` goes down `RULES`, and the first rule that applies
either reads the column or refuses it. To read a new kind of cell, add it to `readers` and give it a rule.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from nextbatch.cells import readers, refusals
from nextbatch.cells.numerals import NumberMarks
from nextbatch.cells.text_column import CellError, TextColumn, Verdict
from nextbatch.core.errors import Fix, listed, shown
from nextbatch.core.options import INDEX_NAMES, ReadOptions, find
from nextbatch.core.schema import Kind
from nextbatch.core.upgrades import KEEP_CODES, Change


class Rule(NamedTuple):
    name: str
    example: tuple[str, ...]  # cells of a column named "n" that this rule decides
    kind: Kind | None  # the settled kind that it also reads
    applies: Callable[[TextColumn], bool]
    read: Callable[[TextColumn], Verdict]  # it raises CellError for cells that do not fit


def infer(column: TextColumn, kind: Kind | None = None) -> Verdict:
    """The verdict, or a CellError. `kind` is given where `text=` or a recipe has settled it."""
    if kind == "text":
        return readers.read_ids(column)
    try:
        return rule_for(column, kind).read(column)
    except CellError:
        if kind is None and column.options.lenient:
            return readers.read_ids(column)
        raise


def rule_for(column: TextColumn, kind: Kind | None = None) -> Rule:
    """The first rule that applies. A settled kind has only its own rules, and its plainest must serve."""
    candidates = [rule for rule in RULES if kind is None or rule.kind == kind]
    if len(candidates) == 1:
        return candidates[0]
    for rule in candidates:
        if rule.applies(column):
            return rule
    return _PLAIN_NUMBERS  # it names the cell that is no number


def inferred(verdicts: Mapping[str, Verdict], marks: NumberMarks) -> dict[str, Any]:
    """What the recipe keeps, as JSON, for data that is to be read like these columns."""
    found: dict[str, Any] = {}
    if marks != NumberMarks():
        found |= marks._asdict()
    orders = {name: verdict.dayfirst for name, verdict in verdicts.items() if verdict.dayfirst is not None}
    if len(set(orders.values())) == 1:
        found["dayfirst"] = next(iter(orders.values()))
    by_column = {
        "date_orders": orders,
        "units": {name: verdict.unit for name, verdict in verdicts.items() if verdict.unit},
        "unit_marks": {
            name: list(verdict.unit_marks) for name, verdict in verdicts.items() if verdict.unit_marks
        },
    }
    return found | {what: values for what, values in by_column.items() if values}


def changes(verdicts: Mapping[str, Verdict], all_names: Sequence[str], options: ReadOptions) -> list[Change]:
    """How a file's or a table's columns differ from what release 0.1.0 made of them."""
    found = [verdict.change for verdict in verdicts.values() if verdict.change]
    names = [name for name, verdict in verdicts.items() if verdict.was_codes and name not in options.kinds]
    if names:
        what = f"the text in {listed(names)} is no longer read as codes in sorted order"
        found.append(Change(what, Fix({"text": [*options.text, *names]})))
    if options.features is None and not INDEX_NAMES.isdisjoint(all_names):
        features, labels = options.roles(all_names, "")
        left_out = {*labels, *find(options.drop, options.with_added(all_names), "drop", "")}
        index = [at for at, name in enumerate(all_names) if name in INDEX_NAMES and at not in left_out]
        if index:
            step = Fix({"features": [all_names[at] for at in sorted(features + index)]})
            found.append(Change(f"pandas' index {shown(all_names[index[0]])} is no longer a feature", step))
    return found


def new_buckets(name: str) -> Change:
    what = f"hash= ignores the spaces round a text, an id's .0 and its lost zeros, in column {shown(name)}"
    return Change(what, KEEP_CODES)


_PLAIN_NUMBERS = Rule("numbers", ("1", "2.5", "NA"), "number", readers.holds_numbers, readers.read_numbers)
RULES = (
    Rule("lists", ("[1, 2]", "[3, 4]"), "number", readers.holds_lists, readers.read_lists),
    Rule("header among numbers", ("1", "n", "2"), None, refusals.holds_its_name, refusals.refuse_header),
    Rule("decades", ("1970s", "1980s"), None, readers.holds_plurals, readers.read_text),
    Rule("one unit", ("$5", "$1,250.50"), "number", readers.holds_quantities, readers.read_quantities),
    Rule("times", ("10:30:00", "9:05 PM"), "number", readers.holds_times, readers.read_times),
    _PLAIN_NUMBERS,
    Rule("booleans", ("true", "False"), "boolean", readers.holds_booleans, readers.read_booleans),
    Rule("dates", ("2021-03-14", "?"), "date", readers.holds_dates, readers.read_dates),
    Rule("phone numbers", ("020 7946 0100",), None, readers.holds_phone_numbers, readers.read_phone_numbers),
    Rule("bins", ("(0, 10]", "(10, 20]"), None, readers.holds_bins, readers.read_bins),
    Rule(
        "ragged lists",
        ("[]", "[1]", "[1, 2]"),
        None,
        refusals.holds_ragged_lists,
        refusals.refuse_ragged_lists,
    ),
    Rule("placeholders", ("3", "#DIV/0!"), None, refusals.holds_placeholders, refusals.refuse_placeholders),
    Rule(
        "markers", ("1", "2", "3", "4", "5.5", "<0.5"), None, refusals.holds_markers, refusals.refuse_markers
    ),
    Rule(
        "formatted numbers",
        ("$5", "7"),
        None,
        refusals.holds_formatted_numbers,
        refusals.refuse_formatted_numbers,
    ),
    Rule("notations", ("(1+2j)", "3"), None, refusals.holds_notation, refusals.refuse_notation),
    Rule("text", ("cat", "dog", "None"), "text", lambda column: True, readers.read_text),
)
