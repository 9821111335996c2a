"""Why a table's training stopped, and what to try next, in the terms of the command line."""

from dataclasses import asdict
from typing import Any

from torch_neuron.rules import RULES
from torch_neuron.tables import defaults
from torch_neuron.tables.dataset import Encoded
from torch_neuron.tables.predictor import Predictor
from torch_neuron.training.run import Run
from torch_neuron.training.summary import SCALE_INPUTS, Suggestion


def verdict(run: Run) -> str:
    """Why the run stopped. It is empty if SGD just used its epochs, as it was meant to."""
    return "" if _ended_as_meant(run) else run.verdict


def advice(model: Predictor, run: Run) -> str:
    """What was found, and the flags that may help when they are added to the same command."""
    if _ended_as_meant(run):
        return ""
    if run.stop == "interrupted":
        return "To carry on from there, use --resume."
    finding, suggestions = run.summary.diagnosis()
    is_mistake_driven = RULES[str(run.settings.rule)].mistake_driven
    if not finding and is_mistake_driven and run.stop == "max_epochs":
        finding = "It did not converge."

    sentences = [finding]
    flags = [_as_flags(model, run, suggestion) for suggestion in suggestions]
    if any(flags):
        sentences.append(f"Try {', or '.join(filter(None, flags))}.")
    if is_mistake_driven and run.summary.may_be_inseparable and len(model.target.labels) == 2:
        sentences.append("`torch-neuron separable` tells whether any line fits.")
    return " ".join(filter(None, sentences))


def after_divergence(model: Predictor, rows: Encoded, run: Run) -> str:
    """An lr that will do. One that is merely lower may well diverge too."""
    settings = run.settings
    if settings.optimizer != "sgd":
        return advice(model, run)
    given = asdict(settings)
    del given["lr"]
    hidden = [layer.out_features for layer in model.layers[:-1]]
    last = model.layers[-1]
    usual = defaults.recipe(
        rows, hidden=hidden, activation=last.activation, gain=last.gain, **given
    )
    lr = min(usual.settings.lr, settings.lr / 10)
    if settings.weight_decay:
        lr = min(lr, 1 / settings.weight_decay)  # A longer step would carry a weight past 0.
    return f"Try {_flag('lr', lr)}."


def is_short_of_minimum(run: Run) -> bool:
    return run.settings.optimizer == "lbfgs" and run.stop in ("max_epochs", "stalled")


def _ended_as_meant(run: Run) -> bool:
    settings = run.settings
    if run.stop != "max_epochs" or is_short_of_minimum(run):
        return False
    has_an_aim = settings.goal is not None or RULES[str(settings.rule)].mistake_driven
    return not has_an_aim and not run.summary.loss_rose


def _as_flags(model: Predictor, run: Run, suggestion: Suggestion) -> str:
    """What to type in order to follow a suggestion. It is empty if no flag does."""
    if suggestion == SCALE_INPUTS:
        return "" if model.encoding.scaled else "a new model with --scale"
    settings = suggestion.settings
    if settings and run.settings.optimizer != "sgd":
        # On its own, a flag such as --epochs would ask for SGD.
        settings = {"optimizer": run.settings.optimizer} | settings
    return " ".join(_flag(name, value) for name, value in settings.items())


def _flag(name: str, value: Any) -> str:
    text = f"{value:.3g}" if isinstance(value, float) else str(value)
    return f"--{name.replace('_', '-')} {text}"
