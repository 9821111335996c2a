"""Gorman and Sejnowski's sonar study without hidden units: 13 folds, beside their figures."""

from pathlib import Path

import numpy as np

from torch_neuron import Neuron, fit, plots, separability
from torch_neuron.cli.lab import Lab, run
from torch_neuron.tables.dataset import load_dataset

FOLDS, LR, SPREAD = 13, 2, 0.3
PUBLISHED = {"training": 0.894, "test": 0.771}


def main(lab: Lab, data: Path, repeats: int, epochs: int) -> None:
    rows = load_dataset(data, scale=False).encode()
    x, t, random = rows.inputs, rows.targets, np.random.default_rng(0)
    if len(rows.target.labels) != 2 or len(t) < FOLDS:
        raise ValueError(f"{data} needs {FOLDS} or more rows, with two classes in its last column")

    runs = []
    for fold, test in enumerate(np.array_split(random.permutation(len(t)), FOLDS), 1):
        train = np.setdiff1d(np.arange(len(t)), test)
        for seed in range(repeats):
            start = random.uniform(-SPREAD, SPREAD, (2, x.shape[1] + 1))
            neuron = Neuron.from_weights(start[:, :-1], start[:, -1], device=lab.device)
            settings = {"method": lab.method} if seed else lab.settings(f"fold-{fold}")
            settings |= {"lr": LR, "epochs": epochs, "seed": seed}
            runs.append(fit(neuron, x[train], t[train], validation=(x[test], t[test]), **settings))

    print(f"{len(t)} rows, {FOLDS} folds, {repeats} start(s) each, {epochs} epochs at lr {LR}.\n")
    print(f"{'accuracy':<10}{'here':>7}{'sd':>7}{'published':>11}")
    scores = {"training": [r.scores for r in runs], "test": [r.validation for r in runs]}
    for name, published in PUBLISHED.items():
        folds = np.reshape([s.accuracy for s in scores[name]], (FOLDS, repeats)).mean(1)
        print(f"{name:<10}{folds.mean():>7.1%}{folds.std(ddof=1):>7.1%}{published:>11.1%}")
    print(
        "\nsd is over the folds. The study ignored errors under 0.2, and here every error counts."
        "\nThe folds, the starting weights and the order of rows are this script's own."
    )
    found = separability(x, t)
    if found.separable:
        print(f"Yet a plane separates all the rows, with a margin of only {found.margin:.3g}.")

    columns = {"training": "accuracy", "test": "val_accuracy"}
    curves = {name: np.mean([r.history[c] for r in runs], 0) for name, c in columns.items()}
    (ax,) = plots.canvas()
    lab.save(plots.error_curve(curves, xlabel="epoch", ylabel="mean accuracy", ax=ax), "folds.png")
    proof = plots.proof(found, x, class_names=rows.target.labels, ax=plots.canvas()[0])
    lab.save(proof, "separability.png")


if __name__ == "__main__":
    run(main, __doc__, data="the sonar file: 60 numbers and a label a row", repeats=10, epochs=300)
