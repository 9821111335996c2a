"""Turns the contents of a model file of format version 1 into those of today's format.

Version 1 had no checksum. It held one neuron, in the tensors `weight`, `bias` and `tie_band`, and
its description was JSON in the metadata, under `neuron`, `run` and `table`.
"""

import json
from typing import Any

from torch import Tensor

from torch_neuron.storage.description import require

# Version 1 wrote every field. Without a checksum, a lost one must not pass as its default.
COLUMN = "name kind remark form centre scale fill flags_missing levels"
TARGET = "name labels unit centre scale"
SETTINGS = (
    "rule method lr momentum epochs batch_size shuffle seed weight_decay margin keep goal goal_on "
    "backend"
)


def migrate(metadata: dict[str, str], tensors: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
    """Return the description as JSON values, not yet validated, and the tensors."""
    parts = {}
    for name in metadata.keys() - {"format", "format_version"}:
        require(name in ("neuron", "run", "table"), f"version 1 has no metadata {name!r}")
        parts[name] = json.loads(metadata[name])
        require(isinstance(parts[name], dict), f"the metadata {name!r} is not a JSON object")
    description = {
        "layers": [parts.get("neuron")],
        "run": _run(parts["run"]) if "run" in parts else None,
        "table": _table(parts["table"]) if "table" in parts else None,
    }

    renamed = {}
    for name, tensor in tensors.items():
        is_neurons = name in ("weight", "bias", "tie_band")
        renamed[f"layers.0.{name}" if is_neurons else name] = tensor
    return description, renamed


def _run(run: dict[str, Any]) -> dict[str, Any]:
    _check_fields(run.get("settings"), SETTINGS, "the settings")
    return run | {"layers": [run.get("form")]}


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


def _check_fields(part: Any, names: str, what: str) -> None:
    is_whole = isinstance(part, dict) and part.keys() == set(names.split())
    require(is_whole, f"{what} should have the fields {', '.join(names.split())}")
