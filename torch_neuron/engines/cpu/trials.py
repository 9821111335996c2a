"""The loop for sweeps: any network, trained a row at a time, with one trial in each lane."""

from typing import Any

from torch_neuron.engines.contract import UPDATES
from torch_neuron.engines.cpu.access import cell, load, load_part, store
from torch_neuron.engines.cpu.near_ties import resolve_row
from torch_neuron.engines.cpu.params import (
    after_update,
    bias_rates,
    load_trial,
    move,
    save_trial,
    weight_rates,
    with_delta_in_lr,
)
from torch_neuron.engines.cpu.rows import load_four_rows
from torch_neuron.engines.cpu.simd import any_lane, fill, in_lane, maximum, transpose
from torch_neuron.engines.cpu.units import (
    activate,
    as_rule_reads,
    hidden_delta,
    near_tie_bounds,
    output_deltas,
)

# Set for each build.
vector: Any = None
four: Any = None  # It gives a vector of four lanes.
f: Any = None
slope: Any = None
rule_delta: Any = None
WIDTH = 8
PLAIN_NEURON = False  # One smooth neuron on shared rows that have targets and no weights.
UNIT_GAIN = False  # That neuron's gain is 1.
TIES = False
SHARED_ROWS = True  # The trials in a vector meet the same rows. If not, each lane reads its own.


def train_trials(x: Any, task: Any, result: Any, memory: Any, totals: Any) -> None:
    """Train up to WIDTH neighbouring trials at a time. Spare lanes repeat the last of them."""
    layers, trials = task.layers, len(task.order)
    last, plane = layers[len(layers) - 1], layers[0].plane
    start = 0
    while start < trials:
        count = 1
        while count < min(WIDTH, trials - start):
            if SHARED_ROWS and task.order[start + count] != task.order[start]:
                break
            count += 1
        totals[:] = 0  # The spare lanes of the last vector have left theirs.
        peak = 0.0
        for lane in range(WIDTH):
            peak = max(peak, load_trial(memory, task, start + min(lane, count - 1), lane))
        peaks = fill(vector(), peak)

        for epoch in range(task.rows.shape[1]):
            lr = load_part(vector(), task.rates, (0, start)) * task.lr_factor[epoch]
            momentum = load_part(lr, task.rates, (1, start))
            rates = lr, momentum, load_part(lr, task.rates, (2, start))
            orders = task.rows[:, epoch], task.order[start : start + count]
            if PLAIN_NEURON:
                worst = _train_neuron(x, task, orders, rates, memory, totals)
            else:
                worst, peaks = _train_epoch(x, task, orders, rates, memory, totals, peaks)

            store(memory, last.sample_weight, worst)
            for lane in range(count):
                if memory[last.sample_weight + lane] > 0:
                    result.metrics[epoch, start + lane, UPDATES] = 1
                save_trial(memory, totals, plane, task.places, lane, result, epoch, start + lane)
        start += count


def _train_epoch(
    x: Any, task: Any, orders: Any, rates: Any, memory: Any, totals: Any, peaks: Any
) -> Any:
    """Return each trial's largest |δ|, and `peaks` raised to its largest |w|."""
    layers, n = task.layers, task.rows.shape[2]
    first, last = layers[0], layers[len(layers) - 1]
    worst = vector()
    first_rates = weight_rates(rates, first), bias_rates(rates, first)
    following = _take_inputs(memory, first, x, orders, 0)
    for unit in range(first.outputs):
        store(memory, first.z + unit * WIDTH, _first_sum(memory, first, unit, x, following))

    for k in range(n):
        row = following
        following = _take_inputs(memory, first, x, orders, k + 1)
        for number in range(len(layers)):
            layer = layers[number]
            if number > 0:
                _sums(memory, layer)
            if TIES and layer.eps > 0:
                bounds = near_tie_bounds(memory, layer, 0, peaks, task.input_size)
                for lane in range(len(orders[1]) if any_lane(bounds > 0) else 0):
                    bound = in_lane(bounds, lane)
                    if bound > 0:
                        resolve_row(memory, layer, x, _row(orders, lane, k), lane, bound, 1.0)
            activate(memory, layer, 0)

        sample_weight = _take_labels(memory, last, task, orders, k)
        worst = maximum(output_deltas(memory, last, 0, sample_weight), worst)
        for number in range(len(layers) - 1, 0, -1):
            peaks = _update_later(memory, layers[number], layers[number - 1], rates, peaks)
        for unit in range(first.outputs):
            delta = load(peaks, memory, first.delta + unit * WIDTH)
            z, peaks = _update_unit(
                memory, first, unit, delta, x, (row, following), first_rates, peaks
            )
            store(memory, first.z + unit * WIDTH, z)
        after_update(memory, totals, first.plane, k, k == n - 1)
    return worst, peaks


def _train_neuron(x: Any, task: Any, orders: Any, rates: Any, memory: Any, totals: Any) -> Any:
    """`_train_epoch` for a plain neuron, whose signals can stay in registers. It has no ties."""
    layer, n = task.layers[0], task.rows.shape[2]
    gain, margin = 1.0 if UNIT_GAIN else layer.gain, layer.margin
    own_rates = weight_rates(rates, layer), bias_rates(rates, layer)
    worst = vector()
    following = _row(orders, 0, 0)
    z = _first_sum(memory, layer, 0, x, following)
    for k in range(n):
        row, following = following, _row(orders, 0, k + 1)
        t = fill(z, cell(task.targets, (row, 0)))
        y = f(0, gain * z)
        delta = rule_delta(0, as_rule_reads(t, layer), y, z, gain * slope(0, y), gain, margin)
        worst = maximum(abs(delta), worst)
        z, _ = _update_unit(memory, layer, 0, delta, x, (row, following), own_rates, vector())
        after_update(memory, totals, layer.plane, k, k == n - 1)
    return worst


