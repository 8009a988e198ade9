"""Whether the model's last layer suits its loss."""

from nextbatch.contract.report import Report
from nextbatch.contract.wants import Output

_GIVES = {
    "linear": "logits (it ends in a linear layer)",
    "softmax": "probabilities (it ends in softmax)",
    "sigmoid": "probabilities (it ends in sigmoid)",
    "log_softmax": "log-probabilities (it ends in log_softmax)",
}
# Log-probabilities are valid logits.
_SUITS = {
    "logits": ("linear", "log_softmax"),
    "probabilities": ("softmax", "sigmoid"),
    "log-probabilities": ("log_softmax",),
}


def check_head(port: Output, report: Report) -> None:
    loss = port.loss
    units = None if port.shape is None else (port.shape[1:] or (1,))[loss.class_axis]
    binary = "end the model in one sigmoid unit with `loss='binary_crossentropy'`, or give it a unit a class"
    if units == 1 and port.activation in ("softmax", "log_softmax"):
        report.refuse("the model ends in softmax on 1 unit, which always gives 1, so it cannot learn", binary)
    elif units == 1 and port.shape and len(port.shape) > 1 and loss.takes in ("index", "one_hot"):
        report.refuse(
            f"the model has 1 output unit, but {loss.name} compares a unit for each class, as softmax does; "
            "with one, the loss is constant",
            binary,
        )
    elif loss.reads and port.activation and port.activation not in _SUITS[loss.reads]:
        ending = f"end the model in {'sigmoid' if loss.takes == 'binary' else _SUITS[loss.reads][0]}"
        if loss.reads == "logits":
            ending = f"remove the {port.activation} from the model"
        swaps = loss.instead and (loss.reads == "logits" or port.activation == "linear")
        report.refuse(
            f"the model gives {_GIVES[port.activation]}, but {loss.name} takes {loss.reads}; "
            "it would train badly, without an error",
            f"`{loss.instead}`, or {ending}" if swaps else ending,
        )
