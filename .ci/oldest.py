"""Prints each requirement of the package and of its tests, pinned to its lower bound."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
requirements = list(project["dependencies"])
for extra in ("sklearn", "onnx", "test"):
    requirements += project["optional-dependencies"][extra]

for requirement in requirements:
    if requirement.startswith(project["name"]):
        continue
    if ">=" not in requirement:
        raise SystemExit(f"{requirement} has no lower bound")
    print(requirement.replace(">=", "==", 1))
