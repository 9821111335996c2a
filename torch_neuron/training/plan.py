"""Turns a neuron, its data and the settings into a job, and picks the engine that runs it."""

import math
from functools import cached_property
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch

from torch_neuron.engines.contract import Data, Engine, Job
from torch_neuron.engines.stepwise import TorchEngine
from torch_neuron.neuron import Neuron
from torch_neuron.rules import rule_for
from torch_neuron.settings import GRID, Settings
from torch_neuron.tensors import Array, tie_tolerance
from torch_neuron.training.data import prepare

CLASSROOM_ROWS, CLASSROOM_WEIGHTS, CLASSROOM_STEPS = 32, 64, 2000


class Problem(NamedTuple):
    """A neuron with data and settings that have passed every check."""

    neuron: Neuron
    data: Data
    validation: Data | None
    settings: Settings  # with the rule filled in


def check_neuron(neuron: Neuron) -> None:
    if not isinstance(neuron, Neuron):
        raise ValueError(f"neuron must be a Neuron, not {type(neuron).__name__}")
    if neuron.weight.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"training needs a float32 or float64 neuron, not {neuron.weight.dtype}")
    if not np.isfinite(weights_of(neuron)).all():
        raise ValueError("the neuron has a weight that is NaN or infinite")


def pose(
    neuron: Neuron,
    inputs: Any,
    targets: Any,
    settings: Settings,
    validation: Any = None,
    sample_weight: Any = None,
) -> Problem:
    """Check everything that can be wrong before any training."""
    check_neuron(neuron)
    rule = rule_for(neuron.formulas, settings.rule)
    if targets is None and rule.name != "hebb":
        raise ValueError(f"rule {rule.name!r} needs targets; only 'hebb' learns without them")
    if targets is None and settings.goal is not None and settings.goal_on == "error":
        raise ValueError("goal_on='error' needs targets")
    if rule.name == "hebb" and settings.goal is not None and settings.goal_on == "loss":
        raise ValueError("the loss of rule 'hebb' falls without end; use goal_on='error'")
    data, held_out = prepare(neuron, inputs, targets, sample_weight), None
    if validation is not None:
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise ValueError("validation must be a pair (inputs, targets)")
        if (validation[1] is None) != (targets is None):
            raise ValueError("validation must have targets if and only if the training data has")
        held_out = prepare(neuron, validation[0], validation[1], role="validation ")
    if settings.rule is None:
        settings = settings.changed(rule=rule.name)
    return Problem(neuron, data, held_out, settings)


def weights_of(neuron: Neuron) -> Array:
    """A copy of the weights, (out, in + 1) with the bias last."""
    w = neuron.weight.numpy(force=True)
    b = np.zeros(len(w), w.dtype) if neuron.bias is None else neuron.bias.numpy(force=True)
    return np.concatenate([w, b[:, None]], 1)


def learnable(neuron: Neuron) -> Array:
    """Which of the in + 1 columns of weights are not frozen."""
    bias = neuron.bias is not None and neuron.bias.requires_grad
    return np.append(np.full(neuron.in_features, neuron.weight.requires_grad), bias)


def set_weights(neuron: Neuron, weights: Array, band: Array) -> None:
    with torch.no_grad():
        neuron.weight.copy_(torch.from_numpy(weights[:, :-1]))
        if neuron.bias is not None:
            neuron.bias.copy_(torch.from_numpy(weights[:, -1]))
        if neuron.tie_band is not None:
            neuron.tie_band.copy_(torch.from_numpy(band))


def norms(weights: Array) -> tuple[Array, Array]:
    """‖w‖ and |b| of each output, in float64."""
    w = weights[..., :-1]
    return np.sqrt(np.einsum("...i,...i", w, w), dtype=float), np.abs(weights[..., -1], dtype=float)


