"""Compares the data with what a model takes, and then adapts the data or refuses it. Knows no framework.

Start at `examine` in examining.py. It takes the two signatures of signatures.py and applies these rules:

    pairing.py          which array goes to which input or output of the model
    shape_rules.py      the shape of x, and the batch size. reshaping.py adapts a shape, and wrong_shapes.py
                        explains one that cannot be adapted
    value_rules.py      NaN, infinity, ids, very large numbers, and casts
    label_rules.py      the form of y for each kind of loss in losses.py. label_values.py checks its values,
                        and loss_trials.py runs a custom loss to learn its form
    last_layer_rules.py whether the model's last layer suits the loss and the labels

Its result is a Fit (adaptation.py): what to do to each array, and a Report (report.py) of what was found.
The code in a fix comes from wording.py.
"""

from nextbatch.contract.adaptation import Fit
from nextbatch.contract.examining import examine
from nextbatch.contract.report import Finding, Report, ReportBuilder, raise_problems, raise_warnings
from nextbatch.contract.signatures import DataSignature, ModelSignature
from nextbatch.contract.spec import Spec

__all__ = [
    "DataSignature",
    "Finding",
    "Fit",
    "ModelSignature",
    "Report",
    "ReportBuilder",
    "Spec",
    "examine",
    "raise_problems",
    "raise_warnings",
]
