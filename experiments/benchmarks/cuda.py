"""Runs the CUDA tests and timings from a bare checkout: `python -m experiments.benchmarks.cuda`.

It uses the packages that the machine already has, and downloads nothing. Given some words, it runs
no tests, and times only the cases whose names hold any of them.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

# The modules that the product, its tests and the peers import. pytest-xdist is used if present.
NEEDS = [
    *["torch", "triton", "numpy", "numba", "scipy", "threadpoolctl"],
    *["matplotlib", "contourpy", "PIL"],
    *["tensorboard", "google_crc32c", "polars", "pyarrow", "openpyxl", "arff"],
    *["safetensors", "msgspec", "typer", "rich"],
    *["pytest", "hypothesis", "sklearn", "pandas", "onnx", "onnxruntime", "jax"],
]


def cases_on(device: str) -> dict[str, Callable[[], Any]]:
    """The CPU benchmark's cases that suit a GPU. Each peer runs on the GPU too."""
    from experiments.benchmarks import fitting, networks, sweeps

    cases: dict[str, Callable[[], Any]] = {}
    for peer in ("JAX vmap", "batched torch"):
        for shape in sweeps.SHAPES:
            name = "sweep: {:,} × {}, {:,} epochs, {}".format(*shape, peer)
            cases[name] = partial(sweeps.grid, *shape, peer)
    on_the_cpu = sweeps.CASES | networks.CASES
    for name in on_the_cpu:
        if name.startswith(("sweep of seeds", "network sweep")):
            cases[name] = on_the_cpu[name]
    for sizes, rows, epochs in [((4, 8, 3), 150, 100), ((100, 32, 4), 5000, 4)]:
        name = f"network, a row at a time: {networks.shape_of(sizes)}"
        cases[name] = partial(networks.online, sizes, rows, epochs)
    for sizes, size in [((16, 32, 26), 32), ((784, 256, 10), 128), ((1000, 1000, 10), 1024)]:
        name = f"network, batches of {size}: {networks.shape_of(sizes)}"
        cases[name] = partial(networks.batches, sizes, size, 10_240, 3)
    for rows, size, epochs in [(1000, 1, 1), (20_000, 32, 1), (20_000, 1024, 20)]:
        name = f"batches: {size:,} of {rows:,} × 784, 10 outputs"
        cases[name] = partial(fitting.batches, rows, 784, 10, size, epochs, "manual")
    name = "batches: all of 200,000 × 784, 10 outputs"
    cases[name] = partial(fitting.batches, 200_000, 784, 10, 200_000, 100, "manual")
    return {name: partial(case, device=device) for name, case in cases.items()}


def timings(words: list[str]) -> None:
    from experiments.benchmarks.harness import HEADER, measure, row

    print(HEADER)
    for name, case in cases_on("cuda").items():
        if any(word in name for word in words):
            print(row(name, measure(case())), flush=True)


def main() -> int:
    missing = [name for name in NEEDS if find_spec(name) is None]
    if missing:
        command = "pip install -e '.[test]' 'jax[cuda13]'"
        sys.exit(f"this Python lacks {', '.join(missing)}; to get them: {command}")
    import torch

    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX shares the card with torch.
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # Like us, it must not use TF32.
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    words, status = sys.argv[1:], 0
    if not words:
        pytest = [sys.executable, "-m", "pytest", "-q", "-k", "cuda"]
        status = subprocess.call([*pytest, "-n", "8"] if find_spec("xdist") else pytest)
    timings(words or [""])
    return status


if __name__ == "__main__":
    sys.exit(main())
