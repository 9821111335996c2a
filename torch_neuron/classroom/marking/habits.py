"""The ways of rounding that a careful student may have followed, and how finely a value is read."""

import math
from typing import NamedTuple

import torch

from torch_neuron.classroom.digits import MOST_PLACES
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.cells import EXACT
from torch_neuron.classroom.marking.sheet import Answers, Key
from torch_neuron.classroom.steps import work_step

ROUND, CUT_OFF = 0.5, 0.0  # What is added to a value, in units of its last digit, before the cut.


class Habit(NamedTuple):
    trust: float  # How often a value is used as written or rounded, not as a calculator holds it.
    places: int = -1  # Of the values that are not written down. It is −1 if they are not rounded.
    carry: float = ROUND
    subtracts: bool = False  # It takes the previous change from the last two weights.
    rounds_parts: bool = False  # It also rounds the slope, and each product w·x before the sum.

    @property
    def is_erratic(self) -> bool:
        return 0 < self.trust < 1


@torch.inference_mode()
def first_update(exercise: Exercise) -> float:
    """The largest change that a step of the first epoch would make to the starting weights."""
    if not exercise.learns:
        return 0.0
    params, sizes = torch.tensor(exercise.start, device="cpu"), []
    for step in range(1, min(exercise.job.batches, 4) + 1):
        batch = exercise.batch_of(step)
        dw = work_step(exercise.setup, batch, params, torch.zeros_like(params), extra=())["dw"]
        sizes.append(float(dw.abs().max()))
    return max(sizes) if all(map(math.isfinite, sizes)) else 0.0


def places_to_show(update: float, carry: float) -> int:
    """The fewest places at which an update of this size does not vanish."""
    if update < 10.0**-MOST_PLACES:
        return 0
    return max(0, math.ceil(math.log10((1 - carry) / update) - 1e-9))


def read_finely(answers: Answers, exercise: Exercise, update: float) -> Answers:
    """The answers, each with the places that it is to be held to.

    A bare 0 stands for 0.0, or for 0.000 if three places are asked, and never for 0.3. A value that
    takes no work, such as the old weight again, is read as finely as the rest of the sheet: 0.4 is
    then no way to write 0.447. If there is no rest, it is read finely enough to show an update.
    """
    idle = _idle_cells(answers, exercise)
    fewest: dict[str, int] = {}
    worked_places = []
    for step, row in answers.items():
        for key, answer in row.items():
            column = key[0]
            if column.is_worked and 0 < answer.places < EXACT:
                fewest[column.field] = min(answer.places, fewest.get(column.field, EXACT))
                if (step, key) not in idle:
                    worked_places.append(answer.places)
    idle_places = min(places_to_show(update, CUT_OFF) + 1, max(worked_places, default=EXACT))
    if exercise.places is not None:
        idle_places = min(idle_places, exercise.places)

    result: Answers = {}
    for step, row in answers.items():
        result[step] = {}
        for key, answer in row.items():
            places = answer.places
            if not places and exercise.places is not None:
                places = exercise.places
            elif not places and abs(answer.value) < 10:
                places = fewest.get(key[0].field, 1)
            if (step, key) in idle:
                places = max(places, idle_places)
            result[step][key] = (
                answer if places == answer.places else answer._replace(places=places)
            )
    return result


def _idle_cells(answers: Answers, exercise: Exercise) -> set[tuple[int, Key]]:
    """The cells that say that nothing has moved: a starting weight, or an update of 0."""
    idle = set()
    for step, row in answers.items():
        for (column, line), answer in row.items():
            is_start = column.field == "after" and answer.value == exercise.start[column.index_]
            if is_start or (column.field in ("dw", "change") and answer.value == 0):
                idle.add((step, (column, line)))
    return idle


def habits_for(answers: Answers, asked_places: int | None, update: float) -> list[Habit]:
    """The plainest first: of two that find as many slips, the earlier marks the sheet.

    No careful student rounds so coarsely that the first update is lost, unless the problem says so.
    One who keeps a single digit of it drifts far, so that is believed only if the sheet shows it.
    """
    each_step = []
    for row in answers.values():
        places = [
            a.places for (column, _), a in row.items() if column.is_worked and a.places < EXACT
        ]
        if places:
            each_step.append(max(places))
    most, least = max(each_step, default=MOST_PLACES), min(each_step, default=MOST_PLACES)
    # Unwritten values keep no fewer places than the written ones, give or take one.
    tried = range(max(1, most - 1, least), min(most + 4, MOST_PLACES) + 1)

    is_mostly_blank = 2 * len(answers) < max(answers, default=0)
    paper, erratic = [], [Habit(0.5)]
    for carry in (ROUND, CUT_OFF):
        coarsest = places_to_show(update, carry)
        is_shown = coarsest <= most and (carry == ROUND or not is_mostly_blank)
        careful = [places for places in tried if places >= (coarsest if is_shown else coarsest + 1)]
        if asked_places is not None:
            careful = sorted({*careful, asked_places})
        paper += [Habit(1, places, carry) for places in careful]
        if most in careful:
            erratic.append(Habit(0.5, most, carry))
    by_parts = [habit._replace(rounds_parts=True) for habit in paper if habit.places == most]
    return [Habit(1), Habit(0), *paper, *by_parts, Habit(1, subtracts=True), *erratic]


def bounds(written: float, unit: float, slack: float) -> tuple[float, float]:
    """The ends of the values that give `written`, rounded or cut off at the digit worth `unit`."""
    if_rounded = unit / 2 + slack
    if_cut_off = max(if_rounded, unit - slack - 4e-16 * abs(written))  # It lies further from 0.
    low = written - (if_cut_off if written <= 0 else if_rounded)
    high = written + (if_cut_off if written >= 0 else if_rounded)
    return low, high
