"""An Inspection as strict JSON."""

import json
import math
from typing import Any

import numpy as np

from nextbatch.cli.inspection import Inspection
from nextbatch.cli.inspection.column_profile import ColumnProfile
from nextbatch.cli.inspection.inspecting import Delivered
from nextbatch.cli.inspection.label_profile import LabelProfile
from nextbatch.cli.load_flags import flags_of
from nextbatch.core.ranges import FLOAT64_EXACT


def as_json(inspection: Inspection) -> str:
    columns = inspection.columns
    content = {
        "source": inspection.name,
        "rows": inspection.rows,
        "rows_left_out": inspection.rows_left_out,
        "sampled_rows": len(columns.sample),
        "read_as": list(inspection.read_as),
        "columns": [_column(columns, slot) for slot in range(len(columns))],
        "left_out": columns.unread,
        "batch": {array.key: _array(array) for array in inspection.x + inspection.y},
        "classes": _classes(inspection.labels),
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
    kind = str(columns.kinds[slot])
    low, high = columns.ranges.low[slot].item(), columns.ranges.high[slot].item()
    has_range = kind != "text" and low <= high
    return {
        "name": columns.names[slot],
        "role": columns.role(slot),
        "type": kind,
        "min": _range_end(low, kind) if has_range else None,
        "max": _range_end(high, kind) if has_range else None,
        "missing": int(columns.ranges.missing[slot]),
        "categories": len(columns.texts(slot)) if kind == "text" else None,
    }


def _range_end(value: float, kind: str) -> Any:
    if kind != "float" and abs(value) <= FLOAT64_EXACT and value % 1 == 0:
        return int(value)
    return _strict(value)


def _classes(labels: LabelProfile | None) -> list[dict[str, Any]] | None:
    if labels is None or labels.groups is None:
        return None
    sizes = labels.groups.sizes.tolist()
    return [{"class": _strict(name), "rows": rows} for name, rows in zip(labels.classes, sizes, strict=True)]


def _array(array: Delivered) -> dict[str, Any]:
    rows = array.first_rows
    if rows.dtype.kind == "f":
        rows = rows.astype(str).astype(np.float64)  # 5.1 as float32 prints, not 5.099999904632568
    first_rows = [list(map(_strict, row)) for row in rows.tolist()]
    return {"shape": array.shape, "dtype": str(array.first_rows.dtype), "first_rows": first_rows}


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
