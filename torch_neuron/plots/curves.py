"""The error against the iteration or the epoch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from torch_neuron import checks
from torch_neuron.plots import style
from torch_neuron.plots.style import Entries
from torch_neuron.tensors import Array, as_array
from torch_neuron.training.run import Run

COLUMN_LABELS = {"error": "worst |t − y|", "delta": "worst |δ|"}


class Series(NamedTuple):
    label: object  # None keeps it out of the legend.
    x: Array
    y: Array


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
    by_label = curves if isinstance(curves, Mapping) else {None: curves}
    all_series = []
    for label, curve in by_label.items():
        if isinstance(curve, Run):
            all_series += _series_of_run(label, curve, column, has_goal=goal is not None)
        else:
            all_series.append(_series_of_numbers(label, curve, x))

    ax = style.axes_or_new(ax)
    entries: Entries = []
    for index, series in enumerate(all_series):
        line = _draw(ax, series, index)
        if series.label is not None:
            entries.append((line, series.label))
    if goal is not None:
        entries.append((ax.axhline(goal, color="black", lw=1.2, ls=":"), f"goal {goal:g}"))

    if any(isinstance(curve, Run) for curve in by_label.values()):
        style.name_axes(ax, xlabel or "epoch", ylabel or COLUMN_LABELS.get(column, column), title)
    else:
        style.name_axes(ax, xlabel or "iteration", ylabel or "error", title)
    if log and any((series.y > 0).any() for series in all_series):
        ax.set_yscale("log")
    if x is None:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    are_counts = all(np.issubdtype(series.y.dtype, np.integer) for series in all_series)
    if are_counts and not log:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.grid(color="0.9")
    if entries:
        style.legend(ax, entries, loc="best")
    return ax


def _series_of_run(label: object, run: Run, column: str, has_goal: bool) -> list[Series]:
    columns = run.history.dtype.names or ()
    epochs = run.history["epoch"]
    values = run.history[checks.choice("column", column, columns)]
    if f"val_{column}" in columns:
        prefix = "" if label is None else f"{label}, "
        return [
            Series(f"{prefix}training", epochs, values),
            Series(f"{prefix}validation", epochs, run.history[f"val_{column}"]),
        ]
    if has_goal and _has_met_goal(run, column):
        # The history ends before the last update, and so short of the goal's line.
        epochs = np.append(epochs, run.epochs + 1)
        values = np.append(values, getattr(run.scores, column))
    return [Series(label, epochs, values)]


def _has_met_goal(run: Run, column: str) -> bool:
    """Whether the run ended on weights that meet its goal, and that goal is on `column`."""
    settings = run.settings
    if settings.goal is None or run.scores is None:
        return False
    if settings.goal_on != column or settings.keep != "last":
        return False
    return bool(getattr(run.scores, column) <= settings.goal)


def _series_of_numbers(label: object, curve: Any, x: Any) -> Series:
    values = as_array("curve", curve)
    if values.ndim != 1:
        raise ValueError(f"a curve must be one number an iteration, not shape {values.shape}")
    places = np.arange(1, len(values) + 1) if x is None else as_array("x", x)
    if places.shape != values.shape:
        raise ValueError(f"x has shape {places.shape}, but a curve has shape {values.shape}")
    return Series(label, places, values)


def _draw(ax: Axes, series: Series, index: int) -> Line2D:
    look = style.look(index, lw=2, ms=5.5)
    if index == 0:  # The first is thicker, so that it shows under another that equals it.
        look |= {"lw": 2.8, "ms": 8.5}
    count = len(series.x)
    if count > style.MOST_MARKERS:
        # Eight markers are enough, and each series starts its own a little later.
        look["markevery"] = (count * index // 40, count // 8)
    (line,) = ax.plot(series.x, series.y, **look)
    return line
