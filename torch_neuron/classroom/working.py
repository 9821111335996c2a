"""The lines of a worked step: the formula, the numbers put into it, and the result.

Only the wording is made here. Every result comes from the step that the engine took.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from torch_neuron.classroom.course import Course
from torch_neuron.classroom.digits import show
from torch_neuron.classroom.steps import Column, Step, columns_of
from torch_neuron.engines.reference import aim

MOST_LISTED = 12  # inputs or outputs; of more, a page lists the first three and the last

ARGUMENT = re.compile(r"(?:(?<=\()|(?<=, ))\{(\w+)\}(?=\))")  # needs no brackets of its own

OUTPUTS = {
    "step": "step({a})",
    "sign": "sign({a})",
    "sigmoid": "1 / (1 + exp(-{b}))",
    "tanh": "tanh({a})",
    "relu": "max(0, {a})",
    "identity": "{a}",
}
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
    "perceptron": "|(t - y)·{z}|",
    "margin": "max(0, margin - t·{z})",
    "delta": "(t - y)² / 2",
    "adaline": "(t - {z})² / 2",
    "logistic": "-t·ln(y) - (1 - t)·ln(1 - y)",
    "hebb": "-t·{z}",
}


class Line(NamedTuple):
    """`name` = each of `sides` in turn, all of it maths, and then a remark in words."""

    name: str
    sides: Sequence[str]
    remark: str = ""


def listed(count: int) -> list[int]:
    return list(range(count)) if count <= MOST_LISTED else [0, 1, 2, count - 1]


def factor(value: float) -> str:
    """A number as it stands inside a sum or product."""
    text = show(value)
    return f"({text})" if value < 0 or "e" in text else text


def line(name: str, form: str, terms: dict[str, tuple[str, float]], result: float) -> Line:
    """`form` once with each term's symbol and once with its value."""
    formula = form.format(**{key: symbol for key, (symbol, _) in terms.items()})
    numbers = ARGUMENT.sub(lambda match: show(terms[match[1]][1]), form)
    numbers = numbers.replace("·", " × ").format(**{k: factor(v) for k, (_, v) in terms.items()})
    numbers = re.sub(r"-0(?![.\d])", "0", numbers)  # a formula's own minus, before a zero
    sides = [formula, numbers, show(result)]
    return Line(name, sides[::2] if numbers in (sides[2], f"({sides[2]})") else sides)


