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
from torch_neuron.classroom.solutions.formats import Line
from torch_neuron.classroom.steps import Step
from torch_neuron.engines import reference
from torch_neuron.layers import Layer

MOST_LISTED = 12  # Of more inputs, units or rows, a page lists the first three and the last.
ARGUMENT = re.compile(r"(?:(?<=\()|(?<=, ))\{(\w+)\}(?=\))")  # It needs no brackets of its own.

# In these formulas, {gain} is "gain·" or nothing, and {all} lists the terms of a whole layer.
OUTPUTS = {
    "step": "step({gain}{z})",
    "sign": "sign({gain}{z})",
    "sigmoid": "1 / (1 + exp(-{gain}{z}))",
    "tanh": "tanh({gain}{z})",
    "relu": "max(0, {gain}{z})",
    "identity": "{gain}{z}",
    "softmax": "exp({gain}{z}) / ({all})",
    "argmax": "(1 if {z} ≥ max({all}), else 0)",
}
JOINT_TERMS = {"softmax": ("exp({gain}{z})", " + "), "argmax": ("{z}", ", ")}
SLOPES = {"sigmoid": "{y}·(1 - {y})", "tanh": "(1 - {y}²)", "relu": "step({y})", "identity": "1"}
DELTAS = {
    "perceptron": "{t} - {y}",
    "margin": "({t} if {t}·{z} ≤ {margin}, else 0)",
    "delta": "({t} - {y})·{slope}",
    "adaline": "{t} - {z}",
    "logistic": "{gain}({t} - {y})",
    "hebb": "{t}",
}
LOSSES = {
    "perceptron": "|({t} - {y})·{z}|",
    "margin": "max(0, {margin} - {t}·{z})",
    "delta": "({t} - {y})² / 2",
    "adaline": "({t} - {z})² / 2",
    "logistic": "-{t}·ln({y}) - (1 - {t})·ln(1 - {y})",
    "hebb": "-{t}·{z}",
}
JOINT_LOSSES = {"perceptron": "({y} - {t})·{z}", "logistic": "-{t}·ln({y})"}


class Term(NamedTuple):
    symbol: str
    value: float


Terms = dict[str, Term]


def listed(count: int) -> list[int]:
    return list(range(count)) if count <= MOST_LISTED else [0, 1, 2, count - 1]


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


def formulas(exercise: Exercise) -> list[Line]:
    """The rules of an exercise in symbols alone, for a question that must stand by itself."""
    layers, settings, named = exercise.layers, exercise.settings, exercise.columns.constant
    lr, lines = named("lr"), []

    def in_symbols(formula: str, layer: Layer) -> str:
        formula = formula.replace("{slope}", "{gain}" + SLOPES.get(layer.activation.name, ""))
        gain = "" if layer.gain == 1 else f"{named('gain')}·"
        z = "z" if layer.threshold else "net"
        every = f"every {z}" if layer.activation.hard else f"Σ exp({gain}{z})"
        return formula.format(t="t", y="y", z=z, gain=gain, margin=named("margin"), all=every)

    has_bias = any(layer.has_bias for layer in layers)
    lines.append(Line("net", ["Σ w·x + b" if has_bias else "Σ w·x"]))
    if any(layer.threshold for layer in layers):
        lines.append(Line("z", [f"net - {named('threshold')}"]))
    for layer in layers:
        activation, remark = layer.activation, ""
        if activation.firing:
            relation = "at or above" if activation.f is activation.firing else "above"
            remark = f"1 {relation} 0, and otherwise {activation.low:g}"
        elif activation.hard:
            remark = "the first of the largest wins"
        lines.append(Line("y", [in_symbols(OUTPUTS[activation.name], layer)], remark))
    lines = list({(line.name, *line.sides): line for line in lines}.values())
    if not exercise.learns:
        return lines

    rule, remark = exercise.job.rule, "of an output" if len(layers) > 1 else ""
    if rule.is_bipolar(layers[-1].activation):
        remark = "a target of 0 counts as -1"
    lines.append(Line("δ", [in_symbols(DELTAS[rule.name], layers[-1])], remark))
    for slope in dict.fromkeys(in_symbols("{slope}", layer) for layer in layers[:-1]):
        lines.append(Line("δ", [f"{slope}·Σ δ·w"], "of a hidden unit, with the old weights"))
    delta_x = "δ·x" if exercise.job.data.sample_weight is None else "s·δ·x"
    dw = f"{lr}·{delta_x}" if exercise.job.batch_size == 1 else f"{lr}·mean({delta_x})"
    if settings.weight_decay:
        dw += f" - {lr}·decay·w"
    learns_bias = any(layer.learns_bias for layer in layers)
    lines.append(Line("dw", [dw], "the input of a bias is 1" if learns_bias else ""))
    if not settings.momentum:
        return [*lines, Line("new w", ["w + dw"])]
    change = f"dw + {named('momentum')}·previous"
    lines.append(Line("change", [change], "the previous change starts at 0"))
    return [*lines, Line("new w", ["w + change"])]


