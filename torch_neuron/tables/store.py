"""The model file: one safetensors file, whose metadata is JSON. docs/model-file.md describes it."""

import json
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from torch_neuron.neuron import Neuron
from torch_neuron.tables import atomic
from torch_neuron.tables.columns import Column
from torch_neuron.tables.encoding import AnyEncoding, Encoding, IndexedEncoding
from torch_neuron.tables.evaluation import Evaluation
from torch_neuron.tables.model import TableModel
from torch_neuron.tables.target import Target
from torch_neuron.training.fit import form_of
from torch_neuron.training.run import Run

FORMAT, VERSION = "torch_neuron", 1
INDEXED = ("indices", "centre", "scale")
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
    return _load(path)[0]


def load_run(path: str | PathLike[str]) -> Run:
    """The run that was saved with a neuron, for `fit(..., resume=run)`."""
    if (run := _load(path)[1]) is None:
        raise ValueError(f"{path} holds no run; write one with save(neuron, path, run)")
    return run


def load_table_model(path: str | PathLike[str]) -> TableModel:
    if not isinstance(model := load(path), TableModel):
        raise ValueError(
            f"{path} holds a bare neuron, which knows no columns; use a model from "
            "`torch-neuron train`, or load it in Python"
        )
    return model


def _load(path: str | PathLike[str]) -> tuple[TableModel | Neuron, Run | None]:
    with Path(path).open("rb") as raw:
        start = raw.read(9)
    foreign = f"{path} is not a torch_neuron model file"
    if len(start) == 9 and start[4:] != b"\0\0\0\0{":  # a header's length, then its JSON
        raise ValueError(foreign)
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError(f"{foreign}: it is a safetensors file from another program")
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
    except SafetensorError:
        raise ValueError(f"{path} is truncated or damaged; save or copy it again") from None
    version = metadata.get("format_version", "")
    if version.isdecimal() and int(version) > VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this program's {VERSION}; "
            "update torch_neuron"
        )
    try:
        neuron, run = _neuron(json.loads(metadata["neuron"]), tensors), None
        if "run" in metadata:
            run = Run.from_parts(_under("run.", tensors), json.loads(metadata["run"]))
        if "table" not in metadata or run is None:
            return neuron, run
        return _table_model(json.loads(metadata["table"]), tensors, neuron, run), run
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        fault = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise ValueError(f"{path} is damaged: its parts do not fit together ({fault})") from None


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Any]:
    return {k.removeprefix(prefix): t.numpy() for k, t in tensors.items() if k.startswith(prefix)}


def _neuron(form: dict[str, Any], tensors: dict[str, Tensor]) -> Neuron:
    frozen, weight = form.pop("frozen"), tensors["weight"]
    if weight.shape != (form["out_features"], form["in_features"]):
        raise ValueError(f"weights of shape {tuple(weight.shape)}")
    form["dtype"] = weight.dtype
    neuron = Neuron(**form, seed=0)
    neuron.load_state_dict({name: tensors[name] for name in neuron.state_dict()})
    for name, parameter in neuron.named_parameters():
        if not parameter.isfinite().all():
            raise ValueError("a weight is NaN or infinite")
        parameter.requires_grad = name not in frozen
    return neuron


def _table_model(
    facts: dict[str, Any], tensors: dict[str, Tensor], neuron: Neuron, run: Run
) -> TableModel:
    encoding: AnyEncoding
    if "columns" in facts:
        columns = (Column(**c | {"levels": tuple(c["levels"])}) for c in facts["columns"])
        encoding = Encoding(tuple(columns), facts["named"], facts["marks"])
    else:
        encoding = IndexedEncoding(**_under("features.", tensors), sparse=facts["sparse"])
    target = Target(**facts["target"] | {"labels": tuple(facts["target"]["labels"])})
    if (target.outputs, len(encoding.names)) != neuron.weight.shape:
        raise ValueError("the columns or labels do not match the weights")
    training, held_out = (facts[name] and Evaluation(**facts[name]) for name in FIGURES)
    planned, missing = facts["planned"], facts["missing"]
    return TableModel(neuron, encoding, target, missing, run, planned, training, held_out)
