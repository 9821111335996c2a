"""AND, OR, NAND and XOR by the perceptron and Hebbian rules, with 0/1 and with ±1."""

import numpy as np

from torch_neuron import Neuron, explain, fit, plots
from torch_neuron.cli.lab import Lab, run

INPUTS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
GATES = {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "NAND": [1, 1, 1, 0], "XOR": [0, 1, 1, 0]}
EPOCHS = {"perceptron": 100, "hebb": 1}  # Further Hebbian passes would only multiply the weights.


def learn_gate(lab: Lab, gate: str, rule: str, activation: str) -> Neuron:
    """Train one neuron, and print its line of the table."""
    inputs = INPUTS
    targets = np.array(GATES[gate])
    values = "0/1"
    if activation == "sign":
        inputs = 2 * inputs - 1
        targets = 2 * targets - 1
        values = "±1"

    neuron = Neuron.from_weights([0, 0], bias=0, activation=activation, device=lab.device)
    settings = lab.settings(f"{gate}-{rule}-{activation}")
    result = fit(
        neuron, inputs, targets, rule=rule, lr=1, epochs=EPOCHS[rule], shuffle=False, **settings
    )

    w1, w2 = neuron.weight[0].tolist()
    b = neuron.bias.item()
    right = len(inputs) - result.scores.mistakes
    print(
        f"{gate:<6}{rule:<12}{values:<8}{result.epochs:>6} "
        f"{w1:z4.0f}{w2:z4.0f}{b:z4.0f}{right:>5}/4  {result.stop}"
    )
    return neuron


def draw_boundaries(lab: Lab, neurons: dict[str, Neuron]) -> None:
    panels = plots.canvas(columns=2, rows=2, size=(5.4, 3.6))
    for ax, gate in zip(panels, GATES, strict=True):
        plots.boundary(neurons[gate], INPUTS, GATES[gate], title=gate, ax=ax)
    lab.save(panels, "boundaries.png")


def draw_learning_of_and(lab: Lab) -> None:
    """`explain` keeps every step of a run, so the boundary can be drawn after each."""
    neuron = Neuron.from_weights([0, 0], bias=0, activation="step")
    targets = GATES["AND"]
    steps = explain(neuron, INPUTS, targets, lr=1).steps
    path = [steps[0].before] + [step.after for step in steps]
    rows = [step.row - 1 for step in steps]  # A solution counts rows from 1, and a plot from 0.

    gif = plots.boundary_gif(neuron, INPUTS, targets, path, rows=rows)
    lab.save(gif, "and.gif")
    panels = plots.boundary_strip(neuron, INPUTS, targets, path, rows=rows, frames=12)
    lab.save(panels, "and-frames.png")


def main(lab: Lab) -> None:
    print("From zero weights, with learning rate 1 and the rows in order.\n")
    print("gate  rule        values  epochs   w1  w2   b  right  stop")
    trained = {}
    for rule in ("perceptron", "hebb"):
        for activation in ("step", "sign"):
            neurons = {}
            for gate in GATES:
                neurons[gate] = learn_gate(lab, gate, rule, activation)
            trained[rule, activation] = neurons
    print("\nOne Hebbian pass needs ±1 inputs, since an input of 0 teaches its weight nothing.")

    draw_boundaries(lab, trained["perceptron", "step"])
    draw_learning_of_and(lab)


if __name__ == "__main__":
    run(main, __doc__)
