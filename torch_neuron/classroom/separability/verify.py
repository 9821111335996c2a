"""Checks proofs, exactly or with every rounding error bounded.

A row's sign is +1 in the class and −1 outside it. Weights separate the rows if sign·net is above 0
for all of them. No weights do if some positive shares make Σ share·sign·(x, 1) exactly 0.
"""

import math
from fractions import Fraction

import numpy as np

from torch_neuron.classroom.separability.points import EPS, Points
from torch_neuron.tensors import Array

TINY = 2.0**-1074  # The smallest float64.
FEW = 24  # Up to this many rows, a mixture is always worked out in fractions.
MOST_WORK = 5e8  # The limit on exact arithmetic, in products of machine words.

Shares = dict[int, Fraction | float]  # Each row's share. It is empty where there is no proof.


def margin(points: Points, signs: Array, v: Array) -> float:
    """The margin of weights and bias `v`, or 0 unless every row is right beyond all rounding."""
    w = v[: points.x.shape[1]]
    size = np.abs(w) @ np.abs(points.centre) + np.abs(v).sum()
    if not 0 < size < math.inf:
        return 0.0

    # The net at the centre is summed exactly, since on shifted columns nearly all of it cancels.
    at_centre = Fraction(0)
    if points.bias:
        at_centre = Fraction(v[-1])
        for weight, value in zip(w, points.centre, strict=True):
            at_centre += Fraction(weight) * Fraction(value)
    offset = float(at_centre)

    net = signs * (points.centred @ w + offset)
    if not net.min() > 0:
        return 0.0
    error = points.error @ np.abs(w) + 2 * EPS * abs(offset) + len(v) * TINY
    if not (net > error).all():
        return 0.0
    return float(net.min() / np.hypot.reduce(v))


def shares(points: Points, signs: Array, rows: Array) -> Shares:
    """Positive shares with which these rows cancel, if the quicker of two checks finds any."""
    if len(rows) <= FEW:
        return exact_shares(points, signs, rows)
    return bounded_shares(points, signs, rows)


def bounded_shares(points: Points, signs: Array, rows: Array) -> Shares:
    """Shares in floating point, if exact ones that are all positive are sure to lie near them.

    The shares s solve a square system Ms = e: the rows cancel, and the shares add up to 1. For any
    R with ‖I − RM‖ = α < 1, the exact solution is within ‖R(e − Ms)‖/(1 − α) of s.
    """
    count = len(rows)
    signed = signs[rows] * points.in_independent_columns(rows).T
    system = np.vstack([signed, np.ones(count)])
    if system.shape != (count, count) or not np.isfinite(system).all():
        return {}
    try:
        inverse = np.linalg.inv(system)
    except np.linalg.LinAlgError:
        return {}
    identity = np.eye(count)
    found = inverse[:, -1]

    # Each figure below includes the most that rounding, in the cells or here, could add to it.
    rounding = (count + 6) * EPS * np.abs(system) + 1e-30
    off_identity = np.abs(identity - inverse @ system) + np.abs(inverse) @ rounding
    alpha = off_identity.sum(axis=1).max()
    residual = np.abs(identity[-1] - system @ found) + rounding @ np.abs(found)
    distance = 2 * (np.abs(inverse) @ residual).max()  # 2 is above 1/(1 − α), with room to spare.
    if alpha < 0.25 and found.min() > distance:
        return dict(zip(rows.tolist(), found.tolist(), strict=True))
    return {}


def exact_shares(points: Points, signs: Array, rows: Array) -> Shares:
    """Shares as fractions, from an equation in whole numbers for each column."""
    written = points.written[rows]
    # A constant column says no more than the bias's does, and one of zeros says nothing.
    constant = written[0] if points.bias else 0
    columns = list(written.T[(written != constant).any(axis=0)])
    if 64 * len(columns) * len(rows) * min(len(columns), len(rows)) > MOST_WORK:
        return {}
    if points.bias:
        columns.append(np.ones(len(rows), int))

    system = np.zeros((len(columns), len(rows)), object)
    for equation, column in zip(system, columns, strict=True):
        cells = [Fraction(str(cell)) for cell in column]
        denominator = math.lcm(*(cell.denominator for cell in cells))
        for i, cell in enumerate(cells):
            equation[i] = int(cell * denominator) * int(signs[rows[i]])

    found = _solution(system)
    if found is None or (found < 0).any() or (system @ found != 0).any():
        return {}
    return {int(row): Fraction(share) for row, share in zip(rows, found, strict=True) if share > 0}


def _solution(system: Array) -> Array | None:
    """Whole numbers s ≥ 0, not all 0, with system·s = 0, if Gauss-Jordan elimination shows any.

    This is Bareiss's form of it, in which every division is exact and the numbers grow slowly.
    """
    table = system.copy()
    unknown_of: dict[int, int] = {}  # The unknown that each equation has been solved for.
    last_pivot = 1
    work = 0.0
    for unknown in range(table.shape[1]):
        column = table[:, unknown]
        unused = [int(i) for i in np.flatnonzero(column) if i not in unknown_of]
        if not unused:
            # This unknown is free. If it is positive, so is each one whose entry here is negative.
            if (column <= 0).all():
                found = np.zeros(table.shape[1], object)
                found[unknown] = last_pivot
                for equation, solved in unknown_of.items():
                    found[solved] = -column[equation]
                return found
            continue
        if work > MOST_WORK:
            return None

        equation = unused[0]
        pivot_row = table[equation] if column[equation] > 0 else -table[equation]
        pivot = pivot_row[unknown]
        table = (table * pivot - np.outer(column, pivot_row)) // last_pivot
        table[equation] = pivot_row
        unknown_of[equation] = unknown
        last_pivot = pivot
        machine_words = 8 + pivot.bit_length() / 30
        work += table.size * machine_words**2
    return None
