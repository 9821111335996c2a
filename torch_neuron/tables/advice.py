"""Why a table's training stopped, and what to try next, in the terms of the command line."""

from typing import Any

from torch_neuron.rules import RULES
from torch_neuron.tables.predictor import Predictor
from torch_neuron.training.run import Run
from torch_neuron.training.summary import SCALE_INPUTS, Suggestion


def ending(model: Predictor, run: Run) -> list[str]:
    """The sentences about the end of a run. One that just used its epochs, as meant, has none."""
    if _ended_as_meant(run):
        return []
    return [run.verdict, *advice(model, run)]


def advice(model: Predictor, run: Run) -> list[str]:
    summary = run.summary
    finding, suggestions = summary.diagnosis()
    sentences = [finding] if finding else []
    if run.stop == "interrupted":
        sentences = ["To carry on from there, use --resume."]
    elif run.stop == "max_epochs" and not finding and run.scores and run.scores.mistakes:
        sentences = ["It did not converge."]

    flags = [flag for each in suggestions if (flag := _as_flags(model, each))]
    if flags:
        sentences.append(f"Try {', or '.join(flags)}.")
    if summary.may_be_inseparable and RULES[str(run.settings.rule)].mistake_driven:
        sentences.append("`torch-neuron separable` tells whether any line fits.")
    return sentences


def _ended_as_meant(run: Run) -> bool:
    """Whether a run that had nothing to reach came to its last epoch without trouble."""
    settings = run.settings
    has_an_aim = settings.goal is not None or RULES[str(settings.rule)].mistake_driven
    return run.stop == "max_epochs" and not has_an_aim and not run.summary.loss_rose


def _as_flags(model: Predictor, suggestion: Suggestion) -> str:
    """What to type in order to follow a suggestion. It is empty if no flag does."""
    if suggestion == SCALE_INPUTS:
        return "--scale" if _has_unscaled_numbers(model) else ""
    return " ".join(_flag(name, value) for name, value in suggestion.settings.items())


def _flag(name: str, value: Any) -> str:
    text = f"{value:.3g}" if isinstance(value, float) else str(value)
    return f"--{name.replace('_', '-')} {text}"


def _has_unscaled_numbers(model: Predictor) -> bool:
    encoding = model.encoding
    has_numbers = any(column.kind in ("number", "date") for column in encoding.columns)
    return has_numbers and not encoding.centre.any() and bool((encoding.scale == 1).all())
