"""The result of marking one sheet, and its wording."""

import math
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

from torch_neuron.checks import counted
from torch_neuron.classroom.digits import show
from torch_neuron.tables.text import printable

MOST_LISTED = 8  # Of the sentences on missing work.


@dataclass(frozen=True)
class Mistake:
    step: int
    column: str  # Our name for it.
    written: float
    expected: float  # What follows from the student's own earlier values.
    cause: str | None
    text: str  # `written` with the digits that it was given.
    where: str  # The cell in the student's own terms, such as "Error OP" or "y in row 3".


@dataclass(frozen=True, repr=False)
class Marks:
    """What `check` returns. Printed, it lists the slips."""

    mistakes: list[Mistake]  # One for each wrong cell, in the order of working.
    checked: int  # The cells that were read.
    earned: int  # The asked values that are right,
    asked: int  # of so many. It is 0 for a sheet that shows no work where no steps are asked.
    missing: dict[int, list[str]] = field(default_factory=dict)  # The asked columns, by step.
    has_work: bool = True
    notes: list[str] = field(default_factory=list)

    @property
    def score(self) -> float:
        return self.earned / self.asked if self.asked else 0.0

    @property
    def correct(self) -> bool:
        return self.has_work and not self.mistakes and not self.missing

    @property
    def slips(self) -> list[list[Mistake]]:
        """The mistakes, with the cells of one step that repeat a wrong value taken together."""
        groups = groupby(self.mistakes, lambda mistake: (mistake.step, _wording(mistake)))
        return [list(same) for _, same in groups]

    @property
    def verdict(self) -> str:
        """The slips and the gaps in brief. It counts only asked values, as the score does."""
        if not self.has_work:
            return "No work is shown: the sheet has only what the problem gives."
        slips = counted(len(self.slips), "slip") if self.mistakes else "No slips"
        if not self.missing:
            return f"{slips}."
        gaps = sum(map(len, self.missing.values()))
        return (
            f"{slips}, and no answer for {gaps:,} of the {counted(self.asked, 'value')} asked for."
        )

    @property
    def summary(self) -> str:
        """The verdict, with the number of values that were checked if nothing is missing."""
        if self.missing or not self.has_work:
            return self.verdict
        values = counted(self.checked, "value")
        if self.mistakes:
            return f"{counted(len(self.slips), 'slip')}, in {len(self.mistakes):,} of {values}."
        return f"No slips: all {values} follow." if self.checked > 1 else self.verdict

    @property
    def details(self) -> list[str]:
        """A sentence for each slip, for each gap, and for each note."""
        lines = []
        for same in self.slips:
            cells = " and ".join(mistake.where for mistake in same)
            lines.append(f"Step {same[0].step}, {cells}: {_wording(same[0])}")
        if self.has_work:
            lines += _gaps(self.missing)[:MOST_LISTED]
        return [printable(line) for line in [*lines, *self.notes]]

    def to_dict(self) -> dict[str, Any]:
        """The marks as plain JSON values."""
        mistakes = [asdict(mistake) for mistake in self.mistakes]
        for mistake in mistakes:
            if not math.isfinite(mistake["expected"]):
                mistake["expected"] = None
        missing = [
            {"step": s, "column": name} for s, names in self.missing.items() for name in names
        ]
        facts = {"correct": self.correct, "score": self.score, "checked": self.checked}
        return facts | {"mistakes": mistakes, "missing": missing, "notes": self.notes}

    def __repr__(self) -> str:
        return "\n".join([*self.details, self.summary])


def _gaps(missing: dict[int, list[str]]) -> list[str]:
    """A sentence for each run of steps that lack the same columns."""
    runs: list[list[int]] = []
    for step, names in missing.items():
        if missing.get(step - 1) == names:
            runs[-1].append(step)
        else:
            runs.append([step])
    sentences = []
    for first, *later in runs:
        steps_lack = f"Steps {first} to {later[-1]} lack" if later else f"Step {first} lacks"
        sentences.append(f"{steps_lack} {', '.join(missing[first])}.")
    return sentences


def _wording(mistake: Mistake) -> str:
    digits = max(5, 2 + sum(map(str.isdigit, mistake.text.lstrip("-+0."))))
    follows = show(float(f"{mistake.expected:.{digits}g}"), 15)
    cause = f" Likely cause: {mistake.cause}." if mistake.cause else ""
    return f"{mistake.text} is written, but {follows} follows.{cause}"
