"""What the scans of some files say about each column: its kind, its texts and its range."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, compress, pairwise

import numpy as np

from nextbatch.cells import inference, numerals
from nextbatch.cells.markers import MISSING
from nextbatch.core.errors import DataError, shown, warn
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Column, Kind
from nextbatch.core.trees import Array
from nextbatch.sources.csv import faults
from nextbatch.sources.csv.csv_source import CsvSource
from nextbatch.sources.csv.dialect import list_length
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.parser import widths_of
from nextbatch.sources.csv.scan import ScannedFile
from nextbatch.sources.selection import Selection


class ScannedColumns:
    """Columns are numbered here as the used ones, from 0."""

    def __init__(
        self,
        files: Sequence[ScannedFile],
        statistics: Mapping[str, Array],
        used: Sequence[int],
        kinds: Mapping[int, tuple[Kind, int]],
        options: ReadOptions,
    ) -> None:
        dialect, self._wanted = files[0].settings.dialect, files[0].settings.wanted
        self._files, self._used, self._kinds, self._names = files, used, kinds, dialect.names
        self._options = replace(options, decimal=dialect.decimal, thousands=dialect.thousands or None)
        self._rows = sum(file.rows for file in files)
        self._statistics = statistics
        self._slots = np.append(0, widths_of(self._wanted).cumsum())
        self._text_numbers = np.flatnonzero(self._wanted["kind"] == interface.TEXT).tolist()

    def misjudged(self) -> set[int]:
        """Columns scanned as text with no word, or as numbers with too many. Just a few words are refused."""
        strays = self._statistics["counts"][:, interface.IS_WORD]
        late = {
            number
            for number in self._text_numbers
            if number not in self._kinds and not strays[self._slots[number]]
        }
        candidates = np.flatnonzero(strays)
        faulty = []
        owners = self._slots.searchsorted(candidates, side="right") - 1
        for slot, number in zip(candidates.tolist(), owners.tolist(), strict=True):
            if self._wanted["kind"][number] == interface.NUMBER:
                numbers = self._rows - self._statistics["missing"][slot]
                is_text = (
                    numbers < inference.NUMERIC_SHARE * (numbers + strays[slot]) or self._options.lenient
                )
                if is_text and number not in self._kinds and not self._wanted["length"][number]:
                    late.add(number)
                else:
                    faulty.append((slot, number))
        for file in self._files if faulty else ():
            if here := [(file.strays[slot], slot, number) for slot, number in faulty if slot in file.strays]:
                first, slot, number = min(here)
                where, word = faults.word_at(file.file, first)
                if "\0" in word:
                    raise faults.zero_byte(file.file)
                error = inference.stray_word(self._name(number), word, strays[slot], self._options).at(where)
                raise faults.LateCell(error, self._used[number], word)
        return late

    def source(self) -> CsvSource:
        flags = self._statistics["flags"]
        fractional = flags & interface.FRACTION != 0
        ranges = Ranges(
            self._statistics["low"].copy(),
            self._statistics["high"].copy(),
            self._statistics["missing"].copy(),
            fractional,
            (flags & interface.ROUNDS32 != 0) | (flags & interface.WHOLE_ROUNDS32 != 0) & ~fractional,
            flags & interface.ROUNDS64 != 0,
            flags & interface.OVERFLOWS32 != 0,
        )
        read = {
            at: Column(self._names[at], "hash" if buckets else "number", length or 1, (), buckets)
            for at, (length, buckets) in zip(
                self._used, self._wanted[["length", "buckets"]].tolist(), strict=True
            )
        }
        columns = [read.get(at) or Column(name, "unread", 0) for at, name in enumerate(self._names)]
        texts = self._texts()
        meanings = {number: (own, np.arange(len(own), dtype=np.float64)) for number, own in texts.items()}
        numbered = CsvSource(self._files, list(columns), ranges, dict(meanings), self._options)
        for number, own in texts.items():
            columns[self._used[number]], values = self._settle(number, own, numbered)
            meanings[number], slot = (own, values), self._slots[number]
            measured = Ranges.of(np.append(values, np.nan)[:, None])
            for name, entries in vars(ranges).items():
                entries[slot] = getattr(measured, name)[0]
            counts = self._statistics["counts"][slot]
            is_text = columns[self._used[number]].kind == "text"
            ranges.missing[slot] = (
                counts[interface.IS_EMPTY]
                + counts[interface.IS_OWN_MARKER]
                + counts[interface.IS_MARKER] * (not is_text)
            )
        source = CsvSource(self._files, columns, ranges, meanings, self._options)
        dates = (meanings[number] for number in texts if columns[self._used[number]].kind == "date")
        if orders := {inference.dayfirst_in(*meaning) for meaning in dates} - {None}:
            source.spelling = {"dayfirst": orders.pop() if len(orders) == 1 else None}
        return source

    def _name(self, number: int) -> str:
        return self._names[self._used[number]]

    def _texts(self) -> dict[int, list[str]]:
        numbers = self._text_numbers
        found: dict[int, list[list[str]]] = {number: [] for number in numbers}
        for file in self._files if numbers else ():
            joined = file.arrays["texts"]
            for number, (start, stop) in zip(
                numbers, pairwise(accumulate(file.notes["text_sizes"], initial=0)), strict=True
            ):
                try:
                    found[number].append(
                        str(joined[start:stop].data, "utf-8").split("\0") if stop > start else []
                    )
                except UnicodeDecodeError as error:
                    before, after = (
                        error.object[: error.start].rpartition(b"\0")[2],
                        error.object[error.start :].partition(b"\0")[0],
                    )
                    raise faults.not_utf8(file.file, before + after) from None
        return {
            number: parts[0] if len(parts) == 1 else sorted(set(chain(*parts)))
            for number, parts in found.items()
        }

    def _settle(self, number: int, texts: list[str], numbered: CsvSource) -> tuple[Column, Array]:
        """The column, and the value of each of its texts."""
        name, slot, (kind, _) = self._name(number), self._slots[number], self._kinds.get(number, (None, 0))
        options, counts = self._options, self._statistics["counts"][slot]
        share = counts[interface.IS_NUMBER] / max(counts[interface.IS_NUMBER] + counts[interface.IS_WORD], 1)

        def first_of(chosen: Array) -> tuple[str, str]:
            rows = Selection(numbered, options.resources)
            row, _, code = rows.first(np.array([slot]), lambda codes: np.isin(codes, chosen))
            return rows.where(row), texts[int(code)]

        def first_word() -> tuple[str, str]:
            markers = MISSING | set(options.na_values)
            return first_of(
                np.flatnonzero(
                    [text not in markers and not numerals.plain(text.strip("'"), options) for text in texts]
                )
            )

        judged = kind is None and not options.lenient and counts[interface.IS_WORD]
        has_own_name = texts and texts[bisect_left(texts, name) % len(texts)] == name and not name.isdecimal()
        if judged and share >= 0.5 and has_own_name:
            where, _ = first_of(np.array([texts.index(name)]))
            found = f"column {shown(name)} holds its own name among numbers: the header comes again"
            raise DataError.of(
                found, where=where, fix="load the files apart, as a list, or take the line out"
            )
        if judged and list_length(sample := texts[:: 1 + len(texts) // 20], options.decimal or "."):
            where, word = first_of(np.array([texts.index(sample[0])]))
            error = DataError.of(
                f"column {shown(name)} holds lists, but not in all rows", where=where, fix=f"text=[{name!r}]"
            )
            raise faults.LateCell(error, self._used[number], word)
        if judged and share >= inference.NUMERIC_SHARE:
            where, word = first_word()
            error = inference.stray_word(name, word, counts[interface.IS_WORD], options).at(where)
            raise faults.LateCell(error, self._used[number], word)
        try:
            kind, values = (
                ("text", None) if kind == "text" else inference.interpret(name, texts, options, kind)
            )
        except inference.CellError as refusal:
            where, word = first_of(np.array([texts.index(refusal.text)]))
            raise faults.LateCell(refusal.at(where), self._used[number], word) from None
        if values is not None:
            return Column(name, kind), values
        if judged and share >= inference.SUSPECT_SHARE:
            where, word = first_word()
            warn(f"{where}: {inference.Doubt(word, share).message(name)}")
        if not counts[interface.IS_OWN_MARKER]:
            return Column(name, texts=texts, kind="text"), np.arange(len(texts), dtype=np.float64)
        kept = np.array([text not in options.na_values for text in texts])
        return Column(name, "text", texts=list(compress(texts, kept))), np.where(
            kept, kept.cumsum() - 1, np.nan
        )
