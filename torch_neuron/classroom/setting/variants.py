"""Draws variants of a problem: the same form and difficulty, with other inputs and weights.

Many candidates are drawn and worked side by side. Those that would be unfair are thrown away.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_neuron.classroom.columns import prefix_of
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.steps import work_step
from torch_neuron.engines.reference import Batch
from torch_neuron.layers import Layer, matrices
from torch_neuron.tensors import Array

CANDIDATES = 256  # In a round.
PATIENCE, GIVE_UP = 4, 60  # After so many poor rounds the search widens, and after so many it ends.
CLEAR = 0.02  # A z nearer than this to a tie, or a sigmoid's z to 0, would look like one.
UNSATURATED = 0.08  # An output keeps this share of its range from either end.


class Variant(NamedTuple):
    inputs: Array
    order: Array  # The original row that each of its rows comes from.
    params: Array


class Difficulty(NamedTuple):
    """What the first steps of each candidate are like. Every field has an entry for each."""

    is_clear: Array  # Of ties, and of values that are not finite.
    room: Array  # The least distance of an output from the end of its range.
    deltas: Array  # How many δ are not 0. In a forward pass, how many on/off units are on.
    update: Array  # The largest change of a weight in one step.
    largest: Array  # The largest weight.
    has_moved: Array


def places_of(values: Array) -> int:
    """The decimal places that these numbers were typed with, up to three."""
    exponents = [Decimal(f"{value:.12g}").normalize().as_tuple().exponent for value in values.flat]
    return min(3, max(0, *(-int(exponent) for exponent in exponents)))


def variants(exercise: Exercise, seed: int) -> Iterator[Variant]:
    """Variants of an exercise that sets `steps`, until no more can be found."""
    rng = np.random.default_rng(seed)
    data = exercise.job.data
    x = np.asarray(data.inputs.toarray() if data.sparse else data.inputs, float)
    original = _difficulty(exercise, x[None], np.arange(data.rows)[None], exercise.start[None])
    seen_inputs, seen_params = {x.tobytes()}, {exercise.start.tobytes()}
    poor_rounds = 0
    while poor_rounds < GIVE_UP:
        width = poor_rounds // PATIENCE
        inputs, orders = _draw_inputs(exercise, x, rng, width)
        params = _draw_params(exercise, rng, width)
        is_fair = _is_like(_difficulty(exercise, inputs, orders, params), original, width)
        found = 0
        for i in np.flatnonzero(is_fair):
            # Some problems have few inputs to offer, and then only the weights must be new.
            has_new_inputs = inputs[i].tobytes() not in seen_inputs or width > 6
            if has_new_inputs and params[i].tobytes() not in seen_params:
                seen_inputs.add(inputs[i].tobytes())
                seen_params.add(params[i].tobytes())
                found += 1
                yield Variant(inputs[i], orders[i], params[i])
        if not found or (found < 2 and poor_rounds < GIVE_UP // 2):
            poor_rounds += 1


def _short_numbers(
    rng: np.random.Generator, like: Array, low: float, high: float, finer: int
) -> Array:
    """For each candidate, numbers from `low` to `high`, above 0 and as short as `like`."""
    places = places_of(like) + finer
    while high * 10**places < 3.5:  # There must be a few numbers to choose from.
        places += 1
    least = max(1, round(low * 10**places))
    units = rng.integers(least, round(high * 10**places), (CANDIDATES, *like.shape), endpoint=True)
    return np.asarray(units / 10**places)


def _draw_inputs(
    exercise: Exercise, x: Array, rng: np.random.Generator, width: int
) -> tuple[Array, Array]:
    """Inputs (candidates, rows, in), and the order of their rows. A zero stays a zero."""
    rows, data = len(x), exercise.job.data
    orders = rng.permuted(np.tile(np.arange(rows), (CANDIDATES, 1)), axis=1)
    is_pattern = data.cutoff is not None or np.isin(x, (-1, 0, 1)).all()
    if rows > 1 and is_pattern:
        # Stretching or mirroring a column keeps the classes as separable as they were.
        sizes = [1, 2, 0.5, 1.5, 3, 2.5, 0.8, 1.2, 0.6, 4]
        if exercise.job.last.activation.hard and not exercise.job.rule.unbounded:
            sizes = [1, 2, 3, 0.5, 1.5, 2.5, 4, 5, 0.8, 1.2]
        shape = CANDIDATES, 1, x.shape[1]
        factors = rng.choice(sizes[: 3 + width], shape) * rng.choice([-1, 1], shape)
        return (x[orders] * factors).round(9) + 0.0, orders

    size = float(np.abs(x).max()) or 1.0
    drawn = _short_numbers(rng, x, 0.3 * size / (1 + width), size * (1.8 + 0.2 * width), width // 6)
    if (x < 0).any() or width > 1:
        drawn *= rng.choice([-1, 1], drawn.shape)
    return np.where(x[orders] == 0 if x.any() else False, 0.0, drawn), orders


def _draw_params(exercise: Exercise, rng: np.random.Generator, width: int) -> Array:
    """Starting weights (candidates, n) that are never 0, and about as large as the problem's."""
    layers = exercise.layers
    params = np.zeros((CANDIDATES, exercise.job.size))
    for layer, old, new in zip(
        layers, matrices(layers, exercise.start), matrices(layers, params), strict=True
    ):
        size = float(np.abs(old).max()) or min(0.45, 4.5 * exercise.settings.lr)
        drawn = _short_numbers(rng, old, 0, size * (2 + 0.1 * width), min(2, width // 3))
        new[...] = drawn * rng.choice([-1, 1], drawn.shape)
        if not layer.has_bias:
            new[..., -1] = 0
        elif not layer.learns_bias and np.ptp(old[:, -1]) == 0:  # The layer shares one fixed bias.
            new[..., -1] = new[:, :1, -1]
    return params


@torch.inference_mode()
def _difficulty(exercise: Exercise, inputs: Array, orders: Array, start: Array) -> Difficulty:
    count, job = len(start), exercise.job
    whole = exercise.batches.take(slice(0, job.data.rows))
    params = torch.tensor(start, device="cpu")
    previous = torch.zeros_like(params) if exercise.learns else None
    is_clear, room = np.ones(count, bool), np.ones(count)
    deltas, update, largest = np.zeros(count, int), np.zeros(count), np.abs(start).max(1)

    for step in range(1, (exercise.steps or 1) + 1):
        rows = list(exercise.rows_of(step))
        labels = [None if part is None else part[orders[:, rows]] for part in whole[1:]]
        batch = Batch(torch.tensor(inputs[:, rows], device="cpu"), *labels)
        setup = exercise.setup_of(step)._replace(initial=torch.tensor(np.abs(start), device="cpu"))
        values = work_step(setup, batch, params, previous, lambda _, v: exercise.rounded(v), ())
        x = batch.x
        for number, layer in enumerate(job.layers):
            prefix = prefix_of(job.layers, number)
            margin = job.margin if number == len(job.layers) - 1 else 0.0
            is_clear &= _is_clear(layer, x, values[prefix + "z"], margin, step)
            x = values[prefix + "output"]
            activation, y = layer.activation, x.flatten(1).numpy()
            if not activation.hard and np.isfinite(activation.high):
                share = (y - activation.low) / (activation.high - activation.low)
                room = np.minimum(room, np.minimum(share, 1 - share).min(1))
            if exercise.learns:
                deltas += values[prefix + "delta"].flatten(1).count_nonzero(1).numpy()
            elif activation.has_ties:
                deltas += (y > 0).sum(1)
        if previous is not None:
            params, previous = values["after"], values["change"]
            update = np.maximum(update, values["dw"].abs().amax(1).numpy())
            largest = np.maximum(largest, params.abs().amax(1).numpy())
    has_moved = np.abs(params.numpy() - start).max(1) > update / 2
    return Difficulty(is_clear & np.isfinite(largest), room, deltas, update, largest, has_moved)


def _is_clear(layer: Layer, x: Tensor, z: Tensor, margin: float, step: int) -> Array:
    """Whether no z of a layer is a tie or near one."""
    if layer.activation.joint:
        two_largest = z.topk(2).values
        distance = two_largest[..., :1] - two_largest[..., 1:]
    else:
        distance = torch.minimum(z.abs(), (z.abs() - margin).abs())
    # Without a bias or a threshold, an input of zeros is a tie under any weights.
    if not layer.has_bias and (layer.activation.joint or not layer.threshold):
        distance = distance.where(x.any(-1, keepdim=True), torch.inf)
    if not layer.activation.has_ties and step > 1:
        return np.ones(len(z), bool)
    scale = z.abs().flatten(1).median().clamp(max=1)
    return (distance.flatten(1).amin(1) > CLEAR * scale + 1e-9).numpy()


def _is_like(drawn: Difficulty, original: Difficulty, width: int) -> Array:
    """Which candidates are about as hard as the original. A greater `width` allows more."""
    is_like = drawn.is_clear & (drawn.room >= min(UNSATURATED, 0.8 * float(original.room[0])))
    is_like &= np.abs(drawn.deltas - original.deltas) <= width // 5 * (1 + original.deltas // 10)
    if original.update[0] > 0:
        ratio, most = drawn.update / original.update, 3 + width
        is_like &= drawn.has_moved & (ratio >= 1 / 2) & (ratio <= most)
        is_like &= drawn.largest <= (most + 1) * original.largest
    return np.asarray(is_like)
