"""The loop for CSR rows. An update costs the row's entries, however many columns there are.

Decay, momentum and averaging touch every weight at every step, so they are applied lazily:

- without momentum the weights are `scale`·w, and their running sum is sums + `scales`·w;
- with momentum an idle weight follows a linear recurrence, and a table of that recurrence's
  powers brings it up to date when its column is next met.
"""

from typing import Any

from numba import uint32, uintp

from torch_neuron.engines.cpu.dense import gain_of
from torch_neuron.engines.cpu.simd import fill, load_part, prefetch, store, total
from torch_neuron.engines.formulas import respond

# Bound for each build.
wide: Any = None
single: Any = None
WIDTH = 8
COASTS = DECAYS = AVERAGE = WEIGHTED = HISTORY = SUPERVISED = False


def tabulate(powers: Any, shrink: float, momentum: float) -> None:
    """powers[k, unit] is the (weight, change, sum) k idle steps after a unit weight or change."""
    for unit in range(2):
        w, change, summed = 1.0 - unit, 1.0 * unit, 0.0
        for k in range(powers.shape[0]):
            powers[k, unit, 0], powers[k, unit, 1], powers[k, unit, 2] = w, change, summed
            change = momentum * change - shrink * w
            change = change if abs(change) > 1e-290 else 0.0
            w += change
            summed += w


def catch_up(w: Any, lazy: Any, powers: Any, j: Any, step: int) -> None:
    """Bring column j to `step`. lazy[j] is its change, its sum and the step that they belong to."""
    idle, weight, change = uintp(step - lazy[j, 2]), w[j], lazy[j, 0]
    w[j] = powers[idle, 0, 0] * weight + powers[idle, 1, 0] * change
    lazy[j, 0] = powers[idle, 0, 1] * weight + powers[idle, 1, 1] * change
    lazy[j, 1] += powers[idle, 0, 2] * weight + powers[idle, 1, 2] * change
    lazy[j, 2] = step


def rescale(w: Any, lazy: Any, scale: float, scales: float) -> None:
    for j in range(len(w)):
        if AVERAGE:
            lazy[j, 1] += scales * w[j]
        w[j] *= scale


def dot(x: Any, i: int, w: Any, coming: int) -> Any:
    """w·x for row i, while row `coming` is prefetched."""
    values, columns, starts = x
    p, high, soon = uintp(starts[i]), uintp(starts[i + 1]), uintp(starts[coming])
    a = b = w.dtype.type(0)  # two sums, so that neither waits for the other
    while p + uintp(8) <= high:
        prefetch(values, (soon,))
        prefetch(columns, (soon,))
        for q in range(0, 8, 2):
            a += w[uint32(columns[p + uintp(q)])] * values[p + uintp(q)]
            b += w[uint32(columns[p + uintp(q + 1)])] * values[p + uintp(q + 1)]
        p, soon = p + uintp(8), soon + uintp(8)
    for more in (uintp(0), uintp(8)):
        prefetch(values, (soon + more,))
        prefetch(columns, (soon + more,))
    for rest in range(p, high):
        a += w[uint32(columns[rest])] * values[rest]
    return a + b


