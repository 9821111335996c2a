"""`compare` trains by both methods from one start and finds where, if anywhere, they part."""

import copy
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import torch

from torch_neuron import checks
from torch_neuron.engines.contract import Orders
from torch_neuron.engines.order import orders
from torch_neuron.neuron import Neuron
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array
from torch_neuron.training.fit import ONLY, begin, train
from torch_neuron.training.plan import Problem, pose, weights_of
from torch_neuron.training.run import Run
from torch_neuron.training.state import kept

TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-3}  # as a share of the largest weight


@dataclass(frozen=True, repr=False)
class Comparison:
    agree: bool
    max_difference: float  # between any weight under the two methods, after any epoch
    tolerance: float
    parted_at: tuple[int, int] | None  # the first epoch, and the update within it, both from 1
    manual: Run
    autograd: Run

    def __repr__(self) -> str:
        gap = (
            f"the largest difference is {self.max_difference:.3g} (tolerance {self.tolerance:.3g})"
        )
        if self.agree:
            return f"Manual and autograd agree over {self.manual.epochs:,} epoch(s): {gap}."
        if self.parted_at is not None:
            epoch, update = self.parted_at
            return f"Manual and autograd part at update {update} of epoch {epoch}: {gap}."
        ends = (
            f"{r.settings.method} {r.stop} after {r.epochs:,}" for r in (self.manual, self.autograd)
        )
        return f"Manual and autograd end differently ({', '.join(ends)}): {gap}."


def compare(
    neuron: Neuron,
    inputs: Any,
    targets: Any = None,
    *,
    tolerance: float | None = None,
    validation: tuple[Any, Any] | None = None,
    sample_weight: Any = None,
    log_dir: str | PathLike[str] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Train two copies of `neuron`, by hand and by autograd, with the settings of `fit`.

    They agree if they stop alike and no weight ever differs by more than `tolerance`, by default
    1e-9 (float64) or 1e-3 (float32) of the largest weight. The neuron itself is left as it is.

    >>> compare(Neuron.from_weights([0.4, -0.1]), [[1, 1]], [1], lr=0.45, momentum=0.9).agree
    True
    """
    if "method" in settings:
        raise ValueError("compare runs both methods, so it takes no method")
    if tolerance is not None:
        tolerance = checks.number("tolerance", tolerance, least=0)
    manual = pose(
        neuron, inputs, targets, Settings().changed(**settings), validation, sample_weight
    )
    autograd = manual._replace(settings=manual.settings.changed(method="autograd", backend="torch"))

    def follow(problem: Problem) -> tuple[Run, Array]:
        path = [weights_of(neuron)[None]]
        own = problem._replace(neuron=copy.deepcopy(neuron))
        run = train(own, None, log_dir, progress, lambda _, weights: path.append(weights))
        return run, np.concatenate(path)

    (by_hand, a), (by_autograd, b) = follow(manual), follow(autograd)
    if tolerance is None:
        tolerance = TOLERANCE[neuron.weight.dtype] * float(np.abs(a).max())
    gaps = np.abs(a[: len(b)] - b[: len(a)]).max((1, 2))
    largest = float(max(gaps.max(), np.abs(kept(by_hand.state) - kept(by_autograd.state)).max()))
    parted = None
    if (gaps > tolerance).any():
        epoch = int((gaps > tolerance).argmax())
        within = np.abs(updates_of(manual, epoch) - updates_of(autograd, epoch)).max((1, 2))
        parted = (
            epoch,
            int((within > tolerance).argmax() if within.max() > tolerance else len(within) - 1) + 1,
        )
    alike = (by_hand.stop, by_hand.epochs) == (by_autograd.stop, by_autograd.epochs)
    return Comparison(
        alike and largest <= tolerance, largest, tolerance, parted, by_hand, by_autograd
    )


def updates_of(problem: Problem, epoch: int) -> Array:
    """The weights after each update of one epoch, counted from 1: (updates, out, in + 1)."""
    earlier = problem.settings.changed(epochs=epoch - 1)
    state = train(problem._replace(neuron=copy.deepcopy(problem.neuron), settings=earlier)).state
    training = begin(problem)[0]
    job, engine = training.job, training.engines.at(epoch - 1)
    (rows, stream), weights, memory, path = (
        orders(job, ONLY, epoch - 1, 1, False),
        state.weights,
        state.memory,
        [],
    )
    for at in range(0, job.data.rows, job.batch_size):  # each batch is given as an epoch
        trace = engine.advance(
            ONLY, weights, memory, Orders(rows[..., at : at + job.batch_size], stream)
        )
        weights, memory = trace.weights[0], trace.memory[0]
        path.append(weights[0])
    return np.stack(path)
