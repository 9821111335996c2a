"""The lines of a worked step: the formula, the numbers put into it, and the result.

Only the wording is made here. Every result comes from the step that the engine took.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from torch_neuron.classroom.columns import Column, prefix_of
from torch_neuron.classroom.digits import on_paper, show
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.solutions import wording
from torch_neuron.classroom.solutions.formats import Line
from torch_neuron.classroom.steps import Step
from torch_neuron.engines import reference

MOST_LISTED = 12  # Of more inputs, units or rows, a page lists the first three and the last.
ARGUMENT = re.compile(r"(?:(?<=\()|(?<=, ))\{(\w+)\}(?=\))")  # A whole argument needs no brackets.
OVER_THE_LAYER = re.compile(r"(Σ|every) (\w+\([^()]*\)|\{z\})")  # As in "Σ exp({z})".


class Term(NamedTuple):
    symbol: str
    value: float


Terms = dict[str, Term]


def listed(count: int) -> list[int]:
    """Which of so many inputs, units or rows a page shows."""
    if count <= MOST_LISTED:
        return list(range(count))
    return [0, 1, 2, count - 1]


def joined(parts: list[str], count: int, separator: str = " + ") -> str:
    """The `listed` parts of `count` in a row, with dots for those that are left out."""
    if len(parts) < count:
        parts = [*parts[:3], "…", *parts[3:]]
    return separator.join(parts)


def factor(value: float) -> str:
    """A number as it stands inside a sum or product."""
    text = show(value)
    return f"({text})" if value < 0 or "e" in text else text


def line(name: str, formula: str, terms: Terms, result: float, remark: str = "") -> Line:
    """`formula` once with each term's symbol and once with its value, and then the result."""
    symbols = formula.format_map({key: term.symbol for key, term in terms.items()})
    numbers = ARGUMENT.sub(lambda match: show(terms[match[1]].value), formula)
    numbers = numbers.replace("·", " × ")
    numbers = numbers.format_map({key: factor(term.value) for key, term in terms.items()})
    numbers = re.sub(r"-0(?![.\d])", "0", numbers)  # That is a formula's own minus, before a zero.
    shown = show(result)
    if numbers in (shown, f"({shown})"):
        return Line(name, [symbols, shown], remark)
    return Line(name, [symbols, numbers, shown], remark)


