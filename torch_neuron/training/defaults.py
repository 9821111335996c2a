"""The model and the settings that data gets, for whatever the user leaves unsaid.

Tables and the estimators share these. `fit` itself keeps the textbook's defaults.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torch_neuron import checks
from torch_neuron.activations import ACTIVATIONS, Activation
from torch_neuron.network import Model, Network, layers_of, neurons_of, params_of, set_params
from torch_neuron.neuron import Neuron
from torch_neuron.rules import RULES, Rule, rule_for
from torch_neuron.settings import CHOICES, SGD_ONLY, Settings
from torch_neuron.tensors import Array, is_sparse, widest_dtype
from torch_neuron.training import sgd_defaults
from torch_neuron.training.run import DivergenceError, Run
from torch_neuron.training.sgd_defaults import Rows

# Under optimizer="auto", giving any of these asks for SGD.
ASK_FOR_SGD = (*SGD_ONLY, "epochs", "keep", "goal", "patience", "backend")
MOST_TRUTH_INPUTS, MOST_TRUTH_ROWS = 32, 1 << 16


def unsaid_removed(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that say something. None does so only as `batch_size`, where it is all rows."""
    given = {
        name: value for name, value in options.items() if value is not None or name == "batch_size"
    }
    for name in ("optimizer", "backend"):
        if given.get(name) == "auto":
            del given[name]
    if given.get("margin"):
        given.setdefault("rule", "margin")
    return given


def activation_for(name: str | None, rule: str | None, chooses_one: bool) -> Activation:
    """A classifier's last activation. It `chooses_one` if each of its outputs is a class."""
    if name is not None:
        activation = ACTIVATIONS[checks.choice("activation", name, ACTIVATIONS)]
        if chooses_one or not activation.joint:
            return activation
        # For two classes one neuron does the same: softmax becomes sigmoid, and argmax step.
        rule = activation.default_rule
    names = RULES[checks.choice("rule", rule or "logistic", RULES)].activations
    joint = [ACTIVATIONS[name] for name in names if ACTIVATIONS[name].joint]
    return joint[0] if chooses_one and joint else ACTIVATIONS[names[0]]


def rule_of(model: Model, given: Mapping[str, Any]) -> Rule:
    """The rule that was asked for. Otherwise an output that is a probability gets cross-entropy."""
    activation = neurons_of(model)[-1].formulas
    default = "logistic" if activation.probability else None
    return rule_for(activation, given.get("rule", default))


def new_model(
    rows: Rows,
    outputs: int,
    activation: str,
    seed: int,
    hidden: Any = None,
    hidden_activation: str | None = None,
    **options: Any,
) -> Model:
    """One layer with zero weights, or a network with random ones. `options` are `Neuron`'s."""
    width, sizes = rows.inputs.shape[1], checks.hidden_sizes(hidden)
    options["dtype"] = widest_dtype(options.get("device"))
    if rows.inputs.dtype == np.float32:
        options["dtype"] = torch.float32
    if sizes:
        if hidden_activation is None:
            # On the few rows of a truth table, a relu is too often off for all of them.
            hidden_activation = "tanh" if is_truth_table(rows) else "relu"
        options["hidden_activation"] = hidden_activation
        return Network(width, *sizes, outputs, activation=activation, seed=seed, **options)
    if hidden_activation is not None:
        checks.choice("hidden_activation", hidden_activation, ACTIVATIONS)

    checks.weight_count(width * outputs)
    neuron = Neuron(width, outputs, activation, seed=seed, **options)
    has_corner_at_zero = neuron.formulas.has_ties and not neuron.formulas.hard
    if not has_corner_at_zero:  # A relu has no slope there, so it could not leave zero weights.
        for parameter in neuron.parameters():
            parameter.data.zero_()
    return neuron


def optimizer_for(model: Model, given: Mapping[str, Any]) -> str:
    """The optimizer that was asked for. Otherwise it is L-BFGS where there is just one minimum."""
    if "optimizer" in given:
        return checks.choice("optimizer", given["optimizer"], ("auto", *CHOICES["optimizer"]))
    if asks_for_sgd(given) or not isinstance(model, Neuron):
        return "sgd"
    return "lbfgs" if rule_of(model, given).convex else "sgd"


def asks_for_sgd(given: Mapping[str, Any]) -> bool:
    return any(name in given for name in ASK_FOR_SGD)


def settings_for(model: Model, rows: Rows, given: Mapping[str, Any]) -> Settings:
    """The settings that are `given`, with a default for each of the others."""
    rule, optimizer = rule_of(model, given), optimizer_for(model, given)
    asked = Settings().changed(**{**given, "rule": rule.name, "optimizer": optimizer})
    # Only L-BFGS can make up for columns in other units.
    if "weight_decay" not in given and (rows.standardised or optimizer == "lbfgs"):
        decay = weight_decay_for(model, rows, rule, asked.margin)
        decay_on = "standardised" if decay and not rows.standardised else asked.decay_on
        asked = asked.changed(weight_decay=decay, decay_on=decay_on)
    if optimizer == "lbfgs":
        return asked
    layers = layers_of(model)
    if len(layers) == 1:
        chosen = sgd_defaults.for_one_layer(layers[0], rows, asked)
    else:
        chosen = sgd_defaults.for_network(layers, rows, given)
    return asked.changed(**{name: chosen[name] for name in chosen if name not in given})


