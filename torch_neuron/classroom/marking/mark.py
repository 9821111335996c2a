"""`mark` marks a folder of sheets, for one problem or each against its own variant."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from torch_neuron.classroom.marking.check import Marker
from torch_neuron.classroom.marking.gradebook import FEEDBACK_START, SUMMARY_START, Grade, Gradebook
from torch_neuron.classroom.marking.pairing import Variants
from torch_neuron.classroom.marking.reading import Reading
from torch_neuron.classroom.problem import exercise_from
from torch_neuron.storage import atomic

FEEDBACK = atomic.Kind.starting_with("feedback", f"{FEEDBACK_START}|{SUMMARY_START}".encode())
SUMMARY_FILE = "summary.txt"
LITTER = re.compile(
    r"\..*|~\$.*|thumbs\.db|desktop\.ini|__macosx|.*\.toml", re.IGNORECASE | re.DOTALL
)
NO_SHEET = "No sheet was handed in."
NO_VARIANT = "Could not be marked: no variant has its name; rename the file."


def mark(
    problem: str | PathLike[str] | Mapping[str, Any],
    sheets: str | PathLike[str],
    *,
    feedback: str | PathLike[str] | None = None,
) -> Gradebook:
    """Mark every file in the folder `sheets` or in its students' folders, and return the gradebook.

    `problem` is a problem file, the arguments that `read_problem` returns, or a folder that
    `exercises` wrote. Then each sheet is marked against the variant that it is named after. With
    `feedback`, that folder gets a text for each student, and the summary.
    """
    variants = None
    if not isinstance(problem, Mapping) and Path(problem).is_dir():
        variants = Variants(Path(problem))
    _check_folders(Path(sheets), feedback)
    handed_in = _sheets_in(Path(sheets), [problem, feedback])
    if not handed_in and variants is None:
        raise ValueError(f"{sheets} holds no sheets")

    if variants is None:
        marker = Marker(exercise_from(problem))
        grades = [_marked(grade, marker)[0] for grade in handed_in]
    else:
        grades = [_marked_by_variant(grade, variants) for grade in handed_in]
        grades += _absent(variants, grades)
    grades.sort(key=lambda grade: (grade.student.casefold(), grade.student))
    gradebook = Gradebook(grades)
    if feedback is not None:
        _write_feedback(gradebook, Path(feedback))
    return gradebook


def _check_folders(sheets: Path, feedback: str | PathLike[str] | None) -> None:
    if sheets.is_file():
        remedy = "unpack it first" if sheets.suffix == ".zip" else "`check` marks a single sheet"
        raise ValueError(f"{sheets} is a file, and not a folder of sheets; {remedy}")
    if feedback is not None and Path(feedback).resolve() == sheets.resolve():
        raise ValueError(f"{sheets} holds the sheets; name another folder for the feedback")
    if feedback is not None and Path(feedback).is_file():
        raise ValueError(f"{feedback} is a file; name a folder for the feedback")


def _sheets_in(folder: Path, not_sheets: list[Any]) -> list[Grade]:
    """A row with no marks yet for each sheet. Moodle puts each student's into a folder."""
    left_out = [Path(path).resolve() for path in not_sheets if isinstance(path, str | PathLike)]

    def entries(parent: Path) -> list[Path]:
        paths = [path for path in sorted(parent.iterdir()) if not LITTER.fullmatch(path.name)]
        return [path for path in paths if path.resolve() not in left_out]

    grades = []
    for path in entries(folder):
        if path.is_dir():
            grades += [Grade(path.name, file) for file in entries(path) or [path]]
        else:
            grades.append(Grade(path.stem, path))
    files = Counter(grade.student.casefold() for grade in grades)
    return [replace(g, is_one_of_several=files[g.student.casefold()] > 1) for g in grades]


def _absent(variants: Variants, grades: list[Grade]) -> list[Grade]:
    """A row for each variant that no sheet is named after."""
    unnamed = [grade for grade in grades if not grade.variant]
    rows = []
    for name in variants.markers.keys() - {grade.variant for grade in grades}:
        fitting = tuple(grade.student for grade in unnamed if grade.fits == name)
        rows.append(Grade(name, None, name, reason=NO_SHEET, possible_sheets=fitting))
    return rows


def _marked(grade: Grade, marker: Marker) -> tuple[Grade, Reading | None]:
    file = grade.file
    assert file is not None
    try:
        if not file.is_file():
            raise ValueError("it is not a file, and no sheet lies straight in the student's folder")
        reading = marker.read(file)
        return replace(grade, marks=marker.marks_of(reading)), reading
    except Exception as error:  # Whatever one sheet holds, the others must still be marked.
        cause = error.strerror if isinstance(error, OSError) else str(error)
        cause = str(cause).replace(str(file), file.name).rstrip(".")
        return replace(grade, reason=f"Could not be marked: {cause}."), None


def _marked_by_variant(unmarked: Grade, variants: Variants) -> Grade:
    file = unmarked.file
    assert file is not None
    name = variants.name_for(unmarked.student) or variants.name_for(file.stem)
    # A sheet with no variant is still read, under any, so that its own can be suggested.
    marker = variants.markers[name or next(iter(variants.markers))]
    grade, reading = _marked(replace(unmarked, variant=name or ""), marker)
    if name is None:
        grade = replace(unmarked, reason=NO_VARIANT)
    if reading is None or (name is not None and not reading.slips):
        return grade
    return replace(grade, fits=variants.better_fit(file, reading, name))


def _write_feedback(gradebook: Gradebook, folder: Path) -> None:
    """Write every text, or if one would replace a file that is not feedback, none."""
    texts = {SUMMARY_FILE: f"{gradebook}\n"}
    taken = {SUMMARY_FILE}
    for grade in gradebook.grades:
        stem = grade.student
        if grade.file and grade.is_one_of_several:
            stem += grade.file.suffix
        name, copy = f"{stem[:60]}.txt", 1
        while name.casefold() in taken:
            copy += 1
            name = f"{stem[:60]} ({copy}).txt"
        taken.add(name.casefold())
        texts[name] = grade.feedback
    folder.mkdir(parents=True, exist_ok=True)
    sheets = [grade.file for grade in gradebook.grades if grade.file is not None]
    for name in texts:
        atomic.check_destination(folder / name, FEEDBACK, sheets)
    for name, text in texts.items():
        atomic.write(folder / name, text, FEEDBACK)
