"""Proposes proofs, in floating point. Nothing here is trusted until `verify` has checked it.

Only a few rows ever decide the answer, so each solver works on a small set and adds the rows that
its answer gets most wrong, until there are none.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import linprog, nnls

from torch_neuron.classroom.separability.verify import Points
from torch_neuron.tensors import Array

ROUNDS = 200
NOTHING = 1e-9  # a margin that the linear program cannot tell from none
ZOOM = 1e5


class Rows(NamedTuple):
    """The rows in coordinates that suit a solver. No change made here alters the answer."""

    values: Array
    points: Points
    scale: Array
    turns: tuple[Array, ...]  # the matrices that they have been multiplied by since

    @classmethod
    def balanced(cls, points: Points) -> Self:
        """Columns centred and scaled by their typical values, so that outliers set no scale."""
        size = np.abs(points.centred)
        some = size[:: 1 + len(size) // 2000].T
        most = size.max(0)
        typical = [
            np.median(s[s > 0]) if s.any() else m or 1 for s, m in zip(some, most, strict=True)
        ]
        scale = np.maximum(typical, most * 1e-100)
        rows = cls(_level(points.extended(points.centred / scale)), points, scale, ())
        count, width = rows.values.shape
        return rows._turned(np.linalg.qr(rows.values.T)[0]) if width > count else rows

    def _turned(self, turn: Array) -> Self:
        return self._replace(values=_level(self.values @ turn), turns=(*self.turns, turn))

    def zoomed(self, rows: Array) -> Self:
        """Magnified in the directions in which `rows` hardly differ, where a thin gap would be."""
        _, sizes, directions = np.linalg.svd(self.values[rows])
        sizes = np.pad(sizes, (0, len(directions) - len(sizes)))
        return self._turned(directions.T / np.maximum(sizes, (sizes[0] or 1) / ZOOM))

    def weights(self, direction: Array) -> Array:
        """A direction in these coordinates as weights, then bias, in the user's own units."""
        for turn in reversed(self.turns):
            direction = turn @ direction
        w = direction[: len(self.scale)] / self.scale
        return np.append(w, direction[-1] - w @ self.points.centre) if self.points.bias else w


def _level(rows: Array) -> Array:
    most = np.maximum(rows.max(1), -rows.min(1))
    rows /= np.where(most > 0, most, 1)[:, None]
    return rows


class Proposal(NamedTuple):
    direction: Array  # that separates, if any does
    deciding: Array  # the rows that hold the margin down; where it is 0, a mixture of them cancels
    working: Array
    ceiling: float = np.inf  # on the margin of any direction of length 1


def twins(x: Array, on: Array) -> Array | None:
    """Two equal rows in different classes: the shortest proof there is."""
    keys = np.einsum("ij,j->i", x, np.sqrt(np.arange(x.shape[1]) + np.pi))
    _, first, second = np.intersect1d(keys[on], keys[~on], return_indices=True)
    pairs = np.stack([np.flatnonzero(on)[first], np.flatnonzero(~on)[second]], 1)
    pairs = pairs[(x[pairs[:, 0]] == x[pairs[:, 1]]).all(1)]
    return pairs[pairs.max(1).argmin()] if len(pairs) else None


def sample(on: Array, width: int) -> Array:
    """The rows to start from, spread evenly over both classes."""
    sides = np.flatnonzero(on), np.flatnonzero(~on)
    return np.concatenate([rows[:: 1 + len(rows) // (2 * width + 30)] for rows in sides])


def _worst(slack: Array, working: Array, most: int) -> Array:
    slack[working] = 0
    wrong = np.flatnonzero(slack < 0)
    return wrong[np.argpartition(slack[wrong], most)[:most]] if len(wrong) > most else wrong


def nearest(net: Array, width: int) -> Array:
    """The places of the lowest nets: enough to hold the deciding rows, with some to spare."""
    most = min(len(net), 3 * width // 2 + 30)
    return np.sort(np.argpartition(net, most - 1)[:most])


def program(values: Array, signs: Array, working: Array) -> Proposal:
    """Maximise m subject to sign·(row·v) ≥ m and |vⱼ| ≤ 1, with HiGHS."""
    width = values.shape[1]
    cost, bounds = np.append(np.zeros(width), -1), [(-1, 1)] * width + [(None, None)]
    v, deciding = np.zeros(width), working[: width + 1]
    for _ in range(ROUNDS):
        block = np.column_stack([-signs[working, None] * values[working], np.ones(len(working))])
        found = linprog(
            cost, block, np.zeros(len(block)), bounds=bounds, options={"presolve": False}
        )
        if not found.success:
            break
        v, least, shares = found.x[:-1], found.x[-1], -found.ineqlin.marginals
        deciding = working[shares > 1e-13]
        wrong = _worst(signs * (values @ v) - least / 2, working, 2 * width + 30)
        if least < NOTHING or not len(wrong):
            break
        working = np.concatenate([working, wrong])
    return Proposal(v, deciding, working)


def widest(values: Array, signs: Array, working: Array) -> Proposal:
    """The direction of largest margin, for rows of a length up to about 1.

    That margin is the distance from the origin to the mixtures of the signed rows, which
    non-negative least squares finds. The rows that it uses all lie exactly at the margin.
    """
    v, deciding, ceiling, active = np.zeros(values.shape[1]), working[:1], np.inf, working
    for _ in range(ROUNDS):
        block, before = signs[active, None] * values[active], ceiling
        system, goal = np.vstack([block.T, np.ones(len(block))]), np.append(np.zeros_like(v), 1)
        try:
            shares = nnls(system, goal, maxiter=30 * len(block))[0]
        except RuntimeError:
            break
        deciding, ceiling = active[shares > 0], np.hypot.reduce(shares @ block) / shares.sum()
        v = np.linalg.lstsq(block[shares > 0], np.ones(len(deciding)), rcond=1e-15)[0]
        net = signs * (values @ v)
        wrong = _worst(net - (1 - 1e-9), active, len(v) + 30)
        if ceiling < 1e-14 or not len(wrong):
            break
        if ceiling < 0.999 * before:  # far rows only cost time, but without progress all must stay
            active = np.union1d(deciding, active[nearest(net[active], len(v))])
        active = np.concatenate([active, wrong])
        working = np.concatenate([working, np.setdiff1d(wrong, working)])
    return Proposal(v, deciding, working, float(ceiling))


def untangled_overlap(points: Points, signs: Array, working: Array) -> Array:
    """The rows nearest to cancelling, when even a column's rounding errors have to cancel."""
    others = np.arange(0, len(signs), 1 + points.x.size // 100_000)
    pool = np.concatenate([working, np.setdiff1d(others, working)])
    return pool[widest(points.untangled(pool), signs[pool], np.arange(len(working))).deciding]
