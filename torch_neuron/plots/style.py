"""What all pictures share: sizes fit for a slide, and shapes that differ as well as colours."""

import unicodedata
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Entries = list[tuple[Artist, object]]  # Those of a legend, each a sample and its label.

COLOURS = ("#005a9c", "#e69f00", "#009e73", "#7a2048", "#56b4e9", "#d55e00", "#555555")
MARKERS = "os^Dv<>Ph"
DASHES: tuple[Any, ...] = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
WIDTH, HEIGHT = 6.6, 4.8  # Of one panel, in inches.
MOST_MARKERS = 30  # A line with more points has a marker on only some of them.
# Users' names are shown as they are, never read as mathtext or TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
UNDRAWABLE = ("Cc", "Cs", "Cn")  # Control characters, half characters and unused codes.
LONGEST_TEXT = 200  # A picture grows to hold its labels, so longer ones are cut.


def literal(name: object) -> str:
    """A user's text with its control characters spelled out, since an SVG may not hold them."""
    text = str(name)
    if len(text) > LONGEST_TEXT:
        text = text[:LONGEST_TEXT] + "…"
    characters = []
    for character in text:
        if character != "\n" and unicodedata.category(character) in UNDRAWABLE:
            characters.append(character.encode("unicode_escape").decode())
        else:
            characters.append(character)
    return "".join(characters)


def canvas(columns: int = 1, rows: int = 1, size: tuple[float, float] | None = None) -> list[Axes]:
    """The axes of a new figure, row by row, without pyplot. `size` is one panel's, in inches."""
    width, height = size or (WIDTH, HEIGHT)
    figure = Figure((width * columns, height * rows), layout="compressed")
    return list(figure.subplots(rows, columns, squeeze=False).flat)


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(WIDTH, HEIGHT), layout="constrained")[1]
    return ax


def look(index: int, **more: Any) -> dict[str, Any]:
    """The colour, marker and dashes of a series."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index % len(DASHES)],
        **more,
    }


def name_axes(ax: Axes, x: object, y: object, title: str | None) -> None:
    ax.set_xlabel(literal(x), fontsize=13, **LITERAL)
    ax.set_ylabel(literal(y), fontsize=13, **LITERAL)
    ax.tick_params(labelsize=11)
    if title is not None:
        ax.set_title(literal(title), fontsize=14, **LITERAL)


def legend(owner: Any, entries: Entries, **options: Any) -> None:
    """A legend on axes or a figure. Labels are set afterwards, or one like "_id" would vanish."""
    handles = [handle for handle, _ in entries]
    box = owner.legend(handles, [" "] * len(entries), **({"fontsize": 11} | options))
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set(text=literal(label), **LITERAL)
