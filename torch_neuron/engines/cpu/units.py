"""A layer's y and δ, one unit at a time, for loops whose lanes hold rows or trials.

`lane` says where the vector starts among a unit's signals.
"""

from typing import Any

from torch_neuron.engines.cpu.access import load, store
from torch_neuron.engines.cpu.elementary import exp_of_negative
from torch_neuron.engines.cpu.near_ties import may_be_tie, tie_bound
from torch_neuron.engines.cpu.simd import fill, maximum, where

# Set for each build. The last three take the number of a formula, and then its arguments.
vector: Any = None  # It gives a vector of WIDTH zeros.
f: Any = None
slope: Any = None
rule_delta: Any = None


def signal(memory: Any, layer: Any, start: int, unit: int) -> Any:
    return load(vector(), memory, start + unit * layer.stride)


def largest_signal(memory: Any, layer: Any, start: int) -> Any:
    top = signal(memory, layer, start, 0)
    for unit in range(1, layer.outputs):
        top = maximum(signal(memory, layer, start, unit), top)
    return top


def near_tie_bounds(memory: Any, layer: Any, lane: int, peak: Any, input_size: float) -> Any:
    """The bound for `resolve_row` in each lane that may hold a tie, and 0 in the others."""
    size = fill(vector(), input_size)
    if not layer.first:
        size = vector()
        for j in range(layer.inputs):
            size += abs(signal(memory, layer, layer.x + lane, j))
    bound = tie_bound(layer, peak, size)

    near = bound < 0
    if layer.joint:
        top = largest_signal(memory, layer, layer.z + lane)
        for unit in range(layer.outputs):
            gap = top - signal(memory, layer, layer.z + lane, unit)
            near = near | ((gap > 0) & (gap < 2 * bound))
    else:
        for unit in range(layer.outputs):
            z = signal(memory, layer, layer.z + lane, unit)
            near = near | may_be_tie(z, layer.margin, bound)
    return where(near, bound, 0.0)


def activate(memory: Any, layer: Any, lane: int) -> None:
    """y = f(gain·z)."""
    z, y, stride, gain = layer.z + lane, layer.y + lane, layer.stride, layer.gain
    if not layer.joint:
        kind = layer.f
        for unit in range(layer.outputs):
            at = unit * stride
            store(memory, y + at, f(kind, gain * load(vector(), memory, z + at)))
        return

    top = largest_signal(memory, layer, z)
    total = vector()
    for unit in range(layer.outputs):
        at = unit * stride
        below_top = load(top, memory, z + at) - top
        if layer.hard:  # Argmax: the first unit at the top wins.
            score = where(below_top == 0, 1 - total, 0.0)
        else:
            score = exp_of_negative(gain * below_top)
        store(memory, y + at, score)
        total += score
    share = 1 / total
    for unit in range(layer.outputs):
        at = unit * stride
        store(memory, y + at, load(top, memory, y + at) * share)


def target_of(memory: Any, layer: Any, lane: int, unit: int) -> Any:
    """A unit's target in each lane. Without targets it is the unit's own output."""
    if layer.classes:
        index = signal(memory, layer, layer.t + lane, 0)
        return where(index == unit, fill(index, 1), layer.off)
    return signal(memory, layer, (layer.t if layer.supervised else layer.y) + lane, unit)


def as_rule_reads(t: Any, layer: Any) -> Any:
    return 2 * t - 1 if layer.bipolar and layer.supervised else t


def delta_by_rule(layer: Any, t: Any, y: Any, z: Any) -> Any:
    dy_dz = layer.gain * slope(layer.slope, y)
    return rule_delta(layer.rule, as_rule_reads(t, layer), y, z, dy_dz, layer.gain, layer.margin)


def output_deltas(memory: Any, layer: Any, lane: int, sample_weight: Any) -> Any:
    """Store the last layer's δ times the sample weight. Return each lane's largest |δ|."""
    counts = sample_weight > 0
    worst = vector()
    for unit in range(layer.outputs):
        z = signal(memory, layer, layer.z + lane, unit)
        y = signal(memory, layer, layer.y + lane, unit)
        delta = where(counts, delta_by_rule(layer, target_of(memory, layer, lane, unit), y, z), 0.0)
        store(memory, layer.delta + lane + unit * layer.stride, delta * sample_weight)
        worst = maximum(abs(delta), worst)
    return worst


def hidden_delta(layer: Any, y: Any, from_above: Any) -> Any:
    """δ = dy/dz · Σ δ·w."""
    return layer.gain * slope(layer.slope, y) * from_above
