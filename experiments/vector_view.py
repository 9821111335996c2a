"""The vector view: the weight vector is normal to the boundary, and each mistake turns it."""

import math
from collections.abc import Sequence

from torch_neuron import Neuron, explain, fit, plots
from torch_neuron.cli.lab import Lab, run

INPUTS = [[1, 2], [-1, -2], [2, 1], [-2, 1], [2, -0.5], [-1.5, -1], [0.5, 1.5], [0.5, -2]]
TARGETS = [1, -1, 1, -1, 1, -1, 1, -1]
START = [-2, -0.5]
LR = 0.2


def angle(w: Sequence[float]) -> float:
    """The direction of w, in degrees anticlockwise from the x1 axis."""
    return math.degrees(math.atan2(w[1], w[0]))


def pair(vector: Sequence[float]) -> str:
    return f"({vector[0]:g}, {vector[1]:g})"


def main(lab: Lab) -> None:
    neuron = Neuron.from_weights(START, activation="sign", device=lab.device)
    # `explain` keeps every step of the run, and leaves the neuron as it is.
    steps = explain(neuron, INPUTS, TARGETS, lr=LR).steps

    size = 2 * LR  # On a mistake y = −t, so δ = t − y = 2t.
    print(f"A mistake adds {size}·t·x to w, which turns w towards x if t = 1 and away if t = −1.\n")
    print(f"{'step':>5}{'x':>12}{'t':>4}{'w after':>14}{'angle':>8}")
    print(f"{'start':>5}{'':>16}{pair(START):>14}{angle(START):>7.0f}°")
    for step in steps:
        is_mistake = step.delta[0] != 0
        if is_mistake:
            t = step.target[0]
            w = step.after[0]
            print(f"{step.step:>5}{pair(step.x):>12}{t:>4g}{pair(w):>14}{angle(w):>7.0f}°")

    result = fit(neuron, INPUTS, TARGETS, lr=LR, shuffle=False, **lab.settings("run"))
    print(f"\n{result.verdict} w = {pair(neuron.weight[0].tolist())}.")

    path = [steps[0].before] + [step.after for step in steps]
    rows = [step.row - 1 for step in steps]  # A solution counts rows from 1, and a plot from 0.
    panels = plots.boundary_strip(neuron, INPUTS, TARGETS, path, rows=rows, from_origin=True)
    lab.save(panels, "frames.png")
    gif = plots.boundary_gif(neuron, INPUTS, TARGETS, path, rows=rows, from_origin=True)
    lab.save(gif, "turning.gif")


if __name__ == "__main__":
    run(main, __doc__)
