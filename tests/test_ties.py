"""A z that is zero on paper is a tie, and a z that is clearly not zero never is."""

import copy
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy import sparse
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from tests.common import AND, GATE, exact, flat, oracle
from torch_neuron import Neuron, fit, measure, sweep


def test_decimal_gate_exercises_take_the_path_of_exact_fractions(engine, dtype, device):
    rng = np.random.default_rng(0)
    interpreted = engine.get("backend") == "triton" and device == "cpu"
    for _ in range({"numba": 300}.get(engine.get("backend"), 4 if interpreted else 40)):
        w1, w2, b, threshold = rng.integers(-9, 10, 4) / 10
        bias, fire, bipolar, hinge = rng.integers(0, 2, 4).tolist()
        options = {
            "threshold": threshold,
            "fire_at_threshold": fire,
            "dtype": dtype,
            "device": device,
        }
        neuron = Neuron.from_weights(
            [w1, w2], b if bias else None, ["step", "sign"][bipolar], **options
        )
        x = np.array(GATE) * rng.choice([1, 1, 0.5, 0.3]) - rng.choice([0, 0, 0.1])
        x, t = x.round(1), rng.integers(0, 2, 4) * (1 + bipolar) - bipolar
        settings = {"rule": "margin" if hinge else "perceptron", "lr": rng.integers(1, 10) / 10}
        settings["margin"] = hinge * rng.integers(0, 3) / 10
        paper = list(oracle(neuron, x, t, epochs=12, number=exact, **settings))
        run = fit(neuron, x, t, epochs=12, shuffle=False, **settings, **engine)
        path = run.history[["w1", "w2"]].tolist()
        np.testing.assert_allclose(path, np.array(paper)[3::4][: run.epochs, :2], atol=1e-4)
        if run.stop == "converged":
            assert neuron(x).flatten().tolist() == t.tolist()


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("bias", [None, 0])
def test_ties_scale_with_the_inputs(scale, bias, dtype):
    x = np.random.default_rng(1).normal(size=(60, 3))
    x = x[abs(x @ [1, -2, 0.5]) > 0.3]
    t = np.sign(x @ [1, -2, 0.5])
    neuron = Neuron.from_weights([0, 0, 0], bias, "sign", dtype=dtype)
    assert fit(neuron, x * scale, t, lr=1, epochs=5000).stop == "converged"
    assert neuron(x * scale).flatten().tolist() == t.tolist()


@pytest.mark.parametrize(("lr", "margin"), [(0.1, 1), (0.01, 1), (0.1, 5), (0.3, 0.9), (0.05, 0.5)])
@pytest.mark.parametrize("t", [[-1, -1, -1, 1], [-1, 1, 1, 1]])
def test_ties_at_a_wide_margin(lr, margin, t, dtype):
    neuron = Neuron.from_weights([0, 0], 0, "sign", dtype=dtype)
    settings = {"rule": "margin", "lr": lr, "margin": margin, "epochs": 800}
    paper = np.array(list(oracle(neuron, GATE, t, number=exact, **settings)))[3::4]
    run = fit(neuron, GATE, t, shuffle=False, backend="numba", **settings)
    assert run.stop == "converged" and (paper[run.epochs - 2] == paper[-1]).all()
    np.testing.assert_allclose(
        run.history[["w1", "w2", "b"]].tolist(), paper[: run.epochs], atol=1e-3
    )


@pytest.mark.parametrize("outlier", [2e6, 1.7e9])
def test_one_large_row_does_not_make_ties_of_the_others(outlier, dtype):
    neuron, x = Neuron.from_weights([0], 0, "step", dtype=dtype), [[-1], [1], [outlier]]
    assert fit(neuron, x, [0, 1, 1], shuffle=False).stop == "converged"
    assert neuron(x).flatten().tolist() == [0, 1, 1]
    relu = Neuron.from_weights([2], None, "relu", dtype=dtype)
    assert fit(relu, [[0.5], [1], [-outlier]], [1, 2, 0], epochs=1).scores.loss == 0


def argmax_on_paper(weights, x, classes, lr, epochs):
    """The multi-class perceptron in exact fractions. The last weight of each row is the bias."""
    w = np.array([[exact(value) for value in row] for row in weights])
    for row, wanted in list(zip(x, classes, strict=True)) * epochs:
        inputs = np.array([*map(exact, row), Fraction(1)])
        winner = np.argmax(w @ inputs)
        w[wanted] += exact(lr) * inputs
        w[winner] -= exact(lr) * inputs
    return w.astype(float)


