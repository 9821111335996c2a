"""Damages model files at random. Each must then work, or be refused with a `ValueError`.

The tests run a few hundred rounds. For more: python -m tests.storage.fuzz ROUNDS [SEED]
"""

import copy
import json
import random
import sys
import tempfile
import warnings
from pathlib import Path

import torch

from tests.common import GATE, ROOT, XOR
from tests.storage.common import STUDENTS, VERSION_1, put_together, take_apart
from torch_neuron import (
    DivergenceError,
    Network,
    TableModel,
    export_onnx,
    fit,
    load,
    load_run,
    save,
    train_table,
)

SAMPLES = json.loads((VERSION_1 / "expected.json").read_text())
VALUES = [None, True, False, 0, 1, 2, -1, 10**9, 10**30, 10**400, 0.5, -0.0, 1e-320, 1e308]
VALUES += [float("nan"), float("inf"), [], {}, [[]], [None], ["a"], ["a", "a"], {"a": 1}]
VALUES += ["", " ", "a", "\0", "\n", '"', "é", "\ud800", "%", "%Y", "%Q", "(", "x" * 5000]
VALUES += ["number", "date", "category", "weight", "target", "left out", "step", "relu", "hebb"]
VALUES += ["float16", "float32", "best", "average", "interrupted", "diverged", "autograd"]
VALUES += ["integer", "float", "boolean", "softmax", "argmax", "lbfgs", "balanced", "linear"]
QUICK = {"epochs": 1, "backend": "torch", "batch_size": None}
DTYPES = [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32, torch.float64]


def places(value):
    """Every pair of a list or dict within `value` and one of its keys. Long lists give a few."""
    keys = list(value) if isinstance(value, dict) else range(min(len(value), 8))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def edit_values(values, rng):
    choices = list(places(values))
    parent, key = rng.choice(choices)
    other, other_key = rng.choice(choices)
    draw = rng.random()
    if draw < 0.1:
        del parent[key]
    else:
        parent[key] = copy.deepcopy(other[other_key] if draw < 0.25 else rng.choice(VALUES))


def edit_tensors(tensors, rng):
    name = rng.choice(sorted(tensors))
    tensor = tensors.pop(name)
    number = rng.choice([0, -1, 2**31, 2**62, 1e300, float("nan"), float("inf")])
    filled = torch.full(tensor.shape, number, dtype=torch.float64).to(tensor.dtype)
    edits = [tensor.to(rng.choice(DTYPES)), tensor[None], tensor[:0], tensor.sum(), filled, filled]
    if rng.random() < 0.9:
        tensors[name] = rng.choice(edits).clone()


def edit_bytes(content, rng):
    at = rng.randrange(len(content))
    byte = bytes([rng.choice([rng.randrange(256), rng.choice(b'0123456789"{}[],:e.-')])])
    return content[:at] + rng.choice([b"", byte + content[at + 1 :], byte + content[at:]])


def use(path, sample):
    """Do with a model all that users do. Only a table or a run that no longer suits it may fail."""
    model = load(path)
    save(model, path.with_name("again"))
    export_onnx(model, path.with_name("exported"))
    if isinstance(model, TableModel):
        assert str(model) and repr(model) and model.to_dict()
        data = ROOT / sample["data"]
        steps = [
            lambda: list(model.predict(data).csv()),
            lambda: str(model.evaluate(data)),
            lambda: str(train_table(data, resume=model, **QUICK)),
        ]
    else:
        first = model[0] if isinstance(model, Network) else model
        assert len(model(torch.zeros(3, first.in_features))) == 3
        steps = [
            lambda: str(load_run(path)),
            lambda: str(fit(model, GATE, sample.get("targets"), resume=load_run(path), **QUICK)),
        ]
    for step in steps:
        try:
            step()
        except (ValueError, ArithmeticError) as error:
            assert type(error) is ValueError or isinstance(error, DivergenceError), repr(error)


def newer_models():
    """Yield models that version 1 could not hold, each with its run and its sample."""
    network = Network(2, 3, 1, hidden_activation="tanh", seed=0, dtype=torch.float64)
    run = fit(network, GATE, XOR, epochs=3, schedule="linear", patience=9, validation=(GATE, XOR))
    yield network, run, {"targets": XOR}
    for options in (
        {"target": "course", "class_weight": {"history": 2}, "sample_weight": "hours"},
        {"target": "course", "hidden": (4, 3), "epochs": 3},
        {"target": "hours", "hidden": 3, "epochs": 3},
    ):
        yield train_table(STUDENTS, folds=2, **options), None, {"data": STUDENTS}


def attempts(rounds, seed, folder):
    """Yield the path of each damaged file in turn, and the sample that it was made from."""
    originals = []
    for name, sample in SAMPLES.items():
        old = VERSION_1 / f"{name}.safetensors"
        save(load(old), folder / name, load_run(old))
        originals += [(1, take_apart(old), sample), (2, take_apart(folder / name), sample)]
    for model, run, sample in newer_models():
        save(model, folder / "newer", run)
        originals += 3 * [(2, take_apart(folder / "newer"), sample)]
    rng = random.Random(seed)
    for _ in range(rounds):
        version, parts, sample = rng.choice(originals)
        values, tensors = copy.deepcopy(parts[0]), dict(parts[1])
        draw = rng.random()
        if draw < 0.65:
            edit_values(values, rng)
        elif draw < 0.85:
            edit_tensors(tensors, rng)
        content = put_together(values, tensors, version)
        (folder / "damaged").write_bytes(edit_bytes(content, rng) if draw >= 0.85 else content)
        yield folder / "damaged", sample


def opens(path, sample):
    try:
        load(path)
    except ValueError as error:
        assert type(error) is ValueError and str(error).startswith(str(path))
        assert str(error).isprintable()
        return False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # A weight of 1e300 may well overflow.
        use(path, sample)
    return True


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
        results = [opens(*each) for each in attempts(int(sys.argv[1]), seed, Path(scratch))]
    print(f"{results.count(True):,} worked and {results.count(False):,} were refused.")
