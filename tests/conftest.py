import os
import sys
from typing import NamedTuple

import pytest
import torch
from hypothesis import HealthCheck, settings

from torch_neuron.cli import main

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

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


@pytest.fixture(params=["torch", "autograd", "numba", "triton"])
def engine(request, device):
    """The settings that pick each engine that can run on `device`."""
    if request.param == "triton":
        pytest.importorskip("triton")
        if device == "cpu" and torch.cuda.is_available():
            pytest.skip("the kernel runs on the GPU instead")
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
