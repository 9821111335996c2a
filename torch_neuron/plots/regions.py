"""Finds the outline of each class's region, by asking the model about points of the plane.

Nothing here knows whether the model is a neuron or a network, or whether its boundary is straight.
The model classifies a grid of points. Wherever two neighbours differ, the boundary passes between
them, and halving that gap a few times finds the place.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from contourpy import contour_generator
from matplotlib.path import Path

from torch_neuron.plots.scene import Scene
from torch_neuron.plots.view import View
from torch_neuron.tensors import Array

CELLS = 200  # Along each side of the view. A region that is narrower than a cell can be missed.
BORDER = 3  # The cells beyond the view, in which the outlines close without being seen.
SIDE = CELLS + 2 * BORDER + 1  # The points along each side of the grid.
HALVINGS = 10


@contextmanager
def _one_thread() -> Iterator[None]:
    """On a busy computer, torch's threads would spend these short steps waiting for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@_one_thread()
def class_regions(scene: Scene, view: View) -> dict[int, Path]:
    """The region of each class that has one in this view."""
    predicted = scene.predict(_grid(view)).reshape(SIDE, SIDE)
    # The outermost points belong to no class, so that every outline is a closed loop.
    predicted[[0, -1], :] = -1
    predicted[:, [0, -1]] = -1

    regions = {}
    for index in np.unique(predicted[BORDER:-BORDER, BORDER:-BORDER]).tolist():
        is_member = predicted == index
        outline = _contour(is_member, 0.5)
        inner, outer = _neighbours(outline, is_member)
        corners = _bisect(scene, index, _in_plane(view, inner), _in_plane(view, outer))
        regions[index] = Path(corners, outline.codes)
    return regions


@_one_thread()
def unit_lines(scene: Scene, view: View) -> list[list[Path]]:
    """For each hidden layer, the line of each of its units: the points where the unit's z is 0.

    It is straight in the first layer and curved in later ones.
    """
    layers = []
    for z in scene.hidden_z(_grid(view)):
        lines = []
        for unit_z in z.T:
            line = _contour(unit_z.reshape(SIDE, SIDE), 0)
            lines.append(Path(_in_plane(view, np.asarray(line.vertices)), line.codes))
        layers.append(lines)
    return layers


def _grid(view: View) -> Array:
    """The points of the grid, row by row."""
    columns, rows = np.meshgrid(np.arange(SIDE), np.arange(SIDE))
    return _in_plane(view, np.column_stack([columns.ravel(), rows.ravel()]))


def _in_plane(view: View, places: Array) -> Array:
    """The points of the plane at these (column, row) places of the grid."""
    cell = 2 * view.half / CELLS
    return np.asarray(view.low + (places - BORDER) * cell)


def _contour(values: Array, level: float) -> Path:
    """The places of the grid at which `values` crosses `level`."""
    generator = contour_generator(z=values, line_type="SeparateCode")
    pieces = [Path(places, codes) for places, codes in zip(*generator.lines(level), strict=True)]
    return Path.make_compound_path(*pieces)


def _neighbours(outline: Path, is_member: Array) -> tuple[Array, Array]:
    """The grid's places on the inner and on the outer side of each corner of an outline."""
    # Each corner lies halfway between two neighbours.
    before = np.floor(outline.vertices).astype(int)
    after = np.ceil(outline.vertices).astype(int)
    before_is_inner = is_member[before[:, 1], before[:, 0]][:, None]
    return np.where(before_is_inner, before, after), np.where(before_is_inner, after, before)


def _bisect(scene: Scene, index: int, inner: Array, outer: Array) -> Array:
    """The points between `inner` and `outer` at which the model stops predicting class `index`."""
    for _ in range(HALVINGS):
        middle = (inner + outer) / 2
        is_member = (scene.predict(middle) == index)[:, None]
        inner = np.where(is_member, middle, inner)
        outer = np.where(is_member, outer, middle)
    return np.asarray((inner + outer) / 2)
