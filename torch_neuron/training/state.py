"""Everything that training carries from one epoch to the next."""

from typing import Any, NamedTuple, Self

import numpy as np

from torch_neuron.settings import Settings
from torch_neuron.tensors import Array


class State(NamedTuple):
    """Arrays with an entry for each trial. Along a path, they have one for each epoch and trial.

    The fields that default to None are there only if the settings need them.
    """

    epoch: Array  # The whole epochs trained.
    params: Array
    change: Array  # The previous change, which momentum repeats.
    clean: Array  # Whether the last epoch made no update.
    total: Any = None  # The sum of the parameters after each update, for keep="average".
    averaged: Any = None  # The number of updates in that sum.
    best: Any = None  # The parameters of the best epoch, for keep="best".
    best_score: Any = None  # The score of the best epoch. It is infinite before the first.
    best_epoch: Any = None
    anchor: Any = None  # The parameters and change at the last epoch that was a power of two.

    @classmethod
    def new(cls, params: Array, settings: Settings) -> Self:
        trials = len(params)
        epoch, clean = np.zeros(trials, np.int64), np.zeros(trials, bool)
        return cls(epoch, params, np.zeros_like(params), clean).fitted_to(settings)

    def fitted_to(self, settings: Settings) -> Self:
        """This state with the fields that the settings need and no others. New ones start now."""
        state, trials = self, len(self.params)
        if settings.keep != "average":
            state = state._replace(total=None, averaged=None)
        elif state.total is None:
            total = np.zeros(self.params.shape)
            state = state._replace(total=total, averaged=np.zeros(trials, np.int64))

        if settings.keep != "best":
            state = state._replace(best=None)
        elif state.best is None:
            state = state._replace(best=self.params, best_score=None)

        if settings.keep != "best" and settings.patience is None:
            state = state._replace(best_score=None, best_epoch=None)
        elif state.best_score is None:
            state = state._replace(best_score=np.full(trials, np.inf), best_epoch=self.epoch)
        return state

    def take(self, index: Any) -> "State":
        """Every field indexed by `index`."""
        return State._make(None if field is None else field[index] for field in self)

    def where(self, condition: Array, other: "State") -> "State":
        """This state for the trials where `condition` holds, and `other` for the rest."""
        if condition.all():
            return self
        fields = []
        for own, theirs in zip(self, other, strict=True):
            if own is not None and theirs is not None:
                each_trial = condition.reshape(-1, *[1] * (own.ndim - 1))
                own = np.where(each_trial, own, theirs)
            fields.append(own)
        return State._make(fields)

    @property
    def kept(self) -> Array:
        """The parameters that a run would return if it ended here."""
        if self.best is not None:
            return np.asarray(self.best)
        if self.total is None:
            return self.params
        count = self.averaged[..., None]
        mean = (self.total / np.maximum(count, 1)).astype(self.params.dtype)
        return np.where(count > 0, mean, self.params)
