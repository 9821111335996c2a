"""The whole algorithm in plain torch, in the lecture's symbols. Every other engine must match it.

    forward     net = w·x + b        z = net − threshold        y = f(gain·z)
    backward    the last layer's δ comes from the rule, and a hidden δ = dy/dz · Σ δ·w
    update      dw = lr·δ·x          change = dw + momentum·(previous change)        w = w + change

Read `train` first, and then the three functions that it is made of. `params` holds every weight and
bias in one vector, and `matrices` cuts it into a matrix for each layer, with the bias last.

On a first reading, skip the ties, and skip `rounded`, which does nothing unless a worked solution
rounds as one does on paper. A tensor may have an extra first axis, for trials trained side by side.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_neuron import ties
from torch_neuron.layers import Layer, matrices
from torch_neuron.rules import Rule

Rounding = Callable[[Tensor], Tensor]


def exact(value: Tensor) -> Tensor:
    """The `Rounding` that does not round."""
    return value


class Setup(NamedTuple):
    """What stays the same through a run. Each parameter has its own entry in the tensors."""

    layers: Sequence[Layer]
    rule: Rule
    margin: float
    lr: Tensor  # It is 0 for a frozen parameter.
    momentum: Tensor
    weight_decay: Tensor  # It is 0 for a bias.
    initial: Tensor  # |w₀|, because rounding gathers at the size that a weight started from.
    eps: Tensor | None  # The ε of `ties`, or 0 in a layer without ties. None if no layer has any.


class Batch(NamedTuple):
    """The rows of one update. In the lecture that is a single row."""

    x: Tensor  # (rows, inputs)
    t: Tensor | None  # (rows, outputs)
    sample_weight: Tensor | None = None  # (rows, 1)


class Signals(NamedTuple):
    """What goes into one layer and what comes out, with a row for each row of the batch."""

    x: Tensor
    net: Tensor
    z: Tensor
    y: Tensor


class Step(NamedTuple):
    """Everything that one update computed."""

    signals: list[Signals]  # One for each layer, like `deltas`.
    deltas: list[Tensor]
    dw: Tensor  # One for each parameter, like `change` and the new `params`.
    change: Tensor
    params: Tensor


def train(
    setup: Setup,
    epochs: Iterable[tuple[float, Iterable[Batch]]],
    params: Tensor,
    change: Tensor,
    rounded: Rounding = exact,
) -> Iterator[Step]:
    """Update the weights after each batch of each epoch, and yield each step.

    An epoch is a pair: what the schedule multiplies lr by, and the batches in their order.
    """
    for lr_factor, batches in epochs:
        lr = setup.lr * lr_factor
        for x, t, sample_weight in batches:
            signals = forward(setup, params, x, rounded)
            deltas = backward(setup, params, signals, t, rounded)
            delta_x = mean_delta_x(signals, deltas, sample_weight)
            dw, change, params = update(
                params, change, delta_x, lr, setup.momentum, setup.weight_decay, rounded
            )
            if setup.eps is not None:
                params = ties.without_residue(params, change, setup.initial, setup.eps)
            yield Step(signals, deltas, dw, change, params)


def forward(setup: Setup, params: Tensor, x: Tensor, rounded: Rounding = exact) -> list[Signals]:
    """Pass x through the layers. The output of each is the input of the next."""
    signals = []
    for number, w in enumerate(matrices(setup.layers, params)):
        layer = setup.layers[number]
        net = rounded(weighted_sum(x, w))
        z = rounded(net - layer.threshold)
        if layer.activation.has_ties:
            z = resolve_ties(setup, number, w, x, z)
        y = rounded(layer.activation.f(layer.gain * z))
        signals.append(Signals(x, net, z, y))
        x = y
    return signals


def backward(
    setup: Setup,
    params: Tensor,
    signals: list[Signals],
    t: Tensor | None,
    rounded: Rounding = exact,
) -> list[Tensor]:
    """Find the δ of each layer, from the last to the first, with the weights before the update."""
    weights = matrices(setup.layers, params)
    output = signals[-1]
    delta = rounded(output_delta(setup, output.z, output.y, t))
    deltas = [delta]
    for number in reversed(range(len(setup.layers) - 1)):
        layer = setup.layers[number]
        w_above = weights[number + 1][..., :-1]  # No δ passes back through a bias.
        dy_dz = layer.gain * layer.activation.slope(signals[number].y)
        from_above = delta @ w_above  # Σ δ·w, over the neurons of the layer above.
        delta = rounded(dy_dz * from_above)
        deltas.insert(0, delta)
    return deltas


def update(
    w: Tensor,
    previous: Tensor,
    delta_x: Tensor,
    lr: Tensor,
    momentum: Tensor,
    weight_decay: Tensor,
    rounded: Rounding,
) -> tuple[Tensor, Tensor, Tensor]:
    """The lecture's update: dw, the change and the new w. The compiled engines run it too."""
    dw = rounded(lr * (delta_x - weight_decay * w))
    change = rounded(dw + momentum * previous)
    return dw, change, rounded(w + change)


def weighted_sum(x: Tensor, w: Tensor) -> Tensor:
    """w·x + b, where b is the last column of w."""
    weights, bias = w[..., :-1], w[..., -1:]
    return x @ weights.mT + bias.mT  # `.mT` transposes, so each neuron gets a column.


def output_delta(setup: Setup, z: Tensor, y: Tensor, t: Tensor | None) -> Tensor:
    """The δ of the last layer, by the rule."""
    layer = setup.layers[-1]
    dy_dz = layer.gain * layer.activation.slope(y)
    t = target(setup, t, y)
    delta = setup.rule.delta(t, y, z, dy_dz, layer.gain, setup.margin)
    return delta.expand_as(z)  # Hebb's δ is t alone, which has no axis for trials.


def target(setup: Setup, t: Tensor | None, y: Tensor) -> Tensor:
    """The target as the rule reads it. Without one, Hebb's rule strengthens the output itself."""
    if t is None:
        return y
    if setup.rule.is_bipolar(setup.layers[-1].activation):
        return 2 * t - 1  # 0 and 1 become −1 and +1.
    return t


def mean_delta_x(
    signals: list[Signals], deltas: list[Tensor], sample_weight: Tensor | None
) -> Tensor:
    """δ·x for every parameter, averaged over the batch. The input of a bias is 1."""
    parts = []
    for signal, delta in zip(signals, deltas, strict=True):
        if sample_weight is not None:
            delta = delta * sample_weight
        for_weights = delta.mT @ signal.x  # This product sums over the rows.
        for_bias = delta.mT.sum(-1, keepdim=True)
        matrix = torch.cat([for_weights, for_bias], -1)
        parts.append(matrix.flatten(-2))
    rows = deltas[0].shape[-2]
    return torch.cat(parts, -1) / rows


def resolve_ties(setup: Setup, number: int, w: Tensor, x: Tensor, z: Tensor) -> Tensor:
    """The z of layer `number`, with what is a tie on paper made exactly one. See `ties`."""
    layer = setup.layers[number]
    initial = matrices(setup.layers, setup.initial)[number]
    size = weighted_sum(x.abs(), w.abs() + initial) + abs(layer.threshold)
    is_last = number == len(setup.layers) - 1
    margin = setup.margin if is_last else 0.0
    return ties.resolve(z, size, layer.activation, margin)
