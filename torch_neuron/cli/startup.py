"""Shortens what a command pays for its libraries, which on most tables is most of its time."""

import atexit
import gc
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def rare_collections() -> Iterator[None]:
    """Imports make a million lasting objects, which the collector would walk again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collections)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _skip_last_collections() -> None:
    # These two are bound with nanobind, which prints every object that outlives the interpreter.
    if not {"triton", "onnx"} & sys.modules.keys():
        gc.freeze()


@contextmanager
def importing_torch() -> Iterator[None]:
    """Loads torch on another core. The block must not use it; polars reads without the GIL."""
    with ThreadPoolExecutor(1) as helper:
        helper.submit(import_module, "torch")  # a failure comes again at the next import
        yield
