"""The diagram of a neuron or a network with its numbers on it, for Matplotlib or as SVG.

`lay_out` turns the texts into shapes, whose unit is the pixel and whose y runs down the page.
"""

import html
import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Polygon
from matplotlib.patheffects import withStroke

from torch_neuron.plots import style

INK, GREY, NEW, FILL = "#111111", "#777777", style.COLOURS[0], "#f2f5f9"
INPUT_RADIUS, RADIUS = 36, 50
SIZE = 14  # Of the type.
PIXELS_AN_INCH = 72
LABEL_LENGTH = 90
SHARES = (0.5, 0.25, 0.75, 0.35, 0.65)  # Where a label may stand along its arrow, the best first.
Point = tuple[float, float]
Arrow = tuple[Point, Point]


class Weight(NamedTuple):
    text: str
    new: str = ""  # Its value after the update.


class Unit(NamedTuple):
    """A circle of the diagram. An input has only the lines inside it."""

    inside: Sequence[str]
    weights: Sequence[Weight] = ()  # One from each unit of the layer before.
    bias: Weight | None = None
    below: str = ""
    beside: Sequence[str] = ()  # On the arrow that leaves an output.


class LayerOfUnits(NamedTuple):
    title: str
    units: Sequence[Unit]


class Label(NamedTuple):
    at: Point
    text: str
    colour: str = INK
    angle: float = 0.0  # Clockwise, in degrees.


class Drawing(NamedTuple):
    width: float
    height: float
    circles: list[tuple[Point, float]]
    arrows: list[Arrow]
    labels: list[Label]


def lay_out(layers: Sequence[LayerOfUnits]) -> Drawing:
    """The shapes of a diagram whose first layer holds the inputs."""
    has_bias = any(unit.bias for layer in layers for unit in layer.units)
    spacing = 190 if has_bias else 160  # Between the centres of two units of a layer.
    is_one_neuron = len(layers) == 2 and len(layers[1].units) == 1
    if is_one_neuron:
        spacing = 120
    tallest = spacing * max(len(layer.units) for layer in layers)
    height = 40 + max(tallest, 230 if has_bias else 160)
    drawing = Drawing(0, height, [], [], [])

    x = INPUT_RADIUS + 10.0
    sources: list[Point] = []
    source_radius = 0
    for number, layer in enumerate(layers):
        count = len(layer.units)
        radius = INPUT_RADIUS
        if number > 0:
            radius = RADIUS
            x += 250 if count == 1 else 340
        middle = (height + 40) / 2 + (10 if has_bias else 0)
        centres = [(x, middle + (i - (count - 1) / 2) * spacing) for i in range(count)]
        drawing.labels.append(Label((x, 14), layer.title, GREY))
        arrows: list[Arrow] = []
        weights: list[Weight] = []
        for centre, unit in zip(centres, layer.units, strict=True):
            _add_unit(drawing, centre, radius, unit)
            weights += unit.weights
            for source in sources:
                start = _towards(source, centre, source_radius)
                arrows.append((start, _towards(centre, source, radius)))
        _add_arrows(drawing, arrows, weights)
        sources, source_radius = centres, radius
    return drawing._replace(width=x + RADIUS + 110)


def _towards(start: Point, end: Point, distance: float) -> Point:
    share = distance / math.dist(start, end)
    return start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])


def _add_unit(drawing: Drawing, centre: Point, radius: float, unit: Unit) -> None:
    x, y = centre
    drawing.circles.append((centre, radius))
    for line, text in enumerate(unit.inside):
        drawing.labels.append(Label((x, y + 19 * (line - (len(unit.inside) - 1) / 2)), text))
    if unit.below:
        drawing.labels.append(Label((x, y + radius + 13), unit.below, NEW))
    if unit.bias:
        drawing.arrows.append(((x, y - radius - 20), (x, y - radius)))
        top = y - radius - (46 if unit.bias.new else 30)
        drawing.labels.append(Label((x, top), unit.bias.text))
        drawing.labels.append(Label((x, top + 16), unit.bias.new, NEW))
    if unit.beside:
        drawing.arrows.append(((x + radius, y), (x + radius + 104, y)))
        for offset, text in zip((-13, 14), unit.beside, strict=False):
            drawing.labels.append(Label((x + radius + 52, y + offset), text))


def _add_arrows(drawing: Drawing, arrows: list[Arrow], weights: list[Weight]) -> None:
    """The arrows into one layer, each with its weight above it and its new weight below."""
    drawing.arrows.extend(arrows)
    if not any(weight.text for weight in weights):
        return
    shares = _places_of_labels(tuple(arrows))
    for (start, end), weight, share in zip(arrows, weights, shares, strict=True):
        x, y = _towards(start, end, share * math.dist(start, end))
        angle = math.atan2(end[1] - start[1], end[0] - start[0])
        for offset, text, colour in ((-10, weight.text, INK), (11, weight.new, NEW)):
            at = x - offset * math.sin(angle), y + offset * math.cos(angle)
            drawing.labels.append(Label(at, text, colour, math.degrees(angle)))