class Working:
    """Words the steps of one exercise. Layers, units, inputs and rows count from 0 here."""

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
        values = {"lr": step.lr, "momentum": settings.momentum, "margin": settings.margin}
        values |= {"decay": settings.weight_decay, "threshold": layer.threshold, "gain": layer.gain}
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

    def with_gain(self, formula: str, number: int) -> str:
        return formula.replace("{gain}", "" if self.layers[number].gain == 1 else "{gain}·")

    def slope(self, number: int) -> str:
        formula = SLOPES.get(self.layers[number].activation.name, "")
        return self.with_gain("{gain}" + formula, number)

    def loss(self) -> Line:
        """The loss of one output, in symbols alone."""
        layer = self.layers[-1]
        formula = (JOINT_LOSSES if layer.activation.joint else LOSSES)[self.rule.name]
        symbols = formula.format(t="t", y="y", z="z" if layer.threshold else "net", margin="margin")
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
        formula, remark = OUTPUTS[activation.name], ""
        z = step[prefix_of(self.layers, number) + "z"][row]
        if activation.joint:
            pattern, separator = JOINT_TERMS[activation.name]
            parts = []
            for other in listed(layer.outputs):
                terms[f"z{other}"] = self.unit_terms(step, row, number, other)["z"]
                parts.append(pattern.replace("{z}", f"{{z{other}}}"))
            formula = formula.replace("{all}", joined(parts, layer.outputs, separator))
        if activation.hard and self.decimals is None:
            if activation.joint and z[unit] == z.max() and (z == z.max()).sum() > 1:
                remark = "a tie: the first of the largest wins"
            elif not activation.joint and z[unit] == 0:
                remark = "a tie: the neuron " + ("fires" if y.value == 1 else "stays off")
        return line(y.symbol, self.with_gain(formula, number), terms, y.value, remark)

    def errors(self, step: Step, row: int) -> Iterator[Line]:
        """The error t − y and the loss, where they are asked for or nothing else follows."""
        if "target" not in step.values:
            return
        fields = {column.field for column in self.exercise.chosen or ()}
        if not self.exercise.learns:
            fields.add("error")
        joint = self.layers[-1].activation.joint
        formulas = {"error": "{target} - {y}", "squared_error": "({target} - {y})²"}
        formulas["loss"] = (JOINT_LOSSES if joint else LOSSES)[self.rule.name]
        for field, formula in formulas.items():
            for unit in listed(self.layers[-1].outputs) if field in fields else ():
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
        formula = self.with_gain(DELTAS[self.rule.name], self.last)
        formula = formula.replace("{slope}", self.slope(self.last))
        if formula == "({t} - {y})":
            formula = formula[1:-1]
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
                formula = f"{self.slope(number)}·{total}"
                yield line(terms["delta"].symbol, formula, terms, terms["delta"].value)
