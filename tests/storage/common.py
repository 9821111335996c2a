"""Small tables, and ways to edit a model file that follow docs/model-file.md alone."""

import hashlib
import json
from pathlib import Path

import safetensors.torch
import torch
from safetensors import safe_open

from tests.common import ROOT

STUDENTS, RENTS = ROOT / "examples/students.csv", ROOT / "examples/rents.csv"
VERSION_1 = Path(__file__).parent / "version_1"
DESCRIPTION = "torch_neuron.description"


def libsvm(width):
    lines = (f"{i % 3} {i % width + 1}:{i % 3 + 1} {width + 5}:{i % 7}\n" for i in range(300))
    Path("data.svm").write_text("".join(lines))
    return "data.svm"


def same(a, b):
    return all(torch.equal(x, b.state_dict()[name]) for name, x in a.state_dict().items())


def take_apart(path):
    """A file's JSON values and its tensors, in either version."""
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = safetensors.torch.load(Path(path).read_bytes())
    if DESCRIPTION in tensors:
        return json.loads(tensors.pop(DESCRIPTION).numpy().tobytes()), tensors
    parts = metadata.keys() - {"format", "format_version"}
    return {name: json.loads(metadata[name]) for name in sorted(parts)}, tensors


def put_together(values, tensors, version):
    """The bytes of a file, with a checksum that is right."""
    metadata = {"format": "torch_neuron", "format_version": str(version)}
    if version == 1:
        metadata |= {name: json.dumps(part) for name, part in values.items()}
        return safetensors.torch.save(tensors, metadata)
    text = torch.frombuffer(bytearray(json.dumps(values).encode()), dtype=torch.uint8)
    content = safetensors.torch.save(
        tensors | {DESCRIPTION: text}, metadata | {"checksum": "0" * 64}
    )
    return content.replace(b"0" * 64, hashlib.sha256(content).hexdigest().encode(), 1)
