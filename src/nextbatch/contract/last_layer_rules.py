"""Whether the model's last layer suits its loss."""

from nextbatch.contract.report import ReportBuilder
from nextbatch.contract.signatures import ModelOutput

_GIVES = {
    "linear": "logits (it ends in a linear layer)",
    "softmax": "probabilities (it ends in softmax)",
    "sigmoid": "probabilities (it ends in sigmoid)",
    "log_softmax": "log-probabilities (it ends in log_softmax)",
}
# The last activations that suit what a loss reads. Log-probabilities are valid logits.
_SUITS = {
    "logits": ("linear", "log_softmax"),
    "probabilities": ("softmax", "sigmoid"),
    "log-probabilities": ("log_softmax",),
}


def check_last_layer(model_output: ModelOutput, report: ReportBuilder) -> None:
    loss, shape, activation = model_output.loss, model_output.shape, model_output.activation
    has_class_axis = shape is not None and len(shape) > 1
    has_one_unit = False
    if shape is not None:
        has_one_unit = not has_class_axis or shape[1:][loss.class_axis] == 1
    binary = "end the model in one sigmoid unit with `loss='binary_crossentropy'`, or give it a unit a class"
    if has_one_unit and activation in ("softmax", "log_softmax"):
        report.refuse("the model ends in softmax on 1 unit, which always gives 1, so it cannot learn", binary)
    elif has_one_unit and has_class_axis and loss.takes in ("index", "one_hot"):
        report.refuse(
            f"the model has 1 output unit, but {loss.name} compares a unit for each class, as softmax does; "
            "with one, the loss is constant",
            binary,
        )
    elif loss.reads and activation and activation not in _SUITS[loss.reads]:
        if loss.reads == "logits":
            fix = f"remove the {activation} from the model"
        elif loss.takes == "binary":
            fix = "end the model in sigmoid"
        else:
            fix = f"end the model in {_SUITS[loss.reads][0]}"
        if loss.instead and (loss.reads == "logits" or activation == "linear"):
            fix = f"`{loss.instead}`, or {fix}"
        report.refuse(
            f"the model gives {_GIVES[activation]}, but {loss.name} takes {loss.reads}; "
            "it would train badly, without an error",
            fix,
        )
