"""Whether any one neuron can get every row right, with a proof either way."""

from typing import Any

import numpy as np
from torch import Tensor

from torch_neuron import checks
from torch_neuron.classroom.separability import search, verify
from torch_neuron.classroom.separability.result import Mixture, Separability
from torch_neuron.classroom.separability.verify import Points
from torch_neuron.tensors import Array, as_array

__all__ = ["Mixture", "Separability", "separability"]

MOST_CELLS, MOST_SQUARE, MOST_CLASSES, LARGEST = 200_000_000, 2000, 1000, 1e300
ZOOMS = 3
WIDE = 40  # columns from which least squares is so much faster than HiGHS that it goes first


def separability(inputs: Any, targets: Any, *, bias: bool = True) -> Separability:
    """Decide whether a line (a plane, with more inputs) has each class wholly on its own side.

    `inputs` is (n, in). `targets` is (n,) labels, numbers or text, of which the one that sorts
    last is the class that is on. With more classes, or (n, out) targets, each is set against the
    rest. With `bias=False` the line must pass through the origin.

    A linear program proposes the proof and separate code checks it. `.separable` is None where
    rounding allows neither proof.

    >>> found = separability([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1])
    >>> found.separable, found.weights.tolist(), found.bias, round(found.bound)
    (True, [2.0, 2.0], -3.0, 51)
    """
    points = Points(_inputs(inputs), checks.flag("bias", bias))
    sides = _sides(targets, len(points.x))
    # Overflow and division by zero can only spoil a proposal, which then fails its check.
    with np.errstate(all="ignore"):
        rows = search.Rows.balanced(points)
        found = {name: _decide(points, rows, on, name) for name, on in sides.items()}
    if len(found) == 1:
        return next(iter(found.values()))
    answers = {each.separable for each in found.values()}
    return Separability(
        False if False in answers else None if None in answers else True, classes=found
    )


