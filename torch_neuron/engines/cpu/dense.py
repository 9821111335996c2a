"""The loop for dense rows: one trial at a time, with a row's columns in the vector lanes."""

from typing import Any

from torch_neuron.engines.cpu.simd import (
    add_to,
    fill,
    load,
    load_row,
    prefetch,
    store,
    total,
    where,
)
from torch_neuron.engines.formulas import respond

# Bound for each build: zero vectors of full width and of one lane, and the full width.
wide: Any = None
single: Any = None
WIDTH = 8
TINY = 0.0  # a change this small is on its way to the subnormal numbers, which are slow


def move(w: Any, change: Any, at: Any, pull: Any, shrink: Any, momentum: Any, coasts: bool) -> Any:
    """The update of the weights at `at`, from lr·δ·x (`pull`) and lr·weight_decay (`shrink`)."""
    before = load(pull, w, at)
    step = pull - shrink * before
    if coasts:
        step = step + momentum * load(pull, change, at)
        store(change, at, step)
    after = before + step
    store(w, at, after)
    return after


def hush(change: Any) -> None:
    """Zero the changes that have all but died away."""
    for a in range(change.shape[0]):
        for j in range(0, change.shape[1], WIDTH):
            value = load(wide(), change, (a, j))
            store(change, (a, j), where(abs(value) < TINY, 0.0, value))


def train_dense(x: Any, task: Any, start: Any, end: Any, seen: Any, scratch: Any) -> None:
    """Outputs `task.first` to `task.last` of every trial, through every epoch of `task.rows`.

    The scratch arrays are (outputs, padded columns + WIDTH), with the bias after the padding.
    """
    w, change, sums, pulls = scratch
    t, importance, rows, batch = task.targets, task.importance, task.rows, task.batch_size
    d, n, outputs, bias = x.shape[1], rows.shape[2], task.last - task.first, w.shape[1] - WIDTH
    line = 64 // x.itemsize
    ahead, reach = max(2, min(16, 64 * line // d)), min(d, task.lookahead * line)
    average, record, weighted = end.totals.size > 0, seen.z.size > 0, importance.size > 0

    for trial in range(len(task.stream)):
        stream = task.stream[trial]
        lr, bias_lr, momentum = task.rates[0, trial], task.rates[1, trial], task.rates[2, trial]
        shrink, coasts = lr * task.rates[3, trial], task.learn and momentum != 0
        drifts = coasts or shrink != 0  # the weights move even where δ is 0
        for o in range(outputs):
            for j in range(d + 1):
                w[o, j if j < d else bias] = start.weights[trial, task.first + o, j]
                if coasts:
                    change[o, j if j < d else bias] = start.memory[trial, task.first + o, j]

        for epoch in range(rows.shape[1]):
            updates = held = 0
            for k in range(n):
                i = rows[stream, epoch, k]
                if reach and k + ahead < n:
                    soon = rows[stream, epoch, k + ahead]
                    prefetch(t, (soon, task.first))
                    for j in range(0, reach + line - 1, line):
                        prefetch(x, (soon, min(j, d - 1)))
                held += 1
                closes = held == batch or k == n - 1
                weight = fill(single(), importance[i]) if weighted else fill(single(), 1)

                for o in range(outputs):
                    out = task.first + o
                    net = wide()
                    for j in range(0, d, WIDTH):
                        net += load(net, w, (o, j)) * load_row(net, x, (i, j))
                    z = fill(single(), total(net)) + w[o, bias] - task.threshold
                    target = fill(z, t[i, out] if t.size else 0)
                    if record:
                        store(seen.z, (epoch, trial, out, k), z)
                        store(seen.t, (epoch, out, k), target)
                        if weighted:
                            store(seen.importance, (epoch, k), weight)
                    if not task.learn:
                        continue
                    band = fill(z, task.band[trial, out])
                    delta = respond(z, target, task.gain, band, task.margin)[2] * weight
                    g = total(delta)

                    if batch > 1:
                        if g != 0:
                            updates += 1
                            for j in range(0, d, WIDTH):
                                add_to(pulls, (o, j), g * load_row(net, x, (i, j)))
                            add_to(pulls, (o, bias), delta)
                        if not closes:
                            continue
                        for j in range(0, d, WIDTH):
                            pull = load(net, pulls, (o, j)) * (lr / held)
                            move(w, change, (o, j), pull, shrink, momentum, coasts)
                            store(pulls, (o, j), wide())
                        pull1 = load(z, pulls, (o, bias)) * (bias_lr / held)
                        move(w, change, (o, bias), pull1, 0, momentum, coasts)
                        pulls[o, bias] = 0
                    elif drifts or g != 0:
                        updates += g != 0
                        for j in range(0, d, WIDTH):
                            pull = (lr * g) * load_row(net, x, (i, j))
                            move(w, change, (o, j), pull, shrink, momentum, coasts)
                        move(w, change, (o, bias), bias_lr * delta, 0, momentum, coasts)
                    if average:
                        for j in range(0, d, WIDTH):
                            add_to(sums, (o, j), load(net, w, (o, j)))
                        sums[o, bias] += w[o, bias]
                if closes:
                    held = 0
                if coasts and (k & 63 == 63 or k == n - 1):
                    hush(change)

            if task.learn:
                end.updates[epoch, trial, task.first] += updates
                for o in range(outputs):
                    for j in range(d + 1):
                        at, source = (epoch, trial, task.first + o, j), j if j < d else bias
                        end.weights[at] = w[o, source]
                        if coasts:
                            end.memory[at] = change[o, source]
                        if average:
                            end.totals[at] += sums[o, source]
                            sums[o, source] = 0


def largest_square(x: Any, first: int, last: int) -> Any:
    """The largest ‖x‖² of these rows, or NaN if one is."""
    most = total(single())
    for i in range(first, last):
        squares = wide()
        for j in range(0, x.shape[1], WIDTH):
            part = load_row(squares, x, (i, j))
            squares += part * part
        square = total(squares)
        most = square if square > most or square != square else most
    return most
