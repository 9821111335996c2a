"""Files that release 0.1.0 wrote open, predict and resume as they did there."""

import json

import pytest
import torch

from tests.common import GATE, ROOT
from tests.storage.common import VERSION_1
from torch_neuron import fit, load, load_run, save, train_table

EXPECTED = json.loads((VERSION_1 / "expected.json").read_text())
TABLES = [name for name in EXPECTED if "data" in EXPECTED[name]]
NEURONS = [name for name in EXPECTED if name not in TABLES]


def assert_weights(neuron, expected):
    found = torch.cat([parameter.flatten() for parameter in neuron.parameters()])
    close = 1e-5 if found.dtype == torch.float32 else 1e-10
    assert found.tolist() == pytest.approx(expected, rel=0, abs=close)


def test_a_line_with_known_weights_predicts_and_resumes():
    model = load(VERSION_1 / "line.safetensors")  # y = 1 + 2·x + 3·[kind = b]
    rows = {"x": [0, 100], "kind": ["a", "b"]}
    assert model.predict(rows).values == pytest.approx([1, 204], abs=1e-3)
    more = train_table({"x": [1, 2], "kind": ["a", "b"], "y": [3, 8]}, resume=model, epochs=1)
    assert more.run.epochs == model.run.epochs + 1


@pytest.mark.parametrize("name", TABLES)
def test_a_tables_model_also_after_it_is_saved_again(name, tmp_path):
    expected, old = EXPECTED[name], VERSION_1 / f"{name}.safetensors"
    data = ROOT / expected["data"]
    save(load(old), tmp_path / "new")
    for path in (old, tmp_path / "new"):
        model = load(path)
        assert model.predict(data).values.tolist()[:30] == pytest.approx(expected["predictions"])
        assert model.training.to_dict().items() >= expected["training"].items()
        assert model.run.history["loss"].tolist() == expected["loss"]
        assert_weights(train_table(data, resume=model, epochs=3).neuron, expected["resumed"])


@pytest.mark.parametrize("name", NEURONS)
def test_a_neuron_and_its_run_also_after_they_are_saved_again(name, tmp_path):
    expected, old = EXPECTED[name], VERSION_1 / f"{name}.safetensors"
    save(load(old), tmp_path / "new", load_run(old))
    for path in (old, tmp_path / "new"):
        neuron, run = load(path), load_run(path)
        assert neuron(GATE).flatten().tolist() == pytest.approx(expected["outputs"])
        assert run.stop == expected["stop"]
        fit(neuron, GATE, expected["targets"], resume=run, epochs=3)
        assert_weights(neuron, expected["resumed"])


@pytest.mark.parametrize("name", TABLES)
def test_a_tables_model_knows_whether_its_numbers_were_scaled(name):
    encoding = load(VERSION_1 / f"{name}.safetensors").encoding
    remarks = [column.remark for column in encoding.columns if column.kind == "number"]
    assert encoding.scaled == all("scaled" in remark for remark in remarks)
