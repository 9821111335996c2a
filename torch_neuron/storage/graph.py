"""Builds an ONNX graph, one operator at a time."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from torch_neuron.tensors import Array

OPSETS = {"": 17, "ai.onnx.ml": 3}  # These versions are old enough for runtimes from 2022 on.
IR_VERSION = 8


class TooLargeError(ValueError):
    """A constant would be infinite in the graph's type."""


class Graph:
    """Collects nodes: `graph("Add", x, 1.0)` adds one and returns the name of its result.

    Among an operator's inputs, a string is the name of a value and anything else is a constant.
    """

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype  # Every floating-point number in the graph has it.
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.columns: dict[str, list[str]] = {}  # The names of each input's and output's columns.

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        result = f"{operator}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(onnx.helper.make_node(operator, names, [result], **attributes))
        return result

    def constant(self, value: Any) -> str:
        """Store a value in the graph, and return its name."""
        name = f"constant_{len(self.constants)}"
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = self._in_own_dtype(array)
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return name

    def _in_own_dtype(self, array: Array) -> Array:
        if not np.isfinite(array).all():
            raise ValueError("the model has a weight that is NaN or infinite, so it is not written")
        if float(np.abs(array).max(initial=0)) > float(np.finfo(self.dtype).max):
            raise TooLargeError(f"the model holds a number that is too large for {self.dtype}")
        return array.astype(self.dtype)

    def type_of(self, dtype: Any = None) -> int:
        """ONNX's code for a NumPy type, by default for the graph's own."""
        return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype)))

    def input(self, name: str, columns: Sequence[str], dtype: Any = None) -> str:
        shape: list[Any] = ["rows", len(columns)]
        self.inputs.append(onnx.helper.make_tensor_value_info(name, self.type_of(dtype), shape))
        self.columns[name] = list(columns)
        return name

    def output(self, name: str, value: str, *width: int, dtype: Any = None) -> None:
        self.nodes.append(onnx.helper.make_node("Identity", [value], [name]))
        shape: list[Any] = ["rows", *width]
        self.outputs.append(onnx.helper.make_tensor_value_info(name, self.type_of(dtype), shape))

    def content(self) -> bytes:
        """The bytes of the ONNX file."""
        helper = onnx.helper
        graph = helper.make_graph(self.nodes, "neuron", self.inputs, self.outputs, self.constants)
        domains = sorted({node.domain for node in self.nodes})
        opsets = [helper.make_opsetid(domain, OPSETS[domain]) for domain in domains]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="torch_neuron"
        )
        metadata = {name: json.dumps(columns) for name, columns in self.columns.items()}
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())
