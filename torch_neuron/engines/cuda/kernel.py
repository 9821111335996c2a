# mypy: allow-untyped-defs, allow-untyped-calls
"""The GPU kernel for one layer, and Triton's versions of the functions that formulas call."""

from typing import Any

import triton.language as tl

from torch_neuron.engines.reference import exact, update
from torch_neuron.ties import snap, snap_to_margin, without_residue

# Set for each build: the formulas, the tile that one program holds, and the job's features.
f: Any = None
slope: Any = None
rule_delta: Any = None
NEURONS: Any = 1
COLUMNS: Any = 1
TIES = SUPERVISED = BIPOLAR = CLASSES = WEIGHTED = BATCHED = AVERAGE = HISTORY = False


def absolute(a):
    return tl.abs(a)


def zeros_like(a):
    return tl.zeros(a.shape, a.dtype)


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
    x, targets, sample_weight, rows, order, lr_factor, rates, constants, params, changes, initial,
    end_params, end_changes, end_totals, end_updates, record,
    trials, outputs, d, n, epochs, batch_size, order_stride, epoch_stride,
):  # fmt: skip
    """Each program trains NEURONS neurons through all the epochs. A trial has one for each output.

    The bias is column d, on an input of 1. Spare neurons repeat the last one and store nothing.
    """
    neurons = trials * outputs
    slot = tl.program_id(0) * NEURONS + tl.arange(0, NEURONS)
    is_real = slot < neurons
    neuron = tl.minimum(slot, neurons - 1).to(tl.int64)
    trial = neuron // outputs
    out = neuron % outputs
    column = tl.arange(0, COLUMNS)[None, :]
    cell = neuron[:, None] * (d + 1) + column
    used = is_real[:, None] & (column <= d)

    w = tl.load(params + cell, mask=used, other=0)
    change = tl.load(changes + cell, mask=used, other=0)
    if TIES:
        w0 = tl.load(initial + cell, mask=used, other=0)
    weight_lr = tl.load(rates + trial)[:, None]
    bias_lr = tl.load(rates + trials + trial)[:, None]
    momentum = tl.load(rates + 2 * trials + trial)[:, None]
    weight_decay = tl.where(column < d, tl.load(rates + 3 * trials + trial)[:, None], 0.0)
    # These come through memory, because Triton would pass them as float32.
    threshold, gain, margin = tl.load(constants), tl.load(constants + 1), tl.load(constants + 2)
    eps, off = tl.load(constants + 3), tl.load(constants + 4)
    one = (column == d).to(w.dtype)
    own_rows = rows + tl.load(order + trial) * order_stride
    target_columns = 1 if CLASSES else outputs
    own_targets = targets + out % target_columns
    delta_x = tl.zeros((NEURONS, COLUMNS), w.dtype)

    # These loops use `while`, because Triton 3.6's interpreter has no `range` under NumPy 2.4.
    epoch = 0
    while epoch < epochs:
        lr = tl.where(column < d, weight_lr, bias_lr) * tl.load(lr_factor + epoch)
        total = tl.zeros((NEURONS, COLUMNS), tl.float64)
        updates = tl.zeros((NEURONS,), tl.int32)
        i = tl.load(own_rows).to(tl.int64)
        following = tl.load(own_rows + tl.minimum(1, n - 1)).to(tl.int64)
        row = tl.load(x + i[:, None] * d + column, mask=column < d, other=0)
        label = tl.load(own_targets + i * target_columns, mask=is_real & SUPERVISED, other=0)
        k = 0
        while k < n:
            # The next row, and the number of the one after it, load while this one is worked on.
            next_row = tl.load(x + following[:, None] * d + column, mask=column < d, other=0)
            next_label = tl.load(
                own_targets + following * target_columns, mask=is_real & SUPERVISED, other=0
            )
            later = tl.load(own_rows + tl.minimum(k + 2, n - 1)).to(tl.int64)

            inputs = row + one
            z = tl.sum(w * inputs, 1) - threshold
            if TIES:
                size = tl.sum((tl.abs(w) + w0) * tl.abs(inputs), 1) + tl.abs(threshold)
                z = snap(snap_to_margin(z, size, margin, eps), 0.0, eps * size)
            if HISTORY:
                tl.store(record + k * tl.cast(neurons, tl.int64) + neuron, z, mask=is_real)

            y = f(gain * z)
            t = label if SUPERVISED else y
            if CLASSES:
                t = tl.where(label == out.to(label.dtype), ones_like(z), off)
            if BIPOLAR:
                t = 2 * t - 1
            delta = rule_delta(t, y, z, gain * slope(y), gain, margin)
            if WEIGHTED:
                delta = delta * tl.load(sample_weight + i)
            updates = updates | (delta != 0).to(tl.int32)

            held = k % batch_size + 1
            if BATCHED:
                delta_x += delta[:, None] * inputs
            else:
                delta_x = delta[:, None] * inputs
            if (held == batch_size) | (k == n - 1):
                mean = delta_x / held if BATCHED else delta_x
                _dw, change, w = update(w, change, mean, lr, momentum, weight_decay, exact)
                if TIES:
                    w = without_residue(w, change, w0, eps)
                if AVERAGE:
                    total += w.to(tl.float64)
                delta_x = tl.zeros((NEURONS, COLUMNS), w.dtype)
            i, following, row, label = following, later, next_row, next_label
            k += 1

        tl.store(end_params + cell, w, mask=used)
        tl.store(end_changes + cell, tl.where(momentum > 0, change, 0.0), mask=used)
        tl.store(end_updates + neuron, updates, mask=is_real)
        if AVERAGE:
            tl.store(end_totals + cell, total, mask=used)
        epoch += 1
        cell += neurons * (d + 1)
        own_rows += epoch_stride
        end_updates += neurons
        record += tl.cast(neurons, tl.int64) * n
