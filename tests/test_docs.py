"""The examples in the README, the docs, the notebook and the docstrings do what they show."""

import ast
import doctest
import importlib
import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from matplotlib import pyplot

import torch_neuron
from tests.common import ROOT

README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *DOCS]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)
NOTEBOOK = ROOT / "examples" / "tour.ipynb"
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "torch_neuron").rglob("*.py"))
    if ">>>" in path.read_text("utf-8")
]


def pattern_of(line):
    """A line of `...` stands for any lines, and `...` after a digit for any further digits."""
    if line == "...":
        return "(?:.*\n)*"
    parts = re.split(r"(?<=\d)\.\.\.", line)
    return r"\d*".join(re.escape(part) for part in parts) + " *\n"


def assert_shows(shown, printed):
    pattern = "".join(pattern_of(line.rstrip()) for line in shown.strip("\n").splitlines())
    assert re.fullmatch(pattern, printed.strip("\n") + "\n"), f"it printed:\n{printed}"


def run_command(line, cli):
    """What a line of a console block shows: its result or, if that goes to a file, its notes."""
    program, *arguments = shlex.split(line, comments=True)
    if program == "cat":
        return Path(*arguments).read_text("utf-8")
    assert program == "torch-neuron", "a command that cannot be run here belongs in an sh block"

    destination = None
    if ">" in arguments:
        *arguments, _, destination = arguments
    result = cli(*arguments)
    assert result.status in ((0, 1) if arguments[0] == "check" else (0,)), result.err
    if destination is None:
        return result.out
    assert result.out
    Path(destination).write_text(result.out, "utf-8")
    return result.err


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch, capfd, cli):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code, shown in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, namespace)
            printed = capfd.readouterr().out
            if shown or printed:
                assert_shows(shown, printed)
            continue
        for line, shown in COMMAND.findall(code):
            printed = run_command(line, cli)
            if shown.strip():
                assert_shows(shown, printed)


def code_cells():
    notebook = json.loads(NOTEBOOK.read_text("utf-8"))
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def run_cell(source, namespace):
    """Run a cell as Jupyter does: show the value of its last line, and draw its figures."""
    cell = ast.parse(source)
    last = cell.body.pop() if isinstance(cell.body[-1], ast.Expr) else None
    exec(compile(cell, NOTEBOOK.name, "exec"), namespace)
    if last is not None:
        value = eval(compile(ast.Expression(last.value), NOTEBOOK.name, "eval"), namespace)
        print(value._repr_markdown_() if hasattr(value, "_repr_markdown_") else repr(value))
    for number in pyplot.get_fignums():
        pyplot.figure(number).draw_without_rendering()
    pyplot.close("all")


def test_the_notebook_is_stored_without_outputs():
    assert all(not cell["outputs"] and cell["execution_count"] is None for cell in code_cells())


def test_the_notebook_runs_and_finds_what_its_text_says(monkeypatch, capfd):
    monkeypatch.chdir(NOTEBOOK.parent)
    pyplot.switch_backend("agg")
    names = {}
    for cell in code_cells():
        run_cell("".join(cell["source"]), names)

    assert "0.533" in capfd.readouterr().out  # The working shows the weight to correct.
    assert all("momentum" in mistake.cause for mistake in names["marks"].mistakes)
    assert [mistake.step for mistake in names["marks"].mistakes] == [2, 2]
    assert [run.epochs for run in names["runs"].values()] == [15, 608]
    assert names["comparison"].agree
    assert names["perceptron"](names["bits"]).flatten().tolist() == [0, 0, 0, 1]
    assert names["proof"].separable is False
    assert names["network"](names["bits"]).round().flatten().tolist() == [0, 1, 1, 0]
    assert set(names["trials"].table["stop"]) == {"converged"}
    assert names["prediction"].values.tolist() == ["pass"]


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"docs/([\w-]+\.md)", README.read_text("utf-8")))
    assert listed == {page.name for page in DOCS}


def test_the_changelog_starts_with_this_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    releases = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)
    assert releases[0] == project["version"] == torch_neuron.__version__
