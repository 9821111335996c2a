"""The decision boundary over the data: as it stands, and moving update by update."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Polygon
from PIL import Image

from torch_neuron import checks
from torch_neuron.layers import param_names
from torch_neuron.network import layers_of
from torch_neuron.neuron import Neuron
from torch_neuron.plots import style
from torch_neuron.plots.files import Gif
from torch_neuron.plots.scene import Scene, clip, weight_path
from torch_neuron.tensors import Array
from torch_neuron.training.run import Run

Names = Sequence[object] | None
Entries = list[tuple[Artist, object]]
MOST_LISTED = 9  # The weights that fit under the legend of a GIF.
NEAR = 3  # half-widths of the view; to take in a boundary farther off would squash the rows
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}
RING: dict[str, Any] = {"marker": "o", "ms": 20, "mfc": "none", "mec": "black", "mew": 2, "ls": ""}


def boundary(
    neuron: Neuron,
    inputs: Any,
    targets: Any,
    *,
    feature_names: Names = None,
    class_names: Names = None,
    from_origin: bool = False,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows, the boundary, the side on which the neuron is on, and the weight vector.

    The vector stands on the boundary, or with `from_origin` starts at 0 and has its true length.
    More than two inputs are shown in the plane that holds the weight vector. Several outputs are
    shown as the regions in which each is largest. `class_names` are (off, on), or one an output.
    """
    scene = Scene.of(neuron, inputs, targets, None, feature_names, class_names)
    ax = style.axes_or_new(ax)
    entries = _stage(ax, scene, from_origin, title) + _divide(ax, scene, 0, from_origin)
    style.legend(ax, entries, **BESIDE)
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
    shape = np.shape(inputs)
    weights = np.zeros(shape[1:] or 1) if found.weights is None else found.weights
    neuron, ax = Neuron.from_weights(weights, found.bias, "step"), style.axes_or_new(ax)
    names = class_names or ["the rest", f"class {found.label}"]
    scene = Scene.of(neuron, inputs, found.members, None, feature_names, names)
    title = {True: "separable", False: "not separable", None: "undecided"}[found.separable]
    entries = _stage(ax, scene, found.through_origin, title)
    if found.separable:
        entries += _divide(ax, scene, 0, False)
    elif found.off is not None and found.on is not None:
        for index, mixture in enumerate((found.off, found.on)):
            corners = scene.points[list(mixture.rows)]
            shared = np.array(mixture.shares, float) @ corners
            # A spoke from each row to the mixture, parted from the next by a gap.
            spokes = np.stack(np.broadcast_arrays(corners, shared, np.nan), 1).reshape(-1, 2)
            (line,) = ax.plot(*spokes.T, color="black", lw=1.5, ls=style.DASHES[index], zorder=3.5)
            entries.append((line, f"mixing {scene.class_names[index]}"))
        entries.append((ax.plot(*shared, "*", ms=20, mfc="w", mec="k", zorder=5)[0], "in both"))
    style.legend(ax, entries, **BESIDE)
    return ax


