"""Points above and below a line: guessing or trained, with or without a bias, raw or scaled."""

import numpy as np

from torch_neuron import Neuron, fit, plots
from torch_neuron.cli.lab import Lab, run

SIZE = 500  # The points lie in a square with sides of this length.
POINTS = np.random.default_rng(0).uniform(0, SIZE, (200, 2))
X, Y = POINTS.T
SIDES = np.where(Y > 0.4 * X + 150, 1, -1)
# Any start will do. The tutorial draws its own from −1 to 1.
WEIGHTS = [0.74, -0.53]
BIAS = 0.2


def main(lab: Lab, epochs: int) -> None:
    print(f"{len(POINTS)} points, +1 above y = 0.4x + 150 and −1 below.\n")
    print(f"{'':<22}{'epochs':>7}{'wrong':>7}")
    # Each case has its inputs, its bias, and the most epochs that it may take.
    cases = {
        "untrained": (POINTS, BIAS, 0),
        "raw, no bias": (POINTS, None, epochs),
        "raw, with a bias": (POINTS, BIAS, epochs),
        "scaled, no bias": (POINTS / SIZE, None, epochs),
        "scaled, with a bias": (POINTS / SIZE, BIAS, epochs),
    }
    *panels, last_panel = plots.canvas(columns=3, rows=2, size=(5.6, 3.9))
    runs = {}
    for ax, name in zip(panels, cases, strict=True):
        inputs, bias, most_epochs = cases[name]
        neuron = Neuron.from_weights(WEIGHTS, bias, activation="sign", device=lab.device)
        runs[name] = fit(neuron, inputs, SIDES, lr=0.1, epochs=most_epochs, **lab.settings(name))
        wrong = runs[name].scores.mistakes
        print(f"{name:<22}{runs[name].epochs:>7}{wrong:>7}")
        plots.boundary(
            neuron,
            inputs,
            SIDES,
            feature_names=["x", "y"],
            class_names=["below", "above"],
            title=f"{name}: {wrong} wrong",
            ax=ax,
        )
    print("\nWithout a bias the boundary passes through (0, 0), and the true line does not.")
    print("On raw coordinates the bias moves hundreds of times more slowly than the weights.")
    last_panel.remove()
    lab.save(panels, "boundaries.png")

    with_a_bias = {name: runs[name] for name in ("raw, with a bias", "scaled, with a bias")}
    (ax,) = plots.canvas()
    plots.error_curve(with_a_bias, "mistakes", ax=ax)
    lab.save(ax, "mistakes.png")


if __name__ == "__main__":
    run(main, __doc__, epochs=300)
