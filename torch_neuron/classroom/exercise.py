"""An exercise is a checked problem, with what is asked of it and how it is to be rounded."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_neuron import checks
from torch_neuron.checks import counted
from torch_neuron.classroom.columns import Column, Columns, all_columns
from torch_neuron.classroom.digits import as_typed, checked_places, on_paper
from torch_neuron.engines.batches import Batches
from torch_neuron.engines.choice import Engines
from torch_neuron.engines.contract import Data, Engine, Job
from torch_neuron.engines.manual import ManualEngine, setup_for
from torch_neuron.engines.reference import Batch, Setup
from torch_neuron.layers import learnable
from torch_neuron.network import Model, layers_of, neurons_of, params_of, set_params
from torch_neuron.rules import rule_for
from torch_neuron.settings import SCHEDULES, Settings
from torch_neuron.tensors import Array
from torch_neuron.training.data import prepare
from torch_neuron.training.divergence import starting_scale
from torch_neuron.training.loop import Training
from torch_neuron.training.problem import (
    Problem,
    check_model,
    check_problem,
    check_trainable,
    make_job,
)

UNCOMPILED_STEPS = 10_000  # Torch makes so many in less time than the compiler needs to start.
LEARNING = {"lr", "momentum", "goal"}  # A problem that sets one of these means to train.


class Exercise:
    def __init__(
        self,
        neuron: Model,
        inputs: Any,
        targets: Any = None,
        *,
        places: int | None = None,
        steps: int | None = None,
        columns: Any = None,
        names: Mapping[str, str] | None = None,
        sample_weight: Any = None,
        in_decimals: bool = False,
        **settings: Any,
    ) -> None:
        """Check the arguments of `explain` or `check`. The exercise has its own copy of the model.

        With `places` or `in_decimals`, a float32 problem is worked in the decimals it was typed in.
        """
        self.places = checked_places("places", places)
        self.steps = None if steps is None else checks.whole("steps", steps, 1)
        check_model(neuron)
        self.given_dtype = neurons_of(neuron)[0].weight.dtype
        self.learns = _learns(neuron, targets, settings)
        problem = _checked(neuron, inputs, targets, sample_weight, settings, self.learns)
        if in_decimals or places is not None:
            problem = _in_decimals(problem)
        self.job = make_job(problem, params_of(problem.model)[None])
        self.problem = self._long_enough(problem, "epochs" in settings)
        self.settings = self.problem.settings
        self.layers = self.job.layers
        self._taken: dict[int, Batch] = {}

        has_targets, has_momentum = targets is not None, self.settings.momentum > 0
        every_column = all_columns(self.layers, has_targets, self.learns, has_momentum)
        self.columns = Columns(every_column, names)
        self.chosen = None if columns is None else self.columns.select(columns)

    def _long_enough(self, problem: Problem, epochs_given: bool) -> Problem:
        """The problem with the epochs that `steps` needs, unless it sets them itself."""
        epochs = problem.settings.epochs if self.learns else 1
        if self.steps is None or self.steps <= epochs * self.job.batches:
            return problem
        if epochs_given or not self.learns:
            raise ValueError(
                f"steps is {self.steps:,}, but the problem has only "
                f"{epochs * self.job.batches:,}: {counted(epochs, 'epoch')} of {self.job.batches:,}"
            )
        needed = -(-self.steps // self.job.batches)
        return problem._replace(settings=problem.settings.changed(epochs=needed))

    @property
    def most_steps(self) -> int:
        """The steps that there are if nothing stops the run early."""
        return self.job.batches * (self.settings.epochs if self.learns else 1)

    @property
    def start(self) -> Array:
        """The starting parameters."""
        return np.asarray(self.job.initial[0])

    @cached_property
    def asked(self) -> list[Column]:
        """The values that a student must work out: by default, the output and the weights."""
        if self.chosen is not None:
            return [column for column in self.chosen if column.is_worked]
        learns = learnable(self.layers)
        outputs = [column for column in self.columns.all if column.stage == "output"]
        weights = [column for column in self.columns.all if column.stage == "after"]
        return outputs + [column for column in weights if learns[column.index_]]

    def rounded(self, value: Tensor) -> Tensor:
        return value if self.places is None else on_paper(value, self.places)

    def rounded_to(self, places: int | None) -> "Exercise":
        """The same exercise, which must be in float64, with another rounding."""
        other = copy.copy(self)
        other.places = places
        return other

    @cached_property
    def setup(self) -> Setup:
        return setup_for(self.job, 0)

    @cached_property
    def batches(self) -> Batches:
        return Batches(self.job.data, self.job)

    def rows_of(self, step: int) -> range:
        """The rows that a step presents. Steps count from 1, and these rows from 0."""
        first = (step - 1) % self.job.batches * self.job.batch_size
        return range(first, min(first + self.job.batch_size, self.job.data.rows))

    def epoch_of(self, step: int) -> int:
        return (step - 1) // self.job.batches + 1

    def batch_of(self, step: int) -> Batch:
        rows = self.rows_of(step)
        if rows.start not in self._taken:
            self._taken[rows.start] = self.batches.take(slice(rows.start, rows.stop))
        return self._taken[rows.start]

    def lr_factor(self, step: int) -> float:
        """What the schedule multiplies lr by."""
        schedule = SCHEDULES[self.settings.schedule]
        return float(schedule(self.epoch_of(step) - 1, max(self.settings.epochs, 1)))

    def setup_of(self, step: int) -> Setup:
        factor = self.lr_factor(step)
        return self.setup if factor == 1 else self.setup._replace(lr=self.setup.lr * factor)

    def training(self, places: int | None) -> Training:
        """`fit`'s loop for this exercise, rounded to `places`. It ends with the steps asked for."""
        settings = self.settings
        if self.steps is not None:
            settings = settings.changed(epochs=min(settings.epochs, self.epoch_of(self.steps)))
        if settings.backend == "auto" and settings.epochs * self.job.batches <= UNCOMPILED_STEPS:
            settings = settings.changed(backend="torch")
        problem = self.problem._replace(settings=settings)
        scale = starting_scale(self.job, self.job.initial)
        training = Training(problem, self.job, scale, self.settings.epochs)
        if places is not None:
            training.engines = PaperEngines(self.job, places)
        return training


