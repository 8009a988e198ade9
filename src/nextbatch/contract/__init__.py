"""What a model wants, and the rules that adapt the data to it or refuse. Knows no framework."""

from nextbatch.contract.plan import Fit
from nextbatch.contract.report import Finding, Report
from nextbatch.contract.rules import Offer, examine
from nextbatch.contract.spec import Spec

__all__ = ["Finding", "Fit", "Offer", "Report", "Spec", "examine"]
