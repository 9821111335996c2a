"""Checks the user's rows against a model, and puts them into the form that engines take."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_neuron.activations import ACTIVATIONS, Activation
from torch_neuron.checks import counted
from torch_neuron.engines.contract import Data
from torch_neuron.network import Model, neurons_of
from torch_neuron.neuron import Neuron
from torch_neuron.tensors import Array, as_array, is_sparse
from torch_neuron.training.inputs import checked_inputs, in_words, largest_norm, largest_norm_among


class Targets(NamedTuple):
    """The fields of `Data` that describe its targets."""

    values: Array | None
    classes: bool = False
    cutoff: float | None = None


def prepare(
    model: Model, inputs: Any, targets: Any, sample_weight: Any = None, training: Data | None = None
) -> Data:
    """The checked data, or a `ValueError` that names what is wrong.

    For validation rows, `training` is the data that they go with.
    """
    neurons = neurons_of(model)
    weight = neurons[0].weight
    real = np.float64 if weight.dtype == torch.float64 else np.float32
    role = "" if training is None else "validation "

    x = checked_inputs(neurons[0], inputs, real, f"{role}inputs")
    radius = largest_norm(x, real, f"{role}inputs")
    rows, counted_radius = x.shape[0], radius
    if sample_weight is not None:
        sample_weight = _checked_weights(sample_weight, rows, real)
        if not sample_weight.all():
            counted_radius = largest_norm_among(x, np.flatnonzero(sample_weight), real)
    if weight.device.type != "cpu" and not is_sparse(x):
        x = _on_device(x, weight)

    t = Targets(None)
    if targets is not None:
        may_be_classes = training is None or training.classes
        t = _checked_targets(neurons[-1], targets, rows, real, f"{role}targets", may_be_classes)
    return Data(x, t.values, sample_weight, t.classes, t.cutoff, radius, counted_radius)


@torch.inference_mode(False)
def _on_device(x: Any, weight: Tensor) -> Tensor:
    """The inputs beside `weight`, as a tensor that autograd can use."""
    if not isinstance(x, Tensor):
        x = torch.from_dlpack(x).to(weight.dtype)  # type: ignore[attr-defined]
    inputs: Tensor = x.to(weight.device).contiguous()
    return inputs.clone() if inputs.is_inference() else inputs


def _refuse(name: str, values: Array, bad: Array, reason: str = "") -> None:
    """Name the first of `values` that is `bad`, if there is one."""
    if bad.any():
        at = np.unravel_index(bad.argmax(), bad.shape)
        value = in_words(values[at])
        raise ValueError(f"{name} has {value} in row {at[0]} (counting from 0){reason}")


def _checked_weights(values: Any, rows: int, real: Any) -> Array:
    weights = np.array(as_array("sample_weight", values), real)
    if weights.shape != (rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but the data has {counted(rows, 'row')}"
        )
    fine = np.isfinite(weights) & (weights >= 0)
    _refuse("sample_weight", weights, ~fine, "; weights must be finite and not negative")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row")
    return weights


def _checked_targets(
    last: Neuron, values: Any, rows: int, real: Any, name: str, may_be_classes: bool
) -> Targets:
    t = as_array(name, values)
    activation, outputs = last.formulas, last.out_features
    if t.shape not in ((rows,), (rows, outputs)):
        raise ValueError(
            f"{name} has shape {t.shape}, but {counted(rows, 'row')} of inputs and "
            f"{counted(outputs, 'output')} need ({rows},) or ({rows}, {outputs})"
        )
    least, most = float(t.min()), float(t.max())
    if not (math.isfinite(least) and math.isfinite(most)):
        _refuse(name, t, ~np.isfinite(t))
    if t.ndim == 1 and outputs > 1:
        reason = f"; one target a row for {outputs} outputs must be a class index, 0 to "
        _refuse(name, t, (t < 0) | (t >= outputs) | (t % 1 != 0), f"{reason}{outputs - 1}")
        return _classes(t, activation, real)

    # A linear output has no range of its own, so its targets say whether off is 0 or −1.
    off = -1.0 if activation.linear and least == -1 else activation.off
    on_or_off = least in (off, 1) and most in (off, 1) and bool(((t == off) | (t == 1)).all())
    if not on_or_off:
        _check_range(activation, t, least, most, real, name)
    if activation.joint:
        sums = t.sum(1, dtype=float)
        reason = f" as the sum of its values, but the outputs of {activation.name} sum to 1"
        _refuse(name, sums, np.abs(sums - 1) > 1e-5, reason)
    if on_or_off and outputs > 1 and may_be_classes and off == activation.off:
        is_on = t == 1
        if (is_on.sum(1) == 1).all():  # One-hot targets are class indices, written out.
            return _classes(is_on.argmax(1), activation, real)

    dense = np.ascontiguousarray(t, real).ravel().reshape(rows, outputs)
    # A constant target of 0 or 1 does not make a classifier of a neuron that can output anything.
    classifies = on_or_off and (math.isfinite(activation.high) or least < most)
    return Targets(dense, cutoff=(off + 1) / 2 if classifies else None)


def _classes(indices: Array, activation: Activation, real: Any) -> Targets:
    column = np.array(indices, real).reshape(-1, 1)
    return Targets(column, classes=True, cutoff=(activation.off + 1) / 2)


def _check_range(
    activation: Activation, t: Array, least: float, most: float, real: Any, name: str
) -> None:
    """Refuse a target that the activation cannot output."""
    limit = math.sqrt(np.finfo(real).max)
    if max(most, -least) > limit:
        _refuse(name, t, np.abs(t) > limit, f", whose square is too large for {np.dtype(real)}")
    low, high = activation.low, activation.high
    if not activation.hard and low <= least and most <= high:
        return
    outputs = f"{low:g} or {high:g}" if activation.hard else f"from {low:g} to {high:g}"
    # Of the activations that reach every target, suggest the one that is most like this one.
    able = [other for other in ACTIVATIONS.values() if not _unreachable(other, t).any()]
    nearest = min(able, key=lambda other: (other.joint, other.hard != activation.hard))
    reason = (
        f", but a {activation.name} neuron outputs {outputs}; recode the targets or try "
        f"activation {nearest.name!r} with its default rule"
    )
    _refuse(name, t, _unreachable(activation, t), reason)


def _unreachable(activation: Activation, t: Array) -> Array:
    if activation.hard:
        return np.asarray((t != activation.low) & (t != activation.high))
    return (t < activation.low) | (t > activation.high)
