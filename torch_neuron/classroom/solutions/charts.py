"""The small charts of the web page, as SVG: the error curve, and the boundary over two inputs."""

import html
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from contourpy import contour_generator
from matplotlib.ticker import MaxNLocator

from torch_neuron.classroom.digits import show
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.engines import reference
from torch_neuron.engines.batches import tensor
from torch_neuron.engines.contract import Job
from torch_neuron.plots.style import COLOURS
from torch_neuron.tensors import Array

LEFT, RIGHT, TOP, BOTTOM = 58, 330, 10, 230  # The edges of the plot, in pixels.
GRID = 81  # The points along each side at which the boundary is looked for.
MOST_POINTS = 300
SHAPES = (  # Of the rows of each class, as paths around (0, 0).
    "M-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0",
    "M-5.5 -5.5h11v11h-11z",
    "M0-7L7 6H-7z",
    "M0-8L7 0 0 8-7 0z",
)


class Frame(NamedTuple):
    """The ranges of a chart's axes."""

    x: tuple[float, float]
    y: tuple[float, float]

    def pixels(self, x: Array | float, y: Array | float) -> Array:
        across = np.interp(x, self.x, (LEFT, RIGHT))
        down = np.interp(y, self.y, (BOTTOM, TOP))
        return np.stack(np.broadcast_arrays(across, down), -1)

    def axes(self, x_name: str, y_name: str, whole_x: bool = False, whole_y: bool = False) -> str:
        parts = [f'<path class="axes" d="M{LEFT} {TOP}H{RIGHT}V{BOTTOM}H{LEFT}z"/>']
        for tick in _ticks(self.x, whole_x):
            across = self.pixels(tick, 0)[0]
            parts.append(f'<text x="{across:.0f}" y="{BOTTOM + 16}">{_tick(tick)}</text>')
        for tick in _ticks(self.y, whole_y):
            down = self.pixels(0, tick)[1] + 4
            parts.append(
                f'<text text-anchor="end" x="{LEFT - 5}" y="{down:.0f}">{_tick(tick)}</text>'
            )
        middle = (LEFT + RIGHT) // 2, (TOP + BOTTOM) // 2
        parts.append(f'<text x="{middle[0]}" y="{BOTTOM + 34}">{html.escape(x_name)}</text>')
        turned = f"translate(12 {middle[1]}) rotate(-90)"
        return "".join(parts) + f'<text transform="{turned}">{html.escape(y_name)}</text>'


def _ticks(ends: tuple[float, float], whole: bool) -> list[float]:
    ticks = MaxNLocator(5, integer=whole, steps=[1, 2, 5, 10]).tick_values(*ends)
    return [float(tick) for tick in ticks if ends[0] <= tick <= ends[1]]


def _tick(value: float) -> str:
    return f"{round(value, 12) + 0.0:g}".replace("-", "−")


def _path(points: Iterable[Array]) -> str:
    return "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points)


def _figure(description: str, content: str, caption: str) -> str:
    return (
        f'<figure><svg class="chart" role="img" aria-label="{description}" viewBox="0 0 345 270">'
        f"{content}</svg><figcaption>{html.escape(caption)}</figcaption></figure>"
    )


class Curve:
    """The error against the step, with a dot that marks one step."""

    def __init__(self, errors: dict[int, float], name: str, goal: float | None) -> None:
        self.errors = {step: error for step, error in sorted(errors.items()) if np.isfinite(error)}
        self.name = name
        self.goal = goal
        values = [*self.errors.values(), goal or 0.0, 0.0]
        low, high = min(values), max(values)
        room = 0.06 * (high - low) or 1.0
        last = max(self.errors, default=1)
        self.frame = Frame((1 - 0.04 * last, 1.04 * last), (low - room, high + room))

    def definition(self) -> str:
        """What all steps share. Each step's chart refers to it, which keeps the page small."""
        values = np.array(list(self.errors.values()))
        points = self.frame.pixels(np.array(list(self.errors)), values)
        are_counts = bool((values % 1 == 0).all())
        content = self.frame.axes("step", self.name, whole_x=True, whole_y=are_counts)
        if self.goal is not None:
            down = self.frame.pixels(0, self.goal)[1]
            content += f'<path class="goal" d="M{LEFT} {down:.1f}H{RIGHT}"/>'
        return f'<g id="curve">{content}<path class="line" d="{_path(points)}"/></g>'

    def at(self, step: int) -> str:
        content, caption = '<use href="#curve"/>', self.name
        if step in self.errors:
            x, y = self.frame.pixels(step, self.errors[step])
            content += f'<circle class="now" cx="{x:.1f}" cy="{y:.1f}" r="6"/>'
            caption = f"{self.name} = {show(self.errors[step], 4)}"
        if self.goal is not None:
            caption += f"; dotted: the goal of {show(self.goal)}"
        return _figure("The error curve", content, caption[0].upper() + caption[1:])


def has_boundary(exercise: Exercise) -> bool:
    """Whether the problem has two inputs and is not a regression, whose targets are no classes."""
    data, activation = exercise.job.data, exercise.job.last.activation
    is_regression = data.targets is not None and data.cutoff is None and np.isinf(activation.high)
    return exercise.layers[0].inputs == 2 and not is_regression


