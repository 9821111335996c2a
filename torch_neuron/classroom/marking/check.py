"""`check` marks a hand calculation."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from torch_neuron.classroom.columns import Column
from torch_neuron.classroom.digits import without_noise
from torch_neuron.classroom.exercise import Exercise
from torch_neuron.classroom.marking.causes import find_causes
from torch_neuron.classroom.marking.errors import CAUSES
from torch_neuron.classroom.marking.habits import first_update
from torch_neuron.classroom.marking.marks import Marks, Mistake
from torch_neuron.classroom.marking.reading import Reader, Reading, Slip
from torch_neuron.classroom.marking.sheet import Answers, Key, Sheet
from torch_neuron.classroom.training import train_to_end
from torch_neuron.network import Model

Cell = tuple[int, Key]  # A step, and a place in it.


def check(
    neuron: Model,
    inputs: Any,
    targets: Any,
    answers: Any,
    *,
    places: int | None = None,
    steps: int | None = None,
    columns: Sequence[str] | None = None,
    names: Mapping[str, str] | None = None,
    sample_weight: Any = None,
    **settings: Any,
) -> Marks:
    """Mark `answers`: a CSV file, a workbook, a data frame, or a list with a dict for each step.

    A value is right if it follows from the student's own earlier values, rounded or cut off at
    the digits written. `places` is the rounding that the exercise asked for, `steps` and `columns`
    are the work that it asked for, and `names` are the course's own symbols.

    >>> from torch_neuron import Neuron
    >>> answers = [{"step": 1, "net": 0.3, "output": 0.552, "delta": 0.111}]
    >>> (slip,) = check(Neuron.from_weights([0.4, -0.1]), [[1, 1]], [1], answers).mistakes
    >>> slip.column, slip.cause
    ('output', 'a base-2 sigmoid: the base is e')
    """
    asked: dict[str, Any] = {"places": places, "steps": steps, "columns": columns, "names": names}
    exercise = Exercise(
        neuron, inputs, targets, sample_weight=sample_weight, in_decimals=True, **asked, **settings
    )
    return Marker(exercise).mark(answers)


class Marker:
    """Marks any number of sheets for one exercise, which must be in float64."""

    def __init__(self, exercise: Exercise) -> None:
        self.exercise = exercise
        self.update = first_update(exercise)
        self.order = {column: number for number, column in enumerate(exercise.columns.all)}

    def mark(self, source: Any) -> Marks:
        return self.marks_of(self.read(source))

    def read(self, source: Any) -> Reading:
        """The best reading of a sheet, with its slips."""
        try:
            return Reader(Sheet(source, self.exercise), self.update).best()
        except ValueError as error:
            if isinstance(source, str | PathLike) and str(source) not in str(error):
                raise ValueError(f"{source}: {error}") from None
            raise

    def marks_of(self, reading: Reading) -> Marks:
        answers = reading.answers
        slips = sorted(reading.slips, key=lambda slip: self._position((slip.step, slip.key)))
        causes = find_causes(self.exercise, reading.path)
        slacks = {marked.step: marked.slack for marked in reading.path}
        mistakes = [self._mistake(slip, causes, slacks[slip.step]) for slip in slips]

        shown = [(step, key) for step, row in answers.items() for key in row if key[0].is_worked]
        asked = self._asked(answers, shown)
        missing: dict[int, list[str]] = {}
        absent = [(step, key) for step, key in asked if not self._is_given(answers, step, key)]
        for step, (column, _) in absent:
            names = missing.setdefault(step, [])
            names.append(self.exercise.columns.heading(column))
        lost = min(len(asked), len(absent) + self._marks_lost(slips, set(asked)))
        checked = sum(map(len, answers.values()))
        earned, has_work = len(asked) - lost, bool(shown)
        return Marks(mistakes, checked, earned, len(asked), missing, has_work, reading.notes)

    def _position(self, cell: Cell) -> tuple[int, bool, int, int]:
        """Where a cell comes in the order of working."""
        step, (column, row) = cell
        return step, column.is_param and column.is_worked, row, self.order[column]

    def _mistake(self, slip: Slip, causes: dict[Cell, str], slack: float) -> Mistake:
        (column, row), answer = slip.key, slip.answer
        cause = causes.get((slip.step, slip.key))
        if not column.is_worked:
            is_given = column.field != "before" or slip.step == 1 or not self.exercise.learns
            cause = CAUSES["copy" if is_given else "recopy"]
        where = answer.heading
        if answer.line_step > slip.step:
            where += f" (on the line of step {answer.line_step})"
        if self.exercise.job.batch_size > 1 and not column.is_param:
            where += f" in row {self.exercise.rows_of(slip.step)[row] + 1}"
        name = (
            self.exercise.columns.weight_name(column) if column.field == "before" else column.name
        )
        sign = answer.placed.sign  # The numbers are given with the student's own sign.
        expected = float(without_noise(np.array(sign * slip.expected), slack))
        step = min(slip.step, answer.line_step)
        return Mistake(step, name, sign * answer.value + 0.0, expected, cause, answer.text, where)

    def _asked(self, answers: Answers, shown: list[Cell]) -> list[Cell]:
        """The values that earn marks. Without `steps`, they are among those that are shown."""
        exercise = self.exercise
        if exercise.steps is None:
            chosen = [cell for cell in shown if cell[1][0] in (exercise.chosen or ())]
            return chosen or shown
        asked = self._cells_of(range(1, exercise.steps + 1))
        if exercise.learns and not all(self._is_given(answers, *cell) for cell in asked):
            # Nothing is asked beyond the point at which the right solution stops.
            total, closing = self._length
            asked = [(step, key) for step, key in asked if step <= total]
            if closing:
                asked = [(step, key) for step, key in asked if step < total or not key[0].is_param]
        return asked

    def _cells_of(self, steps: range) -> list[Cell]:
        cells = []
        for step in steps:
            rows = len(self.exercise.rows_of(step))
            for column in self.exercise.asked:
                cells += [(step, (column, row)) for row in range(1 if column.is_param else rows)]
        return cells

    @cached_property
    def _length(self) -> tuple[int, bool]:
        """The steps of the right solution, and whether the last makes no update."""
        ending = train_to_end(self.exercise, self.exercise.training(self.exercise.places))
        return ending.total, ending.closing

    def _is_given(self, answers: Answers, step: int, key: Key) -> bool:
        """Whether a value is on the sheet, under its own name or as another that must equal it."""
        column, row = key
        return any((same, row) in answers.get(step, {}) for same in self._equals(column))

    def _equals(self, column: Column) -> list[Column | None]:
        pairs = {"dw": "change", "change": "dw", "net": "z", "z": "net"}
        rule = self.exercise.job.rule
        if not rule.uses_slope and not rule.fits_z:
            pairs |= {"delta": "error", "error": "delta"}
        if column.field not in pairs:
            return [column]
        return [column, self.exercise.columns.like(column, pairs[column.field])]

    def _marks_lost(self, slips: list[Slip], asked: set[Cell]) -> int:
        """Each wrong value that was asked for costs a mark. So does each slip on the way to one.

        Otherwise a made-up δ would earn full marks for the weights that follow from it.
        """
        wrong = [slip for slip in slips if (slip.step, slip.key) in asked]
        last = max((step for step, _ in asked), default=0)
        others = [
            slip for slip in slips if (slip.step, slip.key) not in asked and slip.step <= last
        ]
        return len(wrong) + len({(slip.step, slip.key[0].stage) for slip in others})
