"""The activations y = f(a), where a = gain·z, each beside its slope dy/da written in terms of y.

The formulas use only arithmetic and the four names imported from torch, so the compiled engines
run these same functions with their own versions of those names.
"""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from torch import Tensor, ones_like, sigmoid, tanh, where


def step(a: Tensor) -> Tensor:
    return where(a > 0, ones_like(a), 0.0)


def step_firing(a: Tensor) -> Tensor:
    return where(a >= 0, ones_like(a), 0.0)


def sign(a: Tensor) -> Tensor:
    return where(a > 0, ones_like(a), -1.0)


def sign_firing(a: Tensor) -> Tensor:
    return where(a >= 0, ones_like(a), -1.0)


def logistic_sigmoid(a: Tensor) -> Tensor:
    return sigmoid(a)


def sigmoid_slope(y: Tensor) -> Tensor:
    return y * (1 - y)


def hyperbolic_tangent(a: Tensor) -> Tensor:
    return tanh(a)


def tanh_slope(y: Tensor) -> Tensor:
    return 1 - y * y


def relu(a: Tensor) -> Tensor:
    return where(a <= 0, 0.0, a)


def relu_slope(y: Tensor) -> Tensor:
    return step(y)


def identity(a: Tensor) -> Tensor:
    return a


def unit_slope(y: Tensor) -> Tensor:
    return ones_like(y)


def settle(z: Tensor, band: Tensor) -> Tensor:
    """A z within `band` of zero is zero on paper: only rounding put it on one side."""
    return where((z <= band) & (z >= -band), 0.0, z)


class Activation(NamedTuple):
    name: str
    f: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]
    low: float  # the range of y
    high: float
    default_rule: str
    firing: Callable[[Tensor], Tensor] | None = None  # f for a neuron that fires at its threshold

    @property
    def hard(self) -> bool:
        """Whether y is only ever `low` or `high`."""
        return self.firing is not None

    @property
    def has_ties(self) -> bool:
        """Whether y or its slope jumps at z = 0."""
        return self.hard or self.name == "relu"


# Step and sign are flat; their unit slope is the surrogate that `Neuron.forward` passes back.
ACTIVATIONS = {
    activation.name: activation
    for activation in (
        Activation("step", step, unit_slope, 0, 1, "perceptron", step_firing),
        Activation("sign", sign, unit_slope, -1, 1, "perceptron", sign_firing),
        Activation("sigmoid", logistic_sigmoid, sigmoid_slope, 0, 1, "delta"),
        Activation("tanh", hyperbolic_tangent, tanh_slope, -1, 1, "delta"),
        Activation("relu", relu, relu_slope, 0, inf, "delta"),
        Activation("identity", identity, unit_slope, -inf, inf, "adaline"),
    )
}
