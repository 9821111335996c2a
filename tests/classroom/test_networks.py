"""`explain` and `check` on hidden layers, softmax, argmax, batches and a forward pass alone."""

import copy
import csv
import io
import json
import math

import numpy as np
import pytest
import torch

from tests.classroom.students import as_toml
from tests.common import GATE, ROOT, XOR, flat, problem
from torch_neuron import Neuron, check, explain, fit, read_problem

CASES = json.loads((ROOT / "tests/data/backprop_cases.json").read_text())
EXAMPLES = ROOT / "examples"


def rows_of(solution):
    return list(csv.DictReader(io.StringIO(solution.csv())))


def example(name):
    return read_problem(EXAMPLES / f"{name}.toml")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_textbooks_backpropagation(case, tmp_path):
    keys = {name: case[name] for name in ("inputs", "targets", "layers")} | case["training"]
    (tmp_path / "p.toml").write_text(as_toml(keys))
    arguments = read_problem(tmp_path / "p.toml")
    solution = explain(**arguments)
    for weights, bias, expect in zip(
        solution.weights, solution.biases, case["expect"], strict=True
    ):
        assert weights == pytest.approx(np.array(expect["weights"]), abs=case["tolerance"])
        assert bias == pytest.approx(expect["bias"], abs=case["tolerance"])
    assert float(rows_of(solution)[-1]["h1_b" + "_1" * (len(solution.biases[0]) > 1)]) == (
        pytest.approx(case["expect"][0]["bias"][0], abs=case["tolerance"])
    )
    for places in (None, 4):
        assert check(**arguments, answers=rows_of(explain(**arguments, places=places))).correct


def evaluate(numbers):
    for ours, pythons in {"×": "*", "²": "**2", "≥": ">=", ", else": " else"}.items():
        numbers = numbers.replace(ours, pythons)
    return eval(
        numbers, {"exp": math.exp, "tanh": math.tanh, "ln": math.log, "step": lambda a: a > 0}
    )


@pytest.mark.parametrize("batch_size", [1, 2, None])
@pytest.mark.parametrize(
    ("activation", "hidden", "hidden_activation"),
    [
        ("softmax", (), None),
        ("argmax", (), None),
        ("sigmoid", (3, 2), "tanh"),
        ("softmax", (2,), "relu"),
        ("identity", (2,), "sigmoid"),
    ],
)
def test_every_line_is_true_and_the_end_is_autograds(
    activation, hidden, hidden_activation, batch_size
):
    options = {"hidden": hidden, "hidden_activation": hidden_activation} if hidden else {}
    model, x, t = problem(activation, rows=3, inputs=2, outputs=3, gain=0.5, **options)
    settings = {"batch_size": batch_size, "epochs": 2, "momentum": 0.5, "schedule": "linear"}
    settings |= {"weight_decay": 0.1, "sample_weight": [1, 2, 0.5]}
    solution = explain(model, x, t, chain_rule=True, columns=["error", "loss"], **settings)
    sums = [line.split("   (")[0].split(" = ")[2:] for line in solution.text().splitlines()]
    sums = [sides for sides in sums if len(sides) == 2 and "sample" not in sides[0]]
    assert len(sums) >= 30 * solution.total
    for numbers, result in sums:
        assert evaluate(numbers) == pytest.approx(float(result), abs=1e-7), numbers

    rows = rows_of(explain(model, x, t, **settings))
    assert check(model, x, t, rows, **settings).correct
    rows[-2]["output_2"] = f"{float(rows[-2]['output_2']) + 0.01:.5f}"
    (mistake,) = check(model, x, t, rows, **settings).mistakes
    assert (mistake.step, mistake.column) == (int(rows[-2]["step"]), "output_2")

    trained = copy.deepcopy(model)
    fit(trained, x, t, shuffle=False, method="autograd", **settings)
    assert solution.steps[-1]["after"] == pytest.approx(flat(trained).ravel(), abs=1e-11)


def test_the_first_of_two_largest_outputs_wins():
    neuron = Neuron.from_weights([[0.1, 0.2], [0.3, 0]], None, "argmax")
    solution = explain(neuron, [[1, 1]], [1], epochs=1)
    assert solution.steps[0].output.tolist() == [1, 0]
    assert "a tie: the first of the largest wins" in solution.text()
    marks = check(neuron, [[1, 1]], [1], [{"step": 1, "output_1": 0, "output_2": 1}])
    assert "the first of the largest outputs wins" in marks.mistakes[0].cause


