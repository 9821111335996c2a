"""Draws the parts of a boundary's picture. Each function returns its entries for the legend."""

from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch, PathPatch
from matplotlib.path import Path

from torch_neuron.plots import style
from torch_neuron.plots.regions import class_regions, unit_lines
from torch_neuron.plots.scene import Scene
from torch_neuron.plots.style import Entries
from torch_neuron.plots.view import View
from torch_neuron.tensors import Array

ON_SHADE = "0.88"
TINT = 0.18  # The opacity of a class's colour in its region.
MOST_LISTED_CLASSES = 26
LEGEND_ROWS = 15
MOST_HIDDEN_LINES = 1000
MOST_NUMBERED_LINES = 8
NUMBER_GAP = 0.17  # Between the numbers of two lines, in half-widths of the view.
HIDDEN_STYLES = (  # The colour, dashes and label for each hidden layer. Later ones share the last.
    ("#7a2048", "--", "z = 0 in layer 1"),
    ("#00664a", ":", "z = 0 in layer 2"),
    ("#555555", "-.", "z = 0 in later layers"),
)
NOTE: dict[str, Any] = {"ha": "center", "fontsize": 11, "backgroundcolor": "white", "zorder": 2.5}
RING: dict[str, Any] = {"marker": "o", "ms": 20, "mfc": "none", "mec": "black", "mew": 2, "ls": ""}


def draw_rows(ax: Axes, scene: Scene, view: View, title: str | None) -> Entries:
    """Square axes with the rows on them."""
    (left, bottom), (right, top) = view.low, view.high
    ax.set(xlim=(left, right), ylim=(bottom, top), box_aspect=1)
    ax.locator_params(nbins=5)
    if scene.has_one_input:
        ax.set_yticks(range(len(scene.class_names)))
    style.name_axes(ax, scene.axis_names[0], scene.axis_names[1], title)

    points, classes = scene.points[scene.shown], scene.classes[scene.shown]
    size = _marker_size(ax, len(points))
    entries: Entries = []
    for index, name in enumerate(scene.class_names):
        x, y = points[classes == index].T
        look = style.look(index, linestyle="", ms=size, mec="black", mew=size / 14)
        (markers,) = ax.plot(x, y, zorder=3, **look)
        entries.append((markers, name))

    blank = Line2D([], [], ls="")
    if len(entries) > MOST_LISTED_CLASSES:
        entries = [(blank, f"{len(entries):,} classes")]
    if len(points) < len(scene.points):
        entries.append((blank, f"{len(points):,} of {len(scene.points):,} rows"))
    return entries


def draw_model(
    ax: Axes, scene: Scene, view: View, from_origin: bool = False, hidden_lines: bool = False
) -> Entries:
    """How the model divides the plane."""
    regions = class_regions(scene, view)
    if scene.layers[-1].out_features == 1:
        entries = _shade_on_side(ax, scene, regions)
    else:
        entries = _tint_regions(ax, regions)
    if len(regions) == 1:
        ax.text(0.5, 0.04, _why_no_boundary(scene), transform=ax.transAxes, **NOTE)
    if hidden_lines:
        entries += _draw_hidden_lines(ax, scene, view)

    if scene.line is not None and scene.line[0].any():
        foot = _middle_of_boundary(view, regions)
        entries += _draw_weight_vector(ax, view, scene.line[0], foot, from_origin)
    return entries


def ring_row(ax: Axes, scene: Scene, row: int | None) -> Entries:
    if row is None:
        return []
    (ring,) = ax.plot(*scene.points[row], zorder=4, **RING)
    return [(ring, "row just met")]


def legend_beside(ax: Axes, entries: Entries) -> None:
    columns = ceil(len(entries) / LEGEND_ROWS)
    place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
    style.legend(ax, entries, ncols=columns, columnspacing=0.5, frameon=False, **place)


def _marker_size(ax: Axes, rows: int) -> float:
    if rows <= 30:
        return 9
    is_small_panel = ax.bbox.height < 3 * ax.figure.dpi  # Under three inches, as in a strip.
    return 3.5 if is_small_panel or rows > 1000 else 6


def _shade_on_side(ax: Axes, scene: Scene, regions: dict[int, Path]) -> Entries:
    if 1 not in regions:
        return []
    ax.add_artist(PathPatch(regions[1], facecolor=ON_SHADE, edgecolor="black", lw=2.2, zorder=1))
    label = "neuron on" if len(scene.layers) == 1 else "output on"
    entries: Entries = [(Patch(facecolor=ON_SHADE), label)]
    if len(regions) > 1:
        entries.append((Line2D([], [], color="black", lw=2.2), "boundary"))
    return entries


