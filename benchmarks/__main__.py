"""Times nextbatch beside its peers and prints the results as Markdown."""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks import report
from benchmarks.peers import PEERS
from benchmarks.results import Result
from benchmarks.settings import Settings, Suite
from benchmarks.suites import DEFAULT, SUITES


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(
        f"  {suite.name} ({suite.megabytes:g} MB): {' '.join(suite.cases)}" for suite in SUITES
    )
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"suites, their sizes and their cases:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", default=DEFAULT, metavar="SUITE or CASE", help=f"default: {' '.join(DEFAULT)}")
    add("--size", type=float, metavar="MB", help="of each file or array")
    add("--repeats", type=int, default=3, metavar="N", help="the best of N counts (default: 3)")
    add("--peers", type=lambda text: text.split(","), default=list(PEERS), help=f"some of {','.join(PEERS)}")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add(
        "--folder",
        type=Path,
        default=Path(tempfile.gettempdir(), "nextbatch-benchmarks"),
        metavar="DIR",
        help="where generated files are kept between runs (default: %(default)s)",
    )
    add("--device", default="cuda", help="for the gpu suite (default: cuda)")
    arguments = parser.parse_args()
    names = {name for suite in SUITES for name in (suite.name, *suite.cases)}
    if unknown := (set(arguments.names) - names) | (set(arguments.peers) - set(PEERS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}. --help lists the suites, cases and peers")
    return arguments


def run_case(suite: Suite, case: str, megabytes: float, arguments: argparse.Namespace) -> list[Result]:
    print(f"{suite.name}: {case} ...", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        settings = Settings(
            megabytes, arguments.repeats, arguments.peers, arguments.device, arguments.folder, Path(scratch)
        )
        return list(suite.cases[case](settings))


def main() -> None:
    arguments = parse_arguments()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    saved = {"hardware": report.hardware(), "software": report.software(), "suites": {}}
    print(f"{saved['hardware']}. Best of {arguments.repeats}.\n{saved['software']}.", flush=True)
    for suite in SUITES:
        cases = [case for case in suite.cases if {suite.name, case} & set(arguments.names)]
        if not cases:
            continue
        megabytes = arguments.size or suite.megabytes
        results = [result for case in cases for result in run_case(suite, case, megabytes, arguments)]
        print(
            f"\n## {suite.name}, {megabytes:,g} MB\n\n{suite.about}\n\n{report.markdown(results)}", flush=True
        )
        saved["suites"][suite.name] = {
            "megabytes": megabytes,
            "results": [asdict(result) for result in results],
        }
        if arguments.json:
            arguments.json.write_text(json.dumps(saved, indent=1))


if __name__ == "__main__":
    main()
