"""Checks a model, its data and the settings against each other, and makes the engines' job."""

from typing import Any, NamedTuple

import numpy as np
import torch

from torch_neuron.engines.contract import Data, Job
from torch_neuron.layers import Layer
from torch_neuron.network import Model, layers_of, neurons_of, params_of
from torch_neuron.rules import RULES, Rule, rule_for
from torch_neuron.settings import GRID, Settings
from torch_neuron.tensors import Array
from torch_neuron.training.data import prepare


class Problem(NamedTuple):
    """A model with data and settings that have passed every check."""

    model: Model
    data: Data
    validation: Data | None
    settings: Settings  # With the rule filled in.

    @property
    def rule(self) -> Rule:
        return RULES[str(self.settings.rule)]


def check_model(model: Model) -> None:
    dtype = neurons_of(model)[0].weight.dtype
    if dtype not in (torch.float32, torch.float64):
        raise ValueError(f"training needs a float32 or float64 neuron, not {dtype}")
    if not np.isfinite(params_of(model)).all():
        raise ValueError("the neuron has a weight that is NaN or infinite")
    if any(part._forward_hooks or part._forward_pre_hooks for part in model.modules()):
        _check_hooks(model)


@torch.no_grad()
def _check_hooks(model: Model) -> None:
    """Training calls no hook, so a hook may watch the model but must not change its output."""
    neurons = neurons_of(model)
    inputs, weight = neurons[0].in_features, neurons[0].weight
    probe = torch.arange(8 * inputs, device=weight.device).to(weight).sin().view(8, inputs)
    y = probe
    for neuron in neurons:
        y = neuron.forward(y)
    if not torch.equal(model(probe), y):
        raise ValueError(
            "a forward hook changes the model's output, which training here would not follow; "
            "remove it, or train the model in your own loop"
        )


def check_problem(
    model: Model,
    inputs: Any,
    targets: Any,
    settings: Settings,
    validation: Any = None,
    sample_weight: Any = None,
) -> Problem:
    """Check everything that can be wrong with scoring this model on these rows."""
    check_model(model)
    rule = rule_for(neurons_of(model)[-1].formulas, settings.rule)
    _check_settings(settings, rule, targets is not None, validation is not None)
    dtype = neurons_of(model)[0].weight.dtype
    if settings.margin > torch.finfo(dtype).max:
        raise ValueError(f"margin={settings.margin:g} is too large for {dtype}")
    data = prepare(model, inputs, targets, sample_weight)
    held_out = None
    if validation is not None:
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise ValueError("validation must be a pair (inputs, targets)")
        if (validation[1] is None) != (targets is None):
            raise ValueError("validation must have targets if and only if the training data has")
        held_out = prepare(model, validation[0], validation[1], training=data)
    if settings.rule is None:
        settings = settings.changed(rule=rule.name)
    return Problem(model, data, held_out, settings)


def _check_settings(settings: Settings, rule: Rule, has_targets: bool, validated: bool) -> None:
    if settings.margin and not rule.uses_margin:
        raise ValueError(f"margin={settings.margin:g} applies only to rule 'margin'")
    if rule.needs_targets and not has_targets:
        raise ValueError(f"rule {rule.name!r} needs targets; only 'hebb' learns without them")
    if settings.optimizer == "lbfgs" and (rule.mistake_driven or not rule.has_minimum):
        fault = "has corners, and is flat where rows are right"
        if not rule.has_minimum:
            fault = "falls without end"
        raise ValueError(
            f"optimizer 'lbfgs' needs a smooth loss with a minimum, but that of rule {rule.name!r} "
            f"{fault}; use optimizer 'sgd', or rule 'logistic' or 'adaline'"
        )
    if settings.patience is not None and not validated:
        raise ValueError("patience watches the validation rows, so it needs validation data")
    if settings.goal is None:
        return
    if settings.goal_on == "error" and not has_targets:
        raise ValueError("goal_on='error' needs targets")
    if settings.goal_on == "loss" and not rule.has_minimum:
        instead = "use goal_on='error'" if has_targets else "leave out the goal"
        raise ValueError(f"the loss of rule {rule.name!r} falls without end; {instead}")


def check_trainable(layers: tuple[Layer, ...]) -> None:
    """Refuse a model in which nothing learns, or in which δ would have to pass a hard layer."""
    learning = False
    for number, layer in enumerate(layers, 1):
        learning = learning or layer.learns_weight or layer.learns_bias
        if learning and layer.activation.hard and number < len(layers):
            raise ValueError(
                f"hidden layer {number} is a {layer.activation.name}, whose slope is 0, so no δ "
                "can pass back through it; use a smooth activation such as 'sigmoid', or freeze "
                "the layers up to it with requires_grad_(False)"
            )
    if not learning:
        raise ValueError("nothing can learn: every parameter has requires_grad=False")


def make_job(
    problem: Problem, initial: Array, grid: dict[str, Array] | None = None, history: bool = True
) -> Job:
    """The job of one trial, or of a trial for each entry of `grid`'s arrays."""
    model, data, _, settings = problem
    if grid is None:
        grid = {name: np.array([getattr(settings, name)]) for name in GRID}
    elif settings.optimizer == "lbfgs":
        raise ValueError(
            "a sweep trains its trials side by side by SGD, and 'lbfgs' has no lr or momentum to "
            "vary; use optimizer 'sgd', or call fit once for each value"
        )
    batch_size = data.rows
    if settings.optimizer == "sgd" and settings.batch_size is not None:
        batch_size = min(settings.batch_size, data.rows)
    weight = neurons_of(model)[0].weight
    return Job(
        data=data,
        layers=layers_of(model),
        rule=problem.rule,
        margin=settings.margin,
        batch_size=batch_size,
        shuffle=settings.shuffle and batch_size < data.rows,
        average=settings.keep == "average",
        history=history,
        dtype=weight.dtype,
        device=weight.device,
        initial=initial,
        **grid,
    )
