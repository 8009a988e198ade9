"""What a check found, as text and as a notebook table."""

import html
from dataclasses import dataclass, field
from typing import Self

from nextbatch.core.errors import printable

_FIX = "\n  Fix: "


class Finding(str):
    """One entry of a Report: its cause, then its fix if it has one. Code in the fix is in backticks."""

    __slots__ = ()

    @classmethod
    def of(cls, cause: str, fix: str | None = None) -> Self:
        return cls(printable(cause) + (_FIX + printable(fix) if fix else ""))

    @property
    def cause(self) -> str:
        return self.partition(_FIX)[0]

    @property
    def fix(self) -> str:
        return self.partition(_FIX)[2]


@dataclass(repr=False)
class Report:
    """How data fits a model. Problems stop training, adaptations are done for you, notes are advice."""

    problems: list[Finding] = field(default_factory=list)
    adaptations: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)  # the notes that a loader also warns about

    @property
    def ok(self) -> bool:
        return not self.problems

    def refuse(self, cause: str, fix: str) -> None:
        self.problems.append(Finding.of(cause, fix))

    def adapted(self, change: str) -> None:
        self.adaptations.append(Finding.of(change))

    def note(self, cause: str, fix: str | None = None, *, warn: bool = False) -> None:
        self.notes.append(Finding.of(cause, fix))
        if warn:
            self.warnings.append(self.notes[-1])

    def extend(self, other: "Report") -> None:
        for name, findings in vars(other).items():
            mine = getattr(self, name)
            mine += [finding for finding in findings if finding not in mine]

    def __bool__(self) -> bool:
        """So that `if check(...)` and `assert check(...)` mean what they seem to."""
        return self.ok

    def __repr__(self) -> str:
        lines = [self._verdict()]
        for title, findings in self._sections():
            lines += ["", f"{title}s:", *(f"- {finding}" for finding in findings)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rows = "".join(
            _html_row("td", title, finding.cause, finding.fix)
            for title, findings in self._sections()
            for finding in findings
        )
        head = _html_row("th", "Kind", "What", "Fix") if rows else ""
        return f"<table><caption>{self._verdict()}</caption>{head}{rows}</table>"

    def _verdict(self) -> str:
        if self.ok:
            return "The data fits."
        return (
            f"The data does not fit the model: {len(self.problems)} problem{'s' * (len(self.problems) > 1)}."
        )

    def _sections(self) -> list[tuple[str, list[Finding]]]:
        sections = [("Problem", self.problems), ("Adaptation", self.adaptations), ("Note", self.notes)]
        return [(title, findings) for title, findings in sections if findings]


def _html_row(tag: str, *cells: str) -> str:
    inside = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)
    return f"<tr>{inside}</tr>"
