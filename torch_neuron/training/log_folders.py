"""Names the folder of a logged run. TensorBoard shows that name beside the run's curves."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from torch_neuron.layers import Layer
from torch_neuron.rules import rule_for
from torch_neuron.settings import Settings

LONGEST_NAME = 200  # In bytes. File systems allow 255, and a count may still be added.


def check_log_name(log_name: Any, log_dir: Any) -> None:
    if log_name is None:
        return
    if log_dir is None:
        raise ValueError("log_name names a folder inside log_dir, so it needs a log_dir")
    if not isinstance(log_name, str):
        raise ValueError(f"log_name must be text, not {type(log_name).__name__}")
    if not log_name.strip(". ") or not log_name.isprintable() or re.search(r"[/\\]", log_name):
        raise ValueError(f"log_name must be the name of one folder, not {log_name!r}")
    if len(log_name.encode()) > LONGEST_NAME:
        raise ValueError(f"log_name is too long; the limit is {LONGEST_NAME} bytes")


def name_with(stem: str, values: Mapping[str, Any]) -> str:
    """A name that any file system takes. TensorBoard breaks a long one at its spaces.

    >>> name_with("rents", {"hidden": (8, 4), "lr": 1 / 3})
    'rents hidden=8-4 lr=0.333333'
    """
    parts = [stem, *(f"{name}={_written(value)}" for name, value in values.items())]
    name = re.sub(r"[^\w .,=+-]+", "_", " ".join(parts))
    return name.encode()[:LONGEST_NAME].decode(errors="ignore").rstrip(". ")


def _written(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "-".join(map(_written, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def name_of(layers: Sequence[Layer], settings: Settings) -> str:
    """The model's sizes and activations, and each setting that is not the default."""
    first, last = layers[0], layers[-1]
    sizes = _written([first.inputs, *(layer.outputs for layer in layers)])
    activations = dict.fromkeys(layer.activation.name for layer in layers)  # Each is named once.

    defaults = asdict(Settings().changed(optimizer=settings.optimizer))
    defaults |= {"optimizer": Settings.optimizer, "rule": rule_for(last.activation, None).name}
    defaults |= {"bias": True, "gain": 1.0, "threshold": 0.0}
    values = asdict(settings)
    values |= {"bias": last.has_bias, "gain": last.gain, "threshold": last.threshold}
    values["batch_size"] = settings.batch_size or "all"
    chosen = {name: value for name, value in values.items() if value != defaults[name]}
    return name_with(f"{sizes} {'-'.join(activations)}", chosen)


def new_folder(parent: str | PathLike[str], name: str) -> Path:
    """A folder that no other run has, even one that starts at the same moment."""
    try:
        Path(parent).mkdir(parents=True, exist_ok=True)
        for count in itertools.count(1):
            folder = Path(parent, name if count == 1 else f"{name} ({count})")
            try:
                folder.mkdir()
            except FileExistsError:
                continue
            break
    except OSError as error:
        raise ValueError(f"cannot log to {str(parent)!r}: {error.strerror}") from None
    return folder
