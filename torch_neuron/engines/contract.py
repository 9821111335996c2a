"""What every engine is given and what it returns.

An engine is given layers and one flat vector of parameters for each trial (see `layers`). It trains
any number of trials side by side. It does not check its input, print, log or stop early.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from torch_neuron.layers import Layer, count_params
from torch_neuron.rules import Rule
from torch_neuron.tensors import Array, is_sparse

# The metrics of some rows are five numbers: the summed loss, the worst |t − y|, the worst |δ| of
# the last layer, the count of wrong rows, and the count of rows whose δ is not 0.
LOSS, ERROR, DELTA, MISTAKES, UPDATES = range(5)
METRICS = 5


@dataclass(frozen=True)
class Data:
    inputs: Any  # (rows, in): an array, a CSR matrix or a tensor on the GPU.
    targets: Array | None  # (rows, out) in the model's dtype, or (rows, 1) if they are `classes`.
    sample_weight: Array | None  # (rows,)
    classes: bool  # Each target is the index of the one output that should be on.
    cutoff: float | None  # The output that divides off from on. None if targets are not on or off.
    radius: float  # The largest ‖x‖.
    counted_radius: float  # The largest ‖x‖ among the rows whose sample weight is not 0.

    @property
    def rows(self) -> int:
        return int(self.inputs.shape[0])

    @property
    def sparse(self) -> bool:
        return is_sparse(self.inputs)

    @cached_property
    def row_numbers(self) -> Array:
        return np.arange(self.rows, dtype=np.int32)

    @cached_property
    def total_weight(self) -> float:
        """What a summed loss is divided by to give the mean."""
        if self.sample_weight is None:
            return self.rows
        return float(self.sample_weight.sum(dtype=float))


@dataclass(frozen=True)
class Job:
    data: Data
    layers: tuple[Layer, ...]
    rule: Rule
    margin: float
    batch_size: int
    shuffle: bool  # If not, every order is a range of consecutive rows.
    average: bool  # Return each epoch's sum of the parameters after every update.
    history: bool  # Return every metric of each epoch. If not, only whether it had updates.
    dtype: torch.dtype
    device: torch.device
    lr: Array  # (trials,), like the next three.
    momentum: Array
    weight_decay: Array
    seed: Array
    initial: Array  # (trials, params): the parameters that each trial first started from.

    @property
    def real(self) -> Any:
        """The NumPy type of the parameters."""
        return np.float64 if self.dtype == torch.float64 else np.float32

    @property
    def last(self) -> Layer:
        return self.layers[-1]

    @property
    def trials(self) -> int:
        return len(self.lr)

    @cached_property
    def size(self) -> int:
        """The number of parameters of one trial."""
        return count_params(self.layers)

    @property
    def batches(self) -> int:
        """The number of updates in an epoch."""
        return -(-self.data.rows // self.batch_size)

    @property
    def has_ties(self) -> bool:
        return any(layer.activation.has_ties for layer in self.layers)


class Epochs(NamedTuple):
    """The epochs that an engine is to train."""

    rows: Array  # (orders, epochs, rows): the numbers of the rows, in the order to present them.
    order: Array  # (trials,): which of the orders each trial follows.
    lr_factor: Array  # (epochs,): what the schedule multiplies lr by.


class Trace(NamedTuple):
    """The state after each epoch. Every array starts with the axes (epochs, trials)."""

    params: Array
    change: Array  # The previous change, or zeros without momentum.
    totals: Array | None  # In float64.
    metrics: Array  # Of the rows as training met them, each before its own update.


class Engine(Protocol):
    name: str
    speed: float  # Roughly how many parameters it updates in a second, to size the first call.

    def train(self, trials: Array, params: Array, change: Array, epochs: Epochs) -> Trace:
        """Train `trials` from these parameters and previous changes, both (trials, params)."""

    def measure(self, params: Array, data: Data) -> Array:
        """The metrics (states, trials, 5) of `data` under each of (states, trials, params).

        Ties are judged as `Neuron` judges them, by the weights and the row alone.
        """

    def gradient(self, params: Array) -> tuple[Array, Array]:
        """The metrics of the job's rows at `params`, and the gradient of their summed loss.

        Rows count with their sample weights. Weight decay is not included.
        """


def add_metrics(total: Array, more: Array) -> None:
    """Add the metrics of further rows to `total`."""
    worst = np.maximum(total[..., ERROR:MISTAKES], more[..., ERROR:MISTAKES])
    total += more
    total[..., ERROR:MISTAKES] = worst
