"""What each loss asks of the labels and of the model's last layer."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from nextbatch.core.errors import ShapeError
from nextbatch.core.trees import Array

Takes = Literal[
    "index",  # a class number for each prediction
    "one_hot",  # a row of probabilities for each prediction
    "binary",  # 0..1 for each output
    "sign",  # -1..1 for each output
    "exact_sign",  # -1 or 1 for each output; a label of 0 would teach nothing
    "numbers",  # any number for each output
    "classes",  # any whole number: a scikit-learn classifier
    "placeholder",  # the loss is unknown, but the labels must have the output's shape
    "anything",  # a custom loss, or none
]
Reads = Literal["logits", "probabilities", "log-probabilities"]


@dataclass(frozen=True)
class Loss:
    """`takes` is the form of its labels, and `reads` is what it expects of the model's last layer."""

    name: str = ""
    takes: Takes = "anything"
    reads: Reads | None = None
    ignored: int | None = None  # a label that the loss skips
    soft: bool = False  # an index loss that also takes rows of probabilities
    class_axis: int = -1  # within one row of the output
    instead: str = ""  # code for the loss that reads the other kind of output
    is_distance: bool = False  # it is least where the output equals y
    weights: tuple[str, int] | None = None  # its option with a weight for each class, and how many it has
    given: Any = None  # the user's own function or object
    # Its values for some predictions and labels. Only a custom loss has this, and it may raise anything.
    run: Callable[[Array, Array], Array] | None = None


_NAMES: dict[Takes, str] = {
    "index": "sparse_categorical_crossentropy",
    "one_hot": "categorical_crossentropy categorical_focal_crossentropy categorical_hinge kl_divergence kld "
    "kullback_leibler_divergence",
    "binary": "binary_crossentropy binary_focal_crossentropy bce dice tversky",
    "sign": "hinge squared_hinge",
    "numbers": "mean_squared_error mse mean_absolute_error mae mean_absolute_percentage_error mape huber "
    "huber_loss mean_squared_logarithmic_error msle log_cosh poisson cosine_similarity",
}
_TAKES = {name: takes for takes, names in _NAMES.items() for name in names.split()}


_NEAR_MISS = 0.9  # how alike a name must be to a known one to be a typing mistake: a letter or two


def _folded(name: str) -> str:
    return name.replace("_", "").casefold()


_BY_FOLDED = {_folded(name): name for name in _TAKES}


def known_loss(name: str) -> Loss:
    """The loss that Keras calls `name`, as a function or a class. Any other is a custom loss."""
    known = _BY_FOLDED.get(_folded(name))
    if known is None:
        return Loss(name)
    takes = _TAKES[known]
    return Loss(known, takes, is_distance=takes == "numbers" and known != "cosine_similarity")


def named_loss(name: str) -> Loss:
    """As `known_loss`, for a name that was typed: a near miss is a mistake, not a custom loss."""
    loss = known_loss(name)
    near = difflib.get_close_matches(_folded(name), _BY_FOLDED, n=1, cutoff=_NEAR_MISS)
    # "my_binary_crossentropy" is named after a known loss, not misspelt.
    if loss.takes == "anything" and near and not _folded(name).endswith(near[0]):
        raise ShapeError.of(f"no loss is called {name!r}", fix=f"`loss={_BY_FOLDED[near[0]]!r}`")
    return loss
