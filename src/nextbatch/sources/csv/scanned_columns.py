"""From the scans of some files to their columns: each one's type, its texts and its range.

The kernels read a column as numbers, as lists or as text, by a guess from the first lines. If every cell fits
a guess of numbers or lists, that settles it. Any other column is scanned as text, and `cells.inference` gives
the verdict, as it does for a table.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, compress, pairwise

import numpy as np

from nextbatch.cells import categories, inference, joined_texts, lists, markers, numerals, readers
from nextbatch.cells.text_column import NUMERIC_SHARE, CellError, TextColumn, Verdict, sample_of
from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import ReadOptions, find
from nextbatch.core.ranges import FLOAT64_EXACT, Ranges
from nextbatch.core.schema import Column, Kind, Schema
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import KEEP_CODES, Change
from nextbatch.sources.csv import faults
from nextbatch.sources.csv.csv_source import CsvSource
from nextbatch.sources.csv.dialect import Dialect
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.parser import WANTED, widths_of
from nextbatch.sources.csv.scan import ScannedFile
from nextbatch.sources.selection import Selection

# Bytes. Up to here a faulty column is scanned again as text, for the same message as any source gives.
# Beyond, its numbers might not fit the dictionary, so the kernel's first finding is reported as it is.
_SMALL_DATA = 8 << 20
_MERGED_AT_ONCE = 1 << 20  # texts of several files, unless more have been merged already


class ScanPlan:
    """How the kernels are to read each column. Columns are numbered here as the used ones, from 0."""

    def __init__(
        self,
        positions: Mapping[Dialect, Sequence[int]],
        forced: Mapping[int, tuple[Kind, int]],
        total_bytes: int,
        options: ReadOptions,
    ) -> None:
        self.forced, self._positions = forced, positions
        self._hash_kind = interface.RAW_HASH if options.first_release else interface.HASH
        self._null_markers = options.null_markers
        self._id_widths = options.trained.get("id_widths", {})
        has_one_grammar = len({dialect.marks for dialect in positions}) == 1
        self.explains_faults = options.lenient or (total_bytes <= _SMALL_DATA and has_one_grammar)
        self.doubted: set[int] = set()  # columns that are past guessing, so that the scans come to an end
        self.late_lists: dict[int, Verdict] = {}  # only a verdict has found them to be lists
        self._as_text: set[int] = set()
        self._list_lengths: dict[int, int] = {}
        for dialect, own in positions.items():
            lengths = dict(dialect.lists)
            for number, position in enumerate(own):
                if position in lengths:
                    self._list_lengths.setdefault(number, lengths[position])
                elif position in dialect.text_columns:
                    self._as_text.add(number)
        self._as_text -= self._list_lengths.keys()
        for number, (kind, _) in forced.items():
            if kind == "number":
                self._as_text.discard(number)
            else:
                self.scan_as_text(number)

    def wanted(self, dialect: Dialect) -> Array:
        wanted = np.zeros(len(self._positions[dialect]), WANTED)
        wanted["position"], wanted["kind"] = self._positions[dialect], interface.NUMBER
        wanted["number"] = range(len(wanted))
        wanted["length"][list(self._list_lengths)] = list(self._list_lengths.values())
        for number in self._as_text:
            _, buckets = self.forced.get(number, ("text", 0))
            wanted["kind"][number] = self._hash_kind if buckets else interface.TEXT
            wanted["buckets"][number] = buckets
            if buckets:
                name = dialect.names[self._positions[dialect][number]]
                wanted["nulls"][number] = markers.as_bits(self._null_markers.get(name, ()))
                wanted["id_width"][number] = self._id_widths.get(name, 0)
        return wanted

    def scan_as_numbers(self, number: int, list_length: int = 0) -> None:
        self._as_text.discard(number)
        if list_length:
            self._list_lengths[number] = list_length

    def scan_as_text(self, number: int) -> None:
        self._as_text.add(number)
        self._list_lengths.pop(number, None)
        self.doubted.add(number)

    def doubt_lists(self, fault: faults.WrongList) -> None:
        """The kernel does not say which column's list was wrong, so all get a verdict."""
        guessed = self._list_lengths.keys() - self.doubted
        if not guessed or not self.explains_faults:
            raise fault.error from None
        for number in guessed:
            self.scan_as_text(number)


