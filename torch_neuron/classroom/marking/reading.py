"""Chooses how to read a sheet whose layout leaves something open, by the work on it.

The likeliest reading is marked first. Only where that finds slips are the others tried, and one is
taken only if it clearly puts those values right.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from torch_neuron.classroom.columns import GIVEN, POSITIONS
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.choices import Choices
from torch_neuron.classroom.marking.follow import Follower, Marked
from torch_neuron.classroom.marking.habits import fits, read_finely
from torch_neuron.classroom.marking.placing import TIMING, how_to_map
from torch_neuron.classroom.marking.sheet import Answer, Answers, Key, Sheet

TRIAL_STEPS = 12  # A reading is tried up to so many lines past the first slip that it may explain.
MOST_STUDENTS, MOST_WORK = 32, 40_000  # For each habit; and those students × steps × parameters.


class Slip(NamedTuple):
    step: int
    key: Key
    answer: Answer
    expected: float


class Reading(NamedTuple):
    choices: Choices
    answers: Answers
    general: set[str]  # The questions that bear on every column.
    path: list[Marked]
    slips: list[Slip]


class Reader:
    def __init__(self, sheet: Sheet, update: float) -> None:
        """`update` is the size of the problem's first update."""
        self.sheet = sheet
        self.exercise = sheet.exercise
        self.update = update

    def best(self) -> Reading:
        reading = self._first_reading()
        for question in (
            list(reading.choices.asked) * 2
        ):  # One answer may change the best of another.
            reading = self._best_answer(reading, question)
        if reading.slips:
            # A few students are enough for most sheets, but it takes many to be sure of a slip.
            work = len(reading.path) * self.exercise.job.size
            each = min(MOST_STUDENTS, max(2, MOST_WORK // 4 // max(work, 1)))
            thorough = self._marked(reading.choices, reading.answers, reading.general, each)
            reading = min(thorough, reading, key=lambda one: len(one.slips))
        self._check_doubtful_columns(reading)
        self.sheet.read(reading.choices)  # The notes are those of the latest reading.
        return reading

    def _read(self, choices: Choices) -> tuple[Answers, set[str]]:
        answers, general = self.sheet.read(choices)
        return read_finely(answers, self.exercise, self.update), general

    def _marked(
        self, choices: Choices, answers: Answers, general: set[str], each: int = 1
    ) -> Reading:
        path = Follower(self.exercise, answers, self.update, each).follow()
        slips = _miscopied(self.exercise, answers)
        for marked in path:
            for stage, wrong in marked.wrong.items():
                for i in np.flatnonzero(wrong):
                    key, expected = marked.cells[stage].keys[i], float(marked.follows[stage][i])
                    slips.append(Slip(marked.step, key, answers[marked.step][key], expected))
        return Reading(choices, answers, general, path, slips)

    def _first_reading(self) -> Reading:
        """The likeliest reading, or if that is impossible, the next likeliest."""
        self.tried: set[tuple[tuple[str, int], ...]] = set()
        choices = Choices()
        try:
            return self._marked(choices, *self._read(choices))
        except ValueError:
            for other in [choices.but(question, 1) for question in choices.asked]:
                try:
                    return self._marked(other, *self._read(other))
                except ValueError:
                    continue
            raise

    def _best_answer(self, reading: Reading, question: str) -> Reading:
        """The reading under the best answer to one question."""

        def bears_on(answer: Answer) -> bool:
            return question in reading.general or question in answer.placed.questions

        doubted = [slip for slip in reading.slips if bears_on(slip.answer)]
        if not doubted or question not in reading.choices.asked:
            return reading
        first = min(slip.answer.line_step for slip in doubted)
        last = [step for step in reading.answers if step >= first - 1][:TRIAL_STEPS][-1]
        is_whole = last == max(reading.answers)
        slips_now = [slip for slip in reading.slips if is_whole or slip.step <= last]

        best, fewest = None, len(slips_now)
        for answer, evidence in enumerate(reading.choices.asked[question]):
            choices = reading.choices.but(question, answer)
            identity = tuple(sorted(item for item in choices.answers.items() if item[1]))
            if answer == reading.choices.answers.get(question, 0) or identity in self.tried:
                continue
            self.tried.add(identity)
            if len({slip.step for slip in doubted}) < evidence:
                continue
            try:
                answers, general = self._read(choices)
            except ValueError:
                continue
            excerpt = {s: row for s, row in answers.items() if is_whole or s <= last}
            if question in reading.general:  # The steps may be numbered otherwise now.
                excerpt = dict(list(answers.items())[: sum(s <= last for s in reading.answers) + 1])
            trial = self._marked(choices, excerpt, general)
            steps_put_right = len({s.step for s in slips_now}) - len({s.step for s in trial.slips})
            is_borne_out = evidence < 2 or steps_put_right >= evidence
            if len(trial.slips) < fewest and is_borne_out and self._is_credible(trial, question):
                best, fewest = (trial, answers), len(trial.slips)
        if best is None:
            return reading
        trial, answers = best
        return (
            trial
            if len(trial.answers) == len(answers)
            else self._marked(trial.choices, answers, trial.general)
        )

    def _is_credible(self, trial: Reading, question: str) -> bool:
        """Whether most of the values in question are right now, and show some work."""

        def bears_on(answer: Answer) -> bool:
            return question in trial.general or question in answer.placed.questions

        cells = [
            (key[0], a) for row in trial.answers.values() for key, a in row.items() if bears_on(a)
        ]
        wrong = sum(bears_on(slip.answer) for slip in trial.slips)
        if question == TIMING:
            # Weights that never change are no proof of a table that lists the old ones.
            are_old = any(answer.placed.column.field == "before" for _, answer in cells)
            values = {(column.index_, answer.value) for column, answer in cells}
            if are_old and len(values) == len({index for index, _ in values}):
                return False
            return 2 * wrong < len(cells)
        return 2 * wrong <= len(cells)

    def _check_doubtful_columns(self, reading: Reading) -> None:
        """Refuse a column such as "error" if none of its meanings fits, rather than accuse it."""
        doubtful = Counter(s.answer.heading for s in reading.slips if not s.answer.placed.is_sure)
        cells = [answer for row in reading.answers.values() for answer in row.values()]
        for heading, wrong in doubtful.items():
            count, elsewhere = sum(a.heading == heading for a in cells), len(reading.slips) - wrong
            if 2 * wrong <= count or 4 * elsewhere > len(cells) - count:
                continue  # It mostly fits, or the rest of the sheet is no better.
            rest = {
                step: {key: answer for key, answer in row.items() if answer.heading != heading}
                for step, row in reading.answers.items()
            }
            # If later values were worked from this column, that shows what it is.
            if len(self._marked(reading.choices, rest, reading.general).slips) <= elsewhere:
                raise ValueError(
                    f"cannot place the column {heading!r}, as its values fit none of its usual "
                    f"meanings; {how_to_map(heading, self.exercise)}"
                )


def _miscopied(exercise: Exercise, answers: Answers) -> list[Slip]:
    """The slips in values that the problem gives."""
    cells, given = [], []
    for step, row in answers.items():
        keys = [key for key in row if key[0].field in (*GIVEN, *POSITIONS)]
        if not keys:
            continue
        x, t, _ = exercise.batch_of(step)
        values = {"x": x.tolist(), "target": [] if t is None else t.tolist()}
        counts = {"epoch": exercise.epoch_of(step), "row": exercise.rows_of(step)[0] + 1}
        for column, line in keys:
            value = (
                counts[column.field]
                if column.field in counts
                else values[column.field][line][column.unit]
            )
            written = row[column, line].value
            # Some count epochs and rows from 0, and some rules read a target of 0 as −1.
            is_bipolar = column.field == "target" and exercise.job.rule.is_bipolar(
                exercise.job.last.activation
            )
            if (column.field in counts and written % 1 == 0) or (
                is_bipolar and written == 2 * value - 1
            ):
                continue
            cells.append(Slip(step, (column, line), row[column, line], value))
            given.append((value, written, 10.0 ** -row[column, line].places))
    if not cells:
        return []
    right, written_values, units = np.array(given).T
    is_right = fits(right, written_values, units, 1e-13 * np.abs(right))
    return [cell for cell, fine in zip(cells, is_right, strict=True) if not fine]
