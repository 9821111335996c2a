"""Everything that training carries from one epoch to the next."""

from typing import Any, NamedTuple, Self

import numpy as np

from torch_neuron.tensors import Array


class State(NamedTuple):
    """Arrays with one entry a trial, or along a path, one an epoch and trial."""

    epoch: Array  # whole epochs trained
    weights: Array
    memory: Array
    clean: Array  # the last epoch made no update
    total: Any = None  # keep="average": the sum of the weights after each update,
    averaged: Any = None  # and the number of those updates
    best: Any = None  # keep="best": the pocket,
    best_score: Any = None  # and its score, infinite while it is empty
    anchor: Any = None  # weights and memory at the last epoch that was a power of two

    @classmethod
    def new(cls, weights: Array, keep: str) -> Self:
        count, memory = len(weights), np.zeros_like(weights)
        return cls(np.zeros(count, np.int64), weights, memory, np.zeros(count, bool)).keeping(keep)

    def keeping(self, keep: str) -> Self:
        """With the fields that `keep` needs and no others; missing ones start now."""
        count, plain = (
            len(self.weights),
            self._replace(total=None, averaged=None, best=None, best_score=None),
        )
        if keep == "average" and self.total is None:
            return plain._replace(
                total=np.zeros(self.weights.shape), averaged=np.zeros(count, np.int64)
            )
        if keep == "best" and self.best is None:
            return plain._replace(best=self.weights, best_score=np.full(count, np.inf))
        return plain if keep == "last" else self

    def take(self, index: Any) -> "State":
        if isinstance(index, np.ndarray) and index.dtype == bool and index.all():
            return self
        return State._make(None if field is None else field[index] for field in self)

    def where(self, condition: Array, other: "State") -> "State":
        """This state for the trials where `condition` holds, and `other` for the rest."""

        def pick(a: Any, b: Any) -> Any:
            if a is None or b is None:
                return a
            return np.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b)

        return self if condition.all() else State._make(map(pick, self, other))


def kept(state: State) -> Array:
    """The weights that a run would return if it ended here."""
    if state.best is not None:
        return np.asarray(state.best)
    if state.total is None:
        return state.weights
    count = state.averaged[..., None, None]
    mean = (state.total / np.maximum(count, 1)).astype(state.weights.dtype)
    return np.where(count > 0, mean, state.weights)
