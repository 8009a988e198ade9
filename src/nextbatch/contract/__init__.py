"""Compares the data with what a model takes, and then adapts the data or refuses it. Knows no framework.

Start at `examine` in examining.py. It takes the two signatures of signatures.py and applies these rules:

    pairing.py          which array goes to which input or output of the model
    shape_rules.py      the shape of x, and the batch size
    value_rules.py      NaN, infinity, ids, very large numbers, and casts
    label_rules.py      the form of y for each kind of loss in losses.py, and the model's last layer
    transform_rules.py  which problems the user's transform may mend

Its result is a Fit (adaptation.py): what to do to each array, and a Report (report.py) of what was found.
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
