"""One forward and backward pass: each factor of the chain rule, by hand and by autograd."""

import math

import torch
from torch.autograd import grad

from torch_neuron import Neuron, fit, plots
from torch_neuron.cli.lab import Lab, run

INPUTS, WEIGHTS, TARGET = [1.5, 3.0], [0.4, -0.1], 1.0
CASES = {  # the activation, its gain, and ∂y/∂net as one writes it by hand
    "sigmoid": ("sigmoid", 1, lambda y: y * (1 - y)),
    "sigmoid, base 2": ("sigmoid", math.log(2), lambda y: math.log(2) * y * (1 - y)),
    "tanh": ("tanh", 1, lambda y: 1 - y * y),
    "ReLU": ("relu", 1, lambda y: float(y > 0)),
}


def main(lab: Lab) -> None:
    print(f"Inputs {INPUTS}, weights {WEIGHTS}, target {TARGET:g}, E = ½(t − y)².")
    curves = {}
    for name, (activation, gain, slope) in CASES.items():
        neuron = Neuron.from_weights(WEIGHTS, None, activation, gain=gain, device=lab.device)
        net = neuron.net(INPUTS)
        y = neuron.formulas.f(gain * net)
        error = 0.5 * (TARGET - y) ** 2
        print(f"\n{name}: net = {net.item():.9f}, y = {y.item():.9f}, E = {error.item():.9f}")

        de_dy, dy_dnet = y.item() - TARGET, slope(y.item())
        de_dw = [de_dy * dy_dnet * x for x in INPUTS]
        by_hand = [de_dy, dy_dnet, *INPUTS, *de_dw]
        pairs = [(error, y), (y, net), (net, neuron.weight), (error, neuron.weight)]
        by_autograd = torch.cat([grad(a, b, retain_graph=True)[0].flatten() for a, b in pairs])
        print(f"  {'':<10}{'by hand':>14}{'autograd':>14}")
        factors = ["∂E/∂y", "∂y/∂net", "∂net/∂w1", "∂net/∂w2", "∂E/∂w1", "∂E/∂w2"]
        for factor, hand, auto in zip(factors, by_hand, by_autograd.tolist(), strict=True):
            print(f"  {factor:<10}{hand:>14.9f}{auto:>14.9f}")

        # w − ∂E/∂w is the delta rule at learning rate 1. ReLU's slope of 1 needs a smaller step.
        lr = 0.1 if activation == "relu" else 1
        curves[name] = fit(neuron, [INPUTS], [TARGET], lr=lr, epochs=8, **lab.settings(name))
        w1, w2 = curves[name].history[["w1", "w2"]][0]
        print(f"  w − {lr}·∂E/∂w = ({w1:.9f}, {w2:.9f})")

    (ax,) = plots.canvas()
    lab.save(plots.error_curve(curves, xlabel="pass", ylabel="E", ax=ax), "error.png")


if __name__ == "__main__":
    run(main, __doc__)
