"""Where release 0.1.0 read a table's text otherwise. It had other rules for lists, and inferred no marks."""

import re
from collections.abc import Iterator
from dataclasses import replace

from nextbatch.cells import lists, numerals
from nextbatch.cells.numerals import NumberMarks
from nextbatch.cells.text_column import NUMERIC_SHARE, TextColumn, Verdict
from nextbatch.core.errors import Fix, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.upgrades import Change

_NUMBER = numerals.WITH_POINT
_ITEMS = rf"\s*{_NUMBER}(?:(?:\s*,\s*|\s+){_NUMBER})*+\s*"
_LIST = re.compile(rf"\[{_ITEMS}\]|\({_ITEMS}\)|{_NUMBER}(?:\s+{_NUMBER})++", numerals.FLAGS)


def given_marks(options: ReadOptions) -> NumberMarks:
    return NumberMarks(options.decimal or ".", options.thousands or "")


def compared(column: TextColumn, verdict: Verdict) -> Verdict:
    """The verdict, with how it differs from that release's."""
    if verdict.change and lists.are_bins(column.sample):
        return replace(verdict, change=None)  # only in a CSV file were they lists
    if verdict.kind != "number" or verdict.unit:
        return verdict
    if _was_codes(column, verdict):
        return replace(verdict, was_codes=True)
    return replace(verdict, change=next(_changed_numbers(column, verdict), None))


def _was_codes(column: TextColumn, verdict: Verdict) -> bool:
    if verdict.list_length:
        return not column.most_are(_LIST.fullmatch, NUMERIC_SHARE)
    marks = given_marks(column.options)
    for text in column.sample:
        was_word = text[0] in "'\"" or text.lower().endswith("nan") or not numerals.plain(text, marks)
        if was_word and not numerals.formatted(text):  # those were refused
            return True
    return False


def _changed_numbers(column: TextColumn, verdict: Verdict) -> Iterator[Change]:
    name, marks = shown(column.name), given_marks(column.options)
    if marks != column.marks:
        for text in column.texts:
            if "." in text and (verdict.list_length or numerals.plain(text, marks) != column.number(text)):
                what = f"the marks of numbers are inferred, which changes {shown(text)} in column {name}"
                yield Change(what, Fix({"decimal": marks.decimal}))
                break
    if verdict.has_absent_values:
        words = [text for text in column.options.na_values if not numerals.plain(text, marks)]
        what = f"a number in na_values= also matches its other spellings in column {name}"
        yield Change(what, Fix({"na_values": words}, " if no cell spells such a number just as it was given"))
