"""Checks what a user gives to `separability`, and turns the targets into yes-or-no questions."""

from typing import Any

import numpy as np
from torch import Tensor

from torch_neuron.checks import counted
from torch_neuron.tensors import Array, as_array

MOST_CELLS = 200_000_000
MOST_SQUARE = 2000  # Either the rows or the columns must be this few.
MOST_CLASSES = 1000
LARGEST = 1e300


def checked_inputs(inputs: Any) -> Array:
    """The inputs as a dense (rows, columns) array, in the type in which they were written."""
    is_sparse = hasattr(inputs, "toarray")
    x: Any = inputs if is_sparse else as_array("inputs", inputs)
    if x.ndim == 1:
        x = x.reshape(-1, 1)
    if x.ndim != 2 or 0 in x.shape:
        raise ValueError(f"inputs must be (rows, columns) with one or more of each, not {x.shape}")
    rows, columns = x.shape
    if rows * columns > MOST_CELLS or min(rows, columns) > MOST_SQUARE:
        raise ValueError(
            f"inputs is {rows:,} × {columns:,}; separability takes up to {MOST_CELLS:,} "
            f"cells, and either the rows or the columns must be {MOST_SQUARE:,} or fewer"
        )
    dense: Array = x.toarray() if is_sparse else x
    if not -LARGEST <= float(dense.min()) <= float(dense.max()) <= LARGEST:
        in_range = np.abs(dense.astype(float)) <= LARGEST  # NaN is not.
        row, column = np.argwhere(~in_range)[0]
        raise ValueError(
            f"inputs has {dense[row, column]} in row {row}, column {column} (counting from 0); "
            f"values must be finite and within ±{LARGEST:g}"
        )
    return dense.astype(np.uint8) if dense.dtype == bool else dense


def classes_of(targets: Any, rows: int) -> dict[object, Array]:
    """Each class or output that is to be set against the rest, and which rows belong to it."""
    if isinstance(targets, Tensor):
        t = as_array("targets", targets)
    elif isinstance(targets, list | tuple):
        t = np.asarray(targets, object)  # Otherwise a NaN among text would become the text "nan".
    else:
        t = np.asarray(targets)
    if t.ndim not in (1, 2) or len(t) != rows or t.size == 0:
        raise ValueError(f"targets has shape {t.shape}, but inputs has {counted(rows, 'row')}")
    t = t.reshape(rows, -1)
    if t.shape[1] == 1:
        return _classes_in_column(t[:, 0])

    outputs: dict[object, Array] = {}
    for output, column in enumerate(t.T):
        classes = _classes_in_column(column)
        if len(classes) > 1:
            raise ValueError(
                f"column {output} of targets has {len(classes)} values; it may have two"
            )
        (outputs[output],) = classes.values()
    return outputs


def _classes_in_column(t: Array) -> dict[object, Array]:
    if t.dtype == object:
        t = _text_or_numbers(t)
    is_float = t.dtype.kind == "f"
    if is_float and not np.isfinite(t).all():
        row = int(np.isfinite(t).argmin())
        raise ValueError(f"targets has {t[row]} in row {row} (counting from 0)")

    labels = np.unique(t)
    is_quantity = is_float and len(labels) > 2 and (labels % 1 != 0).any()
    if is_quantity or len(labels) > MOST_CLASSES:
        raise ValueError(
            f"targets has {len(labels):,} different values, but separability needs classes: "
            f"two values, or up to {MOST_CLASSES:,} names or whole numbers"
        )
    is_number = t.dtype.kind in "biuf"
    if len(labels) == 1 and is_number and labels[0] <= 0:
        return {1: np.zeros(len(t), bool)}  # The neuron is never on.
    if len(labels) == 2:
        labels = labels[1:]  # The answer for one class is also that for the other.
    return {label.item(): t == label for label in labels}


def _text_or_numbers(t: Array) -> Array:
    is_text = [isinstance(value, str) for value in t]
    if all(is_text):
        return t.astype(str)
    if any(is_text):
        row = is_text.index(False)
        raise ValueError(f"targets has {t[row]!r} among text in row {row} (counting from 0)")
    return as_array("targets", t.tolist())
