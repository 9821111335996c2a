"""Writes out the formulas of a layer and its rule, from their texts in `ACTIVATIONS` and `RULES`.

A formula here has each symbol in braces, as in "{t} - {y}", so that it can be filled in once with
symbols and once with numbers. An entry without a text is written as a function, such as huber(…).
"""

import re

from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.solutions.formats import Line
from torch_neuron.layers import Layer
from torch_neuron.rules import Rule

SYMBOL = re.compile(r"(?<![A-Za-z])(a|t|y|z|gain|margin)(?![A-Za-z])")


def output_formula(layer: Layer) -> str:
    activation = layer.activation
    return _as_formula(activation.f_text or f"{activation.name}(a)", layer)


def slope_formula(layer: Layer) -> str:
    """dy/dz, which includes the gain."""
    return _as_formula("gain·" + (layer.activation.slope_text or "slope(y)"), layer)


def delta_formula(rule: Rule, layer: Layer) -> str:
    formula = _as_formula(rule.delta_text or f"{rule.name}(t, y, z)", layer)
    if formula == "({t} - {y})":  # The brackets were for a gain that is left out.
        return "{t} - {y}"
    return formula.replace("dy/dz", slope_formula(layer))


def loss_formula(rule: Rule, layer: Layer) -> str:
    text = rule.joint_loss_text if layer.activation.joint else rule.loss_text
    return _as_formula(text or "loss(t, y, z)", layer)


def _as_formula(text: str, layer: Layer) -> str:
    """`text` with its symbols in braces, gain·z in place of a, and no gain if that is 1."""
    formula = SYMBOL.sub(r"{\1}", text)
    if layer.gain != 1:
        formula = formula.replace("{a}²", "({a})²").replace("/ {a}", "/ ({a})")
        return formula.replace("{a}", "{gain}·{z}")
    return formula.replace("{a}", "{z}").replace("{gain}·", "")


def in_symbols(exercise: Exercise, formula: str, layer: Layer) -> str:
    """A formula of `layer` for any of its units, with the course's own names for the constants."""
    name_of = exercise.columns.constant
    z = "z" if layer.threshold else "net"
    return formula.format(t="t", y="y", z=z, gain=name_of("gain"), margin=name_of("margin"))


def formulas(exercise: Exercise) -> list[Line]:
    """The rules of an exercise in symbols alone, for a question that must stand by itself."""
    if not exercise.learns:
        return _forward_lines(exercise)
    return [*_forward_lines(exercise), *_delta_lines(exercise), *_update_lines(exercise)]


def _forward_lines(exercise: Exercise) -> list[Line]:
    layers = exercise.layers
    has_bias = any(layer.has_bias for layer in layers)
    lines = [Line("net", ["Σ w·x + b" if has_bias else "Σ w·x"])]
    if any(layer.threshold for layer in layers):
        lines.append(Line("z", [f"net - {exercise.columns.constant('threshold')}"]))
    for layer in layers:
        activation, remark = layer.activation, ""
        if activation.firing:
            relation = "at or above" if activation.f is activation.firing else "above"
            remark = f"1 {relation} 0, and otherwise {activation.low:g}"
        elif activation.hard and activation.joint:
            remark = "the first of the largest wins"
        output = Line("y", [in_symbols(exercise, output_formula(layer), layer)], remark)
        if output not in lines:
            lines.append(output)
    return lines


def _delta_lines(exercise: Exercise) -> list[Line]:
    *hidden, last = exercise.layers
    rule = exercise.job.rule
    remark = "of an output" if hidden else ""
    if rule.is_bipolar(last.activation):
        remark = "a target of 0 counts as -1"
    lines = [Line("δ", [in_symbols(exercise, delta_formula(rule, last), last)], remark)]
    for layer in hidden:
        slope = in_symbols(exercise, slope_formula(layer), layer)
        delta = Line("δ", [f"{slope}·Σ δ·w"], "of a hidden unit, with the old weights")
        if delta not in lines:
            lines.append(delta)
    return lines


def _update_lines(exercise: Exercise) -> list[Line]:
    job, settings, name_of = exercise.job, exercise.settings, exercise.columns.constant
    lr = name_of("lr")
    delta_x = "δ·x" if job.data.sample_weight is None else "s·δ·x"
    dw = f"{lr}·{delta_x}" if job.batch_size == 1 else f"{lr}·mean({delta_x})"
    if settings.weight_decay:
        dw += f" - {lr}·decay·w"
    learns_bias = any(layer.learns_bias for layer in job.layers)
    lines = [Line("dw", [dw], "the input of a bias is 1" if learns_bias else "")]
    if not settings.momentum:
        return [*lines, Line("new w", ["w + dw"])]
    change = f"dw + {name_of('momentum')}·previous"
    lines.append(Line("change", [change], "the previous change starts at 0"))
    return [*lines, Line("new w", ["w + change"])]
