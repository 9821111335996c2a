"""The loss over two of a model's parameters, with the paths that training took on it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from torch_neuron.checks import counted
from torch_neuron.engines.choice import Engines
from torch_neuron.layers import learnable, param_names
from torch_neuron.network import Model, layers_of, params_of
from torch_neuron.plots import style
from torch_neuron.plots.paths import read_path
from torch_neuron.plots.style import Entries
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array
from torch_neuron.training.history import named_metrics
from torch_neuron.training.problem import Problem, check_problem, make_job
from torch_neuron.training.run import Run

GRID = 61  # The points along each side of the surface.
SHADES = 12
OUTLINE = [withStroke(linewidth=3, foreground="0.15")]  # A path must show on every shade of grey.


def error_surface(
    neuron: Model,
    inputs: Any,
    targets: Any,
    paths: Any,
    *,
    rule: str | None = None,
    margin: float = 0.0,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean loss over two parameters, with the paths that training took on it.

    `neuron` is the untrained neuron or network, where every path starts. It has two parameters, or
    all but two are frozen. A path is a `Run` or the parameters after each step, and several are a
    dict by their labels. The loss is that of `rule`, by default the first run's or else the
    activation's.
    """
    if not isinstance(paths, Mapping):
        paths = {"training": paths}
    runs = [path for path in paths.values() if isinstance(path, Run)]
    if rule is None and runs:
        rule, margin = runs[0].settings.rule, runs[0].settings.margin
    problem = check_problem(neuron, inputs, targets, Settings(rule=rule, margin=margin))
    free = _two_parameters(neuron)
    places = list(free.values())

    start = params_of(neuron)[places]
    tracks = {}
    for label, path in paths.items():
        steps = read_path(neuron, path).params[:, places]
        tracks[label] = np.vstack([start, steps])
    across, up = _square_around(np.vstack([start, *tracks.values()]))
    loss = _losses(problem, places, across, up)

    ax = style.axes_or_new(ax)
    _draw_contours(ax, across, up, loss)
    entries: Entries = []
    for index, (label, track) in enumerate(tracks.items()):
        look = style.look(index, lw=1.8, ms=5, mec="black", mew=0.4, path_effects=OUTLINE)
        if len(track) > style.MOST_MARKERS:
            look["markevery"] = 0.06  # As a share of the picture's diagonal.
        (line,) = ax.plot(*track.T, zorder=3 - index / 100, **look)
        entries.append((line, label))
    (star,) = ax.plot(*start, "k*", ms=15, zorder=4)
    ax.set_box_aspect(1)
    across_name, up_name = free
    style.name_axes(ax, across_name, up_name, title)
    style.legend(ax, [*entries, (star, "start")], loc="best")
    return ax


def _two_parameters(model: Model) -> dict[str, int]:
    """The names of the surface's two parameters, with their places in the flat vector."""
    layers = layers_of(model)
    places = param_names(layers)
    if len(places) == 2:
        return places
    learns = learnable(layers)
    free = {name: place for name, place in places.items() if learns[place]}
    if len(free) != 2:
        raise ValueError(
            f"an error surface has an axis for each of two parameters, but this model has "
            f"{counted(len(free), 'parameter')} that learn; requires_grad_(False) freezes others"
        )
    return free


def _square_around(points: Array) -> tuple[Array, Array]:
    """The values along the two sides of a square grid that holds `points`."""
    middle = (points.max(0) + points.min(0)) / 2
    half = 0.7 * np.ptp(points, axis=0).max() or 1.0
    offsets = np.linspace(-half, half, GRID)
    return middle[0] + offsets, middle[1] + offsets


def _losses(problem: Problem, places: list[int], across: Array, up: Array) -> Array:
    """The loss at each point of the grid, as (up, across)."""
    start = params_of(problem.model)[None]
    engine = Engines(make_job(problem, start), "manual", "torch").at(0)
    params = np.repeat(start, len(across), axis=0)
    params[:, places[0]] = across
    rows = []
    for value in up:
        params[:, places[1]] = value
        metrics = engine.measure(params[None], problem.data)[0]
        rows.append(named_metrics(metrics, problem.data)["loss"])
    return np.array(rows)


def _draw_contours(ax: Axes, across: Array, up: Array, loss: Array) -> None:
    # Levels that crowd towards the floor keep the valley visible, where paths spend their time.
    shares = np.linspace(0, 1, SHADES + 1) ** 2.5
    levels = loss.min() + (np.ptp(loss) or 1.0) * shares
    greys = [str(shade) for shade in np.linspace(1, 0.55, SHADES)]
    filled = ax.contourf(across, up, loss, levels, colors=greys)
    ax.contour(across, up, loss, levels[1:-1], colors="0.45", linewidths=0.5, linestyles="solid")
    bar = ax.figure.colorbar(filled, ax=ax, format="%.2g")
    bar.set_label("mean loss", fontsize=13)
