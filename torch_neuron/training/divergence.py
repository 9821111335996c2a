"""Tells when a trial has diverged, while its numbers are still finite."""

import math
from collections.abc import Sequence

import numpy as np

from torch_neuron.engines.contract import LOSS, Engine, Job
from torch_neuron.layers import Layer, matrices
from torch_neuron.tensors import Array

BLOW_UP = 30  # An error this many times the worst that the start allowed is divergence.


def largest_z(layers: Sequence[Layer], params: Array, radius: float) -> Array:
    """How large a |z| can get on rows with ‖x‖ up to `radius`. `params` is (..., n).

    Above an unbounded hidden layer this is an estimate. The strict bound would multiply each
    layer's worst case, and overflow for a deep network that is perfectly sound.
    """
    largest = np.zeros(params.shape[:-1])
    input_norm = np.asarray(radius)
    for layer, matrix in zip(layers, matrices(layers, params), strict=True):
        w, b = matrix[..., :-1], matrix[..., -1]
        weight_norm = np.sqrt(np.einsum("...i,...i", w, w), dtype=float)
        z = weight_norm * input_norm[..., None] + np.abs(b) + abs(layer.threshold)
        largest = np.maximum(largest, z.max(-1))
        if math.isfinite(layer.activation.high):
            input_norm = np.asarray(math.sqrt(layer.outputs))
        elif layer is not layers[-1]:
            typical_z = weight_norm * input_norm[..., None] / math.sqrt(layer.inputs) + np.abs(b)
            y_over_z = layer.gain / layer.activation.start_gain
            input_norm = y_over_z * np.linalg.norm(typical_z, axis=-1)
    return largest


def starting_scale(job: Job, params: Array) -> Array:
    """How large each trial's first errors can be, which divergence is measured against."""
    gain = job.last.gain if job.rule.uses_slope else 1
    return gain * largest_z(job.layers, params, job.data.counted_radius) + _largest_target(job)


def _largest_target(job: Job) -> float:
    """The largest |t| of a row that counts. It is 1 if the output cannot grow without bound."""
    targets, sample_weight = job.data.targets, job.data.sample_weight
    if targets is None or job.data.classes or math.isfinite(job.last.activation.high):
        return 1.0
    if sample_weight is not None:
        targets = targets[sample_weight > 0]
    return max(float(targets.max()), -float(targets.min()))


class Divergence:
    def __init__(self, job: Job, scale: Array) -> None:
        self.job = job
        self.scale = scale
        # Only where δ can grow with the weights does a long step make the next one longer.
        has_unbounded_hidden = any(math.isinf(layer.activation.high) for layer in job.layers[:-1])
        delta_can_grow = job.rule.can_overshoot(job.last.activation) or has_unbounded_hidden
        self.can_overshoot = delta_can_grow and job.rule.has_minimum

        # A trial whose z could pass this limit has diverged, whatever its loss.
        limit = np.full(job.trials, float(np.finfo(job.real).max) / 1e4)
        with np.errstate(over="ignore"):
            after_one_step = scale + job.lr * (job.data.counted_radius**2 + 1)
            if job.data.targets is None and math.isinf(job.last.activation.high):
                # The output stands in for the target, so it feeds its own growth.
                limit = np.minimum(limit, 1e6 * after_one_step)
            decay_overshoots = job.lr * job.weight_decay > 2 * (1 + job.momentum)
            tighter = np.minimum(limit, BLOW_UP * after_one_step)
        self.limit = np.where(decay_overshoots, tighter, limit)

    def of(self, engine: Engine, trials: Array, params: Array) -> Array:
        """Whether each of `params` (epochs, trials, n) has diverged."""
        job = self.job
        size = largest_z(job.layers, params, job.data.counted_radius)
        diverged = ~(size <= self.limit[trials])  # Written this way, NaN counts too.
        if not self.can_overshoot:
            return diverged

        # Large weights may be the right ones, so they only prompt a look at the loss.
        scale = np.broadcast_to(self.scale[trials], size.shape)
        growth = size * max(job.last.gain, 1) / scale
        suspect = ~diverged & (growth > (BLOW_UP / 2) ** min(len(job.layers), 3))
        if suspect.any():
            loss = engine.measure(params[suspect][None], job.data)[0, :, LOSS]
            error = np.sqrt(2 * loss / (job.data.total_weight * job.last.outputs))
            diverged[suspect] = ~(error <= BLOW_UP * scale[suspect])
        return diverged
