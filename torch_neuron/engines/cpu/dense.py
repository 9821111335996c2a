"""What the loops for dense rows share: the update, and the weights' place in scratch memory.

A row's columns lie in the vector lanes. Scratch arrays are (outputs, padded columns + WIDTH), with
the bias after the padding.
"""

from typing import Any

from torch_neuron.engines.cpu.simd import add_to, load, load_part, prefetch, store, total, where

# Bound for each build.
wide: Any = None  # gives a zero vector of WIDTH lanes
single: Any = None  # and of one lane
WIDTH = 8
PADDED = 0  # a short row's length in whole vectors, so that its loops unroll; 0 for a long row
COASTS = DECAYS = AVERAGE = False  # the job has momentum, weight decay, keep="average"
GAINS = False  # its gain is not 1
TINY = 0.0  # a change this small is on its way to the subnormal numbers, which are slow


def padded_length(x: Any) -> int:
    return PADDED or (x.shape[1] + WIDTH - 1) // WIDTH * WIDTH


def gain_of(task: Any) -> Any:
    """A constant 1 where it can be, which spares each row two multiplications."""
    return task.gain if GAINS else 1.0


def rates_of(task: Any, trial: int) -> Any:
    """The weights' lr, the bias's lr, the momentum and lr·weight_decay."""
    rates = task.rates[:, trial]
    return rates[0], rates[1], rates[2], rates[0] * rates[3]


def cells(x: Any, i: int, j: int, length: int) -> Any:
    """Row i from column j. Only the last vector of its padded length needs a mask."""
    return load(wide(), x, (i, j)) if j + WIDTH < length else load_part(wide(), x, (i, j))


def drift(before: Any, change: Any, at: Any, shrink: Any, momentum: Any) -> Any:
    """The change that momentum and decay make to the weights `before`, whatever δ is."""
    if not COASTS:
        return -shrink * before
    carried = momentum * load(before, change, at)
    return carried - shrink * before if DECAYS else carried


def move(w: Any, change: Any, at: Any, delta: Any, lr_x: Any, shrink: Any, momentum: Any) -> Any:
    """Update the weights at `at` by dw = delta·lr_x − shrink·w. `lr_x` is a vector."""
    before = load(lr_x, w, at)
    step = delta * lr_x
    if COASTS or DECAYS:
        step += drift(before, change, at, shrink, momentum)
    if COASTS:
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


def add_weights(sums: Any, w: Any, o: int, bias: int) -> None:
    for j in range(0, bias, WIDTH):
        add_to(sums, (o, j), load(wide(), w, (o, j)))
    sums[o, bias] += w[o, bias]


def fetch(scratch: Any, state: Any, trial: int, first: int) -> None:
    """Copy a trial's outputs from `first` on into scratch memory."""
    d = state.shape[2] - 1
    for o in range(len(scratch)):
        for j in range(d):
            scratch[o, j] = state[trial, first + o, j]
        scratch[o, -WIDTH] = state[trial, first + o, d]


def open_trial(task: Any, start: Any, scratch: Any, trial: int) -> Any:
    """Fetch a trial's state, and return its rates."""
    fetch(scratch[0], start.weights, trial, task.first)
    if COASTS:
        fetch(scratch[1], start.memory, trial, task.first)
    return rates_of(task, trial)


def deliver(scratch: Any, end: Any, epoch: int, trial: int, first: int) -> None:
    w, change, sums = scratch[:3]
    d = end.weights.shape[3] - 1
    for o in range(len(w)):
        for j in range(d + 1):
            at, source = (epoch, trial, first + o, j), (o, j if j < d else w.shape[1] - WIDTH)
            end.weights[at] = w[source]
            if COASTS:
                end.memory[at] = change[source]
            if AVERAGE:
                end.totals[at] += sums[source]
                sums[source] = 0


def gather(x: Any, rows: Any, into: Any) -> None:
    """Copy these rows in their order, asking for each a few kilobytes before its turn."""
    d, line = x.shape[1], 64 // x.itemsize
    ahead = max(2, min(48, 96 * line // d))
    for k in range(len(rows)):
        soon = rows[min(k + ahead, len(rows) - 1)]
        for j in range(0, d, line):
            prefetch(x, (soon, j))
        prefetch(x, (soon, d - 1))
        row, copy = x[rows[k]], into[k]
        for j in range(d):
            copy[j] = row[j]


def largest_square(x: Any, first: int, last: int) -> Any:
    """The largest ‖x‖² of these rows, or NaN if one is."""
    most = spoilt = total(single())
    for i in range(first, last):
        squares = wide()
        for j in range(0, padded_length(x), WIDTH):
            part = cells(x, i, j, padded_length(x))
            squares += part * part
        most, spoilt = max(most, total(squares)), spoilt + 0 * total(squares)
    return most + spoilt
