"""`check` marks a hand calculation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import torch

from torch_neuron.classroom.answers import Sheet, Written, read_answers
from torch_neuron.classroom.causes import CAUSES, causes
from torch_neuron.classroom.course import Course, checked_places, in_decimals, pose
from torch_neuron.classroom.digits import show, without_noise
from torch_neuron.classroom.marking import Marker, fits
from torch_neuron.classroom.steps import Column, Step, columns_of, givens
from torch_neuron.neuron import Neuron

SPARE_STEPS = 1000  # that a sheet may run past the problem's epochs


@dataclass(frozen=True)
class Mistake:
    step: int
    column: str
    written: float
    expected: float  # what follows from the student's own earlier values
    cause: str | None
    text: str  # `written` with the digits that it was given


@dataclass(frozen=True, repr=False)
class Marks:
    """What `check` returns. Printed, it lists the slips."""

    mistakes: list[Mistake]  # one for each wrong cell, in the order of working
    checked: int  # cells

    @property
    def correct(self) -> bool:
        return not self.mistakes

    def __repr__(self) -> str:
        if self.correct:
            return f"No slips: all {self.checked:,} value(s) follow."

        def wording(m: Mistake) -> tuple[int, str]:
            digits = max(5, 2 + sum(map(str.isdigit, m.text.lstrip("-+0."))))
            follows = show(float(f"{m.expected:.{digits}g}"), 15)
            cause = f" Likely cause: {m.cause}." * (m.cause is not None)
            return m.step, f"{m.text} is written, but {follows} follows.{cause}"

        lines = [
            f"Step {step}, {' and '.join(m.column for m in same)}: {words}"
            for (step, words), same in groupby(self.mistakes, wording)
        ]
        total = f"{len(lines):,} slip{'s' * (len(lines) > 1)}"
        return "\n".join(
            [*lines, f"{total}, in {len(self.mistakes):,} of {self.checked:,} values."]
        )


def check(
    neuron: Neuron,
    inputs: Any,
    targets: Any,
    answers: Any,
    *,
    places: int | None = None,
    sample_weight: Any = None,
    **settings: Any,
) -> Marks:
    """Mark `answers`: a CSV file, or a list of dicts, with `step` and any of `explain`'s columns.

    A value is right if it follows from the student's own earlier values, rounded or cut off at
    the digits written. `places` is the rounding that the exercise asked for, if it did.

    >>> answers = [{"step": 1, "net": 0.3, "output": 0.552, "delta": 0.111}]
    >>> (slip,) = check(Neuron.from_weights([0.4, -0.1]), [[1, 1]], [1], answers).mistakes
    >>> slip.column, slip.cause
    ('output', 'a base-2 sigmoid: the base is e')
    """
    problem = pose(neuron, inputs, targets, sample_weight, settings)
    columns, places = columns_of(problem), checked_places(places)
    sheet = read_answers(answers, columns, places)
    most = problem.data.rows * problem.settings.epochs
    if (last := max(sheet)) > most + SPARE_STEPS:
        raise ValueError(
            f"the answers reach step {last:,}, but the problem's {problem.settings.epochs:,} "
            f"epoch(s) have {most:,} steps"
        )
    course = Course(in_decimals(problem))

    def mark(cells: Sheet) -> list[Mistake]:
        steps = {step: row for step, row in cells.items() if step}
        slips = _slips(Marker(problem, course, steps, places)) if steps else []
        return [*_miscopied(course, cells), *slips]

    with torch.inference_mode():
        mistakes = mark(sheet)
        if len({m.step for m in mistakes}) > 1:  # one step shows no habit
            mistakes = min(mistakes, _read_late(course, sheet, mistakes, mark), key=len)
    order = {column.name: at for at, column in enumerate(columns)}
    mistakes.sort(key=lambda m: (m.step, order[m.column]))
    return Marks(mistakes, sum(map(len, sheet.values())))


def _read_late(
    course: Course, sheet: Sheet, mistakes: list[Mistake], mark: Callable[[Sheet], list[Mistake]]
) -> list[Mistake]:
    """The slips if each row lists its weights before the update, as some books do.

    That is one slip, where it first shows. Unless all weights then follow, `mistakes` stand.
    """
    weights = {c.name for row in sheet.values() for c in row if c.field == "after"}
    wrong, moved = [m for m in mistakes if m.column in weights], Sheet()
    for step, row in sheet.items():
        for column, cell in row.items():
            moved.setdefault(step - (column.field == "after"), {})[column] = cell
    if 0 in sheet or not wrong or any(_miscopied(course, {0: moved.get(0, {})})):
        return mistakes
    others = mark(dict(sorted(moved.items())))
    if any(m.column in weights for m in others):
        return mistakes
    return [replace(m, cause=CAUSES["late"]) for m in wrong if m.step == wrong[0].step] + others


def _mistake(step: int, column: Column, cell: Written, value: float, cause: str | None) -> Mistake:
    return Mistake(step, column.name, cell.value, value, cause, cell.text)


def _miscopied(course: Course, sheet: Sheet) -> Iterator[Mistake]:
    for step, row in sheet.items():
        given: dict[str, Any] = {"after": course.start.weights[0]}
        if step:
            given = dict(zip(Step._fields, givens(course, step - 1), strict=False))
        for column, cell in row.items():
            if column.field in given:
                value = float(np.asarray(given[column.field])[column.at])
                terms = torch.tensor([value, cell.value, 10.0**-cell.places], dtype=torch.float64)
                if not fits(terms[0], terms[1], terms[2], 1e-13 * abs(value)):
                    yield _mistake(step, column, cell, value, CAUSES["copy"])


def _slips(marker: Marker) -> Iterator[Mistake]:
    course, last_dw = marker.course, torch.zeros(())
    for marked, student in marker.best():
        step, row = marked.step, course.row(marked.step - 1)
        last_dw = last_dw.expand_as(marked.before[student])
        found = {
            field: causes(course.lesson, row, marked, student, last_dw, field)
            for field, wrong in marked.slips.items()
            if wrong[student].any()
        }
        for column, cell in marker.sheet.get(step, {}).items():
            at = (*column.at, 0)[:2]
            if column.field in found and marked.slips[column.field][student][at]:
                value, slack = (
                    v[column.field][student][at] for v in (marked.follows, marked.slack)
                )
                expected = float(without_noise(value.numpy(), slack.numpy()))
                yield _mistake(step, column, cell, expected, found[column.field].get(at))
        last_dw = marked.used["dw"][student]
