"""Says why a model runs on no reading of x, or runs and mixes the rows of a batch."""

import re
from dataclasses import replace

import numpy as np

from nextbatch.contract import ReportBuilder
from nextbatch.contract.report import error_text, load_with
from nextbatch.contract.reshaping import reshape_for
from nextbatch.contract.signatures import ASK_FOR_SPEC, ModelInput
from nextbatch.core.errors import Fix
from nextbatch.core.trees import leaves
from nextbatch.frameworks import readings as ways
from nextbatch.frameworks.input_search import MOST_VALUES, Found, InputSearch, holds_ids
from nextbatch.frameworks.trials import Reading, Runner
from nextbatch.frameworks.value_experiments import is_about_ids, refuse_unwatched_ids

_ABOUT_SHAPES = re.compile(
    r"shape|dimension|channel|\bsize\b|\brank\b|\baxis\b|ndim|\b\d-?D\b|too many indices", re.IGNORECASE
)
_RESIZE = "size the model for the input `{}`"
_KEEP_AXIS = (
    "axis 0 is the batch, so look for a softmax, sum, reshape, recurrent layer or attention "
    "that works along it, such as one with `dim=0` or `axis=0`"
)


def explain(search: InputSearch, report: ReportBuilder) -> list[ModelInput]:
    """The inputs of a model that no reading suits. The shape rules explain any that it declares."""
    inputs = []
    for position, field in enumerate(search.fields):
        declared = search.runner.declared(position)
        if not search.reshapes or not declared or not declared.shape or reshape_for(field, declared):
            declared = ModelInput()  # it is not what the model failed on
        likeliest = ways.readings_of(field, search.runner)[0]
        # Floats come in the width of the weights. Anything else may be a mask or ids, and is left alone.
        if field.dtype.kind == "f" and likeliest.dtype.kind == "f":
            declared = replace(declared, dtype=likeliest.dtype, bfloat16=likeliest.bfloat16)
        inputs.append(replace(declared, takes_large=holds_ids(search.runner, likeliest)))
    if any(each.shape is not None for each in inputs):
        return inputs
    id_error = _fails_on_ids(search)
    if search.suspect is not None:
        refuse_mixing(search, search.suspect, report)
    elif id_error is not None:
        refuse_unwatched_ids(search.runner, id_error, report)
    elif _runs_on_its_side(search):
        return [replace(inputs[0], shape=(None, search.data_signature.rows), declaration=_RESIZE)]
    else:
        _report_failure(search, report)
    return inputs


def _fails_on_ids(search: InputSearch) -> Exception | None:
    """The error of a model that runs once all of x is 0."""
    for readings, error in search.errors.items():
        if is_about_ids(error) and _runs_on_zeros(search.runner, list(readings)):
            return error
    return None


def _runs_on_its_side(search: InputSearch) -> bool:
    """Whether the model takes rows with as many values as the table has rows, and no other number."""
    rows = search.data_signature.rows
    if [len(field.shape) for field in search.fields] != [1] or not 1 < rows <= MOST_VALUES:
        return False
    reading = ways.readings_of(search.fields[0], search.runner)[0]
    as_wide, wider = reading._replace(shape=(rows,)), reading._replace(shape=(rows + 1,))
    return _runs_on_zeros(search.runner, [as_wide]) and not _runs_on_zeros(search.runner, [wider])


def _runs_on_zeros(runner: Runner, readings: list[Reading]) -> bool:
    try:
        runner.attempt(readings, [np.zeros((1, *reading.shape)) for reading in readings])
    except Exception:
        return False
    return True


def refuse_mixing(search: InputSearch, found: Found, report: ReportBuilder) -> None:
    shape = leaves(found.trial.outputs)[0].shape
    if found.trial.culprit is not None:
        cause, fix = found.trial.culprit
    elif found.rows.mixing == "lost":
        cause = f"the model's output has the shape {shape} for any number of rows, so it mixes rows"
        fix = _KEEP_AXIS
    elif search.cuts_rows(found):
        assert shape is not None
        cause = (
            f"{search.runner.rows} rows went in and {shape[0]} came out, so a reshape inside it mixes rows"
        )
        fix = "keep the batch axis when flattening, `x.reshape(len(x), -1)`, and resize the next layer"
    else:
        cause = "the model mixes rows: changing one row of a batch changes the outputs of the others"
        fix = _KEEP_AXIS
    if found.trial.layer == "recurrent" and any(len(field.shape) < 2 for field in search.fields):
        fix += "; a table's rows become sequences with `data.windows(length)`"
    report.refuse(cause, fix)


def _report_failure(search: InputSearch, report: ReportBuilder) -> None:
    error = search.error
    said = "no reading of it makes sense" if error is None else error_text(error)
    has = ", ".join(f"{field.key} with rows of shape {field.shape}" for field in search.fields)
    if search.reshapes and _is_about_shapes(error):
        fix = Fix(
            "size the model for that shape, or say how a row is laid out, ",
            load_with(shape=...),
            f"; if it is called in some other way, {ASK_FOR_SPEC}",
        )
        report.refuse(f"the model fails on {has}, and on each other reading of it: {said}", fix)
    else:
        report.unchecked(
            "the model, which could not be run",
            f"the model could not be tried on {has} ({said}), so its shapes are unknown and unchecked",
            ASK_FOR_SPEC,
        )


def _is_about_shapes(error: Exception | None) -> bool:
    """Whether the model failed on the data's shape, and not because it is called in some other way."""
    if isinstance(error, AttributeError | NameError) or "positional argument" in str(error):
        return False
    return error is not None and _ABOUT_SHAPES.search(error_text(error)) is not None
