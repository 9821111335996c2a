"""Published tables and arithmetic on paper hold on every engine in both precisions."""

import json

import numpy as np
import pytest
import torch

from tests.common import AND, GATE, LECTURE, ROOT, every_update, flat, output_of
from torch_neuron import Neuron, fit, measure

CASES = json.loads((ROOT / "tests/data/textbook_cases.json").read_text())
BACKPROP = json.loads((ROOT / "tests/data/backprop_cases.json").read_text())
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


@pytest.mark.parametrize("case", BACKPROP, ids=[case["name"] for case in BACKPROP])
def test_backpropagation_case(case, stack_engine, dtype, device):
    network = torch.nn.Sequential()
    for given in case["layers"]:
        layer = Neuron.from_weights(given["weights"], given["bias"], dtype=dtype, device=device)
        layer.bias.requires_grad_(given.get("learn_bias", True))
        network.append(layer)
    fit(network, case["inputs"], case["targets"], **case["training"], **stack_engine)
    close = {"rtol": 0, "atol": within(dtype, case["tolerance"])}
    for layer, expected in zip(network, case["expect"], strict=True):
        np.testing.assert_allclose(layer.weight.tolist(), expected["weights"], **close)
        np.testing.assert_allclose(layer.bias.tolist(), expected["bias"], **close)


def test_a_classroom_problem_never_loads_the_compiler():
    code = f"""
import sys
from torch_neuron import Network, Neuron, fit
fit(Network(2, 2, 1, seed=0), {GATE}, {AND}, epochs=500)
fit(Neuron.from_weights([0.4, -0.1]), [[1, 1]], [1], epochs=10**6, **{LECTURE})
fit(Neuron(2, 1, "step", seed=0), {GATE}, {AND}, epochs=10**6)
print([name for name in ("numba", "tensorboard", "scipy", "triton") if name in sys.modules])
"""
    assert output_of(code) == "[]"
