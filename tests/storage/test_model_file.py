"""Saving, loading and resuming, and noticing damage."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.common import AND, GATE
from tests.storage import fuzz
from tests.storage.common import RENTS, STUDENTS, VERSION_1, libsvm, put_together, same, take_apart
from torch_neuron import DivergenceError, Network, Neuron, fit, load, load_run, save, train_table

OLD = VERSION_1 / "students.safetensors"


@pytest.mark.parametrize("data", [STUDENTS, RENTS, 4, 100])
def test_a_loaded_model_is_the_saved_one(data):
    data = libsvm(data) if isinstance(data, int) else data
    model = train_table(data, epochs=5)
    save(model, "m")
    loaded = load("m")
    assert str(loaded) == str(model)
    assert "".join(loaded.predict(data).csv()) == "".join(model.predict(data).csv())
    assert loaded.evaluate(data).summary == model.training.summary


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_a_bare_neuron_comes_back_whole(dtype):
    neuron = Neuron(3, 2, "sign", threshold=0.5, fire_at_threshold=True, gain=2, dtype=dtype)
    neuron.bias.requires_grad = False
    save(neuron, "m")
    loaded = load("m")
    assert (repr(loaded), loaded.weight.dtype) == (repr(neuron), dtype)
    assert same(loaded, neuron)
    assert not loaded.bias.requires_grad
    with pytest.raises(ValueError, match="holds no run"):
        load_run("m")


@pytest.mark.parametrize("more", [[], [Neuron(4, 2, "softmax", bias=False, gain=2, seed=0)]])
def test_a_sequential_comes_back_as_a_network_with_the_same_layers(more):
    stack = torch.nn.Sequential(Neuron(3, 4, "step", threshold=0.1, seed=0), *more)
    stack[0].requires_grad_(False)
    save(stack, "m")
    loaded = load("m")
    assert isinstance(loaded, Network) and same(loaded, stack)
    assert list(map(repr, loaded)) == list(map(repr, stack))
    assert [p.requires_grad for p in loaded.parameters()] == [False, False] + [True] * len(more)
    with pytest.raises(ValueError, match="not Linear"):
        save(torch.nn.Sequential(torch.nn.Linear(2, 2)), "m")


def test_a_network_resumes_from_its_file_with_its_schedule_and_patience():
    whole, half = Network(2, 3, 1, seed=1).double(), Network(2, 3, 1, seed=1).double()
    settings = {"momentum": 0.8, "schedule": "inverse", "patience": 20, "validation": (GATE, AND)}
    fit(whole, GATE, AND, epochs=10, **settings)
    save(half, "m", fit(half, GATE, AND, epochs=4, **settings))
    fit(loaded := load("m"), GATE, AND, resume=load_run("m"), epochs=6, validation=(GATE, AND))
    assert same(loaded, whole)


def test_a_bare_neuron_resumes_from_its_file():
    whole, half = Neuron(2, seed=1), Neuron(2, seed=1)
    fit(whole, GATE, AND, epochs=10, momentum=0.8, keep="average")
    save(half, "m", fit(half, GATE, AND, epochs=4, momentum=0.8, keep="average"))
    fit(loaded := load("m"), GATE, AND, resume=load_run("m"), epochs=6)
    assert same(loaded, whole)


@pytest.mark.parametrize("data", [STUDENTS, RENTS])
def test_resume_ends_where_an_unbroken_run_does(cli, data):
    flags = "--momentum", 0.5, "--batch-size", 1
    cli("train", data, *flags, "--epochs", 9, "--out", "whole")
    cli("train", data, *flags, "--epochs", 6, "--out", "part")
    for method in ("manual", "autograd"):
        cli("train", data, "--resume", "part", "--epochs", 3, "--method", method, "--out", method)
    assert same(load("manual").neuron, load("whole").neuron)
    assert np.array_equal(load("manual").run.history, load("whole").run.history)
    assert torch.allclose(load("autograd").neuron.weight, load("whole").neuron.weight, 0, 1e-12)


@pytest.mark.parametrize("epochs", [0, 1, 2])
@pytest.mark.parametrize("keep", ["last", "best", "average"])
def test_a_short_run_comes_back_whole(dtype, keep, epochs):
    neuron = Neuron(2, seed=0, dtype=dtype)
    run = fit(neuron, GATE, AND, epochs=epochs, keep=keep, validation=(GATE, AND))
    save(neuron, "m", run)
    loaded = load_run("m")
    assert np.array_equal(loaded.history, run.history)
    assert (loaded.settings, loaded.scores, str(loaded)) == (run.settings, run.scores, str(run))


def test_a_run_in_the_place_of_the_path_is_named():
    neuron = Neuron.from_weights([1])
    with pytest.raises(ValueError, match="run must be the Run that fit returned, not str"):
        save(neuron, fit(neuron, [[1]], [1], epochs=1), "m")


def test_a_diverged_run_comes_back():
    neuron = Neuron(2, 1, "identity", seed=0)
    with pytest.raises(DivergenceError) as error:
        fit(neuron, GATE, AND, lr=1e30)
    save(neuron, "m", error.value.run)
    assert str(load_run("m")) == str(error.value.run)


def test_the_header_does_not_grow_with_the_categories():
    """safetensors refuses a header of over 100 MB."""
    words = ["a" * 100_000, "b" * 100_000]
    save(train_table({"word": words * 3, "y": [0, 1] * 3}, epochs=2), "m")
    assert int.from_bytes(Path("m").read_bytes()[:8], "little") < 3000
    assert list(load("m").encoding.columns[0].levels) == words


def test_the_file_is_as_the_docs_describe_it():
    save(Neuron.from_weights([0.25, 0.5], 0.125, "tanh"), "m")
    values, tensors = take_apart("m")
    assert [layer["activation"] for layer in values["layers"]] == ["tanh"]
    assert {name: tensor.tolist() for name, tensor in tensors.items()} == {
        "layers.0.weight": [[0.25, 0.5]],
        "layers.0.bias": [0.125],
    }
    tensors["layers.0.bias"] += 1
    Path("edited").write_bytes(put_together(values, tensors, version=2))
    assert load("edited").bias.item() == 1.125


def test_a_change_to_any_byte_is_noticed():
    save(Neuron.from_weights([0.25, 0.5], 0.125), "m")
    whole = Path("m").read_bytes()
    for at in range(len(whole)):
        Path("m").write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        with pytest.raises(ValueError, match=r"damaged|not a torch_neuron model|newer"):
            load("m")


def versioned(version):
    metadata = {"format": "torch_neuron", "format_version": version}
    return safetensors.torch.save({"weight": torch.ones(1)}, metadata)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "truncated"),
        (lambda: OLD.read_bytes()[:100], "truncated"),
        (lambda: OLD.read_bytes()[:-1], "truncated"),
        (lambda: OLD.read_bytes().replace(b'"neuron":"{', b'"neuron":"['), "damaged"),
        (STUDENTS.read_bytes, "not a torch_neuron model"),
        (lambda: safetensors.torch.save({"weight": torch.ones(1)}), "another program"),
        (lambda: versioned("3"), "version 3, which is newer"),
        (lambda: versioned("two"), "no format version"),
        (lambda: versioned("2"), "checksum"),
        ((VERSION_1 / "keep-last.safetensors").read_bytes, "a bare neuron"),
    ],
)
def test_a_bad_file_gets_a_clear_message(cli, content, message):
    Path("m").write_bytes(content())
    result = cli("predict", "m", STUDENTS)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert message in result.err


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"gain": 1.0', '"gain": "1"', r"Expected `float`, got `str` - at `\$.layers\[0\].gain`"),
        ('"gain": 1.0', '"gain": -1.0', "gain must be above 0"),
        ('"scale": 1.0', '"scale": 0.0', "the scale of .* is 0"),
        ('"fill": 0.0', '"fill": NaN', "the fill of .* is nan"),
        ('"kind": "number"', '"kind": "numbre"', "numbre"),
        ('"pass"]', '"fail"]', "two of the labels are the same"),
        ('"out_features": 1', '"out_features": 1000000000000', "has the shape"),
        ('"stop": "max_epochs"', '"stop": "tired"', "unknown stop 'tired'"),
        ('"flags_missing": false', '"flags_missing": true', "columns do not match the weights"),
    ],
)
def test_a_wrong_description_is_named(version, old, new, message):
    save(load(OLD), "m")
    values, tensors = take_apart(OLD if version == 1 else "m")
    values = json.loads(json.dumps(values).replace(old, new))
    Path("m").write_bytes(put_together(values, tensors, version))
    with pytest.raises(ValueError, match=f"m is damaged: .*{message}"):
        load("m")


def test_version_1_does_not_take_a_misspelt_field_for_its_default():
    Path("m").write_bytes(OLD.read_bytes().replace(b'"centre', b'"center'))
    with pytest.raises(ValueError, match="should have the fields"):
        load("m")


def test_any_damage_gives_a_working_model_or_a_clear_error(tmp_path):
    results = [fuzz.opens(*attempt) for attempt in fuzz.attempts(500, 0, tmp_path)]
    assert 20 < results.count(True) < 200
