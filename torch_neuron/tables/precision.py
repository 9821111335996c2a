"""Whether float32 is enough for an export, which takes a table's own, unscaled values.

Float32 keeps seven digits. That is plenty for an age or a price, but it rounds a timestamp such as
1,700,000,000 to the nearest 128 seconds before the export can subtract the column's mean.
"""

from copy import deepcopy
from typing import Any

import numpy as np

from torch_neuron import prediction
from torch_neuron.tables.dataset import Encoded
from torch_neuron.tables.predictor import Predictor
from torch_neuron.tensors import Array

NOTICEABLE = 1e-4  # the share of a value's spread by which rounding may move it
FARTHEST = 10_000  # standard deviations from 0, which use up four of float32's seven digits


def float32_changes(model: Predictor, rows: Encoded) -> bool:
    """Whether float32 gives any row another class, or moves a prediction noticeably."""
    own = prediction.for_predicting(model.neuron)
    narrow = deepcopy(own).float()
    move = spread = 0.0
    with np.errstate(all="ignore"):  # A value too large for float32 fails the comparison below.
        for block in prediction.blocks(own, rows.inputs):
            inputs = rows.inputs[block]
            exact_z = prediction.z_of(own, inputs)
            rounded_z = prediction.z_of(narrow, _as_exported(model, inputs))
            exact, rounded = model.decide(exact_z), model.decide(rounded_z)
            if model.target.labels:
                if (exact != rounded).any():
                    return True
                # z stands for the probabilities, which can move although no class changes.
                exact, rounded = exact_z.numpy(), rounded_z.numpy()
                spread = max(spread, float(exact.std()))
            move = np.maximum(move, np.abs(rounded - exact).max())  # This keeps a NaN.
    if not model.target.labels:
        spread = rows.targets.std() * model.target.scale
    return not move <= NOTICEABLE * spread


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
    """Back to the file's values and then scaled again, each step in place, which is quicker."""
    in_file = scaled.astype(np.float64)
    in_file *= scale
    in_file += centre
    values = in_file.astype(np.float32)
    values -= centre.astype(np.float32)
    values /= scale.astype(np.float32)
    return values