class ScannedColumns:
    def __init__(
        self,
        files: Sequence[ScannedFile],
        statistics: Mapping[str, Array],
        used: Sequence[int],
        plan: ScanPlan,
        options: ReadOptions,
    ) -> None:
        dialect, self._wanted = files[0].settings.dialect, files[0].settings.wanted
        self._files, self._used, self._plan, self._options = files, used, plan, options
        self._names, self._marks = dialect.names, dialect.marks
        self._separator = dialect.separator
        self._statistics = statistics
        self._words = statistics["counts"][:, interface.IS_WORD]
        self._slots = np.append(0, widths_of(self._wanted).cumsum())
        self._text_numbers = np.flatnonzero(self._wanted["kind"] == interface.TEXT).tolist()

    def source(self) -> CsvSource | None:
        """None if a guess was wrong. The plan is then corrected, for another scan."""
        wrong_numbers = self._correct_numeric_guesses()
        wrong_texts = self._correct_text_guesses()
        if wrong_numbers or wrong_texts:
            return None
        raw_texts = self._raw_texts()
        if self._correct_list_guesses(raw_texts):
            return None
        scanned = self._scanned_texts(raw_texts)
        verdicts = {number: self._verdict(number, text) for number, text in scanned.items()}
        late_lists = {number: verdict for number, verdict in verdicts.items() if verdict.list_length}
        for number, verdict in late_lists.items():
            self._plan.scan_as_numbers(number, verdict.list_length)
            self._plan.doubted.add(number)
            self._plan.late_lists[number] = verdict
        return None if late_lists else self._settled(scanned, verdicts)

    def _settled(self, scanned: Mapping[int, "_ScannedText"], verdicts: dict[int, Verdict]) -> CsvSource:
        columns, ranges = dict(self._columns), self._ranges
        meanings = {}
        for number, text in scanned.items():
            verdict = verdicts[number]
            column, values = text.settle(verdict)
            columns[self._used[number]] = column
            meanings[number] = text.raw, values
            ranges.replace_columns(self._slots[number], text.ranges(verdict, values))
        schema = Schema.of_mostly_numbers(self._names, self._used, columns)
        source = CsvSource(self._files, schema, ranges, meanings, self._options)
        by_name = {
            self._name(number): verdict for number, verdict in (self._plan.late_lists | verdicts).items()
        }
        source.inferred = inference.inferred(by_name, self._shared_marks())
        if "decimal" in source.inferred or "unit_marks" in source.inferred:
            # The marks hold only for data that is written alike.
            source.inferred = {**source.inferred, "separator": self._separator_beside_marks()}
        source.changes = [
            *inference.changes(by_name, self._names, self._options),
            *self._padding_changes(scanned, verdicts),
        ]
        return source

    def _shared_marks(self) -> numerals.NumberMarks:
        """Those of the files that have proven any, if they agree."""
        proven = {file.settings.dialect.marks for file in self._files} - {numerals.NumberMarks()}
        return proven.pop() if len(proven) == 1 else numerals.NumberMarks()

    def _separator_beside_marks(self) -> str:
        for file in self._files:
            if file.settings.dialect.marks != numerals.NumberMarks():
                return file.settings.dialect.separator
        return self._separator

    def _padding_changes(
        self, scanned: Mapping[int, "_ScannedText"], verdicts: Mapping[int, Verdict]
    ) -> Iterator[Change]:
        """To release 0.1.0, the spaces inside quotes were part of a text."""
        for number, text in scanned.items():
            if text.padding_changes(verdicts[number], is_label=self._used[number] in self._labels):
                what = f"the spaces round the texts in column {shown(self._name(number))} no longer count"
                yield Change(what, KEEP_CODES)
        trimmed = self._statistics["counts"][self._slots[:-1], interface.IS_TRIMMED]
        for number in np.flatnonzero(trimmed).tolist():
            yield inference.new_buckets(self._name(number))

    @cached_property
    def _labels(self) -> list[int]:
        names = self._options.with_added(self._names)
        labels = find(self._options.label, names, "label", self._files[0].file.name)
        return [position for position in labels if position < len(self._names)]

    def _correct_numeric_guesses(self) -> bool:
        """Send columns with words among their numbers to be scanned as text, or refuse them at once."""
        as_text, refused = self._inexact_ids(), []
        slots = np.flatnonzero(self._words)
        owners = self._slots.searchsorted(slots, side="right") - 1
        for slot, number in zip(slots.tolist(), owners.tolist(), strict=True):
            if self._wanted["kind"][number] != interface.NUMBER:
                continue
            if number not in self._plan.doubted and self._needs_verdict(number, slot):
                as_text.add(number)
            else:
                refused.append((slot, number))
        for file in self._files:
            found = [(file.strays[slot], slot, number) for slot, number in refused if slot in file.strays]
            if found:
                self._refuse_word(file, *min(found))
        for number in as_text:
            self._plan.scan_as_text(number)
        return bool(as_text)

    def _inexact_ids(self) -> set[int]:
        """A lenient reading keeps integers that no dtype holds as text, so that they stay distinct."""
        if not self._options.lenient:
            return set()
        ranges = self._ranges
        slots = np.flatnonzero(ranges.rounds64 & (ranges.fractional | (ranges.missing > 0)))
        return set((self._slots.searchsorted(slots, side="right") - 1).tolist()) - self._plan.doubted

    def _needs_verdict(self, number: int, slot: int) -> bool:
        """Whether a column with words could be anything but a numeric column with a few slips."""
        if self._plan.explains_faults:
            return True
        if self._wanted["length"][number]:
            return False
        numbers = sum(file.rows for file in self._files) - self._statistics["missing"][slot]
        is_numeric = numbers >= NUMERIC_SHARE * (numbers + self._words[slot])
        if not is_numeric or self._name(number) in self._options.trained.get("units", ()):
            return True
        file = next(file for file in self._files if slot in file.strays)
        return _may_fool_the_kernel(
            faults.word_at(file.file, file.strays[slot]), file.settings.dialect.marks, self._options
        )

    def _refuse_word(self, file: ScannedFile, noted: int, slot: int, number: int) -> None:
        word = faults.word_at(file.file, noted)
        if "\0" in word:
            raise faults.zero_byte(file.file)
        where, count = faults.line_of_word(file.file, noted), int(self._words[slot])
        refusal = readers.non_numeric_cell(self._name(number), word.strip(), count, where, self._options)
        raise faults.LateCell(refusal.error, self._used[number], refusal.text)

    def _guessed_as_text(self) -> list[int]:
        return [number for number in self._text_numbers if number not in self._plan.doubted]

    def _correct_text_guesses(self) -> bool:
        numeric = [number for number in self._guessed_as_text() if not self._words[self._slots[number]]]
        for number in numeric:
            self._plan.scan_as_numbers(number)
        return bool(numeric)

    def _correct_list_guesses(self, raw_texts: Mapping[int, Sequence[str]]) -> bool:
        """The kernels check lists that start late far sooner than a verdict would."""
        found = False
        for number in self._guessed_as_text():
            length = lists.guess_length(sample_of(raw_texts[number]), self._marks)
            if length:
                self._plan.scan_as_numbers(number, length)
                found = True
        return found

    def _name(self, number: int) -> str:
        return self._names[self._used[number]]

    @cached_property
    def _columns(self) -> dict[int, Column]:
        """The columns of lists and the hashed ones, by their positions."""
        columns = {}
        for number in np.flatnonzero(self._wanted["length"] > 1).tolist():
            columns[self._used[number]] = Column(
                self._name(number), width=int(self._wanted["length"][number])
            )
        for number in np.flatnonzero(self._wanted["buckets"]).tolist():
            buckets = int(self._wanted["buckets"][number])
            held = markers.from_bits(int(self._statistics["markers"][self._slots[number]]))
            width = categories.zero_padded_width(int(self._statistics["id_forms"][self._slots[number]]))
            columns[self._used[number]] = Column(
                self._name(number), "hash", buckets=buckets, markers=held, id_width=width
            )
        return columns

    @cached_property
    def _ranges(self) -> Ranges:
        """Those of columns that were scanned as text mean nothing, until `_settled` replaces them."""

        def has(flag: int) -> Array:
            return np.asarray(self._statistics["flags"] & flag != 0)

        provisional = has(interface.WHOLE_ROUNDS32) & ~has(interface.FRACTION) & ~has(interface.ROUNDS32)
        rounds32 = has(interface.ROUNDS32) | provisional
        return Ranges(
            low=self._statistics["low"].copy(),
            high=self._statistics["high"].copy(),
            missing=self._statistics["missing"].copy(),
            fractional=has(interface.FRACTION),
            rounds32=rounds32,
            rounds64=has(interface.ROUNDS64),
            overflows32=has(interface.OVERFLOWS32),
            provisional32=provisional,
            released32=rounds32.copy(),
        )

    def _raw_texts(self) -> dict[int, Sequence[str]]:
        """The distinct texts of each column that was scanned as text, sorted, as the files have them."""
        if not self._text_numbers:
            return {}
        by_file = [_texts_of(file) for file in self._files]
        if len(by_file) == 1:
            return dict(zip(self._text_numbers, by_file[0], strict=True))
        by_column = zip(self._text_numbers, zip(*by_file, strict=True), strict=True)
        return {number: _merged(parts) for number, parts in by_column}

    def _scanned_texts(self, raw_texts: Mapping[int, Sequence[str]]) -> dict[int, "_ScannedText"]:
        if not raw_texts:
            return {}
        # To find and count cells, this source reads a text as its position in `raw_texts`.
        meanings = {number: (raw, np.arange(len(raw), dtype=np.int32)) for number, raw in raw_texts.items()}
        schema = Schema.of_mostly_numbers(self._names, self._used, self._columns)
        source = CsvSource(self._files, schema, self._ranges, meanings, self._options)
        rows = Selection(source, self._options.resources)
        return {
            number: _ScannedText(
                name=self._name(number),
                raw=raw,
                cell_counts=self._statistics["counts"][self._slots[number]],
                rows=rows,
                slot=self._slots[number],
                marks=self._marks,
                separator=self._separator,
                options=self._options,
            )
            for number, raw in raw_texts.items()
        }

    def _verdict(self, number: int, text: "_ScannedText") -> Verdict:
        kind, _ = self._plan.forced.get(number, (None, 0))
        try:
            verdict = inference.infer(text.column, kind)
        except CellError as refusal:
            raise faults.LateCell(refusal.error, self._used[number], refusal.text) from None
        if verdict.kind == "number" and self._words[self._slots[number]]:
            return replace(
                verdict, was_codes=True
            )  # release 0.1.0 read only what the kernels take for numbers
        return verdict


