"""Still pictures of a decision boundary over the rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from torch_neuron.network import Model
from torch_neuron.neuron import Neuron
from torch_neuron.plots import style
from torch_neuron.plots.drawing import draw_model, draw_rows, legend_beside
from torch_neuron.plots.scene import Names, Scene, make_scene
from torch_neuron.plots.style import Entries
from torch_neuron.plots.view import choose_view

VERDICTS = {True: "separable", False: "not separable", None: "undecided"}


def boundary(
    neuron: Model,
    inputs: Any,
    targets: Any,
    *,
    feature_names: Names = None,
    class_names: Names = None,
    from_origin: bool = False,
    hidden_lines: bool = False,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows, and the region in which a neuron or a network predicts each class.

    `class_names` are (off, on), or one for each output. With `hidden_lines`, each hidden unit's
    line is drawn too.

    A single neuron also gets its weight vector. That stands on the boundary, or with `from_origin`
    starts at 0 and has its true length. A single layer with more than two inputs is shown in the
    plane that holds its weights.
    """
    scene = make_scene(neuron, inputs, targets, feature_names, class_names)
    view = choose_view([scene], from_origin)
    ax = style.axes_or_new(ax)
    entries = draw_rows(ax, scene, view, title)
    entries += draw_model(ax, scene, view, from_origin, hidden_lines)
    legend_beside(ax, entries)
    return ax


def proof(
    found: Any,
    inputs: Any,
    *,
    feature_names: Names = None,
    class_names: Names = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw what `separability` returned for one class: its boundary, or two mixtures that meet."""
    if found.classes:
        raise ValueError("there is a proof for each class; draw one of `.classes.values()`")
    weights = found.weights
    if weights is None:
        weights = np.zeros(np.shape(inputs)[1:] or 1)
    neuron = Neuron.from_weights(weights, found.bias, "step", device="cpu")
    if class_names is None:
        class_names = ["the rest", f"class {found.label}"]
    scene = make_scene(neuron, inputs, found.members, feature_names, class_names)
    view = choose_view([scene], found.through_origin)

    ax = style.axes_or_new(ax)
    entries = draw_rows(ax, scene, view, VERDICTS[found.separable])
    if found.separable:
        entries += draw_model(ax, scene, view)
    elif found.off is not None and found.on is not None:
        entries += _draw_mixtures(ax, scene, [found.off, found.on])
    legend_beside(ax, entries)
    return ax


def _draw_mixtures(ax: Axes, scene: Scene, mixtures: list[Any]) -> Entries:
    """A spoke from each mixed row to the point that both classes' mixtures give."""
    entries: Entries = []
    for index, mixture in enumerate(mixtures):
        rows = scene.points[list(mixture.rows)]
        mixed = np.array(mixture.shares, float) @ rows
        gap = [np.nan, np.nan]  # Matplotlib lifts the pen here.
        spokes = np.concatenate([[row, mixed, gap] for row in rows])
        (line,) = ax.plot(*spokes.T, color="black", lw=1.5, ls=style.DASHES[index], zorder=3.5)
        entries.append((line, f"mixing {scene.class_names[index]}"))
    (star,) = ax.plot(*mixed, "*", ms=20, mfc="white", mec="black", zorder=5)
    return [*entries, (star, "in both")]
