"""The rule for a device that has no float64, such as Apple's GPU."""

from dataclasses import replace
from typing import Any

import numpy as np

from nextbatch.contract.adaptation import Fit
from nextbatch.contract.report import ReportBuilder
from nextbatch.contract.signatures import DataSignature
from nextbatch.contract.value_rules import check_cast
from nextbatch.core.trees import leaves

_FLOAT32 = np.dtype(np.float32)
_FIX = "use device='cpu', since this device has no float64"


def without_float64(fit: Fit, data: DataSignature, asked_dtype: Any) -> Fit:
    """The Fit with float32 wherever it had float64, unless that spoils a value or the user asked for it."""
    report = ReportBuilder()
    report.extend(fit.report)
    dtypes = []
    for field, dtype in zip(leaves(data.x) + leaves(data.y), fit.dtypes, strict=True):
        if dtype != np.float64:
            dtypes.append(dtype)
            continue
        if asked_dtype is not None and field in leaves(data.x):
            report.refuse(f"{field.key} would be float64, but the device has no float64", "dtype='float32'")
        elif check_cast(field, _FLOAT32, report, _FIX):
            report.adapted(f"{field.key}: float64 becomes float32, since the device has no float64")
        dtypes.append(_FLOAT32)
    return replace(fit, dtypes=dtypes, report=report.build())
