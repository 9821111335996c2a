"""The rule of `ties` for the compiled loops, which find the size S of a sum only if they must.

S is at most the largest |w| + |w₀| times Σ|x|. A loop keeps track of the largest weight, so it has
a cheap bound on ε·S. Only a row with a z inside that bound comes to `resolve_row`.
"""

from typing import Any

from torch_neuron.engines.cpu.layout import INITIAL
from torch_neuron.engines.cpu.params import subroutine
from torch_neuron.engines.cpu.simd import any_lane, fill, total
from torch_neuron.ties import snap, snap_to_margin

# Set for each build.
single: Any = None  # It gives a vector of one lane.
SPARSE = False


def tie_bound(layer: Any, largest_weight: Any, input_size: Any) -> Any:
    """An upper bound on the tolerance. The factor 3 covers |w| + |w₀| and the rounding in S."""
    size = 3 * largest_weight * (input_size + 1) + 2 * (abs(layer.threshold) + layer.margin)
    return layer.eps * size


def may_be_tie(z: Any, margin: Any, bound: Any) -> Any:
    """The lanes in which z is near 0 or the margin, but not exactly there."""
    size = abs(z)
    from_margin = abs(size - margin)
    return ((size < bound) | (from_margin < bound)) & (size > 0)


@subroutine
def size_of(memory: Any, layer: Any, unit: int, x: Any, row: int, lane: int, scale: float) -> Any:
    """S for one unit. Its weights in memory count `scale` times."""
    own_lane = lane if layer.b_stride > 1 else 0  # Trials have weights of their own. Rows do not.
    w = layer.w + unit * layer.unit_stride + own_lane
    initial = INITIAL * layer.plane
    size = 0.0
    if not layer.first:
        for j in range(layer.inputs):
            at = w + j * layer.input_stride
            weight = abs(memory[at]) + abs(memory[at + initial])
            size += weight * abs(memory[layer.x + j * layer.stride + lane])
    elif SPARSE:
        values, columns, starts = x
        for entry in range(starts[row], starts[row + 1]):
            at = w + columns[entry] * layer.input_stride
            size += (abs(scale * memory[at]) + abs(memory[at + initial])) * abs(values[entry])
    else:
        for j in range(layer.inputs):
            at = w + j * layer.input_stride
            size += (abs(memory[at]) + abs(memory[at + initial])) * abs(1.0 * x[row, j])
    b = layer.b + unit * layer.b_stride + own_lane
    return fill(single(), size + abs(memory[b]) + abs(memory[b + initial]) + abs(layer.threshold))


@subroutine
def resolve_row(
    memory: Any, layer: Any, x: Any, row: int, lane: int, bound: float, scale: float
) -> None:
    """Make exact the ties among a layer's z for one row of x, whose signals are in `lane`."""
    first = layer.z + lane
    winner = 0
    for unit in range(layer.outputs):
        if memory[first + unit * layer.stride] > memory[first + winner * layer.stride]:
            winner = unit
    top = memory[first + winner * layer.stride]

    for unit in range(layer.outputs):
        at = first + unit * layer.stride
        z = fill(single(), memory[at])
        if layer.joint:
            if 0 < top - memory[at] < 2 * bound:
                size = size_of(memory, layer, unit, x, row, lane, scale)
                size += size_of(memory, layer, winner, x, row, lane, scale)
                z = snap(z, top, layer.eps * size)
        elif any_lane(may_be_tie(z, layer.margin, bound)):
            size = size_of(memory, layer, unit, x, row, lane, scale)
            z = snap(snap_to_margin(z, size, layer.margin, layer.eps), 0.0, layer.eps * size)
        memory[at] = total(z)
