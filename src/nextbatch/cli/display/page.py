"""An Inspection as one HTML page, with no script and nothing to fetch."""

import base64
import struct
import zlib
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from nextbatch.cli.display import phrases
from nextbatch.cli.inspection import Inspection
from nextbatch.cli.inspection.label_profile import LabelProfile
from nextbatch.cli.load_flags import flags_of
from nextbatch.core.errors import printable
from nextbatch.core.trees import Array

_SIGNATURE = b'<meta name="generator" content="nextbatch">'
_MOST_COLUMNS, _COLUMNS_WHEN_WIDE, _MOST_CLASSES, _MOST_MISSING = 60, 24, 10, 12
_BINS, _TEXTS, _FIRST_VALUES = 24, 4, 30
_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}


def is_report(path: Path) -> bool:
    """Whether an earlier run wrote the file, so that it may be replaced."""
    if not path.is_file():
        return False
    with open(path, "rb") as stream:
        return _SIGNATURE in stream.read(200)


def render(inspection: Inspection) -> str:
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        autoescape=True, finalize=_finalize, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "png": _png,
        "flags": flags_of,
        "grouped": "{:,}".format,
        "percent": "{:.1%}".format,
    }
    template = environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))
    columns, labels = inspection.columns, inspection.labels
    slots = phrases.featured(
        inspection, len(columns) if len(columns) <= _MOST_COLUMNS else _COLUMNS_WHEN_WIDE
    )
    missing = columns.ranges.missing
    gappiest = np.argsort(-missing, kind="stable")[: min(np.count_nonzero(missing), _MOST_MISSING)]
    classes = phrases.class_lines(labels, _MOST_CLASSES) if labels else []
    return template.render(
        inspection=inspection,
        phrases=phrases,
        classes=classes,
        along=labels and (_class_bands(labels, classes) if classes else _mean_line(labels)),
        missing=[(columns.names[slot], int(missing[slot])) for slot in gappiest],
        columns_with_missing=int(np.count_nonzero(missing)),
        cards=[
            (
                phrases.column_line(columns, slot),
                columns.distribution(slot, _TEXTS if columns.kinds[slot] == "text" else _BINS),
            )
            for slot in slots
        ],
        first_x=phrases.first_rows(inspection.x, _FIRST_VALUES),
        first_y=phrases.first_rows(inspection.y, _FIRST_VALUES),
        values_of_x=sum(len(array.names) for array in inspection.x),
    )


def _finalize(value: Any) -> Any:
    return printable(value) if type(value) is str else value


def _class_bands(labels: LabelProfile, classes: list[phrases.ClassLine]) -> dict[str, Any]:
    """For each class, an area up to its top edge; drawn last to first, they stack."""
    shares = np.column_stack([labels.along[:, line.codes].sum(axis=1) for line in classes])
    return {"stretches": len(shares), "steps": [_steps(top) for top in shares.cumsum(axis=1).T]}


def _mean_line(labels: LabelProfile) -> dict[str, Any]:
    means = np.nan_to_num(labels.along[:, 0]) / 2  # halved, so that their range cannot overflow
    low, high = means.min(), means.max()
    heights = 0.05 + 0.9 * (means - low) / (high - low) if low < high else np.full(len(means), 0.5)
    ends = {"low": phrases.value_text(2 * low), "high": phrases.value_text(2 * high)}
    return {"stretches": len(means), "steps": [_steps(heights)], **ends}


def _steps(heights: Array) -> str:
    """An SVG path in a box 100 high, one unit wide for each height."""
    return "".join(f"{'V' if at else 'M0 '}{100 - 100 * height:.1f}h1" for at, height in enumerate(heights))


def _png(pixels: Array) -> str:
    def chunk(kind: bytes, content: bytes) -> bytes:
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.tobytes() for line in pixels))
    content = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", lines) + chunk(b"IEND", b"")
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"
