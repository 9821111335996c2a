"""polars' threads do not survive a fork, so a forked child that used it would wait for ever."""

import multiprocessing
import os
import threading

import polars as pl

PATIENCE = 3  # seconds, for a task that takes a millisecond
_imported_in = os.getpid()
_working_in: int | None = None  # the process in which polars is known to have its threads


def check_polars_works() -> None:
    """Refuse to go on in a child that was forked after polars had started its threads."""
    global _working_in
    process = os.getpid()
    if _working_in == process:
        return
    # The user's own program may have used polars before the fork, which only a trial shows.
    is_child = process != _imported_in or multiprocessing.parent_process() is not None
    if _working_in is not None or (is_child and not _polars_answers()):
        raise RuntimeError(
            "tables cannot be used in this process: it was forked from one that had already used "
            "polars, whose threads do not survive a fork. Start workers with "
            'multiprocessing.get_context("spawn"), or read no table before the fork'
        )
    _working_in = process


def _polars_answers() -> bool:
    trial = threading.Thread(target=pl.read_csv, args=[b"a,b\n1,2\n"], daemon=True)
    trial.start()
    trial.join(PATIENCE)
    return not trial.is_alive()
