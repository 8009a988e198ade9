"""What a check found: as a Report for the user, and as the one error or warning that a loader raises."""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from nextbatch.core.errors import DataError, Fix, NextbatchError, ShapeError, plural, warn

_UNCHECKED = "Not checked"
_LONGEST_QUOTE = 300  # characters of an error from the user's code


class Finding(str):
    """One entry of a Report. It is a text, worded like an error, that also holds its parts.

    Attributes:
        where: The file and line, or the row, that it is about. None if it is about no one place.
        cause: What was found, and what was expected.
        fix: What to do about it, with any code in backticks. It is empty if there is nothing to do.
            `fix.options` lists the options of `load` that it offers.
    """

    where: str | None
    cause: str
    fix: Fix

    @classmethod
    def of(cls, cause: str, fix: str | None = None, *, where: str | None = None) -> Self:
        """A `fix` that offers options of `load` must be a Fix."""
        return cls.from_error(NextbatchError.of(cause, where=where, fix=fix))

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        if not isinstance(error, NextbatchError):
            return cls.of(str(error))
        finding = cls(error)
        finding.where = error.where
        finding.cause = error.cause
        finding.fix = error.fix or Fix()
        return finding


class WarningNote(Finding):
    """A note that matters enough for a loader to raise it as a warning too."""


class Unchecked(Finding):
    """A note on what could not be checked. A report without problems leads with these."""

    subject: str  # in a few words, for the report's first line


class _UncheckedWarning(Unchecked, WarningNote):
    """So little was checked that a loader says so unasked."""


@dataclass(repr=False)
class Report:
    """How your data fits a model. `nextbatch.check` gives you one, and so does `loader.report`.

    Print it to read it; in a notebook it shows as a table. Each entry of its three lists is a text that
    also has `.where`, `.cause` and `.fix`, as nextbatch's errors do. Without a fix, `.fix` is "".

    Attributes:
        ok: True if there are no problems. `if report:` asks the same.
        problems: What stops training until you mend it.
        adaptations: What nextbatch changes in each batch for you, such as its dtype or its shape.
        notes: Advice, and what could not be checked. Neither stops training. The printed report says that
            the data fits only if nothing is unchecked.

    Example:
        >>> x, y = np.zeros((6, 4)), [1, 2, 3, 1, 2, 3]
        >>> model = nextbatch.Spec((None, 4), (None, 3), "sparse_categorical_crossentropy")
        >>> report = nextbatch.check(x, y, model=model)
        >>> report.ok
        False
        >>> print(report.problems[0].cause)
        y has 3 distinct labels, from 1 to 3, but the model's 3 outputs stand for the classes 0 to 2
        >>> print(report.problems[0].fix)
        number them from 0 with `load(..., classes='sorted')`
        >>> report.adaptations
        ['x: float64 becomes float32']
        >>> report.notes
        []
    """

    problems: list[Finding] = field(default_factory=list)
    """What stops training until you mend it. `batches(model=...)` raises these as one ShapeError."""

    adaptations: list[Finding] = field(default_factory=list)
    """What nextbatch changes in each batch, so that the model takes it. Your own data is left as it is."""

    notes: list[Finding] = field(default_factory=list)
    """Advice, and what could not be checked. None of it stops training."""

    @property
    def ok(self) -> bool:
        """True if no problem was found. `notes` says what could not be checked.

        Example:
            >>> nextbatch.check(np.zeros((6, 4)), model=nextbatch.Spec((None, 4))).ok
            True
            >>> nextbatch.check(np.zeros((6, 4)), model=nextbatch.Spec((None, 5))).ok
            False
        """
        return not self.problems

    def __bool__(self) -> bool:
        """So that `if check(...)` and `assert check(...)` mean what they seem to."""
        return self.ok

    def __repr__(self) -> str:
        return report_text(self)

    def _repr_html_(self) -> str:
        rows = []
        for title, findings in _sections(self):
            for finding in findings:
                what = f"{finding.where}: {finding.cause}" if finding.where else finding.cause
                rows.append(_html_row("td", title, what, finding.fix))
        if rows:
            rows.insert(0, _html_row("th", "Kind", "What", "Fix"))
        return f"<table><caption>{html.escape(_verdict(self))}</caption>{''.join(rows)}</table>"


