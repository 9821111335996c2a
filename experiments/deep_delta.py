"""The vanishing gradient: the size of δ layer by layer, in a deep sigmoid stack and a ReLU one."""

import numpy as np
import torch

from torch_neuron import Network, fit, plots
from torch_neuron.cli.lab import Lab, run

DEPTH, WIDTH = 12, 16  # The hidden layers, and the units in each.
POINTS = np.random.default_rng(0).uniform(-1, 1, (200, 2))
IN_CIRCLE = np.hypot(POINTS[:, 0], POINTS[:, 1]) < 0.8


def new_network(activation: str, device: str) -> Network:
    sizes = [2, *[WIDTH] * DEPTH, 1]
    return Network(*sizes, hidden_activation=activation, seed=0, device=device, dtype=torch.float64)


def delta_sizes(network: Network) -> list[float]:
    """The root mean square of each layer's δ, over all rows and units. A δ is −∂E/∂z."""
    y, each_z = POINTS, []
    for layer in network:
        z = layer.z(y)
        y = layer.formulas.f(z)
        each_z.append(z)
    t = torch.tensor(IN_CIRCLE[:, None]).to(y)
    error = (0.5 * (t - y) ** 2).sum()
    gradients = torch.autograd.grad(error, each_z)
    return [gradient.square().mean().sqrt().item() for gradient in gradients]


def main(lab: Lab, epochs: int) -> None:
    sizes, runs = {}, {}
    for name, activation in {"sigmoid": "sigmoid", "ReLU": "relu"}.items():
        network = new_network(activation, lab.device)
        sizes[name] = delta_sizes(network)
        runs[name] = fit(network, POINTS, IN_CIRCLE, lr=0.02, epochs=epochs, **lab.settings(name))

    print(f"The size of δ before training, in {DEPTH} hidden layers of {WIDTH} and the output.\n")
    print(f"{'layer':>5}{'sigmoid':>12}{'ReLU':>12}")
    for i in range(DEPTH + 1):
        print(f"{i + 1:>5}{sizes['sigmoid'][i]:>12.2e}{sizes['ReLU'][i]:>12.2e}")
    print()
    for name, size in sizes.items():
        factor = (size[0] / size[DEPTH - 1]) ** (1 / (DEPTH - 1))
        print(f"{name}: each hidden layer passes back {factor:.2f} times its δ, on average.")
        print(f"  After {epochs} epochs: {runs[name].scores}")

    left, right = plots.canvas(2, size=(5.2, 4))
    names = {"xlabel": "layer, from the inputs to the output", "ylabel": "size of δ"}
    plots.error_curve(sizes, log=True, title="Before training", ax=left, **names)
    left.set_xticks(range(1, DEPTH + 2, 2))
    plots.error_curve(runs, title="Learning a circle", ax=right)
    lab.save(left, "delta.png")


if __name__ == "__main__":
    run(main, __doc__, epochs=100)