def _tint_regions(ax: Axes, regions: dict[int, Path]) -> Entries:
    for index, region in regions.items():
        tint = (style.look(index)["color"], TINT)
        ax.add_artist(PathPatch(region, facecolor=tint, edgecolor="black", lw=1.5, zorder=1))
    if len(regions) == 1:
        return []
    return [(Line2D([], [], color="black", lw=1.5), "boundary")]


def _why_no_boundary(scene: Scene) -> str:
    layer, *others = scene.layers
    if others:
        return "no boundary in view"
    if not layer.weight.any():
        return "no boundary: w = 0"
    if layer.out_features > 1 and (layer.weight == layer.weight[0]).all():
        return "no boundary: the outputs have equal weights"
    return "the boundary is out of view"


def _draw_hidden_lines(ax: Axes, scene: Scene, view: View) -> Entries:
    units = sum(layer.out_features for layer in scene.layers[:-1])
    if units > MOST_HIDDEN_LINES:
        raise ValueError(
            f"this network has {units:,} hidden units, whose lines would cover the picture; "
            f"hidden_lines draws up to {MOST_HIDDEN_LINES:,}"
        )
    are_few = units <= MOST_NUMBERED_LINES
    layers = unit_lines(scene, view)
    taken: list[Array] = []
    entries: Entries = []
    for depth, lines in enumerate(layers):
        colour, dashes, label = HIDDEN_STYLES[min(depth, len(HIDDEN_STYLES) - 1)]
        look: dict[str, Any] = {"color": colour, "ls": dashes, "lw": 1.4 if are_few else 0.9}
        for number, line in enumerate(lines, 1):
            ax.add_artist(PathPatch(line, fill=False, zorder=2, **look))
            place = _place_for_number(view, line, taken) if are_few else None
            if place is not None:
                _write_number(ax, place, number, colour)
                taken.append(place)
        if len(layers) == 1:
            label = "hidden unit's z = 0"
        if depth < len(HIDDEN_STYLES):
            entries.append((Line2D([], [], **look), label))
    return entries


def _place_for_number(view: View, line: Path, taken: list[Array]) -> Array | None:
    """The highest point of a line that is clear of the frame and of the other lines' numbers."""
    clear_of_frame = View(view.middle, 0.88 * view.half)
    points = clear_of_frame.inside(np.asarray(line.vertices))
    for other in taken:
        distance = np.linalg.norm((points - other) / view.half, axis=1)
        points = points[distance > NUMBER_GAP]
    if len(points) == 0:
        return None
    return np.asarray(points[points[:, 1].argmax()])


def _write_number(ax: Axes, place: Array, number: int, colour: str) -> None:
    x, y = place
    circle = {"boxstyle": "circle,pad=0.15", "fc": "white", "ec": colour}
    ax.text(x, y, str(number), color=colour, ha="center", va="center", bbox=circle, zorder=3.5)


def _middle_of_boundary(view: View, regions: dict[int, Path]) -> Array:
    """The middle of a straight boundary, or that of the view if the boundary misses it."""
    if len(regions) == 1:
        return view.middle
    points = view.inside(np.asarray(regions[1].vertices))
    if len(points) == 0:
        return view.middle
    return np.asarray((points.min(0) + points.max(0)) / 2)


def _draw_weight_vector(ax: Axes, view: View, w: Array, foot: Array, from_origin: bool) -> Entries:
    label = "weight vector"
    if from_origin:
        tail, tip = np.zeros(2), w
    else:
        # On axes of unequal scale this is the weight vector of inputs rescaled as the axes are.
        rescaled = w * view.half
        direction = rescaled / np.hypot(*rescaled)
        tail, tip = foot, foot + 0.4 * view.half * direction
        has_equal_scales = np.isclose(view.half[0] / view.half[1], 1)
        is_along_an_axis = np.abs(w).min() < 1e-12 * np.abs(w).max()
        if not (has_equal_scales or is_along_an_axis):
            label = "weight vector,\nscaled as the axes"

    look: dict[str, Any] = {"color": "black", "lw": 1.8, "shrinkA": 0, "shrinkB": 0, "zorder": 5}
    ends = (tail[0], tail[1]), (tip[0], tip[1])
    arrow = FancyArrowPatch(*ends, arrowstyle="-|>", mutation_scale=20, **look)
    ax.add_artist(arrow)
    return [(Line2D([], [], color="black", marker=r"$\rightarrow$", ms=18, ls=""), label)]
