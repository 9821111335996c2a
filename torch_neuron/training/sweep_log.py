"""Logs a sweep's best trials for TensorBoard.

A sweep keeps no history, and only its end shows which trials are best. So those are trained again.
A lone `fit` would round otherwise, and some runs amplify rounding until they end elsewhere. Here
the sweep's own `Training` repeats them, which gives the same digits.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from torch_neuron.settings import GRID
from torch_neuron.tensors import Array
from torch_neuron.training import history
from torch_neuron.training.board import Board, is_logged
from torch_neuron.training.log_folders import name_with, new_folder
from torch_neuron.training.loop import Segment, Training
from torch_neuron.training.problem import Problem
from torch_neuron.training.state import State
from torch_neuron.training.trials import Row


def log_trials(
    folder: Path, problem: Problem, training: Training, blocks: list[Array], ranked: Sequence[Row]
) -> None:
    """Log the `ranked` trials, which were trained in these `blocks`."""
    job = training.job
    varied = [name for name in GRID if np.ptp(getattr(job, name)) > 0]
    digits = len(str(len(ranked)))
    boards, rows = {}, {}
    for rank, row in enumerate(ranked, 1):
        name = name_with(f"rank={rank:0{digits}}", {key: row[key] for key in ("trial", *varied)})
        boards[row["trial"]] = Board(new_folder(folder, name), problem, job)
        rows[row["trial"]] = row

    for block in _blocks_with(training, blocks, list(boards)):
        start = State.new(job.initial[block], training.settings)
        for segment in training.run(block, start):
            for place in np.flatnonzero(np.isin(segment.trials, list(boards))).tolist():
                trial = segment.trials[place]
                _add_epochs(boards[trial], training, segment, place, rows[trial]["epochs"])

    backend = training.engines.at(0).name
    for trial, row in rows.items():
        hparams = {name: row[name] for name in ("trial", *GRID, "stop")}
        with boards[trial] as board:
            board.add_results(row, hparams | {"backend": backend})


def _blocks_with(training: Training, blocks: list[Array], wanted: list[int]) -> list[Array]:
    """The blocks to train, so that the `wanted` trials get the digits that they had in `blocks`."""
    if training.engines.at(0).name == "torch":
        # The rounding of a batched product depends on its shape, so a trial needs its neighbours.
        return [block for block in blocks if np.isin(block, wanted).any()]
    trials = np.concatenate(blocks)
    trials = trials[np.isin(trials, wanted)]
    size = len(blocks[0])
    return [trials[start : start + size] for start in range(0, len(trials), size)]


def _add_epochs(board: Board, training: Training, segment: Segment, place: int, last: int) -> None:
    """Score the trial at `place` in the segment after each epoch that is logged, up to `last`."""
    if segment.path is None:
        return
    epochs = segment.path.epoch[:, place]
    chosen = (is_logged(epochs, last) & (epochs < last)) | (epochs == last)
    if not chosen.any():
        return
    # As in `fit`, an average is scored as it stands, and the best epoch hides no later one.
    params = segment.path.take((chosen, place))._replace(best=None).kept

    job, engine = training.job, training.engines.at(0)
    columns = {"epoch": epochs[chosen]}
    with np.errstate(all="ignore"):
        columns |= history.named_metrics(engine.measure(params[:, None], job.data)[:, 0], job.data)
        if training.validation is not None:
            metrics = engine.measure(params[:, None], training.validation)[:, 0]
            columns |= history.validation_columns(metrics, training.validation)
    columns |= history.weight_columns(job.layers, params)
    board.add(history.as_records(columns), params)
