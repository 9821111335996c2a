"""Shares work among as many threads as torch is set to use. None outlives the call."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

Part = TypeVar("Part")
Result = TypeVar("Result")

_local = threading.local()


def available() -> int:
    """Threads free for the caller: just its own if it is already one of a team."""
    return 1 if hasattr(_local, "over") else torch.get_num_threads()


def run(work: Callable[[Part], Result], parts: Sequence[Part], most: int = 1024) -> list[Result]:
    """`work` on each part. After Ctrl-C or an error, a team's members stop at their next `run`."""
    if hasattr(_local, "over") and _local.over.is_set():
        raise CancelledError
    count = min(available(), len(parts), most)
    if count <= 1:
        return [work(part) for part in parts]
    over, waiting = threading.Event(), iter(range(len(parts)))
    results: dict[int, Result] = {}

    def member() -> None:
        _local.over = over
        try:
            while not over.is_set() and (number := next(waiting, None)) is not None:
                results[number] = work(parts[number])
        except CancelledError:
            pass
        except BaseException:
            over.set()
            raise
        finally:
            del _local.over

    # The caller is a member too: two new threads would often start on one core.
    with ThreadPoolExecutor(count - 1) as pool:
        try:
            others = [pool.submit(member) for _ in range(count - 1)]
            member()
            for other in others:
                other.result()
        finally:
            over.set()
    return [results[number] for number in range(len(parts))]


@contextmanager
def turn(turns: Sequence[threading.Event], number: int) -> Iterator[None]:
    """A stretch of part `number`'s work that must follow the same stretch of the part before."""
    while number and not turns[number - 1].wait(0.05):
        if _local.over.is_set():
            raise CancelledError
    yield
    turns[number].set()
