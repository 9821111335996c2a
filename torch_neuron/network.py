"""A network is a stack of `Neuron` layers, and a single neuron is the stack of one."""

from collections.abc import Sequence
from itertools import pairwise
from math import sqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torch_neuron import checks
from torch_neuron.activations import ACTIVATIONS
from torch_neuron.checks import counted
from torch_neuron.layers import Layer, count_params, matrices
from torch_neuron.neuron import Neuron
from torch_neuron.tensors import Array, generator_for, uniform

Model = Neuron | nn.Sequential
MOST_LAYERS = 1000


class Network(nn.Sequential):
    """Layers of these sizes, from the inputs to the outputs. `network[0]` is the first `Neuron`.

    `bias`, `device` and `dtype` apply to every layer. `threshold`, `fire_at_threshold` and `gain`
    apply to the last. Each hidden layer starts with weights that suit its activation.

    >>> [layer.out_features for layer in Network(2, 4, 1, hidden_activation="tanh", seed=0)]
    [4, 1]
    """

    def __init__(
        self,
        *sizes: int,
        hidden_activation: str = "sigmoid",
        activation: str = "sigmoid",
        bias: bool = True,
        threshold: float = 0.0,
        fire_at_threshold: bool = False,
        gain: float = 1.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        seed: int | None = None,
    ) -> None:
        if not 2 <= len(sizes) <= MOST_LAYERS:
            raise ValueError(
                f"a network needs from 2 to {MOST_LAYERS:,} sizes, the inputs first and the "
                "outputs last, as in Network(2, 4, 1)"
            )
        shapes = list(pairwise(checks.whole("each size", size, 1) for size in sizes))
        checks.weight_count(sum(inputs * outputs for inputs, outputs in shapes))
        checks.choice("hidden_activation", hidden_activation, ACTIVATIONS)
        _check_hidden(hidden_activation)

        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype, "seed": 0}
        hidden = [Neuron(n, m, hidden_activation, **shared) for n, m in shapes[:-1]]
        options: dict[str, Any] = {"threshold": threshold, "fire_at_threshold": fire_at_threshold}
        last = Neuron(sizes[-2], sizes[-1], activation, gain=gain, **options, **shared)
        super().__init__(*hidden, last)
        self.reset_parameters(seed)

    def reset_parameters(self, seed: int | None = None) -> None:
        """Draw new starting weights. A seed gives the same ones on every device."""
        set_params(self, starting_params(layers_of(self), [seed])[0])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):  # `nn.Sequential` would pass the layers to our constructor.
            return nn.Sequential(*list(self)[index])
        return super().__getitem__(index)


def neurons_of(model: Any) -> list[Neuron]:
    """The model's layers, the output last. Anything that we could not train truly is refused."""
    neurons = _flattened(model)
    if not neurons:
        raise ValueError("the Sequential holds no Neuron")
    if len(neurons) == 1:
        return neurons
    for number, (before, after) in enumerate(pairwise(neurons), 1):
        _check_hidden(before.activation)
        if before.out_features != after.in_features:
            raise ValueError(
                f"layer {number} has {counted(before.out_features, 'output')}, but layer "
                f"{number + 1} takes {counted(after.in_features, 'input')}"
            )
        for name in ("dtype", "device"):
            first, second = getattr(before.weight, name), getattr(after.weight, name)
            if first != second:
                raise ValueError(
                    f"layer {number} has {name} {first} and layer {number + 1} has {second}; "
                    "give all layers the same one with .to()"
                )
    parameters = [p for neuron in neurons for p in (neuron.weight, neuron.bias) if p is not None]
    if len(set(map(id, parameters))) < len(parameters):
        raise ValueError("two layers share their weights; give each layer its own")
    return neurons


def _flattened(module: Any) -> list[Neuron]:
    name = type(module).__name__
    if not isinstance(module, Neuron | nn.Sequential):
        raise ValueError(f"the model must be a Neuron or a Sequential of Neurons, not {name}")
    if type(module).forward not in (Neuron.forward, nn.Sequential.forward):
        raise ValueError(f"{name} has a forward of its own, which training here would not follow")
    if isinstance(module, nn.Sequential):
        return [neuron for part in module for neuron in _flattened(part)]
    if "weight" not in module._parameters or "bias" not in module._parameters:
        raise ValueError(
            "the neuron is pruned or parametrised, so its weights are computed from other "
            "tensors; undo that with prune.remove or parametrize.remove_parametrizations, or "
            "train it in your own loop"
        )
    return [module]


def _check_hidden(activation: str) -> None:
    if ACTIVATIONS[activation].joint:
        raise ValueError(f"{activation} serves only as the last layer, not as a hidden one")


def layers_of(model: Model) -> tuple[Layer, ...]:
    """The model's layers, apart from their weights."""
    return tuple(
        Layer(
            inputs=neuron.in_features,
            outputs=neuron.out_features,
            activation=neuron.formulas,
            threshold=float(neuron.threshold),
            gain=float(neuron.gain),
            has_bias=neuron.bias is not None,
            learns_weight=neuron.weight.requires_grad,
            learns_bias=neuron.bias is not None and neuron.bias.requires_grad,
        )
        for neuron in neurons_of(model)
    )


def params_of(model: Model) -> Array:
    """A copy of all the weights as one flat vector, laid out as `layers.matrices` reads it."""
    parts = []
    for neuron in neurons_of(model):
        w = neuron.weight.numpy(force=True)
        b = np.zeros(len(w), w.dtype) if neuron.bias is None else neuron.bias.numpy(force=True)
        parts.append(np.concatenate([w, b[:, None]], 1).ravel())
    return np.concatenate(parts)


@torch.no_grad()
def set_params(model: Model, params: Array) -> None:
    """Copy a flat vector of weights into the model."""
    each_layer = matrices(layers_of(model), np.array(params))
    for neuron, matrix in zip(neurons_of(model), each_layer, strict=True):
        neuron.weight.copy_(torch.from_numpy(matrix[:, :-1]))
        if neuron.bias is not None:
            neuron.bias.copy_(torch.from_numpy(matrix[:, -1]))


def starting_params(layers: Sequence[Layer], seeds: Sequence[int | None]) -> Array:
    """Random weights (seeds, params) in float64. One layer gets those of `Neuron(seed=seed)`."""
    params = np.zeros((len(seeds), count_params(layers)))
    each_layer = matrices(layers, params)
    for i, seed in enumerate(seeds):
        generator = generator_for(seed)
        for number, (layer, matrix) in enumerate(zip(layers, each_layer, strict=True), 1):
            weight_bound = bias_bound = layer.inputs**-0.5
            if number < len(layers):
                # A hidden layer passes its signal on at about the strength that it receives.
                weight_bound *= sqrt(3) * layer.activation.start_gain
            shape = layer.outputs, layer.inputs
            matrix[i, :, :-1] = uniform(shape, weight_bound, generator).numpy()
            if layer.has_bias:
                matrix[i, :, -1] = uniform(shape[:1], bias_bound, generator).numpy()
    return params


@torch.no_grad()
def output_z(model: Model, x: Any) -> Tensor:
    """The z of the model's last layer, from which every prediction is read."""
    *hidden, last = neurons_of(model)
    for neuron in hidden:
        x = neuron(x)
    return last.z(x)
