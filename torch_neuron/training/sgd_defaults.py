"""The default settings of SGD. They follow from the number of rows and from their size.

A step moves a row's z by about lr·δ·‖x‖², so lr goes down as ‖x‖² goes up.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from torch_neuron.layers import Layer, count_params
from torch_neuron.rules import RULES
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array, is_sparse
from torch_neuron.training.inputs import squared_norms

MOST_EPOCHS = 500
SMALL = 1000  # Up to so many rows, a perceptron gets the time to separate them.
BATCH_SIZE, MOMENTUM = 32, 0.9  # Of a network.
FEWEST_UPDATES = 600  # Of a network.
NEIGHBOURS = 1000  # The rows from which the noise is judged.


class Rows(NamedTuple):
    """The training rows that the defaults follow from."""

    inputs: Any  # An array or a CSR matrix.
    targets: Array
    sample_weight: Array | None
    classifies: bool
    standardised: bool  # The columns are known to be on a common scale.


def for_one_layer(layer: Layer, rows: Rows, asked: Settings) -> dict[str, Any]:
    """A row at a time, and averaged. That cancels the noise of single rows without a schedule."""
    rule, count = RULES[str(asked.rule)], len(rows.targets)
    # A small table needs many epochs, and a large one few.
    chosen: dict[str, Any] = {"keep": "average"}
    chosen["epochs"] = min(math.ceil(1500 / math.sqrt(count)), MOST_EPOCHS)
    if rule.mistake_driven and not asked.margin and count <= SMALL:
        # The run ends once every row is right. An average of its weights might still be wrong.
        chosen = {"keep": "best", "epochs": min(125 * count, 1_000_000 // count)}

    batch_size = min(asked.batch_size or count, count)
    # `step` is how far one update moves a typical row's z, for a δ of 1.
    longest = 0.5 if rule.can_overshoot(layer.activation) else 1.0
    step = min(longest, batch_size * math.sqrt(1000 / count))  # Many updates can be short ones.
    lr = step / _sizes((layer,), rows).mean() / _unevenness(rows, batch_size)
    lr /= 1 + lr * asked.weight_decay  # The decay must not carry a weight past 0.
    chosen["lr"] = _two_digits(lr * (1 - asked.momentum) / layer.gain**2)
    return chosen


def for_network(layers: tuple[Layer, ...], rows: Rows, given: Mapping[str, Any]) -> dict[str, Any]:
    """Small batches with momentum, and an lr that falls to 0. The numbers were found by trial."""
    count, hidden = len(rows.targets), layers[:-1]
    batch_size = given.get("batch_size", _even_batch_size(count)) or count
    momentum = given.get("momentum", MOMENTUM)
    # More rows or more weights need fewer epochs.
    epochs = min(150, max(5, 6000 / math.sqrt(count)))
    epochs = max(epochs, FEWEST_UPDATES / math.ceil(count / batch_size))
    epochs *= min(1, (2500 / count_params(layers)) ** 0.45)

    size = _sizes(layers, rows).mean()
    mean_weight = 1.0 if rows.sample_weight is None else rows.sample_weight.mean()
    size /= mean_weight
    if rows.classifies:
        lr = min(0.3 / math.sqrt((size + 10) * len(hidden)), 10 / size)
        lr *= min(1, hidden[0].outputs / 16)  # A narrow layer cannot afford to lose a unit.
    else:
        lr = 1.7 / (size + sum(layer.outputs for layer in hidden) + 10)
    if hidden[0].activation.probability:
        lr *= 3  # A sigmoid's slope is at most ¼.
    # Smaller batches and more momentum make the path noisier, so they get shorter steps.
    lr *= min(1, batch_size / BATCH_SIZE * (1 - momentum) / (1 - MOMENTUM))
    lr /= mean_weight * _unevenness(rows, batch_size) * layers[-1].gain ** 2
    return {
        "lr": _two_digits(lr),
        "momentum": momentum,
        "batch_size": batch_size,
        "epochs": math.ceil(epochs),
        "schedule": "linear",
    }


def network_decay(layers: tuple[Layer, ...], rows: Rows) -> float:
    """The noisier the targets are, the more a network must be kept from fitting them."""
    strength = 2.0 if rows.classifies else 4.5
    # Neighbours show the noise only if there are few inputs. With many, no row is near another.
    trust = 1 - (layers[0].inputs / 10) ** 2
    if trust > 0:
        strength = trust * 10 * _noise(rows) ** 1.5 + (1 - trust) * strength
    if layers[0].activation.probability:
        strength /= 4  # A sigmoid needs larger weights for the same curve.
    return _two_digits(strength / max(len(rows.targets), 100))


def _noise(rows: Rows) -> float:
    """How much the targets of nearest neighbours differ: from 0 up to 1, as for any two rows."""
    chosen = np.random.default_rng(0).permutation(len(rows.targets))[:NEIGHBOURS]
    x, t = rows.inputs[chosen].astype(float), rows.targets[chosen].reshape(len(chosen), -1)
    asking = min(len(chosen), NEIGHBOURS // 5)
    with np.errstate(all="ignore"):  # `fit` is about to refuse a row that is not finite.
        products = x[:asking] @ x.T
        # This is ‖a − b‖² less ‖a‖², which is the same for all of a's neighbours b.
        distances = squared_norms(x) - 2 * (products.toarray() if is_sparse(x) else products)
    np.fill_diagonal(distances, np.inf)

    def difference(own: Array, other: Array) -> float:
        return float(np.mean(own != other if rows.classifies else np.square(own - other)))

    by_chance = difference(t, np.roll(t, 1, 0))
    between_neighbours = difference(t[:asking], t[distances.argmin(1)])
    return min(1.0, between_neighbours / by_chance) if by_chance else 0.0


def steadied_weights(layers: tuple[Layer, ...], rows: Rows, settings: Settings) -> Array | None:
    """The rows' weights, lowered for any row so far out that the default step would overshoot it.

    Otherwise one such row would make the run diverge, or force a tiny lr on all the others.
    """
    can_overshoot = RULES[str(settings.rule)].can_overshoot(layers[-1].activation)
    if len(layers) == 1 and not can_overshoot:
        return rows.sample_weight
    sizes, count = _sizes(layers, rows), len(rows.targets)
    overshoot = settings.lr * sizes / min(settings.batch_size or count, count)
    if len(layers) > 1:
        # A row that is far out makes every hidden output large too.
        hidden_share = sum(layer.outputs for layer in layers[:-1]) / (layers[0].inputs + 1)
        # An unbounded δ also comes back through output weights that grow as the network learns.
        if can_overshoot:
            overshoot *= 15 + 3 * hidden_share
        else:
            overshoot *= (1 + hidden_share) / 2
    is_far_out = (overshoot > 1) & (sizes > 3 * sizes.mean())
    if not is_far_out.any():
        return rows.sample_weight
    factor = 1 / np.where(is_far_out, overshoot, 1.0)
    return factor if rows.sample_weight is None else factor * rows.sample_weight


def lower_lrs(lr: float) -> list[float]:
    """What to try in turn if a network diverges under its default lr."""
    return [_two_digits(lr / divisor) for divisor in (4, 16, 64)]


def _sizes(layers: tuple[Layer, ...], rows: Rows) -> Array:
    """‖x‖² of each row, with the bias's input of 1, times its weight."""
    with np.errstate(all="ignore"):
        sizes = squared_norms(rows.inputs) + 1
        if len(layers) > 1 and not rows.classifies:
            # Large targets need large output weights, which lengthen the hidden layers' steps.
            sizes += np.square(rows.targets, dtype=float).reshape(len(sizes), -1).mean(1)
        if rows.sample_weight is not None:
            sizes *= rows.sample_weight
    # `fit` is about to refuse rows without a size, and it names the cell.
    return np.asarray(sizes) if np.isfinite(sizes).all() else np.ones(len(sizes))


def _unevenness(rows: Rows, batch_size: int) -> float:
    """By how much to shorten the steps, so that the few heavy rows do not overshoot."""
    weight = rows.sample_weight
    if weight is None:
        return 1.0
    variance = float((weight / weight.mean()).var())
    return 1 + 4 * variance / batch_size


def _even_batch_size(count: int) -> int:
    """About 32. A last batch of a row or two would make a far noisier step than the others."""
    size = BATCH_SIZE
    while count > size and 0 < count % size < size / 2:
        size += 4
    return size


def _two_digits(value: float) -> float:
    """A number that a user can read in a report and type again."""
    return float(f"{value:.2g}")
