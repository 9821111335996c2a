"""What every engine is given and what it returns.

Weights travel as arrays (..., out, in + 1) with the bias last; an absent bias is a frozen zero.
An engine trains any number of trials side by side. It does not validate, print, log or stop early.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from torch_neuron.activations import Activation
from torch_neuron.rules import Rule
from torch_neuron.tensors import Array

# The last axis of a tally: the summed loss, the worst |t − y| and |δ|, and two counts of rows.
LOSS, ERROR, DELTA, MISTAKES, UPDATES = range(5)


@dataclass(frozen=True)
class Data:
    inputs: Any  # (n, in): an array, a CSR matrix or a tensor on the GPU
    targets: Array | None  # (n, out), in the neuron's dtype
    importance: Array | None  # (n,) sample weights
    classes: bool  # the targets were class indices, so a row is right if its output is the largest
    middle: float | None  # the output that divides off from on; None for a regression
    radius: float  # the largest ‖x‖
    usual: float  # the same without outliers, which must not set the scale of ties

    @property
    def rows(self) -> int:
        return int(self.inputs.shape[0])

    @property
    def sparse(self) -> bool:
        return hasattr(self.inputs, "indptr")


@dataclass(frozen=True)
class Job:
    data: Data
    activation: Activation
    rule: Rule
    threshold: float
    gain: float
    margin: float
    batch_size: int
    shuffle: bool  # if not, every order is a range of consecutive rows
    average: bool  # return each epoch's sum of the weights after every update
    history: bool  # tally every epoch in full; if not, only whether it had updates
    learns_weight: bool
    learns_bias: bool
    outputs: int
    dtype: torch.dtype
    device: torch.device
    lr: Array  # (trials,), like the next three
    momentum: Array
    weight_decay: Array
    seed: Array
    band: Array  # (trials, out)

    @property
    def real(self) -> Any:
        """The NumPy type of the weights."""
        return np.float64 if self.dtype == torch.float64 else np.float32

    def rates(self, trials: Array) -> Array:
        """(4, trials): the weights' lr, the bias's lr, the momentum and the weight decay."""
        lr = self.lr[trials]
        rates = lr * self.learns_weight, lr * self.learns_bias
        return np.array([*rates, self.momentum[trials], self.weight_decay[trials]], self.real)


class Orders(NamedTuple):
    rows: Array  # (streams, epochs, rows): the row numbers to present
    stream: Array  # (trials,): the stream that each trial follows


class Trace(NamedTuple):
    """The state after each epoch. Every array starts with the axes (epochs, trials)."""

    weights: Array
    memory: Array  # the previous change, or for autograd SGD's buffer; zeros without momentum
    totals: Array | None  # float64
    tally: Array  # of the rows as training met them, each before its own update


class Engine(Protocol):
    name: str
    speed: float  # a rough count of weight-rows a second, to size the first call

    def advance(self, trials: Array, weights: Array, memory: Array, orders: Orders) -> Trace:
        """Train `trials` from these states through the epochs of `orders`."""

    def measure(self, trials: Array, weights: Array, data: Data) -> Array:
        """Tally `data` under each of (states, trials, out, in + 1) weights, without training."""


def merge(tally: Array, more: Array) -> None:
    """Add the tally of further rows to `tally`."""
    worst = np.maximum(tally[..., ERROR:MISTAKES], more[..., ERROR:MISTAKES])
    tally += more
    tally[..., ERROR:MISTAKES] = worst
