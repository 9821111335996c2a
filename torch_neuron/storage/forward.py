"""A model's forward pass in ONNX's operators, from a table's own values to the prediction.

It follows `Encoding.inputs`, `Neuron.z`, `ties.resolve` and `prediction`, step by step.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torch_neuron import ties
from torch_neuron.network import Model, neurons_of
from torch_neuron.neuron import Neuron
from torch_neuron.prediction import boundary
from torch_neuron.storage.graph import Graph
from torch_neuron.tables.columns import Column
from torch_neuron.tables.encoding import AnyEncoding, Encoding
from torch_neuron.tables.predictor import Predictor
from torch_neuron.tensors import Array

EVERY_INPUT = slice(None)


class Part(NamedTuple):
    """Some of a layer's inputs, as a value in the graph."""

    value: str  # A matrix of numbers or, for a category, the index of the one input that is 1.
    inputs: Any = EVERY_INPUT  # Their positions among the layer's inputs.
    is_category: bool = False


def graph_of(model: Predictor | Model, dtype: str) -> Graph:
    graph = Graph(dtype)
    if isinstance(model, Predictor):
        _add_table_model(graph, model)
    else:
        _add_bare_model(graph, model)
    return graph


def _add_bare_model(graph: Graph, model: Model) -> None:
    layers = neurons_of(model)
    x = graph.input("inputs", [f"x{j + 1}" for j in range(layers[0].in_features)])
    z = _output_z(graph, layers, [Part(x)])
    graph.output("output", _activate(graph, layers[-1], z), layers[-1].out_features)


def _add_table_model(graph: Graph, model: Predictor) -> None:
    target, last = model.target, model.layers[-1]
    z = _output_z(graph, model.layers, _encode(graph, model.encoding))
    a = graph("Mul", z, last.gain)
    if not target.labels:
        value = graph("Add", graph("Mul", a, target.scale), target.centre)
        graph.output("prediction", graph("Squeeze", value, [1]))
        return

    label = graph("Gather", np.array(target.labels, object), _class_index(graph, last, z))
    graph.output("prediction", label, dtype=object)
    if last.formulas.probability:
        graph.output("probabilities", _probabilities(graph, last, a), len(target.labels))
        graph.columns["probabilities"] = list(target.labels)


def _encode(graph: Graph, encoding: AnyEncoding) -> list[Part]:
    """Add the graph's inputs, and turn them into those of the first layer."""
    if not isinstance(encoding, Encoding):
        x = graph.input("inputs", encoding.names)
        return [Part(graph("Div", graph("Sub", x, encoding.centre), encoding.scale))]

    # Each column is paired with the position of its first input.
    numbers: list[tuple[Column, int]] = []
    categories: list[tuple[Column, int]] = []
    start = 0
    for column in encoding.used:
        group = categories if column.kind == "category" else numbers
        group.append((column, start))
        start += len(column.inputs)

    parts = _encode_numbers(graph, numbers) if numbers else []
    if categories:
        table = graph.input("categories", [column.name for column, _ in categories], object)
        for j, (column, start) in enumerate(categories):
            words = graph("Gather", table, j, axis=1)
            inputs = slice(start, start + len(column.inputs))
            parts.append(Part(_level_index(graph, words, column), inputs, is_category=True))
    return parts


def _encode_numbers(graph: Graph, numbers: list[tuple[Column, int]]) -> list[Part]:
    columns = [column for column, _ in numbers]
    starts = np.array([start for _, start in numbers])
    x = graph.input("inputs", [column.name for column in columns])
    missing = graph("IsNaN", x)
    filled = graph("Where", missing, [column.fill for column in columns], x)
    centred = graph("Sub", filled, [column.centre for column in columns])
    scaled = graph("Div", centred, [column.scale for column in columns])
    parts = [Part(scaled, starts)]

    flagged = [j for j, column in enumerate(columns) if column.flags_missing]
    if flagged:
        flags = graph("Cast", graph("Gather", missing, flagged, axis=1), to=graph.type_of())
        parts.append(Part(flags, starts[flagged] + 1))
    return parts


def _level_index(graph: Graph, words: str, column: Column) -> str:
    """Each word's position among the levels. "" is a missing cell, and unseen words come last."""
    keys = [*column.levels, ""] if column.flags_missing else list(column.levels)
    return graph(
        "LabelEncoder",
        words,
        domain="ai.onnx.ml",
        keys_strings=keys,
        values_int64s=range(len(keys)),
        default_int64=len(keys),
    )