def _row(orders: Any, lane: int, k: int) -> Any:
    """The kth row that the trial in this lane meets."""
    rows, order = orders
    return cell(rows, (cell(order, lane), min(k, rows.shape[1] - 1)))


def _take_inputs(memory: Any, layer: Any, x: Any, orders: Any, k: int) -> Any:
    """Where `_input` finds the kth row: its number, or else where the lanes' rows were copied."""
    if SHARED_ROWS:
        return _row(orders, 0, k)
    start = layer.x + k % 2 * (layer.inputs + 3) * WIDTH  # Two places take turns.
    last = len(orders[1]) - 1
    # Four lanes and four columns are copied at a time, which may run three columns past the end.
    for lane in range(0, last + 1, 4):
        rows = (
            _row(orders, lane, k),
            _row(orders, min(lane + 1, last), k),
            _row(orders, min(lane + 2, last), k),
            _row(orders, min(lane + 3, last), k),
        )
        for j in range(0, x.shape[1], 4):
            columns = transpose(load_four_rows(four(), x, rows, j))
            for i in range(4):
                store(memory, start + (j + i) * WIDTH + lane, columns[i])
    return start


def _input(memory: Any, x: Any, row: int, j: int) -> Any:
    if SHARED_ROWS:
        return fill(vector(), cell(x, (row, j)))
    return load(vector(), memory, row + j * WIDTH)


def _take_labels(memory: Any, layer: Any, task: Any, orders: Any, k: int) -> Any:
    """Bring the kth row's targets into memory, and return its sample weight."""
    targets, weights = task.targets, task.sample_weight
    if SHARED_ROWS:
        row = _row(orders, 0, k)
        for column in range(targets.shape[1]):
            store(memory, layer.t + column * WIDTH, fill(vector(), cell(targets, (row, column))))
        return fill(vector(), cell(weights, row) if len(weights) else 1)
    for lane in range(len(orders[1])):
        row = _row(orders, lane, k)
        for column in range(targets.shape[1]):
            memory[layer.t + column * WIDTH + lane] = cell(targets, (row, column))
        if len(weights):
            memory[layer.sample_weight + lane] = cell(weights, row)
    return load(vector(), memory, layer.sample_weight) if len(weights) else fill(vector(), 1)


def _first_sum(memory: Any, layer: Any, unit: int, x: Any, row: int) -> Any:
    """A first-layer unit's z for an epoch's first row, in the same order as in `_update_unit`."""
    net = load(vector(), memory, layer.b + unit * WIDTH) - layer.threshold
    for j in range(layer.inputs):
        w = load(net, memory, layer.w + unit * layer.unit_stride + j * WIDTH)
        net += w * _input(memory, x, row, j)
    return net


def _sums(memory: Any, layer: Any) -> None:
    """z = w·x + b − threshold, for a layer after the first."""
    inputs, x = layer.inputs, layer.x
    for unit in range(layer.outputs):
        net = load(vector(), memory, layer.b + unit * WIDTH) - layer.threshold
        w = layer.w + unit * layer.unit_stride
        for j in range(0, inputs * WIDTH, WIDTH):
            net += load(net, memory, w + j) * load(net, memory, x + j)
        store(memory, layer.z + unit * WIDTH, net)


def _update_later(memory: Any, layer: Any, below: Any, rates: Any, peaks: Any) -> Any:
    """Find the δ of the layer below with this layer's old weights, and update those."""
    plane, eps, outputs, stride = layer.plane, layer.eps, layer.outputs, layer.unit_stride
    for_weights, deltas = weight_rates(rates, layer), layer.delta
    for j in range(0, layer.inputs * WIDTH, WIDTH):
        y = load(peaks, memory, layer.x + j)
        from_above, at = vector(), layer.w + j
        for unit in range(outputs):
            delta = load(y, memory, deltas + unit * WIDTH)
            from_above += delta * load(y, memory, at + unit * stride)
            w = move(memory, at + unit * stride, plane, delta * y, for_weights, eps)
            peaks = maximum(abs(w), peaks) if TIES else peaks
        store(memory, below.delta + j, hidden_delta(below, y, from_above))
    for unit in range(0, outputs * WIDTH, WIDTH):
        delta = load(peaks, memory, deltas + unit)
        b = move(memory, layer.b + unit, plane, delta, bias_rates(rates, layer), eps)
        peaks = maximum(abs(b), peaks) if TIES else peaks
    return peaks


def _update_unit(
    memory: Any, layer: Any, unit: int, delta: Any, x: Any, rows: Any, rates: Any, peaks: Any
) -> Any:
    """Update a unit of the first layer. Return its z for the following row, and the new `peaks`."""
    row, following = rows
    for_weights, for_bias = rates
    plane, eps = layer.plane, layer.eps
    b = move(memory, layer.b + unit * WIDTH, plane, delta, for_bias, eps)
    peaks = maximum(abs(b), peaks) if TIES else peaks
    net, at = b - layer.threshold, layer.w + unit * layer.unit_stride
    for_weights, delta = with_delta_in_lr(for_weights, delta)
    for j in range(layer.inputs):
        delta_x = delta * _input(memory, x, row, j)
        w = move(memory, at + j * WIDTH, plane, delta_x, for_weights, eps)
        net += w * _input(memory, x, following, j)
        peaks = maximum(abs(w), peaks) if TIES else peaks
    return net, peaks
