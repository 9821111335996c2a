"""Points above and below a line: guessing or trained, with or without a bias, raw or scaled."""

import numpy as np

from torch_neuron import Neuron, fit, measure, plots
from torch_neuron.cli.lab import Lab, run

POINTS = np.random.default_rng(0).uniform(0, 500, (200, 2))
SIDES = np.where(POINTS[:, 1] > 0.4 * POINTS[:, 0] + 150, 1, -1)
START = [0.74, -0.53, 0.2]  # any start will do; the tutorial draws its own from −1 to 1


def main(lab: Lab, epochs: int) -> None:
    print(f"{len(POINTS)} points, +1 above y = 0.4x + 150 and −1 below.\n")
    print(f"{'':<22}{'epochs':>7}{'wrong':>7}")
    cases = {  # the inputs, the bias, and the most epochs
        "untrained": (POINTS, START[2], 0),
        "raw, no bias": (POINTS, None, epochs),
        "raw, with a bias": (POINTS, START[2], epochs),
        "scaled, no bias": (POINTS / 500, None, epochs),
        "scaled, with a bias": (POINTS / 500, START[2], epochs),
    }
    axes, curves = plots.canvas(3, 2, (5.6, 3.9)), {}
    for ax, (name, (inputs, bias, most)) in zip(axes, cases.items(), strict=False):
        neuron = Neuron.from_weights(START[:2], bias, "sign", device=lab.device)
        if most:
            curves[name] = fit(neuron, inputs, SIDES, lr=0.1, epochs=most, **lab.settings(name))
        wrong = measure(neuron, inputs, SIDES).mistakes
        print(f"{name:<22}{curves[name].epochs if most else 0:>7}{wrong:>7}")
        names = {"feature_names": ["x", "y"], "class_names": ["below", "above"]}
        plots.boundary(neuron, inputs, SIDES, title=f"{name}: {wrong} wrong", ax=ax, **names)
    print(
        "\nWithout a bias the boundary passes through (0, 0), and the true line does not.\n"
        "On raw coordinates the bias moves hundreds of times more slowly than the weights."
    )
    axes[-1].remove()
    lab.save(axes[0], "boundaries.png")
    with_bias = {name: curve for name, curve in curves.items() if "with" in name}
    lab.save(plots.error_curve(with_bias, "mistakes", ax=plots.canvas()[0]), "mistakes.png")


if __name__ == "__main__":
    run(main, __doc__, epochs=300)
