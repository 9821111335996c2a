"""Prints a Markdown table of the cases whose names contain any of the given words."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from experiments.benchmarks import files, fitting, interfaces, networks, sweeps
from experiments.benchmarks.harness import HEADER, Case, measure, row

CASES = fitting.CASES | sweeps.CASES | networks.CASES | interfaces.CASES | files.CASES

# This runs in another checkout, on that checkout's own benchmark and code. It says whether it has
# the case, and then runs it once for each line that it is sent.
TIME_ON_REQUEST = """
import sys, time
from experiments.benchmarks.__main__ import CASES
case = CASES[sys.argv[1]]() if sys.argv[1] in CASES else None
print(case is not None, flush=True)
for line in sys.stdin:
    began = time.perf_counter()
    case.ours()
    print(time.perf_counter() - began, flush=True)
"""


def measure_beside(checkout: str, name: str, case: Case) -> dict[str, Any]:
    """Measure a case, in turn with the case of that name in another checkout if it has one."""
    command = [sys.executable, "-c", TIME_ON_REQUEST, name]
    environment = os.environ | {"PYTHONPATH": str(Path(checkout).resolve())}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=checkout, env=environment, **pipes) as other:

        def time_release() -> float:
            print(file=other.stdin, flush=True)
            return float(other.stdout.readline())

        has_case = other.stdout.readline().strip() == "True"
        return measure(case, time_release if has_case else None)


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
        if case is not None and options.release:
            print(json.dumps(measure_beside(options.release, options.case, case)))
        else:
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
            if options.release:
                command += ["--release", options.release]
            if figures := json.loads(subprocess.check_output(command)):
                print(row(name, figures), flush=True)
                if name.startswith("online"):
                    online.append(figures["peer"] / figures["ours"])
    if online:
        print(f"\nGeometric mean of the online ratios: {statistics.geometric_mean(online):.2f}×")


if __name__ == "__main__":
    main()
