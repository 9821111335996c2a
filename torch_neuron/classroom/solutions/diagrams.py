"""The texts on the diagram of one step, or of the model before any step."""

import re

import numpy as np

from torch_neuron.classroom.columns import Column
from torch_neuron.classroom.digits import on_paper, show
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.steps import Step
from torch_neuron.plots.diagram import Drawing, LayerOfUnits, Unit, Weight, lay_out
from torch_neuron.tensors import Array

MOST_UNITS = 6  # Of a wider layer, the diagram has the first two and the last.
MOST_LABELLED = 12  # The arrows between two layers. More would hide each other's labels.
PLACES = 4
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def drawn(count: int) -> list[int]:
    return list(range(count)) if count <= MOST_UNITS else [0, 1, count - 1]


class Diagram:
    """With a step it shows one row of that step, and without one only the `params`."""

    def __init__(
        self,
        exercise: Exercise,
        params: Array,
        step: Step | None = None,
        decimals: int | None = None,
    ) -> None:
        self.exercise = exercise
        self.columns = exercise.columns
        self.params = params
        self.step = step
        self.places = PLACES if decimals is None else decimals

    def drawing(self) -> Drawing:
        layers = self.exercise.layers
        inputs = [Unit(self._input(i)) for i in drawn(layers[0].inputs)]
        pictured = [LayerOfUnits(self._title("inputs", layers[0].inputs), inputs)]
        for number, layer in enumerate(layers):
            units = [self._unit(number, unit) for unit in drawn(layer.outputs)]
            pictured.append(LayerOfUnits(self._title(layer.activation.name, layer.outputs), units))
        return lay_out(pictured)

    def _title(self, words: str, count: int) -> str:
        return words if count <= MOST_UNITS else f"3 of {count}"

    def _number(self, value: float) -> str:
        rounded = float(on_paper(np.array(value), self.places))
        text = show(rounded + 0.0)  # Adding 0 turns −0 into 0.
        if rounded == 0 and value != 0 and self.places == PLACES:
            text = f"{value:.1e}"
        return text.replace("-", "−")

    def _symbol(self, symbol: str) -> str:
        """A symbol with subscripts, and without its layer, which the diagram shows."""
        symbol = re.sub(r"^h\d+_(?=.)", "", symbol)
        symbol = re.sub(r"(?<=\D)_(?=\d)", "", symbol)
        return re.sub(r"(?<=\d)_(?=\d)", ",", symbol).translate(SUBSCRIPTS)

    def _value(self, column: Column | None) -> str:
        """The column's symbol, with its value in the step's last row if there is one."""
        if column is None:
            return ""
        symbol = self._symbol(self.columns.symbol(column))
        value = None if self.step is None else self.step.cell(column, len(self.step.rows) - 1)
        return symbol if value is None else f"{symbol} = {self._number(value)}"

    def _input(self, i: int) -> list[str]:
        return self._value(self.columns.find("x", 0, i)).split(" = ")

    def _weight(self, number: int, unit: int, i: int) -> Weight | None:
        column = self.columns.find("before", number, unit, i)
        if column is None:
            return None
        old = float(self.params[column.index_])
        text = f"{self._symbol(self.columns.weight_symbol(column))} = {self._number(old)}"
        if self.step is None or "after" not in self.step.values:
            return Weight(text)
        new = float(self.step["after"][column.index_])
        return Weight(text, "" if new == old else f"→ {self._number(new)}")

    def _unit(self, number: int, unit: int) -> Unit:
        layer = self.exercise.layers[number]

        def value(field: str) -> str:
            return self._value(self.columns.find(field, number, unit))

        weights = [self._weight(number, unit, i) or Weight("") for i in drawn(layer.inputs)]
        if len(weights) * len(drawn(layer.outputs)) > MOST_LABELLED:
            weights = [Weight("")] * len(weights)
        bias = self._weight(number, unit, layer.inputs)
        if layer.threshold:
            threshold = f"{self.columns.constant('threshold')} {self._number(layer.threshold)}"
            if bias is None:
                bias = Weight(threshold)
            else:
                bias = bias._replace(text=f"{threshold}, {bias.text}")
        delta = "" if self.step is None else value("delta")
        if number < len(self.exercise.layers) - 1:
            inside = [*value("net").split(" = "), *value("output").split(" = ")]
            return Unit(inside, weights, bias, delta)
        target = "" if self.step is None else value("target")
        return Unit(value("net").split(" = "), weights, bias, delta, [value("output"), target])
