"""`compare` trains by both methods and finds where, if anywhere, they part.

Some runs amplify rounding, so that two right methods drift apart. So the methods are judged one
update at a time, each made in float64 from the same weights and the same previous change.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import torch

from torch_neuron import checks
from torch_neuron.checks import counted
from torch_neuron.engines.autograd import AutogradEngine
from torch_neuron.engines.contract import DELTA, Epochs, Job
from torch_neuron.network import Model, layers_of, params_of
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array
from torch_neuron.training.fit import ONE_TRIAL, start_training, train
from torch_neuron.training.lbfgs import Lbfgs
from torch_neuron.training.log_folders import check_log_name, name_of
from torch_neuron.training.loop import Training
from torch_neuron.training.objective import Objective
from torch_neuron.training.problem import Problem, check_problem
from torch_neuron.training.run import Run
from torch_neuron.training.state import State

TOLERANCE = 1e-9  # As a share of the largest weight.
NOTABLE_DRIFT = 1e-4  # Likewise.
MOST_VALUES = 1 << 20  # The parameters or signals of the updates that are judged together.


@dataclass(frozen=True, repr=False)
class Comparison:
    agree: bool
    max_difference: float  # Between the methods' weights, after any one update from the same state.
    tolerance: float
    parted_at: tuple[int, int] | None  # The first epoch, and the update within it, both from 1.
    drift: float  # Between the weights of the two free runs below, after any epoch.
    manual: Run
    autograd: Run

    def __repr__(self) -> str:
        gap = f"the largest difference is {self.max_difference:.3g}"
        gap += f" (tolerance {self.tolerance:.3g})"
        if self.parted_at is not None:
            epoch, update = self.parted_at
            return f"Manual and autograd part at update {update} of epoch {epoch}: {gap}."
        text = f"Manual and autograd agree over {counted(self.manual.epochs, 'epoch')}: {gap}."
        if self.drift > NOTABLE_DRIFT * np.abs(self.manual.state.params).max():
            text += (
                " That is for each update from the same state. Left to run freely they drift "
                f"{self.drift:.3g} apart, because rounding errors add up and grow in this run."
            )
        if (self.manual.stop, self.manual.epochs) != (self.autograd.stop, self.autograd.epochs):
            text += (
                f" The free runs end differently: {self.manual.stop} after "
                f"{self.manual.epochs:,} and {self.autograd.stop} after {self.autograd.epochs:,}."
            )
        return text


class Updates(NamedTuple):
    """Consecutive updates of one batch size and lr, with an entry for each."""

    numbers: Array  # (updates, 2): the epoch and the update within it, both from 1.
    rows: Array  # (updates, batch size)
    lr_factor: float
    params: Array  # (updates + 1, n): before the first update and after each, like `change`.
    change: Array


def compare(
    neuron: Model,
    inputs: Any,
    targets: Any = None,
    *,
    tolerance: float | None = None,
    validation: tuple[Any, Any] | None = None,
    sample_weight: Any = None,
    log_dir: str | PathLike[str] | None = None,
    log_name: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Train two copies of a neuron or network, by hand and by autograd, with the settings of `fit`.

    They agree if each update, made by both from the same state, gives the same weights to within
    `tolerance`. By default that is what rounding allows. Under L-BFGS it is the two gradients at
    each iteration that are compared. The model itself is left as it is.

    >>> from torch_neuron import Neuron
    >>> compare(Neuron.from_weights([0.4, -0.1]), [[1, 1]], [1], lr=0.45, momentum=0.9).agree
    True
    """
    if "method" in settings:
        raise ValueError("compare runs both methods, so it takes no method")
    if tolerance is not None:
        tolerance = checks.number("tolerance", tolerance, least=0)
    chosen = Settings().changed(**settings)
    check_log_name(log_name, log_dir)
    problem = check_problem(neuron, inputs, targets, chosen, validation, sample_weight)
    log_name = log_name or name_of(layers_of(neuron), problem.settings)

    def run_freely(**changes: str) -> tuple[Run, Array]:
        path = [params_of(neuron)[None]]
        own = Problem(copy.deepcopy(neuron), *problem[1:3], problem.settings.changed(**changes))
        name = f"{log_name} {own.settings.method}"
        run = train(own, None, log_dir, progress, lambda _, params: path.append(params), name)
        return run, np.concatenate(path)

    manual, manual_path = run_freely()
    autograd, autograd_path = run_freely(method="autograd", backend="torch")
    shared = min(len(manual_path), len(autograd_path))
    differences = np.abs(manual_path[:shared] - autograd_path[:shared]).max(1)
    drift = float(differences.max())
    if autograd.log_dir is not None:
        from torch_neuron.training.board import log_difference

        log_difference(autograd.log_dir, differences)

    if params_of(neuron).dtype != np.float64:
        # In float32, rounding on large inputs can be as large as a wrong δ, and would hide it.
        wide = copy.deepcopy(neuron)
        wide = (wide.cpu() if next(wide.parameters()).is_mps else wide).double()
        problem = check_problem(wide, inputs, targets, chosen, validation, sample_weight)
    training, state = start_training(problem)
    if isinstance(training, Lbfgs):
        gaps, allowed = _gradient_differences(training, manual_path)
        tolerance = allowed if tolerance is None else tolerance
        agree = bool((gaps <= tolerance).all())
        first = None if agree else (int((gaps > tolerance).argmax()) + 1, 1)
        return Comparison(agree, float(gaps.max()), tolerance, first, drift, manual, autograd)

    # If the manual run diverged in its first epoch and autograd's did not, that epoch shows why.
    epochs = manual.epochs or min(autograd.epochs, 1)
    largest, allowed, parted_at = _judge_updates(training, state, epochs, tolerance)
    return Comparison(parted_at is None, largest, allowed, parted_at, drift, manual, autograd)


