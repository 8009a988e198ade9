"""Holds the data against the model, the dtype and the device that its batches are for."""

from dataclasses import dataclass, replace

from nextbatch import frameworks
from nextbatch.contract import DataSignature, Fit, ModelSignature, Report, examine
from nextbatch.contract.adaptation import Adapt
from nextbatch.contract.float32_devices import without_float64
from nextbatch.contract.signatures import ModelInput
from nextbatch.core.field import Field
from nextbatch.core.trees import Array, leaves
from nextbatch.features.encoder import Encoder
from nextbatch.loader.batch_options import OutputOptions
from nextbatch.loader.transforms import ResultFit, fit_result


@dataclass(frozen=True)
class Fitted:
    """The report of `fit` has all findings."""

    fit: Fit
    model: ModelSignature | None = None  # None too if a transform comes between
    result_fit: ResultFit | None = None  # for what a transform returns, if there is a model

    @property
    def bfloat16(self) -> tuple[int, ...]:
        return (self.result_fit and self.result_fit.bfloat16) or self.fit.bfloat16

    @property
    def ignored(self) -> dict[int, int]:
        """The label that the loss skips, by the position of its array among those of x and y."""
        steps = dict(self.fit.steps)
        if self.result_fit is not None and self.result_fit.y is not None:
            inputs = len(leaves(self.fit.x))
            steps = {inputs + position: array.step for position, array in self.result_fit.y.arrays}
        return {position: step.ignored for position, step in steps.items() if step.ignored is not None}

    def with_report(self, report: Report) -> "Fitted":
        return replace(self, fit=replace(self.fit, report=report))


def signature_of(encoder: Encoder, size: int | None = None, short_batch: bool = False) -> DataSignature:
    """The data as the checks against a model see it. A ragged array is as long as its longest row."""
    x, y = encoder.x_fields(for_checks=True), encoder.y_fields(for_checks=True)
    return DataSignature(
        x, y, len(encoder.samples), encoder.some_samples, size, short_batch, encoder.weights is not None
    )


def fit_batches(options: OutputOptions, data: DataSignature) -> Fitted:
    # A transform gets what it would get without a model, and it is its result that is fitted.
    if options.has_model and options.transform is not None:
        fit = _fit(data, None, options)
        result = fit_result(data, fit, options)
        return Fitted(replace(fit, report=result.report, min_rows=result.min_rows), None, result)
    if not options.has_model:
        return Fitted(_fit(data, None, options))
    model = describe(options, data)
    fit = _fit(data, model, options)
    if options.lengths and not fit.report.ok and len(leaves(data.x)) == 2:
        without_lengths = _describe_without_lengths(options, data)
        other = None if without_lengths is None else _fit(data, without_lengths, options)
        if other is not None and len(other.report.problems) <= len(fit.report.problems):
            return Fitted(other, without_lengths)
    return Fitted(fit, model)


def describe(options: OutputOptions, data: DataSignature) -> ModelSignature:
    model = frameworks.describe(options.model, options.loss, data)
    if data.is_weighted and getattr(options.loss, "reduction", None) in ("mean", "sum"):
        model.remarks.note(
            "the loss gives one number for the whole batch, so the rows' weights cannot be applied to it",
            "make it with `reduction='none'`, and then take "
            "`(loss(output, y).reshape(len(y), -1).mean(1) * weight).mean()`",
        )
    for field in leaves(data.x) + leaves(data.y):
        if field.is_sample:
            cause = "your own code gives them, so they were checked on only a few rows"
            model.remarks.unchecked(f"most values of {field.key}", cause)
    return model


def _describe_without_lengths(options: OutputOptions, data: DataSignature) -> ModelSignature | None:
    """The loop may want the lengths for itself, as for a mask. None if the model does not take x alone."""
    padded: Field = leaves(data.x)[0]

    def sample(count: int) -> list[Array]:
        first, _, *labels = data.sample(count)
        return [first, *labels]

    model = describe(options, replace(data, x=padded, sample=sample))
    if not model.shapes.ok or not isinstance(model.inputs, ModelInput):
        return None
    return replace(model, inputs=(model.inputs, ModelInput((None,), takes_large=True)))


def _fit(data: DataSignature, model: ModelSignature | None, options: OutputOptions) -> Fit:
    narrow = frameworks.narrows(options.to)
    dtype = options.dtype
    if options.lengths and dtype is not None and not isinstance(dtype, dict | tuple | list):
        dtype = [None if field.is_lengths else dtype for field in leaves(data.x)]
    fit = examine(data, model, dtype=dtype, narrow=narrow, has_bfloat16=options.to != "numpy")
    fields = leaves(data.x) + leaves(data.y)
    if any(fields[position].is_sample and step.classes for position, step in fit.steps):
        steps = tuple((position, step.checked(fields[position].key)) for position, step in fit.steps)
        fit = replace(fit, adapt=Adapt(steps))
    if frameworks.lacks_float64(options.to, options.device):
        return without_float64(fit, data, options.dtype)
    return fit
