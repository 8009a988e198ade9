"""Draws the README's chart from the results of the csv suite."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.report import number
from benchmarks.results import Comparison, Peer

# Mid-tones on no background, which read on light and on dark pages.
INK = "#768390"
SERIES = {
    "nextbatch, later epoch": "#2f7fe8",
    "first epoch, scan included": "#2aa198",
    "fastest peer": "#9aa4af",
}
STYLE = {
    "svg.fonttype": "none",  # text stays text, and the file small
    "svg.hashsalt": "nextbatch",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.color": INK,
    "ytick.labelcolor": INK,
}
BAR_HEIGHT = 0.27


def epochs_by_file(results: list[dict]) -> dict[str, dict[str, Comparison]]:
    files: dict[str, dict[str, Comparison]] = {}
    for result in results:
        title, _, epoch = result["work"].rpartition(", ")
        if epoch in ("first", "later"):
            peers = {name: Peer(**peer) for name, peer in result["peers"].items()}
            files.setdefault(title, {})[epoch] = Comparison(**result | {"peers": peers})
    return files


def bars(first: Comparison, later: Comparison) -> list[tuple[float, str]]:
    """A rate and a remark for each of SERIES."""
    ours = [(epoch.rate, f"({epoch.ratio:.1f}x)") for epoch in (later, first)]
    return [*ours, (later.peers[later.fastest].rate, later.fastest)]


def draw(saved: dict) -> Figure:
    suite = saved["suites"]["csv"]
    files = epochs_by_file(suite["results"])
    figure = Figure((8, 1.1 + 0.68 * len(files)), layout="constrained")
    axes = figure.subplots()
    for row, epochs in enumerate(files.values()):
        for place, ((rate, remark), colour) in enumerate(zip(bars(**epochs), SERIES.values(), strict=True)):
            bar = axes.barh(row + (place - 1) * BAR_HEIGHT, rate, 0.9 * BAR_HEIGHT, color=colour)
            axes.bar_label(bar, [f"{number(rate)} {remark}"], padding=4, fontsize=9)
    axes.set_yticks(range(len(files)), files, fontweight="bold")
    axes.set(xticks=[], xmargin=0.18, ylim=(len(files) - 0.5, -0.5), frame_on=False)
    axes.tick_params(length=0)
    axes.legend(SERIES, loc="lower left", bbox_to_anchor=(-0.02, 1), ncols=3, frameon=False, fontsize=9)
    figure.suptitle("CSV to shuffled batches, in MB of text a second", fontweight="bold")
    footer = (
        f"{suite['megabytes']:,g} MB files in the page cache, parsed in every epoch. {saved['hardware']}."
    )
    figure.supxlabel(footer, fontsize=8)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="from python -m benchmarks csv --json FILE")
    parser.add_argument("picture", type=Path, help="an .svg or a .png")
    arguments = parser.parse_args()
    with matplotlib.rc_context(STYLE):
        figure = draw(json.loads(arguments.results.read_text()))
        figure.savefig(arguments.picture, transparent=True, metadata={"Date": None})


if __name__ == "__main__":
    main()
