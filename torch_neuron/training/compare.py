"""`compare` trains by both methods and finds where, if anywhere, they part.

Some runs amplify rounding, so that two right methods drift apart. So the methods are judged one
update at a time, each made in float64 from the same weights and the same previous change.
"""

import copy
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
from torch_neuron.training.fit import start_training, train
from torch_neuron.training.lbfgs import Lbfgs
from torch_neuron.training.log_folders import check_log_name, name_of
from torch_neuron.training.loop import Training
from torch_neuron.training.objective import Objective
from torch_neuron.training.problem import Problem, check_problem
from torch_neuron.training.run import Run
from torch_neuron.training.state import State
from torch_neuron.training.updates import Updates, each_update

# Both are shares of the largest weight.
TOLERANCE = 1e-9
NOTABLE_DRIFT = 1e-4


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. `print` gives its finding in a sentence."""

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
        if self.manual.stop == self.autograd.stop == "diverged" and not self.manual.epochs:
            return f"Both methods diverge, so no update was compared. {self.manual.advice}"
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


class Gap(NamedTuple):
    """The fields of `Comparison` that judging the updates gives."""

    largest: float
    tolerance: float
    parted_at: tuple[int, int] | None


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

    manual, manual_path = _run_freely(problem, log_dir, log_name, progress)
    by_autograd = problem._replace(settings=_with_autograd(problem.settings))
    autograd, autograd_path = _run_freely(by_autograd, log_dir, log_name, progress)
    shared = min(len(manual_path), len(autograd_path))
    drifts = np.abs(manual_path[:shared] - autograd_path[:shared]).max(axis=1)
    if autograd.log_dir is not None:
        from torch_neuron.training.board import log_difference

        log_difference(autograd.log_dir, drifts)

    if params_of(neuron).dtype != np.float64:
        # In float32, rounding on large inputs can be as large as a wrong δ, and would hide it.
        wide = _in_float64(neuron)
        problem = check_problem(wide, inputs, targets, chosen, validation, sample_weight)
    training, state = start_training(problem)
    if isinstance(training, Lbfgs):
        gap = _judge_gradients(training, manual_path, tolerance)
    else:
        # If only the manual run diverged in its first epoch, that epoch shows why.
        epochs = manual.epochs or min(autograd.epochs, 1)
        gap = _judge_updates(training, state, epochs, tolerance)
    return Comparison(
        agree=gap.parted_at is None,
        max_difference=gap.largest,
        tolerance=gap.tolerance,
        parted_at=gap.parted_at,
        drift=float(drifts.max()),
        manual=manual,
        autograd=autograd,
    )


def _with_autograd(settings: Settings) -> Settings:
    return settings.changed(method="autograd", backend="torch")


def _in_float64(model: Model) -> Model:
    wide = copy.deepcopy(model)
    if next(wide.parameters()).is_mps:  # That device has no float64.
        wide = wide.cpu()
    return wide.double()


def _run_freely(
    problem: Problem, log_dir: str | PathLike[str] | None, log_name: str, progress: bool
) -> tuple[Run, Array]:
    """Train a copy of the model. Return the run, and the parameters from epoch 0 on."""
    path = [params_of(problem.model)[None]]
    run = train(
        problem._replace(model=copy.deepcopy(problem.model)),
        log_dir=log_dir,
        log_name=f"{log_name} {problem.settings.method}",
        progress=progress,
        callback=lambda history, params: path.append(params),
    )
    return run, np.concatenate(path)


def _judge_updates(training: Training, state: State, epochs: int, tolerance: float | None) -> Gap:
    """Make each manual update again by autograd.

    The tolerance reported is that of the first update that is beyond its own, or else the widest.
    """
    job = training.job
    autograd = AutogradEngine(job)
    share = _relative_tolerance(job)
    largest = 0.0
    reported = tolerance or 0.0
    parted_at = None
    for updates in each_update(training, state, epochs):
        differences = _differences(autograd, updates)
        largest = max(largest, float(differences.max()))
        if parted_at is not None:
            continue

        # Each update is judged at the size of its own weights, which a wrong δ has yet to inflate.
        sizes = np.abs(updates.params).max(axis=1)
        allowed = share * np.fmax(sizes[:-1], sizes[1:])
        if tolerance is not None:
            allowed[:] = tolerance
        reported = max(reported, float(allowed.max()))
        beyond = np.flatnonzero(differences > allowed)
        if len(beyond):
            epoch, update = divmod(updates.numbers[beyond[0]], job.batches)
            parted_at = epoch + 1, update + 1
            reported = float(allowed[beyond[0]])
    return Gap(largest, reported, parted_at)


def _relative_tolerance(job: Job) -> float:
    """Rounding in z comes back in dw multiplied by about lr·‖x‖², which may be large."""
    sample_weight = job.data.sample_weight
    heaviest = 1 if sample_weight is None else float(sample_weight.max())
    gain = job.last.gain
    squared_norm = job.data.counted_radius**2 + 1
    amplification = float(job.lr[0]) * gain * gain * squared_norm * heaviest
    return max(TOLERANCE, 16 * torch.finfo(job.dtype).eps * amplification)


def _differences(autograd: AutogradEngine, updates: Updates) -> Array:
    """How far autograd's result is from that of each of these updates.

    Autograd makes them side by side, each as a trial with one epoch of one batch.
    """
    count = len(updates.rows)
    epochs = Epochs(updates.rows[:, None], np.arange(count), np.array([updates.lr_factor]))
    trials = np.zeros(count, np.int64)  # They all have the settings of trial 0.
    trace = autograd.train(trials, updates.params[:-1], updates.change[:-1], epochs)
    with np.errstate(all="ignore"):
        differences = np.abs(trace.params[0] - updates.params[1:]).max(axis=1)
    return np.asarray(np.nan_to_num(differences, nan=np.inf))


def _judge_gradients(training: Lbfgs, path: Array, tolerance: float | None) -> Gap:
    """Find the gradient by both methods at each point of `path`.

    Both methods feed the same L-BFGS, so they can differ in nothing else.
    """
    data = training.job.data
    by_autograd = Objective(training.job, _with_autograd(training.settings))
    each_point = []
    size = 0.0
    for params in path.astype(float):
        manual = training.objective.at(params)
        autograd = by_autograd.at(params)
        each_point.append(np.abs(manual.gradient - autograd.gradient).max())
        # At a minimum the gradient is 0, but the terms that were added up to give it are not.
        largest_term = manual.metrics[DELTA] * (data.counted_radius + 1)
        size = max(size, largest_term, np.abs(manual.gradient).max())
    if tolerance is None:
        mean_weight = data.total_weight / data.rows
        tolerance = float(TOLERANCE * size * max(mean_weight, 1))

    differences = np.nan_to_num(each_point, nan=np.inf)
    beyond = np.flatnonzero(differences > tolerance)
    parted_at = (int(beyond[0]) + 1, 1) if len(beyond) else None
    return Gap(float(differences.max()), tolerance, parted_at)
