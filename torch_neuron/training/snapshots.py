"""Keeps the weights of some epochs, so that a picture can show a network's boundary moving.

A small model has no need of this, because its history holds every epoch's weights.
"""

from collections.abc import Sequence

import numpy as np

from torch_neuron.layers import Layer, count_params
from torch_neuron.tensors import Array
from torch_neuron.training.history import FEW_WEIGHTS

Snapshots = dict[int, Array]  # The parameters after each of some epochs. Epoch 0 is the start.
MOST_SNAPSHOTS = 256
MOST_VALUES = 1 << 23  # In all of them together, so a large network gets fewer.


def are_wanted(layers: Sequence[Layer]) -> bool:
    """Only the boundary of one or two inputs can be drawn as it moves."""
    return layers[0].inputs <= 2 and FEW_WEIGHTS < count_params(layers) <= MOST_VALUES // 2


def extended(snapshots: Snapshots, last: int, params: Array) -> Snapshots:
    """Add the epochs in `params`, which end with epoch `last`.

    What is kept is the last epoch and every `stride`th. The stride doubles as the run grows.
    """
    most = min(MOST_SNAPSHOTS, MOST_VALUES // params.shape[1])
    stride = 1
    while last > stride * (most - 1):
        stride *= 2

    kept = {epoch: old for epoch, old in snapshots.items() if epoch % stride == 0}
    epochs = np.arange(last - len(params) + 1, last + 1)
    for index in np.flatnonzero((epochs % stride == 0) | (epochs == last)):
        kept[int(epochs[index])] = params[index].copy()
    return kept
