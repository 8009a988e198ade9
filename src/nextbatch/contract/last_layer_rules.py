"""Whether the model's last layer suits its loss, and can reach the labels."""

import math

from nextbatch.contract.losses import Loss
from nextbatch.contract.report import ReportBuilder, load_with
from nextbatch.contract.signatures import ModelOutput
from nextbatch.contract.value_rules import number_text
from nextbatch.contract.wording import Wording
from nextbatch.core.errors import Fix, plural
from nextbatch.core.field import Field

_GIVES = {
    "linear": "logits (it ends in a linear layer)",
    "softmax": "probabilities (it ends in softmax)",
    "sigmoid": "probabilities (it ends in sigmoid)",
    "log_softmax": "log-probabilities (it ends in log_softmax)",
    "tanh": "values from -1 to 1 (it ends in tanh)",
    "relu": "any values from 0 up (it ends in relu)",
}
# The last activations that suit what a loss reads. Log-probabilities are valid logits.
_SUITS = {
    "logits": ("linear", "log_softmax"),
    "probabilities": ("softmax", "sigmoid"),
    "log-probabilities": ("log_softmax",),
}
# The lowest and highest value that an activation can give.
_REACHES = {
    "softmax": (0, 1),
    "sigmoid": (0, 1),
    "tanh": (-1, 1),
    "relu": (0, math.inf),
    "log_softmax": (-math.inf, 0),
}
_NOISE = 0.2  # targets that pass a limit by less than this share of their span may be noise round it


def check_last_layer(model_output: ModelOutput, words: Wording, report: ReportBuilder) -> None:
    loss, shape, activation = model_output.loss, model_output.shape, model_output.activation
    has_class_axis = shape is not None and len(shape) > 1
    has_one_unit = False
    if shape is not None:
        has_one_unit = not has_class_axis or shape[1:][loss.class_axis] == 1
    binary = f"end the model in one unit and {words.binary_loss}; or give it a unit a class"
    if has_one_unit and activation in ("softmax", "log_softmax"):
        report.refuse("the model ends in softmax on 1 unit, which always gives 1, so it cannot learn", binary)
    elif has_one_unit and has_class_axis and loss.takes in ("index", "one_hot"):
        report.refuse(
            f"the model has 1 output unit, but {loss.name} compares a unit for each class, as softmax does; "
            "with one, the loss is constant",
            binary,
        )
    elif loss.reads is not None:
        _check_what_loss_reads(model_output, report)
    _check_class_weights(model_output, report)


def _check_class_weights(model_output: ModelOutput, report: ReportBuilder) -> None:
    loss, shape = model_output.loss, model_output.shape
    if loss.weights is None or shape is None or None in shape[1:]:
        return
    option, count = loss.weights
    # Any axis will do, since the loop may move the classes before it calls the loss.
    if count not in (shape[1:] or (1,)):
        report.refuse(
            f"{loss.name} has {count} {plural('value', count)} in its `{option}`, "
            f"but the model's output is {shape}",
            f"give `{option}` one value for each output unit",
        )


def refuse_softmax_axis(model_output: ModelOutput, class_axis: int, report: ReportBuilder) -> None:
    """`class_axis` is where the labels show the classes to be, within a row."""
    assert model_output.softmax_axis is not None
    report.refuse(
        f"the model's {model_output.activation} runs along axis {model_output.softmax_axis + 1} of its "
        f"output {model_output.shape}, but the classes lie along axis {class_axis + 1}; "
        "it would train badly, without an error",
        f"take the {model_output.activation} along axis {class_axis + 1}",
    )


def _check_what_loss_reads(model_output: ModelOutput, report: ReportBuilder) -> None:
    loss, activation = model_output.loss, model_output.activation
    assert loss.reads is not None
    if activation is None:
        if model_output.shape is not None:  # or else all of the output is called unchecked
            report.unchecked(
                "the model's last layer",
                f"{loss.name} takes {loss.reads}, and it is unknown whether the model gives them",
            )
        return
    if activation in _SUITS[loss.reads]:
        return
    cause = f"the model gives {_GIVES[activation]}, but {loss.name} takes {loss.reads}"
    fix = _fix_for_ending(loss, activation)
    if loss.reads == "logits" and model_output.keeps_logits:
        report.note(
            f"{cause}; only Keras on TensorFlow finds the logits behind them, and so trains rightly", fix
        )
    elif loss.reads == "logits" and activation in ("tanh", "relu"):
        report.warn(f"{cause}; it trains, but logits that are cut off hold it back", fix)
    else:
        report.refuse(f"{cause}; it would train badly, without an error", fix)


def _fix_for_ending(loss: Loss, activation: str) -> str:
    assert loss.reads is not None
    if loss.reads == "logits":
        fix = f"remove the {activation} from the model"
        sibling_reads_it = activation in _SUITS["probabilities"]
    else:
        fix = f"end the model in {'sigmoid' if loss.takes == 'binary' else _SUITS[loss.reads][0]}"
        sibling_reads_it = activation == "linear"
    if loss.instead and sibling_reads_it:
        return f"`{loss.instead}`, or {fix}"
    return fix


def check_reach(field: Field, model_output: ModelOutput, report: ReportBuilder) -> None:
    """Whether the last activation can give the values that the loss asks of it."""
    activation = model_output.activation
    if not model_output.loss.is_distance or activation is None or activation not in _REACHES:
        return
    floor, ceiling = _REACHES[activation]
    ranges = field.ranges()
    low, high = float(ranges.low.min()), float(ranges.high.max())
    beyond = max(floor - low, high - ceiling)
    if beyond <= 0 or math.isinf(beyond):  # infinities are reported as such
        return
    key = field.key
    cause = (
        f"{key} runs from {number_text(low)} to {number_text(high)}, but the model gives "
        f"{_GIVES[activation]}, so it can never reach some of the targets"
    )
    fix = f"remove the {activation} from the model"
    if ceiling > 0 and low < high and field.can_be_scaled:
        fix = Fix(fix, ", or bring them into 0..1: ", load_with(scale_label="minmax"))
    elif ceiling > 0 and low < high:
        shifted = key if low >= 0 else f"({key} + {number_text(-low)})"
        fix += f", or bring them into 0..1: `{key} = {shifted} / {number_text(high - min(low, 0))}`"
    if beyond > _NOISE * (high - low):
        report.refuse(cause, fix)
    else:
        report.note(cause, fix)
