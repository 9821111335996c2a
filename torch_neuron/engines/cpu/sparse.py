"""The loop for one layer on sparse rows. An update costs the row's entries, not all the columns.

Decay, momentum and averaging touch every weight at every step, so they are applied lazily:

- Without momentum, the true weights are `scale` times those in memory, so decay changes only
  `scale`. Their running total is totals + `scales`·w, where `scales` is the sum of the scales.
- With momentum, an idle weight follows a linear recurrence. A table of that recurrence's powers
  brings the weight up to date when its column is next met.
"""

from typing import Any

from torch_neuron.engines.contract import UPDATES
from torch_neuron.engines.cpu.access import cell, load, prefetch, store
from torch_neuron.engines.cpu.layout import CHANGE, INITIAL
from torch_neuron.engines.cpu.near_ties import resolve_row
from torch_neuron.engines.cpu.params import (
    bias_rates,
    load_plane,
    load_trial,
    move,
    rates_of,
    save_trial,
    weight_rates,
)
from torch_neuron.engines.cpu.rows import prefetch_sparse_row, sparse_dot
from torch_neuron.engines.cpu.simd import fill, total
from torch_neuron.engines.cpu.units import activate, near_tie_bounds, output_deltas
from torch_neuron.engines.reference import exact, update
from torch_neuron.ties import without_residue

# Set for each build. Here a vector has one lane.
vector: Any = None
MOMENTUM = TIES = False
ONE_OUTPUT = True


def train_sparse(x: Any, task: Any, result: Any, memory: Any, totals: Any, lazy: Any) -> None:
    """`lazy` is room for the table of powers, each column's last step, and a batch's δ."""
    layer, (powers, last_step, _) = task.layers[0], lazy
    for trial in range(len(task.order)):
        peak = load_trial(memory, task, trial, 0)
        for epoch in range(task.rows.shape[1]):
            rates = rates_of(vector(), task, trial, epoch)
            if MOMENTUM:
                _tabulate(powers, weight_rates(rates, layer))
                last_step[:] = 0
            peak = _train_epoch(x, task, result, memory, totals, lazy, rates, peak, trial, epoch)
            save_trial(memory, totals, layer.plane, task.places, 0, result, epoch, trial)
            # The next epoch goes on from the stored numbers, as a resumed run would.
            if memory.itemsize > result.params.itemsize:
                load_plane(memory, 0, task.places, result.params[epoch], trial)
                load_plane(memory, CHANGE * layer.plane, task.places, result.change[epoch], trial)


def _train_epoch(
    x: Any,
    task: Any,
    result: Any,
    memory: Any,
    totals: Any,
    lazy: Any,
    rates: Any,
    peak: float,
    trial: int,
    epoch: int,
) -> float:
    layer, deltas = task.layers[0], lazy[2]
    order = task.rows[task.order[trial], epoch]
    n, outputs = len(order), _outputs(layer)
    lr = total(rates[0]) * layer.learns_weight
    kept_by_decay = 1.0 if MOMENTUM else 1.0 - 1.0 * lr * total(rates[2])
    step, scale, scales = 0, 1.0, 0.0
    for start in range(0, n, task.batch_size):
        size = min(task.batch_size, n - start)
        for k in range(start, start + size):
            row, soon = cell(order, k), cell(order, min(k + 2, n - 1))
            prefetch(x[2], cell(order, min(k + 4, n - 1)))
            prefetch(task.targets, (soon, 0))
            prefetch_sparse_row(x, soon)
            if MOMENTUM:
                peak = max(peak, _catch_up_row(memory, totals, layer, lazy, x, row, step))
            worst = _forward(memory, layer, x, row, task, scale, peak)
            if not result.z.size and worst > 0:
                result.metrics[epoch, trial, UPDATES] = 1
            for unit in range(outputs):
                deltas[k - start, unit] = cell(memory, layer.delta + unit) / size
                if result.z.size:
                    result.z[epoch, unit, k] = cell(memory, layer.z + unit)

        step += 1
        scale *= kept_by_decay
        if not 1e-4 < abs(scale) <= 1:
            _rescale(memory, totals, layer, scale, scales)
            peak *= max(1.0, abs(scale))
            scale, scales = 1.0, 0.0
        for unit in range(outputs):
            mean_delta = vector()
            for k in range(size):
                if deltas[k, unit] != 0:
                    row = cell(order, start + k)
                    if MOMENTUM:
                        peak = max(peak, _catch_up_row(memory, totals, layer, lazy, x, row, step))
                    rate = fill(mean_delta, lr * deltas[k, unit] / scale)
                    peak = max(
                        peak, _pull(memory, totals, layer, x, row, unit, rate, scale, scales)
                    )
                    mean_delta += deltas[k, unit]
            for_bias = bias_rates(rates, layer)
            b = total(move(memory, layer.b + unit, layer.plane, mean_delta, for_bias, layer.eps))
            peak = max(peak, abs(b))
            if len(totals):
                totals[layer.b + unit] += b
        scales += scale

    if MOMENTUM:
        for column in range(layer.inputs):
            peak = max(peak, _catch_up(memory, totals, layer, lazy, column, step))
    else:
        _rescale(memory, totals, layer, scale, scales)
    return peak


