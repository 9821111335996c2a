"""The loop for batches shared by many outputs, with one output in each vector lane.

As in a matrix product, each load of a weight serves four rows and no sum crosses lanes.
"""

from typing import Any

from torch_neuron.engines.cpu.batched import four_from
from torch_neuron.engines.cpu.dense import gain_of, hush, move, rates_of
from torch_neuron.engines.cpu.lanes import add_lanes, clear, deliver_lane, fetch_lane
from torch_neuron.engines.cpu.simd import (
    add_to,
    lane_numbers,
    load,
    load_part,
    prefetch,
    store,
    total,
    where,
)
from torch_neuron.engines.formulas import respond

# Bound for each build, as in `dense`.
wide: Any = None
WIDTH = 8
COASTS = AVERAGE = WEIGHTED = HISTORY = SUPERVISED = False


def four_sums(x: Any, rows: Any, soon: Any, w: Any, threshold: float, z: Any) -> None:
    """Put these rows' net − threshold into `z`, while the rows in `soon` are prefetched."""
    a = b = c = d = load(wide(), w, (x.shape[1], 0))
    for j in range(x.shape[1]):
        if j & 7 == 0:
            for i in soon:
                prefetch(x, (i, j))
        weights = load(a, w, (j, 0))
        a += weights * x[rows[0], j]
        b += weights * x[rows[1], j]
        c += weights * x[rows[2], j]
        d += weights * x[rows[3], j]
    for r, net in enumerate((a, b, c, d)):
        store(z, (r, 0), net - threshold)


def four_pulls(x: Any, rows: Any, deltas: Any, pulls: Any) -> None:
    """Add these rows' δ·x to `pulls`."""
    a, b = load(wide(), deltas, (0, 0)), load(wide(), deltas, (1, 0))
    c, d = load(wide(), deltas, (2, 0)), load(wide(), deltas, (3, 0))
    for j in range(x.shape[1]):
        pull = a * x[rows[0], j] + b * x[rows[1], j] + c * x[rows[2], j] + d * x[rows[3], j]
        add_to(pulls, (j, 0), pull)
    add_to(pulls, (x.shape[1], 0), a + b + c + d)


def train_layer(x: Any, task: Any, start: Any, end: Any, seen: Any, scratch: Any) -> None:
    """Like `train_batched`, in tiles of up to WIDTH outputs, with scratch as in `train_lanes`."""
    w, change, sums, pulls, four = scratch
    # `four` holds four rows' z, and then their δ.
    d, n, t = x.shape[1], task.rows.shape[2], task.targets

    for trial in range(len(task.stream)):
        lr, bias_lr, momentum, shrink = rates_of(task, trial)
        for first in range(task.first, task.last, WIDTH):
            count = min(WIDTH, task.last - first)
            band = load_part(wide(), task.band, (trial, first))
            for lane in range(WIDTH):
                fetch_lane(scratch, lane, start, trial, first + min(lane, count - 1))

            for epoch in range(task.rows.shape[1]):
                order, moved = task.rows[task.stream[trial], epoch], wide()
                for opening in range(0, n, task.batch_size):
                    close = min(opening + task.batch_size, n)
                    for k in range(opening, close, 4):
                        rows = four_from(order, k, close)
                        four_sums(x, rows, four_from(order, k + 4, n), w, task.threshold, four)
                        for r, i in enumerate(rows):
                            z = load(band, four, (r, 0))
                            target = load_part(z, t, (i, first)) if SUPERVISED else z
                            g = respond(z, target, gain_of(task), band, task.margin)[2]
                            g *= task.importance[i] if WEIGHTED else 1
                            g = where(lane_numbers(z) < count * (k + r < close), g, 0.0)
                            moved = where(g != 0, 1.0, moved)
                            for out in range(first, first + count * HISTORY):
                                seen.z[epoch, 0, out, k + r] = four[r, out - first]
                                seen.t[epoch, out, k + r] = t[i, out] if SUPERVISED else 0
                            store(four, (r, 0), g)
                        four_pulls(x, rows, four, pulls)

                    rate, bias_rate = lr / (close - opening), bias_lr / (close - opening)
                    for j in range(d):
                        move(w, change, (j, 0), rate, load(band, pulls, (j, 0)), shrink, momentum)
                    move(w, change, (d, 0), bias_rate, load(band, pulls, (d, 0)), 0, momentum)
                    clear(pulls)
                    if AVERAGE:
                        add_lanes(sums, w)
                    if COASTS and (opening // task.batch_size & 63 == 63 or close == n):
                        hush(change)

                end.updates[epoch, trial, first] += total(moved)
                for lane in range(count):
                    deliver_lane(scratch, lane, end, epoch, trial, first + lane)
                if AVERAGE:
                    clear(sums)
