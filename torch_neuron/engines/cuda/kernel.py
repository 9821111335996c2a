# mypy: allow-untyped-defs, allow-untyped-calls
"""The GPU kernel and the formulas' primitives in Triton, which reads annotations as its own."""

from typing import Any

import triton.language as tl

from torch_neuron.engines.formulas import respond

# Bound for each build: the tile of neurons and columns that one program holds, and its features.
NEURONS: Any = 1
COLUMNS: Any = 1
SUPERVISED = WEIGHTED = BATCHED = AVERAGE = HISTORY = False


def where(condition, a, b):
    return tl.where(condition, a, b)


def ones_like(a):
    return tl.full(a.shape, 1, a.dtype)


def sigmoid(a):
    e = tl.exp(-tl.abs(a))
    return tl.where(a < 0, e, 1.0) / (1 + e)


def tanh(a):
    # exp − 1 cancels near 0; Kahan's factor x / log(exp x) restores the lost digits.
    x = -2 * tl.abs(a)
    e = tl.exp(x)
    near = (x > -1) & (e != 1)
    m = tl.where(e == 1, x, (e - 1) * tl.where(near, x / tl.log(tl.where(near, e, 0.5)), 1.0))
    return tl.where(a < 0, m, -m) / (2 + m)


def train(
    x, targets, importance, rows, stream, rates, bands, constants,
    weights, memory, end_weights, end_memory, end_totals, end_updates, seen,
    trials, outputs, d, n, epochs, batch_size, stream_stride, epoch_stride,
):  # fmt: skip
    """Each program trains NEURONS neurons (a trial's output is one) through all the epochs.

    The bias is column d, on an input of 1. Spare neurons repeat the last one and store nothing.
    """
    neurons = trials * outputs
    slot = tl.program_id(0) * NEURONS + tl.arange(0, NEURONS)
    real, neuron = slot < neurons, tl.minimum(slot, neurons - 1).to(tl.int64)
    trial, out = neuron // outputs, neuron % outputs
    column = tl.arange(0, COLUMNS)[None, :]
    cell, used = neuron[:, None] * (d + 1) + column, real[:, None] & (column <= d)

    w = tl.load(weights + cell, mask=used, other=0)
    change = tl.load(memory + cell, mask=used, other=0)
    lr, bias_lr = tl.load(rates + trial)[:, None], tl.load(rates + trials + trial)[:, None]
    momentum = tl.load(rates + 2 * trials + trial)[:, None]
    shrink = tl.where(column < d, lr * tl.load(rates + 3 * trials + trial)[:, None], 0.0)
    rate = tl.where(column < d, lr, bias_lr)
    band, one = tl.load(bands + neuron), (column == d).to(w.dtype)
    # Through memory, because Triton would pass these as float32.
    threshold, gain, margin = tl.load(constants), tl.load(constants + 1), tl.load(constants + 2)
    order = rows + tl.load(stream + trial) * stream_stride
    pull = tl.zeros((NEURONS, COLUMNS), w.dtype)

    # `while`, because Triton 3.6's interpreter cannot make a `range` under NumPy 2.4.
    epoch = 0
    while epoch < epochs:
        total, updates = tl.zeros((NEURONS, COLUMNS), tl.float64), tl.zeros((NEURONS,), tl.int32)
        i = tl.load(order).to(tl.int64)
        following = tl.load(order + tl.minimum(1, n - 1)).to(tl.int64)
        row = tl.load(x + i[:, None] * d + column, mask=column < d, other=0)
        t = tl.load(targets + i * outputs + out) if SUPERVISED else band
        k = 0
        while k < n:
            # The next row and the number of the one after it load while this one is worked on.
            next_row = tl.load(x + following[:, None] * d + column, mask=column < d, other=0)
            next_t = tl.load(targets + following * outputs + out) if SUPERVISED else band
            later = tl.load(order + tl.minimum(k + 2, n - 1)).to(tl.int64)

            inputs = row + one
            z = tl.sum(w * inputs, 1) - threshold
            _y, _aim, delta = respond(z, t, gain, band, margin)
            if WEIGHTED:
                delta = delta * tl.load(importance + i)
            if HISTORY:
                tl.store(seen + k * tl.cast(neurons, tl.int64) + neuron, z, mask=real)
            updates = updates | (delta != 0).to(tl.int32)

            if BATCHED:
                pull += delta[:, None] * inputs
                held = k % batch_size + 1
                if (held == batch_size) | (k == n - 1):
                    change = rate * pull / held - shrink * w + momentum * change
                    w += change
                    pull = tl.zeros((NEURONS, COLUMNS), w.dtype)
                    if AVERAGE:
                        total += w.to(tl.float64)
            else:
                change = rate * delta[:, None] * inputs - shrink * w + momentum * change
                w += change
                if AVERAGE:
                    total += w.to(tl.float64)
            i, following, row, t = following, later, next_row, next_t
            k += 1

        tl.store(end_weights + cell, w, mask=used)
        tl.store(end_memory + cell, tl.where(momentum > 0, change, 0.0), mask=used)
        tl.store(end_updates + neuron, updates, mask=real)
        if AVERAGE:
            tl.store(end_totals + cell, total, mask=used)
        epoch += 1
        cell += neurons * (d + 1)
        order += epoch_stride
        end_updates += neurons
        seen += tl.cast(neurons, tl.int64) * n
