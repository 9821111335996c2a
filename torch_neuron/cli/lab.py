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
    device: str
    method: str
    folder: Path  # new for each run of the script

    def settings(self, name: str) -> dict[str, Any]:
        """For `fit` or `sweep`: the chosen method, and a log under this name."""
        return {"method": self.method, "log_dir": self.folder / name}

    def save(self, picture: Any, name: str) -> None:
        """Write a picture into the folder, and show it in TensorBoard."""
        plots.save(picture, self.folder / name, log_dir=self.folder)


def run(main: Callable[..., None], about: str, *, method: bool = True, **more: int | str) -> None:
    """Call `main(lab, ...)` with the command line's options.

    Each of `more` is passed on as well: a count with this default, or a path with this help.
    """
    use_utf8()
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda")
    parser.add_argument("--log-dir", default="runs", help="for logs and pictures (default: runs)")
    if method:
        parser.add_argument("--method", default="manual", choices=CHOICES["method"])
    for name, value in more.items():
        if isinstance(value, str):
            parser.add_argument(name, type=Path, help=value)
        else:
            parser.add_argument(f"--{name}", type=int, default=value, help=f"default: {value}")
    typed = vars(parser.parse_args())
    try:
        if widest_dtype(typed["device"]) != torch.float64:
            raise ValueError(
                f"device {typed['device']!r} has no float64, which the experiments need"
            )
        own = {name: typed[name] for name in more}
        for name, value in own.items():
            if isinstance(value, int):
                checks.whole(f"--{name}", value, 1)
        script = Path(main.__code__.co_filename).stem
        folder = new_folder(typed["log_dir"], script)
        lab = Lab(typed["device"], typed.get("method", "manual"), folder)
        main(lab, **own)
    except (ValueError, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    tell(f"\nPictures and logs are in {folder}. {tensorboard_hint(folder)}")
