"""The hand-written update and autograd agree after every update, on every engine."""

import copy
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from tests.common import PAIRS, every_update, flat, oracle, problem
from torch_neuron import activations, compare, fit, rules
from torch_neuron.engines import reference

OPTIONS = list(itertools.product([True, False], [0, 0.6], [0, 0.1], [True, False]))
SHAPES = list(itertools.product([1, 4, None], [1, 3]))


def manual_backends(device):
    return ["torch", "numba"] if device == "cpu" else ["torch", "auto"]


def by_rule(rule):
    return {"rule": rule, "lr": 0.2, "margin": 0.3 * (rule == "margin")}


@pytest.mark.parametrize(("rule", "activation"), PAIRS)
def test_every_update_agrees_in_float64(rule, activation, device):
    for seed, (option, shape) in enumerate(itertools.product(OPTIONS, SHAPES)):
        (bias, momentum, weight_decay, shuffle), (batch_size, outputs) = option, shape
        neuron, x, t = problem(activation, 6, 3, outputs, seed, bias=bias, gain=0.7, threshold=0.1)
        settings = by_rule(rule) | {"momentum": momentum, "weight_decay": weight_decay}
        settings |= {"shuffle": shuffle, "batch_size": batch_size, "seed": seed}
        witness = every_update(neuron.to(device), x, t, 2, method="autograd", **settings)
        for backend in manual_backends(device):
            path = every_update(neuron, x, t, 2, backend=backend, **settings)
            np.testing.assert_allclose(path, witness, rtol=0, atol=1e-12, err_msg=f"{settings}")


@pytest.mark.parametrize(("rule", "activation"), PAIRS)
def test_float32_stays_within_its_rounding_of_float64(rule, activation, engine, device):
    """An update rounds each weight by at most about 2 eps of the largest, which momentum repeats
    1/(1 − momentum) times. At this lr no step amplifies an earlier error, so the errors only add.
    """
    neuron, x, t = problem(activation, 8, 3, 2, dtype=torch.float32, device=device)
    x, t, settings = x.astype("f"), t.astype("f"), by_rule(rule) | {"momentum": 0.5}
    path = every_update(neuron, x, t, 2, **settings, **engine)
    truth = every_update(neuron.double(), x, t, 2, method="autograd", **settings)
    updates = np.arange(1, len(path) + 1)
    bound = updates * 2 * np.finfo("f").eps * np.abs(truth).max() / (1 - 0.5)
    assert (np.abs(path - truth).max((1, 2)) <= bound).all()
    assert np.abs(truth[-1] - truth[0]).max() > 1000 * bound[-1]


