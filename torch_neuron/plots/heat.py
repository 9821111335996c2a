"""A result over learning rate and momentum, as a grid of coloured cells."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Rectangle

from torch_neuron.checks import counted
from torch_neuron.plots import style
from torch_neuron.tensors import Array, as_array

MOST_LABELS = 10  # Along one side, of ticks and of cells with their values written in.
LABEL_ROOM = 390  # The size of type times the characters that fit along a side, with gaps between.
LARGEST_TYPE, SMALLEST_TYPE = 11, 7
HATCH: dict[str, Any] = {"fc": "white", "ec": "0.4", "hatch": "xx", "lw": 0, "zorder": -1}


def heat_map(
    lrs: Sequence[float] | Array,
    momenta: Sequence[float] | Array,
    values: Any,
    *,
    label: str = "",
    log: bool = False,
    missing: str = "diverged",
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """`values[i][j]`, the result at `lrs[i]` and `momenta[j]`, as a grid of cells.

    `label` says what the values are. A NaN is hatched and called `missing`. With `log` the
    colours follow the logarithm.
    """
    values = as_array("values", values).astype(float)
    if values.shape != (len(lrs), len(momenta)) or values.size == 0:
        raise ValueError(
            f"values has shape {values.shape}, but {counted(len(lrs), 'lr')} and "
            f"{counted(len(momenta), 'momentum value')} need ({len(lrs)}, {len(momenta)}), "
            "and at least one of each"
        )
    known = values[np.isfinite(values)]
    can_take_log = len(known) > 0 and known.min() > 0
    scale = LogNorm() if log and can_take_log else Normalize()

    ax = style.axes_or_new(ax)
    # Viridis runs from dark to light, so it survives greyscale.
    cells = np.ma.masked_invalid(values.T)
    image = ax.imshow(
        cells, "viridis", scale, aspect="auto", interpolation="nearest", origin="lower"
    )
    # The hatching lies behind all the cells, and shows through those that have no value.
    ax.add_artist(Rectangle((0, 0), 1, 1, transform=ax.transAxes, **HATCH))
    if len(known):
        bar = ax.figure.colorbar(image, ax=ax)
        bar.set_label(style.literal(label), fontsize=13, **style.LITERAL)
    if max(values.shape) <= MOST_LABELS:
        _write_values(ax, values, scale)
        _part_cells(ax, len(lrs), len(momenta))

    _label_ticks(ax.xaxis, lrs)
    _label_ticks(ax.yaxis, momenta)
    note = f"   (hatched: {missing})" if len(known) < values.size else ""
    style.name_axes(ax, f"learning rate{note}", "momentum", title)
    return ax


def _write_values(ax: Axes, values: Array, scale: Normalize) -> None:
    texts = {(i, j): _short(values[i, j]) for i, j in np.argwhere(np.isfinite(values))}
    longest = max(map(len, texts.values()), default=1)
    columns, rows = values.shape
    size_across = min(LARGEST_TYPE, LABEL_ROOM / (columns * longest))
    size_upright = min(LARGEST_TYPE, LABEL_ROOM / (rows * longest))
    look: dict[str, Any] = {"fontsize": size_across}
    if size_across < min(SMALLEST_TYPE, size_upright):
        look = {"fontsize": size_upright, "rotation": 90}

    for (i, j), text in texts.items():
        is_dark = scale(values[i, j]) < 0.55
        ax.text(i, j, text, ha="center", va="center", color="white" if is_dark else "black", **look)


def _short(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.3g}"


def _part_cells(ax: Axes, columns: int, rows: int) -> None:
    """Draw white lines between the cells."""
    ax.set_xticks(np.arange(1, columns) - 0.5, minor=True)
    ax.set_yticks(np.arange(1, rows) - 0.5, minor=True)
    ax.tick_params(which="minor", length=0)
    ax.grid(which="minor", color="white", lw=1)


def _label_ticks(axis: Axis, values: Sequence[float] | Array) -> None:
    places = range(0, len(values), ceil(len(values) / MOST_LABELS))
    axis.set_ticks(places, [f"{values[i]:.3g}" for i in places])
