"""Lets SGD train on standardised rows, and converts the weights back to the data's own units.

SGD has one lr for all weights, so it learns well only from columns of one size.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from torch_neuron import ties
from torch_neuron.layers import Layer, matrices
from torch_neuron.tensors import Array, is_sparse
from torch_neuron.training.inputs import largest_norm
from torch_neuron.training.scaling import Scaling, row_blocks


class Units(NamedTuple):
    inputs: Scaling
    targets: Scaling | None  # None if they stay as they are.

    @classmethod
    def of(cls, x: Any, numbers: Array | None, sample_weight: Array | None, bias: bool) -> Self:
        """The units of the columns `x`, and of the targets `numbers` if those are to be scaled."""
        largest_norm(x, x.dtype, "inputs")  # A NaN must be named before it spreads to its column.
        if is_sparse(x):
            # Zeros must stay zeros, and a rare column must not become a huge one.
            largest = np.ravel(abs(x).max(0).toarray()).astype(float)
            inputs = Scaling(np.zeros_like(largest), np.where(largest > 0, largest, 1.0))
        else:
            inputs = Scaling.of(x, sample_weight, centred=bias)
            inputs = inputs._replace(spread=np.maximum(inputs.spread, _least_spread(x)))
        targets = None if numbers is None else Scaling.of(numbers, sample_weight, centred=bias)
        return cls(inputs, targets)

    @property
    def are_about_standard(self) -> bool:
        centre, spread = np.hstack([part for part in self if part is not None])
        return bool(((spread > 0.2) & (spread < 5) & (np.abs(centre) <= 2 * spread)).all())

    def standardised_rows(self, x: Any, targets: Array) -> tuple[Any, Array]:
        if is_sparse(x):
            scaled = x.copy()
            scaled.data /= self.inputs.spread[x.indices]
        else:
            scaled = np.empty(x.shape, x.dtype)
            for part in row_blocks(*x.shape):
                scaled[part] = self.inputs.apply(x[part])
        return scaled, targets if self.targets is None else self.targets.apply(targets)

    def standardised_params(self, layers: Sequence[Layer], params: Array) -> Array:
        params = params.astype(float)
        each_layer = matrices(layers, params)
        first, last = each_layer[0], each_layer[-1]
        self.inputs.convert_to_standardised(first)
        if self.targets is not None:
            last[:, -1] -= self.targets.centre
            last /= self.targets.spread[:, None]
        return params

    def own_params(self, layers: Sequence[Layer], params: Array) -> Array:
        """The reverse of `standardised_params`."""
        eps = ties.epsilon(torch.from_numpy(params).dtype)
        params = params.astype(float)
        each_layer = matrices(layers, params)
        first, last = each_layer[0], each_layer[-1]
        if self.targets is not None:
            last *= self.targets.spread[:, None]
            last[:, -1] += self.targets.centre
        self.inputs.convert_to_own_units(first)
        if layers[0].activation.hard:
            # A bias that cancels on paper must be 0, or it would decide the ties.
            cancelled = np.abs(first[:, :-1]) @ np.abs(self.inputs.centre)
            first[np.abs(first[:, -1]) < eps * cancelled, -1] = 0
        return params


def _least_spread(x: Array) -> Array:
    """A column that is mostly 0, such as a pixel at the edge, goes by its size and not its spread.

    Standardising would turn its few other cells into huge numbers.
    """
    sample = x[:: math.ceil(len(x) / 500)]
    is_mostly_zero = (sample == 0).mean(0) > 0.5
    if not is_mostly_zero.any():
        return np.zeros(x.shape[1])
    largest = np.maximum(x.max(0), -x.min(0))
    return np.where(is_mostly_zero, largest / 2, 0.0)
