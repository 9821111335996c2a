"""AND, OR, NAND and XOR by the perceptron and Hebbian rules, with 0/1 and with ±1."""

import itertools

import numpy as np

from torch_neuron import Neuron, explain, fit, plots
from torch_neuron.cli.lab import Lab, run

BITS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
GATES = {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "NAND": [1, 1, 1, 0], "XOR": [0, 1, 1, 0]}
EPOCHS = {"perceptron": 100, "hebb": 1}  # further Hebbian passes only multiply the weights


def main(lab: Lab) -> None:
    print("From zero weights, with learning rate 1 and the rows in order.\n")
    print("gate  rule        values  epochs   w1  w2   b  right  stop")
    panels = iter(plots.canvas(2, 2, (5.4, 3.6)))
    for rule, activation, gate in itertools.product(EPOCHS, ["step", "sign"], GATES):
        inputs, targets, values = BITS, np.array(GATES[gate]), "0/1"
        if activation == "sign":
            inputs, targets, values = 2 * inputs - 1, 2 * targets - 1, "±1"
        neuron = Neuron.from_weights([0, 0], 0, activation, device=lab.device)
        settings = lab.settings(f"{gate}-{activation}")
        result = fit(
            neuron, inputs, targets, rule=rule, lr=1, epochs=EPOCHS[rule], shuffle=False, **settings
        )
        weights = "".join(f"{w:z4.0f}" for w in [*neuron.weight[0].tolist(), neuron.bias.item()])
        right = 4 - result.scores.mistakes
        print(
            f"{gate:<6}{rule:<12}{values:<8}{result.epochs:>6} {weights}{right:>5}/4  {result.stop}"
        )
        if (rule, activation) == ("perceptron", "step"):
            ax = plots.boundary(neuron, inputs, targets, title=gate, ax=next(panels))
    print("\nOne Hebbian pass needs ±1 inputs, since an input of 0 teaches its weight nothing.")
    lab.save(ax, "boundaries.png")

    start = Neuron.from_weights([0, 0], 0, "step")
    steps = explain(start, BITS, GATES["AND"], lr=1).steps
    path, rows = [steps[0].before, *(s.after for s in steps)], [s.row - 1 for s in steps]
    lab.save(plots.boundary_gif(start, BITS, GATES["AND"], path, rows=rows), "and.gif")
    strip = plots.boundary_strip(start, BITS, GATES["AND"], path, rows=rows, frames=12)
    lab.save(strip[0], "and-frames.png")


if __name__ == "__main__":
    run(main, __doc__)
