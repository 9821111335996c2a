"""How many updates the lecture's example needs, over learning rate and momentum."""

import numpy as np

from torch_neuron import Neuron, plots, sweep
from torch_neuron.classroom.lecture import GOAL, INPUTS, TARGETS, WEIGHTS
from torch_neuron.cli.lab import Lab, run

LRS, MOMENTA = [0.1, 0.2, 0.45, 1, 2, 5, 10], [0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95]


def main(lab: Lab) -> None:
    neuron = Neuron.from_weights(WEIGHTS, device=lab.device)
    settings = {"goal": GOAL, "goal_on": "delta", "epochs": 10_000, **lab.settings("trials")}
    trials = sweep(neuron, INPUTS, TARGETS, lr=LRS, momentum=MOMENTA, **settings).trials
    updates = [trial["epochs"] if trial["stop"] == "converged" else np.nan for trial in trials]
    grid = np.reshape(updates, (len(LRS), len(MOMENTA)))

    print(f"Updates until δ is under {GOAL}.\n")
    print(f"{'lr':>5} | momentum\n{'':>5} |" + "".join(f"{m:>6}" for m in MOMENTA))
    for lr, row in zip(LRS, grid, strict=True):
        print(f"{lr:>5} |" + "".join(f"{count:>6g}" for count in row))

    (ax,) = plots.canvas()
    names = {"label": "updates to the goal", "missing": "goal not met"}
    lab.save(plots.heat_map(LRS, MOMENTA, grid, log=True, ax=ax, **names), "map.png")


if __name__ == "__main__":
    run(main, __doc__)
