"""One forward and backward pass: each factor of the chain rule, by hand and by autograd.

∂E/∂w = ∂E/∂y · ∂y/∂net · ∂net/∂w
"""

import math

import torch

from torch_neuron import Neuron, fit, plots
from torch_neuron.cli.lab import Lab, run

INPUTS = [1.5, 3.0]
WEIGHTS = [0.4, -0.1]
TARGET = 1.0
FACTORS = ["∂E/∂y", "∂y/∂net", "∂net/∂w1", "∂net/∂w2", "∂E/∂w1", "∂E/∂w2"]

# Each case has an activation, its gain, and ∂y/∂net as one writes it by hand.
# 2 to the power of −net is exp(−ln 2·net), so the sigmoid with base 2 has a gain of ln 2.
CASES = {
    "sigmoid": ("sigmoid", 1, lambda y: y * (1 - y)),
    "sigmoid, base 2": ("sigmoid", math.log(2), lambda y: math.log(2) * y * (1 - y)),
    "tanh": ("tanh", 1, lambda y: 1 - y * y),
    "ReLU": ("relu", 1, lambda y: 1.0 if y > 0 else 0.0),
}


def by_hand(y: float, dy_dnet: float) -> list[float]:
    """The values of `FACTORS`, from the formulas."""
    de_dy = -(TARGET - y)
    dnet_dw1, dnet_dw2 = INPUTS
    de_dw1 = de_dy * dy_dnet * dnet_dw1
    de_dw2 = de_dy * dy_dnet * dnet_dw2
    return [de_dy, dy_dnet, dnet_dw1, dnet_dw2, de_dw1, de_dw2]


def derivative(of: torch.Tensor, along: torch.Tensor) -> list[float]:
    """∂of/∂along by autograd, with a number for each value in `along`."""
    (gradient,) = torch.autograd.grad(of, along, retain_graph=True)
    return gradient.flatten().tolist()


def by_autograd(
    w: torch.Tensor, net: torch.Tensor, y: torch.Tensor, error: torch.Tensor
) -> list[float]:
    """The values of `FACTORS`, from the record that torch kept of the forward pass."""
    (de_dy,) = derivative(error, y)
    (dy_dnet,) = derivative(y, net)
    dnet_dw1, dnet_dw2 = derivative(net, w)
    de_dw1, de_dw2 = derivative(error, w)
    return [de_dy, dy_dnet, dnet_dw1, dnet_dw2, de_dw1, de_dw2]


def main(lab: Lab) -> None:
    print(f"Inputs {INPUTS}, weights {WEIGHTS}, target {TARGET:g}, E = ½(t − y)².")
    runs = {}
    for name, (activation, gain, slope) in CASES.items():
        neuron = Neuron.from_weights(WEIGHTS, activation=activation, gain=gain, device=lab.device)
        net = neuron.net(INPUTS)
        y = neuron.formulas.f(gain * net)
        error = 0.5 * (TARGET - y) ** 2
        print(f"\n{name}: net = {net.item():.9f}, y = {y.item():.9f}, E = {error.item():.9f}")

        manual = by_hand(y.item(), slope(y.item()))
        automatic = by_autograd(neuron.weight, net, y, error)
        print(f"  {'':<10}{'by hand':>14}{'autograd':>14}")
        for i, factor in enumerate(FACTORS):
            print(f"  {factor:<10}{manual[i]:>14.9f}{automatic[i]:>14.9f}")

        # w − ∂E/∂w is the delta rule at learning rate 1. ReLU's slope of 1 needs a smaller step.
        lr = 0.1 if activation == "relu" else 1
        runs[name] = fit(neuron, [INPUTS], [TARGET], lr=lr, epochs=8, **lab.settings(name))
        first_pass = runs[name].history[0]
        print(f"  w − {lr}·∂E/∂w = ({first_pass['w1']:.9f}, {first_pass['w2']:.9f})")

    (ax,) = plots.canvas()
    plots.error_curve(runs, xlabel="pass", ylabel="E", ax=ax)
    lab.save(ax, "error.png")


if __name__ == "__main__":
    run(main, __doc__)
