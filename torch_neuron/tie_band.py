"""Repairs the weights of a step or sign neuron that version 0.1 stored with a `tie_band`.

That version ignored any |z| within the band. So rounding could leave a weight at 2.8e-17 where the
paper has 0, or at 0.0099974 where it has 0.01, and no output showed it. `ties` judges each sum by
its own size and would see such errors, so they are taken out when the neuron is loaded. A weight
that is really small, because its input is huge or tiny, must stay.
"""

from typing import Any

import torch
from torch import Tensor, nn, where

from torch_neuron.ties import epsilon

PLACES = 3  # An exercise's weights have at most this many decimal places.
SLACK = 1.3  # A weight whose input is below 1 can be off by a little more than the band.
WIDEST_BAND = 1e-4  # In a wider band, any weight would lie near such a decimal by chance.


class LoadsTieBand(nn.Module):
    """Lets a module load a state dict or a pickle that has a `tie_band`."""

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        migrate(state, prefix)
        super()._load_from_state_dict(state, prefix, *rest)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        band = self._buffers.pop("tie_band", None)
        if band is not None:
            self.load_state_dict({**self.state_dict(), "tie_band": band})


def migrate(state: dict[str, Any], prefix: str = "") -> None:
    """Take a neuron's band out of a state dict, if it has one, and repair its weights there."""
    band = state.pop(prefix + "tie_band", None)
    weight, bias = state.get(prefix + "weight"), state.get(prefix + "bias")
    if band is None or weight is None:
        return
    last_column = torch.zeros_like(band) if bias is None else bias
    weights = repaired(torch.column_stack([weight, last_column]).cpu(), band.cpu())
    state[prefix + "weight"] = weights[:, :-1].contiguous()
    if bias is not None:
        state[prefix + "bias"] = weights[:, -1].contiguous()


def repaired(weights: Tensor, band: Tensor) -> Tensor:
    """The weights (out, in + 1), with the bias last, as they are on paper. `band` is (out,)."""
    band = band[:, None]
    cleared = where(_is_residue(weights, band), 0.0, weights)
    return _without_drift(cleared, band)


def _is_residue(w: Tensor, band: Tensor) -> Tensor:
    """Which weights are 0 on paper."""
    eps = epsilon(w.dtype)
    size = w.abs()
    of_weights, of_bias = size[:, :-1], size[:, -1:]
    is_small = (size <= band) & (size < eps * size.amax(-1, keepdim=True).clamp(min=1))

    # The difference of two nearly equal floats has few binary digits. But weights that all vanish
    # beside the bias decide nothing unless they are real.
    all_vanish = of_weights.sum(-1, keepdim=True) < eps * of_bias / 8
    is_difference = _has_few_bits(w) & ~all_vanish

    # Momentum and averaging leave residues with all their digits. Beside ordinary weights, a small
    # bias is one. A small weight is one only in an exercise, if it is near the band and not typed.
    is_ordinary = (of_weights.amax(-1, keepdim=True) >= 10**-PLACES) & (band < WIDEST_BAND)
    is_left_over = _is_exercise(w, band) & (size > band / 32) & ~_has_few_digits(w.double(), eps)
    is_left_over[:, -1] = True
    residues: Tensor = is_small & (is_difference | (is_ordinary & is_left_over))
    return residues


def _without_drift(w: Tensor, band: Tensor) -> Tensor:
    """An exercise's weights at their decimals, unless a tie can still hold all their errors."""
    decimal = w.double().round(decimals=PLACES)
    has_drifted = (decimal != 0) & ((w - decimal).abs() > epsilon(w.dtype) * w.abs() / 2)
    needs_repair = _is_exercise(w, band) & has_drifted.any(-1, keepdim=True)
    return where(needs_repair & (decimal != 0), decimal.to(w.dtype), w)


def _is_exercise(w: Tensor, band: Tensor) -> Tensor:
    """Whether all of a neuron's weights lie at short decimals, shaped (out, 1)."""
    error = (w - w.double().round(decimals=PLACES)).abs()
    return (error <= SLACK * band).all(-1, keepdim=True) & (band < WIDEST_BAND)


def _has_few_bits(w: Tensor) -> Tensor:
    """Whether the second half of a float's binary digits are all 0."""
    half = 26 if w.dtype == torch.float64 else 12
    shifted: Tensor = torch.frexp(w).mantissa * 2**half
    return shifted == shifted.round()


def _has_few_digits(w: Tensor, eps: float) -> Tensor:
    """Whether a number, such as 2.5e-9, has at most three decimal digits apart from rounding."""
    exponent = w.abs().log10().floor()
    shifted = w / 10 ** (exponent - 2)
    return (shifted - shifted.round()).abs() <= eps * shifted.abs()
