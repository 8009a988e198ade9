"""An Inspection as one HTML page, with no script and nothing to fetch."""

import base64
import struct
import zlib
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nextbatch.cli.display import phrases
from nextbatch.cli.inspection import Inspection
from nextbatch.cli.inspection.label_profile import LabelProfile
from nextbatch.cli.load_flags import flags_of
from nextbatch.core.errors import printable
from nextbatch.core.trees import Array

if TYPE_CHECKING:
    from jinja2 import Template

_SIGNATURE = b'<meta name="generator" content="nextbatch">'
_SIGNATURE_WITHIN = 200  # bytes from the start of the page

# How much is shown, so that the page can be taken in at a glance.
_MOST_COLUMNS = 60
_COLUMNS_WHEN_WIDE = 24
_MOST_CLASSES = 10  # page.html has this many colours
_MOST_MISSING = 12  # columns with missing cells
_BINS = 24  # of a column of numbers
_TEXTS = 4  # the commonest of a column of text
_FIRST_VALUES = 30  # of each of the first rows

_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # by the number of channels


def is_report(path: Path) -> bool:
    """Whether an earlier run wrote the file, so that it may be replaced."""
    if not path.is_file():
        return False
    with open(path, "rb") as stream:
        return _SIGNATURE in stream.read(_SIGNATURE_WITHIN)


def render(inspection: Inspection) -> str:
    columns, labels = inspection.columns, inspection.labels
    cards = []
    most = _MOST_COLUMNS if len(columns) <= _MOST_COLUMNS else _COLUMNS_WHEN_WIDE
    for slot in phrases.featured(inspection, most):
        bars = _TEXTS if columns.kinds[slot] == "text" else _BINS
        cards.append((phrases.column_line(columns, slot), columns.distribution(slot, bars)))

    missing = columns.ranges.missing
    columns_with_missing = int(np.count_nonzero(missing))
    most_missing = np.argsort(-missing, kind="stable")[: min(columns_with_missing, _MOST_MISSING)]

    classes = []
    along = None
    if labels is not None:
        classes = phrases.class_lines(labels, _MOST_CLASSES)
        along = _class_bands(labels, classes) if classes else _mean_line(labels)

    return _template().render(
        inspection=inspection,
        phrases=phrases,
        classes=classes,
        along=along,
        missing=[(columns.names[slot], int(missing[slot])) for slot in most_missing],
        columns_with_missing=columns_with_missing,
        cards=cards,
        first_x=phrases.first_rows(inspection.x, _FIRST_VALUES),
        first_y=phrases.first_rows(inspection.y, _FIRST_VALUES),
        values_of_x=phrases.count_values(inspection.x),
    )


def _template() -> "Template":
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        autoescape=True, finalize=_finalize, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(png=_png, flags=flags_of, grouped="{:,}".format, percent="{:.1%}".format)
    return environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))


def _finalize(value: Any) -> Any:
    """Runs on all that the template writes. Markup is a subclass of str, and must stay as it is."""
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
    steps = [f"{100 - 100 * height:.1f}h1" for height in heights]
    return "M0 " + "V".join(steps)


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