class Working:
    """Writes out the steps of one exercise.

    `number` is the number of a layer, and `i` that of an input. They count from 0 here, like the
    units and the rows. The bias comes after the last input.
    """

    def __init__(self, exercise: Exercise, chain_rule: bool, decimals: int | None) -> None:
        self.exercise = exercise
        self.columns = exercise.columns
        self.layers = exercise.layers
        self.settings = exercise.settings
        self.rule = exercise.job.rule
        self.last = len(self.layers) - 1
        self.chain_rule = chain_rule
        self.decimals = decimals

    def lists(self, column: Column) -> bool:
        """Whether the column belongs to an input and a unit that are listed."""
        layer = self.layers[column.layer]
        if column.field == "x":
            return column.unit in listed(layer.inputs)
        is_listed_input = column.input in (-1, *listed(layer.inputs), layer.inputs)
        return column.unit in listed(layer.outputs) and is_listed_input

    def rounded(self, value: float) -> float:
        if self.decimals is None:
            return value
        return float(on_paper(np.array(value), self.decimals))

    def term(self, step: Step, row: int, field: str, number: int, unit: int, i: int = -1) -> Term:
        """The symbol and value of one column. A weight in a formula is the one from before."""
        column = self.columns.find(field, number, unit, i)
        assert column is not None
        values = step[column.stage]
        value = float(values[column.index_] if column.is_param else values[row, column.index_])
        if field == "before":
            return Term(self.columns.weight_symbol(column), value)
        return Term(self.columns.symbol(column), value)

    def input_of(self, step: Step, row: int, number: int, i: int) -> Term:
        if number == 0:
            return self.term(step, row, "x", 0, i)
        return self.term(step, row, "output", number - 1, i)

    def constants(self, step: Step, number: int) -> Terms:
        layer, settings = self.layers[number], self.settings
        values = {
            "lr": step.lr,
            "momentum": settings.momentum,
            "margin": settings.margin,
            "decay": settings.weight_decay,
            "threshold": layer.threshold,
            "gain": layer.gain,
        }
        return {name: Term(self.columns.constant(name), value) for name, value in values.items()}

    def unit_terms(self, step: Step, row: int, number: int, unit: int) -> Terms:
        """Everything that the formulas of one unit mention."""
        terms = self.constants(step, number)
        fields = {"net": "net", "y": "output", "z": "z" if self.layers[number].threshold else "net"}
        if self.exercise.learns:
            fields["delta"] = "delta"
        for key, field in fields.items():
            terms[key] = self.term(step, row, field, number, unit)
        terms["t"] = terms["y"]
        if number == self.last and "target" in step.values:
            symbol, target = self.term(step, row, "target", number, unit)
            t = torch.tensor(target, dtype=torch.float64, device="cpu")
            terms["t"] = Term(symbol, reference.target(self.exercise.setup, t, t).item())
        return terms

    def loss(self) -> Line:
        """The loss of one output, in symbols alone."""
        layer = self.layers[-1]
        symbols = wording.in_symbols(self.exercise, wording.loss_formula(self.rule, layer), layer)
        return Line("E", [symbols], "the loss of one output")

    def forward(self, step: Step, row: int) -> Iterator[Line]:
        """From the inputs to the outputs."""
        for number, layer in enumerate(self.layers):
            units = listed(layer.outputs)
            for unit in units:
                yield from self._net(step, row, number, unit)
                if not layer.activation.joint:
                    yield self._output(step, row, number, unit)
            if layer.activation.joint:  # Each output needs the sums of all.
                yield from (self._output(step, row, number, unit) for unit in units)

    def _net(self, step: Step, row: int, number: int, unit: int) -> Iterator[Line]:
        layer, terms = self.layers[number], self.unit_terms(step, row, number, unit)
        products = []
        for i in listed(layer.inputs):
            terms[f"w{i}"] = self.term(step, row, "before", number, unit, i)
            terms[f"x{i}"] = self.input_of(step, row, number, i)
            products.append(f"{{w{i}}}·{{x{i}}}")
        formula = joined(products, layer.inputs)
        if layer.has_bias:
            terms["b"] = self.term(step, row, "before", number, unit, layer.inputs)
            formula += " + {b}"
        yield line(terms["net"].symbol, formula, terms, terms["net"].value)
        if layer.threshold:
            yield line(terms["z"].symbol, "{net} - {threshold}", terms, terms["z"].value)

    def _output(self, step: Step, row: int, number: int, unit: int) -> Line:
        layer, terms = self.layers[number], self.unit_terms(step, row, number, unit)
        activation, y = layer.activation, terms["y"]
        formula, remark = wording.output_formula(layer), ""
        if found := OVER_THE_LAYER.search(formula):
            word, each_term = found.groups()
            parts = []
            for other in listed(layer.outputs):
                terms[f"z{other}"] = self.unit_terms(step, row, number, other)["z"]
                parts.append(each_term.replace("{z}", f"{{z{other}}}"))
            separator = " + " if word == "Σ" else ", "
            formula = formula.replace(found[0], joined(parts, layer.outputs, separator))

        z = step[prefix_of(self.layers, number) + "z"][row]
        if activation.hard and self.decimals is None:
            if activation.joint and z[unit] == z.max() and (z == z.max()).sum() > 1:
                remark = "a tie: the first of the largest wins"
            elif not activation.joint and z[unit] == 0:
                remark = "a tie: the neuron " + ("fires" if y.value == 1 else "stays off")
        return line(y.symbol, formula, terms, y.value, remark)

    def errors(self, step: Step, row: int) -> Iterator[Line]:
        """The error t − y and the loss, where they are asked for or nothing else follows."""
        if "target" not in step.values:
            return
        fields = {column.field for column in self.exercise.chosen or ()}
        if not self.exercise.learns:
            fields.add("error")
        formulas = {
            "error": "{target} - {y}",
            "squared_error": "({target} - {y})²",
            "loss": wording.loss_formula(self.rule, self.layers[-1]),
        }
        for field, formula in formulas.items():
            if field not in fields:
                continue
            for unit in listed(self.layers[-1].outputs):
                terms = self.unit_terms(step, row, self.last, unit)
                terms["target"] = self.term(step, row, "target", self.last, unit)
                symbol, value = self.term(step, row, field, self.last, unit)
                yield line(symbol, formula, terms, value)
        if "total_loss" in fields:
            count = self.layers[-1].outputs
            terms = {f"E{u}": self.term(step, row, "loss", self.last, u) for u in listed(count)}
            symbol, value = self.term(step, row, "total_loss", self.last, 0)
            yield line(symbol, joined([f"{{{key}}}" for key in terms], count), terms, value)

    def backward(self, step: Step, row: int) -> Iterator[Line]:
        """The δ of each unit, from the last layer to the first."""
        formula = wording.delta_formula(self.rule, self.layers[-1])
        for unit in listed(self.layers[-1].outputs):
            terms, remark = self.unit_terms(step, row, self.last, unit), ""
            if "target" in step.values and terms["t"].value != step["target"][row, unit]:
                remark = "this rule reads a target of 0 as -1"
            yield line(terms["delta"].symbol, formula, terms, terms["delta"].value, remark)

        for number in reversed(range(self.last)):
            count = self.layers[number + 1].outputs
            for unit in listed(self.layers[number].outputs):
                terms, products = self.unit_terms(step, row, number, unit), []
                for k in listed(count):
                    terms[f"delta{k}"] = self.term(step, row, "delta", number + 1, k)
                    terms[f"w{k}"] = self.term(step, row, "before", number + 1, k, unit)
                    products.append(f"{{delta{k}}}·{{w{k}}}")
                total = products[0] if count == 1 else f"({joined(products, count)})"
                formula = f"{wording.slope_formula(self.layers[number])}·{total}"
                yield line(terms["delta"].symbol, formula, terms, terms["delta"].value)
