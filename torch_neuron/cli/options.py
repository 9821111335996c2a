"""Flags that several commands share, each defined once."""

import functools
import inspect
from collections.abc import Callable, Collection
from inspect import Parameter
from typing import Annotated, Any, get_args

import typer

from torch_neuron.settings import CHOICES

Command = Callable[..., None]
Flags = dict[str, Any]  # a Python name, and the annotation that makes it a flag
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def option(value: str, text: str) -> Any:
    return typer.Option(metavar=value, help=text, show_default=False)


def _flag(kind: Any, text: str, value: str | None = None, names: str | None = None) -> Any:
    """A flag that is None unless it is typed. Typer makes its name, unless `names` are given."""
    spellings = [names] if names else []
    flag = typer.Option(*spellings, help=text, metavar=value, show_default=False)
    return Annotated[kind | None, flag]


def _choice(name: str, text: str) -> Any:
    return _flag(str, text, "|".join(CHOICES[name]))


def _list_under(title: str, flags: Flags) -> None:
    """Have `--help` list the flags under this title."""
    for flag in flags.values():
        _, typer_option = get_args(flag)
        typer_option.rich_help_panel = title


READING: Flags = {
    "header": _flag(bool, "Whether the first row names the columns.", None, "--header/--no-header"),
    "skip": _flag(int, "Lines above the table.", "N"),
    "separator": _flag(str, "One character, 'tab' or 'space'.", "CHAR"),
    "decimal": _flag(str, "The decimal mark: '.' or ','.", "MARK"),
    "encoding": _flag(str, "The file's text encoding, if not UTF-8.", "NAME"),
    "missing": _flag(list[str], "One more word that means a missing cell. Repeatable.", "WORD"),
    "literal": _flag(list[str], "A word such as NA that is a value here. Repeatable.", "WORD"),
    "sheet": _flag(str, "The sheet of a workbook, or the part of an npz file.", "NAME"),
}
COLUMNS: Flags = {
    "target": _flag(str, "The column to predict: its name or number. Default: the last.", "COL"),
    "task": _flag(str, "How to read the target.", "classification|regression"),
    "ignore": _flag(list[str], "Leave these columns out.", "COL,COL"),
    "numbers": _flag(list[str], "Use these columns as numbers.", "COL,COL"),
    "categories": _flag(list[str], "Use these columns as categories.", "COL,COL"),
    "scale": _flag(bool, "Scale numbers to mean 0 and sd 1 (default).", None, "--scale/--no-scale"),
}
WEIGHTS: Flags = {
    "sample_weight": _flag(str, "The column that says how much each row counts.", "COL"),
    "class_weight": _flag(str, "How much each class counts.", "balanced|LABEL=X,LABEL=X"),
}
NEURON: Flags = {
    "hidden": _flag(str, "The sizes of the hidden layers, as in 32,16. Default: none.", "N,N"),
    "hidden_activation": _flag(str, "relu (default), tanh, sigmoid or identity.", "NAME"),
    "activation": _flag(str, "step, sign, sigmoid, tanh, relu, identity, softmax, argmax.", "NAME"),
    "bias": _flag(bool, "Whether the neuron has a bias (default: yes).", None, "--bias/--no-bias"),
    "threshold": _flag(float, "z = net - threshold.", "X"),
    "fire_at_threshold": _flag(bool, "A step or sign fires at z = 0.", None, "--fire-at-threshold"),
    "gain": _flag(float, "y = f(gain * z).", "X"),
    "device": _flag(str, "Where to train: cpu (default), cuda or mps.", "DEVICE", "--device"),
    "dtype": _flag(str, "Default: float64, or float32 for a large table.", "float32|float64"),
}
SETTINGS: Flags = {
    "rule": _flag(str, "perceptron, margin, delta, adaline, logistic or hebb.", "NAME"),
    "method": _choice("method", "Where the gradient comes from: by hand (default), or backward()."),
    "optimizer": _flag(
        str,
        "Default: L-BFGS for one logistic or linear layer, unless a flag such as --lr or --epochs "
        "asks for SGD.",
        "auto|sgd|lbfgs",
    ),
    "lr": _flag(float, "The learning rate. Default: from the size of the inputs.", "X"),
    "momentum": _flag(float, "The share of the previous change that is added.", "X"),
    "epochs": _flag(int, "Passes over the rows. Default: fewer for more rows.", "N"),
    "batch_size": _flag(str, "Rows in each update.", "N|all"),
    "shuffle": _flag(
        bool, "A new order of rows each epoch (default).", None, "--shuffle/--no-shuffle"
    ),
    "seed": _flag(int, "Fixes the order of rows and which are held out.", "N"),
    "weight_decay": _flag(float, "Pulls the weights towards zero.", "X"),
    "margin": _flag(float, "The margin rule updates where t * z is at most this.", "X"),
    "keep": _choice("keep", "Which weights to return."),
    "goal": _flag(float, "Stop once the measure of --goal-on is under this.", "X"),
    "goal_on": _choice("goal_on", "What --goal is tested on."),
    "backend": _choice("backend", "What executes the manual update."),
    "schedule": _choice("schedule", "How lr falls from epoch to epoch."),
    "patience": _flag(int, "Stop after so many epochs with no gain on --validation.", "N"),
}
TRAINING = COLUMNS | WEIGHTS | READING | NEURON | SETTINGS
_list_under("How the file is read", READING)
_list_under("How the columns are used", COLUMNS | WEIGHTS)
_list_under("The model", NEURON)
_list_under("How it is trained", SETTINGS)


