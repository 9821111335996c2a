"""Checks the user's inputs, and copies them only where the engines could not read them."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from torch_neuron.checks import counted
from torch_neuron.neuron import Neuron
from torch_neuron.tensors import Array, as_array, is_sparse

MOST_ROWS = 2**31 - 1  # Row numbers are int32.
BLOCK = 1 << 18  # Cells checked at a time.


def checked_inputs(first: Neuron, x: Any, real: Any, name: str) -> Any:
    """The inputs of the `first` layer as an array, a CSR matrix or a tensor on its device."""
    if is_sparse(x):
        x = x.tocsr().astype(real, copy=False)
        _check_positions(x, name)
    elif isinstance(x, Tensor) and x.device.type != "cpu" and x.device == first.weight.device:
        x = x.detach().to_dense().to(first.weight.dtype)
    else:
        is_mapped = isinstance(x, np.memmap)
        x = as_array(name, x)
        is_compact = x.dtype.kind == "f" and x.flags.c_contiguous
        # The engines convert as they read, so floats and memory maps are used where they lie.
        if not (_is_readable(x) and (is_mapped or is_compact)):
            with np.errstate(over="ignore"):
                x = np.asarray(x, real, order="C")

    if x.ndim and not x.shape[0]:
        raise ValueError(f"{name} has no rows")
    if x.ndim == 1 and first.in_features == 1:
        x = x.reshape(-1, 1)
    if x.ndim != 2 or x.shape[1] != first.in_features:
        raise ValueError(
            f"{name} has shape {tuple(x.shape)}, but a neuron with "
            f"{counted(first.in_features, 'input')} needs (rows, {first.in_features})"
        )
    if x.shape[0] > MOST_ROWS:
        raise ValueError(f"{name} has {x.shape[0]:,} rows; the limit is {MOST_ROWS:,}")
    return x


def _is_readable(x: Array) -> bool:
    """Whether both numba and torch can read this array as it is."""
    known_type = x.dtype.isnative and x.dtype not in (np.float16, np.longdouble)
    whole_steps = all(stride >= 0 and stride % x.itemsize == 0 for stride in x.strides)
    return known_type and whole_steps and x.flags.aligned


def _check_positions(x: Any, name: str) -> None:
    """SciPy does not check these, and the compiled loops would read and write wherever they say."""
    columns = x.indices[: x.indptr[-1]]
    unsigned = columns.view(f"u{columns.itemsize}")  # A negative index becomes a huge one.
    if len(columns) and unsigned.max() >= x.shape[-1]:
        raise ValueError(
            f"{name} has a sparse entry outside its {counted(x.shape[-1], 'column')}; "
            "indices count from 0"
        )
    if (np.diff(x.indptr) < 0).any():
        raise ValueError(f"{name} is a broken sparse matrix: its indptr decreases")


def sample_of(x: Any) -> Any:
    """A few hundred evenly spaced rows, on the host."""
    rows = x[:: math.ceil(x.shape[0] / 251)]
    return rows if is_sparse(rows) else as_array("inputs", rows)


def largest_norm(x: Any, real: Any, name: str) -> float:
    """The largest ‖x‖. The same pass finds any cell that is NaN or infinite."""
    radius = math.nan
    if isinstance(x, Tensor):
        radius = float(x.norm(dim=1).max())
    elif x.size > BLOCK:
        from torch_neuron.engines.cpu import scoring

        radius = scoring.largest_norm(x, real)
    if math.isfinite(radius):
        return radius

    size = max(1, BLOCK * x.shape[0] // max(1, _count_cells(x)))
    largest = 0.0
    for start in range(0, x.shape[0], size):
        rows = x[start : start + size]
        with np.errstate(over="ignore", invalid="ignore"):
            if not is_sparse(rows):
                rows = as_array(name, rows).astype(real, copy=False)
            squares = squared_norms(rows)
        if not math.isfinite(squares.max()):
            _refuse_row(x, start + int(np.isfinite(squares).argmin()), real, name)
        largest = max(largest, float(squares.max()))
    return math.sqrt(largest)


def largest_norm_among(x: Any, rows: Array, real: Any) -> float:
    """The largest ‖x‖ among the rows with these numbers. They are copied a block at a time."""
    blocks = np.array_split(rows, min(len(rows), _count_cells(x) // BLOCK + 1))
    return max(largest_norm(x[block], real, "inputs") for block in blocks)


def squared_norms(x: Any) -> Array:
    """‖x‖² of each row of an array or a sparse matrix, in float64."""
    squares = np.ravel(x.multiply(x).sum(1)) if is_sparse(x) else np.einsum("ij,ij->i", x, x)
    return np.asarray(squares, float)


def _count_cells(x: Any) -> int:
    """Of a sparse matrix, only the stored entries count."""
    return int(x.nnz if is_sparse(x) else x.shape[0] * x.shape[1])


def _refuse_row(x: Any, row: int, real: Any, name: str) -> None:
    cells = x[[row]].toarray()[0] if is_sparse(x) else as_array(name, x[row])
    column = int(np.abs(cells).argmax())  # This is the first NaN, if there is one.
    place = f"row {row}, column {column} (counting from 0)"
    if np.isfinite(cells[column]):
        raise ValueError(
            f"{name} has {cells[column]:g} in {place}, whose square is too large for "
            f"{np.dtype(real)}; scale the inputs"
        )
    raise ValueError(f"{name} has {in_words(cells[column])} in {place}")


def in_words(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    return "an infinite value" if math.isinf(value) else f"{value:g}"
