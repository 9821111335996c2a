"""Tells when a trial has come back to an earlier state, by Brent's method.

Each state is compared with the one before it and with the anchor: the state at the last epoch that
was a power of two. That finds a cycle of any length and remembers only one old state.
"""

import numpy as np

from torch_neuron import ties
from torch_neuron.engines.contract import Job
from torch_neuron.tensors import Array
from torch_neuron.training.state import State


def has_returned(job: Job, trials: Array, before: State, path: State) -> Array:
    """Whether each state of `path` (epochs, trials) equals an earlier one, as it would on paper."""
    anchor = _anchor_of(before)
    # These stand for the old anchor at index 0, `before` at index 1, and then the path.
    params = anchor[:, 0], before.params, path.params
    changes = anchor[:, 1], before.change, path.change
    first_weight = np.vstack([part[..., 0] for part in params])
    first, count = int(before.epoch[0]), len(path.params)
    previous = np.arange(1, count + 1)
    anchors = np.maximum(_power_of_two(first + np.arange(count)) - first + 1, 0)

    # Two states differ by rounding alone if they differ by far less than one update.
    far_below_a_step = job.lr[trials] * min(job.data.counted_radius, 1) / 1000
    initial, eps = np.abs(job.initial[trials]), ties.epsilon(job.dtype)

    returned = np.zeros(path.clean.shape, bool)
    for earlier in (previous, anchors):
        # The first weight rules out nearly every epoch, at a fraction of the cost.
        gap = np.abs(first_weight[2:] - first_weight[earlier])
        epoch, trial = np.nonzero(gap <= far_below_a_step)
        now, then = path.params[epoch, trial], earlier[epoch]
        gaps = np.abs(now - _take(params, then, trial))
        gaps += np.abs(path.change[epoch, trial] - _take(changes, then, trial))
        size = np.abs(now) + initial[trial] + job.lr[trials][trial, None]
        tolerance = np.minimum(eps * size, far_below_a_step[trial, None])
        returned[epoch, trial] |= (gaps <= tolerance).all(-1)
    return returned


def _take(parts: tuple[Array, Array, Array], index: Array, trial: Array) -> Array:
    """Entries of the anchor, `before` and the path, without the cost of joining those."""
    anchor, before, path = parts
    taken: Array = path[np.maximum(index - 2, 0), trial]
    taken[index == 0] = anchor[trial[index == 0]]
    taken[index == 1] = before[trial[index == 1]]
    return taken


def next_anchor(before: State, path: State, at: Array) -> Array:
    """Each trial's anchor once it stands at index `at` of the path."""
    index = _power_of_two(before.epoch + at + 1) - before.epoch - 1
    place = np.maximum(index, 0), np.arange(len(at))
    on_the_path = np.stack([path.params[place], path.change[place]], 1)
    return np.where((index >= 0)[:, None, None], on_the_path, _anchor_of(before))


def _anchor_of(state: State) -> Array:
    if state.anchor is None:
        return np.stack([state.params, state.change], 1)
    return np.asarray(state.anchor)


def _power_of_two(epochs: Array) -> Array:
    """The largest power of two that is not above each of `epochs`, and 0 for 0."""
    bits = np.frexp(epochs)[1].astype(np.int64)
    return np.asarray((1 << bits) >> 1)
