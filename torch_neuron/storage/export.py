"""Writes a model as an ONNX graph that takes the file's own values."""

from copy import deepcopy
from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torch_neuron import checks
from torch_neuron.neuron import Neuron
from torch_neuron.storage import atomic
from torch_neuron.tables.columns import Column
from torch_neuron.tables.encoding import AnyEncoding, Encoding
from torch_neuron.tables.model import TableModel
from torch_neuron.tables.precision import float32_may_change
from torch_neuron.tensors import Array, tie_tolerance
from torch_neuron.training.plan import weights_of

if TYPE_CHECKING:
    from torch_neuron.storage.graph import Graph

SMOOTH = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "identity": "Identity"}
# An ONNX file starts with its version and the name of the program that wrote it.
EXPORT = atomic.Kind.starting_with("an ONNX file from torch_neuron", rb"\x08.\x12\x0ctorch_neuron")


class Exported(dict[str, list[str]]):
    """The names of the columns of each of a graph's inputs. `dtype` is that of its numbers."""

    dtype: str


def export_onnx(
    model: TableModel | Neuron, path: str | PathLike[str], dtype: Any = None
) -> Exported:
    """Write an ONNX file, and return the names of its inputs' columns and its `.dtype`.

    By default that is float32, or float64 if float32 would change the training rows' predictions.
    """
    if not isinstance(model, TableModel | Neuron):
        raise ValueError(f"export_onnx takes a Neuron or a TableModel, not {type(model).__name__}")
    if find_spec("onnx") is None:
        raise ValueError('ONNX export needs the onnx package: run pip install ".[onnx]" in a clone')
    from torch_neuron.storage.graph import Graph

    if dtype is None:
        dtype = "float64" if needs_float64(model) else "float32"
    dtype = checks.choice("dtype", str(dtype).removeprefix("torch."), ("float32", "float64"))
    graph = Graph(dtype)
    neuron = deepcopy(model if isinstance(model, Neuron) else model.neuron)
    neuron.to("cpu", getattr(torch, dtype))  # This also widens its band for ties.
    if isinstance(model, Neuron):
        _bare(graph, neuron)
        sources: Any = ()
    else:
        z = _z(graph, model.encoding, neuron)
        _decide(graph, model, neuron, z)
        sources = model.sources
    atomic.write(path, graph.content(), EXPORT, sources)

    exported = Exported({value.name: graph.columns[value.name] for value in graph.inputs})
    exported.dtype = dtype
    return exported


def needs_float64(model: TableModel | Neuron) -> bool:
    """Whether float32 would change the training rows' predictions, as far as that is known."""
    if isinstance(model, Neuron):
        return False
    if model.needs_float64 is None:
        return float32_may_change(model)
    return model.needs_float64


def _bare(graph: "Graph", neuron: Neuron) -> None:
    weights = weights_of(neuron)
    weight, bias = weights[:, :-1].T, weights[:, -1]
    x = graph.input("inputs", [f"x{j + 1}" for j in range(neuron.in_features)])
    z = graph("Add", graph("MatMul", x, weight), bias - neuron.threshold)
    if neuron.tie_band is None:
        y = graph(SMOOTH[neuron.activation], graph("Mul", z, neuron.gain))
    else:
        band: Any = neuron.tie_band.numpy()
        if not band.all():  # As in an untrained `Neuron`, it is the rounding error of this sum.
            size = graph("MatMul", graph("Abs", x), np.abs(weight))
            size = graph("Add", size, np.abs(bias) + abs(neuron.threshold))
            band = graph("Mul", size, tie_tolerance(neuron.weight.dtype))
        fires = _fires(graph, neuron, z, band)
        y = graph("Where", fires, 1.0, float(neuron.formulas.low))
    graph.output("output", y, neuron.out_features)


def _fires(graph: "Graph", neuron: Neuron, z: str, band: Any) -> str:
    if neuron.fire_at_threshold:
        return graph("GreaterOrEqual", z, graph("Neg", band))
    return graph("Greater", z, band)


