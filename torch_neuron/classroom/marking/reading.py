"""Chooses how to read a sheet whose layout leaves something open, by the work on it.

The likeliest reading is marked first. Only where that finds slips are the others tried, and one is
taken only if it clearly puts those values right.
"""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from torch_neuron.classroom.columns import GIVEN, POSITIONS, Column
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.choices import Choices
from torch_neuron.classroom.marking.follow import Follower, Marked
from torch_neuron.classroom.marking.habits import bounds, read_finely
from torch_neuron.classroom.marking.meanings import how_to_map
from torch_neuron.classroom.marking.placing import TIMING
from torch_neuron.classroom.marking.sheet import Answer, Answers, Key, Sheet

TRIAL_STEPS = 8  # A reading is tried up to so many lines past the first slip that it may explain.
FEW_STUDENTS, MANY_STUDENTS = 4, 32  # For each habit.
MOST_WORK = 10_000  # Those students × the steps × the parameters.
NEAR = 10  # A value within so many units of its last digit may be a matter of rounding.


class Slip(NamedTuple):
    step: int
    key: Key
    answer: Answer
    expected: float

    @property
    def is_near(self) -> bool:
        return abs(self.answer.value - self.expected) < NEAR * 10.0**-self.answer.places


class Reading(NamedTuple):
    choices: Choices
    answers: Answers
    general: set[str]  # The questions that bear on every column.
    notes: list[str]
    path: list[Marked]
    slips: list[Slip]

    def depends_on(self, question: str, answer: Answer) -> bool:
        return question in self.general or question in answer.placed.questions

    def cells_under(self, question: str) -> list[tuple[int, Column, Answer]]:
        """The values whose reading depends on a question."""
        return [
            (step, column, answer)
            for step, row in self.answers.items()
            for (column, _), answer in row.items()
            if self.depends_on(question, answer)
        ]


