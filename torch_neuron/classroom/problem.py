"""Reads a problem file: flat TOML with the names that Python uses."""

import tomllib
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

from torch_neuron import checks
from torch_neuron.classroom.course import checked_places, pose
from torch_neuron.neuron import Neuron
from torch_neuron.settings import NAMES
from torch_neuron.tensors import as_array

NEURON = ("weights", "bias", "activation", "threshold", "fire_at_threshold", "gain")
KEYS = ("inputs", "targets", *NEURON, *NAMES, "sample_weight", "places")
MINUS = str.maketrans("−–", "--")
# Textbooks' words, which no spelling check would lead to ours.
MEANT = {
    **dict.fromkeys(("learning_rate", "rate", "eta", "alpha"), "lr"),
    **dict.fromkeys(("outputs", "labels", "t", "y"), "targets"),
    **{"x": "inputs", "w": "weights", "b": "bias", "theta": "threshold", "iterations": "epochs"},
}


def read_text(path: str | PathLike[str]) -> str:
    """A small file's text, with the minus signs, spaces and subscripts of slides made plain."""
    try:
        return normalize("NFKC", Path(path).read_text(encoding="utf-8-sig")).translate(MINUS)
    except UnicodeDecodeError:
        raise ValueError(
            f"{path} is not UTF-8 text; save it as plain text or CSV in UTF-8"
        ) from None


def read_problem(path: str | PathLike[str]) -> dict[str, Any]:
    """A problem file as keyword arguments for `explain` and `check`."""
    text = read_text(path)
    try:
        return _arguments(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f"{path} is not valid TOML: {error}\n"
            'Write lines such as lr = 0.5, activation = "step" and inputs = [[0, 1], [1, 0]].'
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _arguments(values: dict[str, Any]) -> dict[str, Any]:
    for key, value in values.items():
        if isinstance(value, dict):
            raise ValueError(f"a problem file is flat, but {key!r} is a table")
        if key not in KEYS:
            hint = checks.suggestion(MEANT.get(key.lower(), key), KEYS)
            raise ValueError(f"unknown key {key!r}; {hint}")
    for key, example in {"inputs": "[[1, 1]]", "weights": "[0.4, -0.1]"}.items():
        if key not in values:
            raise ValueError(f"the key {key!r} is missing; add a line such as {key} = {example}")
    if values.get("bias") is True:
        raise ValueError("bias is its starting value, such as bias = 0; leave it out for no bias")
    form = {key: value for key, value in values.items() if key in NEURON}
    if form.get("bias") is False:
        del form["bias"]
    neuron, shape = Neuron.from_weights(**form), as_array("inputs", values["inputs"]).shape
    if not shape or (len(shape) == 1 and neuron.in_features > 1):  # a lone row without its brackets
        values, shape = values | _one_row(values), (1, *(shape or [1]))
    if len(shape) == 2 and shape[1] != (count := neuron.in_features):
        raise ValueError(
            f"weights has {count} value(s) for an output, so inputs needs (rows, {count}), but its "
            f"rows have {shape[1]}; give one weight for each input, and a bias as bias = 0.5"
        )
    # Posed here as well, so that whatever is wrong is reported with the file's name.
    settings = {key: value for key, value in values.items() if key in NAMES}
    pose(neuron, values["inputs"], values.get("targets"), values.get("sample_weight"), settings)
    checked_places(values.get("places"))
    rest = {key: value for key, value in values.items() if key not in NEURON}
    return {"neuron": neuron, "targets": None} | rest


def _one_row(values: dict[str, Any]) -> dict[str, Any]:
    targets = values.get("targets")
    listed = targets is None or (isinstance(targets, list) and len(targets) == 1)
    return {"inputs": [values["inputs"]], "targets": targets if listed else [targets]}
