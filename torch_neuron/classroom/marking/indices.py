"""Finds the layer, unit and input that the indices of a heading stand for.

Books count in several ways. The bias may be w0, or the weight after the last. A weight w12 may lead
from 1 to 2 or from 2 to 1. And some number all the nodes of a network in one row, inputs first.
"""

from torch_neuron.classroom.columns import POSITIONS, Column
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.choices import Choices
from torch_neuron.classroom.marking.headings import HIDDEN_LAYER, OUTPUT_LAYER, Heading, parse


def _layer_of(exercise: Exercise, heading: Heading) -> int | None:
    """The layer from 0. A heading that names none means the last."""
    count = len(exercise.layers)
    if heading.layer in (None, OUTPUT_LAYER) or (count == 1 and heading.layer == HIDDEN_LAYER):
        return count - 1
    if heading.layer == HIDDEN_LAYER:
        return 0 if count == 2 else None
    assert heading.layer is not None
    return heading.layer - 1 if heading.layer <= count else None


def _node(exercise: Exercise, number: int) -> tuple[int, int] | None:
    """The layer and unit of a node, if all are numbered in one row. The inputs are layer −1."""
    sizes = [exercise.layers[0].inputs, *(layer.outputs for layer in exercise.layers)]
    for layer, size in enumerate(sizes, -1):
        if 1 <= number <= size:
            return layer, number - 1
        number -= size
    return None


def _indices_of(headings: list[str], field: str) -> set[int]:
    parsed = [heading for heading in map(parse, headings) if heading]
    return {int(h.indices[0]) for h in parsed if h.fields[0] == field and len(h.indices) == 1}


def _numbers_nodes(exercise: Exercise, heading: Heading, headings: list[str]) -> bool:
    """Whether the table numbers all nodes in one row, as in y3, y4 and y5."""
    if len(exercise.layers) == 1 or heading.layer is not None:
        return False
    most = max(exercise.layers[-1].outputs, exercise.layers[0].inputs)
    return max(_indices_of(headings, heading.fields[0]), default=0) > most


def find_unit(
    exercise: Exercise, field: str, heading: Heading, headings: list[str]
) -> Column | None:
    """The column of an input, a target, or one of a unit's values."""
    columns, layer = exercise.columns, _layer_of(exercise, heading)
    if field in POSITIONS:
        return columns.by_name[field]
    if layer is None or len(heading.indices) > 1:
        return None
    count = exercise.layers[0].inputs if field == "x" else exercise.layers[layer].outputs
    layer = 0 if field == "x" else layer
    if not heading.indices:
        if count == 1 or field == "total_loss":
            return columns.find(field, layer)
        return None

    number = int(heading.indices[0])
    if field != "x" and _numbers_nodes(exercise, heading, headings):
        node = _node(exercise, number)
        return columns.find(field, *node) if node else None
    used = _indices_of(headings, heading.fields[0])
    first = 0 if 0 in used and count not in used else 1
    return None if field == "total_loss" else columns.find(field, layer, number - first)


def find_param(
    exercise: Exercise, heading: Heading, headings: list[str], choices: Choices
) -> tuple[Column, float] | None:
    """The column of a parameter before the update, and the sign that it is written with."""
    number = _layer_of(exercise, heading)
    if number is None:
        return None
    layer, indices = exercise.layers[number], [int(index) for index in heading.indices]

    def found(number: int, unit: int, i: int, sign: float = 1.0) -> tuple[Column, float] | None:
        column = exercise.columns.find("before", number, unit, i)
        return (column, sign) if column else None

    def bias(number: int, unit: int) -> tuple[Column, float] | None:
        """A bias that is written as a weight, on an input of 1 or of −1."""
        sign = choices.choose("the input of the bias", [1.0, -1.0])
        return found(number, unit, exercise.layers[number].inputs, sign)

    if heading.fields[0] != "weight":
        node = (number, indices[0] - 1 if indices else 0)
        if len(indices) == 1 and _numbers_nodes(exercise, heading, headings):
            node = _node(exercise, indices[0]) or (-1, 0)
        elif indices == [0] and layer.outputs == 1:
            node = (number, 0)
        if len(indices) > 1 or node[0] < 0 or (not indices and layer.outputs > 1):
            return None
        sign = 1.0
        if heading.fields[0] == "theta":  # Most books subtract θ, but some add it.
            sign = choices.choose("the sign of θ", [-1.0, 1.0])
        return found(*node, exercise.layers[node[0]].inputs, sign)

    if not indices:
        return found(number, 0, 0) if layer.inputs * layer.outputs == 1 else None
    text = heading.indices[0]
    if (
        len(indices) == 1
        and len(text) == 2
        and (layer.outputs > 1 or indices[0] > layer.inputs + 1)
    ):
        indices = [int(text[0]), int(text[1])]

    if len(indices) == 1:
        if layer.outputs > 1:
            return None
        used = _indices_of(headings, "weight")
        # With w0 but no last weight, the inputs may be counted from 0.
        may_be_from_zero = 0 in used and layer.inputs not in used and len(used) == layer.inputs
        if may_be_from_zero and choices.choose("what w0 is", [True, False][: 1 + layer.has_bias]):
            return found(number, 0, indices[0])
        is_after_last = indices[0] == layer.inputs + 1 and len(exercise.layers) == 1
        if indices[0] == 0 or is_after_last:
            return bias(number, 0)
        return found(number, 0, indices[0] - 1) if indices[0] <= layer.inputs else None

    if heading.layer is None and len(exercise.layers) > 1 and _numbers_weights(exercise, headings):
        source, end = _node(exercise, min(indices)), _node(exercise, max(indices))
        if end is None or end[0] < 0:
            return None
        if min(indices) == 0:
            return bias(*end)
        return found(*end, source[1]) if source and source[0] == end[0] - 1 else None

    i, unit = choices.choose("the order of a weight's indices", [indices, indices[::-1]])
    if i == 0:
        return bias(number, unit - 1)
    return found(number, unit - 1, i - 1) if i <= layer.inputs else None


def _numbers_weights(exercise: Exercise, headings: list[str]) -> bool:
    """Whether the table names its weights by the nodes that they join, as in w13 and w35."""
    parsed = [heading for heading in map(parse, headings) if heading]
    weights = [h for h in parsed if h.fields[0] == "weight" and h.layer is None]
    digits = [int(digit) for heading in weights for digit in "".join(heading.indices)]
    last = exercise.layers[-1]
    return max(digits, default=0) > max(last.inputs, last.outputs)
