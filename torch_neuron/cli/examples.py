"""The `examples` command."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

import torch_neuron


def examples(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")] = Path("examples"),
) -> None:
    """Copy the files that the manual uses into a folder."""
    if folder.exists():
        raise ValueError(f"{folder} is there already; name a new folder, so that nothing is lost")
    package = Path(torch_neuron.__file__).parent
    # A wheel holds the examples inside the package, and a clone holds them beside it.
    source = (
        package / "examples" if (package / "examples").is_dir() else package.parent / "examples"
    )
    # Only the content is copied, so that the copies of read-only files can be edited.
    for file in sorted(path for path in source.rglob("*") if path.is_file()):
        copy = folder / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    print(f"Copied the examples to {folder}. Try this next:")
    print(f"  torch-neuron explain {folder / 'homework.toml'}")
