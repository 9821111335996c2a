"""The perceptron's capacity: how many random labellings it learns, beside Cover's formula."""

from math import comb

import numpy as np

from torch_neuron import Neuron, fit, plots, separability
from torch_neuron.cli.lab import Lab, run

INPUTS, ROWS = 10, [10, 14, 17, 20, 23, 26, 30, 40]


def cover(rows: int) -> float:
    """The share of labellings of points in general position that a plane through 0 separates."""
    return sum(comb(rows - 1, k) for k in range(INPUTS)) / 2 ** (rows - 1)


def main(lab: Lab, labellings: int, epochs: int) -> None:
    print(f"{labellings} random labellings of random points with {INPUTS} inputs and no bias.\n")
    print(f"{'rows':>5}{'Cover':>8}{'separable':>11}{'learned':>9}")
    random, shares = np.random.default_rng(0), []
    for rows in ROWS:
        x, labels = random.normal(size=(rows, INPUTS)), random.choice([-1, 1], (rows, labellings))
        separable = np.mean([separability(x, t, bias=False).separable is True for t in labels.T])
        # Each output learns one labelling, so one single-layer perceptron tries them all.
        layer = Neuron.from_weights(np.zeros((labellings, INPUTS)), None, "sign", device=lab.device)
        fit(layer, x, labels, rule="margin", lr=1, epochs=epochs, **lab.settings(f"{rows}-rows"))
        learned = (layer(x).numpy(force=True) == labels).all(0).mean()
        print(f"{rows:>5}{cover(rows):>8.3f}{separable:>11.3f}{learned:>9.3f}")
        shares.append((cover(rows), separable, learned))
    print("\nHalf are separable at two rows a weight. Some of those need more epochs to learn.")

    names = ["Cover's formula", "separable", f"learned in {epochs:,} epochs"]
    curves = dict(zip(names, np.transpose(shares), strict=True))
    labelled = {"xlabel": "rows for each weight", "ylabel": "share of labellings"}
    ax = plots.error_curve(curves, x=np.divide(ROWS, INPUTS), ax=plots.canvas()[0], **labelled)
    lab.save(ax, "capacity.png")


if __name__ == "__main__":
    run(main, __doc__, labellings=200, epochs=1000)
