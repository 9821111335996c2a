"""A progress bar on standard error, shown only on a terminal and only once a run proves long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

DELAY = 1.0  # The seconds before the bar appears.


@contextmanager
def progress_bar(unit: str, total: int, wanted: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the count done so far."""
    due = time.perf_counter() + DELAY
    wanted = wanted and sys.stderr is not None and sys.stderr.isatty()
    bar = None

    def show(done: int) -> None:
        nonlocal bar
        if not wanted or time.perf_counter() < due:
            return
        if bar is None:
            from rich import progress
            from rich.console import Console

            columns = (
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                unit,
                progress.TimeRemainingColumn(),
            )
            bar = progress.Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            stack.enter_context(bar).add_task(unit, total=total)
        bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        yield show
