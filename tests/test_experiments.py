"""Each experiment is run as a script, and what it prints is checked against plain Python."""

import math
import re
import runpy
import sys

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.common import GATE, ROOT, XOR, python
from torch_neuron import Network, fit
from torch_neuron.cli.lab import Lab
from torch_neuron.engines import reference
from torch_neuron.network import layers_of, params_of
from torch_neuron.rules import RULES

both_methods = pytest.mark.parametrize("method", ["manual", "autograd"])
LONG_SCRIPTS = ("capacity", "deep_delta", "line", "sonar", "xor")
LECTURE = {  # iteration: net, output, δ, w1 and w2 after
    1: (0.3, 0.574442517, 0.104031064, 0.446813979, -0.053186021),
    2: (0.393627957, 0.597155750, 0.096908519, 0.532555393, 0.032555393),
    3: (0.565110786, 0.637634251, 0.083727075, 0.647399850, 0.147399850),
    15: (3.368693100, 0.966711660, 0.001071226, 2.005058273, 1.505058273),
}


@pytest.fixture
def script(tmp_path, monkeypatch, capsys, device, request):
    """Runs an experiment and returns what it printed, once its logs and pictures are seen."""
    if device == "mps":
        pytest.skip("the experiments need float64")
    monkeypatch.setattr("torch_neuron.plots.files.DPI", 30)

    def run(name, *args):
        if request.config.getoption("simulate") and name in LONG_SCRIPTS:
            pytest.skip("it makes too many updates for a simulated device")
        logs = tmp_path / "logs"
        argv = [name, "--log-dir", logs, "--device", device, *args]
        monkeypatch.setattr(sys, "argv", list(map(str, argv)))
        # Rendering takes most of a script's time, and both methods draw the same pictures.
        renders = "autograd" not in args
        if not renders:
            monkeypatch.setattr("torch_neuron.plots.save", lambda *_, **__: None)
            monkeypatch.setattr("torch_neuron.plots.boundary_gif", lambda *_, **__: None)
        runpy.run_path(str(ROOT / "experiments" / f"{name}.py"), run_name="__main__")

        (folder,) = logs.iterdir()
        if renders:
            files = [path for path in folder.iterdir() if path.suffix in (".png", ".gif")]
            logged = EventAccumulator(str(folder)).Reload().Tags()["images"]
            assert files and {f"pictures/{path.stem}" for path in files} == set(logged)
        runs = {path.parent for path in folder.rglob("events.*")}
        assert any(EventAccumulator(str(run)).Reload().Tags()["scalars"] for run in runs)
        return capsys.readouterr().out

    return run


def constants(name):
    return runpy.run_path(str(ROOT / "experiments" / f"{name}.py"))


