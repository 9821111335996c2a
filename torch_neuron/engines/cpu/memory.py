"""Arrays as the compiled loops take them."""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite.binding import get_host_cpu_features

from torch_neuron.tensors import Array

# Bytes in a vector register. It sizes only loops whose lanes never mix, so no digit depends on it.
REGISTER = 64 if get_host_cpu_features().get("avx512f") else 32
SPARE = 32  # places after a row of `Seen`, which a loop's last vector may run into


class Seen(NamedTuple):
    """Each row's z and target, in the order met."""

    z: Array  # (epochs, trials, out, rows + SPARE)
    t: Array  # (epochs, out, rows + SPARE): trials that are recorded together share an order

    @classmethod
    def empty(cls, epochs: int, trials: int, outputs: int, rows: int, real: Any) -> Self:
        shape = outputs, rows + SPARE
        return cls(np.empty((epochs, trials, *shape), real), np.empty((epochs, *shape), real))


def frozen(array: Array) -> Array:
    """A read-only view: numba would compile again for an array that differs only in that flag."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def as_read(x: Any) -> Any:
    """Dense inputs, or CSR ones as (values, columns, row starts)."""
    return tuple(map(frozen, (x.data, x.indices, x.indptr))) if hasattr(x, "indptr") else frozen(x)


def aligned(shape: tuple[int, int], dtype: Any) -> Array:
    """Zeros that start on a cache line and share none, so that no vector straddles two."""
    raw = np.zeros(shape[0] * shape[1] * np.dtype(dtype).itemsize + 128, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def row_layout(x: Array, real: Any, widest: int) -> dict[str, Any]:
    """The constants for rows of this length, in vectors of at most `widest` bytes.

    Longer rows get vectors of several registers, whose sums do not wait for each other.
    """
    size = np.dtype(real).itemsize
    length = x.shape[1] * size
    width = min(widest, 32 if length <= 128 else 64 if length <= 512 else 128) // size
    vectors = -(-x.shape[1] // width)
    return {"WIDTH": width, "PADDED": vectors * width * (vectors <= 8)}
