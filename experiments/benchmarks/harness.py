"""Measures one case: ours and the peer's in turn, in one process, with their results checked."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Work = Callable[[], Any]
BUDGET = 3.0  # seconds of repeats for a case, after the first
TURN = 0.02  # Shorter work is repeated in its turn, or it would only ever meet cold caches.


@dataclass
class Case:
    ours: Work
    peer_name: str = ""
    peer: Work | None = None
    check: Callable[[Any, Any], None] | None = None  # of our result and the peer's
    peer_share: float = 1.0  # a slow peer does this share of the work, and its time is scaled up
    floor: Work | None = None  # only reads the data, as often as training does


@dataclass
class Child:
    """The result of work done in another process."""

    output: str
    peak: float


def same(tolerance: float) -> Callable[[Any, Any], None]:
    def check(ours: Any, theirs: Any) -> None:
        ours, theirs = np.ravel(ours), np.ravel(theirs)
        assert np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max(), "results differ"

    return check


def _megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) / 1000 if found else np.nan


def _timed(work: Work) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def seconds_of(work: Work) -> float:
    return _timed(work)[0]


def _with_peak(work: Work) -> tuple[float, Any, float]:
    """Also the growth of resident memory at its peak, in MB (Linux only)."""
    if not (counters := Path("/proc/self/clear_refs")).exists():
        return *_timed(work), np.nan
    counters.write_text("5")
    before = _megabytes("VmRSS")
    seconds, result = _timed(work)
    return (
        seconds,
        result,
        result.peak if isinstance(result, Child) else _megabytes("VmHWM") - before,
    )


def measure(case: Case, time_release: Callable[[], float] | None = None) -> dict[str, Any]:
    """Each side's best warm time. The first call, which loads or compiles, is given apart.

    `time_release` runs the case once in an earlier release, which then takes its turn as well.
    """
    sides = {name: work for name in ("ours", "peer", "floor") if (work := getattr(case, name))}
    figures: dict[str, Any] = {"peer_name": case.peer_name}
    results = {}
    for name, work in sides.items():
        figures[f"{name}_first"] = _timed(work)[0]
        figures[name], results[name], figures[f"{name}_mb"] = _with_peak(work)
    if case.check is not None:
        case.check(results["ours"], results["peer"])
    timers = {name: partial(seconds_of, work) for name, work in sides.items()}
    if time_release is not None:
        timers["release"] = time_release
        figures["release"] = min(time_release(), time_release())
    began, rounds = time.perf_counter(), 0
    while rounds < 2 or time.perf_counter() - began < BUDGET:
        for name, timer in timers.items():
            # Idle BLAS and OpenMP threads spin for a moment, on a core that the next side needs.
            time.sleep(min(0.15, 3 * figures[name]))
            repeats = math.ceil(TURN / figures[name])
            figures[name] = min(figures[name], *(timer() for _ in range(repeats)))
        rounds += 1
    if case.peer is not None:
        figures["peer"] /= case.peer_share
    return figures


COLUMNS = ["case", "ours", "peer", "peer's time", "ratio", "ours / release", "ours / reading"]
COLUMNS += ["first call", "MB, ours / peer"]
HEADER = f"| {' | '.join(COLUMNS)} |\n|{' --- |' * len(COLUMNS)}"


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def row(name: str, figures: dict[str, Any]) -> str:
    ours = figures["ours"]
    cells = [name, _time(ours), "", "", ""]
    if "peer" in figures:
        cells[2:] = figures["peer_name"], _time(figures["peer"]), f"{figures['peer'] / ours:.2f}×"
    for other in ("release", "floor"):
        cells.append(f"{ours / figures[other]:.2f}" if other in figures else "")
    cells.append(_time(figures["ours_first"]))
    megabytes = [f"{figures[key]:.0f}" for key in ("ours_mb", "peer_mb") if key in figures]
    return f"| {' | '.join(cells)} | {' / '.join(megabytes)} |"


def labelled(rows: int, columns: int, real: Any = np.float64, classes: int = 2) -> tuple[Any, Any]:
    """Normal inputs of norm near 1, labelled by a random linear rule with noise in its sums."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns), dtype=real)
    x /= real(columns**0.5)
    sums = x @ rng.standard_normal((columns, classes), dtype=real)
    return x, (sums + 0.2 * rng.standard_normal((rows, classes))).argmax(1)