class Working:
    """Words the steps of one problem."""

    def __init__(self, course: Course, chain_rule: bool) -> None:
        problem = course.problem
        self.lesson, self.neuron, self.settings = course.lesson, problem.neuron, problem.settings
        self.chain_rule, self.job = chain_rule, course.job
        self.inputs, self.outputs = listed(self.neuron.in_features), listed(course.job.outputs)
        self.weights = self.inputs + [self.neuron.in_features] * (self.neuron.bias is not None)
        self.columns = columns_of(problem)
        self.names = {(c.field, *c.at): c.name for c in self.columns}
        self.z = "z" if self.neuron.threshold else "net"

    def shows(self, column: Column) -> bool:
        """Whether the column belongs to an input and an output that are listed."""
        limits = [self.inputs] if column.field == "x" else [self.outputs, self.weights]
        return all(at in among for at, among in zip(column.at, limits, strict=False))

    def tag(self, o: int) -> str:
        return f"_{o + 1}" * (self.job.outputs > 1)

    def loss(self) -> Line:
        return Line("E", [LOSSES[self.job.rule.name].format(z=self.z)], "the loss of one output")

    def terms(self, step: Step, o: int) -> dict[str, tuple[str, float]]:
        """The symbol and value of everything that one output's formulas mention."""
        tag, y = self.tag(o), step.output[o]
        target = None if step.target is None else torch.tensor(step.target[o])
        t = aim(self.lesson, target, torch.tensor(y)).item()
        return {
            "t": (("y" if target is None else "t") + tag, t),
            "y": ("y" + tag, y),
            "z": (self.z + tag, step.z[o]),
            "net": ("net" + tag, step.net[o]),
            "delta": ("δ" + tag, step.delta[o]),
            "s": ("s", step.importance or 0.0),
            "decay": ("decay", self.settings.weight_decay),
            **{name: (name, getattr(self.neuron, name)) for name in ("threshold", "gain")},
            **{name: (name, getattr(self.settings, name)) for name in ("lr", "momentum", "margin")},
        }

    def slope(self) -> str:
        return "{gain}·" * (self.neuron.gain != 1) + SLOPES.get(self.neuron.activation, "")

    def forward(self, step: Step, o: int) -> Iterator[Line]:
        """From the inputs to δ."""
        neuron, tag, terms = self.neuron, self.tag(o), self.terms(step, o)
        parts = []
        for i in self.weights:
            terms[f"w{i}"] = self.names["after", o, i], step.before[o, i]
            if i == neuron.in_features:
                parts.append(f"{{w{i}}}")
                continue
            terms[f"x{i}"] = f"x{i + 1}", step.x[i]
            parts += ["…"] * (i > len(parts)) + [f"{{w{i}}}·{{x{i}}}"]
        yield line("net" + tag, " + ".join(parts), terms, step.net[o])
        if neuron.threshold:
            yield line("z" + tag, "{net} - {threshold}", terms, step.z[o])

        gain = "{gain}·" * (neuron.gain != 1)
        form = OUTPUTS[neuron.activation].format(a=gain + "{z}", b=gain + "{z}")
        output = line("y" + tag, form, terms, step.output[o])
        if self.job.activation.hard and step.z[o] == 0:
            state = "fires" if neuron.fire_at_threshold else "stays off"
            output = output._replace(remark=f"a tie: the neuron {state}")
        yield output

        form = DELTAS[self.job.rule.name].replace("{slope}", self.slope())
        if self.job.rule.name == "logistic":
            form = form.replace("{gain}", gain)
        delta = line("δ" + tag, form, terms, step.delta[o])
        recoded = step.target is not None and terms["t"][1] != step.target[o]
        yield delta._replace(remark="this rule reads a target of 0 as -1" * bool(recoded))

    def gradient(self, step: Step, o: int) -> Iterator[Line]:
        """The chain rule's factors, from the loss back to each weight."""
        tag, terms, delta = self.tag(o), self.terms(step, o), step.delta[o]
        by_net, by_y, y_by_net = f"∂E/∂net{tag}", f"∂E/∂y{tag}", f"∂y{tag}/∂net{tag}"
        if self.job.rule.name == "delta":
            y, t = terms["y"][1], terms["t"][1]
            slope = self.neuron.gain * self.job.activation.slope(torch.tensor(y)).item()
            miss = y - t
            yield line(by_y, "-({t} - {y})", terms, miss)
            yield line(y_by_net, self.slope(), terms, slope)
            terms |= {"a": (f"({by_y})", miss), "b": (f"({y_by_net})", slope)}
            yield line(by_net, "{a}·{b}", terms, -delta)._replace(remark="minus δ")
        else:
            yield line(by_net, "-{delta}", terms, -delta)
        for i in self.weights:
            name, real = self.names["after", o, i], i < self.neuron.in_features
            x, inner = step.x[i] if real else 1.0, f"∂net{tag}/∂{name}"
            yield Line(inner, [f"x{i + 1}"] * real + [show(x)])
            factors = {"a": (f"({by_net})", -delta), "b": (f"({inner})", x)}
            yield line(f"∂E/∂{name}", "{a}·{b}", factors, -delta * x)

    def update(self, step: Step, o: int) -> Iterator[Line]:
        """From δ to the new weights."""
        if step.dw is None or step.change is None or step.after is None:
            return
        settings, shared = self.settings, self.terms(step, o)
        stages: list[list[Line]] = [[], [], []]
        for i in self.weights:
            real = i < self.neuron.in_features
            dw, w = self.names["dw", o, i], self.names["after", o, i]
            change = self.names.get(("change", o, i), dw)
            terms = shared | {
                "x": (f"x{i + 1}", step.x[i] if real else 1.0),
                "w": (w, step.before[o, i]),
                "dw": (dw, step.dw[o, i]),
                "previous": ("previous", step.previous[o, i]),
                "change": (change, step.change[o, i]),
            }
            form = "{lr}·" + "{s}·" * (step.importance is not None) + "{delta}" + "·{x}" * real
            form += " - {lr}·{decay}·{w}" * (real and settings.weight_decay > 0)
            learns = self.job.learns_weight if real else self.job.learns_bias
            first = line(dw, form, terms, step.dw[o, i]) if learns else Line(dw, ["0"], "frozen")
            stages[0].append(first)
            if settings.momentum:
                form = "{dw} + {momentum}·{previous}"
                stages[1].append(line(change, form, terms, step.change[o, i]))
            stages[2].append(line(f"new {w}", "{w} + {change}", terms, step.after[o, i]))
        for stage in stages:
            yield from stage

    def stop_test(self, value: float, met: bool) -> Line:
        """The goal's test, which the training loop has already decided."""
        settings, goal = self.settings, self.settings.goal or 0.0
        name = {"loss": "loss", "error": "|t - y|", "delta": "|δ|"}[settings.goal_on]
        if self.job.data.rows * self.job.outputs > 1:
            name = f"{'mean' if settings.goal_on == 'loss' else 'largest'} {name}"
        wrong = value < goal and self.job.rule.on_mistakes  # zero weights have no loss
        relation = "≤" if met and value >= goal else "<" if met or wrong else "≥"
        go_on = "a row is still wrong, so go on" if wrong else "go on"
        remark = "stop test: " + ("the goal is met, so stop" if met else go_on)
        return Line(name, [f"{show(value)} {relation} {show(goal)}"], remark)

    def lines(self, step: Step, test: Line | None) -> Iterator[Line]:
        """A whole step. With one row the stop test is on this very δ, so it comes after it."""
        tests = [] if test is None else [test]
        alone = self.job.data.rows == 1
        yield from tests * (not alone)
        for o in self.outputs:
            yield from self.forward(step, o)
        yield from tests * alone
        for o in self.outputs:
            if self.chain_rule and step.dw is not None:
                yield from self.gradient(step, o)
            yield from self.update(step, o)
