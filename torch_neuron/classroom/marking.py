"""Follows a hand calculation through the reference engine, to find which values do not follow.

A sheet does not say how it was worked: whether each value was used as written or kept unrounded
in a calculator, how the blank cells were rounded, or whether a slip was carried on. So many
imagined students redo it side by side, each with one habit and with coins for the open choices,
and the sheet is marked by the one who finds the fewest slips. Each follows one exact path, so no
tolerance builds up from step to step.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_neuron.classroom.answers import Sheet
from torch_neuron.classroom.course import Course
from torch_neuron.classroom.digits import MOST_PLACES, noise, on_paper
from torch_neuron.classroom.steps import WORKED, fields_of, least_peak, with_one
from torch_neuron.engines import reference
from torch_neuron.engines.reference import Lesson, Weights
from torch_neuron.engines.stepwise import Batch
from torch_neuron.tensors import tie_tolerance
from torch_neuron.training.plan import Problem

WEIGHTS, LAST = slice(None, -1), slice(-1, None)
# The order in which `reference.update` writes its values; a test holds the two together.
STAGES = [(f, LAST) for f in WORKED[:4]] + [(f, p) for f in WORKED[4:] for p in (WEIGHTS, LAST)]
LONG_GAP = 500  # steps; past so many blank ones, the sheet resumes from the right solution
MOST_HELD = 4000  # students of one habit × weights
ERRATIC = 16  # times as many students follow a habit that tosses a coin at every cell

Pen = Callable[[str, slice, Tensor], Tensor]
Fields = dict[str, Tensor]


def rework(lesson: Lesson, row: Batch, before: Tensor, previous: Tensor, pen: Pen) -> Fields:
    """One update in which each value, as (..., out, k), passes through `pen` before it is used."""
    stages = iter(STAGES)

    def write(value: Tensor) -> Tensor:
        field, part = next(stages)
        if part is WEIGHTS:
            return pen(field, part, value)
        return pen(field, part, value.mT.expand_as(before[..., LAST])).mT

    now, change = (Weights(v[..., WEIGHTS], v[..., LAST].mT) for v in (before, previous))
    return fields_of(reference.update(lesson, row[0], row[1], now, change, row[2], write))


def fits(follows: Tensor, written: Tensor, unit: Tensor, slack: Tensor | float) -> Tensor:
    """Whether `written` is `follows` rounded or cut off at the digit worth `unit`."""
    rounded = (follows - written).abs() <= unit / 2 + slack
    beyond = follows.abs() - written.abs()
    return rounded | ((follows * written >= 0) & (beyond >= 0) & (beyond < unit - slack))


class Habit(NamedTuple):
    trust: float  # how often a value is used as written or rounded, not as a calculator holds it
    places: int = -1  # of the values that are not written down; −1 for unrounded
    carry: float = 0.5  # 0 cuts them off
    subtracts: bool = False  # takes the previous change from the last two weights


def habits_for(sheet: Sheet, places: int | None) -> list[Habit]:
    """The plainest first: of two that find as many slips, the earlier marks the sheet."""
    rows = [
        max((w.places for c, w in row.items() if c.worked), default=0) for row in sheet.values()
    ]
    # Unwritten values keep no fewer places than the written ones, give or take one.
    fewest = max(1, max(rows) - 1, min(rows))
    kept = {*range(fewest, min(max(rows) + 4, MOST_PLACES) + 1)}
    kept |= set() if places is None else {places}
    paper = [Habit(1, n, carry) for carry in (0.5, 0) for n in sorted(kept)]
    erratic = [Habit(0.5), *(Habit(0.5, max(*rows, 1), carry) for carry in (0.5, 0))]
    return [Habit(1), Habit(0), *paper, Habit(1, subtracts=True), *erratic]


class Marked(NamedTuple):
    """One step as each student worked it. Tensors begin with the axis of students."""

    step: int
    before: Tensor
    previous: Tensor
    written: Fields  # NaN where blank; like `unit`, the same for all
    unit: Fields
    slack: Fields
    follows: Fields  # from the values before
    used: Fields
    slips: Fields
    parents: Tensor  # who stands in each place at the next step
    counts: Tensor  # of slips so far, by habit


class Marker:
    def __init__(self, problem: Problem, course: Course, sheet: Sheet, places: int | None) -> None:
        """`course` is that of the problem in decimals."""
        self.problem, self.sheet, self.places = problem, sheet, places
        self.course, self.habits = course, habits_for(sheet, places)
        self.slack = 10 * tie_tolerance(problem.neuron.weight.dtype)
        self.copies = {"z": not problem.neuron.threshold, "change": not problem.settings.momentum}

    def follow(self, each: int) -> Iterator[Marked]:
        """The steps as `each` students of a habit work them. The coins fall alike on every pass."""
        sizes = torch.tensor([each * (ERRATIC if 0 < h.trust < 1 else 1) for h in self.habits])
        self.groups = np.split(np.arange(int(sizes.sum())), sizes.cumsum(0)[:-1].tolist())
        traits = torch.tensor(self.habits, dtype=torch.float64).repeat_interleave(sizes, 0)
        self.trust, self.kept, self.carry, self.subtracts = traits.T[..., None, None]
        self.coins = np.random.default_rng(0)
        # The first of a habit wins its ties, so that is the one to go on from every slip.
        self.leads = torch.zeros(len(self.trust), 1, 1, dtype=torch.bool)
        self.leads[[int(habit[0]) for habit in self.groups]] = True
        self.peak = least_peak(self.course).expand(len(self.trust), -1, -1)
        self.dropped = torch.zeros(self.peak.shape, dtype=torch.bool)  # slips not gone on from
        counts, position = torch.zeros(len(self.habits)), self.course.start
        done, (before, previous) = 0, self._everyone(*position[1:])
        right: Course | None = None
        for number in self.sheet:
            if number - done > LONG_GAP:
                right = right or Course(self.problem, self._paper(counts))
                position = right.seek(position if position.done else right.start, number - 1)
                done, (before, previous) = position.done, self._everyone(*position[1:])
            for step in range(done + 1, number + 1):
                marked, change = self._mark(step, before, previous, counts)
                yield marked
                parents, counts = marked.parents, marked.counts
                state = marked.used["after"], change, self.peak
                before, previous, self.peak = (part.index_select(0, parents) for part in state)
                self.dropped = self.dropped[parents]
            done = number

    def _everyone(self, *arrays: np.ndarray) -> list[Tensor]:
        return [
            torch.tensor(a, dtype=torch.float64).expand(len(self.trust), -1, -1) for a in arrays
        ]

    def _paper(self, counts: Tensor) -> int | None:
        """The places that the sheet so far was rounded to, unless it was left unrounded."""
        best = [h for h, n in zip(self.habits, counts, strict=True) if n == counts.min()]
        if self.places is not None or Habit(0) in best:
            return self.places
        return next((habit.places for habit in best if habit.places >= 0), None)

    def _toss(self, *shape: int) -> Tensor:
        return torch.from_numpy(self.coins.random(shape))

    def _cells(self, step: int, like: Fields) -> tuple[Fields, Fields]:
        cells: dict[str, np.ndarray] = {}
        for column, (value, places, _) in self.sheet.get(step, {}).items():
            if column.worked:
                if column.field not in cells:
                    cells[column.field] = np.full((2, *like[column.field].shape[1:]), np.nan)
                o, i = (*column.at, 0)[:2]
                cells[column.field][:, o, i] = value, 10.0**-places
        written, unit = ({k: torch.from_numpy(v[i]) for k, v in cells.items()} for i in (0, 1))
        return written, unit

    def _mark(
        self, step: int, before: Tensor, previous: Tensor, counts: Tensor
    ) -> tuple[Marked, Tensor]:
        """The marked step, and the change that each student takes it to have made."""
        lesson, row, students = self.course.lesson, self.course.row(step - 1), len(before)
        follows = rework(lesson, row, before, previous, lambda field, part, value: value.clone())
        self.peak = torch.maximum(self.peak, before.abs())
        x, supervised = with_one(row[0]), row[1] is not None
        sizes = noise(lesson, x, follows["output"], follows["dw"], self.peak, supervised)
        written, unit = self._cells(step, follows)
        slack = {field: self.slack * sizes[field] for field in written}
        slips = {field: torch.zeros(follows[field].shape, dtype=torch.bool) for field in written}
        carries = {field: (self._toss(students, 1, 1) < 0.5) | self.leads for field in written}
        resting, own_values = {"dw": 0 * before, "change": 0 * before, "after": before}, Fields()

        def misfits(field: str, part: slice, value: Tensor) -> Tensor:
            cells, *rest = (v[field][..., part] for v in (written, unit, slack))
            return ~cells.isnan() & ~fits(value, cells, *rest)

        def pen(field: str, part: slice, value: Tensor) -> Tensor:
            if self.copies.get(field):
                return value
            if field in resting and field in written and misfits(field, part, value).any():
                # Where the goal is met, the update may be left unmade.
                still = resting[field][..., part]
                stays = misfits(field, part, value).any((1, 2))
                stays &= ~misfits(field, part, still).any((1, 2))
                if stays.any():
                    stays &= self._may_stop(step, before, own_values)
                    value = torch.where(stays[:, None, None], still, value)
            trusts = self._toss(*value.shape) < self.trust
            rounded = on_paper(value, self.kept, self.carry)
            own = torch.where(trusts & (self.kept >= 0), rounded, value)
            if field not in written:
                return own
            cells, filled = written[field][..., part], ~written[field][..., part].isnan()
            wrong = misfits(field, part, value)
            follows[field][..., part], slips[field][..., part] = value, wrong
            takes = torch.where(wrong, carries[field], trusts)
            own_values[field] = torch.where(filled & takes, cells, own)
            return own_values[field]

        used = rework(lesson, row, before, previous, pen)
        # A slip in a new weight may have been made in a change that was not written down.
        subtracts, never = self.subtracts > 0, torch.zeros_like(self.dropped)
        if "after" in slips:
            coin = self._toss(students, 1, 1) < 0.5
            coin = torch.where(self.leads, "change" not in written, coin)
            subtracts = subtracts | (slips["after"] & coin)
        # Nobody subtracts a weight that they never had: that could explain a real slip away.
        change = torch.where(subtracts & ~self.dropped, used["after"] - before, used["change"])
        self.dropped = slips["after"] & ~carries["after"] if "after" in slips else never

        found = sum((wrong.sum((1, 2)) for wrong in slips.values()), torch.zeros(students))
        parents, fewest = self._survivors(found)
        work = written, unit, slack, follows, used, slips
        return Marked(step, before, previous, *work, parents, counts + fewest), change

    def _may_stop(self, step: int, before: Tensor, own: Fields) -> Tensor:
        """Which students meet the goal here, by their weights or by a lone row's own values."""
        course, settings, rows = self.course, self.problem.settings, self.problem.data.rows
        if settings.goal is None or (step - 1) % rows:
            return torch.zeros(len(before), dtype=torch.bool)
        met = torch.from_numpy(course.meets_goal(before.numpy()))
        target, tested = course.row(0)[1], {"delta": own.get("delta")}
        if target is not None and "output" in own:
            tested["error"] = target.mT - own["output"]
        if rows == 1 and (values := tested.get(settings.goal_on)) is not None:
            met |= values.abs().amax((1, 2)).round(decimals=14) < settings.goal
        return met

    def _survivors(self, found: Tensor) -> tuple[Tensor, Tensor]:
        """Within each habit, those who found the fewest slips take the places of the others."""
        parents, fewest = [], []
        for habit in self.groups:
            slips = found.numpy()[habit]
            fewest.append(slips.min())
            parents.append(np.resize(habit[slips == fewest[-1]], len(habit)))
        return torch.from_numpy(np.concatenate(parents)), torch.tensor(fewest)

    def best(self) -> Iterator[tuple[Marked, int]]:
        """Each step and the best student's place in it; nothing if there is plainly no slip."""
        if all(marked.counts.min() == 0 for marked in self.follow(1)):
            return
        each, ancestry = min(64, max(2, MOST_HELD // self.course.start.weights.size)), []
        for marked in self.follow(each):
            ancestry.append(marked.parents.to(torch.int16))
        places = [int(self.groups[marked.counts.argmin()][0])]
        for parents in reversed(ancestry):
            places.append(int(parents[places[-1]]))
        yield from zip(self.follow(each), reversed(places[1:]), strict=True)
