"""The last layer's y, δ and metrics for a block of rows, with the rows in the lanes."""

from typing import Any

from torch_neuron.engines.contract import DELTA, ERROR, LOSS, MISTAKES, UPDATES
from torch_neuron.engines.cpu.access import cell, load, load_part, store
from torch_neuron.engines.cpu.elementary import log
from torch_neuron.engines.cpu.params import subroutine
from torch_neuron.engines.cpu.simd import fill, lane_numbers, largest, maximum, total, where
from torch_neuron.engines.cpu.units import (
    activate,
    as_rule_reads,
    largest_signal,
    output_deltas,
    signal,
    target_of,
)

# Set for each build.
vector: Any = None
rule_loss: Any = None
WIDTH = 8


@subroutine
def load_labels(memory: Any, layer: Any, targets: Any, sample_weight: Any, rows: Any) -> None:
    """Bring the targets and sample weights of these rows into memory. Spare lanes weigh 0."""
    for column in range(targets.shape[1]):
        start = layer.t + column * layer.stride
        labels = memory[start:]
        for k in range(len(rows)):
            labels[k] = cell(targets, (rows[k], column))
    for lane in range(0, len(rows), WIDTH):
        is_row = lane_numbers(vector()) < len(rows) - lane
        store(memory, layer.sample_weight + lane, where(is_row, fill(vector(), 1), 0.0))
    if len(sample_weight):
        weights = memory[layer.sample_weight :]
        for k in range(len(rows)):
            weights[k] = cell(sample_weight, rows[k])


@subroutine
def finish_output(memory: Any, layer: Any, count: int, metrics: Any, in_full: bool) -> None:
    """From the z of `count` rows, store y and δ, and add to `metrics`: all, or only the updates."""
    loss = error = worst = mistakes = updates = vector()
    for lane in range(0, count, WIDTH):
        weight = load(vector(), memory, layer.sample_weight + lane)
        counts = weight > 0
        activate(memory, layer, lane)
        row_delta = output_deltas(memory, layer, lane, weight)
        worst = maximum(row_delta, worst)
        updates = where(row_delta > 0, updates + 1, updates)
        if in_full:
            row_loss, row_error, wrong = _score(memory, layer, lane)
            loss += where(counts, weight * row_loss, 0.0)
            error = maximum(where(counts, row_error, 0.0), error)
            mistakes += where(counts, wrong, 0.0)
    metrics[LOSS] += total(loss)
    metrics[ERROR] = max(metrics[ERROR], largest(error))
    metrics[DELTA] = max(metrics[DELTA], largest(worst))
    metrics[MISTAKES] += total(mistakes)
    metrics[UPDATES] += total(updates)


def _score(memory: Any, layer: Any, lane: int) -> Any:
    """Each row's loss, its worst |t − y|, and 1 if it is wrong."""
    top = log_share = vector()
    if layer.joint and not layer.hard:  # This shift turns gain·z into log y, with all its digits.
        top = largest_signal(memory, layer, layer.z + lane)
        log_share = log(1 / largest_signal(memory, layer, layer.y + lane)) / layer.gain

    loss = error = wrong = vector()
    highest_z = signal(memory, layer, layer.z + lane, 0)
    target_of_highest = target_of(memory, layer, lane, 0)
    for unit in range(layer.outputs):
        z = signal(memory, layer, layer.z + lane, unit)
        y = signal(memory, layer, layer.y + lane, unit)
        t = target_of(memory, layer, lane, unit)
        shifted = z - top - log_share
        loss += rule_loss(layer.loss, as_rule_reads(t, layer), y, shifted, layer.gain, layer.margin)
        error = maximum(abs(t - y), error)
        wrong = where((y > layer.cutoff) ^ (t > layer.cutoff), 1.0, wrong)
        target_of_highest = where(z > highest_z, t, target_of_highest)
        highest_z = maximum(z, highest_z)
    if layer.classes:
        wrong = where(target_of_highest < 1, fill(wrong, 1), 0.0)
    return loss, error, wrong


def score_record(
    z: Any, rows: Any, layers: Any, targets: Any, sample_weight: Any, metrics: Any, memory: Any
) -> None:
    """Add to `metrics` (epochs, 5) those of z (epochs, out, n), met on `rows` (epochs, n)."""
    layer = layers[len(layers) - 1]
    for epoch in range(len(rows)):
        for start in range(0, rows.shape[1], layer.block):
            block = rows[epoch, start : start + layer.block]
            for unit in range(layer.outputs):
                for lane in range(0, len(block), WIDTH):
                    part = load_part(vector(), z, (epoch, unit, start + lane))
                    store(memory, layer.z + unit * layer.stride + lane, part)
            load_labels(memory, layer, targets, sample_weight, block)
            finish_output(memory, layer, len(block), metrics[epoch], True)
