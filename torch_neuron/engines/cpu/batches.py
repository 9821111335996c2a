"""The loops for batches of any network: training, scoring, and the gradient of the whole loss.

Rows are taken a block at a time and lie side by side in the lanes, so that a layer's signals are a
matrix (units, rows). The forward and backward passes are then matrix products.
"""

from typing import Any

from torch_neuron.engines.cpu.access import add_to, cell, load, prefetch, store
from torch_neuron.engines.cpu.layout import SUM
from torch_neuron.engines.cpu.metrics import finish_output, load_labels
from torch_neuron.engines.cpu.near_ties import resolve_row
from torch_neuron.engines.cpu.params import (
    after_update,
    bias_rates,
    is_time_to_flush,
    load_plane,
    load_trial,
    move,
    rates_of,
    save_trial,
    subroutine,
    weight_rates,
)
from torch_neuron.engines.cpu.products import (
    add_dots,
    add_product,
    add_transposed_product,
    copy_transposed,
)
from torch_neuron.engines.cpu.rows import (
    copy_row,
    four_from,
    load_four_rows,
    prefetch_sparse_row,
    sparse_dot,
)
from torch_neuron.engines.cpu.simd import (
    any_lane,
    fill,
    four_totals,
    in_lane,
    join,
    largest,
    maximum,
    repeat,
    split,
    total,
)
from torch_neuron.engines.cpu.team import meet
from torch_neuron.engines.cpu.units import activate, hidden_delta, near_tie_bounds, signal

# Set for each build.
vector: Any = None
register: Any = None
four: Any = None  # It gives a vector of four lanes.
WIDTH = REGISTER_WIDTH = 8
SPARSE = False


def train_batches(x: Any, task: Any, result: Any, memory: Any, totals: Any, member: Any) -> None:
    """Train each trial through each epoch, with one update from the mean of each batch.

    Every member of a `team` runs this. What cannot be shared out is done by the first.
    """
    layers, n, leads = task.layers, task.rows.shape[2], member.number == 0
    last, plane = layers[len(layers) - 1], layers[0].plane
    for trial in range(len(task.order)):
        if leads:
            memory[last.peak] = load_trial(memory, task, trial, 0)
        meet(member)
        peak = memory[last.peak]
        for epoch in range(task.rows.shape[1]):
            order, metrics = task.rows[task.order[trial], epoch], result.metrics[epoch, trial]
            rates = rates_of(register(), task, trial, epoch)
            for start in range(0, n, task.batch_size):
                end = min(start + task.batch_size, n)
                for at in range(start, end, last.block):
                    rows, count = order[at:], min(last.block, end - at)
                    forward(memory, member, x, rows, count, peak, task.input_size, True, True)
                    if leads:
                        load_labels(memory, last, task.targets, task.sample_weight, rows[:count])
                        finish_output(memory, last, count, metrics, task.in_full)
                    meet(member)
                    backward(memory, member, layers, x, rows, count)
                peak = max(peak, apply_sums(memory, member.layers, rates, end - start))

                updates = start // task.batch_size
                if len(totals) or is_time_to_flush(updates, end == n):
                    meet(member)
                    if leads:
                        after_update(memory, totals, plane, updates, end == n)
                    if leads and end == n:
                        save_trial(memory, totals, plane, task.places, 0, result, epoch, trial)
                    meet(member)


def score_states(
    x: Any, task: Any, metrics: Any, memory: Any, member: Any, with_gradient: bool
) -> None:
    """Add to `metrics` (states, 5) those of the task's rows under each of its parameter vectors.

    `with_gradient` also leaves the sum of δ·x in memory.
    """
    layers, order = task.layers, task.rows[0, 0]
    last, peak = layers[len(layers) - 1], 0.0
    for at in range(0, len(order), last.block):
        rows, count = order[at:], min(last.block, len(order) - at)
        load_labels(memory, last, task.targets, task.sample_weight, rows[:count])
        for state in range(len(task.params)):
            if at == 0 or len(task.params) > 1:
                peak = load_plane(memory, 0, task.places, task.params, state)
            are_new = state == 0
            forward(memory, member, x, rows, count, peak, task.input_size, are_new, with_gradient)
            finish_output(memory, last, count, metrics[state], True)
            if with_gradient:
                backward(memory, member, layers, x, rows, count)


