"""Gives a table's rows the model and the settings of `training.defaults`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import torch

from torch_neuron import checks
from torch_neuron.network import Model, layers_of, neurons_of
from torch_neuron.neuron import Neuron
from torch_neuron.settings import Settings
from torch_neuron.tables.dataset import Dataset, Encoded
from torch_neuron.tables.options import MODEL_OPTIONS, take
from torch_neuron.tensors import Array, check_dtype, dtype_name, widest_dtype
from torch_neuron.training import defaults
from torch_neuron.training.sgd_defaults import Rows, lower_lrs, steadied_weights

LARGE = 4_000_000  # From so many cells on, float32 is used, to halve the time and memory.
SMALL = 300_000  # Rows times weights.


class Recipe(NamedTuple):
    """What `fit` needs besides the inputs."""

    neuron: Model
    targets: Array
    settings: Settings
    sample_weight: Array | None


def precision(dataset: Dataset, dtype: Any = None, device: Any = None) -> str:
    """The dtype to train in: the one asked for, or float64 if the table and the device allow."""
    if dtype is not None:
        name = checks.choice("dtype", dtype_name(dtype), ("float32", "float64"))
        check_dtype(getattr(torch, name), device)
        return name
    table = dataset.table
    size = len(table) * len(table.names) if table.matrix is None else table.matrix.nnz
    return "float32" if size > LARGE and dataset.scale else dtype_name(widest_dtype(device))


def recipe(rows: Encoded, **options: Any) -> Recipe:
    """The recipe for `rows`. `options` are any of `MODEL_OPTIONS` and the fields of `Settings`."""
    given = defaults.unsaid_removed(options)
    form = take(given, MODEL_OPTIONS)
    described = _described(rows, form.pop("class_weight", None))
    if "hidden_activation" in form and not checks.hidden_sizes(form.get("hidden")):
        raise ValueError("hidden_activation needs a hidden layer; give its size with --hidden")
    activation = _activation(rows, form.pop("activation", None), given.get("rule"))
    seed = given.get("seed", 0)
    model = defaults.new_model(described, rows.target.outputs, activation, seed, **form)
    settings = defaults.settings_for(model, described, given)
    if settings.optimizer == "lbfgs" and "backend" not in given and _is_small(rows, model):
        settings = settings.changed(backend="torch")
    return _completed(model, rows, described, settings, None if "lr" in given else settings.lr)


def continued(model: Model, rows: Encoded, earlier: Settings, **options: Any) -> Recipe:
    """The recipe for a model that goes on from a run with the `earlier` settings.

    `options` are the settings that the user gives anew, and `class_weight`.
    """
    given = defaults.unsaid_removed(options)
    described = _described(rows, given.pop("class_weight", None))
    settings = defaults.resumed_settings(model, described, earlier, given)
    default_lr = None if "lr" in given else settings.lr
    if default_lr and earlier.optimizer == settings.optimizer == "sgd":
        # The run must go on as it began, and only the value of its lr tells whose choice that was.
        others = {name: value for name, value in asdict(earlier).items() if name != "lr"}
        usual = defaults.settings_for(model, described, others).lr
        default_lr = usual if earlier.lr in (usual, *lower_lrs(usual)) else None
    return _completed(model, rows, described, settings, default_lr)


def _completed(
    model: Model, rows: Encoded, described: Rows, settings: Settings, default_lr: float | None
) -> Recipe:
    """`default_lr` is None if the lr is the user's. Then every row counts as it was given."""
    weights = described.sample_weight
    if default_lr and settings.optimizer == "sgd":
        weights = steadied_weights(layers_of(model), described, settings.changed(lr=default_lr))
    return Recipe(model, targets_for(model, rows), settings, weights)


def _is_small(rows: Encoded, model: Model) -> bool:
    """Whether torch would reach the minimum before the compiled engine had even loaded."""
    return isinstance(model, Neuron) and len(rows.targets) * model.weight.numel() <= SMALL


def targets_for(model: Model, rows: Encoded) -> Array:
    """Two classes become the last neuron's own off and on."""
    bipolar = len(rows.target.labels) == 2 and neurons_of(model)[-1].formulas.low == -1
    return 2 * rows.targets - 1 if bipolar else rows.targets


def _activation(rows: Encoded, name: str | None, rule: str | None) -> str:
    target = rows.target
    if target.labels:
        return defaults.activation_for(name, rule, chooses_one=target.outputs > 1).name
    if name is not None and not defaults.activation_for(name, rule, chooses_one=True).linear:
        raise ValueError(
            f"the target {target.name!r} is a number, which needs activation 'identity', not "
            f"{name!r}; if its values are classes, use --task classification"
        )
    return "identity"


def _described(rows: Encoded, class_weight: Any) -> Rows:
    classifies = bool(rows.target.labels)
    weights = _weights(rows, class_weight)
    return Rows(rows.inputs, rows.targets, weights, classifies, rows.encoding.scaled)


def _weights(rows: Encoded, class_weight: Any) -> Array | None:
    """The weight of each row. Those of a column get a mean of 1, so their unit does not matter."""
    weights, target = rows.sample_weight, rows.target
    if weights is not None:
        if not weights.any():
            raise ValueError("every row with a weight above 0 was held out; use --holdout 0")
        weights = weights / weights[weights > 0].mean()
    if class_weight is None:
        return weights
    if not target.labels:
        raise ValueError(
            f"class_weight needs classes, but the target {target.name!r} is a number; if its "
            "values are classes, use --task classification"
        )
    if isinstance(class_weight, Mapping):
        class_weight = target.by_label(class_weight)
    return defaults.with_class_weights(class_weight, target.labels, rows.targets, weights)
