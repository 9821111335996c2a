"""The `demo` command."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer


def demo(
    log_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to log for TensorBoard.")
    ] = Path("runs"),
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
) -> None:
    """Train the lecture's neuron by hand and by autograd, side by side."""
    from torch_neuron.classroom.lecture import lecture

    print(lecture(device, log_dir / "demo"))
    # `make demo` activates no environment, so TensorBoard is named by way of this Python.
    command = shlex.join([sys.executable, "-m", "tensorboard.main", "--logdir", str(log_dir)])
    print(f"\nTo see δ fall (the tag train/delta), run\n  {command}", file=sys.stderr)
