"""The Triton kernel on awkward sizes, and compiled for real GPUs."""

import copy
import sys
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import torch

from tests.common import PAIRS, flat, problem, python
from torch_neuron import Settings, fit
from torch_neuron.engines.choice import Engines
from torch_neuron.network import params_of
from torch_neuron.training.problem import check_problem, make_job

pytest.importorskip("triton")
import_module("torch_neuron.engines.cuda.engine")  # Before any test turns the interpreter off.


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "batch_size"),
    [(1, 1, 1, 1), (2, 7, 33, 1), (7, 8, 3, 3), (5, 127, 2, None), (3, 513, 1, 2)],
)
def test_awkward_sizes(rows, inputs, outputs, batch_size, dtype, device):
    """The kernel is about as close to float64 as the reference is in the same precision."""
    if device == "mps" or (device == "cpu" and torch.cuda.is_available()):
        pytest.skip("the kernel runs on CUDA")
    neuron, x, t = problem("tanh", rows, inputs, outputs, dtype=dtype, device=device)
    settings = {"epochs": 3, "batch_size": batch_size, "momentum": 0.5, "keep": "average"}
    reference, truth = copy.deepcopy(neuron), copy.deepcopy(neuron).double()
    run = fit(neuron, x, t, backend="triton", **settings)
    expected = fit(reference, x, t, backend="torch", **settings)
    fit(truth, x, t, method="autograd", **settings)
    allowed = 4 * max(np.abs(flat(reference) - flat(truth)).max(), torch.finfo(dtype).eps)
    assert run.backend == "triton"
    assert np.abs(flat(neuron) - flat(truth)).max() <= allowed
    np.testing.assert_allclose(run.history["loss"], expected.history["loss"], rtol=1e-4)


def test_every_rule_compiles_for_real_gpus_and_spills_no_register():
    done = python("-m", "tests.engines.registers", env={"TRITON_INTERPRET": None})
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{len(PAIRS)} kernels, of which 0 spill" in done.stdout


@pytest.fixture
def card(monkeypatch, tmp_path):
    """A job on a make-believe card that has all that Triton needs."""
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    monkeypatch.setenv("CC", sys.executable)
    monkeypatch.setattr("sysconfig.get_path", lambda name: tmp_path)
    (tmp_path / "Python.h").touch()

    def job(inputs=3):
        neuron, x, t = problem("tanh", inputs=inputs)
        on_the_cpu = make_job(check_problem(neuron, x, t, Settings()), params_of(neuron)[None])
        return replace(on_the_cpu, device=torch.device("cuda"))

    return job


@pytest.mark.parametrize("lack", ["capability", "compiler", "headers", "inputs"])
def test_auto_takes_torch_where_the_kernel_cannot_run(lack, card, monkeypatch, tmp_path):
    job = card(1023)
    assert Engines(job, "manual", "auto").backend == "triton"
    if lack == "capability":
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    if lack == "compiler":
        monkeypatch.setenv("CC", str(tmp_path / "cc"))
    if lack == "headers":
        (tmp_path / "Python.h").unlink()
    if lack == "inputs":
        job = card(1024)
    assert Engines(job, "manual", "auto").backend == "torch"
    with pytest.raises(ValueError, match=lack):
        Engines(job, "manual", "triton")


def test_a_cpu_neuron_is_refused_outside_the_interpreter(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match="needs a CUDA device or TRITON_INTERPRET=1"):
        fit(*problem("tanh"), backend="triton")
