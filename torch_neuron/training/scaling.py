"""Standardises columns, and converts a layer's weights between the two kinds of column.

A standardised column is (x − centre) / spread. A layer gives the same z from either kind if

    w = w' / spread        b = b' − w·centre
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from torch_neuron.engines import threads
from torch_neuron.tensors import Array, as_array, is_sparse

BLOCK = 1 << 18  # Cells read at a time, so that a large table is never copied whole.
CANCELLED = 1e-6  # A variance under this share of the mean square has lost too many digits.
CONSTANT = 1e-15  # A spread under this share of the mean is only rounding.


class Scaling(NamedTuple):
    centre: Array
    spread: Array

    @classmethod
    def of(cls, x: Any, sample_weight: Array | None, centred: bool = True) -> Self:
        """Each column's mean and standard deviation, in which rows count with their weights.

        Without a bias nothing could make up for centring, so the spread is then taken about 0.
        """
        mean, mean_square = _moments(x, sample_weight)
        if not centred:
            size = np.sqrt(mean_square)
            return cls(np.zeros_like(mean), np.where(size > 0, size, 1.0))

        variance = mean_square - mean**2
        far_from_zero = np.flatnonzero(variance < CANCELLED * mean_square)
        if len(far_from_zero):
            shift, mean_square = _moments(x, sample_weight, far_from_zero, mean[far_from_zero])
            mean[far_from_zero] += shift
            variance[far_from_zero] = np.maximum(mean_square - shift**2, 0)
        spread, size = np.sqrt(variance), np.abs(mean)
        # A constant column is all zeros once it is centred, so any spread of its own size will do.
        return cls(mean, np.where(spread > CONSTANT * size, spread, np.maximum(size, 1.0)))

    def apply(self, x: Any) -> Array:
        """These rows standardised, as a dense array in float64."""
        standardised = np.subtract(_dense(x), self.centre)
        standardised /= self.spread
        return np.asarray(standardised)

    def convert_to_own_units(self, matrix: Array) -> None:
        """Change w' and b' into w and b. `matrix` is (out, in + 1), with the bias last."""
        w, b = matrix[:, :-1], matrix[:, -1]
        w /= self.spread
        b -= w @ self.centre

    def convert_to_standardised(self, matrix: Array) -> None:
        """Change w and b into w' and b'."""
        w, b = matrix[:, :-1], matrix[:, -1]
        b += w @ self.centre
        w *= self.spread

    def convert_gradient(self, matrix: Array) -> None:
        """Change a gradient along w and b into one along w' and b', by the chain rule."""
        along_w, along_b = matrix[:, :-1], matrix[:, -1:]
        along_w -= along_b * self.centre
        along_w /= self.spread


def row_blocks(rows: int, cells_a_row: int) -> Iterator[slice]:
    """Consecutive rows, in pieces of bounded memory."""
    size = max(1, BLOCK // max(1, cells_a_row))
    for start in range(0, rows, size):
        yield slice(start, start + size)


def _dense(x: Any) -> Array:
    return np.asarray(x.toarray()) if is_sparse(x) else as_array("inputs", x)


def _moments(
    x: Any, sample_weight: Array | None, columns: Array | None = None, shift: Array | None = None
) -> tuple[Array, Array]:
    """The mean and the mean square of each column, or of some `columns` less their `shift`."""
    rows, width = x.shape
    weight = np.ones(rows) if sample_weight is None else sample_weight.astype(float)

    def sums_of(part: slice) -> tuple[Array, Array]:
        block, own_weight = x[part], weight[part]
        if columns is not None:
            block = _dense(block[:, columns]) - shift
        block = _dense(block).astype(float, copy=False)
        weighted = block if sample_weight is None else block * own_weight[:, None]
        return np.einsum("ij->j", weighted), np.einsum("ij,ij->j", weighted, block)

    if is_sparse(x) and columns is None:
        x = x.astype(float, copy=False)
        sums, squares = weight @ x, weight @ x.multiply(x)
    else:
        parts = threads.run(sums_of, list(row_blocks(rows, width)))
        sums, squares = sum(part[0] for part in parts), sum(part[1] for part in parts)
    total = weight.sum()
    return sums / total, squares / total
