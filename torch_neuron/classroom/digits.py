"""Binary floats as the decimals that people write: rounding on paper, and rounding noise."""

import math
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from torch_neuron import checks
from torch_neuron.tensors import Array

MOST_PLACES = 9
Values = TypeVar("Values", Tensor, Array)


def checked_places(name: str, places: int | None) -> int | None:
    if places is None:
        return None
    places = checks.whole(name, places, 0)
    if places > MOST_PLACES:
        raise ValueError(f"{name} must be {MOST_PLACES} or fewer, not {places}")
    return places


@np.errstate(over="ignore", invalid="ignore")  # A value that is too large is left as it is.
def on_paper(value: Values, places: Any, carry: Any = 0.5) -> Values:
    """`value` rounded to `places`, halves away from zero, or with `carry=0` cut off there."""
    library: Any = torch if isinstance(value, Tensor) else np
    scale = 10.0**places
    units = abs(value) * scale
    # In binary 0.285 is a little less than 0.285, yet on paper it rounds up.
    whole_units = library.floor(units * (1 + 2.0**-50) + (1e-9 + carry))
    rounded = library.copysign(whole_units / scale, value)
    result: Values = library.where(units < 1e14, rounded, value)
    return result


def as_typed(values: Array) -> Array:
    """Float64 values. A float32 becomes the short decimal that it was made from."""
    if values.dtype == np.float32:
        values = values.astype(str)
    return values.astype(np.float64)


def noise_share(dtype: torch.dtype) -> float:
    """The share of a sum's size up to which its digits may come from binary rounding."""
    return 256 * 2.0**-52 if dtype == torch.float64 else 8 * 2.0**-23


def without_noise(values: Array, error: Array | float) -> Array:
    """`values` less the digits that `error` can reach: 0.3, not 0.30000000000000004."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** -np.ceil(np.log10(error))
        rounded = np.round(values * scale) / scale
    return np.where(np.isfinite(rounded), rounded, values) + 0.0  # −0.0 + 0.0 is 0.0.


def show(value: float, places: int = MOST_PLACES) -> str:
    """A number for reading: up to `places` decimals, but between 6 and 12 significant digits."""
    if value == 0:
        return "0"
    if not math.isfinite(value):
        return str(value)
    power = math.floor(math.log10(abs(value)))
    digits = min(12, max(6, power + 1 + places))
    if -7 <= power < 12:
        return np.format_float_positional(value, digits, fractional=False, trim="-")
    return f"{value:.{digits}g}"
