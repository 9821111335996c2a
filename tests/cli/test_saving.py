"""A finished run always reaches its file, and an unfinished one never costs a good model."""

import errno
import io
import os
import signal
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

from tests.storage.common import STUDENTS, same
from torch_neuron import load
from torch_neuron.training import lbfgs
from torch_neuron.training.loop import Training

TRAIN = "train", STUDENTS, "--epochs", 3
SWEEP = "sweep", STUDENTS, "--epochs", 3, "--lr", "0.1,1", "--momentum", 0, "--seed", 0


# Ctrl-C comes while all rows train, or while some are held out.
@pytest.mark.parametrize("rows", [120, 96])
def test_ctrl_c_saves_a_model_that_resumes_to_the_planned_end(cli, monkeypatch, rows):
    cli("train", STUDENTS, "--optimizer", "sgd", "--out", "whole")
    run = Training.run

    def interrupted(self, trials, state, *rest):
        for segment in run(self, trials, state, *rest):
            yield segment
            if segment.state.epoch[0] and self.job.data.rows == rows:
                raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Training, "run", interrupted)
        patch.setattr(Training, "_most_epochs", lambda *_: 2)
        result = cli("train", STUDENTS, "--optimizer", "sgd", "--out", "part")
    assert (result.status, result.out) == (130, "")
    if rows == 120:
        assert load("part").run.epochs <= 2
        cli("train", STUDENTS, "--resume", "part", "--out", "part")
    assert same(load("part").neuron, load("whole").neuron)


def test_ctrl_c_under_lbfgs_saves_a_model_that_resumes_to_the_minimum(cli, monkeypatch):
    command = "train", STUDENTS, "--holdout", 0
    cli(*command, "--out", "whole")
    add = lbfgs.Path.add

    def interrupted(self, *points):
        add(self, *points)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(lbfgs.Path, "add", interrupted)
        assert cli(*command, "--out", "part").status == 130
    assert (load("part").run.stop, load("part").run.epochs) == ("interrupted", 1)
    cli(*command, "--resume", "part", "--out", "part")
    assert load("part").run.stop == "converged"
    assert torch.allclose(load("part").neuron.weight, load("whole").neuron.weight, atol=1e-4)


@pytest.mark.parametrize("command", [TRAIN, SWEEP, (*TRAIN, "--resume", "m")])
def test_ctrl_c_before_the_first_epoch_ends_keeps_the_old_model(cli, monkeypatch, command):
    cli(*TRAIN, "--out", "m")
    before, run = Path("m").read_bytes(), Training.run

    def interrupted(self, trials, state, *rest):
        for segment in run(self, trials, state, *rest):
            if self.job.data.rows == 120 and segment.state.epoch[0] > state.epoch[0]:
                raise KeyboardInterrupt
            yield segment

    monkeypatch.setattr(Training, "run", interrupted)
    result = cli(*command, "--out", "m")
    assert result.status == 130 and "nothing is saved" in result.err
    assert Path("m").read_bytes() == before
    assert ("2 trials" in result.out) == (command == SWEEP)


def test_ctrl_c_while_saving_waits_for_the_file(cli, monkeypatch):
    serialise = safetensors.torch.save

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return serialise(*arguments)

    monkeypatch.setattr(safetensors.torch, "save", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    status = cli(*TRAIN, "--out", "m").status
    signal.signal(signal.SIGINT, before)
    assert (status, load("m").run.epochs) == (130, 3)


class ClosedPipe(io.StringIO):
    def write(self, text):
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


@pytest.mark.parametrize("command", [TRAIN, SWEEP])
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_closed_pipe_does_not_lose_the_files(cli, monkeypatch, command, stream):
    with monkeypatch.context() as patch:
        for name in ("stdout", "stderr"):  # Typer replaces both after the error.
            patch.setattr(sys, name, ClosedPipe() if name == stream else io.StringIO())
        assert cli(*command, "--out", "m", "--plot", "p.svg").status == 1
    assert load("m").run.epochs == 3 and Path("p.svg").exists()


@pytest.mark.parametrize("command", [TRAIN, SWEEP])
def test_a_picture_that_fails_does_not_lose_the_model(cli, monkeypatch, command):
    monkeypatch.setattr("torch_neuron.plots.canvas", lambda: 1 / 0)
    assert cli(*command, "--out", "m", "--plot", "p.png").status == 2
    assert load("m").run.epochs == 3


def test_a_failure_of_the_held_out_test_does_not_lose_the_model(cli, monkeypatch):
    run = Training.run

    def out_of_memory(self, trials, state, *rest):
        if self.job.data.rows < 120:
            raise MemoryError
        return run(self, trials, state, *rest)

    monkeypatch.setattr(Training, "run", out_of_memory)
    result = cli(*TRAIN, "--out", "m")
    assert result.status == 0 and "no held-out figures" in result.err
    assert (load("m").run.epochs, load("m").held_out) == (3, None)


@pytest.mark.parametrize("command", [TRAIN, SWEEP])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out notes.png", "not a torch_neuron model"),
        ("--plot notes.png", "not a PNG picture"),
        ("--out m.png --plot m.png", "both the model and the picture"),
        ("--out runs --log-dir runs/today", "both a file and the folder"),
    ],
)
def test_what_could_not_be_saved_is_refused_at_once(cli, monkeypatch, command, flags, message):
    Path("notes.png").write_text("my notes")
    monkeypatch.delattr(Training, "run")
    result = cli(*command, *flags.split())
    assert (result.status, result.out) == (2, "") and message in result.err
    assert [path.name for path in Path().iterdir()] == ["notes.png"]
