"""Ordered tables of named rules, in which the guesses about a file's dialect are written down.

To add a rule, put it in its table above the rules that it overrules, with an example. The tests read every
example, and fail unless it is read as it says, and read otherwise once its rule is taken out.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

Case = TypeVar("Case")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Example:
    """A small file that a rule is for.

    `read_as` is one fact about how it is read: "header on line 2", "rows from line 1" if it has no header,
    "separated by tabs", "one column", "single quotes", "double quotes", "last column 'b'", "last column of
    numbers", or "refused: " and some of the error.
    """

    text: str
    read_as: str
    options: Mapping[str, Any] = field(default_factory=dict)  # of ReadOptions


@dataclass(frozen=True)
class Rule(Generic[Case, Outcome]):
    name: str
    when: Callable[[Case], bool]
    then: Outcome
    example: Example


class RuleTable(Generic[Case, Outcome]):
    """The first rule that applies decides. The last one is for all other cases."""

    def __init__(self, *rules: Rule[Case, Outcome]) -> None:
        self.rules = rules

    def first_match(self, case: Case) -> Rule[Case, Outcome]:
        for rule in self.rules:
            if rule.when(case):
                return rule
        raise LookupError("no rule applies")

    def decide(self, case: Case) -> Outcome:
        return self.first_match(case).then


def otherwise(_case: object) -> bool:
    return True
