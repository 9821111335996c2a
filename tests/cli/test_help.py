"""What the command says about itself."""

import torch_neuron


def test_the_version(cli):
    assert cli("--version") == (0, f"torch_neuron {torch_neuron.__version__}\n", "")


def test_the_help_describes_each_command_in_a_whole_sentence(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    result = cli("-h")
    lines = result.out.partition("Commands:\n")[2].splitlines()
    assert result.status == 0 and len(lines) == 11
    assert all(line.endswith(".") and not line.endswith("...") for line in lines)
