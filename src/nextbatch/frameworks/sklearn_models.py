"""The signature of a scikit-learn estimator, from its tags and from what it was fitted on."""

import math
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from nextbatch.contract import DataSignature
from nextbatch.contract.losses import Loss
from nextbatch.contract.signatures import Dtype, ModelInput, ModelOutput, ModelSignature
from nextbatch.contract.wording import SKLEARN
from nextbatch.core.trees import leaves

# Only these are upset by very large features.
_TRAINED_BY_GRADIENTS = ("sklearn.neural_network", "sklearn.linear_model._stochastic_gradient")


def describe(model: Any, loss: Any, data_signature: DataSignature) -> ModelSignature:
    tags = get_tags(model)
    width = getattr(model, "n_features_in_", None)
    fields = leaves(data_signature.x)
    if width is None and fields:
        width = math.prod(fields[0].shape)
    model_input = ModelInput(
        (None, width),
        _weights_dtype(model),
        takes_nan=_takes_nan(model),
        takes_large=not type(model).__module__.startswith(_TRAINED_BY_GRADIENTS),
        declaration="fit a fresh estimator: `model = sklearn.base.clone(model)`",
    )
    signature = ModelSignature(model_input, _output(model, tags, data_signature), words=SKLEARN)
    if (
        tags.estimator_type == "classifier"
        and hasattr(model, "partial_fit")
        and not hasattr(model, "classes_")
    ):
        signature.remarks.note(
            "the first partial_fit must be told every class, since one batch may lack some",
            "`model.partial_fit(x, y, classes=...)`",
        )
    return signature


def _output(model: Any, tags: Any, data_signature: DataSignature) -> ModelOutput | None:
    labels = leaves(data_signature.y)
    if not labels or tags.estimator_type not in ("classifier", "regressor"):
        return None
    name, width = type(model).__name__, math.prod(labels[0].shape)
    multi_label = tags.classifier_tags is not None and tags.classifier_tags.multi_label
    several = tags.target_tags.multi_output or multi_label
    shape = (None, width) if several and width > 1 else (None,)
    if tags.estimator_type == "regressor":
        return ModelOutput(shape, Loss(name, "numbers"), floats=None)
    known = getattr(model, "classes_", None)
    classes = tuple(known.tolist()) if isinstance(known, np.ndarray) and len(shape) == 1 else None
    return ModelOutput(shape, Loss(name, "classes"), floats=None, classes=classes)


def _weights_dtype(model: Any) -> Dtype | None:
    """partial_fit refuses a float width other than the one that it began with."""
    for name in ("coef_", "coefs_", "cluster_centers_"):
        weights = vars(model).get(name)
        if weights is not None and hasattr(model, "partial_fit"):
            dtype: Dtype = (weights[0] if isinstance(weights, list) else weights).dtype
            return dtype
    return None


def _takes_nan(model: Any) -> bool:
    """False only if NaN is sure to reach an estimator that refuses it."""
    if hasattr(model, "steps"):
        for _, step in model.steps:
            if step in (None, "passthrough"):
                continue
            if not _takes_nan(step):
                return False
            # Scalers pass NaN on; any other step that takes it may also fill it.
            if not type(step).__module__.startswith("sklearn.preprocessing._data"):
                return True
        return True
    if hasattr(model, "transformers") or hasattr(model, "transformer_list") or hasattr(model, "func"):
        return True
    if get_tags(model).input_tags.allow_nan:
        return True
    inner = getattr(model, "estimator", None)
    return hasattr(inner, "steps") and _takes_nan(inner)
