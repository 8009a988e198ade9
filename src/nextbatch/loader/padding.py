"""Pads the ragged arrays of each batch, and finds out whether the model fixes their length."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from nextbatch.contract import DataSignature, ReportBuilder
from nextbatch.contract.adaptation import Adapt
from nextbatch.contract.pairing import pair
from nextbatch.contract.report import load_with
from nextbatch.contract.signatures import ModelSignature
from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.field import Field
from nextbatch.core.projection import holds
from nextbatch.core.ranges import Ranges
from nextbatch.core.trees import Array, Tree, leaves, map_tree
from nextbatch.features.encoder import Encoder, spread
from nextbatch.features.sequence_encoder import SequenceEncoder
from nextbatch.loader.batch_options import OutputOptions
from nextbatch.loader.fitting import Fitted, fit_batches

Lengths: TypeAlias = tuple[int, ...]  # one for each ragged array, those of x first

_FEWEST_STEPS = 2  # in a trial, since an axis of length 1 may be dropped
_FIXED_LENGTH = Fix("if the model takes rows of one length only, say which: ", load_with(max_length=...))


@dataclass(frozen=True, eq=False)
class Padder:
    """From one batch of a chunk's arrays, with references for the ragged ones, to the arrays to deliver."""

    encoder: Encoder
    gives_lengths: bool
    dtypes: Sequence[np.dtype[Any]]  # of the padded arrays, with the lengths among them
    lengths: Lengths | None  # None pads each batch to its own longest row
    values: tuple[float, ...]  # to pad with
    adapt: Adapt | None = None
    cuts: bool = False  # rows that are longer than `lengths`, as only a trial may

    @property
    def dtypes_of_chunks(self) -> list[np.dtype[Any]]:
        return [dtype for dtype, place in self._layout if place is not None]

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        padded, lengths = [], None
        for dtype, place in self._layout:
            if place is None:
                padded.append(np.asarray(lengths, dtype))
            elif place in self._ragged:
                array, length, value = self._ragged[place]
                rows, lengths = array.padded(arrays[place], dtype, length, value, self.cuts)
                padded.append(rows)
            else:
                padded.append(arrays[place])
        weights = arrays[len(self.encoder.arrays) :]
        return [*(padded if self.adapt is None else self.adapt(padded)), *weights]

    def each(self, batches: Iterator[Sequence[Array]]) -> Iterator[list[Array]]:
        return map(self, batches)

    def at_two_lengths(self) -> Iterator["Padder"]:
        longest = [max(array.sequences.longest, _FEWEST_STEPS) for array in self.encoder.ragged.values()]
        for extra in (0, 1):
            yield replace(self, lengths=tuple(length + extra for length in longest), cuts=True)

    @cached_property
    def _layout(self) -> list[tuple[np.dtype[Any], int | None]]:
        return list(zip(self.dtypes, _places(self.encoder, self.gives_lengths), strict=True))

    @cached_property
    def _ragged(self) -> dict[int, tuple[SequenceEncoder, int | None, float]]:
        ragged = self.encoder.ragged
        lengths = self.lengths or [None] * len(ragged)
        return dict(zip(ragged, zip(ragged.values(), lengths, self.values, strict=True), strict=True))


def _places(encoder: Encoder, gives_lengths: bool) -> list[int | None]:
    """For each array of a batch, its place in a chunk. None is the lengths of the array before."""
    places: list[int | None] = []
    for place in range(len(encoder.arrays)):
        places.append(place)
        if gives_lengths and place in encoder.ragged and place < len(leaves(encoder.x)):
            places.append(None)
    return places


def fit_and_pad(
    encoder: Encoder, data: DataSignature, options: OutputOptions
) -> tuple[Fitted, Padder | None]:
    """The fit's report says whether they may be used. There is a Padder if an array is ragged."""
    if not isinstance(options.lengths, bool | np.bool_):
        raise DataError.of(f"lengths={shown(options.lengths)} is neither True nor False", fix="lengths=True")
    if options.lengths and all(field.padding is None for field in leaves(data.x)):
        fix = Fix("leave it out; for rows that differ in length, load(..., ", {"pad": 0}, ")")
        raise DataError.of("lengths=True has no effect, since x is not padded", fix=fix)
    if not encoder.ragged:
        return fit_batches(options, data), None
    return _LengthSearch(encoder, data, options).run()


