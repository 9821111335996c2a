"""Names a table's run after what the user asked for, and checks that a resumed model fits it."""

from pathlib import Path
from typing import Any

from torch_neuron import checks
from torch_neuron.tables.predictor import Predictor
from torch_neuron.tables.table import find
from torch_neuron.tensors import dtype_name
from torch_neuron.training.log_folders import name_with
from torch_neuron.training.run import form_of


def name_for_log(files: list[Path], options: dict[str, Any]) -> str:
    """The table's name and the options that the user gave, which set a run apart."""
    given = dict(options)
    if "batch_size" in given:
        given["batch_size"] = given["batch_size"] or "all"
    return name_with(files[0].stem if files else "table", given)


def check_same_model(model: Predictor, target: str | int | None, options: dict[str, Any]) -> None:
    """Refuse a target, a column's role or a form of model that a resumed model does not have."""
    names = [column.name for column in model.encoding.columns]
    if target is not None and find(names, target) != names.index(model.target.name):
        raise ValueError(f"the resumed model predicts {model.target.name!r}, not {target!r}")

    *hidden, last = model.layers
    own = form_of(last)
    own["hidden"] = tuple(layer.out_features for layer in hidden)
    own["hidden_activation"] = hidden[0].activation if hidden else None
    for name, value in options.items():
        if name == "hidden":
            value = checks.hidden_sizes(value)
        elif name == "dtype":
            value = dtype_name(value)
        if name not in own or value != own[name]:
            raise ValueError(f"a resumed model keeps its own columns and layers; leave out {name}")