def numbers(text):
    return [float(n) for n in re.findall(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e-\d+)?", text)]


def rows(text):
    """The numbers of each line that starts with one."""
    return [numbers(line) for line in text.splitlines() if re.match(r" *[\d.]+ ", line)]


def after(text, start):
    return numbers(re.search(rf"^ *{re.escape(start)}(.*)", text, re.MULTILINE)[1])


def lecture_updates(lr, momentum):
    net, change, count = 0.3, 0, 0
    while (delta := (y := 1 / (1 + math.exp(-net))) * (1 - y) ** 2) >= 0.001:
        change = lr * delta + momentum * change
        net, count = net + 2 * change, count + 1
    return count


def assert_lecture_table(out):
    table = rows(out)
    for iteration, values in LECTURE.items():
        assert table[iteration - 1] == pytest.approx([iteration, *values, *values[2:]], abs=6e-7)
    assert table[15] == pytest.approx([16, 3.510116546, 0.970974249, 0.000818, 0.000818], abs=6e-7)
    assert table[-1][0] == lecture_updates(0.45, 0) + 1
    assert out.count("Manual and autograd agree") == 2


def test_warm_up(script):
    assert rows(script("warm_up")) == [[0.1, 0, 0.5, 0.2], [0.5, 0.8, 0.689974481, 0.010025519]]


def test_lecture(script):
    assert_lecture_table(script("lecture"))


def test_the_demo_logs_four_runs_and_waits_for_no_compiler(tmp_path):
    done = python("-X", "importtime", "-m", "torch_neuron", "demo", cwd=tmp_path, encoding="utf-8")
    assert done.returncode == 0
    assert_lecture_table(done.stdout)
    assert "--logdir runs" in done.stderr
    assert not re.search(r"\| +(numba|matplotlib)$", done.stderr, re.MULTILINE)
    logs = sorted(tmp_path.glob("runs/demo/*"))
    assert len(logs) == 4
    deltas = (
        EventAccumulator(str(tmp_path / "runs/demo/momentum=0.9 manual"))
        .Reload()
        .Scalars("train/delta")
    )
    assert (deltas[-1].step, deltas[-1].value) == (16, pytest.approx(0.000818040))


@both_methods
def test_gates(script, method):
    lines = [line.split() for line in script("gates", "--method", method).splitlines()[3:19]]
    assert len({tuple(line[:3]) for line in lines}) == 16
    for gate, rule, values, epochs, *weights, right, stop in lines:
        low = 0 if values == "0/1" else -1
        x = np.array([[low, low, 1], [low, 1, 1], [1, low, 1], [1, 1, 1]])
        on = {"AND": "0001", "OR": "0111", "NAND": "1110", "XOR": "0110"}[gate]
        t, w = np.array([1 if bit == "1" else low for bit in on]), np.zeros(3)
        for row, target in [*zip(x, t, strict=True)] * int(epochs):
            y = 1 if row @ w > 0 else low
            w += row * (target - y if rule == "perceptron" else 1 if target == 1 else -1)
        assert list(map(float, weights)) == w.tolist()
        assert right == f"{((x @ w > 0) == (t == 1)).sum()}/4"
        assert (right == "4/4") == (gate != "XOR") or (rule, values) == ("hebb", "0/1")
        assert rule == "hebb" or stop == ("cycling" if gate == "XOR" else "converged")


@both_methods
def test_chain_rule(script, method):
    blocks = script("chain_rule", "--method", method).split("\n\n")[1:]
    activations = [lambda z: 1 / (1 + math.e**-z), lambda z: 1 / (1 + 2**-z), math.tanh, abs]
    for block, f in zip(blocks, activations, strict=True):
        slope, error = (f(0.3 + 1e-6) - f(0.3 - 1e-6)) / 2e-6, f(0.3) - 1
        expected = {"∂E/∂y": error, "∂y/∂net": slope, "∂net/∂w2": 3, "∂E/∂w2": 3 * error * slope}
        for factor, value in expected.items():
            assert after(block, factor) == pytest.approx([value, value], abs=2e-9)
        lr, _, w2 = after(block, "w − ")
        assert w2 == pytest.approx(-0.1 - lr * expected["∂E/∂w2"], abs=2e-9)
    assert "y = 0.551799519" in blocks[1]


@pytest.mark.parametrize(("method", "epochs"), [("manual", 300), ("autograd", 12)])
def test_line(script, method, epochs):
    out, x = script("line", "--method", method, "--epochs", epochs), constants("line")["POINTS"]
    above = x[:, 1] > 0.4 * x[:, 0] + 150
    assert after(out, "untrained") == [0, ((x @ [0.74, -0.53] + 0.2 > 0) != above).sum()]
    fewest = min(((x[:, 1] * p[0] >= x[:, 0] * p[1]) != above).sum() for p in x)
    for case in ("raw, no bias", "scaled, no bias"):
        assert after(out, case)[1] >= fewest > 0
    assert after(out, "raw, with a bias")[1] > 0 == after(out, "scaled, with a bias")[1]


@both_methods
def test_vector_view(script, method):
    out, given = script("vector_view", "--method", method), constants("vector_view")
    w, expected = np.array([-2, -0.5]), []
    for step, (x, t) in enumerate([*zip(given["INPUTS"], given["TARGETS"], strict=True)] * 9, 1):
        if (w @ x > 0) != (t > 0):
            w = w + 0.4 * t * np.array(x)
            expected.append([step, *x, t, *w, round(np.angle(complex(*w), deg=True))])
    assert np.array(rows(out)) == pytest.approx(np.array(expected))
    assert numbers(out)[-2:] == pytest.approx(w)


def test_convergence(script):
    out, given = script("convergence"), constants("convergence")
    for gap, (margin, radius, bound, updates) in zip(given["GAPS"], rows(out), strict=True):
        x, t = given["points"](gap)
        x, w, count = np.column_stack([x, np.ones(40)]), np.zeros(3), 0
        while (t * (x @ w) <= 0).any():
            for row in x * t[:, None]:
                if row @ w <= 0:
                    w, count = w + row, count + 1
        assert updates == count <= bound
        # The line that made the data is (0.6, 0.8, −0.3), and rows lie at the gap on both sides.
        assert margin == pytest.approx(gap / 1.09**0.5, abs=1e-5)
        assert radius == pytest.approx(np.linalg.norm(x, axis=1).max(), abs=1e-5)
    assert numbers(out)[-2] >= 1 >= numbers(out)[-1]


@pytest.mark.parametrize(("method", "starts", "epochs"), [("manual", 6, 300), ("autograd", 2, 2)])
def test_xor(script, method, starts, epochs):
    out = script("xor", "--method", method, "--starts", starts, "--epochs", epochs)
    cycle, proof, product, layers, shares = out.split("\n\n")
    steps = [numbers(line) for line in cycle.splitlines()[-4:]]
    assert "Cycling" in cycle and steps[0][:3] == steps[-1][-3:] != steps[0][-3:]
    assert "midpoint of (0, 0) and (1, 1)" in proof
    w1, w2, w3, b = after(product, "w =")
    assert [b > 0, w2 + b > 0, w1 + b > 0, w1 + w2 + w3 + b > 0] == [False, True, True, False]
    assert after(layers, "outputs") == pytest.approx([0, 1, 1, 0], abs=0.1)

    table = {units: percents for units, *percents in rows(shares)[1:]}
    assert list(table) == [1, 2, 3, 4, 8]
    assert table[1] == [0, 0, 0, 0]  # One hidden unit draws only one line.
    learned = [learns_xor(3, 0.9, seed, epochs) for seed in range(starts)]
    assert table[3][2] == pytest.approx(100 * np.mean(learned), abs=0.05)
    assert any(learned) == (method == "manual")


def learns_xor(units, momentum, seed, epochs):
    """Whether one start, trained on its own, brings every output within 0.1 of its target."""
    network = Network(2, units, 1, seed=seed, dtype=torch.float64)
    settings = {"lr": 0.5, "momentum": momentum, "seed": seed, "epochs": epochs}
    fit(network, GATE, XOR, goal=0.1, goal_on="error", backend="numba", **settings)
    return np.abs(network(GATE).detach().numpy()[:, 0] - XOR).max() <= 0.1


def made_up_sonar(folder, count):
    """Each row has an input of its own, so training rows can all be learned and test rows not."""
    lines = [",".join([*map(str, row), "MR"[i % 2]]) for i, row in enumerate(np.eye(count) * 0.99)]
    (path := folder / "made-up.csv").write_text("\n".join(lines))
    return path


def test_sonar_scores_rows_that_it_never_trained_on(script, tmp_path):
    out = script("sonar", made_up_sonar(tmp_path, 39), "--repeats", 1, "--epochs", 100)
    units, training, spread, published_training, test, _, published_test = np.transpose(
        rows(out)[1:]
    )
    assert units.tolist() == [0, 2, 3, 6, 12, 24]
    assert (training == 100).all() and (spread == 0).all() and (test < 70).all()
    assert published_training.tolist() == [89.4, 96.5, 98.8, 99.7, 99.8, 99.8]
    assert published_test.tolist() == [77.1, 81.9, 82.0, 83.5, 84.7, 84.5]
    assert out.startswith("39 rows, 13 folds") and "errors under 0.2" in out


def test_sonar_gives_the_same_by_both_methods(tmp_path, device):
    cross_validate = constants("sonar")["cross_validate"]
    x, t = np.random.default_rng(0).normal(size=(13, 3)), np.arange(13) % 2
    labs = [Lab(device, method, tmp_path) for method in ("manual", "autograd")]
    manual, autograd = (cross_validate(lab, x, t, units=2, repeats=1, epochs=2) for lab in labs)
    assert np.array_equal(manual, autograd) and np.ptp(manual[0]) > 0


def test_deep_delta_prints_the_deltas_of_the_reference_engine(script):
    out, given = script("deep_delta", "--epochs", 40), constants("deep_delta")
    x, t = torch.tensor(given["POINTS"]), torch.tensor(given["IN_CIRCLE"][:, None] * 1.0)
    _, *columns = np.transpose(rows(out))
    for activation, printed in zip(["sigmoid", "relu"], columns, strict=True):
        network = given["new_network"](activation, "cpu")
        params = torch.tensor(params_of(network))
        setup = reference.Setup(layers_of(network), RULES["delta"], 0, *[0 * params] * 4, None)
        deltas = reference.backward(setup, params, reference.forward(setup, params, x), t)
        assert printed == pytest.approx([d.square().mean().sqrt().item() for d in deltas], rel=0.01)
    sigmoid, relu = columns
    assert sigmoid[0] < 1e-4 * sigmoid[-2] and relu[0] > 0.1 * relu[-2]
    sigmoid_accuracy, relu_accuracy = map(float, re.findall(r"accuracy ([\d.]+)", out))
    assert sigmoid_accuracy < 60 and relu_accuracy > 85


@both_methods
def test_momentum(script, method):
    x, t = np.array([[-1, 0, 1, 2, 3], [1] * 5]).T, np.array([0.1, 0.25, 0.5, 0.75, 0.9])
    table = rows(script("momentum", "--method", method))
    for momentum, printed in zip([0, 0.7, 0.9], table, strict=True):
        w, change, epochs = np.array([-1.5, 1.5]), 0, 0
        while (0.5 * (t - (y := 1 / (1 + np.exp(-x @ w)))) ** 2).mean() >= 1e-5:
            change = ((t - y) * y * (1 - y)) @ x / 5 + momentum * change
            w, epochs = w + change, epochs + 1
        assert printed == pytest.approx([momentum, epochs, *w], abs=1e-3)


def test_lr_momentum(script):
    momenta = constants("lr_momentum")["MOMENTA"]
    table = rows(script("lr_momentum"))
    assert len(table) == 7 and table[2][::6] == [0.45, 15]
    for lr, *counts in table:
        assert counts == [lecture_updates(lr, momentum) for momentum in momenta]


def test_capacity(script):
    table = rows(script("capacity", "--labellings", 40, "--epochs", 300))[1:]

    def separable(points, inputs):  # Cover's recurrence, not his closed form
        if points == 1 or not inputs:
            return 2 * (inputs > 0)
        return counts[points - 1, inputs] + counts[points - 1, inputs - 1]

    counts = {}
    for key in ((points, inputs) for points in range(1, 41) for inputs in range(11)):
        counts[key] = separable(*key)
    assert len(table) == 8
    for points, cover, found, learned in table:
        share = counts[points, 10] / 2**points
        assert cover == pytest.approx(share, abs=5e-4)
        assert abs(found - share) <= 3.5 * (share * (1 - share) / 40) ** 0.5
        assert found - 0.3 <= learned <= found


def test_a_script_runs_by_path_and_never_loads_pyplot(tmp_path):
    command = ["-X", "importtime", "experiments/warm_up.py", "--log-dir", tmp_path]
    done = python(*command, cwd=ROOT, encoding="utf-8")
    assert done.returncode == 0 and "0.010025519" in done.stdout
    assert "matplotlib.figure" in done.stderr and "matplotlib.pyplot" not in done.stderr


def test_a_script_runs_as_a_module(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["warm_up", "--log-dir", str(tmp_path)])
    runpy.run_module("experiments.warm_up", run_name="__main__")
    assert "0.010025519" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["sonar", "absent.csv"], "absent.csv"),
        (["line", "--epochs", "0"], "--epochs must be"),
        (["xor", "--device", "gpu"], "unknown device"),
    ],
)
def test_a_mistake_ends_in_one_line(script, capsys, args, message):
    with pytest.raises(SystemExit) as stop:
        script(*args)
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2 and message in line
