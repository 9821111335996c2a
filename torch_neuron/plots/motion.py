"""The boundary as it moves during training: as a strip of panels, or as a GIF."""

import io
from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from PIL import Image

from torch_neuron import checks
from torch_neuron.checks import counted
from torch_neuron.layers import param_names
from torch_neuron.network import Model, layers_of, neurons_of
from torch_neuron.plots import style
from torch_neuron.plots.drawing import draw_model, draw_rows, legend_beside, ring_row
from torch_neuron.plots.files import Gif
from torch_neuron.plots.paths import read_path
from torch_neuron.plots.scene import Names, Scene, make_scene
from torch_neuron.plots.style import Entries
from torch_neuron.plots.view import choose_view
from torch_neuron.tensors import Array

PANELS_A_ROW = 6
PANEL_SIZE = (2.9, 3.3)  # In inches, like the next two.
GIF_HEIGHT = 4.8
GIF_WIDTH = 5.3  # Without the legend.
MOST_LISTED_WEIGHTS = 12  # So many fit under the legend of a GIF.


class Frame(NamedTuple):
    scene: Scene
    params: Array
    row: int | None  # The row that was just met.
    title: str


def boundary_strip(
    neuron: Model,
    inputs: Any,
    targets: Any,
    path: Any,
    *,
    rows: Sequence[int] | None = None,
    frames: int = 6,
    feature_names: Names = None,
    class_names: Names = None,
    from_origin: bool = False,
    hidden_lines: bool = False,
    axes: Sequence[Axes] | None = None,
) -> list[Axes]:
    """The moving boundary as panels side by side: up to `frames`, or one on each of `axes`.

    `path` is a `Run`, for a frame an epoch. Or it lists the weights (w1, w2, b) at the start and
    after each step, or copies of the model. Then `rows[i]`, the row that step i + 1 met, is ringed.
    Steps that change nothing are left out. `neuron` gives the layers; its own weights are not used.
    """
    most = frames if axes is None else len(axes)
    chosen = _choose_frames(neuron, inputs, targets, path, rows, most, feature_names, class_names)
    view = choose_view([frame.scene for frame in chosen], from_origin)
    if axes is None:
        down = ceil(len(chosen) / PANELS_A_ROW)
        panels = style.canvas(ceil(len(chosen) / down), down, PANEL_SIZE)
    else:
        panels = list(axes)

    entries: Entries = []
    for ax, frame in zip(panels, chosen, strict=False):
        entries += draw_rows(ax, frame.scene, view, frame.title)
        entries += draw_model(ax, frame.scene, view, from_origin, hidden_lines)
        entries += ring_row(ax, frame.scene, frame.row)
        ax.label_outer(remove_inner_ticks=True)
    for ax in panels[len(chosen) :]:
        ax.set_axis_off()

    figure = panels[0].figure
    # Only a constrained layout can make room for a legend under the panels.
    place = "outside lower center" if figure.get_constrained_layout() else "lower center"
    columns = 2 * min(len(chosen), PANELS_A_ROW)
    style.legend(figure, _each_once(entries), loc=place, ncols=columns, frameon=False)
    return panels


def boundary_gif(
    neuron: Model,
    inputs: Any,
    targets: Any,
    path: Any,
    *,
    rows: Sequence[int] | None = None,
    frames: int = 60,
    seconds: float = 0.6,
    feature_names: Names = None,
    class_names: Names = None,
    from_origin: bool = False,
    hidden_lines: bool = False,
) -> Gif:
    """`boundary_strip` as a GIF of up to `frames`, each shown for `seconds`. `save` writes it."""
    seconds = checks.number("seconds", seconds, least=0.02, below=100)
    chosen = _choose_frames(neuron, inputs, targets, path, rows, frames, feature_names, class_names)
    view = choose_view([frame.scene for frame in chosen], from_origin)
    (ax,) = style.canvas(size=(GIF_WIDTH, GIF_HEIGHT))
    entries = draw_rows(ax, chosen[0].scene, view, chosen[0].title)
    markers = list(ax.lines)

    # Every frame is drawn onto the same axes, and then shown one at a time.
    artists_of_frames = []
    for frame in chosen:
        earlier = set(ax.get_children())
        entries += draw_model(ax, frame.scene, view, from_origin, hidden_lines)
        entries += ring_row(ax, frame.scene, frame.row)
        _list_weights(ax, frame)
        artists = [artist for artist in ax.get_children() if artist not in earlier]
        artists_of_frames.append([*artists, *markers])
    legend_beside(ax, _each_once(entries))

    images = _photograph(ax, artists_of_frames, [frame.title for frame in chosen])
    milliseconds = [round(1000 * seconds)] * len(images)
    milliseconds[-1] *= 4  # The result stays a while before the GIF starts again.
    buffer = io.BytesIO()
    first, *rest = images
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)
    return Gif(buffer.getvalue(), len(images))