@lru_cache(maxsize=32)
def _places_of_labels(arrows: tuple[Arrow, ...]) -> list[float]:
    """How far along its arrow each label stands. Each in turn takes the clearest place left."""
    shares: list[float] = []
    taken: list[Point] = []
    for arrow in arrows:
        others = [other for other in arrows if other != arrow]
        crossing = [point for other in others for point in _along(other, 0.5, math.dist(*other))]
        shares.append(max(SHARES, key=partial(_room, arrow, crossing, taken)))
        taken += _along(arrow, shares[-1], LABEL_LENGTH)
    return shares


def _along(arrow: Arrow, share: float, length: float) -> list[Point]:
    """Points on a piece of an arrow, whose middle lies at `share` of the way."""
    first = share * math.dist(*arrow) - length / 2
    return [_towards(*arrow, first + distance) for distance in range(0, int(length) + 1, 15)]


def _room(arrow: Arrow, crossing: list[Point], taken: list[Point], share: float) -> float:
    """How clear a label would stand of other labels above all, and then of other arrows."""
    own = np.array(_along(arrow, share, LABEL_LENGTH))

    def distance_to(points: list[Point]) -> float:
        gaps = own[:, None] - np.reshape(points, (-1, 2))
        return float(np.hypot(*gaps.T).min(initial=np.inf))

    return 3 * min(distance_to(taken), 40) + min(distance_to(crossing), 22)


def _arrow_head(start: Point, end: Point) -> list[Point]:
    base = _towards(end, start, 10)
    across = 0.4 * (end[1] - base[1]), 0.4 * (base[0] - end[0])
    left = base[0] + across[0], base[1] + across[1]
    right = base[0] - across[0], base[1] - across[1]
    return [end, left, right]


def draw(drawing: Drawing, title: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw on `ax`, or else on a new figure of the diagram's own size."""
    if ax is None:
        inches = drawing.width / PIXELS_AN_INCH, drawing.height / PIXELS_AN_INCH + 0.4
        (ax,) = style.canvas(size=inches)
    ax.set(xlim=(0, drawing.width), ylim=(drawing.height, 0), aspect="equal")
    ax.set_axis_off()
    if title is not None:
        ax.set_title(style.literal(title), fontsize=15, **style.LITERAL)
    for centre, radius in drawing.circles:
        ax.add_patch(Circle(centre, radius, fc=FILL, ec=INK, lw=1.5))
    for start, end in drawing.arrows:
        ax.plot(*zip(start, end, strict=True), color=GREY, lw=1.2, zorder=0)
        ax.add_patch(Polygon(_arrow_head(start, end), color=GREY, lw=0))

    # The type shrinks with the diagram, so that it fits on axes of any size.
    figure_width, figure_height = ax.figure.figure.get_size_inches() * PIXELS_AN_INCH
    room = ax.get_position(original=True)
    scale = min(
        room.width * figure_width / drawing.width, room.height * figure_height / drawing.height
    )
    halo = [withStroke(linewidth=3, foreground="white")]
    for at, text, colour, angle in drawing.labels:
        look = {"fontsize": SIZE * scale, "rotation": -angle, "path_effects": halo} | style.LITERAL
        ax.text(*at, style.literal(text), color=colour, ha="center", va="center", **look)
    return ax


def as_svg(drawing: Drawing, description: str) -> str:
    """The diagram as an element for a web page. It keeps a size at which it can be read."""
    width, height = round(drawing.width), round(drawing.height)
    parts = [
        f'<svg class="diagram" role="img" aria-label="{html.escape(description)}" '
        f'viewBox="0 0 {width} {height}" font-size="{SIZE}" text-anchor="middle" '
        f'style="max-width:{width}px;min-width:{round(0.68 * width)}px">'
    ]
    for start, end in drawing.arrows:
        head = " ".join(f"{x:.0f},{y:.0f}" for x, y in _arrow_head(start, end))
        line = f"M{start[0]:.0f} {start[1]:.0f}L{end[0]:.0f} {end[1]:.0f}"
        parts.append(f'<path d="{line}" stroke="{GREY}"/><polygon points="{head}" fill="{GREY}"/>')
    for (x, y), radius in drawing.circles:
        parts.append(
            f'<circle cx="{x:.0f}" cy="{y:.0f}" r="{radius}" fill="{FILL}" stroke="{INK}"/>'
        )
    for (x, y), text, colour, angle in drawing.labels:
        if text:
            place = f"translate({x:.0f} {y:.0f}) rotate({angle:.0f})"
            parts.append(
                f'<text transform="{place}" y="5" fill="{colour}">{html.escape(text)}</text>'
            )
    return "".join(parts) + "</svg>"
