"""Why a trial stops: it converged, cycles, is saturated, diverged or ran out of epochs."""

import math
from functools import cached_property

import numpy as np

from torch_neuron.engines.contract import DELTA, ERROR, LOSS, UPDATES, Data, Engine, Job
from torch_neuron.settings import Settings
from torch_neuron.tensors import Array
from torch_neuron.training.plan import Problem, norms
from torch_neuron.training.state import State, kept

STOPS = ("interrupted", "converged", "cycling", "saturated", "max_epochs", "diverged")
GOING, CONVERGED, CYCLING, SATURATED, MAX_EPOCHS, DIVERGED = range(len(STOPS))
BLOW_UP = 30  # an error this many times the worst that the start allowed is divergence


def reach(weights: Array, radius: float) -> Array:
    """A bound on |net| over all rows and outputs."""
    norm, bias = norms(weights)
    return np.asarray((norm * radius + bias).max(-1))


def start_scale(problem: Problem, start: Array) -> Array:
    """A bound on each trial's first errors, which divergence is measured against."""
    neuron, targets = problem.neuron, problem.data.targets
    most = 1.0
    if targets is not None and math.isinf(neuron.formulas.high):
        most = max(float(targets.max()), -float(targets.min()))
    gain: float = neuron.gain if problem.settings.rule == "delta" else 1
    return np.asarray(gain * (reach(start, problem.data.radius) + abs(neuron.threshold)) + most)


def total_weight(data: Data) -> float:
    """What a summed loss is divided by to give the mean."""
    return data.rows if data.importance is None else float(data.importance.sum(dtype=float))


