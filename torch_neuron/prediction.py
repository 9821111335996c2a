"""Reads classes and their probabilities from the z of a model's last layer.

`z` is what `network.output_z` returns, shaped (rows, outputs). A single output decides between two
classes and is on for the second. Several outputs have a class each.
"""

from collections.abc import Iterator
from copy import deepcopy
from math import isfinite
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torch_neuron.activations import Activation
from torch_neuron.network import Model, neurons_of, output_z
from torch_neuron.neuron import Neuron
from torch_neuron.tensors import is_sparse

# The values that a layer holds at once. Smaller blocks would be slow on a busy computer, where
# torch's threads wait for each other after every operation.
BLOCK = 1 << 20


def for_predicting(model: Model) -> Model:
    """A copy of the model on the CPU, in float64, which has room for any value.

    A model with a hard layer keeps its dtype, so that it finds the ties that training found.
    """
    copy = deepcopy(model).cpu()
    if any(neuron.formulas.hard for neuron in neurons_of(copy)):
        return copy
    return copy.double()


def blocks(model: Model, inputs: Any) -> Iterator[slice]:
    """Divide the rows of an array or a CSR matrix into blocks that suit the model's width.

    Write each block's results into an array made beforehand. Small results that are kept between
    the large temporary ones can stop the allocator from using that memory again.
    """
    widths = [neuron.out_features for neuron in neurons_of(model)]
    if not is_sparse(inputs):
        widths.append(inputs.shape[1])
    # Every block reads all the weights, so a large model takes larger blocks.
    weights = sum(parameter.numel() for parameter in model.parameters())
    size = max(max(BLOCK, weights // 4) // max(widths), 64)
    for start in range(0, inputs.shape[0], size):
        yield slice(start, start + size)


def z_of(model: Model, inputs: Any) -> Tensor:
    """The last layer's z for the rows of an array or a CSR matrix."""
    return output_z(model, inputs if is_sparse(inputs) else torch.from_numpy(inputs))


def boundary(activation: Activation) -> float:
    """The gain·z above which a single output names the second class."""
    # A bounded activation is halfway between off and on at 0. The others give gain·z itself.
    return 0.0 if isfinite(activation.high) else 0.5


def classes(last: Neuron, z: Tensor) -> Tensor:
    """The index of each row's class. Of several outputs, the first with the largest z wins."""
    if last.out_features > 1:
        return z.argmax(1)
    activation = last.formulas
    a = last.gain * z[:, 0]
    is_on = activation.f(a) > 0 if activation.hard else a > boundary(activation)
    return is_on.long()


def log_probabilities(last: Neuron, z: Tensor) -> Tensor:
    """The logarithm of each class's probability (rows, classes), from a sigmoid or a softmax.

    Separate sigmoids need not add up to 1, so each gets its share of their sum.
    """
    a = last.gain * z
    if last.formulas.joint:
        return a.log_softmax(1)
    if last.out_features == 1:
        return logsigmoid(torch.cat([-a, a], 1))
    return logsigmoid(a).log_softmax(1)
