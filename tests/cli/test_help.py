"""What the command says about itself."""

import torch_neuron


def test_the_version(cli):
    assert cli("--version") == (0, f"torch_neuron {torch_neuron.__version__}\n", "")


def test_the_help_describes_each_command_in_a_whole_sentence(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    result = cli("-h")
    lines = result.out.partition("Commands:\n")[2].splitlines()
    assert result.status == 0 and len(lines) == 12
    assert all(line.endswith(".") and not line.endswith("...") for line in lines)


def test_the_example_in_each_commands_help_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("examples").status == 0
    commands = [line.split()[0] for line in cli("-h").out.partition("Commands:\n")[2].splitlines()]
    assert commands[:2] == ["demo", "examples"]
    for command in commands[2:]:
        example = cli(command, "--help").out.partition("Example:\n")[2].splitlines()[0]
        assert example.split()[:2] == ["torch-neuron", command]
        assert cli(*example.split()[1:]).status == 0, example


def test_the_examples_replace_nothing(cli, tmp_path):
    (tmp_path / "homework.toml").write_text("mine")
    assert cli("examples", tmp_path).status == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_many_flags_are_listed_in_groups(cli):
    reading = cli("train", "-h").out.partition("How the file is read:\n")[2].partition("\n\n")[0]
    assert ("--separator" in reading, "--lr" in reading) == (True, False)


def test_a_mistyped_flag_leads_to_the_commands_help(cli):
    status, _, err = cli("train", "a.csv", "--learning-rate", 1)
    assert (status, err.endswith("(see torch-neuron train --help)\n")) == (2, True)
