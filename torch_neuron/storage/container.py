"""The model file as bytes: a safetensors file with our mark, a version and a checksum.

A safetensors file is the length of a header in eight bytes, the header in JSON, and the tensors.
Only `pack` and `unpack` import torch, so that a command can check its `--out` without waiting.
"""

import hashlib
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import msgspec
from safetensors import SafetensorError

from torch_neuron.storage import atomic

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = "torch_neuron"
VERSION = 2
DESCRIPTION = "torch_neuron.description"  # The tensor that holds the model's description.
LONGEST_HEADER = 100_000_000  # This is safetensors' own limit.
BLANK = "0" * 64  # It stands in the checksum's place while the checksum is computed.


class Contents(NamedTuple):
    version: int
    metadata: dict[str, str]
    tensors: dict[str, "Tensor"]


class _Header(msgspec.Struct):
    metadata: dict[str, str] | None = msgspec.field(name="__metadata__", default=None)


def _is_model(file: BinaryIO) -> bool:
    """Whether a file is a model of ours, even a damaged one."""
    length = int.from_bytes(file.read(8), "little")
    header = file.read(min(max(length, atomic.START), LONGEST_HEADER))
    # Damage seldom spoils both signs of a safetensors file, or both of our marks.
    has_length = length <= LONGEST_HEADER and header.startswith(b'{"')
    has_metadata = header[2:].startswith(b"__metadata__")
    if has_length and has_metadata and len(header) < length and b"data_offsets" not in header:
        return True  # It was cut off before it even lists a tensor, so it holds nothing to lose.
    marks = (f'"format":"{FORMAT}"', f'"{DESCRIPTION}":')
    return (has_length or has_metadata) and any(mark.encode() in header for mark in marks)


MODEL = atomic.Kind("a torch_neuron model", _is_model)


def pack(tensors: dict[str, "Tensor"]) -> bytes:
    """The bytes of a model file that holds these tensors."""
    import safetensors.torch

    metadata = {"format": FORMAT, "format_version": str(VERSION), "checksum": BLANK}
    content = safetensors.torch.save(tensors, metadata)
    checksum = hashlib.sha256(content).hexdigest()
    return content.replace(BLANK.encode(), checksum.encode(), 1)


def unpack(path: str | PathLike[str]) -> Contents:
    """Read a model file of any known version, and test its checksum."""
    import safetensors.torch
    import torch

    foreign = f"{path} is not a torch_neuron model file"
    broken = f"{path} is truncated or damaged; save or copy it again"
    # The file is read once, so that a save at the same moment cannot mix two models.
    with Path(path).open("rb") as file:
        start = file.read(9)
        if len(start) == 9 and start[4:] != b"\0\0\0\0{":
            raise ValueError(foreign)
        length = int.from_bytes(start[:8], "little")
        if not 0 < length <= LONGEST_HEADER:
            raise ValueError(broken)
        header = start[8:] + file.read(length - 1)
        try:
            metadata = msgspec.json.decode(header, type=_Header).metadata or {}
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise ValueError(broken) from None
        if metadata.get("format") != FORMAT:
            raise ValueError(f"{foreign}: it is a safetensors file from another program")
        content = start[:8] + header + file.read()

    version = _version(path, metadata.get("format_version", ""))
    if version > 1 and not _matches(content, metadata.get("checksum", "")):
        raise ValueError(
            f"{path} is truncated or damaged: its checksum is wrong; save or copy it again"
        )
    try:
        with torch.device("cpu"):  # An empty tensor would go to the default device.
            tensors = safetensors.torch.load(content)
    except (SafetensorError, LookupError, ValueError, TypeError, RuntimeError):
        raise ValueError(broken) from None
    return Contents(version, metadata, tensors)


def _version(path: str | PathLike[str], text: str) -> int:
    if not text.isdecimal() or len(text) > 9 or int(text) < 1:
        raise ValueError(f"{path} is damaged: it has no format version")
    if int(text) > VERSION:
        raise ValueError(
            f"{path} has format version {text}, which is newer than this program's {VERSION}; "
            "update torch_neuron"
        )
    return int(text)


def _matches(content: bytes, checksum: str) -> bool:
    blanked = content.replace(checksum.encode(), BLANK.encode(), 1)
    return hashlib.sha256(blanked).hexdigest() == checksum
