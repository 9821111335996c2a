"""Published tables and arithmetic on paper hold on every engine in both precisions."""

import json

import numpy as np
import pytest
import torch

from tests.common import AND, GATE, LECTURE, ROOT, every_update, exact, flat, oracle, output_of
from torch_neuron import Neuron, fit, measure

CASES = json.loads((ROOT / "tests/data/textbook_cases.json").read_text())
# iteration: δ, then w1 and w2 after the update
TABLE = {
    1: (0.104031064, 0.446813979, -0.053186021),
    2: (0.096908519, 0.532555393, 0.032555393),
    3: (0.083727075, 0.647399850, 0.147399850),
    15: (0.001071226, 2.005058273, 1.505058273),
}


def within(dtype, tolerance):
    return tolerance if dtype == torch.float64 else max(tolerance, 2e-6)


def test_the_lecture(engine, dtype, device):
    neuron = Neuron.from_weights([0.4, -0.1], dtype=dtype, device=device)
    run = fit(neuron, [[1, 1]], [1], **LECTURE, **engine)
    assert (run.stop, run.epochs) == ("converged", 15)
    for iteration, row in TABLE.items():
        got = run.history[["delta", "w1", "w2"]][iteration - 1].item()
        assert got == pytest.approx(row, abs=within(dtype, 6e-10))
    assert run.scores.delta == pytest.approx(0.000818040, abs=within(dtype, 6e-10))
    assert neuron([1, 1]).item() == pytest.approx(0.970974249, abs=within(dtype, 6e-10))


@pytest.mark.parametrize(("weight", "error"), [(0.1, 0.2), (0.5, 0.010025519)])
def test_the_warm_up_misses_its_goal_twice(weight, error):
    neuron = Neuron.from_weights([weight], -0.2)
    assert measure(neuron, [[2]], [0.7]).error == pytest.approx(error, abs=1e-9)
    assert fit(neuron, [[2]], [0.7], goal=0.01, goal_on="error", epochs=0).stop == "max_epochs"


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_textbook_case(case, engine, dtype, device):
    neuron = Neuron.from_weights(**case["neuron"], dtype=dtype, device=device)
    x, t, expect, settings = (
        case["inputs"],
        case["targets"],
        case["expect"],
        case["training"] | engine,
    )
    close = {"rtol": 0, "atol": within(dtype, case["tolerance"])}
    if rows := expect.get("after_each_row"):
        path = every_update(neuron, x, t, **settings | {"epochs": -(-len(rows) // len(x))})
        np.testing.assert_allclose(path[: len(rows), 0, : len(rows[0])], rows, **close)
    run = fit(neuron, x, t, **settings)
    if "final" in expect:
        np.testing.assert_allclose(flat(neuron).squeeze(), expect["final"], **close)
    if "epochs" in expect:
        assert (run.stop, run.epochs) == ("converged", expect["epochs"])
        assert neuron(x).flatten().tolist() == t


def test_decimal_gate_exercises_take_the_path_of_exact_fractions(engine, dtype, device):
    rng = np.random.default_rng(0)
    interpreted = engine.get("backend") == "triton" and device == "cpu"
    for _ in range({"numba": 600}.get(engine.get("backend"), 6 if interpreted else 100)):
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
    run = fit(neuron, GATE, t, shuffle=False, **settings)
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


def test_casting_there_and_back_changes_no_decision():
    neuron = Neuron(2, activation="step", seed=0)
    fit(neuron, GATE, AND)
    band = neuron.tie_band.item()
    assert (
        neuron.double().float()(GATE).flatten().tolist() == AND and neuron.tie_band.item() == band
    )


def test_a_trained_neuron_keeps_its_ties_through_saving_and_casting():
    options = {"activation": "step", "threshold": 0.2, "fire_at_threshold": True}
    neuron = Neuron.from_weights([0.3, -0.1], **options)
    fit(neuron, GATE, AND, lr=0.1, shuffle=False)
    assert neuron.net([1, 1]).item() < 0.2  # only the tie makes it fire
    twin = Neuron(2, bias=False, dtype=torch.float64, **options)
    twin.load_state_dict(neuron.state_dict())
    assert twin(GATE).flatten().tolist() == twin.float()(GATE).flatten().tolist() == AND


def test_a_classroom_problem_never_loads_the_compiler():
    code = f"""
import sys
from torch_neuron import Neuron, fit
fit(Neuron.from_weights([0.4, -0.1]), [[1, 1]], [1], epochs=10**6, **{LECTURE})
fit(Neuron(2, 1, "step", seed=0), {GATE}, {AND}, epochs=10**6)
print([name for name in ("numba", "tensorboard", "scipy", "triton") if name in sys.modules])
"""
    assert output_of(code) == "[]"