@pytest.mark.parametrize(("rule", "activation"), PAIRS)
def test_engines_follow_a_naive_loop(rule, activation, engine, device):
    neuron, x, t = problem(activation, 7, gain=1.3, threshold=-0.2, device=device)
    settings = by_rule(rule) | {"momentum": 0.4, "weight_decay": 0.05}
    expected = list(oracle(neuron, x, t[:, 0], epochs=2, **settings))
    path = every_update(neuron, x, t, 2, shuffle=False, **settings, **engine)
    np.testing.assert_allclose(path[:, 0], expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("activation", activations.ACTIVATIONS)
def test_hebb_without_targets_agrees(activation, engine, device):
    neuron, x, _ = problem(activation, 5, outputs=2, device=device)
    witness = every_update(neuron, x, None, 1, rule="hebb", method="autograd")
    y = neuron(x[:1]).numpy(force=True)
    first = every_update(neuron, x, None, 1, rule="hebb", shuffle=False, **engine)[0]
    np.testing.assert_allclose(first, flat(neuron) + 0.1 * y.T * [*x[0], 1], atol=1e-15)
    path = every_update(neuron, x, None, 1, rule="hebb", **engine)
    np.testing.assert_allclose(path, witness, rtol=0, atol=1e-12)


@given(
    pair=st.sampled_from([("logistic", "sigmoid"), ("perceptron", "sign")]),
    rows=st.integers(1, 30),
    inputs=st.sampled_from([1, 3, 4, 5, 16, 17, 128, 131]),
    outputs=st.integers(1, 4),
    batch_size=st.sampled_from([1, 1, 2, 7, None]),
    momentum=st.sampled_from([0, 0.8]),
    weight_decay=st.sampled_from([0, 0.2, 10]),
    keep=st.sampled_from(["last", "best", "average"]),
    weighted=st.booleans(),
    layout=st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]),
)
def test_whole_runs_and_their_records_agree(pair, rows, inputs, outputs, weighted, layout, **rest):
    neuron, x, t = problem(pair[1], rows, inputs, outputs, seed=rows)
    rng = np.random.default_rng(rows)
    x[rng.random(x.shape) < 0.5] = 0
    weight = np.append(1, rng.integers(0, 3, rows - 1)) if weighted else None
    rest |= {"rule": pair[0], "epochs": 3, "sample_weight": weight}
    twin = copy.deepcopy(neuron)
    run = fit(neuron, layout(x), t, backend="numba", validation=(layout(x[:3]), t[:3]), **rest)
    witness = fit(twin, x, t, method="autograd", validation=(x[:3], t[:3]), **rest)
    np.testing.assert_allclose(flat(neuron), flat(twin), rtol=0, atol=1e-12)
    assert (run.stop, run.epochs) == (witness.stop, witness.epochs)
    for name in witness.history.dtype.names:
        np.testing.assert_allclose(run.history[name], witness.history[name], rtol=0, atol=1e-12)


def assert_runs_agree(neuron, x, t, **settings):
    result = compare(neuron, x, t, epochs=3, backend="numba", **settings)
    assert result.agree and result.max_difference < 1e-12
    for name in result.autograd.history.dtype.names:
        ours, witness = result.manual.history[name], result.autograd.history[name]
        np.testing.assert_allclose(ours, witness, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("rule", "activation"), PAIRS)
@pytest.mark.parametrize("bias", [True, False])
def test_rows_within_an_epoch_agree(rule, activation, bias):
    """`every_update` gives each row as an epoch, which hides how the loop foresees the next net."""
    neuron, x, t = problem(activation, 9, bias=bias, gain=0.7, threshold=0.1)
    assert_runs_agree(neuron, x, t, momentum=0.6, weight_decay=0.1, **by_rule(rule))


@pytest.mark.parametrize(("outputs", "batch_size"), [(16, 2), (37, 7), (70, None)])
@pytest.mark.parametrize(
    ("activation", "settings"),
    [
        ("step", {}),
        ("tanh", {"momentum": 0.6, "weight_decay": 0.1, "keep": "average"}),
        ("sigmoid", {"rule": "hebb", "sample_weight": np.arange(23) % 3}),
    ],
)
def test_batches_of_a_wide_layer_agree(activation, settings, outputs, batch_size, monkeypatch):
    monkeypatch.setattr("torch_neuron.engines.cpu.engine.SHARE", 100)  # threads split the outputs
    neuron, x, t = problem(activation, 23, 5, outputs, gain=0.7, threshold=0.1)
    t = None if settings.get("rule") == "hebb" else t
    assert_runs_agree(neuron, x, t, batch_size=batch_size, **settings)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("momentum", [0, 0.5])
def test_epochs_cut_into_several_calls_agree(layout, momentum, monkeypatch):
    from torch_neuron.engines.cpu import engine, scoring

    for module in (engine, scoring):
        monkeypatch.setattr(module, "CALL", 4000)
        monkeypatch.setattr(module, "SHARE", 100)
    neuron, x, t = problem("sigmoid", 150, outputs=3)
    settings = {"rule": "logistic", "keep": "average", "batch_size": 4, "weight_decay": 0.1}
    result = compare(neuron, layout(x), t, epochs=2, momentum=momentum, **settings)
    assert result.manual.backend == "numba"
    assert result.max_difference < 1e-12
    assert result.manual.scores.loss == pytest.approx(result.autograd.scores.loss, abs=1e-12)
    assert result.manual.updates == result.autograd.updates == 300


