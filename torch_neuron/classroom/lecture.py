"""The lecture's main example: one sigmoid neuron trained by hand and by autograd, side by side."""

from os import PathLike
from typing import NamedTuple

import numpy as np

from torch_neuron.neuron import Neuron
from torch_neuron.tensors import Array
from torch_neuron.training.compare import Comparison, compare
from torch_neuron.training.run import Run

INPUTS, TARGETS, WEIGHTS = [[1, 1]], [1], [0.4, -0.1]
LR, MOMENTUM, GOAL = 0.45, 0.9, 0.001
WHOLE = 20  # a longer table shows only its ends


class Lecture(NamedTuple):
    """The example with the lecture's momentum and with none. `print` gives the tables."""

    with_momentum: Comparison
    without: Comparison

    def __str__(self) -> str:
        return "\n\n".join(
            [
                f"A sigmoid neuron with inputs (1, 1), target 1, weights {tuple(WEIGHTS)} and "
                f"learning rate {LR}.\n"
                f"Each iteration finds δ = y(1 − y)(t − y), stops if it is under {GOAL}, and "
                "otherwise updates.",
                *map(_table, self),
            ]
        )


def lecture(device: str = "cpu", log_dir: str | PathLike[str] | None = None) -> Lecture:
    """Train the example by both methods, with and without momentum.

    >>> lecture().with_momentum.manual.epochs
    15
    """
    neuron = Neuron.from_weights(WEIGHTS, device=device)
    return Lecture(
        *(
            compare(
                neuron,
                INPUTS,
                TARGETS,
                lr=LR,
                momentum=momentum,
                goal=GOAL,
                goal_on="delta",
                epochs=2000,
                backend="torch",
                log_dir=log_dir,
                log_name=None if log_dir is None else f"momentum={momentum:g}",
                progress=False,
            )
            for momentum in (MOMENTUM, 0.0)
        )
    )


def deltas(run: Run) -> Array:
    """δ at each iteration, down to the last, which meets the goal and makes no update."""
    assert run.scores is not None
    return np.append(run.history["delta"], run.scores.delta)


def _table(both: Comparison) -> str:
    runs = both.manual, both.autograd
    after = [np.column_stack([run.history["w1"], run.history["w2"]]) for run in runs]
    # This layer has an output for each iteration.
    met = Neuron.from_weights(np.vstack([WEIGHTS, after[0]]), device="cpu")
    net, output, count = met.net(INPUTS)[0].tolist(), met(INPUTS)[0].tolist(), len(after[0]) + 1

    def line(at: int) -> str:
        cells = f"{at + 1:>9}{net[at]:>10.6f}{output[at]:>10.6f}"
        for run, weights in zip(runs, after, strict=True):
            update = "".join(f"{w:>10.6f}" for w in weights[at]) if at < run.epochs else "stops"
            cells += f"  |{deltas(run)[at]:>10.6f}{update:>20}"
        return cells

    rows = [*map(line, range(count if count <= WHOLE else 3))]
    if count > WHOLE:
        rows += [f"{'...':>9}", line(count - 2), line(count - 1)]
    heads = f"  |{'δ':>10}{'w1 after':>10}{'w2 after':>10}"
    momentum = both.manual.settings.momentum
    title = f"Momentum {momentum:g}" if momentum else "No momentum"
    return "\n".join(
        [
            f"{f'{title}: {count - 1} updates':<29}  |{'by hand':^30}  |{'autograd':^30}".rstrip(),
            f"{'iteration':>9}{'net':>10}{'output':>10}{heads * 2}",
            *rows,
            str(both),
        ]
    )
