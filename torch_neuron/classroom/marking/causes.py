"""Names the likely cause of a slip, by redoing its step with one common error at a time.

All the slips of a sheet are redone side by side, like the trials of a sweep.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_neuron.classroom.columns import EXTRA
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.errors import CAUSES, UPDATE, Error, RightStep, common_errors
from torch_neuron.classroom.marking.follow import Marked
from torch_neuron.classroom.marking.sheet import Key
from torch_neuron.classroom.steps import Stages, field_of, work_step
from torch_neuron.engines.reference import Batch
from torch_neuron.tensors import Array

Causes = dict[tuple[int, Key], str]  # By the step and the cell.


class Trial(NamedTuple):
    """A stage of a step that holds one or more slips."""

    marked: Marked
    stage: str
    last_dw: Array


class WrongCells(NamedTuple):
    """Every field has an entry for each wrong cell."""

    stages: Array
    trials: Array
    positions: Array
    written: Array
    units: Array
    low: Array
    high: Array
    follows: Array
    slack: Array


@torch.inference_mode()
@np.errstate(all="ignore")
def find_causes(exercise: Exercise, path: list[Marked]) -> Causes:
    by_rows: dict[int, list[Trial]] = {}  # Only batches of one size can stand side by side.
    last_dw = np.zeros(exercise.job.size)
    for marked in path:
        for stage, wrong in marked.wrong.items():
            if stage != "before" and wrong.any():
                rows = len(exercise.rows_of(marked.step))
                by_rows.setdefault(rows, []).append(Trial(marked, stage, last_dw))
        last_dw = marked.used.get("whole dw", last_dw)
    found: Causes = {}
    for trials in by_rows.values():
        found |= Search(exercise, trials).causes()
    return found


def _wrong_cells(trials: list[Trial]) -> tuple[list[tuple[int, Key]], WrongCells]:
    keys, entries = [], []
    for number, (marked, stage, _) in enumerate(trials):
        cells = marked.cells[stage]
        for i in marked.wrong[stage].nonzero()[0]:
            keys.append((marked.step, cells.keys[i]))
            numbers = [part[i, 0] for part in (cells.values, cells.units, cells.low, cells.high)]
            place = stage, number, cells.positions[i]
            entries.append((*place, *numbers, marked.follows[stage][i], marked.slack))
    return keys, WrongCells(*map(np.array, zip(*entries, strict=True)))


def _own_values(trials: list[Trial]) -> dict[str, tuple[Array, Array, Array]]:
    """What the student used in the other stages of each step: the trials, positions and values."""
    parts: dict[str, list[tuple[list[int], Array, Array]]] = {}
    for number, (marked, own_stage, _) in enumerate(trials):
        for stage, cells in marked.cells.items():
            if stage != own_stage:
                part = [number] * len(cells.keys), cells.positions, marked.used[stage]
                parts.setdefault(stage, []).append(part)
    joined = {}
    for stage, own_parts in parts.items():
        numbers, positions, values = map(np.concatenate, zip(*own_parts, strict=True))
        joined[stage] = numbers, positions, values
    return joined


class Search:
    def __init__(self, exercise: Exercise, trials: list[Trial]) -> None:
        self.learns = exercise.learns
        steps = [trial.marked for trial in trials]
        batches = [exercise.batch_of(marked.step) for marked in steps]
        parts: list[Any] = list(zip(*batches, strict=True))
        self.batch = Batch._make(None if part[0] is None else torch.stack(part) for part in parts)
        factors = np.array([[exercise.lr_factor(marked.step)] for marked in steps])
        self.setup = exercise.setup._replace(
            lr=exercise.setup.lr * torch.tensor(factors, device="cpu")
        )
        self.before = torch.tensor(np.array([marked.before for marked in steps]), device="cpu")
        self.previous = torch.tensor(np.array([marked.previous for marked in steps]), device="cpu")
        self.last_dw = torch.tensor(np.array([trial.last_dw for trial in trials]), device="cpu")
        self.extra = {field_of(stage) for marked in steps for stage in marked.cells} & set(EXTRA)
        self.own_values = _own_values(trials)
        self.keys, self.wrong = _wrong_cells(trials)

    def causes(self) -> Causes:
        wrong = self.wrong
        fields = np.array([field_of(stage) for stage in wrong.stages])
        stages = self._work(Error(""))
        right = self._at_slips(stages)
        gap = np.abs(wrong.follows - wrong.written)
        is_close = (gap < 1.5 * wrong.units) & (np.abs(wrong.written) >= 20 * wrong.units)
        found = {self.keys[i]: CAUSES["rounding"] for i in np.flatnonzero(is_close)}
        leeway = np.minimum(3 * wrong.units, gap / 25)  # For the rounding of unwritten values.

        # An update may be so small that an error in it moves a weight by only its last digit.
        unexplained = ~is_close | np.isin(fields, UPDATE)
        start = RightStep(self.setup, self.batch.x, self.before, self.last_dw, stages.get("after"))
        for error in common_errors(start):
            tried = unexplained & np.isin(fields, error.fields or fields)
            if not tried.any():
                continue
            if error.instead or error.times != 1:
                value = error.times * self._at_slips(stages, error.instead)
            else:
                value = self._at_slips(self._work(error))
            is_near = (wrong.low <= value) & (value <= wrong.high)
            is_near |= np.abs(value - wrong.written) <= leeway
            # Any small value is cut off to 0, so a written 0 proves nothing unless it is exact.
            is_telling = (wrong.written != 0) | (np.abs(value) <= wrong.slack)
            explained = tried & is_near & is_telling & (np.abs(value - right) > wrong.slack)
            found |= {self.keys[i]: CAUSES[error.cause] for i in np.flatnonzero(explained)}
            unexplained &= ~explained
        return found

    def _work(self, error: Error) -> Stages:
        """The steps with this error. The student's own values stand, and blanks are worked anew."""

        def pen(stage: str, value: Tensor) -> Tensor:
            if stage in self.own_values:
                trials, positions, used = self.own_values[stage]
                values = value.numpy().reshape(len(value), -1).copy()
                values[trials, positions] = used
                value = torch.from_numpy(values.reshape(value.shape))
            return value * error.scaled[1] if stage == error.scaled[0] else value

        setup = error.setup or self.setup
        batch = self.batch if error.x is None else self.batch._replace(x=error.x)
        before = self.before if error.before is None else error.before
        previous = self.previous if error.previous is None else error.previous
        start = before, previous if self.learns else None
        return work_step(setup, batch, *start, pen, self.extra, error.backward_params)

    def _at_slips(self, stages: Stages, instead: str = "") -> Array:
        """The value that `stages` have at each slip, or in the field `instead` at its place."""
        result = np.empty(len(self.keys))
        for stage in set(self.wrong.stages):
            here = self.wrong.stages == stage
            source = stages.get(stage.replace(field_of(stage), instead), stages[stage])
            if source.shape != stages[stage].shape:
                source = stages[stage]
            values = source.numpy().reshape(len(source), -1)
            result[here] = values[self.wrong.trials[here], self.wrong.positions[here]]
        return result