def train_sparse(x: Any, task: Any, start: Any, end: Any, seen: Any, scratch: Any) -> None:
    """Like `train_online`, for x = (values, columns, row starts), one output after another."""
    values, columns, starts = x
    w, lazy, powers, deltas = scratch
    t, n, d = task.targets, task.rows.shape[2], len(w)

    for neuron in range(len(task.stream) * (task.last - task.first)):
        trial, out = divmod(neuron, task.last - task.first)
        out += task.first
        lr, bias_lr, momentum = task.rates[0, trial], task.rates[1, trial], task.rates[2, trial]
        shrink = 1.0 * lr * task.rates[3, trial]
        b, b_change = 1.0 * start.weights[trial, out, d], 1.0 * start.memory[trial, out, d]
        for j in range(d):
            w[j] = start.weights[trial, out, j]
            if COASTS:
                lazy[j, 0] = start.memory[trial, out, j]
        if COASTS:
            tabulate(powers, shrink, momentum)

        for epoch in range(task.rows.shape[1]):
            order = task.rows[task.stream[trial], epoch]
            step, updates, scale, scales, b_sum = 0, 0, 1.0, 0.0, 0.0
            for opening in range(0, n, task.batch_size):
                size = min(task.batch_size, n - opening)
                for k in range(opening, opening + size):
                    i, coming = order[k], order[min(k + 2, n - 1)]
                    prefetch(starts, (order[min(k + 4, n - 1)],))
                    prefetch(t, (coming, out))
                    if COASTS:
                        for p in range(uintp(starts[i]), uintp(starts[i + 1])):
                            catch_up(w, lazy, powers, uint32(columns[p]), step)
                    z = fill(single(), scale * dot(x, i, w, coming) + b) - task.threshold
                    target, band = fill(z, t[i, out] if SUPERVISED else 0), task.band[trial, out]
                    if HISTORY:
                        store(seen.z, (epoch, 0, out, k), z)
                        store(seen.t, (epoch, out, k), target)
                    delta = respond(z, target, gain_of(task), fill(z, band), task.margin)[2]
                    deltas[k - opening] = (
                        total(delta) * (task.importance[i] if WEIGHTED else 1) / size
                    )

                step, b_change = step + 1, momentum * b_change
                if DECAYS and not COASTS:
                    scale *= 1 - shrink
                    if not 1e-4 < abs(scale) < 1e4:
                        rescale(w, lazy, scale, scales)
                        scale, scales = 1.0, 0.0
                for k in range(size):
                    if deltas[k] == 0:
                        continue
                    updates, b_change = updates + 1, b_change + bias_lr * deltas[k]
                    i, rate = order[opening + k], total(fill(single(), lr * deltas[k] / scale))
                    for p in range(uintp(starts[i]), uintp(starts[i + 1])):
                        column, pull = uint32(columns[p]), rate * values[p]
                        if COASTS:
                            catch_up(w, lazy, powers, column, step)
                            lazy[column, 0] += pull
                            lazy[column, 1] += pull
                        elif AVERAGE:
                            lazy[column, 1] -= scales * pull
                        w[column] += pull
                b += b_change
                b_sum, scales = b_sum + b, scales + scale

            if not COASTS:
                rescale(w, lazy, scale, scales)
            # The next epoch goes on from the stored numbers, as a resumed run would.
            for j in range(d):
                at = epoch, trial, out, j
                if COASTS:
                    catch_up(w, lazy, powers, j, step)
                    end.memory[at] = lazy[j, 0]
                    lazy[j, 0], lazy[j, 2] = end.memory[at], 0
                end.weights[at] = w[j]
                w[j] = end.weights[at]
                if AVERAGE:
                    end.totals[at] += lazy[j, 1]
                    lazy[j, 1] = 0
            at = epoch, trial, out, d
            end.updates[epoch, trial, out] += updates
            end.weights[at], end.memory[at] = b, b_change if COASTS else 0
            b, b_change = end.weights[at], end.memory[at]
            if AVERAGE:
                end.totals[at] += b_sum


def score_sparse(x: Any, weights: Any, threshold: float, z: Any) -> None:
    """Like `score_rows`."""
    n = len(x[2]) - 1
    for state in range(len(weights)):
        for out in range(weights.shape[1]):
            w = weights[state, out]
            for i in range(n):
                net = fill(single(), dot(x, i, w, min(i + 2, n)) + w[-1])
                store(z, (0, state, out, i), net - threshold)


def largest_sparse_square(x: Any, first: int, last: int) -> Any:
    """Like `largest_square`."""
    values, _, starts = x
    most = spoilt = total(single())
    for i in range(first, last):
        row, squares = values[starts[i] : starts[i + 1]], wide()
        for p in range(0, len(row), WIDTH):
            part = load_part(squares, row, (p,))
            squares += part * part
        most, spoilt = max(most, total(squares)), spoilt + 0 * total(squares)
    return most + spoilt