class _ScannedText:
    """A column that was scanned as text. To the rules, raw texts that differ only in padding are one."""

    def __init__(
        self,
        name: str,
        raw: Sequence[str],
        cell_counts: Array,
        rows: Selection,
        slot: int,
        marks: numerals.NumberMarks,
        separator: str,
        options: ReadOptions,
    ) -> None:
        self.raw, self._rows, self._slots, self._options = raw, rows, np.array([slot]), options
        self._cell_counts = cell_counts  # by what the kernel took each cell for
        if options.first_release and options.kinds.get(name) == "text":
            cleaned = categories.blanked(raw, set(options.na_values))  # even spaces alone may be a category
        else:
            cleaned = categories.cleaned(raw, options.na_values)
        if cleaned is raw:
            texts, self._codes = raw, np.arange(len(raw), dtype=np.int32)
            self._kernel_is_right = True
        else:
            texts, self._codes = categories.encode(cleaned)
            self._kernel_is_right = not _any_may_fool_the_kernel(raw, marks, options)
        numbers, words = cell_counts[interface.IS_NUMBER], cell_counts[interface.IS_WORD]
        self.column = TextColumn(
            name=name,
            texts=texts,
            count_cells=partial(self._count_cells, len(texts)),
            find_first=self._find_first,
            has_gaps=bool(cell_counts[interface.IS_EMPTY] or (self._codes < 0).any()),
            marks=marks,
            separator=separator,
            options=options,
            counted_share=numbers / (numbers + words) if self._kernel_is_right and words else None,
        )

    def settle(self, verdict: Verdict) -> tuple[Column, Array]:
        """The column, and the value of each raw text."""
        name, texts = self.column.name, self.column.texts
        values = verdict.values.astype(np.float64)
        if texts is not self.raw:
            values = np.append(values, np.nan)[self._codes]
        if verdict.kind != "text":
            return Column(name, verdict.kind), values
        if name in self._options.kinds and texts is not self.raw:
            # A recipe may hold categories that differ only in their padding, so it gets to see that.
            is_kept = self._codes >= 0
            texts, values = list(compress(self.raw, is_kept.tolist())), _ranks(is_kept)
        return Column(name, "text", texts=verdict.texts or texts), values

    def ranges(self, verdict: Verdict, values: Array) -> Ranges:
        ranges = verdict.ranges
        if verdict.kind == "text" and len(verdict.values):
            ranges = Ranges.of(np.array([[0.0], [np.nanmax(values)]]))  # the first and last code say it all
        elif ranges is None:
            ranges = Ranges.of(np.append(values, np.nan)[:, None])
        elif ranges.largest[0] >= FLOAT64_EXACT and not ranges.fractional[0]:
            # The kernels hold the value of a text as a float, and deliver such integers only from digits.
            odd = next((text for text in self.raw if text != text.strip()), self.raw[-1])
            cause = f"column {shown(self.column.name)} has integers past 2**53, beside {shown(odd)}"
            fix = f"take the {'units' if verdict.unit else 'spaces'} out of such cells"
            raise DataError.of(cause, where=self._rows.source.name, fix=fix)
        missing = self._cell_counts[interface.IS_EMPTY]
        if verdict.kind == "number" or not self._kernel_is_right:
            missing += self._raw_counts[np.isnan(values)].sum()
        else:
            missing += self._cell_counts[interface.IS_OWN_MARKER]
            if verdict.kind != "text":
                missing += self._cell_counts[interface.IS_MARKER]
        return replace(ranges, missing=np.array([missing]), released32=ranges.rounds32)

    def padding_changes(self, verdict: Verdict, is_label: bool) -> bool:
        """Whether the raw texts would have other codes, or name other classes, if their padding counted."""
        if verdict.kind != "text" or self.column.texts is self.raw:
            return False
        is_kept = np.ones(len(self.raw), bool)
        for text in set(self._options.na_values).intersection(self.raw):
            is_kept[self.raw.index(text)] = False
        if self.column.follows_recipe:  # it sees the padding, unless the cell is now missing
            return not np.array_equal(is_kept, self._codes >= 0)
        if is_label:
            return list(compress(self.raw, is_kept.tolist())) != list(self.column.texts)
        return not np.array_equal(self._codes, np.where(is_kept, is_kept.cumsum() - 1, -1))

    @cached_property
    def _raw_counts(self) -> Array:
        """The scan counts cells by their kind only, so this takes a pass over the file."""
        counts = np.zeros(len(self.raw), np.int64)
        for positions in self._rows.values(self._slots, np.float64):
            np.add.at(counts, positions[~np.isnan(positions)].astype(np.int64), 1)
        return counts

    def _count_cells(self, size: int) -> Array:
        is_kept = self._codes >= 0
        return np.bincount(self._codes[is_kept], self._raw_counts[is_kept], size).astype(np.int64)

    def _find_first(self, wanted: Collection[str]) -> tuple[str, str]:
        texts = self.column.texts
        codes = [code for code, text in enumerate(texts) if text in wanted]
        positions = np.flatnonzero(np.isin(self._codes, codes))
        cell = self._rows.first(self._slots, lambda found: np.isin(found, positions))
        assert cell is not None
        return self._rows.where(cell.row), texts[self._codes[int(cell.value)]]


