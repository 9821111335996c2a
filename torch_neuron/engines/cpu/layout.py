"""Where a compiled loop keeps each number, in its one flat array of working memory.

The memory starts with four planes of equal size: the parameters, their previous changes, their
initial sizes |w₀|, and a batch's sum of δ·x. The signals follow: the inputs, each layer's z, y and
δ, the targets and the sample weight. The loops differ in what lies side by side in a vector, and so
in the strides that they ask for here. A loop sees each layer as one record of `FIELDS`.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from torch_neuron import ties
from torch_neuron.activations import ACTIVATIONS
from torch_neuron.engines.contract import Data, Job
from torch_neuron.engines.cpu.build import TRANSLATOR
from torch_neuron.layers import Layer
from torch_neuron.rules import RULES, Rule
from torch_neuron.tensors import Array

CHANGE, INITIAL, SUM = 1, 2, 3  # The planes after that of the parameters.
ALIGN = 32  # Every part starts at a multiple of this, so that no vector straddles two cache lines.

# fmt: off
FIELDS: dict[str, Any] = {
    "inputs": int, "outputs": int, "first_unit": int,  # It is 0 except in a `team`'s shares.
    # Weight j of unit u is at w + u·unit_stride + j·input_stride, and its bias at b + u·b_stride.
    "w": int, "unit_stride": int, "input_stride": int, "b": int, "b_stride": int, "plane": int,
    # The z of unit u is at z + u·stride, and likewise its y, δ and target t, and input x.
    "x": int, "z": int, "y": int, "delta": int, "t": int, "sample_weight": int, "stride": int,
    "block": int,  # The most rows whose signals are held at once.
    "rows": int,  # Where the first layer keeps its copies of the user's rows.
    "peak": int,  # A place where one member of a `team` tells the others the largest weight.
    # Which formula of each kind to use.
    "f": int, "slope": int, "rule": int, "loss": int,
    "first": bool, "by_column": bool, "joint": bool, "hard": bool,
    "supervised": bool, "bipolar": bool, "classes": bool,
    # These have the loop's precision. `eps` is 0 without ties, and the last two are 1 or 0.
    "threshold": float, "gain": float, "margin": float, "eps": float, "off": float, "cutoff": float,
    "learns_weight": float, "learns_bias": float,
}
# fmt: on


class Formulas(NamedTuple):
    """The formulas that a loop is built with. A layer's record picks one of each by its number."""

    f: tuple[Callable[..., Any], ...]
    slope: tuple[Callable[..., Any], ...]
    rule_delta: tuple[Callable[..., Any], ...]
    rule_loss: tuple[Callable[..., Any], ...]

    @classmethod
    def of_job(cls, job: Job) -> "Formulas":
        """Only the job's own, for a loop in which choosing among them would take too long."""
        activations = [layer.activation for layer in job.layers]
        return cls._of(tuple(activations), (job.rule,))

    @classmethod
    def of_tables(cls, job: Job) -> "Formulas":
        """All that there are, so that another rule or activation needs no new compile."""
        own = [layer.activation for layer in job.layers]
        return cls._of((*ACTIVATIONS.values(), *own), (*RULES.values(), job.rule))

    @classmethod
    @lru_cache(maxsize=256)
    def _of(cls, activations: tuple[Any, ...], rules: tuple[Rule, ...]) -> "Formulas":
        def usable(*formulas: Any) -> tuple[Any, ...]:
            return tuple(f for f in dict.fromkeys(formulas) if TRANSLATOR.can_translate(f))

        return cls(
            usable(*(f for each in activations for f in (each.f, each.firing))),
            usable(*(each.slope for each in activations)),
            usable(*(rule.delta for rule in rules)),
            usable(*(loss for rule in rules for loss in (rule.loss, rule.joint_loss))),
        )


class Arrangement(NamedTuple):
    """What a loop asks of the memory."""

    width: int  # A row of weights is padded to whole vectors of this many lanes.
    stride: int = 1  # From one unit's signal to the next. Rows or trials lie in between.
    block: int = 1  # The rows that lie side by side at each signal.
    trials: int = 1  # The trials that lie side by side at each parameter.
    transposed: bool = False  # The first layer has the units of each input side by side.
    input_room: int = 0  # The places that it needs for copies of the user's rows.
    columns_at: int = 0  # Where in that room they are laid out again like signals, if they are.


class Layout(NamedTuple):
    layers: Array  # A record for each layer.
    places: Array  # Where each entry of the flat vector of parameters is kept.
    used: int  # The places of a plane that hold parameters or their padding.
    size: int

    @property
    def plane(self) -> int:
        return int(self.layers["plane"][0])


