"""Follows a hand calculation through the reference algorithm, to find which values do not follow.

A sheet does not say how it was worked: whether each value was used as written or kept unrounded
in a calculator, how the blank cells were rounded, or whether a slip was carried on. So many
imagined students redo it side by side, each with one habit and with coins for the open choices,
and the sheet is marked by the one who finds the fewest slips. Each follows one exact path, so no
tolerance builds up from step to step.

The arrays here are (values, students), because NumPy is quickest along a long last axis.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_neuron.classroom.columns import EXTRA, prefix_of
from torch_neuron.classroom.digits import noise_share, on_paper
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.habits import ROUND, Habit, bounds, habits_for, places_to_show
from torch_neuron.classroom.marking.sheet import Answers, Key
from torch_neuron.classroom.marking.students import Students
from torch_neuron.classroom.steps import field_of, work_step
from torch_neuron.classroom.training import Checkpoint, advance, meets_goal
from torch_neuron.layers import matrices
from torch_neuron.tensors import Array
from torch_neuron.training.loop import Training

LONG_GAP = 500  # Past so many blank steps, the sheet resumes from the right solution.
UPDATE = ("dw", "change", "after")


class Cells(NamedTuple):
    """What is written in one stage of one step."""

    keys: list[Key]
    positions: Array  # (cells,): where each stands among the stage's values.
    values: Array  # (cells, 1), like the rest.
    units: Array  # The worth of the last digit.
    low: Array  # The values that it may be a rounding of lie between these two.
    high: Array

    def fit(self, values: Array) -> Array:
        return np.asarray((self.low <= values) & (values <= self.high))


class Marked(NamedTuple):
    """One step, as every student worked it or, without the last axis, as one did."""

    step: int
    slack: float  # What binary rounding may add to a value.
    before: Array
    previous: Array
    cells: dict[str, Cells]  # By stage, like the next three.
    follows: dict[str, Array]  # What each cell should hold, given the values before it.
    wrong: dict[str, Array]
    used: dict[str, Array]  # What the later stages took from each cell. "whole dw" has every dw.

    def of_student(self, student: int) -> "Marked":
        def own(arrays: dict[str, Array]) -> dict[str, Array]:
            return {stage: array[:, student] for stage, array in arrays.items()}

        start = self.before[:, student], self.previous[:, student]
        work = own(self.follows), own(self.wrong), own(self.used)
        return Marked(self.step, self.slack, *start, self.cells, *work)


class Follower:
    def __init__(self, exercise: Exercise, answers: Answers, update: float, each: int) -> None:
        """`each` students follow every habit. `update` is the size of the first update."""
        self.exercise = exercise
        self.answers = answers
        self.students = Students(habits_for(answers, exercise.places, update), each)
        self.coarsest = places_to_show(update, ROUND)
        if exercise.places is not None:
            self.coarsest = min(self.coarsest, exercise.places)
        self.extra = {column.field for row in answers.values() for column, _ in row} & set(EXTRA)
        if exercise.job.rule.uses_slope:
            self.extra.add("slope")

        # These stages only repeat the one before, so nothing new is rounded in them.
        self.repeats = {"before"} if exercise.settings.momentum else {"before", "change"}
        self.layer_of_net = {}
        for number, layer in enumerate(exercise.layers):
            self.layer_of_net[prefix_of(exercise.layers, number) + "net"] = number
            if not layer.threshold:
                self.repeats.add(prefix_of(exercise.layers, number) + "z")

    @cached_property
    def training(self) -> Training:
        return self.exercise.training(None)

    @torch.inference_mode()
    @np.errstate(all="ignore")
    def follow(self) -> list[Marked]:
        """The steps as the student with the fewest slips worked them."""
        checkpoint = Checkpoint.at_start(self.exercise)
        self._start_from(checkpoint)
        marked, ancestry, done = [], [], 0
        right: Training | None = None
        for number in self.answers:
            if not self.exercise.learns:
                done = number - 1
            elif number - done > LONG_GAP:
                right = right or self.exercise.training(self._places_so_far())
                checkpoint = advance(right, checkpoint, number - 1)
                done = checkpoint.done
                self._start_from(checkpoint)
            for step in range(done + 1, number + 1):
                marked.append(self._mark(step))
                ancestry.append(self._go_on())
            done = number

        student, path = self.students.best, []
        for step_of_all, parents in zip(reversed(marked), reversed(ancestry), strict=True):
            student = int(parents[student])
            path.append(step_of_all.of_student(student))
        return path[::-1]

    def _start_from(self, checkpoint: Checkpoint) -> None:
        self.params = np.repeat(checkpoint.params[:, None], self.students.count, 1)
        self.previous = np.repeat(checkpoint.change[:, None], self.students.count, 1)
        self.dropped = np.zeros(self.params.shape, bool)  # The slips that were not gone on from.
        self.peak = 0.0  # The largest weight so far.

    def _places_so_far(self) -> int | None:
        """The places that the sheet so far was rounded to, unless it was left unrounded."""
        best = self.students.best_habits
        if self.exercise.places is not None or Habit(0) in best:
            return self.exercise.places
        return next((habit.places for habit in best if habit.places >= 0), None)

    def _cells(self, step: int, slack: float) -> dict[str, Cells]:
        keys: dict[str, list[Key]] = {}
        for key in self.answers.get(step, {}):
            if key[0].is_worked or key[0].field == "before":
                keys.setdefault(key[0].stage, []).append(key)
        cells = {}
        for stage, own_keys in keys.items():
            width = self.exercise.layers[own_keys[0][0].layer].outputs
            if stage == "total_loss":
                width = 1
            positions = np.array([row * width + column.index_ for column, row in own_keys])
            numbers = []
            for key in own_keys:
                value, places = self.answers[step][key][:2]
                numbers.append((value, 10.0**-places, *bounds(value, 10.0**-places, slack)))
            cells[stage] = Cells(own_keys, positions, *np.array(numbers).T[..., None])
        return cells

    def _mark(self, step: int) -> Marked:
        """Let every student work one step."""
        exercise = self.exercise
        self.batch = exercise.batch_of(step)
        self.peak = max(self.peak, float(np.abs(self.params[:, 0]).max()))
        largest_sum = float(np.abs(self.batch.x.numpy()).sum(-1).max())
        size = (self.peak + exercise.settings.lr) * (1 + largest_sum)
        slack = 10 * noise_share(exercise.given_dtype) * size
        cells = self._cells(step, slack)
        self.now = Marked(step, slack, self.params, self.previous, cells, {}, {}, {})
        self.own: dict[str, Array] = {}  # Every value of the step, as each student has it.
        self.carries: dict[str, Array] = {}  # Who goes on from a slip, by stage.

        params = torch.from_numpy(self.params.T)
        previous = torch.from_numpy(self.previous.T) if exercise.learns else None
        setup = exercise.setup_of(step)
        stages = work_step(setup, self.batch, params, previous, self._pen, self.extra)
        if exercise.learns:
            self.own["after"] = stages["after"].numpy().T
            self.now.used["whole dw"] = self.own["dw"]
        return self.now

    def _pen(self, stage: str, tensor: Tensor) -> Tensor:
        """Check what is written in a stage. Return the values that each student goes on with."""
        students, cells = self.students, self.now.cells.get(stage)
        value = tensor.numpy().reshape(students.count, -1).T
        if cells is None and stage in self.repeats:
            self.own[stage] = value
            return tensor
        value = value.copy()
        if stage in self.layer_of_net:
            self._round_products(value, self.layer_of_net[stage])
        if cells is not None and stage in UPDATE and self.exercise.settings.goal is not None:
            value = self._unless_stopped(stage, value, cells)
        if cells is not None:
            follows = self.now.follows[stage] = value[cells.positions]
            wrong = self.now.wrong[stage] = ~cells.fit(follows)
            if stage == "after":
                students.share_fitting(follows, wrong)
                value[cells.positions] = follows

        trusts = students.trusts(len(value))
        if stage != "before":
            rounds = students.rounds_parts if field_of(stage) in EXTRA else students.rounds
            value = np.where(trusts & rounds, students.rounded(value), value)
        if cells is not None:
            takes = trusts[cells.positions]
            if stage in ("before", "after") and "dw" not in self.now.cells:
                # Nobody careful goes on from a weight so coarse that it would lose the update.
                takes &= cells.units < 1.5 * 10.0**-self.coarsest
            self.carries[stage] = students.toss()
            takes = np.where(wrong, self.carries[stage], takes)
            self.now.used[stage] = np.where(takes, cells.values, value[cells.positions])
            value[cells.positions] = self.now.used[stage]
        self.own[stage] = value
        return torch.from_numpy(value.T.reshape(tensor.shape))

    def _round_products(self, net: Array, number: int) -> None:
        """Work `net` out again for those who round each product w·x before they add."""
        students, layers = self.students, self.exercise.layers
        who = np.flatnonzero(students.rounds_parts)
        if not len(who):
            return
        w = matrices(layers, self.own["before"][:, who].T)[number][:, None]
        x = self.batch.x.numpy()[None]
        if number:
            outputs = self.own[prefix_of(layers, number - 1) + "output"]
            x = outputs[:, who].T.reshape(len(who), -1, layers[number].inputs)
        rounding = students.places[who, None, None, None], students.carry[who, None, None, None]
        products = on_paper(w[..., :-1] * x[:, :, None], *rounding)
        net[:, who] = (products.sum(-1) + w[..., -1]).reshape(len(who), -1).T

    def _unless_stopped(self, stage: str, value: Array, cells: Cells) -> Array:
        """Where the goal is met, the update may be left unmade."""
        unmade = self.own["before"] if stage == "after" else np.zeros_like(value)
        stays: Any = cells.fit(unmade[cells.positions]).all(0)
        if stays.any():
            stays &= ~cells.fit(value[cells.positions]).all(0)
        if not stays.any() or (self.now.step - 1) % self.exercise.job.batches:
            return value

        settings, met = self.exercise.settings, np.zeros(len(stays), bool)
        met[stays] = meets_goal(self.training, self.own["before"].T[stays])
        # If an epoch is one step, the student tests the goal on that step's own values.
        tested = {"delta": self.own["delta"]}
        if self.batch.t is not None:
            tested["error"] = self.batch.t.numpy().reshape(-1, 1) - self.own["output"]
        if self.exercise.job.batches == 1 and settings.goal_on in tested:
            met |= np.abs(tested[settings.goal_on]).max(0).round(14) < settings.goal
        return np.where(stays & met, unmade, value)

    def _go_on(self) -> Array:
        """Prepare the next step, and return the student whom each one then goes on from."""
        slips = np.zeros(self.students.count, int)
        for wrong in self.now.wrong.values():
            slips += wrong.sum(0)
        parents = self.students.select(slips)
        if self.exercise.learns:
            self.params = self.own["after"][:, parents]
        if self.exercise.learns and self.exercise.settings.momentum:
            self.previous = self._change_made()[:, parents]
            self.dropped = self.dropped[:, parents]
        return parents

    def _change_made(self) -> Array:
        """The change that each student takes the step to have made, for the next one's momentum."""
        students, cells = self.students, self.now.cells
        slipped = np.zeros(self.params.shape, bool)
        subtracts = students.subtracts
        if "after" in cells:
            # A slip in a new weight may have been made in a change that was not written down.
            slipped[cells["after"].positions] = self.now.wrong["after"]
            was_in_change = ~students.toss() if "change" in cells else students.toss()
            subtracts = subtracts | (slipped & was_in_change)
        # Nobody subtracts a weight that they never had: that could explain a real slip away.
        difference = self.own["after"] - self.own["before"]
        change = np.where(subtracts & ~self.dropped, difference, self.own["change"])
        self.dropped = slipped & ~self.carries.get("after", students.is_first)
        return change
