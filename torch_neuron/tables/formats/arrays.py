"""Reads NumPy's npy and npz files. An array of Python objects is a pickle, and is refused."""

import io
import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_neuron.tables.files import CELL_BYTES, File
from torch_neuron.tables.frames import Frame, frame_of
from torch_neuron.tables.table import check_width, some, words_of

NPY = b"\x93NUMPY"
TARGET_NAMES = ("y", "label", "labels", "target", "targets", "class", "classes", "t")
Arrays = dict[str, NDArray[Any]]


def is_array(file: File) -> bool:
    return file.content.startswith(NPY) or any(name.endswith(".npy") for name in file.members)


def read_arrays(file: File, part: str | None) -> Frame:
    """One array is a table with no header. Several are put side by side, with the target last."""
    arrays = _load(file)
    if {"format", "shape", "data"} <= arrays.keys():
        raise ValueError(f"{file.name} holds a sparse matrix; save it in LIBSVM's format")
    chosen = _part_of(file, arrays, part)
    largest = max(chosen.values(), key=np.size)
    if largest.ndim == 0 or largest.size == 0:
        raise ValueError(f"{file.name} has no rows of data")
    used = {name: array for name, array in chosen.items() if array.shape[:1] == largest.shape[:1]}
    file.check_size(CELL_BYTES * sum(array.size for array in used.values()))
    check_width(file.name, sum(math.prod(array.shape[1:]) for array in used.values()))

    data: Any = largest if largest.dtype.names else largest.reshape(len(largest), -1)
    if len(used) > 1:
        data = _side_by_side(file, used, part or "train")
    with file.reading("NumPy"):
        frame = frame_of(data)
    others = [name for name in arrays if name not in used]
    if not others:
        return frame
    note = f"Read the arrays {some(list(used))}, and not {some(others)}."
    if len(chosen) < len(arrays):
        note += " To read another part, name it, as in --sheet test."
    elif any(arrays[name].ndim == 1 and name.lower() in TARGET_NAMES for name in others):
        raise ValueError(f"{file.name} has inputs and targets with different numbers of rows")
    return replace(frame, notes=[note])


def _load(file: File) -> Arrays:
    try:
        with file.reading("NumPy"):
            loaded = np.load(io.BytesIO(file.content), allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"array": loaded}
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise ValueError(
            f"{file.name} holds Python objects as a pickle, which is never opened because it can "
            "run code; save arrays of numbers or text, or save the table as Parquet or CSV"
        ) from None


def _part_of(file: File, arrays: Arrays, part: str | None) -> Arrays:
    """Of arrays such as x_train, y_train, x_test and y_test, those of one part."""
    word = (part or "train").lower()
    chosen = {name: array for name, array in arrays.items() if word in name.lower()}
    if part and not chosen:
        raise ValueError(f"{file.name} has no arrays named {part!r}; it has {some(list(arrays))}")
    return chosen or arrays


def _side_by_side(file: File, arrays: Arrays, part: str) -> Arrays:
    """The columns of arrays with the same rows. Those of x are named x_1, x_2 and so on."""
    # Without the part's name, a model of x_train and y_train can read x_test and y_test.
    names = {key: re.sub(f"(?i){re.escape(part)}(ing)?", "", key).strip("_") for key in arrays}
    if len(set(names.values())) < len(names):
        names = {key: key for key in arrays}

    # The target is the array that is named as one, or else the last that is a single column.
    last_words = {"".join(words_of(name)[-1:]): key for key, name in names.items()}
    candidates = [last_words[word] for word in TARGET_NAMES if word in last_words]
    candidates += [key for key in reversed(arrays) if arrays[key].size == len(arrays[key])]
    target = candidates[0] if candidates else list(arrays)[-1]

    columns = {}
    for key in [*(key for key in arrays if key != target), target]:
        rows = arrays[key].reshape(len(arrays[key]), -1)  # a picture becomes a row of pixels
        if rows.shape[1] == 1:
            columns[names[key]] = rows[:, 0]
        elif key == target:
            raise ValueError(
                f"{file.name}: the array {key!r} has {rows.shape[1]} columns, but a table has one "
                "target; for one-hot classes, save its argmax(axis=1)"
            )
        else:
            columns |= {f"{names[key]}_{j}": column for j, column in enumerate(rows.T, 1)}
    return columns