class ReportBuilder(Report):
    """The report that the rules write into. Users get the plain Report of `build`."""

    def refuse(self, cause: str, fix: str) -> None:
        self.problems.append(Finding.of(cause, fix))

    def adapted(self, change: str) -> None:
        self.adaptations.append(Finding.of(change))

    def note(self, cause: str, fix: str | None = None) -> None:
        self.notes.append(Finding.of(cause, fix))

    def warn(self, cause: str, fix: str) -> None:
        self.notes.append(WarningNote.of(cause, fix))

    def unchecked(self, subject: str, cause: str, fix: str | None = None, *, warn: bool = False) -> None:
        note = (_UncheckedWarning if warn else Unchecked).of(cause, fix)
        note.subject = subject
        self.notes.append(note)

    def extend(self, other: Report) -> None:
        """Add the findings of `other` that are not here yet."""
        self.problems += [finding for finding in other.problems if finding not in self.problems]
        self.adaptations += [finding for finding in other.adaptations if finding not in self.adaptations]
        self.notes += [finding for finding in other.notes if finding not in self.notes]

    def build(self) -> Report:
        return Report(list(self.problems), list(self.adaptations), list(self.notes))


def raise_problems(report: Report, *, has_model: bool) -> None:
    """Raise all of the report's problems as one error, if it has any."""
    if report.ok:
        return
    error = ShapeError(str(report)) if has_model else DataError("\n".join(report.problems))
    error.cause, fix = _combined(report.problems)
    error.fix = fix or None
    places = {problem.where for problem in report.problems}
    if len(places) == 1:
        error.where = places.pop()
    raise error


def raise_warnings(report: Report) -> None:
    """Raise the report's warning notes as one warning, if it has any."""
    notes = [note for note in report.notes if isinstance(note, WarningNote)]
    if notes:
        cause, fix = _combined(notes)
        warn(cause, fix=fix)


def _combined(findings: Sequence[Finding]) -> tuple[str, Fix]:
    """One cause and one fix for several findings. A fix that they share is given once."""
    cause = ". ".join(finding.cause for finding in findings)
    fixes = dict.fromkeys(finding.fix for finding in findings if finding.fix)
    return cause, Fix.joined("; ", fixes)


def load_with(**options: Any) -> Fix:
    """The code in a fix that sets options of `load`, such as `load(..., scale='standard')` in backticks."""
    return Fix("`load(..., ", options, ")`", quote="'")


def error_text(error: Exception) -> str:
    """An error from the user's model, loss or transform, as one line to quote."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:_LONGEST_QUOTE]}"


def report_text(report: Report, describe: Callable[[Finding], str] = str) -> str:
    """The report as `print` shows it. `describe` gives the text of one finding."""
    lines = [_verdict(report)]
    for title, findings in _sections(report):
        lines += ["", f"{title}:" if title == _UNCHECKED else f"{title}s:"]
        lines += [f"- {describe(finding)}" for finding in findings]
    return "\n".join(lines)


def _verdict(report: Report) -> str:
    count = len(report.problems)
    if count:
        return f"The data does not fit the model: {count} {plural('problem', count)}."
    subjects = dict.fromkeys(note.subject for note in report.notes if isinstance(note, Unchecked))
    if subjects:
        return f"{_UNCHECKED}: {'; '.join(subjects)}. No problem was found in the rest."
    return "The data fits."


def _sections(report: Report) -> list[tuple[str, list[Finding]]]:
    sections: list[tuple[str, list[Finding]]] = [
        ("Problem", report.problems),
        (_UNCHECKED, [note for note in report.notes if isinstance(note, Unchecked)]),
        ("Adaptation", report.adaptations),
        ("Note", [note for note in report.notes if not isinstance(note, Unchecked)]),
    ]
    return [(title, findings) for title, findings in sections if findings]


def _html_row(tag: str, *cells: str) -> str:
    inside = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)
    return f"<tr>{inside}</tr>"
