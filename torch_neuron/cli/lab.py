"""The options and the output folder that the scripts in experiments/ share."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from torch_neuron import checks, plots
from torch_neuron.cli.output import tell, tensorboard_hint, use_utf8
from torch_neuron.settings import CHOICES
from torch_neuron.tensors import widest_dtype
from torch_neuron.training.log_folders import new_folder


@dataclass(frozen=True)
class Lab:
    """Where and how one run of a script works."""

    device: str
    method: str
    folder: Path  # Each run of a script gets a new one, for its pictures and logs.

    def settings(self, name: str) -> dict[str, Any]:
        """The settings that make `fit` or `sweep` use the chosen method and log under `name`."""
        return {"method": self.method, "log_dir": self.folder / name}

    def save(self, picture: Any, name: str) -> None:
        """Write a picture into the folder, and show it in TensorBoard.

        A panel, or a list of panels, stands for its whole figure.
        """
        plots.save(picture, self.folder / name, log_dir=self.folder)


def run(
    main: Callable[..., None],
    description: str,
    *,
    method: bool = True,
    data: str | None = None,
    **counts: int,
) -> None:
    """Read the command line, and call `main` with a `Lab` and the script's own options.

    `method` says whether the script takes `--method`. If it reads a file, `data` is the help for
    that argument. Each of `counts` is an option with its default, so `epochs=300` adds `--epochs`.
    """
    use_utf8()
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda")
    parser.add_argument("--log-dir", default="runs", help="for logs and pictures (default: runs)")
    parser.set_defaults(method="manual")
    if method:
        parser.add_argument("--method", default="manual", choices=CHOICES["method"])
    if data is not None:
        parser.add_argument("data", type=Path, help=data)
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    typed = parser.parse_args()

    try:
        options: dict[str, Any] = {} if data is None else {"data": typed.data}
        for name in counts:
            options[name] = checks.whole(f"--{name}", getattr(typed, name), least=1)
        if widest_dtype(typed.device) != torch.float64:
            raise ValueError(f"device {typed.device!r} has no float64, which the experiments need")
        script_name = Path(main.__code__.co_filename).stem
        folder = new_folder(typed.log_dir, script_name)
        main(Lab(typed.device, typed.method, folder), **options)
    except (ValueError, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    tell(f"\nPictures and logs are in {folder}. {tensorboard_hint(folder)}")
