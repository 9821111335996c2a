"""The loop for CSR rows. An update costs the row's entries, however many columns there are.

Decay, momentum and averaging touch every weight at every step, so they are applied lazily:

- without momentum the weights are `scale`·w, and their running sum is sums + `scales`·w;
- with momentum an idle weight follows a linear recurrence, and a table of that recurrence's
  powers brings it up to date when its column is next met.
"""

from typing import Any

from numba import uintp

from torch_neuron.engines.cpu.simd import fill, load_row, prefetch, store, total
from torch_neuron.engines.formulas import respond

# Bound for each build.
wide: Any = None
single: Any = None
WIDTH = 8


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
        lazy[j, 1] += scales * w[j]
        w[j] *= scale


def train_sparse(x: Any, task: Any, start: Any, end: Any, seen: Any, scratch: Any) -> None:
    """Like `train_dense`, for x = (values, columns, row starts), one output after another."""
    values, columns, starts = x
    w, lazy, powers, deltas = scratch
    t, importance, rows, d = task.targets, task.importance, task.rows, len(w)
    n, average = rows.shape[2], end.totals.size > 0

    for neuron in range(len(task.stream) * (task.last - task.first)):
        trial, out = divmod(neuron, task.last - task.first)
        stream, out = task.stream[trial], out + task.first
        lr, bias_lr, momentum = task.rates[0, trial], task.rates[1, trial], task.rates[2, trial]
        shrink, coasts = 1.0 * lr * task.rates[3, trial], task.learn and momentum != 0
        b, b_change = 1.0 * start.weights[trial, out, d], 0.0
        for j in range(d):
            w[j] = start.weights[trial, out, j]
        if coasts:
            tabulate(powers, shrink, momentum)
            b_change = start.memory[trial, out, d]
            for j in range(d):
                lazy[j, 0] = start.memory[trial, out, j]

        for epoch in range(rows.shape[1]):
            step, updates, scale, scales, b_sum = 0, 0, 1.0, 0.0, 0.0
            for opening in range(0, n, task.batch_size):
                size = min(task.batch_size, n - opening)
                for k in range(opening, opening + size):
                    if k + 4 < n:
                        prefetch(starts, (rows[stream, epoch, k + 4],))
                        soon = rows[stream, epoch, k + 2]
                        prefetch(t, (soon, out))
                        for p in range(starts[soon], starts[soon + 1] + 7, 8):
                            prefetch(values, (p,))
                            prefetch(columns, (p,))
                    i = rows[stream, epoch, k]
                    low, high = starts[i], starts[i + 1]
                    if coasts:
                        for p in range(low, high):
                            catch_up(w, lazy, powers, uintp(columns[uintp(p)]), step)
                    even = odd = total(single())  # two sums, so that neither waits for the other
                    for p in range(low, high - 1, 2):
                        even += w[uintp(columns[uintp(p)])] * values[uintp(p)]
                        odd += w[uintp(columns[uintp(p + 1)])] * values[uintp(p + 1)]
                    if (high - low) & 1:
                        even += w[columns[high - 1]] * values[high - 1]
                    z = fill(single(), scale * (even + odd) + b) - task.threshold
                    target = fill(z, t[i, out] if t.size else 0)
                    weight = fill(z, importance[i] if importance.size else 1)
                    if seen.z.size:
                        store(seen.z, (epoch, trial, out, k), z)
                        store(seen.t, (epoch, out, k), target)
                        if importance.size:
                            store(seen.importance, (epoch, k), weight)
                    band = fill(z, task.band[trial, out])
                    delta = respond(z, target, task.gain, band, task.margin)[2]
                    deltas[k - opening] = total(delta * weight) / size
                if not task.learn:
                    continue

                step += 1
                scale *= 1.0 if coasts else 1 - shrink
                if not 1e-4 < abs(scale) < 1e4:
                    rescale(w, lazy, scale, scales)
                    scale, scales = 1.0, 0.0
                b_change *= momentum
                for k in range(opening, opening + size):
                    if deltas[k - opening] == 0:
                        continue
                    updates += 1
                    b_change += bias_lr * deltas[k - opening]
                    i = rows[stream, epoch, k]
                    rate = total(fill(single(), lr * deltas[k - opening] / scale))
                    for p in range(starts[i], starts[i + 1]):
                        column, pull = uintp(columns[uintp(p)]), rate * values[uintp(p)]
                        if coasts:
                            catch_up(w, lazy, powers, column, step)
                            lazy[column, 0] += pull
                            lazy[column, 1] += pull
                        elif average:
                            lazy[column, 1] -= scales * pull
                        w[column] += pull
                b += b_change
                b_sum += b
                scales += scale

            if not task.learn:
                continue
            if not coasts and (average or scale != 1):
                rescale(w, lazy, scale, scales)
            # The next epoch goes on from the stored numbers, as a resumed run would.
            for j in range(d):
                if coasts:
                    catch_up(w, lazy, powers, j, step)
                    end.memory[epoch, trial, out, j] = lazy[j, 0]
                    lazy[j, 0], lazy[j, 2] = end.memory[epoch, trial, out, j], 0
                end.weights[epoch, trial, out, j] = w[j]
                if average:
                    end.totals[epoch, trial, out, j] += lazy[j, 1]
                    lazy[j, 1] = 0
            at = epoch, trial, out, d
            end.updates[epoch, trial, out] += updates
            end.weights[at] = b
            b = end.weights[at]
            if coasts:
                end.memory[at] = b_change
                b_change = end.memory[at]
            if average:
                end.totals[at] += b_sum


def largest_sparse_square(x: Any, first: int, last: int) -> Any:
    """Like `largest_square`."""
    values, _, starts = x
    most = total(single())
    for i in range(first, last):
        row, squares = values[starts[i] : starts[i + 1]], wide()
        for p in range(0, len(row), WIDTH):
            part = load_row(squares, row, (p,))
            squares += part * part
        square = total(squares)
        most = square if square > most or square != square else most
    return most
