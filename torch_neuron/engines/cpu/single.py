"""The loop for the commonest job of all: one neuron, on one dense row at a time.

It does what `online` does, with the row's columns in the lanes and the signals in registers.
"""

from typing import Any

from torch_neuron.engines.contract import UPDATES
from torch_neuron.engines.cpu.access import cell, cells_a_line, load, load_part, prefetch, store
from torch_neuron.engines.cpu.layout import CHANGE
from torch_neuron.engines.cpu.near_ties import may_be_tie, resolve_row, tie_bound
from torch_neuron.engines.cpu.params import (
    after_update,
    load_trial,
    move,
    rates_of,
    save_trial,
    with_delta_in_lr,
)
from torch_neuron.engines.cpu.simd import any_lane, fill, largest, maximum, repeat, total
from torch_neuron.engines.reference import exact, update

# Set for each build.
vector: Any = None
single: Any = None
f: Any = None
slope: Any = None
rule_delta: Any = None
WIDTH = 8
PADDED = 0  # A short row's length in whole vectors, so that its loops unroll. 0 for a long row.
MOMENTUM = DECAY = TIES = False
EPS = 0.0  # The ε of `ties`.
PLAIN = True  # The gain is 1, the margin is 0, and the rows have targets and no sample weights.
PREFETCH = LOOK_AHEAD = False


def train_single(x: Any, task: Any, result: Any, memory: Any, totals: Any) -> None:
    layer, targets, n = task.layers[0], task.targets, task.rows.shape[2]
    plane, b, threshold = layer.plane, layer.b, layer.threshold
    gain = 1.0 if PLAIN else layer.gain
    margin = 0.0 if PLAIN else layer.margin
    # A rule that works on z reads a step's targets of 0 and 1 as −1 and +1.
    scale, shift = (2, -1) if layer.bipolar and layer.supervised else (1, 0)
    length = _length(x)
    ahead = max(1, min(24, 128 * cells_a_line(x) // length))  # About 8 kB, in rows.

    for trial in range(len(task.order)):
        peak = fill(vector(), load_trial(memory, task, trial, 0))
        bound = fill(single(), tie_bound(layer, largest(peak), task.input_size))
        for epoch in range(task.rows.shape[1]):
            order = task.rows[task.order[trial], epoch]
            lr, momentum, decay = rates_of(single(), task, trial, epoch)
            for_bias = lr * layer.learns_bias, momentum, single()
            for_weights = _widened((lr * layer.learns_weight, momentum, decay))
            z, updates = single(), 0
            for k in range(n):
                row, soon = cell(order, k), cell(order, min(k + ahead, n - 1))
                net = _dot(memory, x, row, soon, targets)
                if k == 0 or not LOOK_AHEAD:  # Otherwise the compiler drops that sum.
                    z = net + (load(z, memory, b) - threshold)
                if TIES and any_lane(may_be_tie(z, margin, bound)):
                    store(memory, layer.z, z)
                    resolve_row(memory, layer, x, row, 0, total(bound), 1.0)
                    z = load(z, memory, layer.z)
                if result.z.size:
                    store(result.z, (epoch, 0, k), z)

                y = t = f(0, gain * z)
                if PLAIN or len(targets):
                    t = fill(z, cell(targets, (row, 0))) * scale + shift
                delta = rule_delta(0, t, y, z, gain * slope(0, y), gain, margin)
                if not PLAIN and len(task.sample_weight):
                    delta *= cell(task.sample_weight, row)
                updates += total(delta) != 0

                if LOOK_AHEAD:
                    following = cell(order, min(k + 1, n - 1))
                    idle, pull = _look_ahead(
                        memory, layer, x, row, following, for_weights, for_bias
                    )
                    z = (idle - threshold) + delta * pull
                if LOOK_AHEAD or MOMENTUM or DECAY or total(delta) != 0:
                    top = abs(repeat(peak, move(memory, b, plane, delta, for_bias, EPS)))
                    rates, factor = with_delta_in_lr(for_weights, repeat(peak, delta))
                    for j in range(0, length, WIDTH):
                        w = move(memory, j, plane, factor * _cells(x, row, j), rates, EPS)
                        top = maximum(abs(w), top)
                    if TIES and any_lane(top > peak):
                        peak = fill(peak, 2 * largest(top))
                        bound = fill(z, tie_bound(layer, largest(peak), task.input_size))
                after_update(memory, totals, plane, k, k == n - 1)

            if not result.z.size:
                result.metrics[epoch, trial, UPDATES] += updates
            save_trial(memory, totals, plane, task.places, 0, result, epoch, trial)


def _length(x: Any) -> int:
    return PADDED or (x.shape[1] + WIDTH - 1) // WIDTH * WIDTH


def _widened(rates: Any) -> Any:
    return repeat(vector(), rates[0]), repeat(vector(), rates[1]), repeat(vector(), rates[2])


def _cells(x: Any, row: int, j: int) -> Any:
    """A row from column j on. Only its last vector needs a mask."""
    if j + WIDTH < _length(x):
        return load(vector(), x, (row, j))
    return load_part(vector(), x, (row, j))


def _dot(memory: Any, x: Any, row: int, soon: int, targets: Any) -> Any:
    """w·x, while the row that comes `soon` is fetched."""
    if PREFETCH:
        prefetch(targets, (soon, 0))
        prefetch(x, (soon, x.shape[1] - 1))
    net = vector()
    for j in range(0, _length(x), WIDTH):
        if PREFETCH:
            prefetch(x, (soon, j))
            if cells_a_line(x) < WIDTH:  # The vector spans two cache lines.
                prefetch(x, (soon, j + WIDTH // 2))
        net += load(net, memory, j) * _cells(x, row, j)
    return total(net)


def _look_ahead(
    memory: Any, layer: Any, x: Any, row: int, following: int, for_weights: Any, for_bias: Any
) -> Any:
    """(idle, pull), such that after this row's update the `following` row has net = idle + pull·δ.

    Neither needs δ, so the processor sums them while it is still working δ out.
    """
    idle, overlap = vector(), vector()
    for j in range(0, _length(x), WIDTH):
        next_cells = _cells(x, following, j)
        idle += _without_delta(memory, j, layer.plane, for_weights) * next_cells
        overlap += _cells(x, row, j) * next_cells
    idle_bias = _without_delta(memory, layer.b, layer.plane, for_bias)
    return total(idle) + idle_bias, total(for_weights[0] * overlap) + for_bias[0]


def _without_delta(memory: Any, at: int, plane: int, rates: Any) -> Any:
    """What the next update would make of these parameters if δ were 0."""
    lr, momentum, weight_decay = rates
    w = load(lr, memory, at)
    if not (MOMENTUM or DECAY):
        return w
    previous = load(lr, memory, at + CHANGE * plane)
    decay: Any = weight_decay if DECAY else None
    return update(w, previous, fill(w, 0), lr, momentum, decay, exact)[2]