class PaperEngine(ManualEngine):
    def measure(self, params: Array, data: Data) -> Array:
        # An error of 0.7 − 0.69 is not under a goal of 0.01, as in binary it would be.
        return super().measure(params, data).round(14)


class PaperEngines(Engines):
    """Every epoch is trained in torch, with each value rounded before it is used."""

    def __init__(self, job: Job, places: int) -> None:
        super().__init__(job, "manual", "torch")
        self.engine = PaperEngine(job, partial(on_paper, places=places))

    def at(self, epoch: int) -> Engine:
        return self.engine


def _learns(model: Model, targets: Any, settings: dict[str, Any]) -> bool:
    """Whether the problem asks for updates, and not for a forward pass alone."""
    chosen = Settings().changed(**settings)
    if chosen.epochs == 0:
        return chosen.goal is not None
    if settings.keys() & LEARNING:
        return True
    if targets is None:
        return not rule_for(neurons_of(model)[-1].formulas, chosen.rule).needs_targets
    has_hard_hidden = any(neuron.formulas.hard for neuron in neurons_of(model)[:-1])
    return "epochs" in settings or not has_hard_hidden


def _checked(
    model: Model,
    inputs: Any,
    targets: Any,
    sample_weight: Any,
    settings: dict[str, Any],
    learns: bool,
) -> Problem:
    model = copy.deepcopy(model).cpu()
    chosen = Settings(shuffle=False).changed(**settings)
    if chosen.optimizer != "sgd":
        raise ValueError("a hand calculation uses the lecture's update; leave out optimizer")
    if learns:
        check_trainable(layers_of(model))
    else:
        chosen = chosen.changed(batch_size=1, epochs=0, shuffle=False)
    if learns or targets is not None:
        problem = check_problem(model, inputs, targets, chosen, None, sample_weight)
    else:
        rule = rule_for(neurons_of(model)[-1].formulas, chosen.rule)
        problem = Problem(model, prepare(model, inputs, None), None, chosen.changed(rule=rule.name))

    rows = problem.data.rows
    if chosen.shuffle and (chosen.batch_size or rows) < rows:
        raise ValueError("a hand calculation takes the rows in listed order; leave out shuffle")
    if chosen.method != "manual":
        raise ValueError("a hand calculation uses the manual update; leave out method")
    return problem


def _in_decimals(problem: Problem) -> Problem:
    """The problem in float64, with the numbers that a person would copy from it."""
    if neurons_of(problem.model)[0].weight.dtype == torch.float64:
        return problem
    params = as_typed(params_of(problem.model))
    model = problem.model.double()
    set_params(model, params)
    typed: dict[str, Any] = {}
    for name in ("inputs", "targets", "sample_weight"):
        values = getattr(problem.data, name)
        if isinstance(values, np.ndarray) and values.dtype == np.float32:
            typed[name] = as_typed(values)
    return problem._replace(model=model, data=replace(problem.data, **typed))
