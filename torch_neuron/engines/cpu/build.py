"""Compiles a loop for one precision, vector width and set of features, and caches it on disk."""

import hashlib
import inspect
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features

from torch_neuron.engines import order, reference
from torch_neuron.engines.cpu import elementary, simd
from torch_neuron.engines.cpu.cache import enable_cache
from torch_neuron.engines.cpu.helpers import helper
from torch_neuron.engines.formulas import Translator

REGISTER = 64 if get_host_cpu_features().get("avx512f") else 32  # The bytes in a vector register.

# The loops allocate nothing, so they need no reference counts. `nogil` lets threads share the work.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

PRIMITIVES = {
    torch.where: simd.where,
    torch.ones_like: elementary.ones_like,
    torch.zeros_like: elementary.zeros_like,
    torch.sigmoid: elementary.sigmoid,
    torch.tanh: elementary.tanh,
    torch.log_softmax: elementary.log_softmax,
    torch.nn.functional.logsigmoid: elementary.logsigmoid,
    reference.exact: simd.unchanged,
}


TRANSLATOR = Translator(PRIMITIVES, helper)


@cache
def build(function: Any, real: Any, **constants: Any) -> Any:
    """`function` compiled, with values for the names that are marked "set for each build".

    A constant that is a tuple of formulas becomes a function whose first argument picks one.
    """
    lane = numba.from_dtype(np.dtype(real))
    values = {name: _switch(v) if isinstance(v, tuple) else v for name, v in constants.items()}
    width = constants.get("WIDTH", 1)
    values["vector"] = _zeros(lane, width)
    values["single"] = _zeros(lane, 1)
    values["four"] = _zeros(lane, 4)
    values["register"] = _zeros(lane, REGISTER * 8 // lane.bitwidth)
    values["REGISTER_WIDTH"] = REGISTER * 8 // lane.bitwidth
    values["DOUBLE"] = real is np.float64
    values["TINY"] = float(np.finfo(real).tiny) * 2**20
    copy = TRANSLATOR.copy(function, values)

    # The cache names its files after the function, so each build gets a name of its own.
    described = {name: _describe(value) for name, value in constants.items()}
    key = hashlib.sha256(_source_checksum() + repr((real, REGISTER, described)).encode())
    copy.__qualname__ = f"{function.__name__}_{key.hexdigest()[:16]}"
    loop = numba.njit(copy, **OPTIONS)
    enable_cache(loop)
    return loop


def compiled_shuffle() -> Any:
    return build(order.shuffle, np.float64)


_zeros = cache(simd.zeros)


@cache
def _switch(formulas: tuple[Any, ...]) -> Any:
    """A function (kind, *arguments) that calls formula number `kind`."""
    arguments = ", ".join(inspect.signature(formulas[0]).parameters)
    lines = [f"def switch(kind, {arguments}):"]
    for kind in range(1, len(formulas)):
        lines.append(f"    if kind == {kind}: return formula_{kind}({arguments})")
    lines.append(f"    return formula_0({arguments})")
    namespace = {f"formula_{kind}": formula for kind, formula in enumerate(formulas)}
    namespace["__name__"] = __name__
    exec("\n".join(lines), namespace)
    return namespace["switch"]


def _describe(value: Any) -> Any:
    """A constant as something whose `repr` changes whenever its meaning does."""
    if isinstance(value, tuple):
        return [_describe(item) for item in value]
    if isinstance(value, FunctionType):
        code = value.__code__
        used = [_describe(value.__globals__.get(name)) for name in code.co_names]
        return code.co_code, code.co_consts, code.co_names, used
    return value if isinstance(value, int | float) else getattr(value, "__name__", None)


@cache
def _source_checksum() -> bytes:
    """Of all source that goes into a loop. Numba's cache notices edits in one file only."""
    package = Path(reference.__file__).parents[1]
    files = [package / "ties.py", *package.glob("engines/*.py"), *package.glob("engines/cpu/*.py")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).digest()
