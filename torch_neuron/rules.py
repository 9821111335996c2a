"""The learning rules: each one's δ, beside the loss whose slope along z is −δ.

Every rule moves the weights the same way, dw = lr·δ·x. They differ only in δ, which is made from
the target t, the output y, z = net − threshold and the slope dy/dz.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, where
from torch.nn.functional import logsigmoid

from torch_neuron.activations import ACTIVATIONS, Activation
from torch_neuron.checks import choice


def perceptron(t: Tensor, y: Tensor, z: Tensor, dy_dz: Tensor, gain: float, m: Tensor) -> Tensor:
    return t - y


def perceptron_loss(t: Tensor, y: Tensor, z: Tensor, gain: float, m: float) -> Tensor:
    return abs((t - y) * z)


def margin(t: Tensor, y: Tensor, z: Tensor, dy_dz: Tensor, gain: float, m: Tensor) -> Tensor:
    return where(t * z <= m, t, 0.0)


def hinge_loss(t: Tensor, y: Tensor, z: Tensor, gain: float, m: float) -> Tensor:
    return where(t * z <= m, m - t * z, 0.0)


def delta(t: Tensor, y: Tensor, z: Tensor, dy_dz: Tensor, gain: float, m: Tensor) -> Tensor:
    return (t - y) * dy_dz


def delta_loss(t: Tensor, y: Tensor, z: Tensor, gain: float, m: float) -> Tensor:
    return 0.5 * (t - y) * (t - y)


def adaline(t: Tensor, y: Tensor, z: Tensor, dy_dz: Tensor, gain: float, m: Tensor) -> Tensor:
    return t - z


def adaline_loss(t: Tensor, y: Tensor, z: Tensor, gain: float, m: float) -> Tensor:
    return 0.5 * (t - z) * (t - z)


def logistic(t: Tensor, y: Tensor, z: Tensor, dy_dz: Tensor, gain: float, m: Tensor) -> Tensor:
    return gain * (t - y)


def cross_entropy(t: Tensor, y: Tensor, z: Tensor, gain: float, m: float) -> Tensor:
    a = gain * z  # −t·log y − (1 − t)·log(1 − y), in a form that keeps its digits at any a
    return where(a > 0, 1 - t, -t) * a - logsigmoid(abs(a))


def hebb(t: Tensor, y: Tensor, z: Tensor, dy_dz: Tensor, gain: float, m: Tensor) -> Tensor:
    return t


def hebb_loss(t: Tensor, y: Tensor, z: Tensor, gain: float, m: float) -> Tensor:
    return -t * z


def bipolar(t: Tensor) -> Tensor:
    """0/1 targets as −1/+1."""
    return 2 * t - 1


class Rule(NamedTuple):
    name: str
    delta: Callable[[Tensor, Tensor, Tensor, Tensor, float, Tensor], Tensor]
    loss: Callable[[Tensor, Tensor, Tensor, float, float], Tensor]
    activations: tuple[str, ...]
    reason: str = ""  # why it serves no other activation
    on_z: bool = False  # it works on z, so it reads a step neuron's target of 0 as −1
    on_mistakes: bool = False  # δ is 0 on a right row, so a clean epoch ends training


HARD = ("step", "sign")
SMOOTH = ("sigmoid", "tanh", "relu", "identity")
_ON_OFF = "corrects an output that is either on or off"
_SLOPE = "multiplies by the slope of the activation, and that of a step is 0"
_LINEAR = "fits z itself to the target, which a curved activation would then distort"
_ODDS = "reads the output as a probability"

RULES = {
    rule.name: rule
    for rule in (
        Rule("perceptron", perceptron, perceptron_loss, HARD, _ON_OFF, on_mistakes=True),
        Rule("margin", margin, hinge_loss, HARD, _ON_OFF, on_z=True, on_mistakes=True),
        Rule("delta", delta, delta_loss, SMOOTH, _SLOPE),
        Rule("adaline", adaline, adaline_loss, ("identity", *HARD), _LINEAR, on_z=True),
        Rule("logistic", logistic, cross_entropy, ("sigmoid",), _ODDS),
        Rule("hebb", hebb, hebb_loss, tuple(ACTIVATIONS), on_z=True),
    )
}


def rule_for(activation: Activation, name: str | None) -> Rule:
    """The named rule, or the activation's default; a pair that cannot work is refused."""
    rule = RULES[choice("rule", activation.default_rule if name is None else name, RULES)]
    if activation.name not in rule.activations:
        raise ValueError(
            f"rule {rule.name!r} cannot train a {activation.name} neuron: it {rule.reason}. "
            f"Use rule {activation.default_rule!r}, or activation {rule.activations[0]!r}."
        )
    return rule
