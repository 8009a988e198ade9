"""What torch's losses take, as modules, as functions or by their names."""

from dataclasses import replace
from functools import partial
from typing import Any

from nextbatch.contract.losses import Loss

_DEFAULT_IGNORE_INDEX = -100

# By the name of the module and of the function.
_KNOWN = {
    "CrossEntropyLoss cross_entropy": Loss(takes="index", reads="logits", soft=True, class_axis=0),
    "NLLLoss nll_loss": Loss(
        takes="index", reads="log-probabilities", class_axis=0, instead="loss=torch.nn.CrossEntropyLoss()"
    ),
    "MultiMarginLoss multi_margin_loss": Loss(takes="index"),
    "KLDivLoss kl_div": Loss(takes="one_hot", reads="log-probabilities"),
    "BCELoss binary_cross_entropy": Loss(
        takes="binary", reads="probabilities", instead="loss=torch.nn.BCEWithLogitsLoss()"
    ),
    "BCEWithLogitsLoss binary_cross_entropy_with_logits": Loss(
        takes="binary", reads="logits", instead="loss=torch.nn.BCELoss()"
    ),
    "MultiLabelSoftMarginLoss multilabel_soft_margin_loss": Loss(takes="binary", reads="logits"),
    "MSELoss mse_loss L1Loss l1_loss SmoothL1Loss smooth_l1_loss HuberLoss huber_loss": Loss(
        takes="numbers", is_distance=True
    ),
    "PoissonNLLLoss poisson_nll_loss": Loss(takes="numbers"),
    "SoftMarginLoss soft_margin_loss": Loss(takes="exact_sign"),
}
_BY_NAME = {name: replace(loss, name=name) for names, loss in _KNOWN.items() for name in names.split()}
NAMES = frozenset(_BY_NAME)


def _class_weights(loss: Loss, options: dict[str, Any]) -> tuple[str, int] | None:
    """A binary loss's `weight` may be for the rows, and a single `pos_weight` serves every unit."""
    option = "weight" if loss.takes == "index" else "pos_weight"
    weights = options.get("_buffers", options).get(option)
    if loss.takes == "anything" or getattr(weights, "ndim", None) != 1:
        return None
    assert weights is not None
    if option == "pos_weight" and len(weights) == 1:
        return None
    return option, len(weights)


def read(given: Any) -> Loss:
    function, options = given, getattr(given, "__dict__", {})
    if isinstance(given, partial):
        function, options = given.func, given.keywords or options
    name = given if isinstance(given, str) else getattr(function, "__name__", type(function).__name__)
    loss = _BY_NAME.get(name, Loss(name))
    loss = replace(loss, weights=_class_weights(loss, options))
    if options.get("log_target"):
        return replace(loss, takes="numbers")
    if loss.class_axis == 0:  # cross entropy and NLL, the two that have an ignore_index
        return replace(loss, ignored=options.get("ignore_index", _DEFAULT_IGNORE_INDEX))
    return loss
