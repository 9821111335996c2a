"""A model as the engines see it: a description of each layer, and one flat vector of parameters.

The vector holds one layer after another. A layer is a matrix (outputs, inputs + 1) with a row for
each neuron and the bias last. A layer without a bias has a frozen 0 there.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from torch_neuron.activations import Activation
from torch_neuron.tensors import Array

Params = TypeVar("Params", Tensor, Array)


class Layer(NamedTuple):
    inputs: int
    outputs: int
    activation: Activation
    threshold: float = 0.0
    gain: float = 1.0
    has_bias: bool = True
    learns_weight: bool = True
    learns_bias: bool = True

    @property
    def size(self) -> int:
        """How many parameters the layer takes in the flat vector."""
        return self.outputs * (self.inputs + 1)


def count_params(layers: Sequence[Layer]) -> int:
    return sum(layer.size for layer in layers)


def matrices(layers: Sequence[Layer], params: Params) -> list[Params]:
    """Each layer's part of `params` (..., params), as a view (..., outputs, inputs + 1)."""
    found, start = [], 0
    for layer in layers:
        part = params if len(layers) == 1 else params[..., start : start + layer.size]
        found.append(part.reshape(*params.shape[:-1], layer.outputs, layer.inputs + 1))
        start += layer.size
    return found


def for_each_param(layers: Sequence[Layer], value: Callable[[Layer], tuple[bool, bool]]) -> Array:
    """A flat vector of flags. `value` gives a layer's flag for its weights and for its bias."""
    flags = np.empty(count_params(layers), bool)
    for layer, matrix in zip(layers, matrices(layers, flags), strict=True):
        matrix[:, :-1], matrix[:, -1] = value(layer)
    return flags


def learnable(layers: Sequence[Layer]) -> Array:
    """Which parameters are not frozen."""
    return for_each_param(layers, lambda layer: (layer.learns_weight, layer.learns_bias))


def decaying(layers: Sequence[Layer]) -> Array:
    """Which parameters weight decay acts on: the weights that learn, and never a bias."""
    return for_each_param(layers, lambda layer: (layer.learns_weight, False))


def with_ties(layers: Sequence[Layer]) -> Array:
    """Which parameters belong to a layer whose activation has ties."""
    return for_each_param(layers, lambda layer: (layer.activation.has_ties,) * 2)


def param_names(layers: Sequence[Layer]) -> dict[str, int]:
    """The place of each parameter under its name: w1, w2, …, b.

    With several outputs they are w1_1, w2_1, …, b_1, w1_2, …. Hidden layer k has hk_ in front.
    """
    places = matrices(layers, np.arange(count_params(layers)))
    names = {}
    for number, (layer, matrix) in enumerate(zip(layers, places, strict=True), 1):
        prefix = f"h{number}_" if number < len(layers) else ""
        for unit, row in enumerate(matrix.tolist(), 1):
            suffix = f"_{unit}" if layer.outputs > 1 else ""
            for j in range(layer.inputs):
                names[f"{prefix}w{j + 1}{suffix}"] = row[j]
            if layer.has_bias:
                names[f"{prefix}b{suffix}"] = row[-1]
    return names
