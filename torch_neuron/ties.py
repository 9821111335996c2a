"""What is zero on paper is made zero here, although floats leave 0.1 + 0.2 − 0.3 at 5.6e-17.

Rounding errors grow with the numbers that were added up. So z is compared with the size of its own
sum, S = Σ|w·x| + |b| + |threshold|, and anything under a tiny share ε of S is taken for rounding.
"""

import torch
from torch import Tensor, where

from torch_neuron.activations import Activation


def epsilon(dtype: torch.dtype) -> float:
    """The share of a sum's size that rounding may account for. Float64 can afford more room."""
    if dtype == torch.float64:
        return 4096 * 2.0**-52
    return 32 * 2.0**-23


def snap(z: Tensor, exact: Tensor | float, tolerance: Tensor) -> Tensor:
    """`exact` where z differs from it by less than `tolerance`, and z elsewhere."""
    return where(abs(z - exact) < tolerance, exact, z)


def snap_to_margin(z: Tensor, size: Tensor, margin: float, eps: float) -> Tensor:
    """z, with a value that lies on either edge of the margin put exactly there."""
    tolerance = eps * (size + margin)
    return snap(snap(z, margin, tolerance), -margin, tolerance)


def resolve(z: Tensor, size: Tensor, activation: Activation, margin: float = 0.0) -> Tensor:
    """A layer's z as it is on paper, given the size S of each of its sums."""
    eps = epsilon(z.dtype)
    if activation.joint:
        largest, winner = z.max(-1, keepdim=True)
        return snap(z, largest, eps * (size + size.gather(-1, winner)))
    if margin:
        z = snap_to_margin(z, size, margin, eps)
    return snap(z, 0.0, eps * size)


def without_residue(w: Tensor, change: Tensor, initial: Tensor, eps: Tensor | float) -> Tensor:
    """The new weight w, or 0 if rounding is all that is left of it. `initial` is |w₀|."""
    return snap(w, 0.0, eps * (abs(change) + initial))
