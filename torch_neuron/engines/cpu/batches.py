"""The loops for batches of any network: training, scoring, and the gradient of the whole loss.

Rows are taken a block at a time and lie side by side in the lanes, so that a layer's signals are a
matrix (units, rows). The forward and backward passes are then matrix products.
"""

from typing import Any

from torch_neuron.engines.cpu.access import cell, load, store
from torch_neuron.engines.cpu.layout import SUM
from torch_neuron.engines.cpu.metrics import BLOCK, finish_output, load_labels
from torch_neuron.engines.cpu.near_ties import resolve_row
from torch_neuron.engines.cpu.params import (
    after_update,
    bias_rates,
    load_plane,
    load_trial,
    move,
    rates_of,
    save_trial,
    subroutine,
    weight_rates,
)
from torch_neuron.engines.cpu.products import add_dots, add_product
from torch_neuron.engines.cpu.rows import copy_row, prefetch_row, prefetch_sparse_row, sparse_dot
from torch_neuron.engines.cpu.simd import fill, largest, maximum, total
from torch_neuron.engines.cpu.units import activate, hidden_delta, near_tie_bound, signal

# Set for each build.
vector: Any = None
register: Any = None
WIDTH = REGISTER_WIDTH = 8
SPARSE = False
TRANSPOSED = False  # The inputs are laid out like a hidden layer's y, which pays for many states.
GRADIENT = False  # Scoring also leaves the sum of δ·x in memory.


def train_batches(x: Any, task: Any, result: Any, memory: Any, totals: Any) -> None:
    """Train each trial through each epoch, with one update from the mean of each batch."""
    layers, n = task.layers, task.rows.shape[2]
    last, plane = layers[len(layers) - 1], layers[0].plane
    in_full = len(task.order) == 1
    for trial in range(len(task.order)):
        peak = load_trial(memory, task, trial, 0)
        for epoch in range(task.rows.shape[1]):
            order = task.rows[task.order[trial], epoch]
            for start in range(0, n, task.batch_size):
                end = min(start + task.batch_size, n)
                for at in range(start, end, BLOCK):
                    count = min(BLOCK, end - at)
                    load_labels(memory, last, task.targets, task.sample_weight, order[at:][:count])
                    forward(memory, layers, x, order[at:], count, peak, task.input_size)
                    finish_output(memory, last, count, result.metrics[epoch, trial], in_full)
                    backward(memory, layers, x, order[at:], count)
                rates = rates_of(register(), task, trial, epoch)
                peak = max(peak, apply_sums(memory, layers, rates, end - start))
                after_update(memory, totals, plane, start // task.batch_size, end == n)
            save_trial(memory, totals, plane, task.places, 0, result, epoch, trial)


def score_states(x: Any, task: Any, metrics: Any, memory: Any) -> None:
    """Add to `metrics` (states, 5) those of the task's rows under each of its parameter vectors."""
    layers, order = task.layers, task.rows[0, 0]
    last, peak = layers[len(layers) - 1], 0.0
    for at in range(0, len(order), BLOCK):
        count = min(BLOCK, len(order) - at)
        load_labels(memory, last, task.targets, task.sample_weight, order[at:][:count])
        if TRANSPOSED:
            for k in range(count):
                for j in range(x.shape[1]):
                    memory[layers[0].x + j * last.stride + k] = x[order[at + k], j]
        for state in range(len(task.params)):
            if at == 0 or len(task.params) > 1:
                peak = load_plane(memory, 0, task.places, task.params, state)
            forward(memory, layers, x, order[at:], count, peak, task.input_size)
            finish_output(memory, last, count, metrics[state], True)
            if GRADIENT:
                backward(memory, layers, x, order[at:], count)


@subroutine
def forward(
    memory: Any,
    layers: Any,
    x: Any,
    rows: Any,
    count: int,
    peak: float,
    input_size: float,
) -> None:
    """The hidden layers' y and the last layer's z, for the first `count` of `rows`."""
    for number in range(len(layers)):
        layer = layers[number]
        stride = layer.stride
        for unit in range(layer.outputs):
            offset = fill(vector(), cell(memory, layer.b + unit) - layer.threshold)
            for lane in range(0, count, WIDTH):
                store(memory, layer.z + unit * stride + lane, offset)
        if number == 0 and not TRANSPOSED:
            _add_first_sums(memory, layer, x, rows, count)
        else:
            w, shape = (layer.w, layer.unit_stride), (layer.outputs, layer.inputs, count)
            add_product(memory, (layer.z, stride), w, 1, (layer.x, stride), shape)

        for lane in range(0, count, WIDTH):
            if layer.eps > 0:
                bound = near_tie_bound(memory, layer, lane, peak, input_size)
                for k in range(lane, min(lane + WIDTH, count) if bound > 0 else 0):
                    resolve_row(memory, layer, x, rows[k], k, bound, 1.0)
            if number < len(layers) - 1:
                activate(memory, layer, lane)


def _add_first_sums(memory: Any, layer: Any, x: Any, rows: Any, count: int) -> None:
    """Add w·x to the first layer's z. Dense rows are copied into memory on the way."""
    last = len(rows) - 1
    if SPARSE:
        for k in range(count):
            prefetch_sparse_row(x, rows[min(k + 2, last)])
            for unit in range(layer.outputs):
                net = sparse_dot(x, rows[k], memory, layer.w + unit, layer.input_stride)
                memory[layer.z + unit * layer.stride + k] += net
    else:
        length = layer.unit_stride
        ahead = max(4, min(32, 1024 // length))
        for start in range(0, count, 4):
            for k in range(start, min(start + 4, count)):
                copy_row(memory, layer.x + k * length, x, cell(rows, k))
                prefetch_row(x, cell(rows, min(k + ahead, last)))
            z, inputs = (layer.z + start, layer.stride), (layer.x + start * length, length)
            add_dots(memory, z, inputs, (layer.w, length), (layer.outputs, 4, layer.inputs))


@subroutine
def backward(memory: Any, layers: Any, x: Any, rows: Any, count: int) -> None:
    """From the last layer's δ, find the others, and add each parameter's δ·x to its sum."""
    for number in range(len(layers) - 1, -1, -1):
        layer = layers[number]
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
            _hidden_deltas(memory, layers[number - 1], layer, count)
        elif SPARSE:
            _add_sparse_sums(memory, layer, x, rows, count)
        else:
            shape = layer.outputs, count, layer.inputs
            add_product(memory, weight_sums, deltas, 1, (layer.x, layer.unit_stride), shape)


def _hidden_deltas(memory: Any, layer: Any, above: Any, count: int) -> None:
    stride = layer.stride
    for unit in range(layer.outputs):
        for lane in range(0, count, WIDTH):
            store(memory, layer.delta + unit * stride + lane, vector())
    deltas, transposed_w = (layer.delta, stride), (above.w, 1)
    shape = layer.outputs, above.outputs, count
    add_product(memory, deltas, transposed_w, above.unit_stride, (above.delta, stride), shape)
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
        plane, eps, biases = layer.plane, layer.eps, layer.b
        for_weights, for_biases = weight_rates(rates, layer), bias_rates(rates, layer)
        for at in range(layer.w, biases + layer.outputs, REGISTER_WIDTH):
            delta_x = load(peak, memory, at + SUM * plane) * share
            store(memory, at + SUM * plane, register())
            w = move(memory, at, plane, delta_x, for_weights if at < biases else for_biases, eps)
            peak = maximum(abs(w), peak)
    return largest(peak)
