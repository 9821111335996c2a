"""Why a trial stops. Every test is made on the weights that the run would return."""

import math

import numpy as np

from torch_neuron.engines.contract import DELTA, ERROR, LOSS, MISTAKES, UPDATES, Engine, Job
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array
from torch_neuron.training import cycles
from torch_neuron.training.divergence import Divergence
from torch_neuron.training.state import State

# A trial that has not stopped by itself can only have been interrupted.
STOPS = (
    "interrupted", "converged", "cycling", "saturated",
    "max_epochs", "diverged", "plateau", "stalled",
)  # fmt: skip
RUNNING, CONVERGED, CYCLING, SATURATED, MAX_EPOCHS, DIVERGED, PLATEAU, STALLED = range(len(STOPS))


def may_stop_early(job: Job, settings: Settings) -> bool:
    """Whether a trial that does not diverge may end before its last epoch."""
    return settings.goal is not None or settings.patience is not None or job.rule.mistake_driven


class Stopping:
    def __init__(self, job: Job, settings: Settings, scale: Array) -> None:
        self.job = job
        self.settings = settings
        self.divergence = Divergence(job, scale)
        # With the same rows at the same lr, a state that comes again brings the same future.
        # An average moves on even while the weights go round.
        repeats = not job.shuffle and settings.schedule == "constant"
        self.may_cycle = job.rule.mistake_driven and repeats and not job.average

    def before_training(self, engine: Engine, trials: Array, state: State) -> Array:
        """The stop of each trial before its next epoch."""
        # A resumed run may have new rows, so its last clean epoch proves nothing about them.
        return self._converged(engine, state.take(None), np.ones(len(trials), bool)).ravel()

    def along(self, engine: Engine, trials: Array, before: State, path: State) -> Array:
        """The stop after each epoch of `path`, shaped (epochs, trials)."""
        # Momentum, decay or `keep` can leave other weights than those that a clean epoch tested.
        drifts = (self.job.momentum[trials] > 0) | (self.job.weight_decay[trials] > 0)
        stops = self._converged(engine, path, drifts | (self.settings.keep != "last"))
        if self.may_cycle:
            returned = cycles.has_returned(self.job, trials, before, path)
            stops[(stops == RUNNING) & ~path.clean & returned] = CYCLING
        if self.settings.patience is not None:
            waited = path.epoch - path.best_epoch
            stops[(stops == RUNNING) & (waited >= self.settings.patience)] = PLATEAU
        stops[self.divergence.of(engine, trials, path.params)] = DIVERGED
        return stops

    def at_end(self, stop: Array, metrics: Array) -> Array:
        """A trial that used all its epochs may turn out to have been saturated."""
        return np.where((stop == MAX_EPOCHS) & self._stuck(metrics, 0.01), SATURATED, stop)

    def _converged(self, engine: Engine, path: State, test_again: Array) -> Array:
        """`test_again` marks the trials for which a clean epoch alone is not enough."""
        stops = np.full(path.clean.shape, RUNNING)
        if self.job.rule.mistake_driven:
            stops[path.clean] = CONVERGED
            doubtful = path.clean & test_again
            if doubtful.any():
                metrics = engine.measure(path.kept[doubtful][None], self.job.data)[0]
                stops[doubtful] = np.where(metrics[:, UPDATES] == 0, CONVERGED, RUNNING)
        goal, goal_on = self.settings.goal, self.settings.goal_on
        if goal is None:
            return stops

        metrics = engine.measure(path.kept, self.job.data)
        value = metrics[..., {"loss": LOSS, "error": ERROR, "delta": DELTA}[goal_on]]
        if goal_on == "loss":
            value = value / self.job.data.total_weight
        met = (value < goal) | (value == 0)
        if self.job.rule.mistake_driven:
            # The loss of such a rule shrinks with the weights, whether they are right or wrong.
            met &= metrics[..., MISTAKES] == 0
            if not self.job.margin:
                met &= metrics[..., UPDATES] == 0
        stops[met] = CONVERGED
        if goal_on == "delta":
            stops[met & self._stuck(metrics, 0.5) & (metrics[..., ERROR] > goal)] = SATURATED
        return stops

    def _stuck(self, metrics: Array, slope: float) -> Array:
        """Where an output is on the wrong side, yet no δ is more than this slope would give."""
        activation, error = self.job.last.activation, metrics[..., ERROR]
        if not self.job.rule.uses_slope or activation.linear:
            return np.zeros(error.shape, bool)
        halfway = 0 if math.isinf(activation.high) else (activation.high - activation.low) / 2
        tiny_delta = metrics[..., DELTA] <= slope * self.job.last.gain * error
        return np.asarray((error > halfway) & tiny_delta)
