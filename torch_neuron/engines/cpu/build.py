"""Compiles a loop for one choice of formulas, precision and vector width, and caches it on disk."""

import hashlib
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np

from torch_neuron.engines import formulas, order
from torch_neuron.engines.cpu import batched, dense, elementary, lanes, simd
from torch_neuron.engines.formulas import Maths

# The loops allocate nothing, so they need no reference counts; `nogil` lets threads share the work.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@cache
def _checksum() -> bytes:
    """Of all source that goes into a loop: numba's cache notices edits in one file only."""
    package = Path(formulas.__file__).parents[1]
    names = ["activations", "rules", "engines/contract", "engines/formulas", "engines/order"]
    files = [*(package / f"{name}.py" for name in names), *package.glob("engines/cpu/*.py")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).digest()


def _helper(function: FunctionType) -> Any:
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **OPTIONS)


def _entry(function: Any, namespace: dict[str, Any], variant: object) -> Any:
    copy = FunctionType(function.__code__, namespace)
    # The cache names its files after the function, so each variant gets a name of its own.
    key = hashlib.sha256(_checksum() + repr(variant).encode()).hexdigest()[:16]
    copy.__qualname__ = f"{function.__name__}_{key}"
    loop = numba.njit(copy, **OPTIONS)
    with suppress(RuntimeError):  # nowhere is writable: compile in every process instead
        loop.enable_caching()
    return loop


@cache
def build(function: Any, maths: Maths | None, real: Any, **constants: Any) -> Any:
    """`function` compiled, with values for the names that its module marks as bound for each build.

    A feature that the constants switch off leaves no trace in the loop.
    """
    module, lane = sys.modules[function.__module__], numba.from_dtype(np.dtype(real))
    modules = elementary, dense, batched, lanes, module  # whose helpers a loop may call
    namespace = {name: value for each in modules for name, value in vars(each).items()} | constants
    namespace.update(wide=simd.zeros(lane, namespace["WIDTH"]), single=simd.zeros(lane, 1))
    namespace.update(DOUBLE=real is np.float64, TINY=float(np.finfo(real).tiny) * 2**20)
    for each in modules:
        formulas.rebind(formulas.functions_of(each), namespace, _helper)
    if maths is not None:
        formulas.bind(maths, namespace, _helper)
    return _entry(function, namespace, (maths, real, constants))


@cache
def compiled_shuffle() -> Any:
    namespace = dict(vars(order))
    formulas.rebind([order.mix], namespace, _helper)
    return _entry(order.shuffle, namespace, None)
