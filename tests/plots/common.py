"""Reads back what a picture shows."""

import numpy as np
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from torch_neuron import plots


def new():
    return plots.canvas()[0]


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def dots(ax):
    return [line.get_xydata() for line in ax.lines if line.get_linestyle() == "None"]


def patches(ax, kind):
    return [patch for patch in ax.patches if isinstance(patch, kind)]


def regions(ax):
    """The path of each filled region, in the order of the classes."""
    return [patch.get_path() for patch in patches(ax, PathPatch) if patch.get_fill()]


def hidden_lines(ax):
    return [in_view(ax, p.get_path()) for p in patches(ax, PathPatch) if not p.get_fill()]


def in_view(ax, path):
    low, high = np.transpose([ax.get_xlim(), ax.get_ylim()])
    slack = 1e-4 * (high - low)
    return path.vertices[((path.vertices >= low - slack) & (path.vertices <= high + slack)).all(1)]


def edge(ax):
    """The points of the boundary of a single output."""
    (region,) = regions(ax)
    points = in_view(ax, region)
    assert len(points) > 1
    return points


def covers(region, points):
    """Which points lie in a region. One inside two of its loops lies in a hole."""
    loops = [Path(loop).contains_points(points) for loop in region.to_polygons()]
    return np.sum(loops, 0) % 2 == 1
