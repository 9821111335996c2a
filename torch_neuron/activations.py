"""The activations y = f(a), where a = gain·z, each beside its slope dy/da written in terms of y.

A new activation is one more entry in `ACTIVATIONS`. Its formulas may use arithmetic and the names
imported from torch, because the compiled engines run them with their own versions of those names.
"""

from collections.abc import Callable
from math import inf, sqrt
from typing import NamedTuple

from torch import Tensor, ones_like, sigmoid, tanh, where, zeros_like


def step(a: Tensor) -> Tensor:
    """1 where a is above 0, and 0 elsewhere. `ones_like` keeps the precision of a."""
    return where(a > 0, ones_like(a), 0.0)


def step_firing(a: Tensor) -> Tensor:
    """The step of a neuron that fires at its threshold."""
    return where(a >= 0, ones_like(a), 0.0)


def sign(a: Tensor) -> Tensor:
    return where(a > 0, ones_like(a), -1.0)


def sign_firing(a: Tensor) -> Tensor:
    """The sign of a neuron that fires at its threshold."""
    return where(a >= 0, ones_like(a), -1.0)


def logistic_sigmoid(a: Tensor) -> Tensor:
    """1 / (1 + exp(−a))."""
    return sigmoid(a)


def sigmoid_slope(y: Tensor) -> Tensor:
    return y * (1 - y)


def hyperbolic_tangent(a: Tensor) -> Tensor:
    return tanh(a)


def tanh_slope(y: Tensor) -> Tensor:
    return 1 - y * y


def relu(a: Tensor) -> Tensor:
    """max(0, a)."""
    return where(a <= 0, 0.0, a)


def relu_slope(y: Tensor) -> Tensor:
    """1 where the output is above 0, and 0 elsewhere."""
    return step(y)


def identity(a: Tensor) -> Tensor:
    return a


def unit_slope(y: Tensor) -> Tensor:
    return ones_like(y)


def softmax(a: Tensor) -> Tensor:
    """exp(a) / Σ exp(a), over the outputs of a layer."""
    return a.softmax(-1)


def argmax(a: Tensor) -> Tensor:
    """1 for the largest output of a layer and 0 for the others. The first wins a tie."""
    winner = a.argmax(-1, keepdim=True)
    return zeros_like(a).scatter(-1, winner, 1.0)


class Activation(NamedTuple):
    """An entry of `ACTIVATIONS`. A new one needs only the fields that have no default."""

    name: str
    f: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]
    low: float  # y lies between `low` and `high`.
    high: float
    default_rule: str
    f_text: str = ""  # f as a worked solution writes it, if that is not name(a).
    slope_text: str = ""  # The slope likewise. It stands in a product, so a sum needs brackets.
    hard: bool = False  # y is only ever `low` or `high`.
    has_ties: bool = False  # y or its slope jumps, so it matters whether z is exactly 0.
    joint: bool = False  # f looks at all the outputs of a layer at once.
    linear: bool = False  # y is a itself.
    probability: bool = False  # y is a probability whose logit is a.
    firing: Callable[[Tensor], Tensor] | None = None  # The f of a neuron that is on at z = 0.
    start_gain: float = 1.0  # A hidden layer's first weights have the spread start_gain / √inputs.
    onnx: str | None = None  # The ONNX operator that computes f.

    @property
    def off(self) -> float:
        """The target of an output that should be off. That of one that should be on is 1."""
        return -1.0 if self.low == -1 else 0.0


# A hard activation is flat. `Neuron.forward` passes back a slope of 1 in place of its true 0.
# The slope of a softmax is never used, because its rule needs none.
ACTIVATIONS = {
    activation.name: activation
    for activation in (
        Activation(
            "step", step, unit_slope, low=0, high=1, default_rule="perceptron",
            hard=True, has_ties=True, firing=step_firing,
        ),
        Activation(
            "sign", sign, unit_slope, low=-1, high=1, default_rule="perceptron",
            hard=True, has_ties=True, firing=sign_firing,
        ),
        Activation(
            "sigmoid", logistic_sigmoid, sigmoid_slope, low=0, high=1, default_rule="delta",
            f_text="1 / (1 + exp(-a))", slope_text="y·(1 - y)",
            probability=True, start_gain=2.0, onnx="Sigmoid",
        ),
        Activation(
            "tanh", hyperbolic_tangent, tanh_slope, low=-1, high=1, default_rule="delta",
            f_text="tanh(a)", slope_text="(1 - y²)",
            onnx="Tanh",
        ),
        Activation(
            "relu", relu, relu_slope, low=0, high=inf, default_rule="delta",
            f_text="max(0, a)", slope_text="step(y)",
            has_ties=True, start_gain=sqrt(2), onnx="Relu",
        ),
        Activation(
            "identity", identity, unit_slope, low=-inf, high=inf, default_rule="adaline",
            f_text="a", slope_text="1",
            linear=True, onnx="Identity",
        ),
        Activation(
            "softmax", softmax, unit_slope, low=0, high=1, default_rule="logistic",
            f_text="exp(a) / (Σ exp(a))",
            joint=True, probability=True, onnx="Softmax",
        ),
        Activation(
            "argmax", argmax, unit_slope, low=0, high=1, default_rule="perceptron",
            f_text="(1 if z ≥ max(every z), else 0)",
            hard=True, has_ties=True, joint=True, onnx="Hardmax",
        ),
    )
}  # fmt: skip
