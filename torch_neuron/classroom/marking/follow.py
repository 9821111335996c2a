"""Follows a hand calculation through the reference algorithm, to find which values do not follow.

A sheet does not say how it was worked: whether each value was used as written or kept unrounded
in a calculator, how the blank cells were rounded, or whether a slip was carried on. So many
imagined students redo it side by side, each with one habit and with coins for the open choices,
and the sheet is marked by the one who finds the fewest slips. Each follows one exact path, so no
tolerance builds up from step to step.

The arrays here are (values, students), because NumPy is quickest along a long last axis.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_neuron.classroom.columns import EXTRA, prefix_of
from torch_neuron.classroom.digits import noise_share, on_paper
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.habits import ROUND, Habit, fits, habits_for, places_to_show
from torch_neuron.classroom.marking.sheet import Answers, Key
from torch_neuron.classroom.steps import field_of, work_step
from torch_neuron.classroom.training import Checkpoint, advance, meets_goal
from torch_neuron.layers import matrices
from torch_neuron.tensors import Array
from torch_neuron.training.loop import Training

LONG_GAP = 500  # Past so many blank steps, the sheet resumes from the right solution.
ERRATIC = 16  # So many times more students follow a habit that tosses a coin at every cell.
UPDATE = ("dw", "change", "after")


class Cells(NamedTuple):
    """What is written in one stage of one step."""

    keys: list[Key]
    positions: Array  # (cells,): where each stands among the stage's values.
    values: Array  # (cells, 1), like the worth of each one's last digit.
    units: Array


class Marked(NamedTuple):
    """One step, as every student worked it or, without the last axis, as one did."""

    step: int
    before: Array
    previous: Array
    cells: dict[str, Cells]  # By stage, like the next three.
    follows: dict[str, Array]  # What each cell should hold, given the values before it.
    wrong: dict[str, Array]
    used: dict[str, Array]  # What the later stages took from each cell, and the whole of dw.
    slack: float

    def of_student(self, student: int) -> "Marked":
        def own(arrays: dict[str, Array]) -> dict[str, Array]:
            return {stage: array[:, student] for stage, array in arrays.items()}

        before, previous = self.before[:, student], self.previous[:, student]
        work = own(self.follows), own(self.wrong), own(self.used)
        return Marked(self.step, before, previous, self.cells, *work, self.slack)


class Follower:
    def __init__(self, exercise: Exercise, answers: Answers, update: float, each: int) -> None:
        """`each` students follow every habit. `update` is the size of the first update."""
        self.exercise = exercise
        self.answers = answers
        self.habits = habits_for(answers, exercise.places, update)
        self.coarsest = places_to_show(update, ROUND)
        if exercise.places is not None:
            self.coarsest = min(self.coarsest, exercise.places)
        fields = {column.field for row in answers.values() for column, _ in row}
        self.extra = fields & set(EXTRA) | ({"slope"} if exercise.job.rule.uses_slope else set())

        sizes = [each * ERRATIC if 0 < habit.trust < 1 else each for habit in self.habits]
        self.habit_of = np.repeat(np.arange(len(sizes)), sizes)
        self.firsts = np.cumsum([0, *sizes[:-1]])
        self.count = len(self.habit_of)
        traits = np.array(self.habits, float)[self.habit_of].T.copy()
        self.trust, self.places, self.carry = traits[:3]
        self.subtracts, self.rounds_parts = traits[3:] > 0
        self.rounds = self.places >= 0
        # The first of a habit wins its ties, so that is the one to go on from every slip.
        self.is_first = np.isin(np.arange(self.count), self.firsts)
        self.coins = np.random.default_rng(0)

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
        self.totals = np.zeros(len(self.habits), int)  # The slips so far, by habit.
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
                ancestry.append(self._next_generation(marked[-1]))
            done = number

        student, path = int(self.firsts[self.totals.argmin()]), []
        for step_of_all, parents in zip(reversed(marked), reversed(ancestry), strict=True):
            student = int(parents[student])
            path.append(step_of_all.of_student(student))
        return path[::-1]

    def _start_from(self, checkpoint: Checkpoint) -> None:
        self.params = np.repeat(checkpoint.params[:, None], self.count, 1)
        self.previous = np.repeat(checkpoint.change[:, None], self.count, 1)
        self.dropped = np.zeros(self.params.shape, bool)  # The slips that were not gone on from.
        self.peak = float(np.abs(checkpoint.params).max())

    def _places_so_far(self) -> int | None:
        """The places that the sheet so far was rounded to, unless it was left unrounded."""
        best = [self.habits[i] for i in np.flatnonzero(self.totals == self.totals.min())]
        if self.exercise.places is not None or Habit(0) in best:
            return self.exercise.places
        return next((habit.places for habit in best if habit.places >= 0), None)

    def _cells(self, step: int) -> dict[str, Cells]:
        by_stage: dict[str, list[tuple[Key, int, float, float]]] = {}
        for (column, row), answer in self.answers.get(step, {}).items():
            if column.is_worked or column.field == "before":
                units = (
                    1
                    if column.field == "total_loss"
                    else self.exercise.layers[column.layer].outputs
                )
                entry = (
                    (column, row),
                    row * units + column.index_,
                    answer.value,
                    10.0**-answer.places,
                )
                by_stage.setdefault(column.stage, []).append(entry)
        cells = {}
        for stage, entries in by_stage.items():
            keys, positions, values, worth = zip(*entries, strict=True)
            as_columns = np.array(values)[:, None], np.array(worth)[:, None]
            cells[stage] = Cells(list(keys), np.array(positions), *as_columns)
        return cells

    def _mark(self, step: int) -> Marked:
        """Let every student work one step."""
        exercise, self.batch = self.exercise, self.exercise.batch_of(step)
        self.peak = max(self.peak, float(np.abs(self.params[:, 0]).max()))
        size = (self.peak + exercise.settings.lr) * (1 + float(self.batch.x.abs().sum(-1).max()))
        slack = 10 * noise_share(exercise.given_dtype) * size
        self.now = Marked(step, self.params, self.previous, self._cells(step), {}, {}, {}, slack)
        self.own: dict[str, Array] = {}  # Every value of the step, as each student has it.
        self.carries: dict[str, Array] = {}  # Who goes on from a slip, by stage.

        previous = torch.from_numpy(self.previous.T) if exercise.learns else None
        params = torch.from_numpy(self.params.T)
        stages = work_step(
            exercise.setup_of(step), self.batch, params, previous, self._pen, self.extra
        )
        if exercise.learns:
            self.own["after"] = stages["after"].numpy().T
            self.now.used["last dw"] = self.own["dw"]
        return self.now

    def _pen(self, stage: str, tensor: Tensor) -> Tensor:
        """Check what is written in a stage. Return the values that each student goes on with."""
        value = np.ascontiguousarray(tensor.numpy().reshape(self.count, -1).T)
        cells = self.now.cells.get(stage)
        if cells is None and stage in self.repeats:
            self.own[stage] = value
            return tensor
        if stage in self.layer_of_net and self.rounds_parts.any():
            value = self._with_rounded_products(value, self.layer_of_net[stage])
        if cells is not None and stage in UPDATE and self.exercise.settings.goal is not None:
            value = self._unless_stopped(stage, value, cells)

        trusts = self.coins.random(value.shape) < self.trust
        rounds = self.rounds_parts if field_of(stage) in EXTRA else self.rounds
        own = np.where(trusts & rounds, on_paper(value, self.places, self.carry), value)
        if stage == "before":
            own = value.copy()
        if cells is not None:
            follows = value[cells.positions]
            wrong = ~fits(follows, cells.values, cells.units, self.now.slack)
            self.carries[stage] = (self.coins.random(self.count) < 0.5) | self.is_first
            takes = trusts[cells.positions]
            if stage in ("before", "after") and "dw" not in self.now.cells:
                # Nobody careful goes on from a weight so coarse that it would lose the update.
                takes &= cells.units < 1.5 * 10.0**-self.coarsest
            takes = np.where(wrong, self.carries[stage], takes)
            own[cells.positions] = used = np.where(takes, cells.values, own[cells.positions])
            self.now.follows[stage], self.now.wrong[stage], self.now.used[stage] = (
                follows,
                wrong,
                used,
            )
        self.own[stage] = own
        return torch.from_numpy(own.T.reshape(tensor.shape))

    def _with_rounded_products(self, net: Array, number: int) -> Array:
        """`net`, with each product w·x rounded first by those who have that habit."""
        layers, who = self.exercise.layers, np.flatnonzero(self.rounds_parts)
        w = matrices(layers, self.own["before"][:, who].T)[number][:, None]
        x = self.batch.x.numpy()[None]
        if number:
            outputs = self.own[prefix_of(layers, number - 1) + "output"]
            x = outputs[:, who].T.reshape(len(who), -1, layers[number].inputs)
        rounding = self.places[who, None, None, None], self.carry[who, None, None, None]
        products = on_paper(w[..., :-1] * x[:, :, None], *rounding)
        net = net.copy()
        net[:, who] = (products.sum(-1) + w[..., -1]).reshape(len(who), -1).T
        return net

    def _unless_stopped(self, stage: str, value: Array, cells: Cells) -> Array:
        """Where the goal is met, the update may be left unmade."""
        unmade = self.own["before"] if stage == "after" else np.zeros_like(value)
        terms = cells.values, cells.units, self.now.slack
        stays = fits(unmade[cells.positions], *terms).all(0)
        if stays.any():
            stays &= ~fits(value[cells.positions], *terms).all(0)
        if not stays.any() or (self.now.step - 1) % self.exercise.job.batches:
            return value

        settings, met = self.exercise.settings, np.zeros(self.count, bool)
        met[stays] = meets_goal(self.training, self.own["before"].T[stays])
        # If an epoch is one step, the student tests the goal on that step's own values.
        tested = {"delta": self.own["delta"]}
        if self.batch.t is not None:
            tested["error"] = self.batch.t.numpy().reshape(-1, 1) - self.own["output"]
        if self.exercise.job.batches == 1 and settings.goal_on in tested:
            met |= np.abs(tested[settings.goal_on]).max(0).round(14) < settings.goal
        return np.where(stays & met, unmade, value)

    def _next_generation(self, marked: Marked) -> Array:
        """Within each habit, those who found the fewest slips take the places of the others."""
        slips = np.zeros(self.count, int)
        for wrong in marked.wrong.values():
            slips += wrong.sum(0)
        fewest = np.minimum.reduceat(slips, self.firsts)
        self.totals += fewest
        is_best = slips == fewest[self.habit_of]
        best_counts = np.add.reduceat(is_best, self.firsts)
        ranks = (np.arange(self.count) - self.firsts[self.habit_of]) % best_counts[self.habit_of]
        starts = np.cumsum(best_counts) - best_counts
        parents = np.flatnonzero(is_best)[starts[self.habit_of] + ranks]
        if self.exercise.learns:
            self.previous = self._change_made(marked)[:, parents]
            self.params, self.dropped = self.own["after"][:, parents], self.dropped[:, parents]
        return np.asarray(parents)

    def _change_made(self, marked: Marked) -> Array:
        """The change that each student takes the step to have made, for the next one's momentum."""
        if not self.exercise.settings.momentum:
            return self.own["change"]
        slipped = np.zeros(self.params.shape, bool)
        subtracts = self.subtracts
        if "after" in marked.cells:
            # A slip in a new weight may have been made in a change that was not written down.
            slipped[marked.cells["after"].positions] = marked.wrong["after"]
            coin = self.coins.random(self.count) < 0.5
            subtracts = subtracts | (
                slipped & np.where(self.is_first, "change" not in marked.cells, coin)
            )
        # Nobody subtracts a weight that they never had: that could explain a real slip away.
        difference = self.own["after"] - self.own["before"]
        change = np.where(subtracts & ~self.dropped, difference, self.own["change"])
        self.dropped = slipped & ~self.carries.get("after", self.is_first)
        return change