def _output_z(graph: Graph, layers: Sequence[Neuron], parts: list[Part]) -> str:
    *hidden, last = layers
    for neuron in hidden:
        y = _activate(graph, neuron, _z(graph, neuron, parts))
        parts = [Part(y)]
    return _z(graph, last, parts)


def _z(graph: Graph, neuron: Neuron, parts: list[Part]) -> str:
    """net − threshold. Where that is a tie on paper, it is exactly a tie here."""
    weight = _as_array(neuron.weight).T  # It has a row for each input.
    bias = np.zeros(neuron.out_features) if neuron.bias is None else _as_array(neuron.bias)
    has_ties = neuron.formulas.has_ties
    terms = [graph.constant(bias - neuron.threshold)]
    sizes = [graph.constant(abs(bias) + abs(neuron.threshold))] if has_ties else []

    for part in parts:
        w = weight[part.inputs]
        if part.is_category:
            for_unseen = np.zeros(neuron.out_features)
            terms.append(graph("Gather", np.vstack([w, for_unseen]), part.value))
            if has_ties:
                sizes.append(graph("Abs", terms[-1]))
        else:
            stored = graph.constant(w)
            terms.append(graph("MatMul", part.value, stored))
            if has_ties:
                sizes.append(graph("MatMul", graph("Abs", part.value), graph("Abs", stored)))

    z = graph("Sum", *terms)
    return _resolve_ties(graph, neuron, z, graph("Sum", *sizes)) if has_ties else z


def _resolve_ties(graph: Graph, neuron: Neuron, z: str, size: str) -> str:
    # Rounding comes from the weights as they were trained, and from the graph's own sums.
    eps = max(ties.epsilon(neuron.weight.dtype), ties.epsilon(getattr(torch, graph.dtype)))
    exact: Any = 0.0
    if neuron.formulas.joint:
        winner = graph("ArgMax", z, axis=1)
        exact = graph("GatherElements", z, winner, axis=1)
        size = graph("Add", size, graph("GatherElements", size, winner, axis=1))
    distance = graph("Abs", graph("Sub", z, exact))
    is_tie = graph("Less", distance, graph("Mul", size, eps))
    return graph("Where", is_tie, exact, z)


def _activate(graph: Graph, neuron: Neuron, z: str) -> str:
    activation = neuron.formulas
    if activation.hard and not activation.joint:
        comparison = "GreaterOrEqual" if neuron.fire_at_threshold else "Greater"
        return graph("Where", graph(comparison, z, 0.0), 1.0, activation.off)
    if activation.onnx is None:
        raise ValueError(f"activation {activation.name!r} has no ONNX operator in its entry")
    if not activation.hard:
        return graph(activation.onnx, graph("Mul", z, neuron.gain))
    # Runtimes have this operator in float32 only, so it is given 1 for the largest z and else 0.
    is_largest = graph("Equal", z, graph("ReduceMax", z, axes=[1]))
    y = graph(activation.onnx, graph("Cast", is_largest, to=graph.type_of(np.float32)))
    return graph("Cast", y, to=graph.type_of())


def _class_index(graph: Graph, last: Neuron, z: str) -> str:
    if last.out_features > 1:
        return graph("ArgMax", z, axis=1, keepdims=0)
    if last.formulas.hard:
        is_on = graph("Greater", _activate(graph, last, z), 0.0)
    else:
        is_on = graph("Greater", graph("Mul", z, last.gain), boundary(last.formulas))
    return graph("Squeeze", graph("Cast", is_on, to=graph.type_of(np.int64)), [1])


def _probabilities(graph: Graph, last: Neuron, a: str) -> str:
    if last.formulas.joint:
        return graph("Softmax", a, axis=1)
    if last.out_features == 1:
        a = graph("Concat", graph("Neg", a), a, axis=1)  # Each of the two classes gets a column.
    # log sigmoid(a) is min(a, 0) − log(1 + exp(−|a|)), which never overflows.
    small = graph("Exp", graph("Neg", graph("Abs", a)))
    log_sigmoid = graph("Sub", graph("Min", a, 0.0), graph("Log", graph("Add", small, 1.0)))
    return graph("Softmax", log_sigmoid, axis=1)


def _as_array(parameter: torch.Tensor) -> Array:
    return parameter.detach().cpu().double().numpy(force=True)
