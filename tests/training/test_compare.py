"""`compare` passes two right methods however a run amplifies rounding, and fails a wrong one."""

import pytest
import torch
from sklearn.datasets import load_breast_cancer

from tests.common import flat, problem
from torch_neuron import Network, Neuron, activations, compare, rules
from torch_neuron.activations import ACTIVATIONS
from torch_neuron.engines import reference
from torch_neuron.rules import RULES

UPDATE, BACKWARD = reference.update, reference.backward


@pytest.mark.parametrize("hidden", [(), (8,)])
def test_a_run_that_amplifies_rounding_drifts_and_still_agrees(hidden):
    x, t = load_breast_cancer(return_X_y=True)
    x = (x - x.mean(0)) / x.std(0)
    model = Network(30, *hidden, 1, hidden_activation="tanh", seed=0)
    result = compare(model, x, t, lr=0.45, momentum=0.9, epochs=6)
    assert result.agree and result.drift > 10 * result.tolerance
    assert "agree over 6 epochs" in str(result) and "drift" in str(result)


def test_unscaled_columns_in_float32_agree():
    x, t = load_breast_cancer(return_X_y=True)
    assert compare(Neuron(30, seed=0), x[:100], t[:100], rule="logistic", epochs=2).agree


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize(("activation", "rule"), [("faulty", "delta"), ("sigmoid", "faulty")])
def test_a_wrong_formula_is_caught(activation, rule, backend, dtype, monkeypatch):
    wrong_slope = ACTIVATIONS["sigmoid"]._replace(name="faulty", slope=activations.tanh_slope)
    wrong_delta = RULES["delta"]._replace(name="faulty", delta=rules.perceptron)
    monkeypatch.setitem(ACTIVATIONS, "faulty", wrong_slope)
    monkeypatch.setitem(RULES, "faulty", wrong_delta)
    assert compare(*problem("sigmoid", dtype=dtype), epochs=2, backend=backend).agree
    result = compare(*problem(activation, dtype=dtype), rule=rule, epochs=2, backend=backend)
    assert (result.agree, result.parted_at) == (False, (1, 1))
    assert result.max_difference > 1e-3


def test_large_inputs_in_float32_do_not_hide_a_delta_of_the_wrong_sign(monkeypatch):
    backwards = RULES["logistic"]._replace(delta=lambda t, y, *_: y - t)
    monkeypatch.setitem(RULES, "logistic", backwards)
    x, t = load_breast_cancer(return_X_y=True)
    settings = {"rule": "logistic", "lr": 0.45, "momentum": 0.9, "backend": "torch", "epochs": 2}
    assert not compare(Neuron(30, seed=0), x[:30], t[:30], **settings).agree


def test_a_tiny_lr_does_not_hide_a_missing_hidden_delta(monkeypatch):
    def last_only(*arguments):
        hidden, last = BACKWARD(*arguments)
        return [0 * hidden, last]

    monkeypatch.setattr(reference, "backward", last_only)
    data = problem("sigmoid", hidden=(3,), dtype=torch.float32)
    assert not compare(*data, lr=1e-5, epochs=1, backend="torch").agree


def test_a_dropped_momentum_term_is_caught_at_the_second_update(monkeypatch):
    def without_momentum(w, previous, *rest):
        return UPDATE(w, 0 * previous, *rest)

    monkeypatch.setattr(reference, "update", without_momentum)
    result = compare(*problem("sigmoid"), epochs=2, momentum=0.5, backend="torch")
    assert (result.agree, result.parted_at) == (False, (1, 2))
    assert "part at update 2 of epoch 1" in str(result)


def test_a_hidden_delta_from_updated_weights_is_caught(dtype, monkeypatch):
    def with_updated_weights(setup, params, signals, t, rounded):
        deltas = BACKWARD(setup, params, signals, t)
        updated = params + setup.lr * reference.mean_delta_x(signals, deltas, None)
        return BACKWARD(setup, updated, signals, t)

    network, x, t = problem("sigmoid", hidden=(3,), dtype=dtype)
    assert compare(network, x, t, lr=0.5, epochs=1, backend="torch").agree
    monkeypatch.setattr(reference, "backward", with_updated_weights)
    result = compare(network, x, t, lr=0.5, epochs=1, backend="torch")
    assert (result.agree, result.parted_at[0]) == (False, 1)


def test_a_fault_in_the_last_short_batch_is_placed(monkeypatch):
    mean_delta_x = reference.mean_delta_x

    def always_over_five(signals, deltas, weight):
        return mean_delta_x(signals, deltas, weight) * len(deltas[0]) / 5

    monkeypatch.setattr(reference, "mean_delta_x", always_over_five)
    result = compare(*problem("sigmoid", 12), epochs=2, batch_size=5, backend="torch")
    assert result.parted_at == (1, 3)


def test_runs_that_diverge_at_once_do_not_claim_to_agree():
    result = compare(*problem("identity"), lr=1e200)
    assert str(result).startswith("Both methods diverge, so no update was compared. Try a lower lr")


def test_compare_leaves_the_neuron_alone(device):
    neuron, x, t = problem("tanh", device=device)
    before = flat(neuron)
    result = compare(neuron, x, t, epochs=3, momentum=0.9)
    assert result.agree and result.parted_at is None
    assert result.max_difference < 1e-15 and result.drift < 1e-14
    assert [run.settings.method for run in (result.manual, result.autograd)] == [
        "manual",
        "autograd",
    ]
    assert (flat(neuron) == before).all()
