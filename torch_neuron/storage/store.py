"""`save` and `load`. docs/model-file.md describes the file."""

import json
from os import PathLike
from typing import Any

import torch

from torch_neuron.network import Model, Network, neurons_of
from torch_neuron.neuron import Neuron
from torch_neuron.storage import atomic, container, version_1
from torch_neuron.storage.container import DESCRIPTION, MODEL
from torch_neuron.storage.description import Description, Table, require, to_json, validated
from torch_neuron.storage.tensors import (
    Tensors,
    pack_features,
    pack_layer,
    pack_run,
    unpack_features,
    unpack_layer,
    unpack_run,
)
from torch_neuron.tables.encoding import AnyEncoding, Encoding
from torch_neuron.tables.model import TableModel
from torch_neuron.tables.text import printable
from torch_neuron.training.run import Run

LONGEST_FAULT = 300  # In characters. A message may quote a damaged file.


def save(model: TableModel | Model, path: str | PathLike[str], run: Run | None = None) -> None:
    """Write a table's model, or a neuron or a network and, so that it can be resumed, its run."""
    if not isinstance(model, TableModel | Model):
        kind = type(model).__name__
        raise ValueError(f"save takes a Neuron, a Network or a TableModel, not {kind}")
    if run is not None and not isinstance(run, Run):
        raise ValueError(f"run must be the Run that fit returned, not {type(run).__name__}")
    sources = model.sources if isinstance(model, TableModel) else ()
    with atomic.uninterrupted():  # Ctrl-C at the last moment must not cost a finished run.
        description, tensors = _pack(model, run)
        text = bytearray(to_json(description))
        tensors[DESCRIPTION] = torch.frombuffer(text, dtype=torch.uint8)
        atomic.write(path, container.pack(tensors), MODEL, sources)


def load(path: str | PathLike[str]) -> Any:
    """The model that `save` wrote, on the CPU. No code in the file is run."""
    model, _ = _read(path)
    return model


def load_run(path: str | PathLike[str]) -> Run:
    """The run that was saved with a neuron, for `fit(..., resume=run)`."""
    _, run = _read(path)
    if run is None:
        raise ValueError(f"{path} holds no run; write one with save(neuron, path, run)")
    return run


def load_table_model(path: str | PathLike[str]) -> TableModel:
    model, _ = _read(path)
    if not isinstance(model, TableModel):
        raise ValueError(
            f"{path} holds a bare neuron or network, which knows no columns; use a model from "
            "`torch-neuron train`, or load it in Python"
        )
    return model


def _pack(model: TableModel | Model, run: Run | None) -> tuple[Description, Tensors]:
    tensors: Tensors = {}
    table = None
    if isinstance(model, TableModel):
        table, tensors = _pack_table(model)
        run = run or model.run
        model = model.neuron

    layers = []
    for index, neuron in enumerate(neurons_of(model)):
        layer, layer_tensors = pack_layer(index, neuron)
        layers.append(layer)
        tensors |= layer_tensors

    run_facts = None
    if run is not None:
        run_facts, run_tensors = pack_run(run)
        tensors |= run_tensors
    is_network = not isinstance(model, Neuron)
    return Description(layers, is_network, run_facts, table), tensors


def _pack_table(model: TableModel) -> tuple[Table, Tensors]:
    if isinstance(model.encoding, Encoding):
        encoding, sparse, tensors = model.encoding, False, {}
    else:
        encoding, sparse, tensors = None, model.encoding.sparse, pack_features(model.encoding)
    table = Table(
        encoding=encoding,
        sparse=sparse,
        scaled=model.encoding.scaled,
        target=model.target,
        missing=tuple(model.missing),
        training=model.training,
        held_out=model.held_out,
        needs_float64=model.needs_float64,
        class_weight=model.class_weight,
    )
    return table, tensors


def _read(path: str | PathLike[str]) -> tuple[TableModel | Model, Run | None]:
    version, metadata, tensors = container.unpack(path)
    try:
        if version == 1:
            return _unpack(*version_1.migrate(metadata, tensors))
        text = tensors.pop(DESCRIPTION, torch.empty(0, device="cpu"))
        require(text.dtype == torch.uint8, "its description is missing")
        return _unpack(validated(json.loads(text.numpy().tobytes())), tensors)
    except (ValueError, RecursionError) as error:
        fault = printable(str(error)[:LONGEST_FAULT])
        raise ValueError(f"{path} is damaged: {fault}") from None


def _unpack(description: Description, tensors: Tensors) -> tuple[TableModel | Model, Run | None]:
    layers = [unpack_layer(i, layer, tensors) for i, layer in enumerate(description.layers)]
    bare = _stacked(layers) if description.network else layers[0]
    model: TableModel | Model = bare
    run = None
    if description.run is not None:
        run = unpack_run(description.run, tensors)
        if description.table is not None:
            model = _unpack_table(description.table, bare, run, tensors)
    require(not tensors, f"nothing describes the tensors {sorted(tensors)}")
    return model, run


def _stacked(layers: list[Neuron]) -> Network:
    """A network of these layers. Layers that do not fit together are refused."""
    network = Network(1, 1, device="cpu", seed=0)  # Its own layer makes way for those read.
    del network[0]
    network.extend(layers)
    neurons_of(network)
    return network


def _unpack_table(table: Table, neuron: Model, run: Run, tensors: Tensors) -> TableModel:
    layers = neurons_of(neuron)
    dtype = layers[0].weight.dtype
    require(dtype in (torch.float32, torch.float64), f"no table's model is in {dtype}")
    inputs, outputs = layers[0].in_features, layers[-1].out_features
    encoding: AnyEncoding = table.encoding or unpack_features(inputs, table, tensors)
    require(len(encoding.scale) == inputs, "the columns do not match the weights")
    require(table.target.outputs == outputs, "the labels do not match the weights")
    if not table.target.labels:
        require(layers[-1].formulas.linear, "the target is a number, but the output is not linear")
    return TableModel(
        encoding=encoding,
        target=table.target,
        missing=table.missing,
        neuron=neuron,
        run=run,
        training=table.training,
        held_out=table.held_out,
        needs_float64=table.needs_float64,
        class_weight=table.class_weight,
    )
