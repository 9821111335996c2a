"""How the error falls: against time, over two weights, and over lr and momentum."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from torch_neuron import checks
from torch_neuron.engines.choice import Engines
from torch_neuron.neuron import Neuron
from torch_neuron.plots import style
from torch_neuron.plots.scene import weight_path, weights_of
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array, as_array
from torch_neuron.training.history import named_metrics
from torch_neuron.training.problem import check_problem, make_job
from torch_neuron.training.run import Run

MOST_MARKERS = 30  # on one curve
LABEL_ROOM = 390  # points of type × characters that fit along a heat map, with gaps between
GRID = 61  # points along each side of an error surface
OUTLINE = [withStroke(linewidth=3, foreground="0.15")]  # a path must show on every shade of grey
HATCH: dict[str, Any] = {"fc": "white", "ec": "0.4", "hatch": "xx", "lw": 0, "zorder": -1}
NAMES = {"error": "worst |t − y|", "delta": "worst |δ|"}


def error_curve(
    curves: Any,
    column: str = "loss",
    *,
    x: Any = None,
    goal: float | None = None,
    log: bool = False,
    xlabel: str | None = None,
    ylabel: str | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Error against iteration, with a line at `goal`; `log` makes the error's axis logarithmic.

    A curve is a sequence of numbers, one an iteration, or a `Run`, whose history gives `column`
    against the epoch, and its validation figures too. Several curves are a dict by their labels.
    `x` says where a sequence's numbers lie, if not at 1, 2, 3, ….
    """
    named = curves if isinstance(curves, Mapping) else {None: curves}
    series: list[tuple[object, Array, Array]] = []
    for label, curve in named.items():
        if isinstance(curve, Run):
            history, names = curve.history, curve.history.dtype.names or ()
            values = history[checks.choice("column", column, names)]
            if f"val_{column}" in names:
                prefix = "" if label is None else f"{label}, "
                series.append((f"{prefix}training", history["epoch"], values))
                label, values = f"{prefix}validation", history[f"val_{column}"]
            at = history["epoch"]
            if goal is not None and f"val_{column}" not in names and _met(curve, column):
                # The history ends before the last update, and so short of the goal's line.
                at = np.append(at, curve.epochs + 1)
                values = np.append(values, getattr(curve.scores, column))
            series.append((label, at, values))
        elif (values := as_array("curve", curve)).ndim == 1:
            at = np.arange(1, len(values) + 1) if x is None else as_array("x", x)
            series.append((label, at, values))
        else:
            raise ValueError(f"a curve must be one number an iteration, not shape {values.shape}")

    ax = style.axes_or_new(ax)
    entries: list[tuple[Artist, object]] = []
    for index, (label, at, y) in enumerate(series):
        every = None if len(at) <= MOST_MARKERS else (len(at) * index // 40, len(at) // 8)
        width, size = (2, 5.5) if index else (2.8, 8.5)  # the first shows under one that equals it
        (line,) = ax.plot(at, y, lw=width, ms=size, markevery=every, **style.look(index))
        entries += [] if label is None else [(line, label)]
    if goal is not None:
        entries.append((ax.axhline(goal, color="black", lw=1.2, ls=":"), f"goal {goal:g}"))
    if log and any((y > 0).any() for *_, y in series):
        ax.set_yscale("log")
    runs = any(isinstance(curve, Run) for curve in named.values())
    defaults = ("epoch", NAMES.get(column, column)) if runs else ("iteration", "error")
    style.name_axes(ax, xlabel or defaults[0], ylabel or defaults[1], title)
    if x is None:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    if not log and all(y.dtype.kind in "iu" for *_, y in series):
        ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.grid(color="0.9")
    if entries:
        style.legend(ax, entries, loc="best")
    return ax


def _met(run: Run, column: str) -> bool:
    """Whether the run ended on weights that meet its goal, and that goal is on `column`."""
    goal, on, keep = run.settings.goal, run.settings.goal_on, run.settings.keep
    if goal is None or run.scores is None or (on, keep) != (column, "last"):
        return False
    return bool(getattr(run.scores, column) <= goal)


def error_surface(
    neuron: Neuron,
    inputs: Any,
    targets: Any,
    paths: Mapping[Any, Any],
    *,
    rule: str | None = None,
    margin: float = 0.0,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean loss over a neuron's two parameters, with the paths that training took on it.

    `neuron` is the untrained one, where every path starts; it has two weights, or a weight and a
    bias. `paths` gives, by label, a `Run` or the parameters after each step. The loss is that of
    `rule`, by default the first run's or else the activation's.
    """
    if rule is None and (run := next((p for p in paths.values() if isinstance(p, Run)), None)):
        rule, margin = run.settings.rule, run.settings.margin
    problem = check_problem(neuron, inputs, targets, Settings(rule=rule, margin=margin))
    if (count := sum(p.numel() for p in neuron.parameters())) != 2 or neuron.out_features != 1:
        raise ValueError(
            "an error surface needs one output with two weights, or a weight and a bias; "
            f"this neuron has {count} parameter(s)"
        )
    start = weights_of(neuron)[None]
    tracks = {k: np.vstack([start, weight_path(neuron, p)])[:, 0, :2] for k, p in paths.items()}
    seen = np.vstack([start[:, 0, :2], *tracks.values()])
    half = 0.7 * np.ptp(seen, axis=0).max() or 1.0
    u, v = ((seen.max(0) + seen.min(0)) / 2)[:, None] + np.linspace(-half, half, GRID)

    params = np.tile(start[0], (GRID * GRID, 1))
    params[:, :2] = np.stack(np.meshgrid(u, v), -1).reshape(-1, 2)
    engine = Engines(make_job(problem, start[0]), "manual", "torch").at(0)
    metrics = engine.measure(params[None], problem.data)
    loss = named_metrics(metrics, problem.data)["loss"].reshape(GRID, GRID)

    ax = style.axes_or_new(ax)
    # Levels that crowd towards the floor keep the valley visible, where paths spend their time.
    levels = loss.min() + (np.ptp(loss) or 1.0) * np.linspace(0, 1, 13) ** 2.5
    greys = [str(shade) for shade in np.linspace(1, 0.55, 12)]
    filled = ax.contourf(u, v, loss, levels, colors=greys)
    ax.contour(u, v, loss, levels[1:-1], colors="0.45", linewidths=0.5, linestyles="solid")
    ax.figure.colorbar(filled, ax=ax, format="%.2g").set_label("mean loss", fontsize=13)
    entries: list[tuple[Artist, object]] = []
    for index, (label, track) in enumerate(tracks.items()):
        every = None if len(track) <= MOST_MARKERS else 0.06
        look = style.look(index, mec="black", mew=0.4, zorder=3 - index / 100, path_effects=OUTLINE)
        entries.append((ax.plot(*track.T, lw=1.8, ms=5, markevery=every, **look)[0], label))
    entries.append((ax.plot(*start[0, 0, :2], "k*", ms=15, zorder=4)[0], "start"))
    ax.set_box_aspect(1)
    style.name_axes(ax, "w1", "w2" if neuron.bias is None else "b", title)
    style.legend(ax, entries, loc="best")
    return ax


def heat_map(
    lrs: Sequence[float] | Array,
    momenta: Sequence[float] | Array,
    values: Any,
    *,
    label: str = "loss",
    log: bool = False,
    missing: str = "diverged",
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """`values[i][j]`, the result at `lrs[i]` and `momenta[j]`, as a grid of cells.

    A NaN is hatched and called `missing`. With `log` the colours follow the logarithm.
    """
    grid = np.ma.masked_invalid(as_array("values", values).astype(float)).T
    if grid.shape != (len(momenta), len(lrs)) or not grid.size:
        raise ValueError(
            f"values has shape {grid.shape[::-1]}, but {len(lrs)} lr(s) and {len(momenta)} "
            f"momentum value(s) need ({len(lrs)}, {len(momenta)}), and at least one of each"
        )
    ax, known = style.axes_or_new(ax), grid.compressed()
    scale = LogNorm() if log and len(known) and known.min() > 0 else Normalize()
    # Viridis runs from dark to light, so it survives greyscale.
    image = ax.imshow(
        grid, "viridis", scale, aspect="auto", origin="lower", interpolation="nearest"
    )
    hatched = f"   (hatched: {missing})" if len(known) < grid.size else ""
    ax.add_artist(Rectangle((0, 0), 1, 1, transform=ax.transAxes, **HATCH))
    if len(known):
        bar = ax.figure.colorbar(image, ax=ax)
        bar.set_label(style.literal(label), fontsize=13, **style.LITERAL)
    if max(grid.shape) <= 10:
        texts = [f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.3g}" for value in known]
        longest = max(map(len, texts), default=1)
        up, across = (min(11, LABEL_ROOM / (cells * longest)) for cells in grid.shape)
        upright = across < min(7, up)  # too small to read across a narrow cell
        look: dict[str, Any] = {"fontsize": up if upright else across, "rotation": 90 * upright}
        for (j, i), text in zip(np.argwhere(~np.ma.getmaskarray(grid)), texts, strict=True):
            ink = "white" if scale(grid[j, i]) < 0.55 else "black"
            ax.text(i, j, text, ha="center", va="center", color=ink, **look)
        ax.set_xticks(np.arange(1, len(lrs)) - 0.5, minor=True)
        ax.set_yticks(np.arange(1, len(momenta)) - 0.5, minor=True)
        ax.tick_params(which="minor", length=0)
        ax.grid(which="minor", color="white", lw=1)
    for axis, ticks in ((ax.xaxis, lrs), (ax.yaxis, momenta)):
        at = range(0, len(ticks), -(-len(ticks) // 10))
        axis.set_ticks(at, [f"{ticks[i]:.3g}" for i in at])
    style.name_axes(ax, f"learning rate{hatched}", "momentum", title)
    return ax