@pytest.mark.parametrize("outputs", [1, 3])
def test_large_shuffled_data_agrees(outputs, monkeypatch):
    """Large enough for rows to be gathered, and for threads to relay or to split the outputs."""
    monkeypatch.setattr("torch_neuron.engines.cpu.engine.STAGE", 570_000)
    neuron, x, t = problem("sigmoid", 70_001, 17, outputs)
    weight = np.random.default_rng(0).integers(0, 3, len(x))
    result = compare(neuron, x, t, epochs=2, batch_size=999, momentum=0.5, sample_weight=weight)
    assert result.max_difference < 1e-12
    for name in ("loss", "error", "delta", "updates", "mistakes"):
        np.testing.assert_allclose(
            result.manual.history[name], result.autograd.history[name], 1e-12
        )
    twin = copy.deepcopy(neuron)
    fit(neuron, x, t, epochs=2, sample_weight=weight)
    fit(twin, sparse.csr_array(x), t, epochs=2, sample_weight=weight)
    np.testing.assert_allclose(flat(neuron), flat(twin), rtol=0, atol=1e-12)


def test_a_long_history_in_listed_order_agrees():
    """Autograd's is long enough to be tallied by the compiled loop, in two spans."""
    assert_runs_agree(*problem("sigmoid", 70_001, outputs=2), batch_size=None)


def drop_momentum(lesson, x, t, weights, previous, *rest, update=reference.update):
    return update(lesson._replace(momentum=0 * lesson.momentum), x, t, weights, previous, *rest)


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize(
    ("table", "name", "fault"),
    [
        (activations.ACTIVATIONS, "sigmoid", {"slope": activations.tanh_slope}),
        (rules.RULES, "delta", {"delta": rules.perceptron}),
    ],
)
def test_a_wrong_formula_is_caught(table, name, fault, backend, monkeypatch):
    neuron, x, t = problem("sigmoid")
    assert compare(neuron, x, t, epochs=2, backend=backend).agree
    monkeypatch.setitem(table, name, table[name]._replace(**fault))
    result = compare(neuron, x, t, epochs=2, backend=backend)
    assert (result.agree, result.parted_at) == (False, (1, 1))
    assert result.max_difference > 1e-3


def test_a_dropped_momentum_term_is_caught_at_the_second_update(monkeypatch):
    monkeypatch.setattr(reference, "update", drop_momentum)
    result = compare(*problem("sigmoid"), epochs=2, momentum=0.5, backend="torch")
    assert (result.agree, result.parted_at) == (False, (1, 2))
    assert "part at update 2 of epoch 1" in str(result)


def test_compare_leaves_the_neuron_alone(device):
    neuron, x, t = problem("tanh", device=device)
    before = flat(neuron)
    result = compare(neuron, x, t, epochs=3, momentum=0.9)
    assert result.agree and result.parted_at is None and result.max_difference < 1e-14
    assert (result.manual.settings.method, result.autograd.settings.method) == (
        "manual",
        "autograd",
    )
    assert (flat(neuron) == before).all()


@pytest.mark.parametrize("net", [-100.0, -17.0, 17.0, 100.0])
def test_the_logistic_rule_learns_from_a_saturated_output(net, engine, device, dtype):
    neuron, _, _ = problem("sigmoid", inputs=1, bias=False, dtype=dtype, device=device)
    neuron.weight.data.fill_(net)
    run = fit(neuron, [[1]], [net < 0], rule="logistic", lr=1, epochs=1, **engine)
    assert abs(neuron.weight.item()) == pytest.approx(abs(net) - 1)
    assert run.history["loss"][0] == pytest.approx(abs(net))
