"""Checks proofs, exactly or with every rounding error bounded.

A number means the shortest decimal that it prints as, so 0.2 is halfway between 0.1 and 0.3, as it
is on paper.
"""

import math
from decimal import MAX_PREC, Decimal, localcontext
from fractions import Fraction
from functools import cached_property

import numpy as np
from scipy.linalg import qr, solve_triangular

from torch_neuron.tensors import Array

EPS, TINY = 2.0**-52, 2.0**-1074
FEW = 24  # up to this many rows, a mixture is always worked out in fractions
MOST_WORK = 5e8  # of exact arithmetic, in products of machine words

Shares = dict[int, Fraction | float]  # by row; empty where there is no proof


class Points:
    def __init__(self, written: Array, bias: bool) -> None:
        self.written, self.x, self.bias = written, written.astype(float, copy=False), bias
        some = np.sort(self.x[:: 1 + len(written) // 2000], axis=0)
        self.centre = some[len(some) // 2] * bias
        self.centred = self.x - self.centre

    def extended(self, rows: Array) -> Array:
        """Rows with the bias's constant input."""
        return np.column_stack([rows, np.ones(len(rows))]) if self.bias else rows

    @cached_property
    def radius(self) -> float:
        unit = max(self.x.max(), -self.x.min(), self.bias)
        scaled = self.x / unit
        return float(unit * math.sqrt(np.vecdot(scaled, scaled).max() + self.bias / unit / unit))

    @cached_property
    def doubt(self) -> Array:
        """How far each cell of `centred` may be from the truth, with its part in a sum's error."""
        narrow = self.written.dtype.kind == "f" and self.written.itemsize < 8
        gap = np.spacing(np.abs(self.written if narrow else self.x)).astype(float, copy=False)
        gap[(gap <= 1) & (self.x == np.rint(self.x))] = 0  # a whole number is held exactly
        gap *= 0.51
        return np.asarray(gap + (self.x.shape[1] + 4) * EPS * np.abs(self.centred))

    def untangled(self, rows: Array) -> Array:
        """These rows in other columns, in which just the same mixtures coincide.

        A column that nearly follows from others gives way to what is left of it, which floats
        would lose. That is worked out exactly, so each cell is right to its last digit.
        """
        with localcontext(prec=MAX_PREC):
            exact = np.stack([_decimals(row) for row in self.written[rows]])
            exact = exact - exact[0] * self.bias
            exact = exact[:, (exact != 0).any(0)]
            unit = np.abs(plain := exact.astype(float)).max(0)
            triangle, order = qr(plain / unit, mode="r", pivoting=True, check_finite=False)
            rank = np.count_nonzero(np.abs(triangle.diagonal()) > 1e-5)
            free, tied = order[:rank], order[rank:]
            sums = solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:])
            columns = [plain[:, free]]
            sums = np.nan_to_num(sums * unit[tied] / unit[free, None]).clip(-1e200, 1e200)
            for j, weights in zip(tied, sums.T, strict=True):
                # Short weights may leave nothing at all, as those of a category's columns do.
                used = np.flatnonzero(short := weights.round(8))
                if (exact[:, free[used]] @ _decimals(short[used]) != exact[:, j]).any():
                    columns.append(
                        (exact[:, j] - exact[:, free] @ _decimals(weights)).astype(float)
                    )
        block = np.column_stack(columns)
        return self.extended(block / np.maximum(np.abs(block).max(0), 1e-290))


def _decimals(values: Array) -> Array:
    return np.array([Decimal(str(value)) for value in values], object)


def margin(points: Points, signs: Array, v: Array) -> float:
    """The margin of weights and bias `v`, or 0 unless every row is right beyond all rounding."""
    w = v[: points.x.shape[1]]
    size = np.abs(w) @ np.abs(points.centre) + np.abs(v).sum()
    if not 0 < size < math.inf:
        return 0.0
    # Summed exactly, since on shifted columns nearly all of it cancels.
    terms = (Fraction(a) * Fraction(c) for a, c in zip(w, points.centre, strict=True) if c)
    offset = float(sum(terms, Fraction(v[-1] * points.bias)))
    net = signs * (points.centred @ w + offset)
    if not net.min() > 0:
        return 0.0
    error = points.doubt @ np.abs(w) + 2 * EPS * abs(offset) + len(v) * TINY
    return float(net.min() / np.hypot.reduce(v)) if (net > error).all() else 0.0


def balance(points: Points, signs: Array, rows: Array) -> Shares:
    """A quick try for positive shares of `rows` with which Σ share·sign·(x, 1) is exactly 0."""
    return (_enclosed if len(rows) > FEW else exact_balance)(points, signs, rows)


def _enclosed(points: Points, signs: Array, rows: Array) -> Shares:
    """Shares in floating point, if exact ones that are all positive are sure to lie near them.

    For a square system Ms = e and any R with ‖I − RM‖ = α < 1, the exact solution is within
    ‖R(e − Ms)‖/(1 − α) of s.
    """
    system = np.vstack([signs[rows] * points.untangled(rows).T, np.ones(len(rows))])
    if system.shape[0] != len(rows) or not np.isfinite(system).all():
        return {}
    doubt = (len(rows) + 6) * EPS * np.abs(system) + 1e-30
    try:
        inverse, identity = np.linalg.inv(system), np.eye(len(rows))
    except np.linalg.LinAlgError:
        return {}
    shares = inverse[:, -1]
    alpha = (np.abs(identity - inverse @ system) + np.abs(inverse) @ doubt).sum(1).max()
    residue = np.abs(identity[-1] - system @ shares) + doubt @ np.abs(shares)
    if alpha < 0.25 and shares.min() > 2 * (np.abs(inverse) @ residue).max():
        return dict(zip(rows.tolist(), shares.tolist(), strict=True))
    return {}


def exact_balance(points: Points, signs: Array, rows: Array) -> Shares:
    """`balance` by the simplex method in whole numbers, trying the rows in the order given."""
    written = points.written[rows]
    columns = written.T[(written != (written[0] if points.bias else 0)).any(0)]
    if 64 * columns.size * min(columns.shape) > MOST_WORK:
        return {}
    equations = []
    for column in [*columns, *[np.ones(len(rows), int)] * points.bias]:
        cells = [Fraction(str(cell)) for cell in column]
        unit = math.lcm(*(cell.denominator for cell in cells))
        equations.append([int(c * unit) * int(s) for c, s in zip(cells, signs[rows], strict=True)])
    system = np.array(equations, object).reshape(-1, len(rows))
    shares = _ray(system)
    if shares is None or (shares < 0).any() or (system @ shares).any():
        return {}
    return {int(row): Fraction(share) for row, share in zip(rows, shares, strict=True) if share}


def _ray(system: Array) -> Array | None:
    """Some s ≥ 0, other than 0, with system·s = 0; None if there is none or it costs too much."""
    count = system.shape[1]
    table = np.vstack([system, np.ones(count, object)])  # the last line is what Σs gains
    basis: dict[int, int] = {}
    previous, work = 1, 0.0

    def pivot(line: int, column: int) -> None:
        """Bareiss's step: the division is exact, so numbers stay whole and grow slowly."""
        nonlocal table, previous, work
        own = table[line] * (1 if table[line, column] > 0 else -1)
        table = (table * own[column] - np.outer(table[:, column], own)) // previous
        table[line], basis[line], previous = own, column, own[column]
        work += table.size * (8 + previous.bit_length() / 30) ** 2

    for column in range(count):
        free = [line for line in np.flatnonzero(table[:-1, column]) if line not in basis]
        if free and work < MOST_WORK:
            pivot(int(free[0]), column)
    # With a right-hand side of 0 every step would tie, so the ray is sought from another point.
    table = np.column_stack([table, np.arange(len(table)).astype(object) * previous + previous])
    while work < MOST_WORK:
        gains = table[-1, :count]
        if not (gains > 0).any():
            break
        rays = np.flatnonzero((gains > 0) & (table[:-1, :count] <= 0).all(0))
        if len(rays):
            column = rays[np.count_nonzero(table[:-1, rays], axis=0).argmin()]
            shares = np.zeros(count, object)
            shares[list(basis.values())], shares[column] = -table[list(basis), column], previous
            return shares
        column = int(gains.argmax())
        limits = {
            i: Fraction(table[i, -1], table[i, column]) for i in basis if table[i, column] > 0
        }
        pivot(min(limits, key=limits.__getitem__), column)
    return None
