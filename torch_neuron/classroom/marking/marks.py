"""The result of marking one sheet, and its wording."""

import math
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

from torch_neuron.checks import counted
from torch_neuron.classroom.digits import show
from torch_neuron.tables.text import printable

MOST_LISTED = 8  # Of the steps with missing work.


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
    def summary(self) -> str:
        sentences = []
        if self.mistakes:
            count, cells = len(self.slips), f"{len(self.mistakes):,} of {self.checked:,} values"
            sentences.append(f"{count:,} slip{'s' if count > 1 else ''}, in {cells}.")
        if not self.has_work:
            sentences.append("No work is shown: the sheet has only what the problem gives.")
        elif not self.mistakes:
            sentences.append(f"No slips: all {counted(self.checked, 'value')} follow.")
        if self.missing and self.has_work:
            count = sum(map(len, self.missing.values()))
            sentences.append(f"{count:,} of the {self.asked:,} values asked for are missing.")
        return " ".join(sentences)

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
        lines = []
        for same in self.slips:
            cells = " and ".join(mistake.where for mistake in same)
            lines.append(f"Step {same[0].step}, {cells}: {_wording(same[0])}")
        for step, names in list(self.missing.items())[:MOST_LISTED] if self.has_work else []:
            lines.append(f"Step {step} lacks {', '.join(names)}.")
        return "\n".join(map(printable, [*lines, *self.notes, self.summary]))


def _wording(mistake: Mistake) -> str:
    digits = max(5, 2 + sum(map(str.isdigit, mistake.text.lstrip("-+0."))))
    follows = show(float(f"{mistake.expected:.{digits}g}"), 15)
    cause = f" Likely cause: {mistake.cause}." if mistake.cause else ""
    return f"{mistake.text} is written, but {follows} follows.{cause}"
