"""Writes a model as an ONNX graph that takes the file's own values."""

import json
from copy import deepcopy
from importlib.util import find_spec
from os import PathLike
from typing import Any

import numpy as np
import torch

from torch_neuron import checks
from torch_neuron.neuron import Neuron
from torch_neuron.storage import atomic
from torch_neuron.tables.columns import Column
from torch_neuron.tables.encoding import Encoding
from torch_neuron.tables.model import TableModel
from torch_neuron.tensors import Array, tie_tolerance
from torch_neuron.training.plan import weights_of

OPSETS, IR_VERSION = {"": 17, "ai.onnx.ml": 3}, 8  # old enough for runtimes from 2022 on
SMOOTH = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "identity": "Identity"}


class _Graph:
    """Collects nodes. A string is the name of a value, and anything else becomes a constant."""

    def __init__(self, dtype: str) -> None:
        import onnx

        self.helper, self.tensor, self.dtype = onnx.helper, onnx.numpy_helper.from_array, dtype
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.columns: dict[str, str] = {}  # the names of each input's and output's columns

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(self.helper.make_node(operator, names, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"constant_{len(self.constants)}"
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.constants.append(self.tensor(array, name))
        return name

    def type_of(self, dtype: Any = None) -> int:
        return int(self.helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype)))

    def input(self, name: str, columns: list[str], dtype: Any = None) -> str:
        shape: list[Any] = ["rows", len(columns)]
        self.inputs.append(self.helper.make_tensor_value_info(name, self.type_of(dtype), shape))
        self.columns[name] = json.dumps(columns)
        return name

    def output(self, name: str, value: str, *width: int, dtype: Any = None) -> None:
        self("Identity", value, name=name)
        shape: list[Any] = ["rows", *width]
        self.outputs.append(self.helper.make_tensor_value_info(name, self.type_of(dtype), shape))

    def content(self) -> bytes:
        helper = self.helper
        graph = helper.make_graph(self.nodes, "neuron", self.inputs, self.outputs, self.constants)
        domains = {node.domain for node in self.nodes}
        opsets = [helper.make_opsetid(domain, OPSETS[domain]) for domain in sorted(domains)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="torch_neuron"
        )
        helper.set_model_props(model, self.columns)
        return bytes(model.SerializeToString())


def export_onnx(
    model: TableModel | Neuron, path: str | PathLike[str], dtype: Any = "float32"
) -> dict[str, list[str]]:
    """Write an ONNX file, and return the names of the columns of each of its inputs."""
    if find_spec("onnx") is None:
        raise ValueError('ONNX export needs the onnx package: run pip install ".[onnx]" in a clone')
    dtype = checks.choice("dtype", str(dtype).removeprefix("torch."), ("float32", "float64"))
    graph = _Graph(dtype)
    neuron = deepcopy(model if isinstance(model, Neuron) else model.neuron)
    neuron = neuron.to("cpu", getattr(torch, dtype))  # which also widens its band for ties
    if isinstance(model, Neuron):
        _bare(graph, neuron)
    else:
        _decide(graph, model, neuron, _z(graph, model, neuron))
    atomic.write(path, graph.content(), () if isinstance(model, Neuron) else model.sources)
    return {value.name: json.loads(graph.columns[value.name]) for value in graph.inputs}


def _bare(graph: _Graph, neuron: Neuron) -> None:
    weights, threshold = weights_of(neuron), neuron.threshold
    x = graph.input("inputs", [f"x{j + 1}" for j in range(neuron.in_features)])
    z = graph("Add", graph("MatMul", x, weights[:, :-1].T), weights[:, -1] - threshold)
    if neuron.tie_band is None:
        y = graph(SMOOTH[neuron.activation], graph("Mul", z, neuron.gain))
    else:
        band: Any = neuron.tie_band.numpy()
        if not band.all():  # untrained, so as in `Neuron`, it is the rounding error of this sum
            size = graph("MatMul", graph("Abs", x), np.abs(weights[:, :-1].T))
            size = graph("Add", size, np.abs(weights[:, -1]) + abs(threshold))
            band = graph("Mul", size, tie_tolerance(neuron.weight.dtype))
        y = graph("Where", _fires(graph, neuron, z, band), 1.0, float(neuron.formulas.low))
    graph.output("output", y, neuron.out_features)


