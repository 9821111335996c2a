"""The `demo` command."""

from pathlib import Path
from typing import Annotated

import typer

from torch_neuron.cli.output import tell, tensorboard_hint


def demo(
    log_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to log for TensorBoard.")
    ] = Path("runs"),
    device: Annotated[
        str, typer.Option("--device", metavar="DEVICE", help="cpu, cuda or mps.")
    ] = "cpu",
) -> None:
    """Train the lecture's neuron by hand and by autograd."""
    from torch_neuron.classroom.lecture import lecture

    print(lecture(device, log_dir / "demo"))
    tell(f"\nTensorBoard opens on the graph of δ. {tensorboard_hint(log_dir)}")
