"""Proposes proofs, in floating point. Nothing here is trusted until `verify` has checked it.

Turn each row outside the class round, by its sign of −1. The widest margin is then the distance
from the origin to the nearest mixture of the rows. If that is 0, the mixture is the proof that no
line exists. So one solver, non-negative least squares, proposes both kinds of proof.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls

from torch_neuron.classroom.separability.points import SAMPLE, Points, evenly
from torch_neuron.tensors import Array

ROUNDS = 200
SPARE_ROWS = 30  # Each round takes this many more rows than the columns call for.
ZOOM = 1e5
NO_MARGIN = 1e-14  # A margin or a share as small as these is rounding.
NO_SHARE = 1e-13


class Coordinates(NamedTuple):
    """The rows in coordinates that suit the solver. No change made here alters the answer."""

    rows: Array
    points: Points
    scale: Array  # What each column was divided by.
    transforms: tuple[Array, ...]  # The matrices that the rows have been multiplied by since.

    @classmethod
    def balanced(cls, points: Points) -> Self:
        """Columns centred and scaled by their typical values, so that outliers set no scale."""
        sizes = np.abs(points.centred)
        largest = sizes.max(axis=0)
        scale = np.where(largest > 0, largest, 1.0)
        for j, column in enumerate(evenly(sizes, SAMPLE).T):
            if column.any():
                typical = np.median(column[column > 0])
                scale[j] = max(typical, largest[j] * 1e-100)

        rows = _same_size(points.with_bias_input(points.centred / scale))
        balanced = cls(rows, points, scale, ())
        if rows.shape[1] <= len(rows):
            return balanced
        # With more columns than rows, only the directions that the rows span matter.
        span, _ = np.linalg.qr(rows.T)
        return balanced._transformed(span)

    def zoomed(self, chosen: Array) -> Self:
        """Magnified in the directions in which the chosen rows hardly differ, as at a thin gap."""
        _, spreads, directions = np.linalg.svd(self.rows[chosen])
        spreads = np.pad(spreads, (0, len(directions) - len(spreads)))
        least = (spreads[0] or 1) / ZOOM
        return self._transformed(directions.T / np.maximum(spreads, least))

    def _transformed(self, matrix: Array) -> Self:
        rows = _same_size(self.rows @ matrix)
        return self._replace(rows=rows, transforms=(*self.transforms, matrix))

    def weights(self, direction: Array) -> Array:
        """A direction in these coordinates as weights, then bias, in the user's own units."""
        for matrix in reversed(self.transforms):
            direction = matrix @ direction
        w = direction[: len(self.scale)] / self.scale
        if not self.points.bias:
            return np.asarray(w)
        bias = direction[-1] - w @ self.points.centre
        return np.append(w, bias)


def _same_size(rows: Array) -> Array:
    """Divide each row, in place, by its largest value. That moves no row across a boundary."""
    largest = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    largest[largest == 0] = 1
    rows /= largest[:, None]
    return rows


class Proposal(NamedTuple):
    direction: Array  # It separates the rows, if any does.
    support: Array  # The rows that lie at the margin or, where there is none, that cancel.
    seen: Array  # All the rows that the solver was given.
    widest_margin: float  # No direction of length 1 has a wider one.


def solve(rows: Array, signs: Array, start: Array) -> Proposal:
    """The direction of the widest margin, for rows of a length up to about 1.

    Only a few rows ever decide it. So the solver takes the rows `start`, and each round adds those
    that its last answer got most wrong, until there are none.
    """
    width = rows.shape[1]
    direction = np.zeros(width)
    support, active, seen = start[:1], start, start
    distance = np.inf
    for _ in range(ROUNDS):
        signed = signs[active, None] * rows[active]
        try:
            shares = _nearest_mixture(signed)
        except RuntimeError:  # The solver ran out of steps.
            break
        used = shares > NO_SHARE
        support = active[used]
        last_distance = distance
        distance = np.hypot.reduce(shares @ signed) / shares.sum()

        # The rows of the mixture all lie exactly at the margin, where the net is set to 1.
        direction = np.linalg.lstsq(signed[used], np.ones(len(support)), rcond=1e-15)[0]
        net = signs * (rows @ direction)
        inside_margin = net < 1 - 1e-9
        inside_margin[active] = False
        if distance < NO_MARGIN or not inside_margin.any():
            break

        wrong = np.flatnonzero(inside_margin)
        worst = wrong[_lowest(net[wrong], width + SPARE_ROWS)]
        # Far rows only cost time, but while there is no progress all must stay.
        if distance < 0.999 * last_distance:
            active = np.union1d(support, active[nearest(net[active], width)])
        active = np.concatenate([active, worst])
        seen = np.concatenate([seen, np.setdiff1d(worst, seen)])
    return Proposal(direction, support, seen, float(distance))


def _nearest_mixture(rows: Array) -> Array:
    """Shares, in the right proportions, of the mixture that is nearest to the origin."""
    # The equations ask for a mixture of 0 from shares that add up to 1.
    system = np.vstack([rows.T, np.ones(len(rows))])
    goal = np.append(np.zeros(rows.shape[1]), 1)
    shares, _ = nnls(system, goal, maxiter=30 * len(rows))
    return np.asarray(shares)


def first_rows(on: Array, width: int) -> Array:
    """The rows to start from, spread evenly over both classes."""
    most = 2 * width + SPARE_ROWS
    return np.concatenate([evenly(np.flatnonzero(on), most), evenly(np.flatnonzero(~on), most)])


def nearest(net: Array, width: int) -> Array:
    """The places of the lowest nets: enough to hold the deciding rows, with some to spare."""
    return _lowest(net, 3 * width // 2 + SPARE_ROWS)


def _lowest(values: Array, count: int) -> Array:
    if len(values) <= count:
        return np.arange(len(values))
    return np.sort(np.argpartition(values, count)[:count])


def equal_rows(x: Array, on: Array) -> Array | None:
    """The first two equal rows in different classes, which are the shortest proof there is."""
    # Equal rows have equal sums, and under these odd weights few others do.
    weights = np.sqrt(np.arange(x.shape[1]) + np.pi)
    sums = np.einsum("ij,j->i", x, weights)
    _, in_class, outside = np.intersect1d(sums[on], sums[~on], return_indices=True)
    first = np.flatnonzero(on)[in_class]
    second = np.flatnonzero(~on)[outside]
    are_equal = (x[first] == x[second]).all(axis=1)
    pairs = np.column_stack([first, second])[are_equal]
    if len(pairs) == 0:
        return None
    return np.asarray(pairs[pairs.max(axis=1).argmin()])


def support_with_computed_columns(points: Points, signs: Array, seen: Array) -> Array:
    """The rows nearest to cancelling when even a computed column's rounding has to cancel."""
    others = np.arange(0, len(signs), 1 + points.x.size // 100_000)
    pool = np.concatenate([seen, np.setdiff1d(others, seen)])
    rows = points.in_independent_columns(pool)
    proposal = solve(rows, signs[pool], np.arange(len(seen)))
    return np.asarray(pool[proposal.support])
