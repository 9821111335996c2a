"""The results of marking a class: the gradebook, the feedback and the commonest slips."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from torch_neuron.checks import counted
from torch_neuron.classroom.marking.marks import Marks, Mistake
from torch_neuron.tables.text import inert, printable

MOST_LISTED = 10  # Kinds of slip, in the summary.
FEEDBACK_START, SUMMARY_START = "Feedback for ", "Summary of "


@dataclass(frozen=True)
class Grade:
    """One row of a gradebook."""

    student: str  # The stem of the sheet's file, or the name of its own folder.
    file: Path | None  # None if no sheet was handed in.
    variant: str = ""
    marks: Marks | None = None  # None if there is no sheet, or it could not be marked.
    reason: str = ""  # Why there are no marks.
    fits: str = ""  # Another variant that the sheet fits better.
    is_one_of_several: bool = False  # The student has another file too.
    possible_sheets: tuple[str, ...] = ()  # If there is no sheet: unnamed files that fit.

    @property
    def score(self) -> float | None:
        """From 0 to 1. A sheet that could not be marked has none, for a person must look at it."""
        if self.marks is not None:
            return self.marks.score
        return 0.0 if self.file is None else None

    @property
    def note(self) -> str:
        notes = [self.reason]
        if self.marks is not None:
            verdict = "" if self.marks.correct else self.marks.verdict
            notes = [verdict, *self.marks.notes]
        if self.fits:
            notes.append(f"The work fits {self.fits} better.")
        if self.possible_sheets:
            notes.append(f"It may be {' or '.join(self.possible_sheets)}, which needs renaming.")
        if self.is_one_of_several and self.file is not None:
            notes.append(f"This row is for {self.file.name}, one of the student's several files.")
        return " ".join(notes).strip()

    @property
    def feedback(self) -> str:
        """What the student is told. It names no other variant."""
        lines = [printable(FEEDBACK_START + self.student), ""]
        if self.marks is None:
            return "\n".join([*lines, printable(self.reason), ""])
        if self.fits:
            lines += [printable(f"Please check that you worked {self.variant}."), ""]
        score = f"Score: {self.marks.earned:,} of {self.marks.asked:,} ({self.marks.score:.0%})."
        if self.marks.details:
            lines += [*self.marks.details, ""]
        return "\n".join([*lines, f"{self.marks.verdict} {score}", ""])


@dataclass(frozen=True, repr=False)
class Gradebook:
    """What `mark` returns. `csv()` gives the gradebook, and printing it gives the summary."""

    grades: list[Grade]

    def csv(self) -> str:
        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        writer.writerow(["student", "score", "marks", "out_of", "slips", "variant", "note"])
        for grade in self.grades:
            marks = grade.marks
            score = "" if grade.score is None else f"{grade.score:.6g}"
            counts = (
                ["", "", ""] if marks is None else [marks.earned, marks.asked, len(marks.slips)]
            )
            student, variant, note = (
                inert(printable(text)) for text in (grade.student, grade.variant, grade.note)
            )
            writer.writerow([student, score, *counts, variant, note])
        return buffer.getvalue()

    @property
    def commonest_slips(self) -> list[tuple[str, int]]:
        """Each kind of slip with the number of sheets that have it, the commonest first."""
        kinds: Counter[str] = Counter()
        for grade in self.grades:
            if grade.marks is not None and not grade.fits:
                causes = map(_kind_of, grade.marks.mistakes)
                kinds.update(dict.fromkeys(causes, 1))
        return kinds.most_common()

    def __repr__(self) -> str:
        marked = [grade.marks for grade in self.grades if grade.marks is not None]
        absent = sum(grade.file is None for grade in self.grades)
        counts = {
            "all right": sum(marks.correct for marks in marked),
            "with slips or gaps": sum(not marks.correct for marks in marked),
            "that could not be marked": len(self.grades) - len(marked) - absent,
        }
        listing = ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)
        sheets = counted(len(self.grades) - absent, "sheet")
        lines = [f"{SUMMARY_START}{sheets}: {listing or 'none'}."]
        if absent:
            lines.append(f"No sheet was handed in for {counted(absent, 'variant')}.")
        rows = Counter(grade.variant for grade in self.grades if grade.variant)
        if repeated := sum(count > 1 for count in rows.values()):
            lines.append(f"More than one sheet was handed in for {counted(repeated, 'variant')}.")
        if misfits := sum(bool(grade.fits) for grade in self.grades):
            sheets = counted(misfits, "sheet")
            lines.append(f"Another variant fits better for {sheets}; see the notes.")
        if marked:
            mean = sum(marks.score for marks in marked) / len(marked)
            lines.append(f"The mean score of the marked sheets is {mean:.0%}.")
        if slips := self.commonest_slips[:MOST_LISTED]:
            lines.append("The commonest slips, by the number of sheets:")
            lines += [f"{count:>5}  {kind}" for kind, count in slips]
        return "\n".join(lines)


def _kind_of(mistake: Mistake) -> str:
    name = re.sub(r"^h\d+_|[\d_]+$", "", mistake.column)
    name = {"w": "a new weight", "b": "a new weight", "db": "dw"}.get(name, name)
    return mistake.cause or f"a slip in {name} with no known cause"
