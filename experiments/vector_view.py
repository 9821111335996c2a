"""The vector view: the weight vector is normal to the boundary, and each mistake turns it."""

import math

from torch_neuron import Neuron, explain, fit, plots
from torch_neuron.cli.lab import Lab, run

INPUTS = [[1, 2], [-1, -2], [2, 1], [-2, 1], [2, -0.5], [-1.5, -1], [0.5, 1.5], [0.5, -2]]
TARGETS = [1, -1, 1, -1, 1, -1, 1, -1]
START, LR = [-2, -0.5], 0.2


def angle(w: list[float]) -> float:
    return math.degrees(math.atan2(w[1], w[0]))


def main(lab: Lab) -> None:
    neuron = Neuron.from_weights(START, None, "sign", device=lab.device)
    steps = explain(neuron, INPUTS, TARGETS, lr=LR).steps
    print(
        f"A mistake adds {2 * LR}·t·x to w, which turns w towards x if t = 1 and away if t = −1.\n"
    )
    print(f"{'step':>5}{'x':>12}{'t':>4}{'w after':>14}{'angle':>8}")
    print(f"{'start':>5}{'':>16}{'({:g}, {:g})'.format(*START):>14}{angle(START):>7.0f}°")
    for step in steps:
        if step.delta.any():
            x, w = ("({:g}, {:g})".format(*v) for v in (step.x, step.after[0]))
            print(f"{step.step:>5}{x:>12}{step.target[0]:>4g}{w:>14}{angle(step.after[0]):>7.0f}°")
    result = fit(neuron, INPUTS, TARGETS, lr=LR, shuffle=False, **lab.settings("run"))
    print(f"\n{result.verdict} w = ({neuron.weight[0, 0]:g}, {neuron.weight[0, 1]:g}).")

    path = [steps[0].before, *(step.after for step in steps)]
    options = {"rows": [step.row - 1 for step in steps], "from_origin": True}
    lab.save(plots.boundary_strip(neuron, INPUTS, TARGETS, path, **options)[0], "frames.png")
    lab.save(plots.boundary_gif(neuron, INPUTS, TARGETS, path, **options), "turning.gif")


if __name__ == "__main__":
    run(main, __doc__)
