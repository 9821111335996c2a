"""Prints a Markdown table of the cases whose names contain any of the given words."""

import argparse
import json
import os
import statistics
import subprocess
import sys

from experiments.benchmarks import fitting, interfaces, networks, sweeps
from experiments.benchmarks.harness import HEADER, measure, row

CASES = fitting.CASES | sweeps.CASES | networks.CASES | interfaces.CASES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="default: every case")
    parser.add_argument(
        "--sonar", help="the path of the sonar data; without it that case is skipped"
    )
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        case = CASES[options.case]()
        print(json.dumps(case and measure(case)))
        return
    if options.sonar:
        os.environ["SONAR"] = options.sonar
    print(HEADER)
    online = []
    for name in CASES:
        if any(word in name for word in options.words):
            # A process each, so that first calls and peak memory are the case's own.
            command = [sys.executable, "-m", "experiments.benchmarks", "--case", name]
            if figures := json.loads(subprocess.check_output(command)):
                print(row(name, figures), flush=True)
                if name.startswith("online"):
                    online.append(figures["peer"] / figures["ours"])
    if online:
        print(f"\nGeometric mean of the online ratios: {statistics.geometric_mean(online):.2f}×")


if __name__ == "__main__":
    main()
