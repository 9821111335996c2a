"""Repairs the weights of a step or sign neuron that version 0.1 stored with a `tie_band`.

That version ignored any |z| within the band. So rounding could leave a weight at 2.8e-17 where the
paper has 0, or at 0.0099974 where it has 0.01, and no output showed it. `ties` judges each sum by
its own size and would see such errors, so they are taken out when the neuron is loaded. A weight
that is really small, because its input is huge or tiny, must stay.
"""

from typing import Any

import torch
from torch import Tensor, where

from torch_neuron.ties import epsilon

PLACES = 3  # An exercise's weights have at most this many decimal places.
SLACK = 1.3  # A weight whose input is below 1 can be off by a little more than the band.
WIDEST_BAND = 1e-4  # In a wider band, any weight would lie near such a decimal by chance.


def migrate(state: dict[str, Any], prefix: str = "") -> None:
    """Take a neuron's band out of a state dict, if it has one, and repair its weights there."""
    band = state.pop(prefix + "tie_band", None)
    weight, bias = state.get(prefix + "weight"), state.get(prefix + "bias")
    if band is None or weight is None:
        return
    last_column = torch.zeros_like(band) if bias is None else bias
    weights = repaired(torch.column_stack([weight, last_column]), band)
    state[prefix + "weight"] = weights[:, :-1].contiguous()
    if bias is not None:
        state[prefix + "bias"] = weights[:, -1].contiguous()


def repaired(weights: Tensor, band: Tensor) -> Tensor:
    """The weights (out, in + 1), with the bias last, as they are on paper. `band` is (out,)."""
    eps = epsilon(weights.dtype)
    band = band[:, None]
    size = weights.abs()
    is_small = (size <= band) & (size < eps * size.amax(-1, keepdim=True).clamp(min=1))

    # A residue is the difference of two nearly equal floats, so it has few binary digits. If all
    # the weights vanish beside the bias, they decide nothing unless they are real.
    all_vanish = size[:, :-1].sum(-1, keepdim=True) < eps * size[:, -1:] / 8
    is_residue = is_small & _has_few_bits(weights) & ~all_vanish
    w = where(is_residue, 0.0, weights).double()

    # If all of a neuron's weights lie at short decimals, then that is what they are on paper.
    decimal = w.round(decimals=PLACES)
    error = (w - decimal).abs()
    is_exercise = (error <= SLACK * band).all(-1, keepdim=True) & (band < WIDEST_BAND)
    is_exercise &= (decimal[:, :-1] != 0).any(-1, keepdim=True)
    # A small weight is real if it looks typed, or lies far below the rounding of the others.
    is_real = _has_few_digits(w, eps) | (size < band / 32) | ~is_small
    is_off = where(decimal == 0, ~is_real, error > eps * size / 2)
    needs_repair = is_exercise & is_off.any(-1, keepdim=True)
    return where(needs_repair & ((decimal != 0) | ~is_real), decimal, w).to(weights.dtype)


def _has_few_bits(w: Tensor) -> Tensor:
    """Whether the second half of a float's binary digits are all 0."""
    half = 26 if w.dtype == torch.float64 else 12
    shifted = torch.frexp(w).mantissa * 2**half
    return shifted == shifted.round()


def _has_few_digits(w: Tensor, eps: float) -> Tensor:
    """Whether a number, such as 2.5e-9, has at most three decimal digits apart from rounding."""
    exponent = w.abs().log10().floor()
    shifted = w / 10 ** (exponent - 2)
    return (shifted - shifted.round()).abs() <= eps * shifted.abs()