class Judge:
    def __init__(self, job: Job, settings: Settings, scale: Array) -> None:
        self.job, self.settings, self.scale = job, settings, scale
        self.unbounded = math.isinf(job.activation.high)
        self._may_blow_up = job.rule.name == "adaline" or (
            job.rule.name == "delta" and self.unbounded
        )
        # An average moves on even while the weights go round.
        self.may_cycle = job.rule.on_mistakes and not job.shuffle and not job.average

    def uneventful(self) -> bool:
        """Whether it is certain that every trial will run all its epochs."""
        job, settings = self.job, self.settings
        if settings.goal is not None or job.rule.on_mistakes or self._may_blow_up or self.unbounded:
            return False
        # |δ| is at most 2·gain, and momentum repeats each step 1/(1 − momentum) times.
        step = job.lr * 2 * max(job.gain, 1) * (job.data.radius**2 + 1) / (1 - job.momentum)
        weight = 1 if job.data.importance is None else job.data.importance.max()
        most = self.scale + step * weight * job.data.rows * float(settings.epochs)
        return bool((most < self._limit).all() and (job.lr * job.weight_decay < 1).all())

    def before(self, engine: Engine, trials: Array, state: State) -> Array:
        """The verdict on each trial before its next epoch."""
        return self._converged(engine, trials, state.take(None)).ravel()

    def after(self, engine: Engine, trials: Array, before: State, path: State) -> Array:
        """The verdict after each epoch of `path`, shaped (epochs, trials)."""
        stops = self._converged(engine, trials, path)
        if self.may_cycle:
            stops[(stops == GOING) & ~path.clean & self._returned(trials, before, path)] = CYCLING
        stops[self._diverged(engine, trials, path.weights)] = DIVERGED
        return stops

    def at_end(self, stop: Array, tally: Array) -> Array:
        return np.where((stop == MAX_EPOCHS) & self._stuck(tally, 0.01), SATURATED, stop)

    def _tally_where(self, engine: Engine, trials: Array, weights: Array, mask: Array) -> Array:
        tally = engine.measure(trials[mask.nonzero()[1]], weights[mask][None], self.job.data)
        return tally.reshape(-1, 5)

    def _converged(self, engine: Engine, trials: Array, path: State) -> Array:
        """Every test is made on the weights that would be returned."""
        job, goal, goal_on = self.job, self.settings.goal, self.settings.goal_on
        stops = np.full(path.clean.shape, GOING)
        if job.rule.on_mistakes and path.clean.any():
            # Momentum, decay or `keep` can leave other weights than those the clean epoch tested.
            tally = self._tally_where(engine, trials, kept(path), path.clean)
            stops[path.clean] = np.where(tally[:, UPDATES] == 0, CONVERGED, GOING)
        if goal is None:
            return stops
        tally = engine.measure(trials, kept(path), job.data)
        value = tally[..., {"loss": LOSS, "error": ERROR, "delta": DELTA}[goal_on]]
        value = value / total_weight(job.data) if goal_on == "loss" else value
        met = (value < goal) | ((value == 0) & (goal == 0))
        if (
            goal_on == "loss" and job.rule.on_mistakes
        ):  # zero weights have zero loss, right or wrong
            met &= (tally[..., UPDATES] == 0) | (value > job.band[trials].sum(-1) * 2)
        stops[met] = CONVERGED
        if goal_on == "delta":
            stops[met & self._stuck(tally, 0.5) & (tally[..., ERROR] > goal)] = SATURATED
        return stops

    def _stuck(self, tally: Array, slope: float) -> Array:
        """An output is on the wrong side, yet no δ exceeds what this slope would make of that."""
        job, error = self.job, tally[..., ERROR]
        if job.rule.name != "delta" or job.activation.name == "identity":
            return np.zeros(error.shape, bool)
        halfway = 0 if self.unbounded else (job.activation.high - job.activation.low) / 2
        return np.asarray((error > halfway) & (tally[..., DELTA] <= slope * job.gain * error))

    @cached_property
    def _limit(self) -> Array:
        """The reach past which a trial has diverged, whatever its loss."""
        job = self.job
        limit = np.full(len(job.lr), float(np.finfo(job.real).max) / 1e4)
        grown = self.scale + job.lr * (job.data.radius**2 + 1)
        if job.data.targets is None and self.unbounded:  # the output feeds its own growth
            limit = np.minimum(limit, 1e6 * grown)
        overshoots = job.lr * job.weight_decay > 2 * (1 + job.momentum)
        return np.where(overshoots, np.minimum(limit, BLOW_UP * grown), limit)

    def _diverged(self, engine: Engine, trials: Array, weights: Array) -> Array:
        job, size = self.job, reach(weights, self.job.data.radius)
        diverged = ~(size <= self._limit[trials])
        if self._may_blow_up:
            # Large weights may be right ones, so they only prompt a look at the loss.
            allowed = np.broadcast_to(BLOW_UP * self.scale[trials], size.shape)
            suspect = ~diverged & (size * max(job.gain, 1) > allowed / 2)
            if suspect.any():
                loss = self._tally_where(engine, trials, weights, suspect)[:, LOSS]
                error = np.sqrt(2 * loss / (total_weight(job.data) * job.outputs))
                diverged[suspect] = ~(error <= allowed[suspect])
        return diverged

    def _returned(self, trials: Array, before: State, path: State) -> Array:
        """Whether each state equals the previous one or its anchor (Brent's method), on paper."""
        job, count = self.job, len(path.epoch)
        anchor = self._start_anchor(before)
        parts = [(anchor[:, 0], before.weights, path.weights)]
        if job.momentum.any():
            unit = job.lr[trials, None, None] if self.settings.method == "autograd" else 1
            parts.append((anchor[:, 1] * unit, before.memory * unit, path.memory * unit))
        stacks = [np.concatenate([a[None], b[None], c]) for a, b, c in parts]
        first, band = int(before.epoch[0]), job.band[trials]
        anchors = np.maximum(_power_of_two(first + np.arange(count)) - first + 1, 0)
        returned = np.zeros(path.clean.shape, bool)
        for earlier in (np.arange(1, count + 1), anchors):
            # One weight rules out nearly every epoch, at a fraction of the cost.
            one = stacks[0][..., 0, 0]
            e, t = (np.abs(one[2:] - one[earlier]) * job.data.usual <= band[:, 0]).nonzero()
            gaps = sum(np.abs(stack[e + 2, t] - stack[earlier[e], t]) for stack in stacks)
            norm, bias = norms(np.asarray(gaps))
            returned[e, t] |= (np.maximum(norm * job.data.usual, bias) <= band[t]).all(-1)
        return returned

    def _start_anchor(self, state: State) -> Array:
        return (
            np.stack([state.weights, state.memory], 1)
            if state.anchor is None
            else np.asarray(state.anchor)
        )

    def anchor(self, before: State, path: State, at: Array) -> Array | None:
        """Each trial's anchor once it stands at index `at` of the path."""
        if not self.may_cycle:
            return None
        index = _power_of_two(before.epoch + at + 1) - before.epoch - 1
        place = np.maximum(index, 0), np.arange(len(at))
        new = np.stack([path.weights[place], path.memory[place]], 1)
        return np.where((index >= 0)[:, None, None, None], new, self._start_anchor(before))


def _power_of_two(epochs: Array) -> Array:
    """The largest power of two not above each of `epochs`, and 0 for 0."""
    return np.asarray((1 << np.frexp(epochs)[1].astype(np.int64)) >> 1)
