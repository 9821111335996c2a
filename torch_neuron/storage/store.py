"""The model file: one safetensors file, whose metadata is JSON. docs/model-file.md describes it."""

import json
from dataclasses import asdict
from os import PathLike
from typing import Any

import safetensors.torch
import torch

from torch_neuron.neuron import Neuron
from torch_neuron.storage import atomic
from torch_neuron.storage.metadata import FORMAT, INDEXED, VERSION, no_columns, opened, schema_of
from torch_neuron.tables.encoding import Encoding
from torch_neuron.tables.evaluation import Evaluation
from torch_neuron.tables.model import TableModel
from torch_neuron.training.fit import form_of
from torch_neuron.training.run import Run

FIGURES = ("training", "held_out")


def save(model: TableModel | Neuron, path: str | PathLike[str], run: Run | None = None) -> None:
    """Write a table's model, or a neuron and, so that it can be resumed, its run."""
    if not isinstance(model, TableModel | Neuron):
        raise ValueError(f"save takes a Neuron or a TableModel, not {type(model).__name__}")
    neuron = model.neuron if isinstance(model, TableModel) else model
    if not all(parameter.isfinite().all() for parameter in neuron.parameters()):
        raise ValueError("the neuron has a weight that is NaN or infinite, so it is not saved")
    tensors = {name: t.cpu().contiguous() for name, t in neuron.state_dict().items()}
    frozen = [name for name, parameter in neuron.named_parameters() if not parameter.requires_grad]
    facts: dict[str, Any] = {"neuron": form_of(neuron) | {"frozen": frozen}}
    arrays = {}
    if isinstance(model, TableModel):
        run, encoding = run or model.run, model.encoding
        table = {"target": asdict(model.target), "missing": model.missing, "planned": model.planned}
        table |= {name: (e := getattr(model, name)) and e.to_dict() for name in FIGURES}
        if isinstance(encoding, Encoding):
            facts["table"] = table | asdict(encoding)
        else:
            facts["table"] = table | {"sparse": encoding.sparse}
            arrays = {f"features.{name}": getattr(encoding, name) for name in INDEXED}
    if run is not None:
        parts, facts["run"] = run.to_parts()
        arrays |= {f"run.{name}": array for name, array in parts.items()}
    tensors |= {name: torch.tensor(array) for name, array in arrays.items()}
    metadata = {"format": FORMAT, "format_version": str(VERSION)}
    metadata |= {name: json.dumps(value) for name, value in facts.items()}
    sources = model.sources if isinstance(model, TableModel) else ()
    atomic.write(path, safetensors.torch.save(tensors, metadata), sources)


def load(path: str | PathLike[str]) -> Any:
    """The `TableModel` or `Neuron` that `save` wrote, on the CPU. No code in the file is run."""
    with opened(path, "pt") as file:  # once, so that a save meanwhile cannot mix two models
        return _table_model(file) if "table" in file.metadata() else _trained(file)[0]


def load_run(path: str | PathLike[str]) -> Run:
    """The run that was saved with a neuron, for `fit(..., resume=run)`."""
    with opened(path, "pt") as file:
        run = _trained(file)[1]
    if run is None:
        raise ValueError(f"{path} holds no run; write one with save(neuron, path, run)")
    return run


def load_table_model(path: str | PathLike[str]) -> TableModel:
    if not isinstance(model := load(path), TableModel):
        raise no_columns(path)
    return model


def _table_model(file: Any) -> TableModel:
    schema, facts = schema_of(file), json.loads(file.metadata()["table"])
    training, held_out = (facts[name] and Evaluation(**facts[name]) for name in FIGURES)
    parts = schema.encoding, schema.target, schema.missing, _neuron(file), _run(file)
    return TableModel(*parts, facts["planned"], training, held_out)


def _trained(file: Any) -> tuple[Neuron, Run | None]:
    return _neuron(file), _run(file) if "run" in file.metadata() else None


def _run(file: Any) -> Run:
    names = (name for name in list(file.keys()) if name.startswith("run."))
    arrays = {name.removeprefix("run."): file.get_tensor(name).clone().numpy() for name in names}
    return Run.from_parts(arrays, json.loads(file.metadata()["run"]))


def _neuron(file: Any) -> Neuron:
    form = json.loads(file.metadata()["neuron"])
    frozen, weight = form.pop("frozen"), file.get_tensor("weight")
    if weight.shape != (form["out_features"], form["in_features"]):
        raise ValueError(f"weights of shape {tuple(weight.shape)}")
    form["dtype"] = weight.dtype
    neuron = Neuron(**form, seed=0)
    neuron.load_state_dict({name: file.get_tensor(name) for name in neuron.state_dict()})
    for name, parameter in neuron.named_parameters():
        if not parameter.isfinite().all():
            raise ValueError("a weight is NaN or infinite")
        parameter.requires_grad = name not in frozen
    return neuron