def _z(graph: "Graph", encoding: AnyEncoding, neuron: Neuron) -> str:
    """z = net − threshold, from the table's own values."""
    weights = weights_of(neuron)
    weight = weights[:, :-1].T  # a row for each of the neuron's inputs
    z: Any = weights[:, -1] - neuron.threshold
    if not isinstance(encoding, Encoding):
        x = graph.input("inputs", encoding.names)
        scaled = graph("Div", graph("Sub", x, encoding.centre), encoding.scale)
        return graph("Add", graph("MatMul", scaled, weight), z)

    numbers: list[tuple[Column, Array]] = []
    categories: list[tuple[Column, Array]] = []
    start = 0
    for column in encoding.used:
        end = start + len(column.inputs)
        group = categories if column.kind == "category" else numbers
        group.append((column, weight[start:end]))
        start = end

    if numbers:
        z = graph("Add", _numbers(graph, numbers), z)
    if categories:
        table = graph.input("categories", [column.name for column, _ in categories], object)
        for j, (column, column_weight) in enumerate(categories):
            words = graph("Gather", table, j, axis=1)
            z = graph("Add", _category(graph, words, column, column_weight), z)
    return str(z)


def _numbers(graph: "Graph", parts: list[tuple[Column, Array]]) -> str:
    """What the columns of numbers add to the net. Each comes with the weights of its inputs."""
    columns = [column for column, _ in parts]
    value_weights, flag_weights = [], []
    for column, weight in parts:
        value_weights.append(weight[0])
        flag_weights.append(weight[1] if column.flags_missing else np.zeros_like(weight[0]))

    x = graph.input("inputs", [column.name for column in columns])
    missing = graph("IsNaN", x)
    filled = graph("Where", missing, [column.fill for column in columns], x)
    centred = graph("Sub", filled, [column.centre for column in columns])
    scaled = graph("Div", centred, [column.scale for column in columns])
    flags = graph("Cast", missing, to=graph.type_of())
    from_values = graph("MatMul", scaled, value_weights)
    from_flags = graph("MatMul", flags, flag_weights)
    return graph("Add", from_values, from_flags)


def _category(graph: "Graph", words: str, column: Column, weight: Array) -> str:
    """Each word's own weights: "" is a missing cell, and an unseen word has zeros."""
    keys = [*column.levels, ""] if column.flags_missing else list(column.levels)
    unseen = len(keys)
    index = graph(
        "LabelEncoder",
        words,
        domain="ai.onnx.ml",
        keys_strings=keys,
        values_int64s=range(len(keys)),
        default_int64=unseen,
    )
    with_zeros = np.vstack([weight, np.zeros_like(weight[0])])
    return graph("Gather", with_zeros, index)


def _decide(graph: "Graph", model: TableModel, neuron: Neuron, z: str) -> None:
    """Add the outputs: the prediction and, for a sigmoid, the probabilities."""
    target = model.target
    a = graph("Mul", z, neuron.gain)
    if not target.labels:
        value = graph("Add", graph("Mul", a, target.scale), target.centre)
        graph.output("prediction", graph("Squeeze", value, [1]))
        return

    if target.outputs > 1:
        index = graph("ArgMax", z, axis=1, keepdims=0)
    else:
        if neuron.tie_band is None:
            fires = graph("Greater", a, model.boundary)
        else:
            fires = _fires(graph, neuron, z, neuron.tie_band.numpy())
        index = graph("Squeeze", graph("Cast", fires, to=graph.type_of(np.int64)), [1])
        a = graph("Concat", graph("Neg", a), a, axis=1)  # a column for each of the two classes
    label = graph("Gather", np.array(target.labels, object), index)
    graph.output("prediction", label, dtype=object)

    if neuron.activation == "sigmoid":
        shares = graph("Softmax", _log_sigmoid(graph, a), axis=1)
        graph.output("probabilities", shares, len(target.labels))
        graph.columns["probabilities"] = list(target.labels)


def _log_sigmoid(graph: "Graph", a: str) -> str:
    """min(a, 0) − log(1 + exp(−|a|)), which never overflows."""
    small = graph("Exp", graph("Neg", graph("Abs", a)))
    correction = graph("Log", graph("Add", small, 1.0))
    return graph("Sub", graph("Min", a, 0.0), correction)
