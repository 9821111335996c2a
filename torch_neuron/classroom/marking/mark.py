"""`mark` marks a folder of sheets, for one problem or each against its own variant."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from torch_neuron.classroom.decimals import worked_steps
from torch_neuron.classroom.marking.check import Marker
from torch_neuron.classroom.marking.gradebook import FEEDBACK_START, SUMMARY_START, Grade, Gradebook
from torch_neuron.classroom.marking.reading import Reading
from torch_neuron.classroom.problem import exercise_from
from torch_neuron.classroom.training import Checkpoint
from torch_neuron.storage import atomic
from torch_neuron.tensors import Array

FEEDBACK = atomic.Kind.starting_with("feedback", f"{FEEDBACK_START}|{SUMMARY_START}".encode())
SUMMARY_FILE = "summary.txt"
LITTER = re.compile(r"\..*|~\$.*|thumbs\.db|desktop\.ini|__macosx", re.IGNORECASE | re.DOTALL)
LATEST_COMPARED = 50  # A sheet that begins after this step is not compared with other variants.


def mark(
    problem: str | PathLike[str] | Mapping[str, Any],
    sheets: str | PathLike[str],
    *,
    feedback: str | PathLike[str] | None = None,
) -> Gradebook:
    """Mark every file in the folder `sheets`, and return the gradebook.

    `problem` is a problem file, the arguments that `read_problem` returns, or a folder that
    `exercises` wrote. Then each sheet is marked against the variant that it is named after. With
    `feedback`, that folder gets a text for each student, and the summary.
    """
    variants = None
    if not isinstance(problem, Mapping) and Path(problem).is_dir():
        variants = Variants(Path(problem))
    files = _sheets_in(Path(sheets), problem, feedback)
    if variants is None:
        marker = Marker(exercise_from(problem))
        grades = [_marked(Grade(file.stem, file), marker)[0] for file in files]
    else:
        grades = [variants.grade(file) for file in files]
        absent = variants.markers.keys() - {grade.variant for grade in grades}
        reason = "No sheet was handed in."
        grades += [Grade(name, None, name, reason=reason) for name in absent]
    gradebook = Gradebook(
        sorted(grades, key=lambda grade: (grade.student.casefold(), grade.student))
    )
    if feedback is not None:
        _write_feedback(gradebook, Path(feedback), files)
    return gradebook


def _sheets_in(folder: Path, problem: Any, feedback: Any) -> list[Path]:
    if not folder.is_dir():
        raise ValueError(f"there is no folder {folder}; `check` marks a single sheet")
    if feedback is not None and Path(feedback).resolve() == folder.resolve():
        raise ValueError(f"{folder} holds the sheets; name another folder for the feedback")
    if feedback is not None and Path(feedback).exists() and not Path(feedback).is_dir():
        raise ValueError(f"{feedback} is a file; name a folder for the feedback")
    others = [
        Path(path).resolve() for path in (problem, feedback) if isinstance(path, str | PathLike)
    ]
    files = [path for path in sorted(folder.iterdir()) if not LITTER.fullmatch(path.name)]
    files = [path for path in files if path.suffix != ".toml" and path.absolute() not in others]
    if not files and (isinstance(problem, Mapping) or not Path(problem).is_dir()):
        raise ValueError(f"{folder} holds no sheets")
    return files


def _marked(grade: Grade, marker: Marker) -> tuple[Grade, Reading | None]:
    file = grade.file
    assert file is not None
    try:
        if not file.is_file():
            raise ValueError("it is not a file; put each sheet straight into the folder")
        reading = marker.read(file)
        return replace(grade, marks=marker.marks_of(reading)), reading
    except Exception as error:  # Whatever one sheet holds, the others must still be marked.
        cause = error.strerror if isinstance(error, OSError) else str(error)
        cause = str(cause).replace(str(file), file.name).rstrip(".")
        return replace(grade, reason=f"Could not be marked: {cause}."), None


def _key(name: str) -> str:
    """A name as its words and numbers alone, so that "Variant 3" is "variant-03"."""
    parts = re.findall(r"\d+|[^\W\d_]+", name.casefold())
    return " " + " ".join(part.lstrip("0") or "0" for part in parts) + " "


class Variants:
    """The problems of a folder, by name."""

    def __init__(self, folder: Path) -> None:
        paths = [path for path in sorted(folder.glob("*.toml")) if not LITTER.fullmatch(path.name)]
        if not paths:
            raise ValueError(f"{folder} holds no problem files (*.toml)")
        self.markers = {path.stem: Marker(exercise_from(path)) for path in paths}
        self.keys = {name: _key(name) for name in self.markers}
        self._right: dict[int, dict[tuple[str, int], Array]] = {}

    def name_for(self, stem: str) -> str | None:
        """The variant that a file is named after, also inside a longer name as from Moodle."""
        if stem in self.markers:
            return stem
        own = _key(stem)
        inside = [name for name, key in self.keys.items() if key in own and key.strip()]
        # "Ann Lee" holds "Ann" as well, and the longer is meant.
        longest = [
            n for n in inside if not any(n != m and self.keys[n] in self.keys[m] for m in inside)
        ]
        return longest[0] if len(longest) == 1 else None

    def grade(self, file: Path) -> Grade:
        name = self.name_for(file.stem)
        grade, reading = _marked(
            Grade(file.stem, file), self.markers[name or next(iter(self.markers))]
        )
        if name is None:
            reason = "Could not be marked: no variant has its name; rename the file."
            fits = self._better_fit(file, reading, None) if reading else ""
            return Grade(file.stem, file, reason=reason, fits=fits)
        grade = replace(grade, variant=name)
        if reading is None or not reading.slips:
            return grade
        return replace(grade, fits=self._better_fit(file, reading, name))

    def _better_fit(self, file: Path, reading: Reading, own: str | None) -> str:
        """Another variant under which the sheet has far fewer slips, if there is one.

        Only the variant whose right values are nearest to the sheet's first lines is tried.
        """
        names = list(self.markers)
        matches, compared = np.zeros(len(names), int), 0
        for step, row in list(reading.answers.items())[:2]:
            right = self._right_values(step) if step <= LATEST_COMPARED else {}
            for (column, line), answer in row.items():
                if (column.name, line) in right:
                    compared += 1
                    distance = np.abs(right[column.name, line] - answer.value)
                    matches += distance <= max(min(0.02, 2 * 10.0**-answer.places), 1e-9)
        best = names[int(matches.argmax())]
        if matches.max() <= max(compared / 4, 0 if own is None else matches[names.index(own)]):
            return ""
        _, other = _marked(Grade(file.stem, file), self.markers[best])
        cells = sum(map(len, reading.answers.values()))
        limit = cells / 4 if own is None else min(cells / 4, len(reading.slips) / 2)
        return best if other is not None and len(other.slips) <= limit else ""

    def _right_values(self, step: int) -> dict[tuple[str, int], Array]:
        """For each cell of a step, its right value in every variant."""
        if step not in self._right:
            values: dict[tuple[str, int], Array] = {}
            for i, marker in enumerate(self.markers.values()):
                exercise = marker.exercise
                worked = worked_steps(exercise, Checkpoint.at_start(exercise), step)[-1]
                for column in exercise.columns.all:
                    for line in range(1 if column.is_param else len(worked.rows)):
                        value = worked.cell(
                            column,
                            len(worked.rows) - 1 if column.is_param and column.is_worked else line,
                        )
                        if (column.name, line) not in values:
                            values[column.name, line] = np.full(len(self.markers), np.nan)
                        values[column.name, line][i] = value
            self._right[step] = values
        return self._right[step]


def _write_feedback(gradebook: Gradebook, folder: Path, sheets: list[Path]) -> None:
    """Write every text, or if one would replace a file that is not feedback, none."""
    texts = {SUMMARY_FILE: f"{gradebook}\n"}
    stems = Counter(grade.student.casefold() for grade in gradebook.grades)
    taken = {SUMMARY_FILE}
    for grade in gradebook.grades:
        is_shared = stems[grade.student.casefold()] > 1 and grade.file is not None
        stem = grade.file.name if grade.file and is_shared else grade.student
        name, copy = f"{stem[:60]}.txt", 1
        while name.casefold() in taken:
            copy += 1
            name = f"{stem[:60]} ({copy}).txt"
        taken.add(name.casefold())
        texts[name] = grade.feedback
    folder.mkdir(parents=True, exist_ok=True)
    for name in texts:
        atomic.check_destination(folder / name, FEEDBACK, sheets)
    for name, text in texts.items():
        atomic.write(folder / name, text, FEEDBACK)