def test_xor_from_threshold_units_is_a_forward_pass():
    arguments = example("xor-network")
    solution = explain(**arguments)
    assert [step.output[0] for step in solution.steps] == XOR
    assert "δ" not in solution.text() and "dw" not in solution.csv()
    rows = rows_of(solution)
    assert check(**arguments, answers=rows, steps=4).score == 1
    rows[1] |= {"h1_output_1": 0, "net": -0.5, "output": 0}  # The slip is carried on.
    marks = check(**arguments, answers=rows, steps=4)
    assert ([(m.step, m.column) for m in marks.mistakes], marks.score) == (
        [(2, "h1_output_1")],
        0.75,
    )
    with pytest.raises(ValueError, match="no δ can pass back"):
        explain(**arguments, lr=0.1)


@pytest.mark.parametrize("given", [{}, {"targets": [0, 1, 2, 0], "epochs": 0}])
def test_a_forward_pass_needs_no_targets(given):
    model, *_ = problem("softmax", inputs=2, outputs=3, hidden=(2,))
    outputs = [step.output for step in explain(model, GATE, **given).steps]
    assert outputs == pytest.approx(model(GATE).detach().numpy(), abs=1e-12)


def hidden_deltas(error):
    """Mazur's first hidden δ and weight, worked here by hand with one error."""
    x, t = torch.tensor([0.05, 0.1]).double(), torch.tensor([0.01, 0.99]).double()
    hidden = torch.sigmoid(torch.tensor([0.3775, 0.3925]).double())
    w = torch.tensor([[0.4, 0.45], [0.5, 0.55]], dtype=torch.float64)
    y = torch.sigmoid(w @ hidden + 0.6)
    delta = (t - y) * y * (1 - y)
    back = {
        "updated weights": delta @ (w + 0.5 * delta.outer(hidden)),
        "without the weights": delta.sum().expand(2),
        "wrong weights": w @ delta,
        "one output alone": delta[0] * w[0],
    }.get(error, delta @ w)
    slope = 1 if error == "missing derivative" else hidden * (1 - hidden)
    return float((slope * back)[0]), 0.15 + float(0.5 * (slope * back)[0] * x[0])


@pytest.mark.parametrize(
    "error",
    [
        "updated weights",
        "without the weights",
        "wrong weights",
        "one output alone",
        "missing derivative",
    ],
)
def test_the_usual_slips_of_backpropagation_are_named(error):
    delta, weight = (f"{value:.7f}" for value in hidden_deltas(error))
    for answers in ({"h1_delta_1": delta, "w1": weight}, {"w1": weight}):
        (mistake,) = check(**example("backprop"), answers=[answers]).mistakes
        assert error in mistake.cause


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ({"row": 1, "output_1": 0.5498}, "a sigmoid on each output"),
        ({"row": 1, "output_1": 1.2214}, "a missing division"),
        ({"row": 1, "delta_1": 0.1453}, "a needless derivative"),
        ({"w1_1": 0.6948}, "the sum over the batch"),
    ],
)
def test_the_usual_slips_of_softmax_and_batches_are_named(answers, cause):
    (mistake,) = check(**example("softmax"), answers=[{"step": 1} | answers]).mistakes
    assert cause in mistake.cause


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0.50, 0.55]]", "[0.50, 0.55]]\nlr = 1", "move the key 'lr' up"),
        ("bias = 0.60", "bais = 0.6", "layer 2: unknown key 'bais'; did you mean 'bias'?"),
        ("[[0.40, 0.45], [0.50, 0.55]]", "[[0.4], [0.5]]", "layer 2 takes 1 input"),
        ("lr =", "weights = [1, 1]\nlr =", "each layer has its own weights"),
        ('"w2_2"', '"w2_3"', "this problem has no column 'w2_3'"),
        ('"w2_2"', '"w2_2"\nsteps = 1', "move the key 'steps' up"),
        ("lr =", "steps = 2\nlr =", "steps is 2, but the problem has only 1"),
        ("lr =", 'columns = ["nett"]\nlr =', "columns has 'nett'"),
        ("lr = 0.5", 'optimizer = "lbfgs"', "leave out optimizer"),
    ],
)
def test_a_faulty_network_names_the_fault(tmp_path, old, new, message):
    (tmp_path / "p.toml").write_text((EXAMPLES / "backprop.toml").read_text().replace(old, new))
    with pytest.raises(ValueError) as refusal:
        read_problem(tmp_path / "p.toml")
    assert message in str(refusal.value)