def _judge_updates(
    training: Training, state: State, epochs: int, tolerance: float | None
) -> tuple[float, float, tuple[int, int] | None]:
    """The largest difference and its tolerance, and the first update that is beyond its own."""
    witness, share = AutogradEngine(training.job), _relative_tolerance(training.job)
    largest, widest, parted_at = 0.0, tolerance or 0.0, None
    for updates in each_update(training, state, epochs):
        gaps = _differences(witness, updates)
        # Each update is judged at the size of its own weights, which a wrong δ has yet to inflate.
        sizes = np.abs(updates.params).max(1)
        allowed = share * np.fmax(sizes[:-1], sizes[1:])
        if tolerance is not None:
            allowed[:] = tolerance
        largest = max(largest, float(gaps.max()))
        if parted_at is None:
            beyond = np.flatnonzero(gaps > allowed)
            widest = max(widest, float(allowed.max()))
            if len(beyond):
                epoch, update = updates.numbers[beyond[0]].tolist()
                parted_at, widest = (epoch, update), float(allowed[beyond[0]])
    return largest, widest, parted_at


def _gradient_differences(training: Lbfgs, path: Array) -> tuple[Array, float]:
    """How far autograd's gradient is from the manual one along `path`, and what rounding allows.

    Both methods feed the same L-BFGS, so they can differ in nothing else.
    """
    job = training.job
    by_autograd = Objective(job, training.settings.changed(method="autograd", backend="torch"))
    gaps, largest = [], 0.0
    for params in path.astype(float):
        manual, autograd = training.objective.at(params), by_autograd.at(params)
        gaps.append(np.abs(manual.gradient - autograd.gradient).max())
        # At a minimum the gradient is 0, but the terms that were added up to give it are not.
        largest_term = manual.metrics[DELTA] * (job.data.counted_radius + 1)
        largest = max(largest, largest_term, np.abs(manual.gradient).max())
    mean_weight = job.data.total_weight / job.data.rows
    allowed = TOLERANCE * largest * max(mean_weight, 1)
    return np.nan_to_num(gaps, nan=np.inf), float(allowed)


def _relative_tolerance(job: Job) -> float:
    """Rounding in z comes back in dw multiplied by about lr·‖x‖², which may be large."""
    weight = 1 if job.data.sample_weight is None else float(job.data.sample_weight.max())
    amplification = float(job.lr[0]) * job.last.gain**2 * (job.data.counted_radius**2 + 1) * weight
    return max(TOLERANCE, 16 * torch.finfo(job.dtype).eps * amplification)


def _differences(witness: AutogradEngine, updates: Updates) -> Array:
    """How far autograd's result is from each of these updates. It makes them side by side."""
    count = len(updates.rows)
    epochs = Epochs(updates.rows[:, None], np.arange(count), np.array([updates.lr_factor]))
    trials = np.zeros(count, np.int64)
    trace = witness.train(trials, updates.params[:-1], updates.change[:-1], epochs)
    with np.errstate(all="ignore"):
        gaps = np.abs(trace.params[0] - updates.params[1:]).max(1)
    return np.asarray(np.nan_to_num(gaps, nan=np.inf))


def each_update(training: Training, state: State, epochs: int) -> Iterator[Updates]:
    """Train for `epochs` epochs, and yield the state after every update."""
    if isinstance(training, Lbfgs):
        raise ValueError("optimizer 'lbfgs' makes no updates by the lecture's rule; use 'sgd'")
    job = training.job
    params, change = state.params, state.change
    for epoch, numbers, rows in _batches(training, epochs):
        # An engine returns the state after each epoch, so each batch is presented as an epoch.
        lr_factor = float(training.lr_factors(epoch, 1)[0])
        presented = Epochs(rows[None], ONE_TRIAL, np.full(len(rows), lr_factor))
        trace = training.engines.at(epoch).train(ONE_TRIAL, params, change, presented)
        path = np.concatenate([params, trace.params.reshape(-1, job.size)])
        changes = np.concatenate([change, trace.change.reshape(-1, job.size)])
        yield Updates(numbers, rows, lr_factor, path, changes)
        params, change = path[-1:], changes[-1:]


def _batches(training: Training, epochs: int) -> Iterator[tuple[int, Array, Array]]:
    """Groups of equal batches: the epoch from 0 where each starts, its numbers and its rows."""
    job, engines = training.job, training.engines
    size, whole = job.batch_size, job.data.rows // job.batch_size
    signals = job.layers[0].inputs + sum(layer.outputs for layer in job.layers)
    most = max(1, MOST_VALUES // max(job.size, size * signals))
    alike = whole == job.batches and training.settings.schedule == "constant"
    epoch = 0
    while epoch < epochs:
        end = min(epochs, engines.torch_epochs) if epoch < engines.torch_epochs else epochs
        count = max(1, min(end - epoch, most // whole)) if alike else 1
        order = engines.row_orders(ONE_TRIAL, epoch, count)[0][0]
        rows = order[:, : whole * size].reshape(-1, size)
        numbers = np.column_stack(np.divmod(np.arange(len(rows)), whole)) + np.array([epoch + 1, 1])
        for start in range(0, len(rows), most):
            yield epoch, numbers[start : start + most], rows[start : start + most]
        if whole < job.batches:  # The epoch ends with a smaller batch.
            yield epoch, np.array([[epoch + 1, whole + 1]]), order[:, whole * size :]
        epoch += count
