"""Prints a Markdown table of the cases whose names contain any of the given words."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from experiments.benchmarks import fitting, interfaces, networks, sweeps
from experiments.benchmarks.harness import HEADER, measure, row

CASES = fitting.CASES | sweeps.CASES | networks.CASES | interfaces.CASES

# This runs in another checkout, on that checkout's own benchmark and code.
TIME_ALONE = """
import sys
from experiments.benchmarks.__main__ import CASES
from experiments.benchmarks.harness import Case, measure
case = CASES[sys.argv[1]]() if sys.argv[1] in CASES else None
print(measure(Case(case.ours))["ours"] if case else 0)
"""


def time_in(checkout: str, name: str) -> float:
    """The time of a case in another checkout, or 0 if it has no such case."""
    command = [sys.executable, "-c", TIME_ALONE, name]
    environment = os.environ | {"PYTHONPATH": str(Path(checkout).resolve())}
    return float(subprocess.check_output(command, cwd=checkout, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="default: every case")
    parser.add_argument(
        "--sonar", help="the path of the sonar data; without it that case is skipped"
    )
    parser.add_argument("--release", help="a checkout of an earlier release, to time beside this")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        case = CASES[options.case]()
        print(json.dumps(case and measure(case)))
        return
    if options.sonar:
        os.environ["SONAR"] = str(Path(options.sonar).resolve())
    print(HEADER)
    online = []
    for name in CASES:
        if any(word in name for word in options.words):
            # A process each, so that first calls and peak memory are the case's own.
            command = [sys.executable, "-m", "experiments.benchmarks", "--case", name]
            if figures := json.loads(subprocess.check_output(command)):
                if options.release and (seconds := time_in(options.release, name)):
                    figures["release"] = seconds
                print(row(name, figures), flush=True)
                if name.startswith("online"):
                    online.append(figures["peer"] / figures["ours"])
    if online:
        print(f"\nGeometric mean of the online ratios: {statistics.geometric_mean(online):.2f}×")


if __name__ == "__main__":
    main()
