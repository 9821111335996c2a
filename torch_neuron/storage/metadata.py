"""Opens a model file and reads what its metadata says of the table, without loading torch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from torch_neuron.tables.columns import Column
from torch_neuron.tables.encoding import AnyEncoding, Encoding, IndexedEncoding
from torch_neuron.tables.schema import Schema
from torch_neuron.tables.target import Target

FORMAT, VERSION = "torch_neuron", 1
INDEXED = ("indices", "centre", "scale")  # the tensors under "features."


@contextmanager
def opened(path: str | PathLike[str], framework: str) -> Iterator[Any]:
    """A model file of a known version. Any fault in making sense of it is reported as damage."""
    with Path(path).open("rb") as raw:
        start = raw.read(9)
    foreign = f"{path} is not a torch_neuron model file"
    if len(start) == 9 and start[4:] != b"\0\0\0\0{":  # a header's length, then its JSON
        raise ValueError(foreign)
    try:
        opening = safe_open(path, framework)
    except SafetensorError:
        raise ValueError(f"{path} is truncated or damaged; save or copy it again") from None
    with opening as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != FORMAT:
            raise ValueError(f"{foreign}: it is a safetensors file from another program")
        version = metadata.get("format_version", "")
        if version.isdecimal() and int(version) > VERSION:
            raise ValueError(
                f"{path} has format version {version}, which is newer than this program's "
                f"{VERSION}; update torch_neuron"
            )
        faults = LookupError, TypeError, ValueError, AttributeError, RuntimeError, SafetensorError
        try:
            yield file
        except faults as error:
            fault = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise ValueError(
                f"{path} is damaged: its parts do not fit together ({fault})"
            ) from None


def load_schema(path: str | PathLike[str]) -> Schema:
    with opened(path, "np") as file:
        if "table" in file.metadata():
            return schema_of(file)
    raise no_columns(path)


def no_columns(path: str | PathLike[str]) -> ValueError:
    return ValueError(
        f"{path} holds a bare neuron, which knows no columns; use a model from "
        "`torch-neuron train`, or load it in Python"
    )


def schema_of(file: Any) -> Schema:
    metadata = file.metadata()
    facts, form = json.loads(metadata["table"]), json.loads(metadata["neuron"])
    encoding: AnyEncoding
    if "columns" in facts:
        columns = (Column(**c | {"levels": tuple(c["levels"])}) for c in facts["columns"])
        encoding = Encoding(tuple(columns), facts["named"], facts["marks"])
    else:
        tensors = {name: file.get_tensor(f"features.{name}") for name in INDEXED}
        arrays = {name: np.asarray(tensor).copy() for name, tensor in tensors.items()}
        encoding = IndexedEncoding(**arrays, sparse=facts["sparse"])
    target = Target(**facts["target"] | {"labels": tuple(facts["target"]["labels"])})
    if (target.outputs, len(encoding.names)) != (form["out_features"], form["in_features"]):
        raise ValueError("the columns or labels do not match the weights")
    return Schema(encoding, target, facts["missing"])