def _batch_size(text: str) -> int | None:
    if text == "all":
        return None
    if not text.isdecimal():
        raise ValueError(f"--batch-size must be a whole number or 'all', not {text!r}")
    return int(text)


def _hidden(text: str) -> tuple[int, ...]:
    sizes = [size.strip() for size in text.split(",")]
    if not all(size.isdecimal() for size in sizes):
        raise ValueError(f"--hidden takes whole numbers with commas between them, not {text!r}")
    return tuple(int(size) for size in sizes)


def _class_weight(text: str) -> str | dict[str, float]:
    if text == "balanced":
        return text
    try:
        pairs = [pair.rsplit("=", 1) for pair in text.split(",")]
        return {label.strip(): float(weight) for label, weight in pairs}
    except ValueError:
        raise ValueError(
            f"--class-weight takes 'balanced', or labels and weights as in no=1,yes=5, not {text!r}"
        ) from None


# The flags whose text is not yet the value that Python takes.
PARSERS: dict[str, Callable[[str], Any]] = {
    "batch_size": _batch_size,
    "hidden": _hidden,
    "class_weight": _class_weight,
}


def _take_typed(values: dict[str, Any], flags: Flags) -> dict[str, Any]:
    """Remove a group's flags from `values`, and return those that the user typed."""
    typed = {}
    for name in flags:
        value = values.pop(name, None)
        if value is not None and value != []:
            typed[name] = PARSERS[name](value) if name in PARSERS else value
    return typed


def with_flags(*, without: Collection[str] = (), **groups: Flags) -> Callable[[Command], Command]:
    """Give a command groups of flags. Each group's parameter gets a dict of those that were typed.

    @with_flags(options=READING | COLUMNS)
    def command(data: Path, options: dict[str, Any]) -> None: ...
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_groups(**values: Any) -> None:
            for group, flags in groups.items():
                values[group] = _take_typed(values, flags)
            command(**values)

        # Typer makes a flag of each parameter, so it is shown one for every flag of the groups.
        own = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in own if parameter.name not in groups]
        for flags in groups.values():
            for name, flag in flags.items():
                if name not in without:
                    parameters.append(
                        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=flag)
                    )
        with_groups.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_groups.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_groups

    return decorate
