"""The rows as points, with what is known about the rounding in their numbers.

A number means the shortest decimal that it prints as, so 0.2 is halfway between 0.1 and 0.3, as it
is on paper.
"""

import math
from decimal import MAX_PREC, Decimal, localcontext
from functools import cached_property

import numpy as np
from scipy.linalg import qr, solve_triangular

from torch_neuron.tensors import Array

EPS = 2.0**-52  # The gap between 1 and the next float64.
SAMPLE = 2000  # A column's typical value is taken from so many rows.
INDEPENDENT = 1e-5  # A column that is nearer than this to a sum of others counts as following them.


def evenly(values: Array, most: int) -> Array:
    """Up to `most` of the values, evenly spaced."""
    return values[:: 1 + len(values) // most]


class Points:
    def __init__(self, written: Array, bias: bool) -> None:
        self.written = written  # The rows in the user's own type.
        self.x = written.astype(float, copy=False)
        self.bias = bias
        # A bias can take up any shift, so each column is centred on a value near its median.
        self.centre = np.zeros(self.x.shape[1])
        if bias:
            ordered = np.sort(evenly(self.x, SAMPLE), axis=0)
            self.centre = ordered[len(ordered) // 2]
        self.centred = self.x - self.centre

    def with_bias_input(self, rows: Array) -> Array:
        """The rows with a last input of 1, if there is a bias."""
        return np.column_stack([rows, np.ones(len(rows))]) if self.bias else rows

    @cached_property
    def radius(self) -> float:
        """The length of the longest row, its bias input included."""
        bias_input = 1.0 if self.bias else 0.0
        unit = max(self.x.max(), -self.x.min(), bias_input)  # Squares in this unit cannot overflow.
        scaled = self.x / unit
        longest_squared = np.vecdot(scaled, scaled).max() + (bias_input / unit) ** 2
        return float(unit * math.sqrt(longest_squared))

    @cached_property
    def error(self) -> Array:
        """How far each cell of `centred` may be from the truth, with its part in a sum's error."""
        is_narrow = self.written.dtype.kind == "f" and self.written.itemsize < 8
        stored = self.written if is_narrow else self.x
        gap = np.spacing(np.abs(stored)).astype(float, copy=False)  # The gap to the next float.
        is_exact = (gap <= 1) & (self.x == np.rint(self.x))  # A whole number is held exactly.
        gap[is_exact] = 0
        # A decimal is within half a gap of its float, and each operation of the sum adds an EPS.
        operations = self.x.shape[1] + 4
        return np.asarray(0.51 * gap + operations * EPS * np.abs(self.centred))

    def in_independent_columns(self, rows: Array) -> Array:
        """These rows in other columns, in which just the same mixtures coincide.

        A column that nearly follows from others, as Fahrenheit does from Celsius, gives way to what
        is left of it, which floats would lose. Each cell is right to its last digit.
        """
        with localcontext(prec=MAX_PREC):  # Sums and products of decimals are now exact.
            exact = np.stack([_decimals(row) for row in self.written[rows]])
            if self.bias:
                exact = exact - exact[0]
            exact = exact[:, (exact != 0).any(axis=0)]
            # Columns of extreme size are brought nearer to 1, so that no ratio of two overflows.
            powers = [round(size.adjusted(), -2) for size in np.abs(exact).max(axis=0)]
            exact = exact * np.array([Decimal(1).scaleb(-power) for power in powers], object)
            floats = exact.astype(float)
            independent, dependent, recipes = _dependences(floats)

            basis = exact[:, independent]
            columns = [floats[:, independent]]
            for j, weights in zip(dependent, recipes, strict=True):
                if not _is_short_sum(exact[:, j], basis, weights):
                    remainder = exact[:, j] - basis @ _decimals(weights)
                    columns.append(remainder.astype(float))
        block = np.column_stack(columns)
        sizes = np.maximum(np.abs(block).max(axis=0), 1e-290)
        return self.with_bias_input(block / sizes)


def _dependences(columns: Array) -> tuple[Array, Array, Array]:
    """The independent columns, the others, and the weights that make each other one from those."""
    sizes = np.abs(columns).max(axis=0)
    triangle, order = qr(columns / sizes, mode="r", pivoting=True, check_finite=False)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > INDEPENDENT)
    independent, dependent = order[:rank], order[rank:]
    weights = solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:])
    weights = weights * sizes[dependent] / sizes[independent, None]
    return independent, dependent, weights.T


def _is_short_sum(column: Array, basis: Array, weights: Array) -> bool:
    """Whether the weights, rounded, give the column exactly, as among a category's columns."""
    rounded = weights.round(8)
    used = np.flatnonzero(rounded)
    total = basis[:, used] @ _decimals(rounded[used])
    return bool((total == column).all())


def _decimals(values: Array) -> Array:
    return np.array([Decimal(str(value)) for value in values], object)
