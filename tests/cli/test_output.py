"""What every command prints: its encoding, its mistakes and its hint on TensorBoard."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.common import ROOT, python
from torch_neuron.cli import output


def test_a_file_or_pipe_gets_utf_8_whatever_the_code_page():
    code = "from torch_neuron.cli import main\ntry: main()\nfinally: print('δ')"
    done = python("-c", code, "γ", env={"PYTHONIOENCODING": "cp1252"}, encoding="utf-8")
    assert (done.returncode, done.stdout) == (2, "δ\n") and "'γ'" in done.stderr


@pytest.mark.parametrize(
    "arguments", ["tarin", "train", "train t.csv --epohcs 1", "train t.csv --lr x", "train --lr"]
)
def test_a_mistyped_command_is_one_line_and_status_2(cli, arguments):
    status, out, err = cli(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1) and err.startswith("torch-neuron: ")


@pytest.mark.skipif(sys.platform == "win32", reason="reads the command as a Unix shell does")
@pytest.mark.parametrize(
    ("version", "pkg_resources", "upgrade"),
    [("2.20.0", None, True), ("2.20.0", object(), False), ("2.21.0", None, False)],
)
def test_the_hint_says_what_to_upgrade_only_where_the_viewer_fails(
    monkeypatch, version, pkg_resources, upgrade
):
    monkeypatch.setattr("importlib.metadata.version", lambda _: version)
    monkeypatch.setattr(output, "find_spec", lambda _: pkg_resources)
    hint = output.tensorboard_hint(Path("my runs; ls"))
    assert shlex.split(hint.splitlines()[1])[-2:] == ["--logdir", "my runs; ls"]
    assert hint.endswith("pip install --upgrade tensorboard") == upgrade


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_a_command_that_logs_gives_the_hint(cli, command):
    result = cli(command, ROOT / "examples/and.csv", "--epochs", 1, "--lr", 1, "--log-dir", "runs")
    assert "To see the logs, run" in result.err and "--logdir runs" in result.err
