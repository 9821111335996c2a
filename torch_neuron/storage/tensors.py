"""A model's layers, run and LIBSVM encoding as named tensors, and back again.

Each tensor that is read must have the shape and the type that the description calls for.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_neuron.neuron import Neuron
from torch_neuron.storage.description import Form, Layer, RunFacts, require
from torch_neuron.tables.encoding import IndexedEncoding
from torch_neuron.tensors import Array
from torch_neuron.training.fit import form_of
from torch_neuron.training.run import Run

Tensors = dict[str, Tensor]
FEATURES = {"indices": "int64", "centre": "float64", "scale": "float64"}
COUNTS = ("epoch", "updates")  # the history's columns that are always whole numbers


def _tensor(array: Array) -> Tensor:
    # NumPy calls a one-row column of a record array contiguous, but torch refuses its stride.
    # A copy has plain strides.
    return torch.from_numpy(array.copy(order="C"))


def _take(tensors: Tensors, name: str, shape: tuple[int, ...], *dtypes: str) -> Tensor:
    """Remove a tensor from those that were read, and return it if it is as expected."""
    require(name in tensors, f"the tensor {name!r} is missing")
    tensor = tensors.pop(name)
    found = tuple(tensor.shape)
    require(found == shape, f"the tensor {name!r} has the shape {found}, not {shape}")
    dtype = str(tensor.dtype).removeprefix("torch.")
    require(dtype in dtypes, f"the tensor {name!r} holds {dtype}, not {dtypes[0]}")
    return tensor


def pack_layer(index: int, neuron: Neuron) -> tuple[Layer, Tensors]:
    tensors = {}
    for name in ("weight", "bias", "tie_band"):
        tensor = getattr(neuron, name)
        if tensor is None:
            continue
        if not tensor.isfinite().all():
            raise ValueError("the neuron has a weight that is NaN or infinite, so it is not saved")
        tensors[f"layers.{index}.{name}"] = tensor.detach().cpu().contiguous()
    frozen: list[Any] = []
    for name in ("weight", "bias"):
        parameter = getattr(neuron, name)
        if isinstance(parameter, torch.nn.Parameter) and not parameter.requires_grad:
            frozen.append(name)
    return Layer(**form_of(neuron), frozen=frozen), tensors


def unpack_layer(index: int, layer: Layer, tensors: Tensors) -> Neuron:
    prefix = f"layers.{index}."
    # The weights come first, so that a wrong size in the description allocates nothing.
    shape = (layer.out_features, layer.in_features)
    state = {"weight": _take(tensors, prefix + "weight", shape, layer.dtype)}
    arguments: dict[str, Any] = asdict(layer) | {"dtype": state["weight"].dtype}
    del arguments["frozen"]
    neuron = Neuron(**arguments, seed=0)  # The seed keeps torch's global generator untouched.

    for name in neuron.state_dict().keys() - {"weight"}:
        state[name] = _take(tensors, prefix + name, (layer.out_features,), layer.dtype)
    for name, tensor in state.items():
        require(bool(tensor.isfinite().all()), f"the {name} is NaN or infinite")
    neuron.load_state_dict(state)
    for name, parameter in neuron.named_parameters():
        parameter.requires_grad = name not in layer.frozen
    return neuron


def pack_features(encoding: IndexedEncoding) -> Tensors:
    return {f"features.{name}": _tensor(getattr(encoding, name)) for name in FEATURES}


def unpack_features(count: int, sparse: bool, tensors: Tensors) -> IndexedEncoding:
    indices, centre, scale = (
        _take(tensors, f"features.{name}", (count,), dtype).numpy()
        for name, dtype in FEATURES.items()
    )
    in_order = indices[0] >= 0 and (indices[1:] > indices[:-1]).all()
    require(bool(in_order), "the features' indices are not in order")
    with np.errstate(all="ignore"):
        usable = (scale > 0) & np.isfinite(scale) & np.isfinite(centre / scale)
    require(bool(usable.all()), "a feature's centre or scale is impossible")
    return IndexedEncoding(indices, centre, scale, sparse)


def pack_run(run: Run) -> tuple[RunFacts, Tensors]:
    arrays, facts = run.to_parts()
    layers = [Form(**run.form)]
    described = RunFacts(
        run.stop, run.backend, layers, facts["history"], run.settings, run.scores, run.validation
    )
    return described, {f"run.{name}": _tensor(array) for name, array in arrays.items()}


def unpack_run(facts: RunFacts, tensors: Tensors) -> Run:
    (form,) = facts.layers
    require(form.dtype in ("float32", "float64"), f"no run trains in {form.dtype}")
    weights = (1, form.out_features, form.in_features + 1)
    expected: dict[str, tuple[tuple[int, ...], str]] = {
        "state.epoch": ((1,), "int64"),
        "state.weights": (weights, form.dtype),
        "state.memory": (weights, form.dtype),
        "state.clean": ((1,), "bool"),
        "band": ((1, form.out_features), form.dtype),
        "scale": ((1,), "float64"),
    }
    if facts.settings.keep == "average":
        expected["state.total"] = (weights, "float64")
        expected["state.averaged"] = ((1,), "int64")
    if facts.settings.keep == "best":
        expected["state.best"] = (weights, form.dtype)
        expected["state.best_score"] = ((1,), "float64")
    if "run.state.anchor" in tensors:
        expected["state.anchor"] = ((1, 2, *weights[1:]), form.dtype)

    arrays = {}
    for name, (shape, dtype) in expected.items():
        arrays[name] = _take(tensors, f"run.{name}", shape, dtype).numpy()
    epochs = int(arrays["state.epoch"][0])
    for name in facts.history:
        dtypes = ("int64",) if name in COUNTS else ("float64", "float32", "int64")
        column = _take(tensors, f"run.history.{name}", (epochs,), *dtypes)
        arrays[f"history.{name}"] = column.numpy()
    return Run.from_parts(arrays, asdict(facts) | {"form": asdict(form)})
