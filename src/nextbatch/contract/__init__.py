"""What a model wants, and the rules that adapt the data to it or refuse. Knows no framework."""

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
