"""An engine's metrics under the names that users see: `Scores`, and the columns of a history."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from torch_neuron.engines.contract import DELTA, ERROR, LOSS, MISTAKES, UPDATES, Data
from torch_neuron.layers import Layer, param_names
from torch_neuron.tensors import Array

FEW_WEIGHTS = 16  # Up to this many get a column each in the history.


@dataclass(frozen=True)
class Scores:
    """How one set of weights does on one data set."""

    loss: float  # The mean over rows.
    error: float  # The worst |t − y|.
    delta: float  # The worst |δ| of the last layer.
    updates: int  # The rows whose δ is not 0.
    mistakes: int | None = None  # None, like accuracy, unless every target is on or off.
    accuracy: float | None = None

    @classmethod
    def of(cls, metrics: Array, data: Data) -> Self:
        named = named_metrics(metrics, data)
        return cls(**{name: value.item() for name, value in named.items()})

    def __str__(self) -> str:
        if self.accuracy is None:
            return f"loss {self.loss:.6g}, worst error {self.error:.6g}"
        shown = min(self.accuracy, 0.999) if self.mistakes else 1  # 99.96% is not 100.0%.
        return f"loss {self.loss:.6g}, accuracy {shown:.1%} ({self.mistakes:,} wrong)"


def named_metrics(metrics: Array, data: Data) -> dict[str, Array]:
    """Metrics (..., 5) as the fields of `Scores`."""
    named = {
        "loss": metrics[..., LOSS] / data.total_weight,
        "error": metrics[..., ERROR],
        "delta": metrics[..., DELTA],
        "updates": metrics[..., UPDATES].astype(np.int64),
    }
    if data.cutoff is not None:
        rows = data.rows if data.sample_weight is None else np.count_nonzero(data.sample_weight)
        named["mistakes"] = metrics[..., MISTAKES].astype(np.int64)
        named["accuracy"] = (rows - metrics[..., MISTAKES]) / rows
    return named


def validation_columns(metrics: Array | None, data: Data | None) -> dict[str, Array]:
    if metrics is None or data is None:
        return {}
    named = named_metrics(metrics, data)
    return {f"val_{name}": named[name] for name in ("loss", "error", "accuracy") if name in named}


def has_few_weights(layers: Sequence[Layer]) -> bool:
    weights = sum(layer.inputs * layer.outputs for layer in layers)
    biases = sum(layer.outputs for layer in layers if layer.has_bias)
    return weights + biases <= FEW_WEIGHTS


def weight_columns(layers: Sequence[Layer], params: Array) -> dict[str, Array]:
    """A column for each parameter in `params` (epochs, n), if they are few."""
    return {name: params[:, place] for name, place in _weight_places(tuple(layers)).items()}


@lru_cache
def _weight_places(layers: tuple[Layer, ...]) -> dict[str, int]:
    return param_names(layers) if has_few_weights(layers) else {}


def as_records(columns: dict[str, Array]) -> Array:
    """Columns of one length as a NumPy record array."""
    length = len(next(iter(columns.values())))
    records = np.empty(length, [(name, column.dtype) for name, column in columns.items()])
    for name, column in columns.items():
        records[name] = column
    return records


def joined(earlier: Array, later: Array) -> Array:
    """Two histories as one. A column that only one of them has is NaN in the other."""
    if earlier.dtype == later.dtype:
        return np.concatenate([earlier, later])

    columns = {}
    for name in (*(earlier.dtype.names or ()), *(later.dtype.names or ())):
        columns[name] = np.concatenate([_column(earlier, name), _column(later, name)])
    return as_records(columns)


def _column(history: Array, name: str) -> Array:
    if name in (history.dtype.names or ()):
        return history[name]
    return np.full(len(history), np.nan)
