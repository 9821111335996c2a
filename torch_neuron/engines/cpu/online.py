"""The loop for one dense row at a time."""

from typing import Any

from numba import uint32

from torch_neuron.engines.cpu.dense import (
    add_weights,
    cells,
    deliver,
    fetch,
    hush,
    move,
    padded_length,
)
from torch_neuron.engines.cpu.simd import fill, load, prefetch, store, total
from torch_neuron.engines.formulas import respond

# Bound for each build, as in `dense`.
wide: Any = None
single: Any = None
WIDTH = 8
COASTS = DECAYS = AVERAGE = WEIGHTED = HISTORY = SUPERVISED = ONE_OUTPUT = PREFETCH = False


def train_online(x: Any, task: Any, start: Any, end: Any, seen: Any, scratch: Any) -> None:
    """Outputs `task.first` to `task.last` of every trial, through every epoch of `task.rows`."""
    w, change, sums, _ = scratch
    t, first, outputs = task.targets, task.first, task.last - task.first
    if ONE_OUTPUT:
        first, outputs = 0, 1
    n, bias = task.rows.shape[2], padded_length(x)
    ahead, pace = max(1, min(8, 512 // bias)), (WIDTH << 8) // outputs

    for trial in range(len(task.stream)):
        lr, bias_lr, momentum = task.rates[0, trial], task.rates[1, trial], task.rates[2, trial]
        shrink = lr * task.rates[3, trial]
        fetch(w, start.weights, trial, first)
        if COASTS:
            fetch(change, start.memory, trial, first)

        for epoch in range(task.rows.shape[1]):
            order, updates = task.rows[task.stream[trial], epoch], 0
            for k in range(n):
                i, reached = uint32(order[k]), 0
                if PREFETCH:
                    soon = uint32(order[uint32(min(k + ahead, n - 1))])
                    prefetch(t, (soon, first))
                    prefetch(x, (soon, x.shape[1] - 1))
                weight = fill(single(), task.importance[i] if WEIGHTED else 1)

                for o in range(outputs):
                    out, net = uint32(first + o), wide()
                    for j in range(0, bias, WIDTH):
                        if PREFETCH:  # evenly through all outputs' sums: a burst would be dropped
                            prefetch(x, (soon, reached >> 8))
                            reached += pace
                        net += load(net, w, (o, j)) * cells(x, i, j, bias)
                    z = total(net) + (load(weight, w, (o, bias)) - task.threshold)
                    target, band = fill(z, t[i, out] if SUPERVISED else 0), task.band[trial, out]
                    delta = respond(z, target, task.gain, fill(z, band), task.margin)[2]
                    g = total(delta * weight)
                    if HISTORY:
                        store(seen.z, (epoch, 0, out, k), z)
                        store(seen.t, (epoch, out, k), target)
                    else:
                        updates += g != 0

                    if COASTS or DECAYS or g != 0:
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