def _decide(points: Points, rows: search.Rows, on: Array, label: object) -> Separability:
    signs = np.where(on, 1.0, -1.0)
    if (twins := search.twins(points.x, on)) is not None:
        return _overlapping(points, on, label, verify.balance(points, signs, twins))
    working = search.sample(on, rows.values.shape[1])
    solvers = [search.widest] * (rows.values.shape[1] > WIDE) + [search.program] * (ZOOMS + 1)
    for attempt, solve in enumerate(solvers):
        direction, deciding, working, _ = solve(rows.values, signs, working)
        v = rows.weights(direction)
        if (margin := verify.margin(points, signs, v)) > 0:
            return _separated(points, signs, label, v, margin)
        shares = verify.balance(points, signs, deciding)
        if not attempt and not shares:  # the rows may balance in all but a computed column
            first = search.untangled_overlap(points, signs, working)
            shares = verify.balance(points, signs, first)
        if shares:
            return _overlapping(points, on, label, shares)
        rows = rows.zoomed(deciding) if solve is search.program else rows
    company = np.setdiff1d(working, first)[:: 1 + len(working) // (6 * len(first) + 100)]
    shares = verify.exact_balance(points, signs, first)
    shares = shares or verify.exact_balance(points, signs, np.concatenate([first, company]))
    return _overlapping(points, on, label, shares)


def _separated(
    points: Points, signs: Array, label: object, v: Array, margin: float
) -> Separability:
    """The proof with the widest margin that passes the check, in as few digits as keep it."""
    rows = points.extended(points.x) / points.radius
    widest, *_, ceiling = search.widest(rows, signs, search.nearest(signs * (rows @ v), len(v)))
    if (wider := verify.margin(points, signs, widest)) > margin:
        v, margin = widest, wider
    scaled = v / (margin * np.hypot.reduce(v))  # the nearest row then has |net| = 1
    for digits in (6, 10, 17):
        last = 0 if digits == 17 else 1e-13 * np.abs(scaled).max()
        short = np.array([float(f"{w:.{digits}g}") if abs(w) > last else 0 for w in scaled], float)
        if (kept := verify.margin(points, signs, short)) >= margin * (1 - 1e-7):
            v, margin = short, kept
            break
    return Separability(
        True,
        label,
        signs > 0,
        weights=v[: points.x.shape[1]],
        bias=float(v[-1]) if points.bias else None,
        margin=margin,
        radius=points.radius,
        widest=bool(margin / points.radius >= ceiling * (1 - 1e-6)),
    )


def _overlapping(points: Points, on: Array, label: object, shares: verify.Shares) -> Separability:
    if not shares:
        return Separability(None, label, on)
    sides = [{row: shares[row] for row in sorted(shares) if on[row] == side} for side in (0, 1)]
    totals = [sum(side.values()) for side in sides]
    mixtures = []
    for side, total in zip(sides, totals, strict=True):
        parts = tuple(share / (total if points.bias else max(totals)) for share in side.values())
        mixtures.append(Mixture(tuple(side), parts, points.written[list(side)]))
    return Separability(
        False, label, on, off=mixtures[0], on=mixtures[1], through_origin=not points.bias
    )


def _inputs(inputs: Any) -> Array:
    x = inputs if hasattr(inputs, "toarray") else as_array("inputs", inputs)
    x = x.reshape(-1, 1) if x.ndim == 1 else x
    if x.ndim != 2 or 0 in x.shape:
        raise ValueError(f"inputs must be (rows, columns) with one or more of each, not {x.shape}")
    if x.shape[0] * x.shape[1] > MOST_CELLS or min(x.shape) > MOST_SQUARE:
        raise ValueError(
            f"inputs is {x.shape[0]:,} × {x.shape[1]:,}; separability takes up to {MOST_CELLS:,} "
            f"cells, and either the rows or the columns must be {MOST_SQUARE:,} or fewer"
        )
    x = np.asarray(x.toarray() if hasattr(x, "toarray") else x)
    if not -LARGEST <= float(x.min()) <= float(x.max()) <= LARGEST:
        row, column = np.argwhere(~(np.abs(x.astype(float)) <= LARGEST))[0]
        raise ValueError(
            f"inputs has {x[row, column]} in row {row}, column {column} (counting from 0); "
            f"values must be finite and within ±{LARGEST:g}"
        )
    return x.astype(np.uint8) if x.dtype == bool else x


def _sides(targets: Any, rows: int) -> dict[object, Array]:
    """For each question to be answered, its name and which rows are on."""
    # As objects, a list's NaN is not turned into the text "nan".
    plain = object if isinstance(targets, list | tuple) else None
    t = as_array("targets", targets) if isinstance(targets, Tensor) else np.asarray(targets, plain)
    if t.ndim not in (1, 2) or len(t) != rows or not t.size:
        raise ValueError(f"targets has shape {t.shape}, but inputs has {rows} row(s)")
    t = t.reshape(rows, -1)
    if t.shape[1] == 1:
        return _classes(t[:, 0])
    sides: dict[object, Array] = {}
    for output, column in enumerate(t.T):
        if len(found := _classes(column)) > 1:
            raise ValueError(f"column {output} of targets has {len(found)} values; it may have two")
        (sides[output],) = found.values()
    return sides


def _classes(t: Array) -> dict[object, Array]:
    if t.dtype.kind == "O":
        text = [isinstance(value, str) for value in t]
        if any(text) and not all(text):
            row = text.index(False)
            raise ValueError(f"targets has {t[row]!r} among text in row {row} (counting from 0)")
        t = t.astype(str) if all(text) else as_array("targets", t.tolist())
    if t.dtype.kind == "f" and not np.isfinite(t).all():
        row = int(np.isfinite(t).argmin())
        raise ValueError(f"targets has {t[row]} in row {row} (counting from 0)")
    labels = np.unique(t)
    measured = t.dtype.kind == "f" and len(labels) > 2 and (labels % 1).any()
    if measured or len(labels) > MOST_CLASSES:
        raise ValueError(
            f"targets has {len(labels):,} different values, but separability needs classes: "
            f"two values, or up to {MOST_CLASSES:,} names or whole numbers"
        )
    if len(labels) == 1 and t.dtype.kind in "biuf" and labels[0] <= 0:
        return {1: np.zeros(len(t), bool)}  # a neuron that is never on
    return {label.item(): t == label for label in labels[-1 if len(labels) <= 2 else 0 :]}
