"""The loop that trains any network on one dense row at a time, with its units in the lanes.

A layer keeps each unit's weights side by side, and sums four units at a time. The first layer of a
deep network is usually `transposed` instead, with each input's weights side by side. It then needs
no sum across lanes, and finds the next row's z while its new weights are still in registers.
"""

from typing import Any

from torch_neuron.engines.contract import UPDATES
from torch_neuron.engines.cpu.access import cell, load, load_part, prefetch, store
from torch_neuron.engines.cpu.elementary import exp_of_negative
from torch_neuron.engines.cpu.near_ties import may_be_tie, resolve_row, tie_bound
from torch_neuron.engines.cpu.params import (
    after_update,
    bias_rates,
    load_trial,
    move,
    rates_of,
    save_trial,
    weight_rates,
)
from torch_neuron.engines.cpu.products import four_rows
from torch_neuron.engines.cpu.rows import copy_row, prefetch_row
from torch_neuron.engines.cpu.simd import (
    any_lane,
    fill,
    four_totals,
    join,
    lane_numbers,
    largest,
    maximum,
    repeat,
    total,
    where,
)
from torch_neuron.engines.cpu.units import delta_by_rule, hidden_delta

# Set for each build. Here a vector is one register.
vector: Any = None
f: Any = None
WIDTH = 8
MOMENTUM = DECAY = TIES = False


