"""How many updates the lecture's example needs, over learning rate and momentum."""

import numpy as np

from torch_neuron import Neuron, plots, sweep
from torch_neuron.classroom.lecture import GOAL, INPUTS, TARGETS, WEIGHTS
from torch_neuron.cli.lab import Lab, run

LRS = [0.1, 0.2, 0.45, 1, 2, 5, 10]
MOMENTA = [0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95]


def main(lab: Lab) -> None:
    neuron = Neuron.from_weights(WEIGHTS, device=lab.device)
    result = sweep(
        neuron,
        INPUTS,
        TARGETS,
        lr=LRS,
        momentum=MOMENTA,
        goal=GOAL,
        goal_on="delta",
        epochs=10_000,
        **lab.settings("trials"),
    )

    # The example has a single row, so an epoch is one update. NaN marks a missed goal.
    updates = np.full((len(LRS), len(MOMENTA)), np.nan)
    for trial in result.trials:
        if trial["stop"] == "converged":
            row = LRS.index(trial["lr"])
            column = MOMENTA.index(trial["momentum"])
            updates[row, column] = trial["epochs"]

    print(f"Updates until δ is under {GOAL}.\n")
    print(f"{'lr':>5} | momentum")
    print(f"{'':>5} |" + "".join(f"{momentum:>6}" for momentum in MOMENTA))
    for lr, counts in zip(LRS, updates, strict=True):
        print(f"{lr:>5} |" + "".join(f"{count:>6g}" for count in counts))

    (ax,) = plots.canvas()
    plots.heat_map(
        LRS, MOMENTA, updates, label="updates to the goal", missing="goal not met", log=True, ax=ax
    )
    lab.save(ax, "map.png")


if __name__ == "__main__":
    run(main, __doc__)
