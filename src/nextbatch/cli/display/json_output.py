"""An Inspection as strict JSON."""

import json
import math
from typing import Any

import numpy as np

from nextbatch.cli.inspection import Inspection
from nextbatch.cli.inspection.column_profile import ColumnProfile
from nextbatch.cli.inspection.inspecting import Delivered
from nextbatch.cli.load_flags import flags_of
from nextbatch.core.ranges import FLOAT64_EXACT


def as_json(inspection: Inspection) -> str:
    columns, labels = inspection.columns, inspection.labels
    sizes = labels.groups.sizes.tolist() if labels and labels.groups else []
    classes = zip(labels.classes if labels else [], sizes, strict=True)
    content = {
        "source": inspection.name,
        "rows": inspection.rows,
        "rows_left_out": inspection.rows_left_out,
        "sampled_rows": len(columns.sample),
        "read_as": list(inspection.read_as),
        "columns": [_column(columns, slot) for slot in range(len(columns))],
        "left_out": columns.unread,
        "batch": {array.key: _array(array) for array in inspection.x + inspection.y},
        "classes": [{"class": _strict(name), "rows": rows} for name, rows in classes] or None,
        "findings": [
            {
                "kind": finding.kind,
                "columns": [columns.names[slot] for slot in finding.slots],
                "cause": finding.cause,
                "fix": finding.fix,
                "flags": flags_of(finding.fix),
            }
            for finding in inspection.findings
        ],
        "python": inspection.python,
    }
    return json.dumps(content, indent=2, allow_nan=False)


def _column(columns: ColumnProfile, slot: int) -> dict[str, Any]:
    kind, ranges = str(columns.kinds[slot]), columns.ranges
    ends = [ranges.low[slot].item(), ranges.high[slot].item()]
    has_range = kind != "text" and ends[0] <= ends[1]
    low, high = (
        int(end) if kind != "float" and abs(end) <= FLOAT64_EXACT and end % 1 == 0 else end for end in ends
    )
    return {
        "name": columns.names[slot],
        "role": "label" if columns.is_label[slot] else "feature" if columns.is_feature[slot] else "unused",
        "type": kind,
        "min": _strict(low) if has_range else None,
        "max": _strict(high) if has_range else None,
        "missing": int(ranges.missing[slot]),
        "categories": len(columns.texts(slot)) if kind == "text" else None,
    }


def _array(array: Delivered) -> dict[str, Any]:
    rows = array.first_rows
    if rows.dtype.kind == "f":
        rows = rows.astype(str).astype(np.float64)  # 5.1 as float32 prints, not 5.099999904632568
    first_rows = [list(map(_strict, row)) for row in rows.tolist()]
    return {"shape": array.shape, "dtype": str(array.first_rows.dtype), "first_rows": first_rows}


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if value != value else str(value)
    return value
