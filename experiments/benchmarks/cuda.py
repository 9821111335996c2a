"""Runs the CUDA tests and timings from a bare checkout: `python -m experiments.benchmarks.cuda`.

It uses the packages that the machine already has, and downloads nothing.
"""

import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

# The modules that the product and its tests import. JAX and pytest-xdist are used if present.
NEEDS = [
    *[
        "torch",
        "triton",
        "numpy",
        "numba",
        "scipy",
        "threadpoolctl",
    ],
    *["matplotlib", "contourpy", "PIL"],
    *["tensorboard", "google_crc32c", "polars", "pyarrow", "openpyxl", "arff"],
    *["safetensors", "msgspec", "typer", "rich"],
    *["pytest", "hypothesis", "sklearn", "pandas", "onnx", "onnxruntime"],
]


def timings(device: str) -> None:
    from experiments.benchmarks import fitting, sweeps
    from experiments.benchmarks.harness import HEADER, measure, row

    peers = ["batched torch", *["JAX vmap"] * bool(find_spec("jax"))]
    cases = {
        "sweep: {:,} × {}, {:,} epochs, {}".format(*shape, peer): partial(
            sweeps.grid, *shape, peer, device
        )
        for shape in sweeps.SHAPES
        for peer in peers
    }
    for size, epochs in [(1, 1), (32, 2), (1024, 20), (20_000, 200)]:
        case = partial(fitting.batches, 20_000, 784, 10, size, epochs, "manual", device)
        cases[f"batches: {size:,} of 20,000 × 784, 10 outputs"] = case
    print(HEADER)
    for name, case in cases.items():
        print(row(name, measure(case())), flush=True)


def main() -> int:
    missing = [name for name in NEEDS if find_spec(name) is None]
    if missing:
        sys.exit(f"this Python lacks {', '.join(missing)}; to get them: pip install -e '.[test]'")
    import torch

    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX shares the card with torch
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    pytest = [sys.executable, "-m", "pytest", "-q", *["-n", "8"] * bool(find_spec("xdist"))]
    status = subprocess.call([*pytest, "-k", "cuda"])
    timings("cuda")
    return status


if __name__ == "__main__":
    sys.exit(main())