class _LengthSearch:
    """Holds the data against the model at a few lengths. `data` is the signature at the longest rows."""

    def __init__(self, encoder: Encoder, data: DataSignature, options: OutputOptions) -> None:
        self._encoder, self._data, self._options = encoder, data, options
        self._arrays = list(encoder.ragged.values())
        fields = leaves(data.x) + leaves(data.y)
        self._fields = [fields[place] for place in encoder.ragged]
        self._longest = tuple(array.sequences.longest for array in self._arrays)

    def run(self) -> tuple[Fitted, Padder | None]:
        first = tuple(max(length, _FEWEST_STEPS) for length in self._longest)
        fitted = self._fitted(first)
        if fitted.fit.report.ok:
            padder = self._padder(fitted)
            if not self._options.has_model or self._suits_other_lengths(padder, first):
                return self._with_steps_compared(fitted), padder
            return self._fixed(fitted, first)
        for lengths in dict.fromkeys(self._likely_lengths(fitted.model)):
            if lengths != first and (other := self._fitted(lengths)).fit.report.ok:
                return self._fixed(other, lengths)
        report = ReportBuilder()
        report.extend(fitted.fit.report)
        if fitted.model is not None and not fitted.model.shapes.ok:  # it declares no length, and failed a run
            report.note(f"the rows were tried with {first[0]} steps, as the longest has", _FIXED_LENGTH)
        return fitted.with_report(report.build()), None

    def _with_steps_compared(self, fitted: Fitted) -> Fitted:
        """A model that classifies each step of its one ragged input needs a label for just those."""
        places = list(self._encoder.ragged)
        is_tagging = len(places) == 2 and places[0] < len(leaves(self._encoder.x)) <= places[1]
        if not is_tagging or all(step.classes is None for _, step in fitted.fit.steps):
            return fitted
        steps, labels = (array.row_lengths() for array in self._arrays)
        if len(steps) != len(labels) or (steps == labels).all():
            return fitted
        row, report = int((steps != labels).argmax()), ReportBuilder()
        report.extend(fitted.fit.report)
        x, y = (field.key for field in self._fields)
        report.refuse(
            f"the model classifies each step, but in row {row} {x} has {steps[row]} steps "
            f"and {y} {labels[row]}",
            "give each step one label; if a tokenizer cut words into pieces, give each piece one",
        )
        return fitted.with_report(report.build())

    def _fitted(self, lengths: Lengths) -> Fitted:
        return fit_batches(self._options, self._signature(lengths))

    def _suits_other_lengths(self, padder: Padder, first: Lengths) -> bool:
        # Shorter, since a table of positions may end at the longest.
        other = tuple(length - 1 if length > _FEWEST_STEPS else length + 1 for length in first)
        try:
            replace(padder, lengths=other, cuts=True)(
                self._encoder.read(np.arange(1), padder.dtypes_of_chunks)
            )
        except ValueError:  # the rows are flattened, say
            return False
        return self._fitted(other).fit.report.ok

    def _likely_lengths(self, model: ModelSignature | None) -> Iterator[Lengths]:
        """Those that the model declares, the user's limit, and those of the training data."""
        declared = {}
        inputs = {} if model is None else self._inputs_by_field(model)
        for field, array in zip(self._fields, self._arrays, strict=True):
            if field.key in inputs and inputs[field.key].shape is not None:
                declared[array.sequences.longest] = _time_axis(inputs[field.key].shape, array.recipe.shape)
        # Labels for each step are as long as their input, and so follow it.
        yield tuple(declared.get(length) or length for length in self._longest)
        yield tuple(array.padding.max_length or array.sequences.longest for array in self._arrays)
        yield tuple(array.padding.longest for array in self._arrays)

    def _inputs_by_field(self, model: ModelSignature) -> dict[str, Any]:
        x, ports = pair(self._signature(self._longest).x, model.inputs, "x", ReportBuilder())
        return {field.key: port for field, port in zip(leaves(x), ports, strict=True) if port is not None}

    def _fixed(self, fitted: Fitted, lengths: Lengths) -> tuple[Fitted, Padder]:
        """Steps are cut off only where the user says so."""
        report = ReportBuilder()
        report.extend(fitted.fit.report)
        for field, longest, length in zip(self._fields, self._longest, lengths, strict=True):
            if length < longest:
                report.refuse(
                    f"{field.key} has rows of up to {longest} steps, but the model takes {length}",
                    Fix(
                        "keep the first steps of each, ", load_with(max_length=length), ", or free that axis"
                    ),
                )
                break
            report.adapted(f"{field.key}: rows are padded to the {length} steps that the model takes")
        return fitted.with_report(report.build()), replace(self._padder(fitted), lengths=lengths)

    def _padder(self, fitted: Fitted) -> Padder:
        """Labels are padded with what the loss skips."""
        fit, values = fitted.fit, []
        places = _places(self._encoder, self._options.lengths)
        for (place, array), field in zip(self._encoder.ragged.items(), self._fields, strict=True):
            position = places.index(place)
            value, dtype = fitted.ignored.get(position, array.padding.value), fit.dtypes[position]
            if not holds(dtype, value):
                cause = f"{field.key} is to be padded with {value}, which {dtype} cannot hold"
                raise DataError.of(cause, fix="pad with 0, or give it a dtype that holds that value")
            values.append(value)
        return Padder(self._encoder, self._options.lengths, fit.dtypes, None, tuple(values), fit.adapt)

    def _signature(self, lengths: Lengths) -> DataSignature:
        length_of = dict(zip(self._fields, lengths, strict=True))

        def at_length(field: Field) -> Field:
            return replace(field, shape=(length_of[field], *field.shape[1:])) if field in length_of else field

        x, y = map_tree(at_length, self._data.x), map_tree(at_length, self._data.y)
        if self._options.lengths:
            x = _with_lengths(x, dict(zip(leaves(x), leaves(self._encoder.x), strict=True)))
        own_dtypes = [field.dtype for field in leaves(x) + leaves(y)]
        values = tuple(array.padding.value for array in self._arrays)

        def sample(count: int, dtypes: Sequence[np.dtype[Any]] | None = None) -> list[Array]:
            padder = Padder(
                self._encoder, self._options.lengths, dtypes or own_dtypes, lengths, values, cuts=True
            )
            samples = spread(count, len(self._encoder.samples))
            return padder(self._encoder.read(samples, padder.dtypes_of_chunks))

        return replace(self._data, x=x, y=y, sample=sample)


