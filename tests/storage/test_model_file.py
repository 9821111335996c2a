"""Saving, loading, resuming and exporting."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import safetensors.torch
import torch
from safetensors import safe_open

from tests.common import ROOT
from torch_neuron import Neuron, export_onnx, fit, load, load_run, save, train_table
from torch_neuron.activations import ACTIVATIONS
from torch_neuron.training.loop import Training

EXAMPLES = ROOT / "examples"
STUDENTS, RENTS = EXAMPLES / "students.csv", EXAMPLES / "rents.csv"
VERSION_1 = Path(__file__).parent / "version_1" / "line.safetensors"
GATE = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def libsvm(width):
    lines = (f"{i % 3} {i % width + 1}:{i % 3 + 1} {width + 5}:{i % 7}\n" for i in range(300))
    Path("data.svm").write_text("".join(lines))
    return "data.svm"


def same(a, b):
    return all(torch.equal(x, b.state_dict()[name]) for name, x in a.state_dict().items())


def test_a_version_1_file_still_predicts_and_resumes():
    model = load(VERSION_1)  # y = 1 + 2·x + 3·[kind = b]
    rows = {"x": [0, 100], "kind": ["a", "b"]}
    assert model.predict(rows).values == pytest.approx([1, 204], abs=1e-3)
    more = train_table({"x": [1, 2], "kind": ["a", "b"], "y": [3, 8]}, resume=model, epochs=1)
    assert more.run.epochs == model.run.epochs + 1


@pytest.mark.parametrize("data", [STUDENTS, RENTS, 4, 100])
def test_a_loaded_model_is_the_saved_one(data):
    data = libsvm(data) if isinstance(data, int) else data
    model = train_table(data, epochs=5)
    save(model, "m")
    loaded = load("m")
    assert str(loaded) == str(model)
    assert "".join(loaded.predict(data).csv()) == "".join(model.predict(data).csv())
    assert loaded.evaluate(data).summary == model.training.summary


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_a_bare_neuron_comes_back_whole(dtype):
    neuron = Neuron(3, 2, "sign", threshold=0.5, fire_at_threshold=True, gain=2, dtype=dtype)
    neuron.bias.requires_grad = False
    save(neuron, "m")
    loaded = load("m")
    assert (repr(loaded), loaded.weight.dtype) == (repr(neuron), dtype)
    assert same(loaded, neuron)
    assert not loaded.bias.requires_grad
    with pytest.raises(ValueError, match="holds no run"):
        load_run("m")


def test_a_bare_neuron_resumes_from_its_file():
    whole, half = Neuron(2, seed=1), Neuron(2, seed=1)
    fit(whole, *GATE, epochs=10, momentum=0.8, keep="average")
    save(half, "m", fit(half, *GATE, epochs=4, momentum=0.8, keep="average"))
    fit(loaded := load("m"), *GATE, resume=load_run("m"), epochs=6)
    assert same(loaded, whole)


@pytest.mark.parametrize("data", [STUDENTS, RENTS])
def test_resume_ends_where_an_unbroken_run_does(cli, data):
    flags = "--momentum", 0.5, "--batch-size", 1
    cli("train", data, *flags, "--epochs", 9, "--out", "whole")
    cli("train", data, *flags, "--epochs", 6, "--out", "part")
    for method in ("manual", "autograd"):
        cli("train", data, "--resume", "part", "--epochs", 3, "--method", method, "--out", method)
    assert same(load("manual").neuron, load("whole").neuron)
    assert np.array_equal(load("manual").run.history, load("whole").run.history)
    assert torch.allclose(load("autograd").neuron.weight, load("whole").neuron.weight, 0, 1e-12)


@pytest.mark.parametrize(
    "rows", [120, 96]
)  # while all rows train, and while the others are held out
def test_ctrl_c_saves_a_model_that_resumes_to_the_planned_end(cli, monkeypatch, rows):
    cli("train", STUDENTS, "--out", "whole")
    run = Training.run

    def interrupted(self, trials, state):
        for stretch in run(self, trials, state):
            yield stretch
            if stretch.state.epoch[0] and self.job.data.rows == rows:
                raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Training, "run", interrupted)
        patch.setattr(Training, "_most", lambda *_: 2)
        result = cli("train", STUDENTS, "--out", "part")
    assert (result.status, result.out) == (130, "")
    if rows == 120:
        assert load("part").run.epochs <= 2
        cli("train", STUDENTS, "--resume", "part", "--out", "part")
    assert same(load("part").neuron, load("whole").neuron)


def rewritten(**changes):
    with safe_open(VERSION_1, "pt") as file:
        metadata = file.metadata() | changes
    return safetensors.torch.save(safetensors.torch.load_file(VERSION_1), metadata)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "truncated"),
        (lambda: VERSION_1.read_bytes()[:100], "truncated"),
        (lambda: VERSION_1.read_bytes()[:-1], "truncated"),
        (STUDENTS.read_bytes, "not a torch_neuron model"),
        (lambda: safetensors.torch.save({"weight": torch.ones(1)}), "another program"),
        (lambda: rewritten(format_version="2"), "version 2, which is newer"),
        (lambda: rewritten(table="{}"), "damaged"),
        (lambda: rewritten(neuron="[1"), "damaged"),
    ],
)
def test_a_bad_file_gets_a_clear_message(cli, content, message):
    Path("m").write_bytes(content())
    result = cli("predict", "m", STUDENTS)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert message in result.err


def test_a_full_disk_leaves_the_old_file_and_nothing_else(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save(old := Neuron(2), "m")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*'m'"):
        save(Neuron(3), "m")
    assert same(load("m"), old)
    assert [path.name for path in Path().iterdir()] == ["m"]


def test_a_kill_while_saving_leaves_the_old_file():
    Path("m").write_bytes(b"old")
    code = (
        "import os; from torch_neuron.storage import atomic; "
        "os.fsync = lambda _: os._exit(9); atomic.write('m', b'new')"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert Path("m").read_bytes() == b"old"


def test_a_model_is_never_saved_over_its_data():
    Path("data.csv").write_bytes(STUDENTS.read_bytes())
    os.link("data.csv", "other-name")
    with pytest.raises(ValueError, match="will not write over"):
        save(train_table("data.csv", epochs=1), "other-name")


def run_onnx(feeds):
    onnx.checker.check_model("m.onnx", full_check=True)
    return onnxruntime.InferenceSession("m.onnx").run(None, feeds)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "options",
    [{}, {"target": "course"}, {"target": "hours"}, {"rule": "perceptron"}, {"rule": "adaline"}],
)
def test_onnx_predicts_from_raw_values_as_the_model_does(options, dtype):
    frame = pd.read_csv(STUDENTS, parse_dates=["enrolled"])
    frame.loc[::9, "course"] = None
    model = train_table(frame, epochs=5, **options)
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
    assert len(shares) == (expected.probabilities is not None)
    assert not shares or shares[0] == pytest.approx(expected.probabilities, abs=close)


def test_the_export_command_serves_libsvm_models(cli):
    cli("train", libsvm(4), "--out", "m")
    assert "'x1', 'x2', 'x3', 'x4', 'x9'" in cli("export", "m", "m.onnx").out
    Path("new.svm").write_text("1:1 9:2\n3:3\n")
    _, shares = run_onnx({"inputs": np.array([[1, 0, 0, 0, 2], [0, 0, 3, 0, 0]], np.float32)})
    assert shares == pytest.approx(load("m").predict("new.svm").probabilities, abs=1e-5)
    stored = {entry.key: json.loads(entry.value) for entry in onnx.load("m.onnx").metadata_props}
    assert stored["probabilities"] == ["0", "1", "2"]


@pytest.mark.parametrize("fires", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_onnx_serves_a_bare_neuron_ties_included(activation, fires):
    options = {"threshold": 0.3, "gain": 2, "fire_at_threshold": fires}
    neuron = Neuron.from_weights([0.1, 0.2], None, activation, **options)
    export_onnx(neuron, "m.onnx")
    x = np.array([[1, 1], [0, 1], [3, 2]], np.float32)
    assert run_onnx({"inputs": x})[0] == pytest.approx(neuron(x).numpy(force=True), abs=1e-6)
