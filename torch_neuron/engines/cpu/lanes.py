"""The loop for sweeps: online training with one trial in each vector lane."""

from typing import Any

from numba import uint32

from torch_neuron.engines.cpu.dense import gain_of, hush, move
from torch_neuron.engines.cpu.simd import add_to, fill, load, load_part, store, where
from torch_neuron.engines.formulas import respond

# Bound for each build, as in `dense`.
wide: Any = None
WIDTH = 8
COASTS = AVERAGE = WEIGHTED = SUPERVISED = False


def fetch_lane(scratch: Any, lane: int, start: Any, trial: int, out: int) -> None:
    w, change = scratch[:2]
    for j in range(len(w)):
        w[j, lane] = start.weights[trial, out, j]
        change[j, lane] = start.memory[trial, out, j]


def deliver_lane(scratch: Any, lane: int, end: Any, epoch: int, trial: int, out: int) -> None:
    w, change, sums = scratch[:3]
    for j in range(len(w)):
        at = epoch, trial, out, j
        end.weights[at] = w[j, lane]
        if COASTS:
            end.memory[at] = change[j, lane]
        if AVERAGE:
            end.totals[at] += sums[j, lane]


def add_lanes(sums: Any, w: Any) -> None:
    for j in range(len(w)):
        add_to(sums, (j, 0), load(wide(), w, (j, 0)))


def clear(array: Any) -> None:
    for j in range(len(array)):
        store(array, (j, 0), wide())


def train_lanes(x: Any, task: Any, start: Any, end: Any, seen: Any, scratch: Any) -> None:
    """Like `train_online`, in tiles of up to WIDTH neighbouring trials that share a row order.

    The scratch arrays are (columns + 1, WIDTH). Spare lanes compute numbers that nobody reads.
    """
    w, change, sums, spare = scratch
    t, importance, rows = task.targets, task.importance, task.rows
    d, n, trials = x.shape[1], rows.shape[2], len(task.stream)

    first = 0
    while first < trials:
        stream, count = task.stream[first], 1
        while count < WIDTH and first + count < trials and task.stream[first + count] == stream:
            count += 1
        lr, bias_lr = (
            load_part(wide(), task.rates, (0, first)),
            load_part(wide(), task.rates, (1, first)),
        )
        momentum = load_part(lr, task.rates, (2, first))
        shrink = lr * load_part(lr, task.rates, (3, first))

        for out in range(task.first, task.last):
            for lane in range(WIDTH):
                trial = first + min(lane, count - 1)
                spare[0, lane] = task.band[trial, out]
                fetch_lane(scratch, lane, start, trial, out)
            band = load(lr, spare, (0, 0))

            for epoch in range(rows.shape[1]):
                order = rows[stream, epoch]
                updates, net, i = wide(), wide(), uint32(order[0])
                for j in range(d):
                    net += load(net, w, (j, 0)) * x[i, j]
                for k in range(n):
                    z = net + load(net, w, (d, 0)) - task.threshold
                    target = fill(z, t[i, out] if SUPERVISED else 0)
                    delta = respond(z, target, gain_of(task), band, task.margin)[2]
                    if WEIGHTED:
                        delta *= importance[i]
                    updates = where(delta != 0, 1.0, updates)
                    # The next row's net is summed while the new weights are still in registers.
                    following, net = uint32(order[uint32(min(k + 1, n - 1))]), wide()
                    rate = lr * delta
                    for j in range(d):
                        new = move(w, change, (j, 0), x[i, j], rate, shrink, momentum)
                        net += new * x[following, j]
                    move(w, change, (d, 0), delta, bias_lr, 0, momentum)
                    i = following
                    if AVERAGE:
                        add_lanes(sums, w)
                    if COASTS and (k & 63 == 63 or k == n - 1):
                        hush(change)

                store(spare, (0, 0), updates)
                for lane in range(count):
                    end.updates[epoch, first + lane, out] += spare[0, lane]
                    deliver_lane(scratch, lane, end, epoch, first + lane, out)
                if AVERAGE:
                    clear(sums)
        first += count


def score_columns(columns: Any, weights: Any, threshold: float, z: Any) -> None:
    """z (1, states, out, rows) from transposed inputs (in, rows), with the rows in the lanes.

    The rows are padded to whole vectors. Transposing pays once many states share the inputs.
    """
    d = len(columns)
    for k in range(0, columns.shape[1], WIDTH):
        for state in range(len(weights)):
            for out in range(weights.shape[1]):
                net = wide()
                for j in range(d):
                    net += load(net, columns, (j, k)) * weights[state, out, j]
                store(z, (0, state, out, k), net + weights[state, out, d] - threshold)
