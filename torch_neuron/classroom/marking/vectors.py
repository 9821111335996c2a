"""Gives each entry of a vector its own column: "(0.4, -0.1)" under "w" becomes w1 and w2."""

import re

from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.cells import items_in, number_in
from torch_neuron.classroom.marking.choices import Choices
from torch_neuron.classroom.marking.headings import Heading, parse
from torch_neuron.classroom.marking.tables import Line, Table

BIAS_FIRST = "whether a vector begins with the bias"
LIST = re.compile(r"(?P<group>[^(\[]*)[(\[](?P<names>[^()\[\]]+)[)\]]\)?")


def spread_vectors(table: Table, exercise: Exercise, choices: Choices) -> Table:
    width = max([len(table.headings), *(len(line.cells) for line in table.lines)])
    headings = table.headings + [""] * (width - len(table.headings))
    rows = [line.cells + [""] * (width - len(line.cells)) for line in table.lines]
    new_headings: list[str] = []
    new_rows: list[list[str]] = [[] for _ in rows]
    position = 0
    while position < width:
        text, span = headings[position], 1
        cells = [items_in(row[position]) for row in rows]
        count = max(map(len, cells), default=1)
        if count == 1 and _is_vector(parse(text)):
            # A heading such as "Inputs" may stand over several columns.
            while position + span < width and headings[position + span] in ("", text):
                if not any(number_in(row[position + span]) for row in rows):
                    break
                span += 1
            cells, count = [row[position : position + span] for row in rows], span
        names = _names(text, count, exercise, choices) if count > 1 else None
        if names is None:
            names, cells, span = [text], [[row[position]] for row in rows], 1
        new_headings += names
        for new_row, items in zip(new_rows, cells, strict=True):
            new_row += items + [""] * (len(names) - len(items))
        position += span
    lines = [Line(line.place, row) for line, row in zip(table.lines, new_rows, strict=True)]
    return Table(new_headings, lines)


def _is_vector(heading: Heading | None) -> bool:
    return heading is not None and not heading.indices and heading.fields[0] in ("x", "weight")


def _names(text: str, count: int, exercise: Exercise, choices: Choices) -> list[str] | None:
    """A heading for each of `count` entries, or None if this heading cannot have so many."""
    if match := LIST.fullmatch(text):  # The heading lists them, as in "Weights (w1 w2 b)".
        names = re.split(r"[,; ]+", match["names"].strip())
        if len(names) == count:
            group = parse(match["group"])
            is_of_weights = group is not None and group.fields[0] == "weight"
            return [f"{match['group']}({name})" if is_of_weights else name for name in names]
    heading = parse(text.partition("=")[0])
    if heading is None or heading.indices:
        return None
    layer = exercise.layers[-1]
    if heading.fields[0] == "weight":
        start = {"before": "old ", "after": "new ", "": ""}[heading.timing]
        if heading.of_param:
            start = "∂E/∂" if heading.of_param[0] == "gradient" else "Δ"
        names = [f"{start}w{i + 1}" for i in range(layer.inputs)]
        return _with_bias(names, count, f"{start}b", choices) if layer.outputs == 1 else None
    if heading.fields[0] == "x" or text == "p":
        names = [f"x{i + 1}" for i in range(exercise.layers[0].inputs)]
        return _with_bias(names, count, "bias input", choices)
    is_layer = any(count == layer.outputs for layer in exercise.layers)
    return [f"{text} {number}" for number in range(1, count + 1)] if is_layer else None


def _with_bias(names: list[str], count: int, bias: str, choices: Choices) -> list[str] | None:
    if count == len(names) + 1:
        return choices.choose(BIAS_FIRST, [[*names, bias], [bias, *names]])
    return names if count == len(names) else None
