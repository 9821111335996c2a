"""Checks the user's inputs and targets against a neuron, and copies as little as it can."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_neuron.engines.contract import Data
from torch_neuron.neuron import Neuron
from torch_neuron.tensors import Array, as_array

MOST_ROWS = 2**31 - 1  # row numbers are int32
BLOCK = 1 << 18  # cells checked at a time


def prepare(
    neuron: Neuron, inputs: Any, targets: Any, sample_weight: Any = None, role: str = ""
) -> Data:
    """The data as engines take it, or a `ValueError` that names what is wrong. `role` opens it."""
    real = np.float64 if neuron.weight.dtype == torch.float64 else np.float32
    x = _inputs(neuron, inputs, real, f"{role}inputs")
    radius = _radius(x, real, f"{role}inputs")
    usual = _usual_radius(x, radius) if neuron.formulas.has_ties else radius
    device = neuron.weight.device
    if device.type != "cpu" and isinstance(x, np.ndarray):
        x = torch.from_dlpack(x).to(device, neuron.weight.dtype).contiguous()  # type: ignore[attr-defined]
    importance = None if sample_weight is None else _importance(sample_weight, x.shape[0], real)
    if targets is None:
        return Data(x, None, importance, False, None, radius, usual)
    t, classes, middle = _targets(neuron, targets, x.shape[0], real, f"{role}targets")
    return Data(x, t, importance, classes, middle, radius, usual)


def _inputs(neuron: Neuron, x: Any, real: Any, name: str) -> Any:
    if hasattr(x, "tocsr"):
        x = x.tocsr().astype(real, copy=False)
        _check_positions(x, name)
    elif isinstance(x, Tensor) and x.device.type != "cpu" and x.device == neuron.weight.device:
        x = x.detach().to(neuron.weight.dtype).contiguous()
    else:
        mapped, x = isinstance(x, np.memmap), as_array(name, x)
        # The loops convert as they read, so floats and memory maps are used where they lie.
        readable = x.dtype.isnative and x.dtype.char not in "eg" and min(x.strides, default=0) >= 0
        readable = readable and x.flags.aligned and not any(s % x.itemsize for s in x.strides)
        if not (readable and (mapped or (x.dtype.kind == "f" and x.flags.c_contiguous))):
            with np.errstate(over="ignore"):
                x = np.asarray(x, real, order="C")
    if x.ndim and not x.shape[0]:
        raise ValueError(f"{name} has no rows")
    if x.ndim == 1 and neuron.in_features == 1:
        x = x.reshape(-1, 1)
    if x.ndim != 2 or x.shape[1] != neuron.in_features:
        raise ValueError(
            f"{name} has shape {tuple(x.shape)}, but a neuron with {neuron.in_features} input(s) "
            f"needs (rows, {neuron.in_features})"
        )
    if x.shape[0] > MOST_ROWS:
        raise ValueError(f"{name} has {x.shape[0]:,} rows; the limit is {MOST_ROWS:,}")
    return x


def _check_positions(x: Any, name: str) -> None:
    """SciPy does not check these, and the compiled loops would read and write wherever they say."""
    columns = x.indices[: x.indptr[-1]]
    if len(columns) and columns.view(f"u{columns.itemsize}").max() >= x.shape[-1]:
        raise ValueError(
            f"{name} has a sparse entry outside its {x.shape[-1]} column(s); indices count from 0"
        )
    if (np.diff(x.indptr) < 0).any():
        raise ValueError(f"{name} is a broken sparse matrix: its indptr decreases")


def sample_of(x: Any) -> Any:
    """A few hundred evenly spaced rows, on the host."""
    rows = x[:: -(-x.shape[0] // 251)]
    return rows if hasattr(rows, "indptr") else as_array("inputs", rows)


def _squares(rows: Any) -> Array:
    sparse = hasattr(rows, "indptr")
    return np.ravel(rows.multiply(rows).sum(1) if sparse else np.vecdot(rows, rows))


def _usual_radius(x: Any, radius: float) -> float:
    """The radius, but at most 16 times the lower quartile of the rows that are not zero."""
    squares = _squares(sample_of(x).astype(float))
    squares = np.sort(squares[squares > 0])
    return min(radius, 16 * math.sqrt(squares[len(squares) // 4])) if len(squares) else radius


def _radius(x: Any, real: Any, name: str) -> float:
    """The largest ‖x‖. The same pass finds any cell that is NaN or infinite."""
    radius = math.nan
    if isinstance(x, Tensor):
        radius = float(torch.linalg.vector_norm(x, dim=1).max())
    elif x.size > BLOCK:
        from torch_neuron.engines.cpu.scoring import largest_norm

        radius = largest_norm(x, real)
    return radius if math.isfinite(radius) else _careful_radius(x, real, name)


def _careful_radius(x: Any, real: Any, name: str) -> float:
    most, sparse = 0.0, hasattr(x, "indptr")
    size = max(1, BLOCK * x.shape[0] // max(1, x.nnz if sparse else x.shape[0] * x.shape[1]))
    for at in range(0, x.shape[0], size):
        block: Any = x[at : at + size] if sparse else as_array(name, x[at : at + size])
        with np.errstate(over="ignore", invalid="ignore"):
            squares = _squares(block.astype(real, copy=False))
        if not math.isfinite(top := float(squares.max())):
            row = at + int(np.isfinite(squares).argmin())
            cells = x[[row]].toarray()[0] if sparse else as_array(name, x[row])
            column = int(np.abs(cells).argmax())  # the first NaN, if there is one
            place = f"row {row}, column {column} (counting from 0)"
            if np.isfinite(cells[column]):
                raise ValueError(
                    f"{name} has {cells[column]:g} in {place}, whose square is too large for "
                    f"{np.dtype(real)}; scale the inputs"
                )
            raise ValueError(f"{name} has {_word(cells[column])} in {place}")
        most = max(most, top)
    return math.sqrt(most)


def _word(value: float) -> str:
    return (
        "NaN" if math.isnan(value) else "an infinite value" if math.isinf(value) else f"{value:g}"
    )


def _refuse(name: str, values: Array, bad: Array, reason: str = "") -> None:
    if bad.any():
        at = np.unravel_index(bad.argmax(), bad.shape)
        raise ValueError(f"{name} has {_word(values[at])} in row {at[0]} (counting from 0){reason}")


def _importance(values: Any, rows: int, real: Any) -> Array:
    weights = np.array(as_array("sample_weight", values), real)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {rows} row(s)")
    fine = np.isfinite(weights) & (weights >= 0)
    _refuse("sample_weight", weights, ~fine, "; weights must be finite and not negative")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row")
    return weights


def _targets(
    neuron: Neuron, values: Any, rows: int, real: Any, name: str
) -> tuple[Array, bool, float | None]:
    """The (rows, out) targets, whether they came as class indices, and what divides off from on."""
    t, activation, outputs = as_array(name, values), neuron.formulas, neuron.out_features
    if t.shape not in ((rows,), (rows, outputs)):
        raise ValueError(
            f"{name} has shape {t.shape}, but {rows} row(s) of inputs and {outputs} output(s) "
            f"need ({rows},) or ({rows}, {outputs})"
        )
    least, most = float(t.min()), float(t.max())
    if not (math.isfinite(least) and math.isfinite(most)):
        _refuse(name, t, ~np.isfinite(t))
    off = -1.0 if activation.low == -1 else 0.0

    if t.ndim == 1 and outputs > 1:
        reason = (
            f"; one target a row for {outputs} outputs must be a class index, 0 to {outputs - 1}"
        )
        _refuse(name, t, (t < 0) | (t >= outputs) | (t != np.floor(t)), reason)
        spread = np.full((rows, outputs), off, real)
        spread[np.arange(rows), t.astype(np.int64)] = 1
        return spread, True, (off + 1) / 2

    low, high = activation.low, activation.high
    if activation.hard or least < low or most > high:
        bad = (t != low) & (t != high) if activation.hard else (t < low) | (t > high)
        outputs_are = f"{low:g} or {high:g}" if activation.hard else f"from {low:g} to {high:g}"
        other = {"step": "sign", "sign": "step", "sigmoid": "tanh"}.get(activation.name, "identity")
        reason = f", but a {activation.name} neuron outputs {outputs_are}"
        _refuse(name, t, bad, f"{reason}; recode the targets or try activation {other!r}")
    if max(most, -least) > (limit := math.sqrt(np.finfo(real).max)):
        _refuse(name, t, np.abs(t) > limit, f", whose square is too large for {np.dtype(real)}")

    middle = (off + 1) / 2 if math.isfinite(high) else None
    if middle is None and least in (-1, 0) and most == 1 and ((t == least) | (t == 1)).all():
        middle = (least + 1) / 2  # a linear neuron with two-valued targets is a classifier
    return np.ascontiguousarray(t, real).ravel().reshape(rows, outputs), False, middle
