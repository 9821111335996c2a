"""A new rule or activation is one entry in its table, and then it works on every engine."""

import re

import numpy as np
import pytest
import torch
from torch import where

from tests.common import ROOT, flat, problem
from torch_neuron import DivergenceError, Neuron, check, compare, explain, fit
from torch_neuron.activations import ACTIVATIONS, Activation
from torch_neuron.rules import RULES, Rule


def huber(t, y, z, dy_dz, gain, m):
    error = t - z
    return where(error > 0.3, 0.3, where(error < -0.3, -0.3, error))


def huber_loss(t, y, z, gain, m):
    size = abs(t - z)
    return where(size > 0.3, 0.3 * size - 0.045, 0.5 * size * size)


def softsign(a):
    return a / (1 + abs(a))


def softsign_slope(y):
    return (1 - abs(y)) * (1 - abs(y))


@pytest.fixture
def new_entries(monkeypatch):
    rule = Rule("huber", huber, huber_loss, lambda activation: activation.linear, "fits z itself")
    monkeypatch.setitem(RULES, "huber", rule)
    activation = Activation("softsign", softsign, softsign_slope, -1, 1, "delta")
    monkeypatch.setitem(ACTIVATIONS, "softsign", activation)


def test_a_new_rule_trains_as_torchs_own_loss_does(new_entries, engine, device):
    neuron, x, t = problem("identity", 6, device=device)
    w = torch.tensor(flat(neuron)[0], requires_grad=True)
    for row, target in zip(torch.tensor(x), torch.tensor(t), strict=True):
        loss = torch.nn.functional.huber_loss(w[:-1] @ row + w[-1], target[0], delta=0.3)
        w.data -= 0.1 * torch.autograd.grad(loss, w)[0]
    fit(neuron, x, t, rule="huber", epochs=1, shuffle=False, **engine)
    np.testing.assert_allclose(
        flat(neuron)[0], w.tolist(), atol=1e-7 if "triton" in engine.values() else 1e-15
    )


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_a_new_activation_serves_in_any_layer(new_entries, backend):
    network, x, t = problem("softsign", hidden=(4,), hidden_activation="softsign")
    result = compare(network, x, t, epochs=2, backend=backend)
    assert result.agree and result.manual.backend == backend


def test_a_new_rule_is_explained_and_marked(new_entries, tmp_path):
    task = Neuron.from_weights([0.5], None, "identity"), [[2]], [3]
    solution = explain(*task, rule="huber", epochs=1, chain_rule=True)
    assert "δ = huber(t, y, net) = huber(3, 1, 1) = 0.3" in solution.text()
    assert "E = loss(t, y, net)" in solution.text()
    (tmp_path / "sheet.csv").write_text("step,output,delta,w1\n1,1,0.3,0.56\n")
    assert check(*task, tmp_path / "sheet.csv", rule="huber", epochs=1).correct


def test_a_new_activation_is_explained_with_or_without_its_texts(new_entries, monkeypatch):
    def text():
        neuron = Neuron.from_weights([0.5], None, "softsign", gain=3)
        return explain(neuron, [[2]], [1], epochs=1).text()

    assert "y = softsign(gain·net) = softsign(3 × 1) = 0.75" in text()
    assert "δ = (t - y)·gain·slope(y) = (1 - 0.75) × 3 × slope(0.75) = 0.046875" in text()
    entry = ACTIVATIONS["softsign"]._replace(f_text="a / (1 + |a|)", slope_text="(1 - |y|)²")
    monkeypatch.setitem(ACTIVATIONS, "softsign", entry)
    assert "y = gain·net / (1 + |gain·net|) = 3 × 1 / (1 + |3 × 1|) = 0.75" in text()
    assert "(t - y)·gain·(1 - |y|)² = (1 - 0.75) × 3 × (1 - |0.75|)² = 0.046875" in text()


def test_a_copy_of_a_rule_behaves_as_the_original(engine, device, monkeypatch):
    monkeypatch.setitem(RULES, "lms", RULES["adaline"]._replace(name="lms"))
    neuron = Neuron.from_weights([0], None, "identity", device=device)
    with pytest.raises(DivergenceError, match="in epoch 5"):
        fit(neuron, [[1]], [1], rule="lms", lr=3, **engine)


def test_a_formula_that_cannot_be_compiled_runs_on_torch(monkeypatch):
    entry = Activation("sine", lambda a: a.sin(), lambda y: (1 - y * y).sqrt(), -1, 1, "delta")
    monkeypatch.setitem(ACTIVATIONS, "sine", entry)
    assert fit(*problem("sine", 40), epochs=1).backend == "torch"
    with pytest.raises(ValueError, match="cannot compile"):
        fit(*problem("sine", 40), backend="numba")


def test_no_code_compares_the_name_of_a_rule_or_an_activation():
    names = "|".join([*RULES, *ACTIVATIONS])
    comparison = re.compile(rf"(rule|activation)(\.name)? (==|!=|in|not in) \(?\"({names})\"")
    assert comparison.search('if job.rule.name in ("delta", "adaline"):')
    for file in (ROOT / "torch_neuron").rglob("*.py"):
        assert not comparison.search(file.read_text("utf-8")), file
