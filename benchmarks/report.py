"""Results as Markdown."""

import os
import platform
import re
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import psutil

from benchmarks.results import Comparison, Cost, Peer, Result

LIBRARIES = ("nextbatch", "numpy", "numba", "pandas", "pyarrow", "polars", "duckdb", "tensorflow", "torch")
LEADING_PART = (
    "† Timed once, on a leading part of the file. Only the fastest there went on to the whole file."
)


def hardware() -> str:
    details = Path("/proc/cpuinfo")
    model = details.exists() and re.search(r"model name\s*: (.*)", details.read_text())
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}"
    )


def software() -> str:
    """A machine with a GPU often lacks the peers that its suite does not use."""
    installed = [name for name in LIBRARIES if find_spec(name)]
    return ", ".join(
        [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in installed)]
    )


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(goal: str, is_met: bool) -> str:
    return f"{goal}, {'met' if is_met else '**missed**'}"


def rate_of(peer: Peer) -> str:
    return number(peer.rate) + "†" * peer.on_leading_part


def comparison_row(result: Comparison) -> dict[str, str]:
    fastest, *others = sorted(result.peers.items(), key=lambda item: -item[1].rate)
    name, peer = fastest
    return {
        "work": result.work,
        "nextbatch": f"{number(result.rate)} {result.unit}",
        "fastest peer": f"{rate_of(peer)} {name}" + (f" ({peer.form})" if peer.form else ""),
        "ratio": f"{number(result.ratio)}x",
        "target": verdict(f"{result.target:g}x", result.ratio >= result.target) if result.target else "",
        "other peers": ", ".join(f"{name} {rate_of(peer)}" for name, peer in others),
    }


def cost_row(result: Cost) -> dict[str, str]:
    limit = result.limit
    return {
        "work": result.work,
        "measured": f"{number(result.value)} {result.unit}",
        "at most": verdict(f"{number(limit)} {result.unit}", result.value <= limit) if limit else "",
    }


def table(rows: list[dict[str, str]]) -> str:
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)]
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{text}\n\n{LEADING_PART}" if "†" in text else text


def markdown(results: list[Result]) -> str:
    comparisons = [comparison_row(result) for result in results if isinstance(result, Comparison)]
    costs = [cost_row(result) for result in results if isinstance(result, Cost)]
    return "\n\n".join(table(rows) for rows in (comparisons, costs) if rows)