@subroutine
def forward(
    memory: Any,
    member: Any,
    x: Any,
    rows: Any,
    count: int,
    peak: float,
    input_size: float,
    are_new: bool,
    for_backward: bool,
) -> None:
    """The hidden layers' y and the last layer's z, for the first `count` of `rows`.

    Rows that are not new were those of the last call too, so their copies are still in memory.
    """
    layers = member.layers
    for number in range(len(layers)):
        layer = layers[number]
        stride = layer.stride
        for unit in range(layer.outputs):
            offset = fill(vector(), cell(memory, layer.b + unit) - layer.threshold)
            for lane in range(0, count, WIDTH):
                store(memory, layer.z + unit * stride + lane, offset)
        if number == 0 and (are_new or not layer.by_column):
            _take_rows(memory, layer, x, rows, count, for_backward)
        if number > 0 or layer.by_column:
            w, shape = (layer.w, layer.unit_stride), (layer.outputs, layer.inputs, count)
            add_product(memory, (layer.z, stride), w, (layer.x, stride), shape)

        for lane in range(0, count, WIDTH):
            if layer.eps > 0:
                bounds = near_tie_bounds(memory, layer, lane, peak, input_size)
                for k in range(lane, min(lane + WIDTH, count) if any_lane(bounds > 0) else 0):
                    if in_lane(bounds, k - lane) > 0:
                        resolve_row(memory, layer, x, rows[k], k, in_lane(bounds, k - lane), 1.0)
            if number < len(layers) - 1:
                activate(memory, layer, lane)
        meet(member)


def _take_rows(memory: Any, layer: Any, x: Any, rows: Any, count: int, for_backward: bool) -> None:
    """Copy dense rows into memory. Add w·x to the first layer's z, unless it goes `by_column`."""
    last = len(rows) - 1
    if SPARSE:
        for k in range(count):
            prefetch_sparse_row(x, rows[min(k + 2, last)])
            for unit in range(layer.outputs):
                net = sparse_dot(x, rows[k], memory, layer.w + unit, layer.input_stride)
                memory[layer.z + unit * layer.stride + k] += net
    elif layer.outputs == 1 and not layer.by_column:
        _take_rows_for_one_unit(memory, layer, x, rows, count, for_backward)
    else:
        length = layer.unit_stride
        # While a group of rows is worked on, the next is on its way from main memory.
        group = 32 if length <= 64 else 16 if length <= 128 else 4
        start = 0
        while start < count:
            end = min(start + group, count)
            for k in range(start, end):
                row, soon = cell(rows, k), cell(rows, min(k + group, last))
                copy_row(memory, layer.rows + k * length, x, row, soon)
            inputs, size = (layer.rows + start * length, length), end - start
            if layer.by_column:
                copy_transposed(memory, (layer.x + start, layer.stride), inputs, size, layer.inputs)
            else:
                z, shape = (layer.z + start, layer.stride), (layer.outputs, size, layer.inputs)
                add_dots(memory, z, inputs, (layer.w, length), shape)
            start = end


