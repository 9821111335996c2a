"""The perceptron's capacity: how many random labellings it learns, beside Cover's formula."""

from math import comb

import numpy as np

from torch_neuron import Neuron, fit, plots, separability
from torch_neuron.cli.lab import Lab, run

INPUTS = 10
ROWS = [10, 14, 17, 20, 23, 26, 30, 40]


def cover(rows: int) -> float:
    """The share of labellings of points in general position that a plane through 0 separates."""
    separable = 2 * sum(comb(rows - 1, k) for k in range(INPUTS))
    return separable / 2**rows


def share_separable(x: np.ndarray, labels: np.ndarray) -> float:
    """Each column of `labels` is one labelling of the rows of x."""
    count = 0
    for targets in labels.T:
        if separability(x, targets, bias=False).separable:
            count += 1
    return count / labels.shape[1]


def share_learned(lab: Lab, x: np.ndarray, labels: np.ndarray, epochs: int) -> float:
    """Each output learns one labelling, so one single-layer perceptron tries them all."""
    rows, labellings = labels.shape
    zeros = np.zeros((labellings, INPUTS))
    layer = Neuron.from_weights(zeros, activation="sign", device=lab.device)
    fit(layer, x, labels, rule="margin", lr=1, epochs=epochs, **lab.settings(f"{rows}-rows"))

    outputs = layer(x).numpy(force=True)
    has_every_row_right = (outputs == labels).all(axis=0)
    return has_every_row_right.mean()


def main(lab: Lab, labellings: int, epochs: int) -> None:
    print(f"{labellings} random labellings of random points with {INPUTS} inputs and no bias.\n")
    print(f"{'rows':>5}{'Cover':>8}{'separable':>11}{'learned':>9}")
    random = np.random.default_rng(0)
    by_formula, separable, learned = [], [], []
    for rows in ROWS:
        x = random.normal(size=(rows, INPUTS))
        labels = random.choice([-1, 1], size=(rows, labellings))
        by_formula.append(cover(rows))
        separable.append(share_separable(x, labels))
        learned.append(share_learned(lab, x, labels, epochs))
        print(f"{rows:>5}{by_formula[-1]:>8.3f}{separable[-1]:>11.3f}{learned[-1]:>9.3f}")
    print("\nHalf are separable at two rows a weight. Some of those need more epochs to learn.")

    curves = {
        "Cover's formula": by_formula,
        "separable": separable,
        f"learned in {epochs:,} epochs": learned,
    }
    rows_a_weight = [rows / INPUTS for rows in ROWS]
    (ax,) = plots.canvas()
    plots.error_curve(
        curves, x=rows_a_weight, xlabel="rows for each weight", ylabel="share of labellings", ax=ax
    )
    lab.save(ax, "capacity.png")


if __name__ == "__main__":
    run(main, __doc__, labellings=200, epochs=1000)
