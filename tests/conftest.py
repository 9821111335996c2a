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

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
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
