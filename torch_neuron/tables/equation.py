"""A single layer written out as equations in the file's own units."""

import numpy as np

from torch_neuron.checks import counted
from torch_neuron.tables.predictor import Predictor
from torch_neuron.tables.text import printable
from torch_neuron.tensors import Array

MOST_TERMS = 12
MOST_EQUATIONS = 10
WIDTH = 96


def equations(model: Predictor) -> str:
    """An equation for each output. Of many terms, it shows those that move the output most."""
    activation = model.layers[-1].formulas
    weights, constants = model.coefficients
    left_sides = _left_sides(model)
    most_terms = MOST_TERMS if len(weights) <= 3 else MOST_TERMS // 2

    lines = []
    for k, left_side in enumerate(left_sides[:MOST_EQUATIONS]):
        terms = _terms(model, weights[k], constants[k], most_terms)
        if not activation.linear and not activation.joint:
            terms[0] = f"{activation.name}({terms[0]}"
            terms[-1] += ")"
        lines += _wrapped(left_side, terms)
    if len(left_sides) > MOST_EQUATIONS:
        lines.append(f"  and {len(left_sides) - MOST_EQUATIONS:,} more")

    name = printable(model.target.name)
    if activation.joint and activation.probability:
        lines.append(f"  P({name} = k) = exp(score[k]) / the sum of exp(score) over all classes")
    elif activation.joint:
        lines.append(f"  {name} = the class with the highest score")
    return "\n".join(lines)


def _left_sides(model: Predictor) -> list[str]:
    target, last = model.target, model.layers[-1]
    if not target.labels:
        return [target.name]
    if last.formulas.joint:
        return [f"score[{label}]" for label in target.labels]
    if last.formulas.probability and last.out_features == 1:
        return [f"P({target.name} = {target.labels[1]})"]
    return [f"[{target.name} = {label}]" for label in target.labels[-last.out_features :]]


def _terms(model: Predictor, weights: Array, constant: float, most: int) -> list[str]:
    encoding = model.encoding
    # Far from zero, as years are, a term and the constant nearly cancel and need more digits.
    farthest = np.abs(encoding.centre / encoding.scale).max()
    digits = 4 + int(np.log10(max(1, farthest / 3)))

    shown = np.arange(len(weights))
    if len(weights) > most:
        effects = np.abs(weights * encoding.scale)
        shown = np.argsort(-effects, kind="stable")[:most]

    terms = [f"{constant:z.{digits}g}"]
    for j in shown:
        sign = "-" if weights[j] < 0 else "+"
        terms.append(f"{sign} {abs(weights[j]):.{digits}g}*{encoding.names[j]}")
    if len(shown) < len(weights):
        terms.append(f"+ {counted(len(weights) - len(shown), 'smaller term')}")
    return terms


def _wrapped(left_side: str, terms: list[str]) -> list[str]:
    lines = [f"  {printable(left_side)} ="]
    for term in map(printable, terms):
        if len(lines[-1]) + len(term) >= WIDTH:
            lines.append("     ")
        lines[-1] += f" {term}"
    return lines
