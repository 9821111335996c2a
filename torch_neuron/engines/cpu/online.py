"""The loop for one dense row at a time."""

from typing import Any

from numba import uint32

from torch_neuron.engines.cpu.dense import (
    add_weights,
    cells,
    deliver,
    drift,
    gain_of,
    hush,
    move,
    open_trial,
    padded_length,
)
from torch_neuron.engines.cpu.simd import fill, load, prefetch, store, total
from torch_neuron.engines.formulas import respond

# Bound for each build, as in `dense`.
wide: Any = None
single: Any = None
WIDTH = 8
COASTS = DECAYS = AVERAGE = WEIGHTED = HISTORY = SUPERVISED = False
ONE_OUTPUT = PREFETCH = FORESEES = False


def foresee(x: Any, i: int, following: int, w: Any, change: Any, rates: Any) -> Any:
    """(a, c) such that after row i's update, row `following` has the net a + c·δ.

    Neither needs δ, so the processor sums them while it is still working δ out.
    """
    lr, bias_lr, momentum, shrink = rates
    bias, net, overlap = padded_length(x), wide(), wide()
    for j in range(0, bias, WIDTH):
        idle, row = load(net, w, (0, j)), cells(x, following, j, bias)
        if COASTS or DECAYS:
            idle += drift(idle, change, (0, j), shrink, momentum)
        net += idle * row
        overlap += cells(x, i, j, bias) * row
    b = w[0, bias] + momentum * change[0, bias] if COASTS else w[0, bias]
    return total(net) + b, lr * total(overlap) + bias_lr


def train_online(x: Any, task: Any, start: Any, end: Any, seen: Any, scratch: Any) -> None:
    """Outputs `task.first` to `task.last` of every trial, through every epoch of `task.rows`."""
    w, change, sums, _ = scratch
    t, first, outputs = task.targets, task.first, task.last - task.first
    if ONE_OUTPUT:
        first, outputs = 0, 1
    n, bias, gain = task.rows.shape[2], padded_length(x), gain_of(task)
    ahead, pace = max(1, min(24, 1024 // bias)), (WIDTH << 8) // outputs

    for trial in range(len(task.stream)):
        lr, bias_lr, momentum, shrink = rates = open_trial(task, start, scratch, trial)
        for epoch in range(task.rows.shape[1]):
            order, updates, z = task.rows[task.stream[trial], epoch], 0, single()
            for k in range(n):
                i, reached = uint32(order[k]), 0
                if PREFETCH:
                    soon = uint32(order[uint32(min(k + ahead, n - 1))])
                    prefetch(t, (soon, first))
                    prefetch(x, (soon, x.shape[1] - 1))
                weight = fill(z, task.importance[i] if WEIGHTED else 1)

                for o in range(outputs):
                    out, net = uint32(first + o), wide()
                    for j in range(0, bias, WIDTH):
                        if PREFETCH:  # evenly through all outputs' sums: a burst would be dropped
                            prefetch(x, (soon, reached >> 8))
                            if outputs == 1 and WIDTH * x.itemsize > 64:  # two cache lines
                                prefetch(x, (soon, j + WIDTH // 2))
                            reached += pace
                        net += load(net, w, (o, j)) * cells(x, i, j, bias)
                    if k == 0 or not FORESEES:  # otherwise the compiler drops that sum
                        z = total(net) + (load(z, w, (o, bias)) - task.threshold)
                    target, band = fill(z, t[i, out] if SUPERVISED else 0), task.band[trial, out]
                    delta = respond(z, target, gain, fill(z, band), task.margin)[2]
                    g = total(delta * weight)
                    if HISTORY:
                        store(seen.z, (epoch, 0, out, k), z)
                        store(seen.t, (epoch, out, k), target)
                    else:
                        updates += g != 0

                    if FORESEES:
                        a, c = foresee(x, i, uint32(order[min(k + 1, n - 1)]), w, change, rates)
                        z = (fill(z, a) - task.threshold) + delta * (weight * c)
                    if FORESEES or COASTS or DECAYS or g != 0:
                        for j in range(0, bias, WIDTH):
                            lr_x = lr * cells(x, i, j, bias)
                            move(w, change, (o, j), g, lr_x, shrink, momentum)
                        move(w, change, (o, bias), g, fill(z, bias_lr), 0, momentum)
                    if AVERAGE:
                        add_weights(sums, w, o, bias)
                if COASTS and (k & 63 == 63 or k == n - 1):
                    hush(change)

            end.updates[epoch, trial, first] += updates
            deliver(scratch, end, epoch, trial, first)