def train_online(x: Any, task: Any, result: Any, memory: Any, totals: Any) -> None:
    """Train each trial through each epoch, with one update for each row."""
    layers, n = task.layers, task.rows.shape[2]
    first, last = layers[0], layers[len(layers) - 1]
    transposed = first.unit_stride == 1
    ahead = max(2, min(16, 512 // x.shape[1]))
    for trial in range(len(task.order)):
        peak = fill(vector(), load_trial(memory, task, trial, 0))
        for epoch in range(task.rows.shape[1]):
            order = task.rows[task.order[trial], epoch]
            rates = rates_of(vector(), task, trial, epoch)
            worst = vector()
            if transposed:
                _transposed_sums(memory, first, x, order[0])
            for k in range(n):
                row, soon = cell(order, k), cell(order, min(k + ahead, n - 1))
                prefetch(task.targets, (soon, 0))
                if transposed:
                    prefetch_row(x, soon)
                else:
                    copy_row(memory, first.x, x, row, soon)

                for number in range(len(layers)):
                    layer = layers[number]
                    if number > 0 or not transposed:
                        _sums(memory, layer)
                    if TIES and layer.eps > 0:
                        _resolve_ties(memory, layer, x, row, peak, task.input_size)
                    _activate(memory, layer)
                for unit in range(result.z.shape[1]):
                    result.z[epoch, unit, k] = cell(memory, last.z + unit)

                worst = maximum(_output_deltas(memory, last, task, row), worst)
                for number in range(len(layers) - 1, 0, -1):
                    _hidden_deltas(memory, layers[number - 1], layers[number])

                if transposed:
                    following = cell(order, min(k + 1, n - 1))
                    peak = _update_transposed(memory, first, x, row, following, rates, peak)
                for number in range(1 if transposed else 0, len(layers)):
                    peak = _update(memory, layers[number], rates, peak)
                after_update(memory, totals, first.plane, k, k == n - 1)

            if not result.z.size and largest(worst) > 0:
                result.metrics[epoch, trial, UPDATES] = 1
            save_trial(memory, totals, first.plane, task.places, 0, result, epoch, trial)


def _is_unit(layer: Any, start: int) -> Any:
    """The lanes of the vector from unit `start` that hold a unit. The others are kept at 0."""
    return lane_numbers(vector()) < layer.outputs - start


def _sums(memory: Any, layer: Any) -> None:
    """z = w·x + b − threshold."""
    stride = layer.unit_stride if layer.outputs > 1 else 0  # A lone unit has no spare rows.
    for start in range(0, layer.outputs, WIDTH):
        net = vector()
        for unit in range(start, min(start + WIDTH, layer.outputs), 4):
            sums = join(vector(), vector(), vector(), vector())
            for j in range(0, layer.inputs, WIDTH):
                weights = four_rows(net, memory, layer.w + unit * stride + j, stride)
                sums += weights * repeat(sums, load(net, memory, layer.x + j))
            net = where(lane_numbers(net) >= unit - start, repeat(net, four_totals(sums)), net)
        offset = load(net, memory, layer.b + start) - layer.threshold
        store(memory, layer.z + start, net + offset)


def _transposed_sums(memory: Any, layer: Any, x: Any, row: int) -> None:
    """The z of an epoch's first row, summed in the same order as in `_update_transposed`."""
    for start in range(0, layer.outputs, WIDTH):
        net, other_net = load(vector(), memory, layer.b + start) - layer.threshold, vector()
        for j in range(layer.inputs):
            w = load(net, memory, layer.w + j * layer.input_stride + start)
            net, other_net = other_net, net + w * cell(x, (row, j))
        store(memory, layer.z + start, net + other_net)


def _largest_z(memory: Any, layer: Any) -> Any:
    top = fill(vector(), cell(memory, layer.z))
    for start in range(0, layer.outputs, WIDTH):
        top = where(_is_unit(layer, start), maximum(load(top, memory, layer.z + start), top), top)
    return largest(top)


def _resolve_ties(memory: Any, layer: Any, x: Any, row: int, peak: Any, input_size: float) -> None:
    size = fill(peak, input_size)
    if not layer.first:
        sizes = vector()
        for j in range(0, layer.inputs, WIDTH):
            sizes += abs(load(sizes, memory, layer.x + j))
        size = fill(peak, total(sizes))
    bound = tie_bound(layer, fill(peak, largest(peak)), size)

    near = bound < 0
    top = fill(peak, _largest_z(memory, layer) if layer.joint else 0)
    for start in range(0, layer.outputs, WIDTH):
        z = load(peak, memory, layer.z + start)
        if layer.joint:
            near = near | ((z < top) & (top - z < 2 * bound) & _is_unit(layer, start))
        else:
            near = near | may_be_tie(z, layer.margin, bound)
    if any_lane(near):
        resolve_row(memory, layer, x, row, 0, largest(bound), 1.0)


def _activate(memory: Any, layer: Any) -> None:
    """y = f(gain·z)."""
    if not layer.joint:
        for start in range(0, layer.outputs, WIDTH):
            y = f(layer.f, layer.gain * load(vector(), memory, layer.z + start))
            store(memory, layer.y + start, where(_is_unit(layer, start), y, 0.0))
        return

    top = _largest_z(memory, layer)
    scores = vector()
    for start in range(0, layer.outputs, WIDTH):
        below_top = load(scores, memory, layer.z + start) - top
        if layer.hard:  # Argmax: of the units at the top, the first gets the highest rank.
            rank = layer.outputs - start - lane_numbers(scores)
            score = where(_is_unit(layer, start) & (below_top == 0), rank, 0.0)
            scores = maximum(score, scores)
        else:
            score = where(_is_unit(layer, start), exp_of_negative(layer.gain * below_top), 0.0)
            scores += score
        store(memory, layer.y + start, score)
    for start in range(0, layer.outputs, WIDTH):
        score = load(scores, memory, layer.y + start)
        if layer.hard:
            y = where(score == largest(scores), fill(score, 1), 0.0)
        else:
            y = score / total(scores)
        store(memory, layer.y + start, y)


def _output_deltas(memory: Any, layer: Any, task: Any, row: int) -> Any:
    """Store the last layer's δ times the row's weight, and return the sizes of the largest."""
    worst = vector()
    for start in range(0, layer.outputs, WIDTH):
        z = load(worst, memory, layer.z + start)
        t = y = load(worst, memory, layer.y + start)
        if layer.classes:
            is_class = lane_numbers(z) + start == cell(task.targets, (row, 0))
            t = where(is_class, fill(z, 1), layer.off)
        elif layer.supervised:
            t = load_part(z, task.targets, (row, start))
        delta = where(_is_unit(layer, start), delta_by_rule(layer, t, y, z), 0.0)
        if len(task.sample_weight):
            delta *= cell(task.sample_weight, row)
        store(memory, layer.delta + start, delta)
        worst = maximum(abs(delta), worst)
    return worst


def _hidden_deltas(memory: Any, layer: Any, above: Any) -> None:
    for start in range(0, layer.outputs, WIDTH):
        from_above = vector()
        for unit in range(above.outputs):
            w = load(from_above, memory, above.w + unit * above.unit_stride + start)
            from_above += cell(memory, above.delta + unit) * w
        y = load(from_above, memory, layer.y + start)
        store(memory, layer.delta + start, hidden_delta(layer, y, from_above))


def _update(memory: Any, layer: Any, rates: Any, peak: Any) -> Any:
    """Update a layer, and return `peak` raised to its new |w|."""
    plane, eps, inputs, x = layer.plane, layer.eps, layer.inputs, layer.x
    for_weights = weight_rates(rates, layer)
    for unit in range(layer.outputs):
        delta = cell(memory, layer.delta + unit)
        if delta == 0 and TIES and not (MOMENTUM or DECAY):
            continue
        row = layer.w + unit * layer.unit_stride
        for j in range(0, inputs, WIDTH):
            w = move(memory, row + j, plane, delta * load(peak, memory, x + j), for_weights, eps)
            peak = maximum(abs(w), peak) if TIES else peak
    for start in range(0, layer.outputs, WIDTH):
        deltas = load(peak, memory, layer.delta + start)
        b = move(memory, layer.b + start, plane, deltas, bias_rates(rates, layer), eps)
        peak = maximum(abs(b), peak) if TIES else peak
    return peak


def _update_transposed(
    memory: Any, layer: Any, x: Any, row: int, following: int, rates: Any, peak: Any
) -> Any:
    """Like `_update`, and leave in memory the z of the `following` row under the new weights."""
    start = 0
    # Where there are units enough, four vectors share each x and lie together in memory.
    while start + 4 * WIDTH <= layer.outputs:
        wide = join(peak, peak, peak, peak)
        top = _update_units(memory, layer, start, x, (row, following), rates, wide)
        peak = fill(peak, largest(top)) if TIES else peak
        start += 4 * WIDTH
    while start < layer.outputs:
        peak = _update_units(memory, layer, start, x, (row, following), rates, peak)
        start += WIDTH
    return peak


def _update_units(
    memory: Any, layer: Any, start: int, x: Any, rows: Any, rates: Any, peak: Any
) -> Any:
    """`_update_transposed` for as many units from `start` as `peak` has lanes."""
    plane, eps, step = layer.plane, layer.eps, layer.input_stride
    rates = repeat(peak, rates[0]), repeat(peak, rates[1]), repeat(peak, rates[2])
    for_weights = weight_rates(rates, layer)
    delta = load(peak, memory, layer.delta + start)
    b = move(memory, layer.b + start, plane, delta, bias_rates(rates, layer), eps)
    # Two sums take turns, so that neither waits for the other.
    net, other_net = b - layer.threshold, fill(b, 0)
    top = maximum(abs(b), peak)
    at = layer.w + start
    for j in range(layer.inputs):
        w = move(memory, at + j * step, plane, delta * cell(x, (rows[0], j)), for_weights, eps)
        net, other_net = other_net, net + w * cell(x, (rows[1], j))
        top = maximum(abs(w), top)
    store(memory, layer.z + start, net + other_net)
    return top if TIES else peak
