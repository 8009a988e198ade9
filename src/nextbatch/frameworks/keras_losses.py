"""What the losses of Keras 3 and tf-keras take."""

from dataclasses import replace
from functools import partial
from typing import Any

from nextbatch.contract.losses import Loss, known_loss, named_loss


def read(given: Any) -> Loss:
    """A loss by name, function or instance. Unlike in a Spec, a bare name here means probabilities."""
    function, options = (given.func, given.keywords) if isinstance(given, partial) else (given, {})
    if isinstance(given, str):
        loss = named_loss(given)
    else:
        loss = known_loss(getattr(function, "__name__", type(function).__name__))
        # Instances keep their options in _fn_kwargs; get_config would also serialise the function.
        options = options or getattr(given, "_fn_kwargs", {})
    if not loss.name.endswith("crossentropy"):
        return loss
    alpha = options.get("alpha")
    if isinstance(alpha, list | tuple) and len(alpha) > 1:  # a focal loss's
        loss = replace(loss, weights=("alpha", len(alpha)))
    logits, axis = bool(options.get("from_logits")), options.get("axis", -1)
    spelt = "".join(word.title() for word in loss.name.split("_"))
    return replace(
        loss,
        reads="logits" if logits else "probabilities",
        ignored=options.get("ignore_class"),
        class_axis=0 if axis == 1 and loss.takes != "binary" else -1,
        instead=f"loss=keras.losses.{spelt}(from_logits={not logits})",
    )