# Each of these ways of calling reaches another compiled loop.
WAYS = {
    "one row at a time": lambda model, x, t, **s: fit(model, x, t, **s) and model,
    "sparse": lambda model, x, t, **s: fit(model, sparse.csr_array(x), t, **s) and model,
    "sweep": lambda model, x, t, **s: sweep(model, x, t, seed=range(4), **s).neuron(3),
}


@pytest.mark.parametrize("way", WAYS)
def test_argmax_exercises_take_the_path_of_exact_fractions(way, stack_engine, device):
    rng = np.random.default_rng(0)
    for _ in range(100 if stack_engine.get("backend") == "numba" else 10):
        weights, lr = rng.integers(-3, 4, (3, 3)) / 10, rng.integers(1, 4) / 10
        x, classes = rng.integers(0, 3, (5, 2)), rng.integers(0, 3, 5)
        options = {"dtype": torch.float64, "device": device}
        layer = Neuron.from_weights(weights[:, :2], weights[:, 2], "argmax", **options)
        settings = {"lr": lr, "epochs": 2, "shuffle": False} | stack_engine
        layer = WAYS[way](layer, x, classes, **settings)
        paper = [argmax_on_paper(weights, x, classes, lr, epochs) for epochs in (1, 2)]
        cycled = np.abs(paper[0] - weights).max() < 1e-12
        np.testing.assert_allclose(flat(layer), paper[0 if cycled else 1], atol=1e-12)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("depth", [1, 2])
def test_a_hidden_relu_at_its_corner_passes_no_delta(way, batch_size, depth, stack_engine, device):
    copy_inputs = Neuron.from_weights(np.eye(2), None, "identity").requires_grad_(False)
    corner = Neuron.from_weights([0.1, 0.2], -0.3, "relu")
    network = nn.Sequential(copy_inputs, corner, Neuron.from_weights([1], 0))[2 - depth :]
    assert corner.net([1, 1]).item() > 0  # Only on paper is it 0.
    settings = {"epochs": 1, "batch_size": batch_size} | stack_engine
    network = WAYS[way](network.to(device), np.ones((2, 2)), [1, 1], **settings)
    assert flat(network[-2]).tolist() == [[0.1, 0.2, -0.3]]
    assert network[-1].bias.item() > 0


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_the_loops_for_longer_tables_keep_to_exact_fractions(layout):
    rng = np.random.default_rng(0)
    for _ in range(30):
        x, t = rng.integers(0, 2, (40, 3)), rng.integers(0, 2, 40)
        weights, lr = rng.integers(-9, 10, 3) / 10, rng.integers(1, 4) / 10
        neuron = Neuron.from_weights(weights, None, "step")
        paper = list(oracle(neuron, x, t, "perceptron", lr, 1, number=exact))[-1][:3]
        fit(neuron, layout(x), t, lr=lr, epochs=1, shuffle=False)
        np.testing.assert_allclose(flat(neuron)[0], paper, rtol=1e-12)  # A zero must be exact.


def test_a_large_column_does_not_turn_clear_rows_into_ties(engine, device):
    salary_and_flag, t = [[30000, 0], [50000, 1], [40000, 0], [60000, 1]], [0, 1, 0, 1]
    neuron = Neuron.from_weights([0, 1], -0.5, "step", dtype=torch.float32, device=device)
    assert fit(neuron, salary_and_flag, t, **engine).updates == 0
    assert neuron(salary_and_flag).flatten().tolist() == t


def test_the_output_depends_on_the_weights_and_never_on_an_earlier_fit():
    neuron = Neuron(2, activation="step", seed=0)
    fit(neuron, np.array(GATE) * 5000, AND, lr=1)
    assert list(neuron.state_dict()) == ["weight", "bias"]
    neuron.load_state_dict(Neuron.from_weights([1e-3, 1e-3], -1.5e-3).state_dict())
    assert neuron(GATE).flatten().tolist() == AND


def test_a_trained_neuron_keeps_its_ties_through_copying_and_casting():
    options = {"activation": "step", "threshold": 0.2, "fire_at_threshold": True}
    neuron = Neuron.from_weights([0.3, -0.1], **options)
    fit(neuron, GATE, AND, lr=0.1, shuffle=False)
    assert neuron.net([1, 1]).item() < 0.2  # Only the tie makes it fire.
    for twin in (copy.deepcopy(neuron), copy.deepcopy(neuron).float()):
        assert twin(GATE).flatten().tolist() == AND
        assert measure(twin, GATE, AND).accuracy == 1


def test_the_first_output_wins_a_tie_on_paper(dtype):
    layer = Neuron.from_weights([[0.3, 0], [0.1, 0.2], [0.3, 1e-4]], None, "argmax", dtype=dtype)
    assert layer([[1, 1], [1, 0], [0, 1]]).argmax(1).tolist() == [2, 0, 1]
    two = Neuron.from_weights([[0.3, 0], [0.1, 0.2]], None, "argmax")
    assert two.net([1, 1]).argmax() == 1 and two([1, 1]).tolist() == [1, 0]