def _may_fool_the_kernel(raw: str, marks: numerals.NumberMarks, options: ReadOptions) -> bool:
    """Whether padding hides a number or a missing cell. The kernels trim cells, but not inside quotes."""
    text = raw.strip()
    if text == raw or raw in options.na_values:
        return False
    return text in options.na_values or markers.is_marker(text) or bool(numerals.plain(text, marks))


def _any_may_fool_the_kernel(raw: Sequence[str], marks: numerals.NumberMarks, options: ReadOptions) -> bool:
    """`_may_fool_the_kernel` for a column of free text, with no Python step for each."""
    words = "|".join(map(re.escape, [*sorted(markers.MISSING), *options.na_values]))
    number = rf"""['"]?[-+\u2212]?(?:[\d.,][-+\d.,ed{re.escape(marks.thousands)}]*|inf|infinity|nan)['"]?"""
    padded = re.compile(rf"\0(\s++(?:{number}|{words})\s*|(?:{number}|{words})\s+)(?=\0)", re.IGNORECASE)
    suspects = (found for block in joined_texts.as_strings(raw) for found in padded.finditer(f"\0{block}\0"))
    return any(_may_fool_the_kernel(suspect[1], marks, options) for suspect in suspects)


def _ranks(is_kept: Array) -> Array:
    """0, 1, 2, ... for the entries that are kept, and NaN for the others."""
    return np.where(is_kept, is_kept.cumsum() - 1, np.nan)


def _texts_of(file: ScannedFile) -> list[Sequence[str]]:
    joined, found = file.arrays["texts"], []
    for start, stop in pairwise(accumulate(file.notes["text_sizes"], initial=0)):
        if (text := joined_texts.first_not_utf8(joined[start:stop])) is not None:
            raise faults.not_utf8(file.file, text)
        found.append(joined_texts.split(joined[start:stop]) if stop > start else [])
    return found


def _merged(parts: Sequence[Sequence[str]]) -> Sequence[str]:
    """The distinct texts of several files, sorted. Files mostly repeat each other, so a few go at a time."""
    merged: Sequence[str] = []
    waiting, count = [], 0
    for number, texts in enumerate(parts):
        waiting.append(texts)
        count += len(texts)
        if count > max(_MERGED_AT_ONCE, len(merged)) or (count and number == len(parts) - 1):
            merged, _ = joined_texts.distinct([merged, *waiting])
            waiting, count = [], 0
    return merged
