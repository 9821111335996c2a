"""Gorman and Sejnowski's sonar study: 13 folds and 0 to 24 hidden units, beside their figures."""

from pathlib import Path

import numpy as np
import torch

from torch_neuron import Network, fit, load_dataset, plots, separability
from torch_neuron.checks import counted
from torch_neuron.cli.lab import Lab, run

FOLDS = 13
LR = 2
SPREAD = 0.3  # The starting weights are uniform between minus and plus this.
HIDDEN_UNITS = [0, 2, 3, 6, 12, 24]
PUBLISHED_TRAINING = [89.4, 96.5, 98.8, 99.7, 99.8, 99.8]  # In percent.
PUBLISHED_TEST = [77.1, 81.9, 82.0, 83.5, 84.7, 84.5]


def new_network(lab: Lab, inputs: int, units: int, seed: int) -> Network:
    """Sigmoid units, with an output for each class."""
    hidden = [units] if units else []
    network = Network(inputs, *hidden, 2, dtype=torch.float64)
    generator = torch.Generator().manual_seed(seed)
    for parameter in network.parameters():
        torch.nn.init.uniform_(parameter, -SPREAD, SPREAD, generator)
    return network.to(lab.device)


def cross_validate(
    lab: Lab, x: np.ndarray, t: np.ndarray, units: int, repeats: int, epochs: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each fold's accuracy in percent, on its training rows and on its test rows."""
    training = np.zeros((FOLDS, repeats))
    test = np.zeros((FOLDS, repeats))
    shuffled = np.random.default_rng(0).permutation(len(t))
    for fold, held_out in enumerate(np.array_split(shuffled, FOLDS)):
        rest = np.setdiff1d(shuffled, held_out)
        validation = x[held_out], t[held_out]
        for repeat in range(repeats):
            seed = fold * repeats + repeat
            network = new_network(lab, x.shape[1], units, seed)
            # One log for each size of network is enough.
            settings = lab.settings(f"{units}-hidden") if seed == 0 else {"method": lab.method}
            settings |= {"lr": LR, "epochs": epochs, "seed": seed}
            result = fit(network, x[rest], t[rest], validation=validation, **settings)
            training[fold, repeat] = 100 * result.scores.accuracy
            test[fold, repeat] = 100 * result.validation.accuracy
    return training.mean(1), test.mean(1)


def cells(folds: np.ndarray, published: float) -> str:
    return f"{folds.mean():>9.1f}{folds.std(ddof=1):>6.1f}{published:>11.1f}"


def main(lab: Lab, data: Path, repeats: int, epochs: int) -> None:
    rows = load_dataset(data, scale=False).encode()
    x, t = rows.inputs, rows.targets
    if len(rows.target.labels) != 2 or len(t) < FOLDS:
        raise ValueError(f"{data} needs {FOLDS} or more rows, with two classes in its last column")

    starts = counted(repeats, "start")
    print(f"{len(t)} rows, {FOLDS} folds, {starts} each, {epochs} epochs at lr {LR}.\n")
    print(f"{'hidden':>6}{'% right on training rows':>26}{'% right on test rows':>26}")
    print(f"{'units':>6}" + 2 * f"{'here':>9}{'sd':>6}{'published':>11}")
    training_means, test_means = [], []
    for i, units in enumerate(HIDDEN_UNITS):
        training, test = cross_validate(lab, x, t, units, repeats, epochs)
        print(f"{units:>6}{cells(training, PUBLISHED_TRAINING[i])}{cells(test, PUBLISHED_TEST[i])}")
        training_means.append(training.mean())
        test_means.append(test.mean())
    print(
        "\nsd is over the folds. The study ignored errors under 0.2, and here every error counts."
        "\nThe folds, the starting weights and the order of rows are this script's own."
    )
    found = separability(x, t)
    if found.separable:
        print(f"A plane separates all the rows, but with a margin of only {found.margin:.3g}.")

    curves = {
        "training rows": training_means,
        "training rows, published": PUBLISHED_TRAINING,
        "test rows": test_means,
        "test rows, published": PUBLISHED_TEST,
    }
    (ax,) = plots.canvas()
    plots.error_curve(curves, x=HIDDEN_UNITS, xlabel="hidden units", ylabel="% right", ax=ax)
    ax.set_xticks(HIDDEN_UNITS)
    lab.save(ax, "accuracy.png")
    (ax,) = plots.canvas()
    lab.save(plots.proof(found, x, class_names=rows.target.labels, ax=ax), "separability.png")


if __name__ == "__main__":
    run(main, __doc__, data="the sonar file: 60 numbers and a label a row", repeats=10, epochs=300)