def _time_axis(declared: Sequence[int | None], step: tuple[int, ...]) -> int | None:
    """The one size of an input's row that a step does not account for."""
    sizes = [size for size in declared[1:] if size != 1]
    for size in step:
        if size in sizes:
            sizes.remove(size)
    return sizes[0] if len(sizes) == 1 else None


def _with_lengths(x: Tree[Field], arrays: dict[Field, Any]) -> Tree[Field]:
    """Each ragged array's lengths follow it: in a tuple, or under its key and "_lengths"."""
    parts: dict[Any, Field] = {}
    for key, field in x.items() if isinstance(x, dict) else enumerate(leaves(x)):
        parts[key] = field
        if field.padding is not None:
            name = f"{key}_lengths"
            if isinstance(x, dict) and name in x:
                cause = f"lengths=True would add x[{name!r}], but x has that key already"
                raise DataError.of(cause, fix="rename that array, or leave out lengths=")
            parts[name] = _lengths_field(field, arrays[field])
    return parts if isinstance(x, dict) else tuple(parts.values())


def _lengths_field(field: Field, array: SequenceEncoder) -> Field:
    def lengths() -> Array:
        return np.minimum(array.row_lengths(), field.shape[0])

    return Field(
        f"the lengths of {field.key}",
        (),
        np.dtype(np.int64),
        lambda: Ranges.of(lengths()[:, None]),
        lambda: iter([lengths()]),
        where=lambda row: f"row {row}",
        is_lengths=True,
    )
