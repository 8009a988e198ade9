"""What a model wants, and the rules that adapt the data to it or refuse. Knows no framework."""

from nextbatch.contract.adaptation import Fit
from nextbatch.contract.examining import examine
from nextbatch.contract.report import Finding, Report
from nextbatch.contract.signatures import DataSignature, ModelSignature
from nextbatch.contract.spec import Spec

__all__ = ["DataSignature", "Finding", "Fit", "ModelSignature", "Report", "Spec", "examine"]
