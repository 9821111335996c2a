"""The package as a whole: its layers, its start-up and its wheel."""

import ast
import zipfile
from graphlib import TopologicalSorter

import torch_neuron
from tests.common import ROOT, output_of, python

LAYERS = ["checks", "tensors", "activations", "ties", "tie_band", "sums", "rules", "settings"]
LAYERS += ["layers", "neuron", "network", "prediction", "engines", "training", "estimator"]
LAYERS += ["tables", "storage", "plots", "classroom", "cli", "__main__"]


def test_no_files_import_each_other():
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts): file
        for file in ROOT.glob("torch_neuron/**/*.py")
        if file.stem != "__init__"
    }
    imports = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                named = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
                imports[name] |= named & files.keys()
    assert len(list(TopologicalSorter(imports).static_order())) == len(files) > 100


def test_every_public_name_loads():
    assert all(getattr(torch_neuron, name) for name in dir(torch_neuron))
    assert not hasattr(torch_neuron, "Perceptron")


def test_help_loads_no_heavy_library():
    code = """
import atexit, sys
atexit.register(lambda: print(sorted({"torch", "numpy", "polars"} & set(sys.modules))))
from torch_neuron.cli import main
sys.argv[1:] = ["train", "--help"]
main()
"""
    assert output_of(code).endswith("[]")


def test_the_demo_and_the_examples_need_only_the_wheel(tmp_path):
    assert (
        python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT).returncode == 0
    )
    (wheel,) = tmp_path.glob("torch_perceptron-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    done = python(
        "-m", "torch_neuron", "demo", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")}
    )
    assert done.returncode == 0 and "2.005058" in done.stdout
    assert list(tmp_path.glob("runs/**/events.*"))

    python(
        "-m", "torch_neuron", "examples", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")}
    )
    for name in ("homework.toml", "tour.ipynb", "sheets/variant-01.csv"):
        assert (tmp_path / "examples" / name).read_bytes() == (
            ROOT / "examples" / name
        ).read_bytes()
