"""ONNX files, run by onnxruntime."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file
from torch.nn import Sequential

from tests.storage.common import RENTS, STUDENTS, VERSION_1, libsvm
from torch_neuron import Network, Neuron, export_onnx, load, save, train_table
from torch_neuron.activations import ACTIVATIONS


def run_onnx(feeds):
    onnx.checker.check_model("m.onnx", full_check=True)
    return onnxruntime.InferenceSession("m.onnx").run(None, feeds)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target": "course"},
        {"target": "course", "activation": "sigmoid"},
        {"target": "course", "rule": "perceptron"},
        {"target": "hours"},
        {"rule": "perceptron"},
        {"rule": "adaline"},
        {"hidden": 5},
        {"hidden": (5, 4), "hidden_activation": "tanh", "target": "course"},
        {"hidden": (5, 4), "hidden_activation": "sigmoid", "target": "hours"},
    ],
)
def test_onnx_predicts_from_raw_values_as_the_model_does(options, dtype):
    frame = pd.read_csv(STUDENTS, parse_dates=["enrolled"])
    frame.loc[::9, "course"] = None
    model = train_table(frame, epochs=2, holdout=0, backend="torch", **options)
    frame.loc[1, "course"] = "unseen"
    expected = model.predict(frame)
    frame["enrolled"] = (frame["enrolled"] - pd.Timestamp(0)).dt.days
    names = export_onnx(model, "m.onnx", dtype)
    words = frame[names["categories"]].fillna("").to_numpy(object)
    values, *shares = run_onnx(
        {"inputs": frame[names["inputs"]].to_numpy(dtype), "categories": words}
    )
    close = 1e-3 if dtype == "float32" else 1e-9  # a date's centre has few digits to spare
    assert values.tolist() == pytest.approx(expected.values.tolist(), abs=close)
    if options.get("target") == "hours" or "rule" in options:
        assert shares == []
    else:
        assert shares[0] == pytest.approx(expected.probabilities, abs=close)


@pytest.mark.parametrize("hidden", [(), ("--hidden", 6)])
def test_the_export_command_serves_libsvm_models(cli, hidden):
    cli("train", libsvm(4), *hidden, "--holdout", 0, "--out", "m")
    assert "'x1', 'x2', 'x3', 'x4', 'x9'" in cli("export", "m", "m.onnx").out
    Path("new.svm").write_text("1:1 9:2\n3:3\n")
    _, shares = run_onnx({"inputs": np.array([[1, 0, 0, 0, 2], [0, 0, 3, 0, 0]], np.float32)})
    assert shares == pytest.approx(load("m").predict("new.svm").probabilities, abs=1e-5)
    stored = {entry.key: json.loads(entry.value) for entry in onnx.load("m.onnx").metadata_props}
    assert stored["probabilities"] == ["0", "1", "2"]


@pytest.mark.parametrize("fires", [False, True])
@pytest.mark.parametrize("activation", [name for name, f in ACTIVATIONS.items() if not f.joint])
def test_onnx_serves_a_bare_neuron_ties_included(activation, fires):
    options = {"threshold": 0.3, "gain": 2, "fire_at_threshold": fires}
    neuron = Neuron.from_weights([0.1, 0.2], None, activation, **options)
    export_onnx(neuron, "m.onnx")
    x = np.array([[1, 1], [0, 1], [3, 2]], np.float32)
    assert run_onnx({"inputs": x})[0] == pytest.approx(neuron(x).numpy(force=True), abs=1e-6)


def test_onnx_serves_a_network_of_sparse_inputs():
    model = train_table(data := libsvm(100), hidden=6, epochs=3, holdout=0, backend="torch")
    names = export_onnx(model, "m.onnx", "float64")["inputs"]
    x = load_svmlight_file(data, zero_based=True)[0].toarray()
    labels, shares = run_onnx({"inputs": x[:, [int(name[1:]) for name in names]]})
    assert model.encoding.sparse
    assert labels.tolist() == [str(label) for label in model.predict(data).values]
    assert shares == pytest.approx(model.predict(data).probabilities)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("last", ["step", "sign", "argmax"])
@pytest.mark.parametrize("hidden", ["step", "relu", "identity"])
def test_onnx_decides_ties_in_every_layer_as_on_paper(hidden, last, dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(-1, 2, (500, 3))
    w1, b1, w2, b2 = (rng.integers(-3, 4, shape) for shape in [(4, 3), 4, (3, 4), 3])
    # In tenths and hundredths, the arithmetic is exact.
    z = x @ w1.T + b1
    y = {"step": 10 * (z > 0), "relu": z.clip(0), "identity": z}[hidden]
    z = y @ w2.T + 10 * b2
    expected = {"step": z > 0, "sign": 2 * (z > 0) - 1, "argmax": np.eye(3)[z.argmax(1)]}[last]
    if hidden == "identity":  # It has no ties of its own, so it passes its rounding on.
        keep = (y != 0).all(1)
        x, z, expected = x[keep], z[keep], expected[keep]
    assert (z == 0).any()

    first = Neuron.from_weights(w1 / 10, b1 / 10, hidden)
    export_onnx(Sequential(first, Neuron.from_weights(w2 / 10, b2 / 10, last)), "m.onnx", dtype)
    assert np.array_equal(run_onnx({"inputs": x.astype(dtype)})[0], expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_onnx_serves_a_bare_softmax_and_the_first_of_a_tie_wins_an_argmax(dtype):
    x = np.array([[1, 1], [2, 0]], dtype)
    export_onnx(Neuron.from_weights([[0.3, 0], [0.1, 0.2]], None, "argmax"), "m.onnx", dtype)
    assert run_onnx({"inputs": x})[0].tolist() == [[1, 0], [1, 0]]
    network = Network(2, 3, 4, activation="softmax", gain=2, seed=0)
    export_onnx(network, "m.onnx", dtype)
    assert run_onnx({"inputs": x})[0] == pytest.approx(network(x).numpy(force=True), abs=1e-6)


STEPS = np.arange(300.0) * 7 % 300
TABLES = {
    "timestamps": ("float64", STEPS + 1_700_000_000.5, STEPS + 0.25),
    "timestamps and classes": ("float64", STEPS + 1_700_000_000.5, STEPS > 100),
    "a timestamp to predict": ("float64", STEPS / 2, STEPS + 1_700_000_000.5),
    "past float32's range": ("float64", STEPS * 1e40, STEPS + 0.25),
    "timestamps over years": ("float32", STEPS * 1e6 + 1_700_000_000.5, STEPS + 0.25),
    "years": ("float32", STEPS // 10 + 1990, STEPS + 0.25),
    "prices and classes": ("float32", STEPS * 1000 + 0.99, STEPS > 100),
}


@pytest.mark.parametrize("name", TABLES)
def test_an_export_is_float32_unless_that_changes_the_predictions(name):
    dtype, x, y = TABLES[name]
    model = train_table({"x": x, "y": y}, holdout=0)
    save(model, "m")
    expected = model.predict({"x": x}).values.tolist()
    for each in (model, load("m")):
        assert export_onnx(each, "m.onnx").dtype == dtype
        found = run_onnx({"inputs": x[:, None].astype(dtype)})[0].tolist()
        if y.dtype == bool:
            assert [label == "true" for label in found] == expected
        else:
            assert found == pytest.approx(expected, rel=0, abs=0.01)


@pytest.mark.parametrize(("gap", "dtype"), [(1e-9, "float64"), (0.5, "float32")])
def test_two_rows_that_only_float64_tells_apart_make_it_float64(gap, dtype):
    x = np.array([0, 1, 1 + gap, 2])
    # One update, by the mean of the last two rows, makes the weight 1.
    update = {"rule": "perceptron", "lr": 4 / (3 + gap), "epochs": 1, "batch_size": None}
    neuron = {"scale": False, "bias": False, "threshold": 1 + gap / 2, "keep": "last"}
    model = train_table({"x": x, "y": list("aabb")}, **update, **neuron)
    assert export_onnx(model, "m.onnx").dtype == dtype
    assert run_onnx({"inputs": x[:, None].astype(dtype)})[0].tolist() == list("aabb")


def test_the_command_says_which_type_it_chose_and_a_version_1_file_is_judged_by_its_columns(cli):
    result = cli("export", VERSION_1 / "timestamps.safetensors", "m.onnx")
    assert result.out.startswith("inputs: float64") and "needs float64" in result.err
    assert run_onnx({"inputs": np.array([[1_700_000_010.5]])})[0] == pytest.approx(
        load(VERSION_1 / "timestamps.safetensors").predict({"time": [1_700_000_010.5]}).values
    )
    forced = cli("export", VERSION_1 / "timestamps.safetensors", "m.onnx", "--dtype", "float32")
    assert forced.out.startswith("inputs: float32") and "needs float64" in forced.err
    for name in ("students", "rents", "libsvm-sparse", "keep-last"):
        assert cli("export", VERSION_1 / f"{name}.safetensors", "m.onnx").err == (
            "Wrote m.onnx, in float32.\n"
        )
    assert export_onnx(train_table(RENTS, epochs=5), "m.onnx").dtype == "float32"


@pytest.mark.parametrize(
    ("weight", "activation", "message"),
    [
        (np.nan, "sigmoid", "NaN or infinite"),
        (1e60, "sigmoid", "too large for float32"),
        (1, "new", "'new' has no ONNX operator"),
    ],
)
def test_a_model_that_onnx_cannot_hold_is_refused(weight, activation, message, monkeypatch):
    monkeypatch.setitem(ACTIVATIONS, "new", ACTIVATIONS["tanh"]._replace(name="new", onnx=None))
    neuron = Neuron.from_weights([0], activation=activation)
    neuron.weight.data.fill_(weight)
    with pytest.raises(ValueError, match=message):
        export_onnx(neuron, "m.onnx", "float32")
    assert not Path("m.onnx").exists()


def test_a_weight_too_large_for_float32_makes_the_export_float64():
    assert export_onnx(Neuron.from_weights([1e60], None, "identity"), "m.onnx").dtype == "float64"
    assert run_onnx({"inputs": np.array([[2.0]])})[0].item() == 2e60
