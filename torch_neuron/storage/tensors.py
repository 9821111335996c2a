"""A model's layers, run and LIBSVM encoding as named tensors, and back again.

Each tensor that is read must have the shape and the type that the description calls for.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_neuron.neuron import Neuron
from torch_neuron.settings import Settings
from torch_neuron.storage.description import Form, Layer, RunFacts, Table, require
from torch_neuron.tables.indexed import IndexedEncoding
from torch_neuron.tensors import Array, dtype_name
from torch_neuron.training.history import as_records
from torch_neuron.training.run import Run, form_of
from torch_neuron.training.state import State

Tensors = dict[str, Tensor]
FEATURES = {"indices": "int64", "centre": "float64", "scale": "float64"}
COUNTS = ("epoch", "updates")  # The history's columns that are always whole numbers.


def _tensor(array: Array) -> Tensor:
    # NumPy calls a one-row column of a record array contiguous, but torch refuses its stride.
    # A copy has plain strides.
    return torch.from_numpy(array.copy(order="C"))


def take(tensors: Tensors, name: str, shape: tuple[int, ...], *dtypes: str) -> Tensor:
    """Remove a tensor from those that were read, and return it if it is as expected."""
    require(name in tensors, f"the tensor {name!r} is missing")
    tensor = tensors.pop(name)
    found = tuple(tensor.shape)
    require(found == shape, f"the tensor {name!r} has the shape {found}, not {shape}")
    dtype = dtype_name(tensor.dtype)
    require(dtype in dtypes, f"the tensor {name!r} holds {dtype}, not {dtypes[0]}")
    return tensor


def pack_layer(index: int, neuron: Neuron) -> tuple[Layer, Tensors]:
    tensors = {}
    frozen: list[Any] = []
    for name in ("weight", "bias"):
        tensor = getattr(neuron, name)
        if tensor is None:
            continue
        if not tensor.isfinite().all():
            raise ValueError("the neuron has a weight that is NaN or infinite, so it is not saved")
        tensors[f"layers.{index}.{name}"] = tensor.detach().cpu().contiguous()
        if isinstance(tensor, torch.nn.Parameter) and not tensor.requires_grad:
            frozen.append(name)
    return Layer(**form_of(neuron), frozen=frozen), tensors


def unpack_layer(index: int, layer: Layer, tensors: Tensors) -> Neuron:
    prefix = f"layers.{index}."
    # The weights come first, so that a wrong size in the description allocates nothing.
    shape = (layer.out_features, layer.in_features)
    state = {"weight": take(tensors, prefix + "weight", shape, layer.dtype)}
    arguments: dict[str, Any] = asdict(layer) | {"dtype": state["weight"].dtype}
    del arguments["frozen"]
    # The seed keeps torch's global generator untouched.
    neuron = Neuron(**arguments, device="cpu", seed=0)

    for name in neuron.state_dict().keys() - {"weight"}:
        state[name] = take(tensors, prefix + name, (layer.out_features,), layer.dtype)
    for name, tensor in state.items():
        require(bool(tensor.isfinite().all()), f"the {name} is NaN or infinite")
    neuron.load_state_dict(state)
    for name, parameter in neuron.named_parameters():
        parameter.requires_grad = name not in layer.frozen
    return neuron


def pack_features(encoding: IndexedEncoding) -> Tensors:
    return {f"features.{name}": _tensor(getattr(encoding, name)) for name in FEATURES}


def unpack_features(count: int, table: Table, tensors: Tensors) -> IndexedEncoding:
    indices, centre, scale = (
        take(tensors, f"features.{name}", (count,), dtype).numpy()
        for name, dtype in FEATURES.items()
    )
    in_order = indices[0] >= 0 and (indices[1:] > indices[:-1]).all()
    require(bool(in_order), "the features' indices are not in order")
    with np.errstate(all="ignore"):
        usable = (scale > 0) & np.isfinite(scale) & np.isfinite(centre / scale)
    require(bool(usable.all()), "a feature's centre or scale is impossible")
    return IndexedEncoding(indices, centre, scale, table.sparse, table.scaled)


def pack_run(run: Run) -> tuple[RunFacts, Tensors]:
    columns = list(run.history.dtype.names or ())
    facts = RunFacts(
        stop=run.stop,
        backend=run.backend,
        layers=[Form(**form) for form in run.layers],
        history=columns,
        settings=run.settings,
        scores=run.scores,
        validation=run.validation,
        planned=run.planned,
    )
    tensors = {"run.initial": _tensor(run.initial), "run.scale": _tensor(run.scale)}
    for name in columns:
        tensors[f"run.history.{name}"] = _tensor(run.history[name])
    for name, field in run.state._asdict().items():
        if field is not None:
            tensors[f"run.state.{name}"] = _tensor(field)
    return facts, tensors


def unpack_run(facts: RunFacts, tensors: Tensors) -> Run:
    dtype = facts.layers[0].dtype
    require(dtype in ("float32", "float64"), f"no run trains in {dtype}")
    count = sum(form.out_features * (form.in_features + 1) for form in facts.layers)
    state = _unpack_state(facts.settings, count, dtype, tensors)

    epochs = int(state.epoch[0])
    columns = {}
    for name in facts.history:
        dtypes = ("int64",) if name in COUNTS else ("float64", "float32", "int64")
        columns[name] = take(tensors, f"run.history.{name}", (epochs,), *dtypes).numpy()
    return Run(
        stop=facts.stop,
        settings=facts.settings,
        history=as_records(columns),
        scores=facts.scores,
        validation=facts.validation,
        backend=facts.backend,
        layers=[asdict(form) for form in facts.layers],
        state=state,
        initial=take(tensors, "run.initial", (1, count), dtype).numpy(),
        scale=take(tensors, "run.scale", (1,), "float64").numpy(),
        planned=facts.planned,
    )


def _unpack_state(settings: Settings, count: int, dtype: str, tensors: Tensors) -> State:
    """The state of one trial with `count` parameters, with the fields that its settings need."""
    expected: dict[str, tuple[tuple[int, ...], str]] = {
        "epoch": ((1,), "int64"),
        "params": ((1, count), dtype),
        "change": ((1, count), dtype),
        "clean": ((1,), "bool"),
    }
    if settings.keep == "average":
        expected["total"] = ((1, count), "float64")
        expected["averaged"] = ((1,), "int64")
    if settings.keep == "best":
        expected["best"] = ((1, count), dtype)
    if settings.keep == "best" or settings.patience is not None:
        expected["best_score"] = ((1,), "float64")
        expected["best_epoch"] = ((1,), "int64")
    if "run.state.anchor" in tensors:
        expected["anchor"] = ((1, 2, count), dtype)

    fields = {}
    for name, (shape, field_dtype) in expected.items():
        fields[name] = take(tensors, f"run.state.{name}", shape, field_dtype).numpy()
    return State(**fields)