def layout_for(job: Job, data: Data, formulas: Formulas, wanted: Arrangement, real: Any) -> Layout:
    last = {
        "rule": formulas.rule_delta.index(job.rule.delta),
        "loss": formulas.rule_loss.index(job.rule.loss_under(job.last.activation)),
        "margin": job.margin,
        "supervised": data.targets is not None,
        "bipolar": job.rule.is_bipolar(job.last.activation),
        "classes": data.classes,
        "cutoff": data.cutoff or 0.0,
    }
    # Small models come again and again, and take less time to train than to lay out.
    make = _cached_layout if job.size < 100_000 else _layout
    return make(job.layers, tuple(last.items()), ties.epsilon(job.dtype), formulas, wanted, real)


def _layout(
    layers: tuple[Layer, ...],
    last: tuple[tuple[str, Any], ...],
    eps: float,
    formulas: Formulas,
    wanted: Arrangement,
    real: Any,
) -> Layout:
    types = [(name, real if kind is float else kind) for name, kind in FIELDS.items()]
    records = np.zeros(len(layers), np.dtype(types, align=True))
    end = 0

    def reserve(count: int) -> int:
        nonlocal end
        start, end = end, end + round_up(count, ALIGN)
        return start

    places = []
    for number, (layer, record) in enumerate(zip(layers, records, strict=True)):
        _describe(layer, record, eps, formulas)
        unit_stride, input_stride, count = _strides(layer, wanted, number == 0)
        record["unit_stride"], record["input_stride"] = unit_stride, input_stride
        record["w"] = w = reserve(count)
        record["b"] = b = reserve(layer.outputs * wanted.trials)
        units = np.arange(layer.outputs)[:, None]
        weights = w + units * unit_stride + np.arange(layer.inputs) * input_stride
        places.append(np.hstack([weights, b + units * wanted.trials]).ravel())

    # Planes that lie a multiple of 4,096 bytes apart would keep evicting each other.
    used = end
    records["plane"] = plane = round_up(end, 2 * ALIGN) + 3 * ALIGN
    records["stride"], records["b_stride"] = wanted.stride, wanted.trials
    records["block"] = wanted.block
    end = 4 * plane
    records["rows"][0] = reserve(wanted.input_room)
    records["by_column"][0] = wanted.columns_at > 0
    x = records["rows"][0] + wanted.columns_at
    for layer, record in zip(layers, records, strict=True):
        record["x"] = x
        for name in ("z", "y", "delta"):
            record[name] = reserve(round_up(layer.outputs, 4) * wanted.stride)
        x = record["y"]
    records["first"][0] = True
    records["t"][-1] = reserve(layers[-1].outputs * wanted.stride)
    records["sample_weight"][-1] = reserve(wanted.stride)
    records["peak"][-1] = reserve(1)
    for name, value in last:
        records[name][-1] = value
    return Layout(records, np.concatenate(places).astype(np.uint32), used, end + 4 * ALIGN)


_cached_layout = lru_cache(maxsize=32)(_layout)


def _describe(layer: Layer, record: Any, eps: float, formulas: Formulas) -> None:
    activation = layer.activation
    for name in ("inputs", "outputs", "threshold", "gain", "learns_weight", "learns_bias"):
        record[name] = getattr(layer, name)
    for name in ("joint", "hard", "off"):
        record[name] = getattr(activation, name)
    record["eps"] = eps if activation.has_ties else 0
    record["f"] = 0 if activation.joint else formulas.f.index(activation.f)
    record["slope"] = formulas.slope.index(activation.slope)


def _strides(layer: Layer, wanted: Arrangement, is_first: bool) -> tuple[int, int, int]:
    """A layer's unit stride and input stride, and the room that its weights take."""
    if wanted.trials > 1:
        row = layer.inputs * wanted.trials
        return row, wanted.trials, layer.outputs * row
    if wanted.transposed and is_first:
        column = round_up(layer.outputs, wanted.width)
        return 1, column, layer.inputs * column
    row = padded(layer.inputs, max(4, wanted.width))
    # Loops that take four units at a time find zeros in the spare rows.
    return row, 1, (layer.outputs if layer.outputs == 1 else round_up(layer.outputs, 4)) * row


def padded(count: int, width: int) -> int:
    """Whole vectors for `count` values, and one more where rows would evict each other."""
    length = round_up(count, width)
    return length + width if length % 256 == 0 else length


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def new_memory(size: int, dtype: Any) -> Array:
    """Zeros that start on a cache line, and share none with another thread's."""
    raw = np.zeros(size * np.dtype(dtype).itemsize + 128, np.uint8)
    return np.ndarray(size, dtype, raw, -raw.ctypes.data % 64)
