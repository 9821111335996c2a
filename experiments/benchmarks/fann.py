"""Online backpropagation with momentum in FANN, a C library (Debian's libfann-dev), by ctypes."""

import ctypes
import tempfile
from collections.abc import Callable
from ctypes import c_float, c_uint, c_void_p
from ctypes.util import find_library
from functools import cache
from typing import Any

import numpy as np

INCREMENTAL, LINEAR_ERROR, SIGMOID = 0, 0, 3
CONNECTION = np.dtype([("source", np.uint32), ("target", np.uint32), ("weight", np.float32)])


def trainer(
    sizes: tuple[int, ...], x: Any, t: Any, lr: float, momentum: float
) -> tuple[Any, Callable[[int, int], Any]] | None:
    """FANN's starting weights, and a function (rows, epochs) that trains from them.

    It uses the first `rows` rows. The result is None without FANN.
    The weights are in our order: layer by layer and unit by unit, with each unit's bias last.
    """
    path = find_library("floatfann")
    if path is None:
        return None
    fann = ctypes.CDLL(path)
    for name in ("create_standard_array", "copy", "read_train_from_file", "subset_train_data"):
        getattr(fann, f"fann_{name}").restype = c_void_p

    start = c_void_p(fann.fann_create_standard_array(len(sizes), (c_uint * len(sizes))(*sizes)))
    for part in ("hidden", "output"):
        getattr(fann, f"fann_set_activation_function_{part}")(start, SIGMOID)
        # FANN doubles the steepness, so this is the ordinary sigmoid.
        getattr(fann, f"fann_set_activation_steepness_{part}")(start, c_float(0.5))
    with tempfile.NamedTemporaryFile() as file:
        header = f"{len(x)} {sizes[0]} {sizes[-1]}"
        np.savetxt(file.name, np.hstack([x, t]), "%.9g", header=header, comments="")
        data = c_void_p(fann.fann_read_train_from_file(file.name.encode()))

    def weights_of(network: c_void_p) -> Any:
        connections = np.empty(fann.fann_get_total_connections(network), CONNECTION)
        fann.fann_get_connection_array(network, c_void_p(connections.ctypes.data))
        return connections["weight"].copy()

    @cache
    def first(rows: int) -> c_void_p:
        return c_void_p(fann.fann_subset_train_data(data, 0, rows))

    def train(rows: int, epochs: int) -> Any:
        network = c_void_p(fann.fann_copy(start))
        fann.fann_set_training_algorithm(network, INCREMENTAL)
        fann.fann_set_train_error_function(network, LINEAR_ERROR)
        fann.fann_set_learning_rate(network, c_float(lr))
        fann.fann_set_learning_momentum(network, c_float(momentum))
        for _ in range(epochs):
            fann.fann_train_epoch(network, first(rows))
        weights = weights_of(network)
        fann.fann_destroy(network)
        return weights

    return weights_of(start), train
