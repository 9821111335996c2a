"""A network goes the whole way: trained on a table, reported, saved, resumed and swept."""

import csv
import io
import json

import numpy as np
import pytest
import torch

from tests.storage.common import same
from tests.tables.common import write
from torch_neuron import Network, load, load_dataset, train_table

NETWORK = "--hidden", "12,6", "--hidden-activation", "tanh"


@pytest.fixture
def rings():
    """Three classes that no straight lines separate."""
    x = np.random.default_rng(0).normal(size=(300, 2))
    ring = np.digitize(np.hypot(*x.T), [0.9, 1.5])
    lines = [f"{a:.3f},{100 * b:.1f},{'ABC'[k]}" for (a, b), k in zip(x, ring, strict=True)]
    return write("\n".join(["a,b,ring", *lines]))


def test_it_learns_what_one_layer_cannot_and_the_commands_agree(cli, rings):
    result = cli("train", rings, *NETWORK, "--out", "m")
    assert "A network of 2 inputs, 12 tanh units, 6 tanh units and 3 softmax outputs" in result.out
    model = load("m")
    assert isinstance(model.neuron, Network)
    assert model.held_out.accuracy > 0.9 > 0.6 > train_table(rings).held_out.accuracy

    inputs = torch.from_numpy(load_dataset(rings).encode().inputs)
    for layer, f in zip(model.layers, [torch.tanh, torch.tanh, torch.exp], strict=True):
        inputs = f(inputs @ layer.weight.T + layer.bias)
    expected = (inputs / inputs.sum(1, keepdim=True)).numpy(force=True)
    _, *rows = csv.reader(io.StringIO(cli("predict", "m", rings).out))
    assert np.array([row[1:] for row in rows], float) == pytest.approx(expected)
    assert [row[0] for row in rows] == ["ABC"[k] for k in expected.argmax(1)]
    assert json.loads(cli("evaluate", "m", rings, "--json").out) == model.training.to_dict()
    with pytest.raises(ValueError, match="no coefficient for each column"):
        _ = model.coefficients


def test_it_predicts_a_number_in_the_files_units():
    x = np.linspace(-3, 3, 200)
    model = train_table({"x": x, "y": 500 + 100 * x**2}, hidden=16, holdout=0)
    assert model.predict({"x": [-2, 0, 1]}).values == pytest.approx([900, 500, 600], abs=25)
    report = model.to_dict()
    assert (report["hidden"], report["weights"]) == ([16], None)


def test_it_resumes_to_where_an_unbroken_run_ends(cli, rings):
    flags = *NETWORK, "--schedule", "constant", "--lr", 0.05, "--holdout", 0
    cli("train", rings, *flags, "--epochs", 7, "--out", "whole")
    cli("train", rings, *flags, "--epochs", 4, "--out", "part")
    assert (
        cli("train", rings, *NETWORK, "--resume", "part", "--epochs", 3, "--out", "part").status
        == 0
    )
    assert same(load("part").neuron, load("whole").neuron)


def test_a_sweep_saves_the_network_of_its_best_trial(cli, rings):
    grid = "--lr", "0.01,0.1", "--momentum", 0.9, "--seed", "1:2", "--epochs", 5
    result = cli("sweep", rings, *NETWORK, *grid, "--validation", rings, "--out", "m", "--json")
    best = json.loads(result.out)["trials"][0]
    assert load("m").training.log_loss == pytest.approx(best["val_loss"])


@pytest.mark.parametrize("watched", [(), ("--validation", "t.csv")])
def test_a_sweep_with_patience_saves_a_model(cli, rings, watched):
    grid = "--lr", 1, "--momentum", 0, "--seed", 0, "--keep", "last"
    result = cli("sweep", rings, *grid, "--patience", 2, *watched, "--out", "m", "--json")
    (trial,) = json.loads(result.out)["trials"]
    assert (trial["stop"], trial["epochs"]) == ("plateau", load("m").run.epochs)
