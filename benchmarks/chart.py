"""Draws the csv suite's results: python -m benchmarks.chart RESULTS.json OUT.svg"""

import argparse
import json
from html import escape
from pathlib import Path

from benchmarks.report import number
from benchmarks.results import Comparison, Peer

WIDTH, BARS_LEFT, BARS_WIDTH, BAR_HEIGHT, GROUP_HEIGHT, TOP = 760, 170, 480, 15, 66, 72
# Mid-tones on no background, which read on light and on dark pages.
TEXT, LATER, FIRST, PEER = "#768390", "#2f7fe8", "#2aa198", "#9aa4af"
LEGEND = (("nextbatch, later epoch", LATER), ("first epoch, scan included", FIRST), ("fastest peer", PEER))


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR_HEIGHT}" rx="2" fill="{colour}"/>'


def epochs_by_file(results: list[dict]) -> dict[str, dict[str, Comparison]]:
    files: dict[str, dict[str, Comparison]] = {}
    for result in results:
        title, _, epoch = result["work"].rpartition(", ")
        if epoch in ("first", "later"):
            peers = {name: Peer(**peer) for name, peer in result["peers"].items()}
            files.setdefault(title, {})[epoch] = Comparison(**result | {"peers": peers})
    return files


def group(title: str, first: Comparison, later: Comparison, top: float, scale: float) -> list[str]:
    bars = (
        (later.rate, f"({later.ratio:.1f}x)", LATER),
        (first.rate, f"({first.ratio:.1f}x)", FIRST),
        (later.peers[later.fastest].rate, later.fastest, PEER),
    )
    shapes = [text(BARS_LEFT - 10, top + BAR_HEIGHT + 14, title, ' text-anchor="end" font-weight="600"')]
    for place, (rate, remark, colour) in enumerate(bars):
        y = top + place * (BAR_HEIGHT + 2)
        shapes.append(box(BARS_LEFT, y, rate * scale, colour))
        shapes.append(text(BARS_LEFT + rate * scale + 6, y + 12, f"{number(rate)} {remark}"))
    return shapes


def draw(saved: dict) -> str:
    suite = saved["suites"]["csv"]
    files = epochs_by_file(suite["results"])
    epochs = [epoch for file in files.values() for epoch in file.values()]
    scale = BARS_WIDTH / max(max(epoch.rate, epoch.peers[epoch.fastest].rate) for epoch in epochs)
    height = TOP + GROUP_HEIGHT * len(files) + 16

    heading = "CSV to shuffled batches, in MB of text a second"
    shapes = [text(BARS_LEFT, 20, heading, ' font-size="16" font-weight="600"')]
    for place, (name, colour) in enumerate(LEGEND):
        x = BARS_LEFT + 195 * place
        shapes += [box(x, 36, BAR_HEIGHT, colour), text(x + 21, 48, name)]
    for place, (title, file) in enumerate(files.items()):
        shapes += group(title, file["first"], file["later"], TOP + GROUP_HEIGHT * place, scale)
    footer = f"{suite['megabytes']:,g} MB files in the page cache, parsed each epoch. {saved['hardware']}."
    shapes.append(text(WIDTH / 2, height - 8, footer, ' font-size="11" text-anchor="middle"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{TEXT}">'
    )
    return "\n".join([opening, f"<title>{heading}</title>", *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="from python -m benchmarks csv --json RESULTS.json")
    parser.add_argument("svg", type=Path)
    arguments = parser.parse_args()
    arguments.svg.write_text(draw(json.loads(arguments.results.read_text())))


if __name__ == "__main__":
    main()
