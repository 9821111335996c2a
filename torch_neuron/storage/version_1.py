"""Turns the contents of a model file of format version 1 into those of today's format.

Version 1 had no checksum. It held one neuron, in the tensors `weight`, `bias` and `tie_band`, and
its description was JSON in the metadata, under `neuron`, `run` and `table`.
"""

import json
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_neuron import layers, tie_band
from torch_neuron.activations import ACTIVATIONS
from torch_neuron.storage.description import Description, Layer, RunFacts, Table, require, validated
from torch_neuron.storage.tensors import Tensors, take
from torch_neuron.training.history import FEW_WEIGHTS

# Version 1 wrote every field. Without a checksum, a lost one must not pass as its default.
COLUMN = "name kind remark form centre scale fill flags_missing levels"
TARGET = "name labels unit centre scale"
SETTINGS = (
    "rule method lr momentum epochs batch_size shuffle seed weight_decay margin keep goal goal_on "
    "backend"
)


def migrate(metadata: dict[str, str], tensors: Tensors) -> tuple[Description, Tensors]:
    """The description and the tensors that today's format has for the same model."""
    description = validated(_description(metadata))
    (layer,) = description.layers
    new = _layer_tensors(layer, tensors)
    if description.run is not None:
        new |= _run_tensors(description.run, tensors)
    if description.table is not None:
        description = replace(description, table=_with_scaled(description.table, tensors))
    return description, tensors | new


def _description(metadata: dict[str, str]) -> dict[str, Any]:
    parts = {}
    for name in metadata.keys() - {"format", "format_version"}:
        require(name in ("neuron", "run", "table"), f"version 1 has no metadata {name!r}")
        parts[name] = json.loads(metadata[name])
        require(isinstance(parts[name], dict), f"the metadata {name!r} is not a JSON object")

    description = {"layers": [parts.get("neuron")], "network": False, "run": None, "table": None}
    if "run" in parts:
        description["run"] = _run(parts["run"], parts.get("table"))
    if "table" in parts:
        description["table"] = _table(parts["table"])
    return description


def _run(run: dict[str, Any], table: dict[str, Any] | None) -> dict[str, Any]:
    _check_fields(run.get("settings"), SETTINGS, "the settings")
    # Only a table's model knew when its run was to end.
    planned = run["settings"]["epochs"] if table is None else table.get("planned")
    return run | {"layers": [run.get("form")], "planned": planned}


def _table(table: dict[str, Any]) -> dict[str, Any]:
    _check_fields(table.get("target"), TARGET, "the target")
    table = table | {"needs_float64": None}
    if "columns" not in table:  # The model reads LIBSVM files.
        return table | {"encoding": None}
    require(isinstance(table["columns"], list), "the columns are not a list")
    for column in table["columns"]:
        _check_fields(column, COLUMN, "a column")
    encoding = {name: table.get(name) for name in ("columns", "named", "marks")}
    return table | {"encoding": encoding, "sparse": False}


def _with_scaled(table: Table, tensors: Tensors) -> Table:
    """Version 1 did not record `--no-scale`, but that leaves every centre 0 and every scale 1."""
    if table.encoding is None:
        centre, scale = tensors.get("features.centre"), tensors.get("features.scale")
        if centre is None or scale is None:
            return table  # The file is damaged, which unpacking it will say.
        return replace(table, scaled=bool((centre != 0).any() or (scale != 1).any()))
    numbers = [column for column in table.encoding.columns if column.kind in ("number", "date")]
    scaled = not numbers or any(column.centre != 0 or column.scale != 1 for column in numbers)
    return replace(table, encoding=replace(table.encoding, scaled=scaled))


def _check_fields(part: Any, names: str, what: str) -> None:
    is_whole = isinstance(part, dict) and part.keys() == set(names.split())
    require(is_whole, f"{what} should have the fields {', '.join(names.split())}")


def _layer_tensors(layer: Layer, old: Tensors) -> Tensors:
    """Take the neuron's tensors out of `old`, and return them repaired and renamed."""
    outputs = layer.out_features
    state = {"weight": take(old, "weight", (outputs, layer.in_features), layer.dtype)}
    if layer.bias:
        state["bias"] = take(old, "bias", (outputs,), layer.dtype)
    if "tie_band" in old:
        state["tie_band"] = take(old, "tie_band", (outputs,), layer.dtype)
    require(state["weight"].numel() > 0, "the neuron has no weights")
    tie_band.migrate(state)
    return {f"layers.0.{name}": tensor for name, tensor in state.items()}


def _run_tensors(run: RunFacts, old: Tensors) -> Tensors:
    """Take the tensors whose meaning has changed out of `old`, and return today's."""
    (form,) = run.layers
    settings = run.settings
    shape = (1, form.out_features, form.in_features + 1)
    require(min(shape) > 0 and form.activation in ACTIVATIONS, "the run's neuron is impossible")
    band = take(old, "run.band", shape[:2], form.dtype)[0]

    def repaired(weights: Tensor) -> Tensor:
        """Weights (1, out, in + 1) as a flat vector (1, params), without hidden errors."""
        if ACTIVATIONS[form.activation].hard:
            weights = tie_band.repaired(weights[0], band)
        return weights.reshape(1, -1)

    def as_change(memory: Tensor) -> Tensor:
        # Autograd runs stored the buffer of `torch.optim.SGD`, which leaves out the factor −lr.
        change = -settings.lr * memory if settings.method == "autograd" else memory
        return change.reshape(1, -1)

    state = {
        "params": repaired(take(old, "run.state.weights", shape, form.dtype)),
        "change": as_change(take(old, "run.state.memory", shape, form.dtype)),
    }
    if "run.state.anchor" in old:
        anchor = take(old, "run.state.anchor", (1, 2, *shape[1:]), form.dtype)
        state["anchor"] = torch.stack([repaired(anchor[:, 0]), as_change(anchor[:, 1])], 1)
    if settings.keep == "best":
        state["best"] = repaired(take(old, "run.state.best", shape, form.dtype))
        state["best_epoch"] = take(old.copy(), "run.state.epoch", (1,), "int64").clone()
    if settings.keep == "average":
        total = take(old, "run.state.total", shape, "float64")
        state["averaged"] = count = take(old, "run.state.averaged", (1,), "int64")
        mean = (total / count.clamp(min=1)).to(band.dtype)
        on_paper = repaired(mean)
        is_right = on_paper == mean.reshape(1, -1)
        state["total"] = torch.where(is_right, total.reshape(1, -1), on_paper.double() * count)

    new = {f"run.state.{name}": tensor for name, tensor in state.items()}
    new["run.initial"] = _largest_sizes(run, state["params"], old)
    return new


def _largest_sizes(run: RunFacts, params: Tensor, old: Tensors) -> Tensor:
    """Stands in for the starting weights, which were not stored.

    They serve to say at which size rounding has gathered in each weight. That is the largest size
    that the weight is known to have had.
    """
    (form,) = run.layers
    layer = layers.Layer(form.in_features, form.out_features, ACTIVATIONS[form.activation])
    sizes = params.abs()
    if layer.size > 2 * FEW_WEIGHTS:  # The history has no column for each of so many.
        return sizes
    for name, place in layers.param_names([layer]).items():
        column = old.get(f"run.history.{name}", torch.zeros(0, device="cpu"))
        if column.is_floating_point() and column.numel():
            largest = column.double().nan_to_num(0, 0, 0).abs().max()
            sizes[0, place] = torch.maximum(sizes[0, place], largest)
    return sizes