def resumed_settings(
    model: Model, rows: Rows, earlier: Settings, given: Mapping[str, Any]
) -> Settings:
    """The settings for a model that goes on. With another optimizer it gets that one's defaults."""
    optimizer = given.get("optimizer", "sgd" if asks_for_sgd(given) else earlier.optimizer)
    if optimizer == earlier.optimizer:
        own_decay = {"decay_on": "weights"} if "weight_decay" in given else {}
        return earlier.changed(**{**own_decay, **given, "optimizer": optimizer})
    kept = {name: getattr(earlier, name) for name in ("rule", "method", "seed", "margin")}
    if earlier.decay_on == "weights":
        kept["weight_decay"] = earlier.weight_decay
    return settings_for(model, rows, {**kept, **given, "optimizer": optimizer})


def without_diverging(model: Model, settings: Settings, train: Callable[[Settings], Run]) -> Run:
    """`train` with the default lr in `settings`. A network that diverges starts again with less.

    No lr can be known to be safe beforehand, because a network's curvature grows as it learns.
    """
    if isinstance(model, Neuron) or settings.optimizer != "sgd":
        return train(settings)
    start = params_of(model)
    for lr in sgd_defaults.lower_lrs(settings.lr):
        try:
            return train(settings)
        except DivergenceError:
            set_params(model, start)
            settings = settings.changed(lr=lr)
    return train(settings)


def weight_decay_for(model: Model, rows: Rows, rule: Rule, margin: float) -> float:
    """Like adding ½‖w‖² to the summed loss, where the loss alone would let the weights overfit."""
    count, width = len(rows.targets), int(rows.inputs.shape[1])
    # A row of weight 2 counts as two rows.
    weight = rows.sample_weight
    counted = count if weight is None else float(max(np.sum(weight > 0), weight.sum()))
    if not isinstance(model, Neuron):
        return 0.0 if is_truth_table(rows) else sgd_defaults.network_decay(layers_of(model), rows)
    if (rule.convex and model.formulas.probability) or margin:
        # A truth table has no noise to guard against, and every row of it must be learned.
        return 1 / count**3 if is_truth_table(rows) else 1 / count
    has_very_many_columns = 4 * width > counted > 20
    if rule.convex and has_very_many_columns:
        return min(counted / 100, 1.0) / count
    return 0.0


def is_truth_table(rows: Rows) -> bool:
    """Whether the inputs are on or off, and most of their combinations are there with one label."""
    x = rows.inputs
    count, width = x.shape
    if not rows.classifies or width > MOST_TRUTH_INPUTS or count > MOST_TRUTH_ROWS:
        return False
    x = x.toarray() if is_sparse(x) else x
    if len(set(x[:8, 0].tolist())) > 2:  # This settles most tables at once.
        return False
    is_on = x == x.max(0)
    if not (is_on | (x == x.min(0))).all():
        return False

    # A column that is constant, or repeats or negates another, is no further variable.
    differs = is_on != is_on[0]
    variables = len({column.tobytes() for column in differs.T if column.any()})
    combination = differs @ (1 << np.arange(width))
    _, first, which = np.unique(combination, return_index=True, return_inverse=True)
    is_consistent = np.array_equal(rows.targets, rows.targets[first][which])
    return is_consistent and 2 * len(first) > 2**variables


def with_class_weights(
    class_weight: Any, labels: Sequence[Any], classes: Array, sample_weight: Array | None
) -> Array | None:
    """Each row's weight times that of its class. `classes` are indices into `labels`.

    `class_weight` maps labels to weights. "balanced" gives each class the same total weight.
    """
    if class_weight is None:
        return sample_weight
    if isinstance(class_weight, Mapping):
        by_class = _weights_by_label(class_weight, labels)
    elif isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(classes, sample_weight, len(labels))
        is_present = totals > 0
        by_class = totals[is_present].mean() / np.where(is_present, totals, np.inf)
    else:
        raise ValueError(
            f"class_weight must be 'balanced' or a dict of labels and weights, not {class_weight!r}"
        )
    weights: Array = by_class[classes]
    return weights if sample_weight is None else weights * sample_weight


def _weights_by_label(class_weight: Mapping[Any, Any], labels: Sequence[Any]) -> Array:
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a rare class. A name is surely mistyped only if a class is left without one.
    if unknown and any(label not in class_weight for label in labels):
        hint = checks.suggestion(unknown[0], map(str, labels[:20]))
        raise ValueError(f"class_weight names {unknown[0]!r}, which is not a class; {hint}")
    weights = [class_weight.get(label, 1.0) for label in labels]
    return np.array([checks.number("each class_weight", weight, least=0) for weight in weights])
