"""The default settings of SGD. They follow from the number of rows and from their size."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from torch_neuron.network import Model, neurons_of
from torch_neuron.neuron import Neuron
from torch_neuron.rules import RULES
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array, is_sparse

MOST_EPOCHS = 500
SMALL = 1000  # Up to so many rows, a perceptron gets the time to separate them.


def choose(
    model: Model,
    x: Any,
    sample_weight: Array | None,
    asked: Settings,
    weight_decay: float,
    given: Mapping[str, Any],
) -> dict[str, Any]:
    """Settings that suit the rows `x`. `asked` holds the values of those that are `given`."""
    if isinstance(model, Neuron):
        return _for_one_layer(model, x, sample_weight, asked, weight_decay)
    return _for_network(model, x, sample_weight, asked, given)


def _for_one_layer(
    neuron: Neuron, x: Any, sample_weight: Array | None, asked: Settings, weight_decay: float
) -> dict[str, Any]:
    """A row at a time, and averaged. That cancels the noise of single rows without a schedule."""
    rule, count = RULES[str(asked.rule)], x.shape[0]
    batch_size = min(asked.batch_size or count, count)
    # A small table needs many epochs, and a large one few.
    chosen: dict[str, Any] = {"keep": "average"}
    chosen["epochs"] = min(math.ceil(1500 / math.sqrt(count)), MOST_EPOCHS)
    if rule.mistake_driven and not asked.margin and count <= SMALL:
        # The run ends once every row is right. An average of its weights might still be wrong.
        chosen = {"keep": "best", "epochs": min(125 * count, 1_000_000 // count)}

    # A step moves z by lr·δ·‖x‖², so lr goes by 1/‖x‖². Many updates can afford shorter steps.
    squares = _squared_norms(x, sample_weight)
    lr = min(1.0, batch_size * math.sqrt(1000 / count)) / squares.mean()
    if sample_weight is not None:  # The few heavy rows must not overshoot either.
        lr /= 1 + 4 * (sample_weight / sample_weight.mean()).var() / batch_size
    if rule.unbounded or (rule.uses_slope and math.isinf(neuron.formulas.high)):
        # Here δ grows with z, so one step that overshoots can make the next one longer.
        lr = min(lr, 0.5 / squares.mean(), batch_size / squares.max())
    lr = lr / (1 + lr * weight_decay) * (1 - asked.momentum) / neuron.gain**2
    return chosen | {"lr": _two_digits(lr)}


def _for_network(
    model: Model, x: Any, sample_weight: Array | None, asked: Settings, given: Mapping[str, Any]
) -> dict[str, Any]:
    neurons_of(model)
    return {"batch_size": 32, "momentum": 0.9, "lr": 0.03, "schedule": "linear", "epochs": 100}


def network_decay(count: int) -> float:
    return 0.1 / count


def _squared_norms(x: Any, sample_weight: Array | None) -> Array:
    """‖x‖² of each row, with the bias's input of 1, times its weight: how far it moves z."""
    with np.errstate(all="ignore"):
        squares = np.ravel(x.multiply(x).sum(1)) if is_sparse(x) else np.einsum("ij,ij->i", x, x)
        squares = (squares + 1.0) * (1.0 if sample_weight is None else sample_weight)
    # `fit` is about to refuse rows without a size, and it names the cell.
    return np.asarray(squares if np.isfinite(squares).all() else np.ones(len(squares)), float)


def _two_digits(value: float) -> float:
    """A number that a user can read in a report and type again."""
    return float(f"{value:.2g}")