def test_many_rows_and_sparse_rows_decide_as_few_do():
    neuron = Neuron.from_weights([0.1, 0.2], -0.3, "step")
    x = np.tile([[1, 1], [1, 1.001]], (70_000, 1))
    for rows in (torch.tensor(x), sparse.csr_array(x)):
        assert neuron(rows).flatten().tolist() == [0, 1] * 70_000


@pytest.mark.parametrize("shape", [(), (1,), (7,), (300,), (20, 15)])
def test_every_z_within_the_documented_share_of_its_size_is_a_tie(shape, dtype):
    rng = np.random.default_rng(0)
    eps = 4096 * 2.0**-52 if dtype == torch.float64 else 32 * 2.0**-23
    found = set()
    for _ in range(100):
        inputs, outputs = rng.choice([1, 2, 30]), rng.choice([1, 3])
        # The squares of the smallest and the largest inputs are out of float32's range.
        units = 10.0 ** (rng.choice([-25, -3, 0, 25]) + rng.choice([0, 4]) * rng.random(inputs))
        w, x = rng.normal(size=(outputs, inputs)) / units, rng.normal(size=(*shape, inputs)) * units
        threshold = rng.choice([0, -1000])
        # The bias puts one row's z inside its tie, or outside it.
        row = x.reshape(-1, inputs)[-1]
        b = threshold - w @ row
        b += rng.choice([-2, -0.7, 0, 0.7, 2]) * eps * (abs(w) @ abs(row) + abs(b) + abs(threshold))
        size = abs(x) @ abs(w).T + abs(b) + abs(threshold)

        neuron = Neuron.from_weights(w, b, "relu", threshold=threshold, dtype=dtype)
        computed = (neuron.net(x) - threshold).detach().numpy()
        is_tie = abs(computed) < eps * size
        assert (neuron.z(x).detach().numpy() == np.where(is_tie, 0, computed)).all()
        found.add(bool(is_tie.any()))
    assert found == {True, False}


@pytest.mark.parametrize("unusable", [np.nan, np.inf])
def test_a_tie_is_found_beside_a_row_that_has_no_output(unusable):
    x = torch.tensor([[1, 1], [unusable, 1], *[[2, 2]] * 20], dtype=torch.float64)
    y = Neuron.from_weights([0.1, 0.2], -0.3, "step")(x).flatten()
    assert y[0] == 0 and y[1].isnan() and (y[2:] == 1).all()


def test_a_tie_passes_the_surrogate_gradient_like_any_other_row():
    neuron = Neuron.from_weights([0.1, 0.2], -0.3, "step")
    neuron([[1, 1], *[[2, 3]] * 20]).sum().backward()
    assert (neuron.weight.grad.tolist(), neuron.bias.grad.item()) == ([[41, 61]], 21)


@pytest.mark.filterwarnings("ignore:.*jit.*", "ignore:Guards may run slower")
@pytest.mark.parametrize("record", ["trace", "export", "make_fx", "compile"])
def test_a_graph_that_was_recorded_far_from_any_tie_still_finds_one(record):
    neuron = Neuron.from_weights([0.1, 0.2], -0.3, "step")
    clear, tied = torch.tensor([[[2, 2], [0, 0]], [[2, 2], [1, 1]]], dtype=torch.float64)
    graph = {
        "trace": lambda: torch.jit.trace(neuron, clear),
        "export": lambda: torch.export.export(neuron, (clear,)).module(),
        "make_fx": lambda: make_fx(neuron)(clear),
        "compile": lambda: torch.compile(neuron, backend="aot_eager", fullgraph=True),
    }[record]()
    assert graph(clear).tolist() == graph(tied).tolist() == [[1], [0]]


@pytest.mark.parametrize("activation", ["step", "argmax", "relu"])
def test_no_rows_give_no_outputs(activation):
    assert Neuron(2, 3, activation)(torch.empty(0, 2)).shape == (0, 3)


@pytest.mark.parametrize("activation", ["step", "argmax", "relu"])
def test_an_ensemble_runs_under_vmap(activation):
    neurons = [Neuron(2, 3, activation, seed=seed) for seed in range(3)]
    x = torch.tensor(GATE, dtype=torch.float32)
    state = torch.func.stack_module_state(neurons)
    outputs = torch.vmap(lambda one: torch.func.functional_call(neurons[0], one, (x,)))(state)
    torch.testing.assert_close(outputs, torch.stack([neuron(x) for neuron in neurons]))