def _frame_around(points: Array) -> Frame:
    if not np.ptp(points, axis=0).any():  # A lone row has no scale, so the origin is taken in.
        points = np.vstack([points, -points])
    middle = (points.max(0) + points.min(0)) / 2
    half = 0.85 * np.ptp(points, axis=0)
    half = np.where(half > 0, half, half.max() or 1.0)
    low, high = middle - half, middle + half
    return Frame((low[0], high[0]), (low[1], high[1]))


def _classes_of_rows(job: Job) -> Array:
    data = job.data
    if data.targets is None:
        return np.zeros(data.rows, int)
    if data.classes:
        return data.targets[:, 0].astype(int)
    if job.last.outputs > 1:
        return np.asarray(data.targets.argmax(1))
    cutoff = (job.last.activation.off + 1) / 2 if data.cutoff is None else data.cutoff
    return (data.targets[:, 0] > cutoff).astype(int)


class Boundary:
    """The rows of a problem with two inputs, and the regions in which each output is on."""

    def __init__(self, exercise: Exercise) -> None:
        self.exercise = exercise
        job = exercise.job
        inputs = job.data.inputs[:MOST_POINTS]
        self.x = np.asarray(inputs.toarray() if job.data.sparse else inputs, float)
        self.classes = _classes_of_rows(job)[:MOST_POINTS]
        self.frame = _frame_around(self.x)
        across, up = np.linspace(*self.frame.x, GRID), np.linspace(*self.frame.y, GRID)
        self.across, self.up = np.meshgrid(across, up)

        # A bounded activation changes sides at z = 0, and a linear one halfway between the targets.
        self.boundary_z = 0.0
        if np.isinf(job.last.activation.high) and job.data.cutoff is not None:
            self.boundary_z = job.data.cutoff / job.last.gain

    def definition(self) -> str:
        """What all steps share: the axes and the rows."""
        columns = self.exercise.columns
        x_name = columns.heading(columns.by_name["x1"])
        y_name = columns.heading(columns.by_name["x2"])
        parts = [self.frame.axes(x_name, y_name)]
        for (x, y), label in zip(self.frame.pixels(*self.x.T), self.classes, strict=True):
            shape, colour = SHAPES[label % len(SHAPES)], COLOURS[label % len(COLOURS)]
            place = f"translate({x:.1f} {y:.1f})"
            parts.append(f'<path class="row" transform="{place}" d="{shape}" fill="{colour}"/>')
        return f'<g id="rows">{"".join(parts)}</g>'

    def at(self, params: Array, before: Array | None = None, rows: range = range(0)) -> str:
        """The regions under `params`, with the boundary from `before` dashed and `rows` ringed."""
        content = ""
        for label, score in self._scores(params).items():
            contours: Any = contour_generator(self.across, self.up, score, fill_type="OuterOffset")
            rings = []
            for points, starts in zip(*contours.filled(0, np.inf), strict=True):
                rings += np.split(points, starts[1:-1])
            colour = COLOURS[label % len(COLOURS)]
            content += f'<path class="region" fill="{colour}" d="{self._paths(rings)}"/>'
            content += f'<path class="boundary" d="{self._paths(contours.lines(0))}"/>'
        has_moved = False
        if before is not None and not np.array_equal(before, params):
            has_moved = True
            for score in self._scores(before).values():
                lines: Any = contour_generator(self.across, self.up, score).lines(0)
                content += f'<path class="boundary old" d="{self._paths(lines)}"/>'
        content += '<use href="#rows"/>'
        if rows:
            ringed = self.x[rows.start - 1 : rows.stop - 1]  # A step counts its rows from 1.
            for x, y in self.frame.pixels(*ringed.T):
                content += f'<circle class="ring" cx="{x:.1f}" cy="{y:.1f}" r="13"/>'

        is_one_output = self.exercise.job.last.outputs == 1
        caption = "Shaded: the output is on" if is_one_output else "Shaded by the largest output"
        if is_one_output and self.exercise.job.data.targets is not None:
            caption += ", as it should be at the squares"
        if has_moved:
            caption += ". Dashed: before this update"
        return _figure("The boundary", content, caption + ".")

    @torch.inference_mode()
    def _scores(self, params: Array) -> dict[int, Array]:
        """For each class, a value over the grid that is positive in its region."""
        job = self.exercise.job
        grid = tensor(job, np.stack([self.across.ravel(), self.up.ravel()], 1))
        signals = reference.forward(self.exercise.setup, tensor(job, params), grid)
        z = signals[-1].z.double().nan_to_num().numpy().reshape(GRID, GRID, -1)
        if job.last.outputs == 1:
            return {1: z[..., 0] - self.boundary_z}
        winners = np.unique(z.argmax(-1)).tolist()
        return {unit: z[..., unit] - np.delete(z, unit, -1).max(-1) for unit in winners}

    def _paths(self, lines: Iterable[Array]) -> str:
        return "".join(_path(_corners(self.frame.pixels(*line.T))) for line in lines)


def _corners(points: Array) -> Array:
    """A line without the points that lie straight between their neighbours."""
    steps = np.diff(points, axis=0)
    turns = steps[:-1, 0] * steps[1:, 1] - steps[:-1, 1] * steps[1:, 0]
    is_repeated = ~steps[:-1].any(1) | ~steps[1:].any(1)
    keep = np.concatenate([[True], (np.abs(turns) > 1e-6) | is_repeated, [True]])
    return points if len(points) < 3 else points[keep]
