"""XOR: the cycle, the proof that no neuron can learn it, and two ways out."""

import numpy as np
import torch

from torch_neuron import Network, Neuron, explain, fit, plots, separability, sweep
from torch_neuron.cli.lab import Lab, run

INPUTS = [[0, 0], [0, 1], [1, 0], [1, 1]]
TARGETS = [0, 1, 1, 0]
HIDDEN_UNITS = [1, 2, 3, 4, 8]
MOMENTA = [0, 0.5, 0.9, 0.99]
# XOR counts as learned once every output is within 0.1 of its target.
BACKPROPAGATION = {"lr": 0.5, "goal": 0.1, "goal_on": "error"}


def one_neuron(lab: Lab) -> None:
    neuron = Neuron.from_weights([0, 0], bias=0, activation="step", device=lab.device)
    cycle = fit(neuron, INPUTS, TARGETS, lr=1, shuffle=False, **lab.settings("one-neuron"))
    print(f"1. One neuron\n{cycle.verdict}")
    print("From there, each epoch goes round the same weights (w1, w2, b):")
    for step in explain(neuron, INPUTS, TARGETS, lr=1, epochs=1).steps:
        print(f"  {step.before[0].tolist()} meets {INPUTS[step.row - 1]}: {step.after[0].tolist()}")

    found = separability(INPUTS, TARGETS)
    print(f"\n2. The proof\n{found}")

    wider = [[x1, x2, x1 * x2] for x1, x2 in INPUTS]
    neuron = Neuron.from_weights([0, 0, 0], bias=0, activation="step", device=lab.device)
    product = fit(neuron, wider, TARGETS, lr=1, shuffle=False, **lab.settings("product"))
    print(f"\n3. A third input, x1·x2\n{product.verdict}")
    print(f"  w = {neuron.weight[0].tolist()}, b = {neuron.bias.item():z}")
    print(f"  outputs {neuron(wider).flatten().tolist()}")

    left, right = plots.canvas(columns=2, size=(5.6, 4))
    plots.proof(found, INPUTS, ax=left)
    plots.error_curve({"x1 and x2": cycle, "with x1·x2": product}, "mistakes", ax=right)
    lab.save(left, "one-neuron.png")


def one_network(lab: Lab) -> None:
    # Not every start learns it. That of seed 0 gets stuck with two outputs near 0.5.
    network = Network(2, 2, 1, seed=8, device=lab.device, dtype=torch.float64)
    settings = BACKPROPAGATION | lab.settings("network")
    result = fit(network, INPUTS, TARGETS, momentum=0.9, epochs=1000, **settings)
    outputs = [round(y, 3) for y in network(INPUTS).flatten().tolist()]
    print(f"\n4. Two hidden units, by backpropagation\n{result.verdict}\n  outputs {outputs}")

    strip = plots.boundary_strip(network, INPUTS, TARGETS, result, hidden_lines=True)
    lab.save(strip, "network.png")
    gif = plots.boundary_gif(
        network, INPUTS, TARGETS, result, hidden_lines=True, frames=20, seconds=0.3
    )
    lab.save(gif, "learning.gif")


def many_starts(lab: Lab, starts: int, epochs: int) -> None:
    print(f"\n5. The share of {starts:,} random starts that learn it within {epochs:,} epochs")
    print(f"{'hidden':>6} | momentum")
    print(f"{'units':>6} |" + "".join(f"{momentum:>8}" for momentum in MOMENTA))
    grid = {"momentum": MOMENTA, "seed": range(starts), "fresh_weights": True}
    table = []
    for units in HIDDEN_UNITS:
        network = Network(2, units, 1, device=lab.device, dtype=torch.float64)
        result = sweep(
            network, INPUTS, TARGETS, epochs=epochs, method=lab.method, **grid, **BACKPROPAGATION
        )
        has_learned = result.table["stop"] == "converged"
        shares = has_learned.reshape(len(MOMENTA), starts).mean(1)
        print(f"{units:>6} |" + "".join(f"{share:>8.1%}" for share in shares))
        table.append(100 * shares)

    labels = [f"momentum {momentum}" for momentum in MOMENTA]
    curves = dict(zip(labels, np.transpose(table), strict=True))
    (ax,) = plots.canvas()
    names = {"xlabel": "hidden units", "ylabel": "starts that learn XOR (%)"}
    plots.error_curve(curves, x=HIDDEN_UNITS, ax=ax, **names)
    lab.save(ax, "starts.png")


def main(lab: Lab, starts: int, epochs: int) -> None:
    one_neuron(lab)
    one_network(lab)
    many_starts(lab, starts, epochs)


if __name__ == "__main__":
    run(main, __doc__, starts=1000, epochs=1000)
