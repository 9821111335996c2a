"""Chooses the part of the plane that a picture of a boundary shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torch_neuron.plots.scene import Scene
from torch_neuron.tensors import Array

FEW_ROWS = 8  # Up to this many get a wide margin.
NEAR = 3  # In half-widths of the view. To take in a boundary farther off would squash the rows.


class View(NamedTuple):
    middle: Array
    half: Array  # Half the width and half the height.

    @property
    def low(self) -> Array:
        return np.asarray(self.middle - self.half)

    @property
    def high(self) -> Array:
        return np.asarray(self.middle + self.half)

    def inside(self, points: Array) -> Array:
        """Those of `points` that are in view."""
        is_inside = (np.abs(points - self.middle) <= self.half).all(1)
        return np.asarray(points[is_inside])


def choose_view(scenes: Sequence[Scene], from_origin: bool) -> View:
    """One view for all these scenes, which have the same rows."""
    rows = scenes[0].points[scenes[0].shown]
    lines = [line for scene in scenes if (line := scene.line) is not None]
    wanted = [rows]
    if from_origin:
        wanted.append(np.zeros(2))
        wanted.extend(w for w, _ in lines)
    margin = 1.6 if len(rows) <= FEW_ROWS else 1.12
    view = _around(np.vstack(wanted), margin, from_origin)

    # The view widens for the last boundary if that is near. A lone point cannot be squashed, so
    # there it widens for every boundary, however far.
    is_lone_point = bool((rows == rows[0]).all())
    reach = np.inf if is_lone_point else NEAR
    for w, c in lines if is_lone_point else lines[-1:]:
        point = _point_of_missed_line(view, w, c, reach)
        if point is not None:
            wanted.append(point)
    view = _around(np.vstack(wanted), margin, from_origin)

    if scenes[0].has_one_input:
        top_class = len(scenes[0].class_names) - 1
        view.middle[1] = top_class / 2
        view.half[1] = top_class / 2 + 0.75
    return view


def _around(points: Array, margin: float, equal_scales: bool) -> View:
    """The view that is `margin` times as wide as `points` spread."""
    middle = (points.max(0) + points.min(0)) / 2
    span = np.ptp(points, axis=0)
    stand_in = span.max() or np.abs(middle).max() or 1  # For a column that holds one value.
    span = np.where(span > 0, span, stand_in)
    # A right angle looks like one only on equal scales, so keep them unless they flatten a column.
    if equal_scales or span.max() < 3 * span.min():
        span = np.full(2, span.max())
    return View(middle, margin * span / 2)


def _point_of_missed_line(view: View, w: Array, c: float, reach: float) -> Array | None:
    """The nearest point of the line w·point + c = 0, if it misses the view but is within reach."""
    if not w.any():
        return None
    # From here on, lengths are in half-widths of the view.
    normal = w * view.half
    at_middle = w @ view.middle + c
    crosses_view = abs(at_middle) <= 0.9 * np.abs(normal).sum()
    length = np.hypot(*normal)
    distance = at_middle / length
    if crosses_view or abs(distance) >= reach:
        return None
    return np.asarray(view.middle - view.half * distance * normal / length)
