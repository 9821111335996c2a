"""Reads a problem file: TOML with the names that Python uses."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

from torch import nn

from torch_neuron import checks
from torch_neuron.checks import counted
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.toml_errors import advice
from torch_neuron.network import Model, neurons_of
from torch_neuron.neuron import Neuron
from torch_neuron.settings import NAMES
from torch_neuron.tensors import as_array

FROZEN = {"learn_weights": "weight", "learn_bias": "bias"}
LAYER = ("weights", "bias", "activation", "threshold", "fire_at_threshold", "gain", *FROZEN)
ASKED = ("places", "steps", "columns", "names")
KEYS = ("inputs", "targets", *LAYER, "layers", *NAMES, "sample_weight", *ASKED)
LARGEST_FILE = 10_000_000  # In bytes.
MINUS = str.maketrans("−–", "--")
STRAIGHT_QUOTES = str.maketrans("“”„‘’", '"""\'\'')  # A word processor curls them.


def plain_text(text: str) -> str:
    """Text with the minus signs, spaces and subscripts of slides made plain."""
    return normalize("NFKC", text).translate(MINUS)


def read_problem(path: str | PathLike[str]) -> dict[str, Any]:
    """A problem file as keyword arguments for `explain` and `check`."""
    return _read(path)[0]


def exercise_from(problem: str | PathLike[str] | Mapping[str, Any]) -> Exercise:
    """The exercise, in float64, of a problem file or of the arguments read from one."""
    if isinstance(problem, Mapping):
        return Exercise(**problem, in_decimals=True)
    return _read(problem)[1]


def _read(path: str | PathLike[str]) -> tuple[dict[str, Any], Exercise]:
    """The arguments of a problem file, and the exercise that checking them has made."""
    path = Path(path)
    if path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"{path} is too large for a problem file: {LARGEST_FILE:,} bytes at most")
    try:
        text = plain_text(path.read_text("utf-8-sig"))
        arguments = arguments_of(_keys_in(text))
        return arguments, Exercise(**arguments)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as plain text in UTF-8") from None
    except RecursionError:
        raise ValueError(f"{path} has too many brackets inside each other") from None
    except tomllib.TOMLDecodeError as error:
        if path.suffix in (".csv", ".tsv"):
            raise ValueError(
                f"{path} is a table, but a problem file (.toml) belongs here"
            ) from None
        raise ValueError(f"{path} is not valid TOML: {error}\n{advice(error, text)}") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path}: {error}") from None


def _keys_in(text: str) -> dict[str, Any]:
    """The keys of a TOML text. Curled quotes inside a string, as in "f’", stay as they are."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return tomllib.loads(text.translate(STRAIGHT_QUOTES))


def arguments_of(values: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments that the keys of a problem file stand for."""
    for key, value in values.items():
        if isinstance(value, dict) and key != "names":
            raise ValueError(
                f"{key!r} is a table, but a problem file has only [[layers]] and [names]"
            )
    _check_keys(values, KEYS)
    _check_none_misplaced(values)
    if "inputs" not in values:
        raise ValueError("the key 'inputs' is missing; add a line such as inputs = [[1, 1]]")
    model = _network(values) if "layers" in values else _neuron(values)

    arguments: dict[str, Any] = {"neuron": model, "targets": None}
    arguments |= {key: value for key, value in values.items() if key not in (*LAYER, "layers")}
    if arguments.get("batch_size") == "all":  # TOML has no None.
        arguments["batch_size"] = None
    count, shape = neurons_of(model)[0].in_features, as_array("inputs", values["inputs"]).shape
    if not shape or (len(shape) == 1 and count > 1):  # A lone row needs no outer brackets.
        arguments |= _one_row(values)
        shape = 1, shape[0] if shape else 1
    if len(shape) == 2 and shape[1] != count:
        raise ValueError(
            f"weights has {counted(count, 'value')} for an output, so inputs needs "
            f"(rows, {count}), but its rows have {shape[1]}; give one weight for each input, and "
            "a bias as bias = 0.5"
        )
    return arguments


def _check_keys(values: dict[str, Any], valid: tuple[str, ...]) -> None:
    for key in values:
        if key not in valid:
            raise ValueError(f"unknown key {key!r}; {checks.suggestion(key, valid)}")


def _check_none_misplaced(values: dict[str, Any]) -> None:
    """In TOML, every line after a table's heading belongs to that table."""
    layers, names = values.get("layers"), values.get("names")
    misplaced = []
    for layer in layers if isinstance(layers, list) else ():
        if isinstance(layer, dict):
            misplaced += [key for key in layer if key in KEYS and key not in LAYER]
    if isinstance(names, dict):
        misplaced += [key for key in names if key in KEYS and not isinstance(names[key], str)]
    if misplaced:
        raise ValueError(f"move the key {misplaced[0]!r} up, above the first [[layers]] or [names]")


def _network(values: dict[str, Any]) -> Model:
    layers = values["layers"]
    if not isinstance(layers, list) or not layers or not all(isinstance(t, dict) for t in layers):
        raise ValueError("begin each layer with a line [[layers]], the output layer last")
    if "weights" in values:
        raise ValueError("with [[layers]], each layer has its own weights; remove the first ones")
    # What stands above the layers, such as the activation, holds for each that does not set it.
    shared = {key: value for key, value in values.items() if key in LAYER}
    neurons = []
    for number, layer in enumerate(layers, 1):
        try:
            _check_keys(layer, LAYER)
            neurons.append(_neuron(shared | layer))
        except ValueError as error:
            raise ValueError(f"layer {number}: {error}") from None
    return neurons[0] if len(neurons) == 1 else nn.Sequential(*neurons)


def _neuron(values: dict[str, Any]) -> Neuron:
    if "weights" not in values:
        raise ValueError("the key 'weights' is missing; add a line such as weights = [0.4, -0.1]")
    if values.get("bias") is True:
        raise ValueError("bias is its starting value, such as bias = 0; leave it out for no bias")
    options = {key: value for key, value in values.items() if key in LAYER and key not in FROZEN}
    if options.get("bias") is False:
        del options["bias"]
    neuron = Neuron.from_weights(**options, device="cpu")
    for key, name in FROZEN.items():
        learns = checks.flag(key, values.get(key, True))
        if getattr(neuron, name) is not None:
            getattr(neuron, name).requires_grad_(learns)
    return neuron


def _one_row(values: dict[str, Any]) -> dict[str, Any]:
    targets = values.get("targets")
    is_listed = targets is None or (isinstance(targets, list) and len(targets) == 1)
    return {"inputs": [values["inputs"]], "targets": targets if is_listed else [targets]}