def tie_band(problem: Problem, start: Array, lr: Array) -> Array:
    """The |z| that rounding can account for, for each trial and output of `start`.

    Rounding errors in z scale with the starting sum and with one update's effect on it. The
    bias's part is capped, or on very small inputs it would swallow every z.
    """
    neuron, radius, margin = problem.neuron, problem.data.usual, problem.settings.margin
    if not neuron.formulas.has_ties:
        return np.zeros(start.shape[:-1], start.dtype)
    tolerance, (norm, bias), lr = tie_tolerance(neuron.weight.dtype), norms(start), lr[:, None]
    from_inputs = lr * radius**2 + norm * radius
    from_bias = tolerance * (lr * (neuron.bias is not None) + bias + abs(neuron.threshold))
    from_bias = np.minimum(from_bias, from_inputs / 1024 if radius else math.inf)
    # Weights must grow to the margin's size, and gather an error in each update on the way.
    climb = 1 + margin / np.maximum(lr * (radius**2 + (neuron.bias is not None)), 1e-300)
    from_margin = np.minimum(8 * tolerance * margin * climb, lr * radius**2 / 128)
    band = tolerance * from_inputs + from_bias + from_margin
    return np.asarray(np.minimum(band, np.finfo(start.dtype).max), start.dtype)


def grid_of(settings: Settings) -> dict[str, Array]:
    return {name: np.array([getattr(settings, name)]) for name in GRID}


def make_job(problem: Problem, grid: dict[str, Array], band: Array, history: bool = True) -> Job:
    neuron, data, _, settings = problem
    batch_size = min(settings.batch_size or data.rows, data.rows)
    return Job(
        data=data,
        activation=neuron.formulas,
        rule=rule_for(neuron.formulas, settings.rule),
        threshold=float(neuron.threshold),
        gain=float(neuron.gain),
        margin=settings.margin,
        batch_size=batch_size,
        shuffle=settings.shuffle and batch_size < data.rows,
        average=settings.keep == "average",
        history=history,
        learns_weight=neuron.weight.requires_grad,
        learns_bias=neuron.bias is not None and neuron.bias.requires_grad,
        outputs=neuron.out_features,
        dtype=neuron.weight.dtype,
        device=neuron.weight.device,
        band=band,
        **grid,
    )


class Engines:
    """The engine for each epoch of a job.

    Under "auto" a classroom-sized problem starts on torch and moves to the compiled loop only if
    it proves long. The choice never depends on the clock, on the epochs asked for or on what is
    already compiled, so the same call gives the same digits, resumed or not.
    """

    def __init__(self, job: Job, settings: Settings) -> None:
        self.job, self.method, self.backend, self.handover = (
            job,
            settings.method,
            settings.backend,
            0,
        )
        if self.backend == "numba" and job.device.type != "cpu":
            raise ValueError(f"backend 'numba' runs on the CPU, but the neuron is on {job.device}")
        if self.backend == "triton" and (reason := _against_triton(job)):
            raise ValueError(f"backend 'triton' cannot serve: {reason}")
        if self.backend == "auto":
            self.backend = "torch" if self.method == "autograd" else _fastest(job)
            rows, columns = job.data.inputs.shape
            small = rows <= CLASSROOM_ROWS and columns * job.outputs <= CLASSROOM_WEIGHTS
            if small and job.history and not job.data.sparse and self.backend != "torch":
                self.handover = CLASSROOM_STEPS // -(-rows // job.batch_size)

    def at(self, epoch: int) -> Engine:
        """The engine that trains the epoch after `epoch` whole ones."""
        return self._opening if epoch < self.handover else self._main

    @cached_property
    def _opening(self) -> Engine:
        return TorchEngine(self.job)

    @cached_property
    def _main(self) -> Engine:
        if self.method == "autograd":
            from torch_neuron.engines.autograd import AutogradEngine

            return AutogradEngine(self.job)
        if self.backend == "numba":
            from torch_neuron.engines.cpu.engine import NumbaEngine

            return NumbaEngine(self.job)
        if self.backend == "triton":
            from torch_neuron.engines.cuda.engine import TritonEngine

            return TritonEngine(self.job)
        return self._opening


def _fastest(job: Job) -> str:
    if job.device.type == "cpu":
        return "numba"
    if job.device.type == "cuda" and job.batch_size < 256 and not _against_triton(job):
        return "triton"
    return "torch"


def _against_triton(job: Job) -> str | None:
    if find_spec("triton") is None:
        return "Triton is not installed"
    from torch_neuron.engines.cuda.engine import objection

    return objection(job)
