"""Trains a model on arrays in their own units, with the defaults. The estimators use it."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torch_neuron.network import Model, layers_of, params_of, set_params
from torch_neuron.neuron import Neuron
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array
from torch_neuron.training import defaults
from torch_neuron.training.fit import train
from torch_neuron.training.problem import check_problem
from torch_neuron.training.run import DivergenceError, Run
from torch_neuron.training.sgd_defaults import Rows, steadied_weights
from torch_neuron.training.units import Units

VALIDATION_SHARE = 0.1  # Of the rows, for `patience` to watch.
FEWEST_TO_SCALE = 20  # A stream's first rows show the units only if there are so many.
STREAM_HISTORY = 1000  # Epochs. Otherwise each call of a long stream would copy a longer history.


class Learned(NamedTuple):
    """A finished run. If it has `units`, its own record is in standardised ones."""

    run: Run
    units: Units | None


def learn(model: Model, rows: Rows, given: dict[str, Any], is_new: bool) -> Learned:
    """Train `model` in place. If it `is_new`, its weights suit standardised columns."""
    units = None
    if _may_standardise(model, given):
        units = _units_of(model, rows, given)
        if not isinstance(model, Neuron) or not defaults.asks_for_sgd(given):
            rows = rows._replace(standardised=True)
        elif units.are_about_standard:
            # The user's settings make the lecture's update, on other columns only if it needs them.
            units = None
    rows = _convert(model, rows, units, is_new)
    settings = defaults.settings_for(model, rows, given)
    return _train(model, rows, settings, given, units, None)


def learn_once(
    model: Model, rows: Rows, given: dict[str, Any], is_new: bool, earlier: Learned | None
) -> Learned:
    """One epoch of SGD on the next rows of a stream. It resumes the `earlier` run, if given."""
    is_network = not isinstance(model, Neuron)
    units = None if earlier is None else earlier.units
    if earlier is None and is_network and len(rows.targets) >= FEWEST_TO_SCALE:
        units = _units_of(model, rows, given)
    rows = _convert(model, rows, units, is_new)

    # A stream has no known end, so it has no schedule or best epoch unless they are asked for.
    unless_given: dict[str, Any] = {
        "schedule": "constant",
        "keep": "last" if is_network else "average",
    }
    always = {"optimizer": "sgd", "epochs": 1, "patience": None}
    resume = None if earlier is None else earlier.run
    before = None if resume is None else resume.settings
    if before is not None:
        always["seed"] = before.seed
        if before.decay_on == "weights":
            unless_given["weight_decay"] = before.weight_decay
    settings = defaults.settings_for(model, rows, unless_given | given | always)
    if before is not None and before.optimizer == "sgd" and "lr" not in given:
        settings = settings.changed(lr=min(settings.lr, before.lr))

    run, _ = _train(model, rows, settings, given, units, resume)
    return Learned(replace(run, history=run.history[-STREAM_HISTORY:]), units)


def _may_standardise(model: Model, given: dict[str, Any]) -> bool:
    if not isinstance(model, Neuron):
        return True
    if defaults.optimizer_for(model, given) == "lbfgs":
        return False  # It makes up for the units itself.
    # A given lr or weight decay is meant for the columns as they are.
    return "lr" not in given and "weight_decay" not in given


def _units_of(model: Model, rows: Rows, given: dict[str, Any]) -> Units:
    # A goal is in the units of the targets, so with a goal they stay as they are.
    numbers = None if rows.classifies or "goal" in given else rows.targets
    return Units.of(rows.inputs, numbers, rows.sample_weight, layers_of(model)[0].has_bias)


def _convert(model: Model, rows: Rows, units: Units | None, is_new: bool) -> Rows:
    """Put the rows and the model into standardised units."""
    if units is None:
        return rows
    if not is_new:
        set_params(model, units.standardised_params(layers_of(model), params_of(model)))
    inputs, targets = units.standardised_rows(rows.inputs, rows.targets)
    return rows._replace(inputs=inputs, targets=targets)


def _train(
    model: Model,
    rows: Rows,
    settings: Settings,
    given: dict[str, Any],
    units: Units | None,
    resume: Run | None,
) -> Learned:
    x, targets, weight = rows.inputs, rows.targets, rows.sample_weight
    has_default_lr = settings.optimizer == "sgd" and "lr" not in given
    if has_default_lr:
        weight = steadied_weights(layers_of(model), rows, settings)
    validation = None
    if settings.patience is not None:
        kept, held_out = _split(rows, settings.seed)
        validation = x[held_out], targets[held_out]
        x, targets = x[kept], targets[kept]
        if weight is not None:
            weight = weight[kept]

    def attempt(settings: Settings) -> Run:
        problem = check_problem(model, x, targets, settings, validation, weight)
        run = train(problem, resume, progress=False)
        if run.stop == "diverged":
            raise DivergenceError(run)
        return run

    if has_default_lr:
        run = defaults.without_diverging(model, settings, attempt)
    else:
        run = attempt(settings)
    if units is not None:
        set_params(model, units.own_params(layers_of(model), params_of(model)))
    return Learned(run, units)


def _split(rows: Rows, seed: int) -> tuple[Array, Array]:
    """The rows to train on, and those for `patience` to watch. A row of weight 0 is in neither."""
    candidates = np.arange(len(rows.targets))
    if rows.sample_weight is not None:
        candidates = candidates[rows.sample_weight > 0]
    if len(candidates) < 2:
        raise ValueError("patience sets some rows aside, so it needs more than one sample")
    shuffled = np.random.default_rng(seed).permutation(candidates)
    count = math.ceil(VALIDATION_SHARE * len(shuffled))
    return np.sort(shuffled[count:]), shuffled[:count]