def _fires(graph: _Graph, neuron: Neuron, z: str, band: Any) -> str:
    if neuron.fire_at_threshold:
        return graph("GreaterOrEqual", z, graph("Neg", band))
    return graph("Greater", z, band)


def _z(graph: _Graph, model: TableModel, neuron: Neuron) -> str:
    encoding, weights = model.encoding, weights_of(neuron)
    weight = weights[:, :-1].T
    z: Any = weights[:, -1] - neuron.threshold
    if not isinstance(encoding, Encoding):
        x = graph("Sub", graph.input("inputs", encoding.names), encoding.centre)
        return graph("Add", graph("MatMul", graph("Div", x, encoding.scale), weight), z)
    ends = np.cumsum([len(column.inputs) for column in encoding.used])
    parts = list(zip(encoding.used, np.split(weight, ends[:-1]), strict=True))
    if numbers := [part for part in parts if part[0].kind != "category"]:
        z = graph("Add", _numbers(graph, numbers), z)
    if categories := [part for part in parts if part[0].kind == "category"]:
        words = graph.input("categories", [column.name for column, _ in categories], object)
        for j, (column, own) in enumerate(categories):
            z = graph("Add", _category(graph, graph("Gather", words, j, axis=1), column, own), z)
    return str(z)


def _numbers(graph: _Graph, parts: list[tuple[Column, Array]]) -> str:
    x = graph.input("inputs", [column.name for column, _ in parts])
    fill, centre, scale = np.array([(c.fill, c.centre, c.scale) for c, _ in parts]).T
    missing = graph("IsNaN", x)
    scaled = graph("Div", graph("Sub", graph("Where", missing, fill, x), centre), scale)
    flags = np.array([own[-1] * column.flags_missing for column, own in parts])
    flagged = graph("MatMul", graph("Cast", missing, to=graph.type_of()), flags)
    return graph("Add", graph("MatMul", scaled, np.array([own[0] for _, own in parts])), flagged)


def _category(graph: _Graph, words: str, column: Column, weight: Array) -> str:
    """Each word's own weights: "" is a missing cell, and an unseen word has zeros."""
    keys = [*column.levels, *[""] * column.flags_missing]
    places = {"keys_strings": keys, "values_int64s": range(len(keys)), "default_int64": len(keys)}
    index = graph("LabelEncoder", words, domain="ai.onnx.ml", **places)  # type: ignore[arg-type]
    return graph("Gather", np.vstack([weight, np.zeros_like(weight[:1])]), index)


def _decide(graph: _Graph, model: TableModel, neuron: Neuron, z: str) -> None:
    target, a = model.target, graph("Mul", z, neuron.gain)
    if not target.labels:
        value = graph("Add", graph("Mul", a, target.scale), target.centre)
        graph.output("prediction", graph("Squeeze", value, [1]))
        return
    if target.outputs > 1:
        index = graph("ArgMax", z, axis=1, keepdims=0)
    else:
        if neuron.tie_band is None:
            on = graph("Greater", a, model.boundary)
        else:
            on = _fires(graph, neuron, z, neuron.tie_band.numpy())
        index = graph("Squeeze", graph("Cast", on, to=graph.type_of(np.int64)), [1])
        a = graph("Concat", graph("Neg", a), a, axis=1)
    graph.output(
        "prediction", graph("Gather", np.array(target.labels, object), index), dtype=object
    )
    if neuron.activation == "sigmoid":
        # log sigmoid(a) = min(a, 0) − log(1 + exp(−|a|)), which never overflows.
        tail = graph("Log", graph("Add", graph("Exp", graph("Neg", graph("Abs", a))), 1.0))
        shares = graph("Softmax", graph("Sub", graph("Min", a, 0.0), tail), axis=1)
        graph.output("probabilities", shares, len(target.labels))
        graph.columns["probabilities"] = json.dumps(target.labels)
