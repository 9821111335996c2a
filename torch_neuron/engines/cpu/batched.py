"""The loops for batches of dense rows, and for scoring them.

The weights stand still within a batch, so four rows at a time share each load of a weight.
"""

from typing import Any

from numba import uint32

from torch_neuron.engines.cpu.dense import (
    add_weights,
    cells,
    deliver,
    fetch,
    gain_of,
    hush,
    move,
    open_trial,
    padded_length,
)
from torch_neuron.engines.cpu.simd import (
    add_to,
    fill,
    lane,
    lane_numbers,
    load,
    prefetch,
    quad,
    store,
    total,
    where,
)
from torch_neuron.engines.formulas import respond

# Bound for each build, as in `dense`.
wide: Any = None
single: Any = None
WIDTH = 8
COASTS = AVERAGE = WEIGHTED = HISTORY = SUPERVISED = False


def four_from(order: Any, k: int, close: int) -> Any:
    """The rows at k and the three places after it; the last before `close` fills any spare ones."""
    a, b, c, d = (
        min(k, close - 1),
        min(k + 1, close - 1),
        min(k + 2, close - 1),
        min(k + 3, close - 1),
    )
    return uint32(order[a]), uint32(order[b]), uint32(order[c]), uint32(order[d])


def four_nets(x: Any, rows: Any, soon: Any, w: Any, o: int, bias: int) -> Any:
    """Output o's net for four rows. The outputs take turns to prefetch the rows in `soon`."""
    a = b = c = d = wide()
    mine = soon[o & 3]
    for j in range(0, bias, WIDTH):
        prefetch(x, (mine, j))
        if len(w) < 4:
            prefetch(x, (soon[1], j))
            prefetch(x, (soon[2], j))
            prefetch(x, (soon[3], j))
        weights = load(a, w, (o, j))
        a += weights * cells(x, rows[0], j, bias)
        b += weights * cells(x, rows[1], j, bias)
        c += weights * cells(x, rows[2], j, bias)
        d += weights * cells(x, rows[3], j, bias)
    return quad(total(a), total(b), total(c), total(d)) + w[o, bias]


def four_targets(t: Any, rows: Any, out: int) -> Any:
    return quad(t[rows[0], out], t[rows[1], out], t[rows[2], out], t[rows[3], out])


def train_batched(x: Any, task: Any, start: Any, end: Any, seen: Any, scratch: Any) -> None:
    """Like `train_online`, with one update from the mean of each batch."""
    w, change, sums, pulls = scratch
    n, bias, first, weigh = task.rows.shape[2], padded_length(x), task.first, task.importance
    ahead = max(4, min(16, 1024 // bias))

    for trial in range(len(task.stream)):
        lr, bias_lr, momentum, shrink = open_trial(task, start, scratch, trial)
        for epoch in range(task.rows.shape[1]):
            order = task.rows[task.stream[trial], epoch]
            for opening in range(0, n, task.batch_size):
                close = min(opening + task.batch_size, n)
                for k in range(opening, close, 4):
                    rows, soon = four_from(order, k, close), four_from(order, k + ahead, n)
                    weight = fill(quad(lr, lr, lr, lr), 1)
                    weight = where(lane_numbers(weight) < close - k, weight, 0.0)
                    if WEIGHTED:
                        weight *= quad(
                            weigh[rows[0]], weigh[rows[1]], weigh[rows[2]], weigh[rows[3]]
                        )
                    for o in range(len(w)):
                        z = four_nets(x, rows, soon, w, o, bias) - task.threshold
                        t = four_targets(task.targets, rows, first + o) if SUPERVISED else z
                        band = fill(z, task.band[trial, first + o])
                        g = respond(z, t, gain_of(task), band, task.margin)[2] * weight
                        if HISTORY:
                            store(seen.z, (epoch, 0, first + o, k), z)
                            store(seen.t, (epoch, first + o, k), t)
                        if total(abs(g)) == 0:
                            continue
                        if not HISTORY:
                            end.updates[epoch, trial, first] = 1
                        for j in range(0, bias, WIDTH):
                            pull = lane(g, 0) * cells(x, rows[0], j, bias)
                            pull += lane(g, 1) * cells(x, rows[1], j, bias)
                            pull += lane(g, 2) * cells(x, rows[2], j, bias)
                            pull += lane(g, 3) * cells(x, rows[3], j, bias)
                            add_to(pulls, (o, j), pull)
                        pulls[o, bias] += total(g)

                rate, bias_rate = lr / (close - opening), bias_lr / (close - opening)
                for o in range(len(w)):
                    for j in range(0, bias, WIDTH):
                        move(w, change, (o, j), rate, load(wide(), pulls, (o, j)), shrink, momentum)
                        store(pulls, (o, j), wide())
                    move(
                        w, change, (o, bias), bias_rate, fill(single(), pulls[o, bias]), 0, momentum
                    )
                    pulls[o, bias] = 0
                    if AVERAGE:
                        add_weights(sums, w, o, bias)
                if COASTS and (opening // task.batch_size & 63 == 63 or close == n):
                    hush(change)
            deliver(scratch, end, epoch, trial, first)


def score_rows(x: Any, weights: Any, threshold: float, z: Any, w: Any) -> None:
    """z (1, states, out, rows) for weights (states, out, in + 1). `w` is scratch memory."""
    last, bias = len(x) - 1, padded_length(x)
    for state in range(len(weights)):
        fetch(w, weights, state, 0)
        for k in range(0, len(x), 4):
            rows = k, min(k + 1, last), min(k + 2, last), min(k + 3, last)
            for o in range(len(w)):
                nets = four_nets(x, rows, (k + 8, k + 9, k + 10, k + 11), w, o, bias)
                store(z, (0, state, o, k), nets - threshold)