def _outputs(layer: Any) -> Any:
    return 1 if ONE_OUTPUT else layer.outputs


def _forward(
    memory: Any, layer: Any, x: Any, row: int, task: Any, scale: float, peak: float
) -> Any:
    """Leave a row's z, y and δ in memory, and return its largest |δ|."""
    for unit in range(_outputs(layer)):
        net = scale * sparse_dot(x, row, memory, unit, _outputs(layer)) + memory[layer.b + unit]
        store(memory, layer.z + unit, fill(vector(), net) - layer.threshold)
    if TIES:
        bound = total(near_tie_bounds(memory, layer, 0, peak, task.input_size))
        if bound > 0:
            resolve_row(memory, layer, x, row, 0, bound, scale)
    activate(memory, layer, 0)
    for column in range(task.targets.shape[1]):
        memory[layer.t + column] = cell(task.targets, (row, column))
    weight = cell(task.sample_weight, row) if len(task.sample_weight) else 1
    return total(output_deltas(memory, layer, 0, fill(vector(), weight)))


def _pull(
    memory: Any,
    totals: Any,
    layer: Any,
    x: Any,
    row: int,
    unit: int,
    rate: Any,
    scale: float,
    scales: float,
) -> Any:
    """Add a row's dw = rate·x to one unit's weights. Return the largest true |w| among them."""
    values, columns, starts = x
    plane, eps, outputs = layer.plane, layer.eps, _outputs(layer)
    unscale, peak = fill(rate, 1 / scale), total(vector())
    for entry in range(cell(starts, row), cell(starts, row + 1)):
        at = cell(columns, entry) * outputs + unit
        dw = rate * cell(values, entry)
        old = load(rate, memory, at)
        w = old + dw
        if TIES:
            w = without_residue(w, dw, unscale * abs(load(w, memory, at + INITIAL * plane)), eps)
            peak = max(peak, abs(total(w)))
        store(memory, at, w)
        if MOMENTUM:
            store(memory, at + CHANGE * plane, load(w, memory, at + CHANGE * plane) + dw)
        if len(totals):
            totals[at] += total(dw) if MOMENTUM else -scales * total(dw)
    return peak * abs(scale)


def _rescale(memory: Any, totals: Any, layer: Any, scale: float, scales: float) -> None:
    """Make the weights and totals in memory the true ones."""
    count = layer.inputs * layer.outputs
    for at in range(count if len(totals) else 0):
        totals[at] += scales * memory[at]
    for at in range(count if scale != 1 else 0):
        memory[at] *= scale


def _tabulate(powers: Any, rates: Any) -> None:
    """powers[k, i] is (w, change, total) after k idle steps from w = 1 (i = 0) or change = 1."""
    lr, momentum, weight_decay = 1.0 * total(rates[0]), total(rates[1]), total(rates[2])
    for i in range(2):
        w: Any = 1.0 - i
        change: Any = 1.0 * i
        summed = 0.0
        for k in range(len(powers)):
            powers[k, i, 0], powers[k, i, 1], powers[k, i, 2] = w, change, summed
            _, change, w = update(w, change, 0 * w, lr, momentum, weight_decay, exact)
            change = change if abs(change) > 1e-290 else 0.0
            summed += w


def _catch_up_row(
    memory: Any, totals: Any, layer: Any, lazy: Any, x: Any, row: int, step: int
) -> float:
    _, columns, starts = x
    peak = 0.0
    for entry in range(cell(starts, row), cell(starts, row + 1)):
        peak = max(peak, _catch_up(memory, totals, layer, lazy, cell(columns, entry), step))
    return peak


def _catch_up(memory: Any, totals: Any, layer: Any, lazy: Any, column: int, step: int) -> float:
    """Bring a column's weights to `step`, and return the largest of their sizes."""
    powers, last_step, _ = lazy
    idle, peak = step - cell(last_step, column), 0.0
    if idle == 0:
        return peak
    last_step[column] = step
    after = powers[idle]
    for at in range(column * _outputs(layer), (column + 1) * _outputs(layer)):
        w, change = cell(memory, at), cell(memory, at + CHANGE * layer.plane)
        memory[at] = after[0, 0] * w + after[1, 0] * change
        memory[at + CHANGE * layer.plane] = after[0, 1] * w + after[1, 1] * change
        if len(totals):
            totals[at] += after[0, 2] * w + after[1, 2] * change
        peak = max(peak, abs(memory[at]))
    return peak
