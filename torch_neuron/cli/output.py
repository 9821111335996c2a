"""What the commands share in their output: notes, hints, and checks on the files to be written."""

import io
import shlex
import shutil
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

LAST_TENSORBOARD_WITH_PKG_RESOURCES = (2, 20)


def use_utf8() -> None:
    """Send UTF-8 to files and pipes, where Windows would use a code page that has no δ."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def tell(*notes: str) -> None:
    """Print notes on standard error, so that they stay out of a redirected result."""
    for note in notes:
        print(note, file=sys.stderr)


def tensorboard_hint(folder: Path) -> str:
    """How to open the logs in `folder`, and what to upgrade first if TensorBoard cannot start."""
    from importlib.metadata import version

    program = [sys.executable, "-m", "tensorboard.main"]
    on_path = shutil.which("tensorboard")
    if on_path and Path(on_path).parent == Path(sys.executable).parent:
        program = ["tensorboard"]
    hint = f"To see the logs, run\n  {_command(*program, '--logdir', str(folder))}"

    installed = version("tensorboard")
    major, minor = installed.split(".")[:2]
    is_old = (int(major), int(minor)) <= LAST_TENSORBOARD_WITH_PKG_RESOURCES
    if is_old and find_spec("pkg_resources") is None:
        upgrade = _command(sys.executable, "-m", "pip", "install", "--upgrade", "tensorboard")
        hint += (
            f"\nTensorBoard {installed} cannot start beside a current setuptools, which has no "
            f"pkg_resources. Upgrade it first:\n  {upgrade}"
        )
    return hint


def _command(*words: str) -> str:
    """A command line with the quotes that the user's shell needs."""
    if sys.platform == "win32":
        return " ".join(f'"{word}"' if " " in word else word for word in words)
    return shlex.join(words)


def check_outputs(
    inputs: Iterable[Path | None],
    *,
    out: Path | None = None,
    plot: Path | None = None,
    log_dir: Path | None = None,
) -> None:
    """Refuse a model or a picture that could not be saved, before the work and not after it."""
    from torch_neuron.storage import atomic

    sources = [path for path in inputs if path is not None]
    files = []
    if out:
        from torch_neuron.storage.container import MODEL

        files.append(atomic.check_destination(out, MODEL, sources))
    if plot:
        from torch_neuron import plots

        plots.check_file(plot)
        files.append(plot.resolve())
    if len(set(files)) < len(files):
        raise ValueError(f"{plot} cannot hold both the model and the picture")
    for file in files:
        if log_dir and log_dir.resolve().is_relative_to(file):
            raise ValueError(f"{file.name} cannot be both a file and the folder for the logs")
