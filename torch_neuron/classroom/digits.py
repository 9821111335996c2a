"""Binary floats as the decimals that people write: rounding on paper, and rounding noise."""

import math

import numpy as np
import torch
from torch import Tensor

from torch_neuron.engines.reference import Lesson
from torch_neuron.tensors import Array

MOST_PLACES = 9


def on_paper(value: Tensor, places: int | Tensor, carry: float | Tensor = 0.5) -> Tensor:
    """`value` rounded to `places`, halves away from zero, or with `carry=0` cut off there."""
    scale = 10.0**places
    units = value.abs() * scale
    # In binary 0.285 is a little less than 0.285, yet on paper it rounds up.
    rounded = (units * (1 + 2.0**-50) + 1e-9 + carry) // 1 / scale
    return torch.where(units < 1e14, rounded.copysign(value), value)


def as_typed(values: Array) -> Array:
    """Float64 values; a float32 becomes the short decimal that it was made from."""
    return (values.astype(str) if values.dtype == np.float32 else values).astype(np.float64)


def noise(
    lesson: Lesson, x: Tensor, y: Tensor, dw: Tensor, peak: Tensor, supervised: bool
) -> dict[str, Tensor]:
    """The size of the sums behind each value of a step, to which its rounding error is tied.

    `x` ends in the bias's 1, `y` is (..., out, 1), and `peak` (..., out, in + 1) holds the largest
    size that each weight has had: a weight that cancelled to zero keeps the error of that size.
    """
    activation, rule, gain = lesson.activation, lesson.rule.name, lesson.gain
    net = (peak * x.abs()).sum(-1, keepdim=True)
    z = net + abs(lesson.threshold)
    output = y.abs() if activation.hard else y.abs() + gain * activation.slope(y).abs() * z
    delta = z if rule == "adaline" else output * max(gain, 1)
    if rule == "hebb" and supervised:
        delta = torch.zeros_like(delta)
    dw = dw.abs() + lesson.lr * (delta * x.abs() + lesson.weight_decay * peak)
    sizes = {"net": net, "z": z, "output": output, "delta": delta, "dw": dw}
    return sizes | {"change": peak + dw, "after": peak + dw}


def without_noise(values: Array, error: Array) -> Array:
    """`values` less the digits that `error` can reach: 0.3, not 0.30000000000000004."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** -np.ceil(np.log10(error))
        rounded = np.round(values * scale) / scale
    return np.where(np.isfinite(rounded), rounded, values) + 0.0  # −0.0 + 0.0 is 0.0


def show(value: float, places: int = MOST_PLACES) -> str:
    """A number for reading: up to `places` decimals, but between 6 and 12 significant digits."""
    if value == 0 or not math.isfinite(value):
        return str(value) if value else "0"
    power = math.floor(math.log10(abs(value)))
    digits = min(12, max(6, power + 1 + places))
    if -7 <= power < 12:
        return np.format_float_positional(value, digits, fractional=False, trim="-")
    return f"{value:.{digits}g}"
