import os
import sys
import traceback
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from hypothesis import HealthCheck, settings

from torch_neuron.cli import main

PACKAGE = Path(__file__).parents[1] / "torch_neuron"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Without a GPU the Triton kernel runs in Triton's interpreter, which is chosen at its import.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

pytest_plugins = ["tests.simulated_device"]


def pytest_generate_tests(metafunc):
    """A test that takes `device` runs on the CPU and on each device that is there or simulated."""
    if "device" not in metafunc.fixturenames:
        return
    devices = ["cpu", *(kind for kind in ("cuda", "mps") if getattr(torch, kind).is_available())]
    if kind := metafunc.config.getoption("simulate"):
        devices = [kind]
    metafunc.parametrize("device", devices, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test that itself asks for float64 on MPS is skipped. A crash inside the package fails."""
    try:
        return (yield)
    except (TypeError, ValueError) as error:
        # The tests in test_devices.py ask for no float64, so there even a refusal is a fault.
        may_ask = item.funcargs.get("device") == "mps" and item.path.name != "test_devices.py"
        files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
        in_package = any(file.is_relative_to(PACKAGE) for file in files)
        by_torch = "doesn't support float64" in str(error) and not in_package
        if may_ask and (by_torch or "has no float64" in str(error)):
            pytest.skip("MPS has no float64")
        raise


@pytest.fixture
def device(request):
    if request.config.getoption("simulate"):
        request.getfixturevalue("simulated")
    return request.param


@pytest.fixture(params=["torch", "autograd", "numba", "triton"])
def engine(request, device):
    """The settings that pick each engine that can run on `device`."""
    if request.param == "triton":
        pytest.importorskip("triton")
        if device == "cpu" and torch.cuda.is_available():
            pytest.skip("the kernel runs on the GPU instead")
        if device == "mps":
            pytest.skip("the kernel needs CUDA")
    if request.param == "numba" and device != "cpu":
        pytest.skip("numba runs on the CPU only")
    return {"method": "autograd"} if request.param == "autograd" else {"backend": request.param}


@pytest.fixture(params=["torch", "autograd", "numba"])
def stack_engine(request, device):
    """Like `engine`, for the engines that take hidden layers, softmax and argmax."""
    if request.param == "numba" and device != "cpu":
        pytest.skip("numba runs on the CPU only")
    return {"method": "autograd"} if request.param == "autograd" else {"backend": request.param}


@pytest.fixture(params=[torch.float64, torch.float32], ids=["float64", "float32"])
def dtype(request):
    return request.param


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capfd, monkeypatch):
    """Runs `torch-neuron` with these arguments, in this process."""

    def run(*args):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["torch-neuron", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Result(stop.value.code or 0, *capfd.readouterr())

    return run