def _take_rows_for_one_unit(
    memory: Any, layer: Any, x: Any, rows: Any, count: int, for_backward: bool
) -> None:
    """A lone unit reads each row once, so only the backward pass needs copies of them."""
    w, copies, length = layer.w, layer.rows, layer.unit_stride
    ahead = max(4, min(32, 2048 // length))
    for k in range(0, count, 4):
        now, soon = four_from(rows, k), four_from(rows, k + ahead)
        sums = join(register(), register(), register(), register())
        for j in range(0, x.shape[1], REGISTER_WIDTH):
            for i in range(4):
                prefetch(x, (soon[i], j))
            values = load_four_rows(register(), x, now, j)
            sums += values * repeat(sums, load(register(), memory, w + j))
            if for_backward:
                each_row = split(values)
                for i in range(4):
                    store(memory, copies + (k + i) * length + j, each_row[i])
        add_to(memory, layer.z + k, four_totals(sums))


@subroutine
def backward(memory: Any, member: Any, layers: Any, x: Any, rows: Any, count: int) -> None:
    """From the last layer's δ, find the others, and add each parameter's δ·x to its sum."""
    for number in range(len(layers) - 1, -1, -1):
        layer = member.layers[number]
        stride, sums = layer.stride, SUM * layer.plane
        deltas, weight_sums = (layer.delta, stride), (sums + layer.w, layer.unit_stride)
        for unit in range(layer.outputs):
            delta = vector()
            for lane in range(0, count, WIDTH):
                delta += signal(memory, layer, layer.delta + lane, unit)
            memory[sums + layer.b + unit] += total(delta)

        if number > 0:
            shape = layer.outputs, layer.inputs, count
            add_dots(memory, weight_sums, (layer.x, stride), deltas, shape)
            _hidden_deltas(memory, member.layers[number - 1], layers[number], count)
            meet(member)
        elif SPARSE:
            _add_sparse_sums(memory, layer, x, rows, count)
        else:
            shape = layer.outputs, count, layer.inputs
            add_product(memory, weight_sums, deltas, (layer.rows, layer.unit_stride), shape)


def _hidden_deltas(memory: Any, layer: Any, above: Any, count: int) -> None:
    stride = layer.stride
    for unit in range(layer.outputs):
        for lane in range(0, count, WIDTH):
            store(memory, layer.delta + unit * stride + lane, vector())
    deltas, w = (layer.delta, stride), (above.w + layer.first_unit, above.unit_stride)
    shape = layer.outputs, above.outputs, count
    add_transposed_product(memory, deltas, w, (above.delta, stride), shape)
    for unit in range(layer.outputs):
        for lane in range(0, count, WIDTH):
            y = signal(memory, layer, layer.y + lane, unit)
            from_above = signal(memory, layer, layer.delta + lane, unit)
            store(memory, layer.delta + unit * stride + lane, hidden_delta(layer, y, from_above))


def _add_sparse_sums(memory: Any, layer: Any, x: Any, rows: Any, count: int) -> None:
    values, columns, starts = x
    step = layer.input_stride
    for k in range(count):
        for unit in range(layer.outputs):
            delta = memory[layer.delta + unit * layer.stride + k]
            sums = memory[SUM * layer.plane + layer.w + unit :]
            for entry in range(starts[rows[k]], starts[rows[k] + 1]):
                sums[step * cell(columns, entry)] += delta * cell(values, entry)


def apply_sums(memory: Any, layers: Any, rates: Any, rows: int) -> Any:
    """Update every parameter by the mean of its δ·x, and return the largest new |w|."""
    peak = register()
    share = 1 / fill(peak, rows)
    for layer in layers:
        plane, eps = layer.plane, layer.eps
        count = max(layer.outputs * layer.unit_stride, layer.inputs * layer.input_stride)
        for_weights = weight_rates(rates, layer)
        for at in range(layer.w, layer.w + count if layer.outputs else 0, REGISTER_WIDTH):
            peak = maximum(abs(_apply_sum(memory, at, plane, share, for_weights, eps)), peak)
        # The biases go four at a time, because that is how a team shares out the units.
        lr, momentum, decay = bias_rates(rates, layer)
        for_biases = repeat(four(), lr), repeat(four(), momentum), repeat(four(), decay)
        for at in range(layer.b, layer.b + layer.outputs, 4):
            b = _apply_sum(memory, at, plane, repeat(four(), share), for_biases, eps)
            peak = maximum(abs(repeat(peak, b)), peak)
    return largest(peak)


def _apply_sum(memory: Any, at: int, plane: int, share: Any, rates: Any, eps: float) -> Any:
    delta_x = load(share, memory, at + SUM * plane) * share
    store(memory, at + SUM * plane, fill(share, 0))
    return move(memory, at, plane, delta_x, rates, eps)