class Reader:
    def __init__(self, sheet: Sheet, update: float) -> None:
        """`update` is the size of the problem's first update."""
        self.sheet = sheet
        self.exercise = sheet.exercise
        self.update = update
        self.tried: set[frozenset[tuple[str, int]]] = set()

    def best(self) -> Reading:
        reading = self._first_reading()
        for question in list(reading.choices.asked) * 2:  # One answer may change another's best.
            reading = self._best_answer(reading, question)
        if _needs_more_students(reading):
            thorough = self._marked(reading, MANY_STUDENTS)
            reading = min(thorough, reading, key=lambda one: len(one.slips))
        self._check_doubtful_columns(reading)
        return reading

    def _read(self, choices: Choices) -> Reading:
        """The sheet under these choices, not yet marked."""
        answers, general, notes = self.sheet.read(choices)
        answers = read_finely(answers, self.exercise, self.update)
        return Reading(choices, answers, general, notes, [], [])

    def _marked(self, reading: Reading, students: int = FEW_STUDENTS) -> Reading:
        answers = reading.answers
        affordable = MOST_WORK // (max(len(answers), 1) * self.exercise.job.size)
        each = max(1, students // 4, min(students, affordable))
        path = Follower(self.exercise, answers, self.update, each).follow()
        slips = _miscopied(self.exercise, answers)
        for marked in path:
            for stage, wrong in marked.wrong.items():
                for i in wrong.nonzero()[0]:
                    key, expected = marked.cells[stage].keys[i], float(marked.follows[stage][i])
                    slips.append(Slip(marked.step, key, answers[marked.step][key], expected))
        slips = [slip for slip in slips if not self._is_faithful_copy(slip, answers)]
        return reading._replace(path=path, slips=slips)

    def _is_faithful_copy(self, slip: Slip, answers: Answers) -> bool:
        """Whether it is an old weight, copied just as the step before wrote it."""
        column = slip.key[0]
        after = self.exercise.columns.like(column, "after") if column.field == "before" else None
        original = after and answers.get(slip.step - 1, {}).get((after, 0))
        return original is not None and original.value == slip.answer.value

    def _first_reading(self) -> Reading:
        """The likeliest reading, or if that is impossible, the next likeliest."""
        choices = Choices()
        try:
            return self._marked(self._read(choices))
        except ValueError:
            for other in [choices.but(question, 1) for question in choices.asked]:
                try:
                    return self._marked(self._read(other))
                except ValueError:
                    continue
            raise

    def _best_answer(self, reading: Reading, question: str) -> Reading:
        """The reading under the best answer to one question."""
        doubted = [slip for slip in reading.slips if reading.depends_on(question, slip.answer)]
        if question not in reading.choices.asked or not _may_be_misread(reading, question, doubted):
            return reading
        first = min(slip.step for slip in doubted)
        lines = sum(step < first for step in reading.answers) + TRIAL_STEPS
        is_whole = lines + 2 >= len(reading.answers)
        last = max(reading.answers) if is_whole else list(reading.answers)[lines - 1]
        slips_now = [slip for slip in reading.slips if slip.step <= last]

        best, fewest = reading, len(slips_now)
        for answer, evidence in enumerate(reading.choices.asked[question]):
            is_possible = len({slip.step for slip in doubted}) >= evidence and fewest > 0
            whole = self._read_otherwise(reading, question, answer) if is_possible else None
            if whole is None:
                continue
            excerpt = whole.answers if is_whole else dict(list(whole.answers.items())[:lines])
            trial = self._marked(whole._replace(answers=excerpt), 1)
            put_right = len({s.step for s in slips_now}) - len({s.step for s in trial.slips})
            is_borne_out = evidence < 2 or put_right >= evidence
            if len(trial.slips) < fewest and is_borne_out and _is_credible(trial, question):
                best, fewest = whole, len(trial.slips)
        return reading if best is reading else self._marked(best)

    def _read_otherwise(self, reading: Reading, question: str, answer: int) -> Reading | None:
        """The sheet under another answer, unless that was tried before or is impossible."""
        choices = reading.choices.but(question, answer)
        self.tried.add(reading.choices.identity)
        if choices.identity in self.tried:
            return None
        self.tried.add(choices.identity)
        try:
            return self._read(choices)
        except ValueError:
            return None

    def _check_doubtful_columns(self, reading: Reading) -> None:
        """Refuse a column such as "error" if none of its meanings fits, rather than accuse it."""
        doubtful = Counter(s.answer.heading for s in reading.slips if not s.answer.placed.is_sure)
        cells = [a for row in reading.answers.values() for (c, _), a in row.items() if c.is_worked]
        for heading, wrong in doubtful.items():
            count, elsewhere = sum(a.heading == heading for a in cells), len(reading.slips) - wrong
            if 2 * wrong <= count or 4 * elsewhere > len(cells) - count:
                continue  # It mostly fits, or the rest of the sheet is no better.
            rest = {
                step: {key: answer for key, answer in row.items() if answer.heading != heading}
                for step, row in reading.answers.items()
            }
            # If later values were worked from this column, that shows what it is.
            if len(self._marked(reading._replace(answers=rest)).slips) <= elsewhere:
                raise ValueError(
                    f"cannot place the column {heading!r}, as its values fit none of its usual "
                    f"meanings; {how_to_map(heading, self.exercise)}"
                )


def _needs_more_students(reading: Reading) -> bool:
    """A few are enough for most sheets. It takes many to rule out rounding, or a slip's echo."""
    far = sum(not slip.is_near for slip in reading.slips)
    if 3 * far > sum(map(len, reading.answers.values())):
        return False  # The sheet is mostly wrong anyway.
    steps = [slip.step for slip in reading.slips]
    may_be_echo = len(steps) <= 4 and any(abs(b - a) <= 2 for a, b in pairwise(steps))
    return far < len(reading.slips) or may_be_echo


def _may_be_misread(reading: Reading, question: str, doubted: list[Slip]) -> bool:
    """A misread column is wrong from the first time that it says something, or wrong often."""
    if not doubted or question in reading.general:
        return bool(doubted)
    latest: dict[str, float] = {}
    telling = []  # The steps of the values that differ from the one above.
    for step, _, answer in reading.cells_under(question):
        if latest.get(answer.heading, answer.value) != answer.value:
            telling.append(step)
        latest[answer.heading] = answer.value
    is_early = not telling or min(slip.step for slip in doubted) <= telling[0]
    return is_early or 4 * len(doubted) >= len(telling)


def _is_credible(trial: Reading, question: str) -> bool:
    """Whether most of the values in question are right under this reading."""
    cells = trial.cells_under(question)
    wrong = sum(trial.depends_on(question, slip.answer) for slip in trial.slips)
    if question != TIMING:
        return 2 * wrong <= len(cells)
    # Weights that never change are no proof of a table that lists the old ones.
    are_old = any(answer.placed.column.field == "before" for _, _, answer in cells)
    values = {(column.index_, answer.value) for _, column, answer in cells}
    never_change = len(values) == len({index for index, _ in values})
    return 2 * wrong < len(cells) and not (are_old and never_change)


def _miscopied(exercise: Exercise, answers: Answers) -> list[Slip]:
    """The slips in values that the problem gives."""
    is_bipolar = exercise.job.rule.is_bipolar(exercise.job.last.activation)
    slips = []
    for step, row in answers.items():
        for (column, line), answer in row.items():
            if column.field in POSITIONS:
                # Some count epochs and rows from 0, or on through the epochs.
                if answer.value % 1:
                    right = (
                        exercise.epoch_of(step)
                        if column.field == "epoch"
                        else exercise.rows_of(step)[0] + 1
                    )
                    slips.append(Slip(step, (column, line), answer, right))
            elif column.field in GIVEN:
                x, t, _ = exercise.batch_of(step)
                given = x if t is None or column.field == "x" else t
                value = float(given.numpy()[line, column.unit])
                low, high = bounds(answer.value, 10.0**-answer.places, 1e-13 * abs(value))
                is_recoded = (
                    is_bipolar and column.field == "target" and answer.value == 2 * value - 1
                )
                if not low <= value <= high and not is_recoded:
                    slips.append(Slip(step, (column, line), answer, value))
    return slips
