"""Whether float32 is enough for an export, which takes a table's own, unscaled values.

Float32 keeps seven digits. That is plenty for an age or a price, but it rounds a timestamp such as
1,700,000,000 to the nearest 128 seconds before the export can subtract the column's mean.
"""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torch_neuron.neuron import Neuron
from torch_neuron.tables.dataset import Encoded
from torch_neuron.tables.model import Predictor
from torch_neuron.tensors import Array

NOTICEABLE = 1e-4  # the share of a value's spread by which rounding may move it
FARTHEST = 10_000  # standard deviations from 0, which use up four of float32's seven digits
BLOCK = 1 << 16  # cells at a time, which stay in the cache


def float32_changes(model: Predictor, rows: Encoded) -> bool:
    """Whether float32 gives any row another class, or moves a prediction noticeably."""
    wide = deepcopy(model.neuron).to("cpu", torch.float64)
    narrow = deepcopy(model.neuron).to("cpu", torch.float32)
    exact_parts, rounded_parts = [], []
    count = len(rows.targets)
    step = max(BLOCK * count // max(rows.inputs.size, 1), 64)
    with np.errstate(all="ignore"):  # A value too large for float32 fails the comparison below.
        for start in range(0, count, step):
            inputs = rows.inputs[start : start + step]
            exact_parts.append(_z(wide, inputs))
            rounded_parts.append(_z(narrow, _as_exported(model, inputs)))
        exact, rounded = np.concatenate(exact_parts), np.concatenate(rounded_parts)
        expected = model.decide(exact)
        found = replace(model, neuron=narrow).decide(rounded)
        if model.target.labels:
            # z stands for the probabilities, which can move although no class changes.
            return bool((found != expected).any()) or _moved(exact, rounded, exact.std())
        return _moved(expected, found, rows.targets.std() * model.target.scale)


def float32_may_change(model: Predictor) -> bool:
    """A judgement without the rows: whether any column is too far from 0 for its spread."""
    centres = np.append(model.encoding.centre, model.target.centre)
    scales = np.append(model.encoding.scale, model.target.scale)
    limits = np.finfo(np.float32)
    out_of_range = (scales < limits.tiny) | (scales > limits.max / FARTHEST)
    too_far = np.abs(centres) / FARTHEST > scales
    return bool((out_of_range | too_far).any())


def _as_exported(model: Predictor, inputs: Any) -> Any:
    """Encoded inputs as an export computes them, from the file's values in float32."""
    centre, scale = model.encoding.centre, model.encoding.scale
    if isinstance(inputs, np.ndarray):
        return _rescaled(inputs, centre, scale)
    rounded = inputs.astype(np.float32)
    rounded.data = _rescaled(inputs.data, centre[inputs.indices], scale[inputs.indices])
    return rounded


def _rescaled(scaled: Array, centre: Array, scale: Array) -> Array:
    values: Array = (scaled * scale + centre).astype(np.float32)
    values -= centre.astype(np.float32)
    values /= scale.astype(np.float32)
    return values


def _z(neuron: Neuron, inputs: Any) -> Array:
    z: Array = inputs @ neuron.weight.numpy(force=True).T
    if neuron.bias is not None:
        z += neuron.bias.numpy(force=True)
    return z - neuron.threshold


def _moved(exact: Array, rounded: Array, spread: float) -> bool:
    is_close = np.abs(rounded - exact) <= NOTICEABLE * spread
    return not is_close.all()
