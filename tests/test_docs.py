"""The examples in the README, the docs and the docstrings run, and print what they show."""

import doctest
import importlib
import re
import shlex
import shutil

import pytest

from tests.common import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "torch_neuron").rglob("*.py"))
    if ">>>" in path.read_text("utf-8")
]


def assert_shows(shown, printed):
    """A line of `...` stands for any lines."""
    lines = [line.rstrip() for line in shown.strip("\n").splitlines()]
    pattern = "".join("(?:.*\n)*" if line == "..." else re.escape(line) + " *\n" for line in lines)
    assert re.fullmatch(pattern, printed.strip("\n") + "\n"), f"it printed:\n{printed}"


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
        for line, shown in re.findall(r"^\$ torch-neuron (.*)\n((?:(?!\$ ).*\n)*)", code, re.M):
            result = cli(*shlex.split(line, comments=True))
            assert result.status in ((0, 1) if line.startswith("check") else (0,)), result.err
            if shown.strip():
                assert_shows(shown, result.out)


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    assert page == PAGES[0] or f"docs/{page.name}" in PAGES[0].read_text("utf-8")