def boundary_strip(
    neuron: Neuron,
    inputs: Any,
    targets: Any,
    path: Any,
    *,
    rows: Sequence[int] | None = None,
    frames: int = 6,
    feature_names: Names = None,
    class_names: Names = None,
    from_origin: bool = False,
    axes: Sequence[Axes] | None = None,
) -> list[Axes]:
    """The moving boundary as panels side by side: up to `frames`, or one on each of `axes`.

    `path` is a `Run`, for a frame an epoch, or the weights (w1, w2, b) at the start and after each
    step. Then `rows[i]`, the row that step i + 1 met, is ringed. Steps that change nothing are
    left out. `neuron` gives the activation and the threshold; its own weights are not used.
    """
    steps = weight_path(neuron, path)
    scene = Scene.of(neuron, inputs, targets, steps, feature_names, class_names)
    chosen = _frames(path, steps, rows, len(scene.points), frames if axes is None else len(axes))
    lines = -(-len(chosen) // 6)
    panels = list(axes or style.canvas(-(-len(chosen) // lines), lines, (2.9, 3.3)))
    entries: dict[object, Artist] = {}
    for ax, (step, row, title) in zip(panels, chosen, strict=False):
        drawn = _stage(ax, scene, from_origin, title) + _divide(ax, scene, step, from_origin, row)
        entries |= {label: artist for artist, label in drawn}
        ax.label_outer()
    for ax in panels[len(chosen) :]:
        ax.set_axis_off()
    place = "outside lower center" if axes is None else "lower center"
    pairs = [(artist, label) for label, artist in entries.items()]
    style.legend(panels[0].figure, pairs, loc=place, ncols=2 * len(chosen), frameon=False)
    return panels


def boundary_gif(
    neuron: Neuron,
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
) -> Gif:
    """`boundary_strip` as a GIF of up to `frames`, each shown for `seconds`. `save` writes it."""
    steps = weight_path(neuron, path)
    scene = Scene.of(neuron, inputs, targets, steps, feature_names, class_names)
    chosen = _frames(path, steps, rows, len(scene.points), frames)
    wait = round(1000 * checks.number("seconds", seconds, least=0.02, below=100))
    (ax,) = style.canvas(size=(7.2, 4.8))
    figure: Any = ax.figure
    screen: Any = FigureCanvasAgg(figure)

    # The axes, the labels and the legend are drawn once; each frame adds only what moves.
    entries = _stage(ax, scene, from_origin, " ")
    dots = list(ax.lines)
    last = _divide(ax, scene, chosen[-1][0], from_origin, chosen[-1][1])
    style.legend(ax, entries + last, **BESIDE)

    def clear() -> None:
        for artist in [*ax.lines, *ax.patches, *ax.texts]:
            if artist not in dots:
                artist.remove()

    clear()
    for dot in dots:
        dot.set_animated(True)
    screen.draw()
    names = param_names(layers_of(neuron))
    empty, images = screen.copy_from_bbox(figure.bbox), []
    for step, row, title in chosen:
        screen.restore_region(empty)
        _divide(ax, scene, step, from_origin, row)
        ax.title.set_text(title)
        listing = _listing(names, steps[step].ravel())
        ax.text(1.06, 0, listing, transform=ax.transAxes, va="bottom", fontsize=12, linespacing=1.4)
        for artist in sorted([*ax.lines, *ax.patches, *ax.texts, ax.title], key=Artist.get_zorder):
            ax.draw_artist(artist)
        image = Image.fromarray(np.asarray(screen.buffer_rgba())).convert("RGB")
        images.append(image.quantize(64, Image.Quantize.MAXCOVERAGE))
        clear()
    buffer, waits = io.BytesIO(), [wait] * (len(images) - 1) + [4 * wait]
    images[0].save(buffer, "GIF", save_all=True, append_images=images[1:], duration=waits, loop=0)
    return Gif(buffer.getvalue(), len(images))


def _listing(names: dict[str, int], params: Array) -> str:
    """The weights of a frame, one on each line."""
    lines = [f"{name} = {round(params[i], 9) + 0.0:.4g}" for name, i in names.items()]
    return "\n".join(lines if len(lines) <= MOST_LISTED else [*lines[: MOST_LISTED - 1], "…"])


def _frames(
    path: Any, steps: Array, rows: Sequence[int] | None, count: int, most: int
) -> list[tuple[int, int | None, str]]:
    """The step, ringed row and title of each frame: the first, the last, and evenly between."""
    if rows is not None and (len(rows) != len(steps) - 1 or set(rows) - set(range(count))):
        raise ValueError(
            f"rows needs a number from 0 to {count - 1} for each of {len(steps) - 1} step(s)"
        )
    moved = np.append(0, 1 + np.flatnonzero(np.diff(steps, axis=0).any((1, 2))))
    most = min(checks.whole("frames", most, 1), len(moved))
    picks = np.linspace(len(moved) - 1, 0, most).round().astype(int)[::-1]
    frames = []
    for update, step in zip(picks, moved[picks], strict=True):
        title = f"update {update:,}" if update else "start"
        if isinstance(path, Run):
            title = f"epoch {path.history['epoch'][step]:,}"
        frames.append((int(step), rows[step - 1] if rows is not None and step else None, title))
    return frames


def _view(seen: Array, equal: bool, few: bool) -> tuple[Array, Array]:
    """The middle and the half-widths of a view that holds the points `seen`."""
    middle, span = (seen.max(0) + seen.min(0)) / 2, np.ptp(seen, axis=0)
    span = np.where(span > 0, span, span.max() or np.abs(middle).max() or 1)
    # A right angle looks like one only on equal scales, so keep them unless they flatten a column.
    half = np.full(2, span.max()) if equal or span.max() < 3 * span.min() else span
    return middle, half * (0.8 if few else 0.56)


def _missed(scene: Scene, middle: Array, half: Array) -> Array:
    """The nearest point of each boundary that the view misses and should be widened for.

    That is the last boundary if it is near, or every one if a lone point leaves nothing to squash.
    """
    lone = not np.ptp(scene.points[scene.shown], axis=0).any()
    lines = scene.lines[slice(None) if lone else slice(-1, None), 0]
    lines = lines[lines[:, :2].any(1) & (scene.lines.shape[1] == 1)]
    normal, side = lines[:, :2] * half, lines[:, :2] @ middle + lines[:, 2]
    length = np.hypot(*normal.T)
    away = side / length  # in half-widths
    wanted = (np.abs(side) > 0.9 * np.abs(normal).sum(1)) & (lone | (np.abs(away) < NEAR))
    return np.asarray((middle - half * normal * (away / length)[:, None])[wanted])


def _stage(ax: Axes, scene: Scene, from_origin: bool, title: str | None) -> Entries:
    """Square axes with the rows on them."""
    seen, few = scene.points[scene.shown], len(scene.shown) <= 8
    if from_origin:
        seen = np.vstack([seen, [0, 0], scene.lines[..., :2].reshape(-1, 2)])
    seen = np.vstack([seen, _missed(scene, *_view(seen, from_origin, few))])
    middle, half = _view(seen, from_origin, few)
    ax.set(xlim=middle[0] + half[0] * np.array([-1, 1]), box_aspect=1)
    ax.set(ylim=middle[1] + half[1] * np.array([-1, 1]))
    ax.locator_params(nbins=5)
    if not scene.lines[..., 1].any() and scene.axis_names[1] == "class":
        count = len(scene.class_names)
        ax.set(ylim=(-0.75, count - 0.25), yticks=range(count))
    style.name_axes(ax, scene.axis_names[0], scene.axis_names[1], title)

    entries: Entries = []
    size = 9 if len(scene.shown) <= 30 else 6 if len(scene.shown) <= 1000 else 3
    for index, name in enumerate(scene.class_names):
        x, y = scene.points[scene.shown[scene.classes[scene.shown] == index]].T
        look = style.look(index, linestyle="", mec="black", mew=size / 14)
        entries.append((ax.plot(x, y, ms=size, zorder=3, **look)[0], name))
    if len(scene.shown) < len(scene.points):
        entries.append(
            (Line2D([], [], ls=""), f"{len(scene.shown):,} of {len(scene.points):,} rows")
        )
    return entries


def _divide(
    ax: Axes, scene: Scene, step: int, from_origin: bool, row: int | None = None
) -> Entries:
    """Draw how the weights of one step divide the plane."""
    (left, right), (low, high), lines = ax.get_xlim(), ax.get_ylim(), scene.lines[step]
    box = np.array([[left, low], [right, low], [right, high], [left, high]])
    entries = (
        _one_output(ax, box, lines[0], from_origin) if len(lines) == 1 else _regions(ax, box, lines)
    )
    if row is not None:
        entries.append((ax.plot(*scene.points[row], zorder=4, **RING)[0], "row just met"))
    return entries


def _regions(ax: Axes, box: Array, lines: Array) -> Entries:
    if not np.ptp(lines, axis=0).any():
        _note(ax, "no boundary: all outputs are equal")
        return []
    for index, line in enumerate(lines):
        region = box
        for other in lines:
            region = clip(region, line - other)
        if len(region):
            tint = style.look(index)["color"], 0.15
            ax.add_patch(Polygon(region, facecolor=tint, edgecolor="black", lw=1.5, zorder=1))
    return [(Line2D([], [], color="black", lw=1.5), "largest output\nchanges")]


def _one_output(ax: Axes, box: Array, line: Array, from_origin: bool) -> Entries:
    w, on, entries = line[:2], clip(box, line), list[tuple[Artist, object]]()
    if len(on) and line.any():
        entries.append((ax.add_patch(Polygon(on, facecolor="0.88", lw=0, zorder=0)), "neuron on"))
    if not w.any():
        _note(ax, "no boundary: w = 0")
        return entries
    span = box[2] - box[0]
    side = (on @ w + line[2]) / (np.abs(w) @ span)
    ends = np.unique(on[side <= side.min(initial=0) + 1e-7], axis=0)
    if len(ends) >= 2:
        entries.append((ax.plot(*ends[[0, -1]].T, color="black", lw=2.2)[0], "boundary"))
    else:
        _note(ax, "the boundary is out of view")
    start, arrow = np.zeros(2), w
    if not from_origin:
        # On axes of unequal scale this is the weight vector of inputs rescaled as the axes are.
        start = ends.mean(0) if len(ends) >= 2 else box.mean(0)
        towards = w * span / np.abs(w * span).max()
        arrow = 0.2 * span * towards / np.linalg.norm(towards)
    look: dict[str, Any] = {"color": "black", "zorder": 5, "lw": 1.8, "shrinkA": 0, "shrinkB": 0}
    tail, tip = (start[0], start[1]), (start[0] + arrow[0], start[1] + arrow[1])
    ax.add_artist(FancyArrowPatch(tail, tip, arrowstyle="-|>", mutation_scale=20, **look))
    key = Line2D([], [], color="black", marker=r"$\rightarrow$", ms=18, ls="")
    equal = from_origin or np.isclose(span[0] / span[1], 1) or abs(w).min() < 1e-12 * abs(w).max()
    return [*entries, (key, "weight vector" if equal else "weight vector,\nscaled as the axes")]


def _note(ax: Axes, text: str) -> None:
    ax.text(0.5, 0.03, text, transform=ax.transAxes, ha="center", fontsize=11, zorder=6)
