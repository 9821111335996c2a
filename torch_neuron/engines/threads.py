"""Shares work among as many threads as torch is set to use. None outlives the call."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import TypeVar

import torch

Part = TypeVar("Part")
Result = TypeVar("Result")

_local = threading.local()


def available() -> int:
    """Threads free for the caller: just its own if it is already one of a team."""
    return 1 if hasattr(_local, "over") else torch.get_num_threads()


def ranges(first: int, last: int) -> list[tuple[int, int]]:
    """An even share of first…last for each free thread."""
    count = min(available(), last - first)
    return list(pairwise(first + (last - first) * i // count for i in range(count + 1)))


def run(work: Callable[[Part], Result], parts: Sequence[Part], most: int = 1024) -> list[Result]:
    """`work` on each part. After Ctrl-C or an error, a team's members stop at their next `run`."""
    if hasattr(_local, "over") and _local.over.is_set():
        raise CancelledError
    count = min(available(), len(parts), most)
    if count <= 1:
        return [work(part) for part in parts]
    over = threading.Event()
    pool = ThreadPoolExecutor(count, initializer=setattr, initargs=(_local, "over", over))
    try:
        return list(pool.map(work, parts))
    finally:
        over.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def turn(turns: Sequence[threading.Event], number: int) -> Iterator[None]:
    """A stretch of part `number`'s work that must follow the same stretch of the part before."""
    try:
        if number:
            turns[number - 1].wait()
        yield
    finally:
        turns[number].set()
