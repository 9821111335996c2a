"""Whether any one neuron can get every row right, with a proof either way."""

from typing import Any

import numpy as np

from torch_neuron import checks
from torch_neuron.classroom.separability import search, verify
from torch_neuron.classroom.separability.arguments import checked_inputs, classes_of
from torch_neuron.classroom.separability.points import Points
from torch_neuron.classroom.separability.result import Mixture, Separability
from torch_neuron.classroom.separability.search import Coordinates
from torch_neuron.tensors import Array

__all__ = ["Mixture", "Separability", "separability"]

ATTEMPTS = 4  # Each after the first looks more closely at where the classes meet.


def separability(inputs: Any, targets: Any, *, bias: bool = True) -> Separability:
    """Decide whether a line (a plane, with more inputs) has each class wholly on its own side.

    `inputs` is (n, in). `targets` is (n,) labels, numbers or text, of which the one that sorts
    last is the class that is on. With more classes, or (n, out) targets, each is set against the
    rest. With `bias=False` the line must pass through the origin.

    A solver proposes the proof and separate code checks it. `.separable` is None where rounding
    allows neither proof.

    >>> found = separability([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1])
    >>> found.separable, found.weights.tolist(), found.bias, round(found.bound)
    (True, [2.0, 2.0], -3.0, 51)
    """
    points = Points(checked_inputs(inputs), checks.flag("bias", bias))
    classes = classes_of(targets, len(points.x))
    # Overflow and division by zero can only spoil a proposal, which then fails its check.
    with np.errstate(all="ignore"):
        coordinates = Coordinates.balanced(points)
        found = {label: _decide(points, coordinates, on, label) for label, on in classes.items()}
    if len(found) == 1:
        (only,) = found.values()
        return only
    answers = {each.separable for each in found.values()}
    if False in answers:
        return Separability(False, classes=found)
    return Separability(None if None in answers else True, classes=found)


def _decide(points: Points, coordinates: Coordinates, on: Array, label: object) -> Separability:
    signs = np.where(on, 1.0, -1.0)
    pair = search.equal_rows(points.x, on)
    if pair is not None:
        return _not_separable(points, on, label, verify.shares(points, signs, pair))

    seen = search.first_rows(on, coordinates.rows.shape[1])
    for attempt in range(ATTEMPTS):
        direction, support, seen, _ = search.solve(coordinates.rows, signs, seen)
        v = coordinates.weights(direction)
        margin = verify.margin(points, signs, v)
        if margin > 0:
            return _separable(points, signs, label, v, margin)

        shares = verify.shares(points, signs, support)
        if not shares and attempt == 0:  # The rows may cancel in all but a computed column.
            likeliest = search.support_with_computed_columns(points, signs, seen)
            shares = verify.shares(points, signs, likeliest)
        if shares:
            return _not_separable(points, on, label, shares)
        coordinates = coordinates.zoomed(support)

    # Exact arithmetic is slow on many rows, so for those it comes last.
    return _not_separable(points, on, label, verify.exact_shares(points, signs, likeliest))


def _separable(
    points: Points, signs: Array, label: object, v: Array, margin: float
) -> Separability:
    """The proof with the widest margin, given weights and bias `v` that have some margin."""
    # The margin depends on the columns' units, so this search uses the user's own.
    rows = points.with_bias_input(points.x) / points.radius
    start = search.nearest(signs * (rows @ v), len(v))
    proposal = search.solve(rows, signs, start)
    proposed_margin = verify.margin(points, signs, proposal.direction)
    if proposed_margin > margin:
        v, margin = proposal.direction, proposed_margin

    v, margin = _shortened(points, signs, v, margin)
    return Separability(
        True,
        label,
        members=signs > 0,
        weights=v[: points.x.shape[1]],
        bias=float(v[-1]) if points.bias else None,
        margin=margin,
        radius=points.radius,
        widest=bool(margin / points.radius >= proposal.widest_margin * (1 - 1e-6)),
    )


def _shortened(points: Points, signs: Array, v: Array, margin: float) -> tuple[Array, float]:
    """`v` scaled so that the nearest row has a net of ±1, in as few digits as keep its margin."""
    scaled = v / (margin * np.hypot.reduce(v))
    is_noise = np.abs(scaled) <= 1e-13 * np.abs(scaled).max()
    cleaned = np.where(is_noise, 0.0, scaled)
    for candidate in (_rounded(cleaned, 6), _rounded(cleaned, 10), scaled):
        new_margin = verify.margin(points, signs, candidate)
        if new_margin >= margin * (1 - 1e-7):
            return candidate, new_margin
    return v, margin


def _rounded(values: Array, digits: int) -> Array:
    return np.array([float(f"{value:.{digits}g}") for value in values])


def _not_separable(points: Points, on: Array, label: object, shares: verify.Shares) -> Separability:
    """The proof from shares that have passed their check. Without any, the answer is undecided."""
    if not shares:
        return Separability(None, label, on)
    on_rows = [row for row in sorted(shares) if on[row]]
    off_rows = [row for row in sorted(shares) if not on[row]]
    on_total = sum(shares[row] for row in on_rows)
    off_total = sum(shares[row] for row in off_rows)
    if not points.bias:  # The totals may then differ, and both sides must be scaled alike.
        on_total = off_total = max(on_total, off_total)

    def mixture(rows: list[int], total: Any) -> Mixture:
        scaled = tuple(shares[row] / total for row in rows)
        return Mixture(tuple(rows), scaled, points.written[rows])

    return Separability(
        False,
        label,
        members=on,
        on=mixture(on_rows, on_total),
        off=mixture(off_rows, off_total),
        through_origin=not points.bias,
    )