def _choose_frames(
    model: Model,
    inputs: Any,
    targets: Any,
    path: Any,
    rows: Sequence[int] | None,
    most: int,
    feature_names: Names,
    class_names: Names,
) -> list[Frame]:
    """Up to `most` frames of the path: the first, the last, and evenly between them."""
    most = checks.whole("frames", most, 1)
    count = neurons_of(model)[0].in_features
    if count > 2:
        raise ValueError(f"a moving boundary needs 1 or 2 inputs, not {count}")
    scene = make_scene(model, inputs, targets, feature_names, class_names)
    params, epochs = read_path(model, path)
    if rows is not None:
        _check_rows(rows, len(params) - 1, len(scene.points))

    has_changed = (params[1:] != params[:-1]).any(1)
    steps = np.flatnonzero([True, *has_changed])
    # Counting down makes a single frame the last one.
    updates = np.linspace(len(steps) - 1, 0, min(most, len(steps))).round().astype(int)
    frames = []
    for update in reversed(updates):
        step = steps[update]
        unit, number = ("update", update) if epochs is None else ("epoch", epochs[step])
        title = f"{unit} {number:,}" if number else "start"
        row = None if rows is None or step == 0 else rows[step - 1]
        frames.append(Frame(scene.with_params(params[step]), params[step], row, title))
    return frames


def _check_rows(rows: Sequence[int], steps: int, count: int) -> None:
    if len(rows) != steps or not set(rows) <= set(range(count)):
        raise ValueError(
            f"rows needs a number from 0 to {count - 1} for each of {counted(steps, 'step')}"
        )


def _each_once(entries: Entries) -> Entries:
    """The entries of all frames, with each label only once."""
    artists = {label: artist for artist, label in entries}
    return [(artist, label) for label, artist in artists.items()]


def _list_weights(ax: Axes, frame: Frame) -> None:
    """Write the frame's weights under the legend, if they are few."""
    model = frame.scene.model
    if sum(parameter.numel() for parameter in model.parameters()) > MOST_LISTED_WEIGHTS:
        return
    lines = []
    for name, place in param_names(layers_of(model)).items():
        value = round(float(frame.params[place]), 9)  # What is 0 on paper is written as 0.
        lines.append(f"{name} = {value:z.4g}")
    ax.text(1.06, 0, "\n".join(lines), transform=ax.transAxes, va="bottom", fontsize=10)


def _photograph(ax: Axes, frames: list[list[Artist]], titles: list[str]) -> list[Image.Image]:
    """An image of each frame. The axes and the legend are slow to draw, so that is done once."""
    figure: Any = ax.figure
    screen: Any = FigureCanvasAgg(figure)
    beside = [ax.get_legend(), *(artist for artist in frames[-1] if isinstance(artist, Text))]
    widest = max(artist.get_window_extent().width for artist in beside if artist is not None)
    figure.set_figwidth(GIF_WIDTH + widest / figure.dpi)
    for artists in frames:
        for artist in artists:
            artist.set(animated=True, in_layout=False)  # `screen.draw` now leaves it out.
    figure.get_layout_engine().execute(figure)
    # The layout has now made room for a title, and must stay so while the title is taken out.
    figure.set_layout_engine("none")
    ax.title.set_text("")
    screen.draw()
    background = screen.copy_from_bbox(figure.bbox)

    images = []
    for artists, title in zip(frames, titles, strict=True):
        screen.restore_region(background)
        ax.title.set_text(title)
        for artist in sorted([*artists, *ax.spines.values(), ax.title], key=Artist.get_zorder):
            ax.draw_artist(artist)
        image = Image.fromarray(np.asarray(screen.buffer_rgba())).convert("RGB")
        images.append(image.quantize(128, Image.Quantize.MAXCOVERAGE))
    return images
