"""The neuron and the settings that a table gets, for whatever the user leaves unsaid.

The default is a logistic neuron, or a linear one for a number, trained a row at a time from zero
weights and averaged. Averaging cancels the noise of single rows, so lr needs no schedule.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from torch_neuron import checks
from torch_neuron.activations import ACTIVATIONS
from torch_neuron.neuron import Neuron
from torch_neuron.rules import RULES
from torch_neuron.settings import Settings
from torch_neuron.tables.dataset import FEWEST_TO_SPLIT, Dataset, Encoded
from torch_neuron.tables.options import take
from torch_neuron.tensors import Array

NEURON_OPTIONS = ("activation", "bias", "threshold", "fire_at_threshold", "gain", "device")
LARGE = 4_000_000  # cells from which float32 is used, to halve the time and memory
MOST_WEIGHTS = 100_000_000
UPDATES = 1500  # times √rows: a small table needs many epochs and a large one few
MOST_EPOCHS = 500
SMALL = 2000  # rows up to which a linear neuron takes them all at once, and so ends without noise


class Recipe(NamedTuple):
    """What `fit` needs besides the inputs."""

    neuron: Neuron
    targets: Array
    settings: Settings
    sample_weight: Array | None


def precision(dataset: Dataset, dtype: Any = None) -> str:
    """The dtype to train in: the one asked for, or float64 unless the table is large."""
    if dtype is not None:
        return checks.choice("dtype", str(dtype).removeprefix("torch."), ("float32", "float64"))
    table = dataset.table
    size = len(table) * len(table.names) if table.matrix is None else table.matrix.nnz
    return "float32" if size > LARGE and dataset.scale else "float64"


def recipe(rows: Encoded, **given: Any) -> Recipe:
    """The recipe for `rows`. `given` holds any of `NEURON_OPTIONS` and the fields of `Settings`."""
    form = take(given, NEURON_OPTIONS)
    if given.get("margin"):
        given.setdefault("rule", "margin")
    rule = Settings().changed(**given).rule
    usual = "sigmoid" if rows.target.labels else "identity"
    if rule is not None and rows.target.labels:
        usual = RULES[checks.choice("rule", rule, RULES)].activations[0]
    activation = checks.choice("activation", form.pop("activation", None) or usual, ACTIVATIONS)
    if not rows.target.labels and activation != "identity":
        raise ValueError(
            f"the target {rows.target.name!r} is a number, which needs activation 'identity', not "
            f"{activation!r}; if its values are classes, use --task classification"
        )
    rule = rule or ("logistic" if activation == "sigmoid" else ACTIVATIONS[activation].default_rule)

    width, outputs = rows.inputs.shape[1], rows.target.outputs
    if width * outputs > MOST_WEIGHTS:
        raise ValueError(
            f"{width:,} inputs for each of {outputs:,} classes pass the limit of "
            f"{MOST_WEIGHTS:,} weights"
        )
    dtype = getattr(torch, rows.inputs.dtype.name)
    neuron = Neuron(width, outputs, activation, dtype=dtype, seed=given.get("seed", 0), **form)
    if activation != "relu":  # which has no slope at zero
        for parameter in neuron.parameters():
            torch.nn.init.zeros_(parameter)
    squares = _squares(rows)
    return _completed(neuron, rows, _settings(neuron, rule, rows, squares, given), squares)


def continued(neuron: Neuron, rows: Encoded, settings: Settings) -> Recipe:
    """The recipe for a neuron that is trained further."""
    return _completed(neuron, rows, settings, _squares(rows))


def _completed(neuron: Neuron, rows: Encoded, settings: Settings, squares: Array) -> Recipe:
    weights = _weights(rows)
    if _linear(neuron, settings.rule) and settings.batch_size is not None:
        # Less weight for rows so far out that a linear neuron's usual step would overshoot them.
        overshoot = _step(squares, weights, True) * squares / settings.batch_size
        if overshoot.max() > 1:
            weights = (1 if weights is None else weights) / np.maximum(overshoot, 1)
    return Recipe(neuron, targets_for(neuron, rows), settings, weights)


def targets_for(neuron: Neuron, rows: Encoded) -> Array:
    """Two classes become the neuron's own off and on."""
    bipolar = len(rows.target.labels) == 2 and neuron.formulas.low == -1
    return 2 * rows.targets - 1 if bipolar else rows.targets


def _weights(rows: Encoded) -> Array | None:
    """The rows' weights with a mean of 1, so that their unit does not act as a learning rate."""
    weights = rows.sample_weight
    if weights is not None and not weights.any():
        raise ValueError("every row with a weight above 0 was held out; use --holdout 0")
    return None if weights is None else weights / weights.mean()


def _squares(rows: Encoded) -> Array:
    """‖x‖² of each row, with the bias's input of 1, times its weight: how far it moves z."""
    x, weights = rows.inputs, _weights(rows)
    squares = (x.power(2).sum(1) if hasattr(x, "indptr") else np.einsum("ij,ij->i", x, x)) + 1
    return np.asarray(squares if weights is None else squares * weights)


def _linear(neuron: Neuron, rule: str | None) -> bool:
    """Whether δ has no bound, so that too long a step diverges."""
    return rule == "adaline" or (rule == "delta" and math.isinf(neuron.formulas.high))


def _step(squares: Array, weights: Array | None, linear: bool) -> float:
    """A step moves z by lr·δ·‖x‖², so lr goes by 1/‖x‖²; more rows can afford shorter steps."""
    reach = min(0.5 if linear else 1.0, math.sqrt(1000 / len(squares)))
    if weights is not None:  # the few heavy rows must not overshoot either
        reach /= 1 + 4 * float(weights.var())
    return reach / float(squares.mean(dtype=float))


def _settings(
    neuron: Neuron, rule: str, rows: Encoded, squares: Array, given: dict[str, Any]
) -> Settings:
    count, linear = len(squares), _linear(neuron, rule)
    chosen: dict[str, Any] = {"keep": "average"}
    chosen["epochs"] = min(math.ceil(UPDATES / math.sqrt(count)), MOST_EPOCHS)
    # Like adding ½‖w‖² to the summed loss, and lighter for a truth table, which must be learned.
    decays = (
        rule == "logistic"
        or given.get("margin")
        or (linear and 4 * neuron.in_features > count > 20)
    )
    chosen["weight_decay"] = 1 / max(count, 100) if decays else 0.0
    if linear and count <= SMALL and given.get("batch_size") is None:
        chosen |= {"batch_size": None, "keep": "last", "epochs": 2000, "momentum": 0.98}
        lr = 1 / float(squares.mean(dtype=float))  # at most 1 / the largest curvature
    else:
        lr = _step(squares, _weights(rows), linear) * (1 - given.get("momentum", 0))
    if RULES[rule].mistake_driven and count < FEWEST_TO_SPLIT:
        chosen["keep"] = "best"
    chosen["lr"] = float(f"{lr / neuron.gain**2:.2g}")
    return Settings().changed(**chosen | given | {"rule": rule})
